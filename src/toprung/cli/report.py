from pathlib import Path
from typing import TYPE_CHECKING

import click

from toprung.cli.options import json_option, print_json

if TYPE_CHECKING:
    from toprung.study.results import Results


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@json_option
def report(folder: Path, as_json: bool) -> None:
    """Rebuild the report of a study, finished or not."""
    from toprung.study.load import rebuild_report

    show_results(rebuild_report(folder), as_json)


def show_results(results: "Results", as_json: bool) -> None:
    from toprung.render.terminal import open_console
    from toprung.study.report.write import print_results

    print_results(open_console(stderr=as_json), results)
    if as_json:
        print_json(results.to_json())
