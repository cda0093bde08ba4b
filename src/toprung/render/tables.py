"""One table, written for the terminal, HTML, CSV or LaTeX. Users' text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "n/a"


@dataclass(frozen=True)
class Column:
    header: str
    # Spells a number for people; CSV gets the number itself. None marks a column of text.
    spell: Callable[[Any], str] | None = None
    minor: bool = False  # a narrow terminal leaves it out


@dataclass(frozen=True)
class Table:
    name: str  # the file's stem and the page's anchor
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    note: str = ""

    def spelled_rows(self) -> list[list[str]]:
        return [
            [
                MISSING if _is_missing(cell) else (column.spell or str)(cell)
                for column, cell in zip(self.columns, row, strict=True)
            ]
            for row in self.rows
        ]


def percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}%"


def share(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


def signed(difference: float, places: int) -> str:
    """With more places where it would read as zero: an interval's end must show which side it is on."""
    difference = round(difference, 9)  # what is smaller is the rounding of floats
    while difference and not round(difference, places):
        places += 1
    return f"{difference:+z.{places}f}"


def points(fraction: float) -> str:
    """A difference of two fractions, in percentage points."""
    return signed(100 * fraction, 2)


def decimals(places: int) -> Callable[[float], str]:
    return lambda value: f"{value:,.{places}f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02d} min" if hours else f"{minutes} min"


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_csv_cell(cell) for cell in row] for row in (headers, *rows))
    return buffer.getvalue()


def _csv_cell(cell: Any) -> Any:
    if _is_missing(cell):
        return ""
    # A spreadsheet would run such text as a formula.
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + cell
    return cell


def to_csv(table: Table) -> str:
    return csv_text([column.header for column in table.columns], table.rows)


_LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # After a row's closing \\, a bare [ or * would be read as that command's argument.
    **{char: "{" + char + "}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in re.sub(r"[\s\x00-\x1f]+", " ", text))


def to_latex(table: Table) -> str:
    """A floating table that needs the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    alignment = "".join("r" if column.spell else "l" for column in table.columns)
    caption = latex_text(f"{table.title}. {table.note}".strip())
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            line(column.header for column in table.columns),
            r"\midrule",
            *map(line, table.spelled_rows()),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
