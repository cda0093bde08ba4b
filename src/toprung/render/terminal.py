"""Sentences and tables on a terminal. Nothing a user wrote is read as markup or as an escape code."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from toprung.render.tables import Table

_MOST_WARNINGS = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 160  # a log file has no edge to fold at
    return console


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub("?", text), style=style)


def print_line(console: Console, text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap so that paths stay whole."""
    console.print(plain(text, style), soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = table.spelled_rows()
    widths = [
        2 + max(map(len, [column.header, *(row[i] for row in rows)]))
        for i, column in enumerate(table.columns)
    ]
    shown = [
        i for i, column in enumerate(table.columns) if not column.minor or sum(widths) <= console.width + 2
    ]
    for column in (table.columns[i] for i in shown):
        grid.add_column(plain(column.header), justify="right" if column.spell else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(plain(row[i]) for i in shown))
    console.print()
    print_line(console, table.title, "bold")
    console.print(grid)
    if table.note:
        console.print(plain(table.note, "dim"))


def print_notes(console: Console, notes: Sequence[str]) -> None:
    if notes:
        console.print()
        print_line(console, "Notes", "bold")
    for note in notes:
        print_line(console, f"- {note}")


def print_warnings(warnings: Sequence[str]) -> None:
    """On standard error."""
    console = open_console(stderr=True)
    for warning in warnings[:_MOST_WARNINGS]:
        print_line(console, f"Warning: {warning}", "yellow")
    if (rest := len(warnings) - _MOST_WARNINGS) > 0:
        print_line(console, f"{rest:,} more warnings are in --json and --html.")
