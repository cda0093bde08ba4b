"""The table of `compare` as CSV, LaTeX and Markdown. Each replaces only an earlier output of its own kind."""

import csv
import io
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from toprung.evaluation.compare_report import compare_report, differences_table
from toprung.evaluation.compare_result import Verdict
from toprung.files.ownership import check_output, check_outside, is_unedited, with_checksum, write_output
from toprung.files.paths import Place
from toprung.files.write import utf8
from toprung.render.export import csv_text, markdown_text, to_latex, to_markdown

if TYPE_CHECKING:
    from toprung.evaluation.compare import Comparison

COLUMNS = [
    *("model", "baseline", "benchmark", "score", "baseline_score", "difference", "low", "high"),
    *("p", "p_adjusted", "verdict", "items", "clusters", "seeds", "items_gained", "items_lost"),
    *("seeds_needed", "items_needed", "test", "reason"),
]
# The last line, by which an unedited file is known. CSV has no comments, and is known by its shape.
_LAST_LINES = {"latex": "% toprung compare sha256 {}\n", "markdown": "<!-- toprung compare sha256 {} -->\n"}


def flat_rows(result: "Comparison") -> list[list[object]]:
    """For each comparison, its values under COLUMNS."""
    rows = (
        vars(each)
        | {"baseline": result.baseline}
        | {f"items_{name}": None if ids is None else len(ids) for name, ids in changed.items()}
        for each in result.comparisons
        for changed in [{"gained": each.gained, "lost": each.lost}]
    )
    return [[row[name] for name in COLUMNS] for row in rows]


def check_table(kind: str, path: Path, inputs: Sequence[Path]) -> None:
    """Raise InputError unless a table of this kind ("csv", "latex" or "markdown") may go to `path`."""
    check_output(path, partial(_is_ours, kind), inputs)
    check_outside(path, inputs)


def save_table(kind: str, result: "Comparison", path: Place, inputs: Sequence[Path]) -> None:
    place = Path(path).expanduser()
    check_table(kind, place, inputs)
    if kind == "csv":
        content = utf8(csv_text(COLUMNS, flat_rows(result)))
    else:
        content = utf8(to_latex(differences_table(result)) if kind == "latex" else _markdown(result))
        content = with_checksum(content, _LAST_LINES[kind])
    write_output(place, content, partial(_is_ours, kind), inputs)


def _markdown(result: "Comparison") -> str:
    report = compare_report(result)
    warnings = [f"Warning: {markdown_text(warning)}" for warning in report.warnings]
    headline = f"**{markdown_text(report.headline).strip()}**"
    return "\n\n".join([headline, to_markdown(differences_table(result)), *warnings, ""])


def _is_ours(kind: str, content: bytes) -> bool:
    if kind == "csv":
        try:
            header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        except (csv.Error, ValueError):
            return False
        at, verdicts = COLUMNS.index("verdict"), get_args(Verdict)
        return header == COLUMNS and all(len(row) == len(COLUMNS) and row[at] in verdicts for row in rows)
    return is_unedited(content, _LAST_LINES[kind])
