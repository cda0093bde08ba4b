from pathlib import Path

import click

from toprung.cli.options import dataset_options, html_option, json_option


@click.command(short_help="How hard are these datasets, and in which order?")
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@dataset_options
@html_option
@json_option
def complexity(
    datasets: tuple[str, ...], data_dirs: tuple[Path, ...], skip_bad: bool, html: Path | None, as_json: bool
) -> None:
    """How hard are these datasets, and in which order should they come?

    DATASET is a built-in name, such as mnist, or a path. Only training images are measured, and no network
    is trained.

    \b
    toprung complexity mnist fashion-mnist cifar10
    toprung complexity my-photos/ --html complexity.html
    """
    from toprung.cli.output import answer, tell
    from toprung.difficulty.complexity import measure_all
    from toprung.difficulty.report import complexity_report
    from toprung.files.paths import paths_among
    from toprung.render.html import check_page

    if html is not None:
        check_page(html.expanduser(), paths_among(*datasets))
    result = measure_all(datasets, data_dirs, skip_bad, lambda name: tell(f"Measuring {name}", "dim"))
    answer(complexity_report(result), result.to_json, as_json, [(html, result.save_html)])
