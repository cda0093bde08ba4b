"""A Report on a terminal. Nothing a user wrote is read as markup or as an escape code."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from toprung.render.report import Block, Bullets, Code, Facts, Report, Section, Table, Text, shown

_MOST_WARNINGS = 20
_MOST_COLUMNS = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_report(report: Report, *, stderr: bool = False) -> None:
    """The headline and the blocks. The warnings follow, always on standard error."""
    console = open_console(stderr=stderr)
    print_line(console, report.headline, "bold")
    _print_blocks(console, shown(report.blocks, page=False))
    print_warnings(report.warnings)


def _print_blocks(console: Console, blocks: Sequence[Block]) -> None:
    for before, block in zip([None, *blocks], blocks, strict=False):
        if isinstance(block, Section | Facts) or (
            isinstance(before, Table | Facts | Section) and not isinstance(block, Table)
        ):
            console.print()
        match block:
            case Text():
                _print_text(console, block)
            case Bullets():
                for item in block.items:
                    _print_text(console, Text(item) if isinstance(item, str) else item, "- ")
            case Facts():
                width = max(len(name) for name, _ in block.items) + 2
                for name, value in block.items:
                    print_line(console, f"{name:<{width}}{value}")
            case Code():
                print_line(console, block.text)
            case Table():
                print_table(console, block.head(block.terminal_rows, _MOST_COLUMNS))
            case Section():
                print_line(console, block.title, "bold")
                _print_blocks(console, block.blocks)


def _print_text(console: Console, text: Text, bullet: str = "") -> None:
    badge = f"[{text.verdict}] " if text.verdict else ""
    print_line(console, bullet + badge + text.text, "dim" if text.minor else "")


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 160  # a log file has no edge to fold at
    return console


def plain(text: str, style: str = "") -> RichText:
    """`text` with a question mark for each control character."""
    return RichText(_CONTROL.sub("?", text), style=style)


def print_line(console: Console, text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap so that paths stay whole."""
    console.print(plain(text, style), soft_wrap=True)


def print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    rows = table.formatted_rows()
    widths = [
        2 + max(map(len, [column.header, *(row[i] for row in rows)]))
        for i, column in enumerate(table.columns)
    ]
    kept = [
        i for i, column in enumerate(table.columns) if not column.minor or sum(widths) <= console.width + 2
    ]
    for column in (table.columns[i] for i in kept):
        grid.add_column(plain(column.header), justify="right" if column.format else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(plain(row[i]) for i in kept))
    console.print()
    print_line(console, table.title, "bold")
    console.print(grid)
    if table.note:
        console.print(plain(table.note, "dim"))


def print_warnings(warnings: Sequence[str]) -> None:
    """On standard error."""
    console = open_console(stderr=True)
    for warning in warnings[:_MOST_WARNINGS]:
        print_line(console, f"Warning: {warning}", "yellow")
    if (rest := len(warnings) - _MOST_WARNINGS) > 0:
        print_line(console, f"{rest:,} more warnings are in the HTML page and in the output of --json.")
