import os
from pathlib import Path
from typing import Any

import click

from toprung.cli.inputs import ResultsCommand, as_keywords, reading_flags
from toprung.cli.options import html_option, json_option
from toprung.errors import InputError

_FILE = click.Path(path_type=Path)


@click.command(cls=ResultsCommand, short_help="Is this model better than that one?")
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@click.option(
    "--baseline",
    metavar="NAME",
    help="The model, or a study's regime, to compare with. Default: one named so, or else the first.",
)
@click.option("--margin", metavar="X", help="A difference surely within this is negligible: 0.01 or 1%.")
@click.option("--pass-at", type=int, metavar="K", help="Compare pass@K, from repeated samples of each item.")
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit with 1 if anything is worse, and 2 if that cannot be tested."
)
@reading_flags()
@html_option
@click.option("--csv", type=_FILE, metavar="FILE", help="Also write the differences as CSV.")
@click.option("--latex", type=_FILE, metavar="FILE", help="Also write them as a LaTeX table.")
@click.option(
    "--markdown", type=_FILE, metavar="FILE", help="Also write the answer and the table as Markdown."
)
@json_option
def compare(inputs: tuple[str, ...], fail_if_worse: bool, as_json: bool, **options: Any) -> None:
    """Is this model better than that one?

    Compares each model with a baseline, on one benchmark or a suite. The intervals count the noise of test
    items, clusters of items, repeated samples and training seeds, as far as the input shows them.
    INPUT is anything that `toprung saturation` reads. Of a study's folder, the regimes are compared.

    \b
    toprung compare results.csv --baseline old
    toprung compare logs/ --baseline old --margin 1% --fail-if-worse --markdown pr.md
    toprung compare predictions/ --labels labels.npy --html report.html
    toprung compare leaderboard.csv --n 10000
    """
    from toprung.cli.output import answer, tell
    from toprung.evaluation.compare import compare as compare_inputs
    from toprung.evaluation.compare_files import check_table
    from toprung.evaluation.compare_report import compare_report, headline_report
    from toprung.files.paths import paths_among
    from toprung.phrases import some
    from toprung.render.html import check_page

    places = {kind: options.pop(kind) for kind in ("html", "csv", "latex", "markdown")}
    asked = {kind: path.expanduser() for kind, path in places.items() if path is not None}
    read, kind_at = paths_among(*inputs, options["labels"], options["benchmarks"]), dict[str, str]()
    for kind, path in asked.items():
        if (other := kind_at.setdefault(os.path.realpath(path), kind)) != kind:
            raise InputError(f"--{other} and --{kind} both name {path}. Give each a file of its own.")
        if kind == "html":
            check_page(path, read)
        else:
            check_table(kind, path, read)
    result = compare_inputs(inputs, **as_keywords(options))
    report = headline_report(result) if as_json else compare_report(result)
    files = [(path, getattr(result, f"save_{kind}")) for kind, path in asked.items()]
    answer(report, result.to_json, as_json, files)
    if fail_if_worse and (worse := result.regressions()):
        tell(f"Worse than {result.baseline}: {some(worse)}.", "red")
        raise click.exceptions.Exit(1)
