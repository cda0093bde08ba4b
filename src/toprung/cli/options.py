"""What several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON document; all else goes to standard error."
)
html_option = click.option(
    "--html",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write the report as one offline page.",
)


def dataset_options(command: F) -> F:
    """`data_dirs` and `skip_bad`, for a command that opens image datasets."""
    skip_bad = click.option("--skip-bad", is_flag=True, help="Leave out images that cannot be read.")
    folder, text = click.Path(path_type=Path), "Look here for datasets."
    data_dirs = click.option("--data-dir", "data_dirs", type=folder, metavar="DIR", multiple=True, help=text)
    return data_dirs(skip_bad(command))
