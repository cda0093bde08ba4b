"""Tables as CSV, LaTeX and Markdown, and a Report as files. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from toprung.files.write import utf8
from toprung.render.charts import image_spec
from toprung.render.engine import draw
from toprung.render.report import Chart, Table, is_missing


def table_files(tables: Iterable[Table]) -> dict[str, bytes]:
    """The content of tables/NAME.csv and tables/NAME.tex for each table, by path."""
    formats = {"csv": to_csv, "tex": to_latex}
    return {
        f"tables/{table.name}.{end}": utf8(write(table)) for table in tables for end, write in formats.items()
    }


def chart_files(charts: Sequence[Chart]) -> tuple[dict[str, bytes], list[str]]:
    """The content of figures/NAME.png and figures/NAME.pdf by path, and a warning if a chart failed."""
    files: dict[str, bytes] = {}
    failed = []
    for chart, drawing in zip(charts, draw([image_spec(chart) for chart in charts]), strict=True):
        if drawing is None:
            failed.append(chart.name)
        else:
            files |= {f"figures/{chart.name}.png": drawing.png, f"figures/{chart.name}.pdf": drawing.pdf}
    warning = (
        f"The chart engine failed, and drew no figure for {', '.join(failed)}. A limit on virtual memory "
        "(ulimit -v) has that effect: `toprung report` draws the figures again, on any machine."
    )
    return files, [warning] if failed else []


def csv_text(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_csv_cell(cell) for cell in row] for row in (headers, *rows))
    return buffer.getvalue()


def _csv_cell(cell: Any) -> Any:
    if is_missing(cell):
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

    alignment = "".join("r" if column.format else "l" for column in table.columns)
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
            *map(line, table.formatted_rows()),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def markdown_text(text: str) -> str:
    """`text` on one line, with nothing in it that Markdown would read as markup."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", re.sub(r"[\s\x00-\x1f\x7f]+", " ", text))


def to_markdown(table: Table) -> str:
    """A heading, a table in GitHub's form, and the note."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line(markdown_text(column.header) for column in table.columns),
        line("--:" if column.format else "---" for column in table.columns),
        *(line(map(markdown_text, row)) for row in table.formatted_rows()),
    ]
    return "\n".join([f"### {markdown_text(table.title)}", "", *lines, "", markdown_text(table.note)])
