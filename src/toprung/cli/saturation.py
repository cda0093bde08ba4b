import json
from pathlib import Path
from typing import Any

import click

from toprung.cli.inputs import ResultsCommand, as_keywords, reading_flags
from toprung.cli.options import json_option, print_json

_MOST_ROWS_INDENTED = 2000  # indenting JSON is several times slower, and nobody reads this much


@click.command(cls=ResultsCommand, short_help="Can this benchmark still tell models apart?")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@reading_flags()
@click.option("--top", type=int, default=5, metavar="K", help="The size of the frontier. Default: 5.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write one offline page.")
@json_option
def saturation(inputs: tuple[str, ...], html: Path | None, as_json: bool, **options: Any) -> None:
    """Can this benchmark still tell models apart?

    INPUT is a leaderboard or per-item results: CSV, Markdown, xlsx, Parquet, JSON, JSONL or .npy, logs of
    lm-evaluation-harness or Inspect, a folder of those, a study's folder, or - for standard input.
    Columns and scales are found where no flag names them, and the output says what was assumed.

    \b
    toprung saturation leaderboard.csv --n 10000
    toprung saturation predictions/ --labels labels.npy --html report.html
    toprung saturation --n 400
    """
    from toprung.evaluation import sentences, terminal
    from toprung.evaluation.saturation import saturation as judge_inputs
    from toprung.files.paths import paths_among
    from toprung.files.places import check_not_input
    from toprung.render.terminal import print_warnings

    if html is not None:
        check_not_input(html, paths_among(*inputs, options["labels"]))
    result = judge_inputs(inputs, **as_keywords(options))
    if as_json and sum(each.models for each in result.benchmarks) > _MOST_ROWS_INDENTED:
        click.echo(json.dumps(result.to_json(), ensure_ascii=False, allow_nan=False))
    elif as_json:
        print_json(result.to_json())
    else:
        terminal.print_findings(result)
    print_warnings(sentences.warnings(result))
    if html is not None:
        result.save_html(html)
        click.echo(f"Wrote {html}", err=True)
