from pathlib import Path

import click

from toprung.cli.options import dataset_options, json_option, print_json


@click.command(short_help="How hard are these datasets, and in which order?")
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@dataset_options
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write one offline page.")
@json_option
def complexity(
    datasets: tuple[str, ...], data_dirs: tuple[Path, ...], skip_bad: bool, html: Path | None, as_json: bool
) -> None:
    """How hard are these datasets, and in which order should they come?

    DATASET is a catalogue name or a path. Only training images are measured, and no network is trained.

    \b
    toprung complexity mnist fashion-mnist cifar10
    toprung complexity my-photos/ --html complexity.html
    """
    from toprung.difficulty.complexity import measure_all
    from toprung.difficulty.report import print_comparison
    from toprung.files.paths import paths_among
    from toprung.files.places import check_not_input
    from toprung.render.terminal import open_console, print_line, print_warnings

    if html is not None:
        check_not_input(html, paths_among(*datasets))
    aside = open_console(stderr=True)
    result = measure_all(
        datasets, data_dirs, skip_bad, lambda name: print_line(aside, f"Measuring {name}", "dim")
    )
    print_comparison(open_console(stderr=as_json), result)
    print_warnings([warning for dataset in result.datasets for warning in dataset.warnings])
    if as_json:
        print_json(result.to_json())
    if html is not None:
        result.save_html(html)
        click.echo(f"Wrote {html}", err=True)
