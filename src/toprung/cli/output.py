"""How every command gives its answer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from toprung.files.strict_json import large_json
from toprung.render.report import Report
from toprung.render.terminal import open_console, print_line, print_report


def answer(
    report: Report,
    to_json: Callable[[], Any],
    as_json: bool,
    files: Sequence[tuple[Path | None, Callable[[Path], None]]] = (),
) -> None:
    """Save the files that were asked for, and print the report and, with --json, the document.

    Args:
        files: for each output flag, its value and the function that saves there.
    """
    asked = [(path, save) for path, save in files if path is not None]
    try:  # files first, so that a closed pipe loses none
        for path, save in asked:
            save(path)
    finally:  # and a full disk loses no answer
        print_report(report, stderr=as_json)
        if as_json:
            click.echo(large_json(to_json()).decode(), nl=False)
    for path, _ in asked:
        tell(f"Wrote {path}")


def tell(line: str, style: str = "") -> None:
    """Print a line that is no part of the answer, on standard error."""
    print_line(open_console(stderr=True), line, style)
