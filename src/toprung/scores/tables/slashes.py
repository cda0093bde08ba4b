"""Cells with a slash: a count such as 45/50, or several metrics such as 94.2/92.3."""

import re
from dataclasses import dataclass

from toprung.files import words
from toprung.files.cells import is_missing, is_number, parse_count, parse_numbers, plain_text

_PAIR = re.compile(r"(?i)(?<!\bw)/")  # 'EM/F1', but not 'w/o tools'
_OUT_OF = re.compile(r"(?i)/\s*(total|max|all|n|\d\d+)\b|out of")


@dataclass(frozen=True)
class SlashedCells:
    """One column's cells, each reduced to one number."""

    cells: list[str]
    sizes: list[int | None]  # the test size, where a cell is a count
    note: str | None = None
    warning: str | None = None
    unclear: str | None = None  # a cell that could be a count or two metrics


def _parts(cell: str) -> list[str]:
    """The numbers around the slashes, without a remark in brackets. Empty for any other cell."""
    if "/" not in cell or len(cell) > 120 or is_missing(cell) or is_number(cell):
        return []
    text = re.sub(r"\s*\([^()]*\)$", "", plain_text(cell))
    parts = [part.strip() for part in re.split(r"(?<![<+])/", text)]
    is_date = len(parts) == 3 and all(map(str.isdigit, parts)) and max(map(len, parts)) == 4
    return (
        parts if len(parts) > 1 and not is_date and all(is_number(p) or is_missing(p) for p in parts) else []
    )


def read_slashes(cells: list[str], header: str = "", benchmark: str = "") -> SlashedCells:
    """Read a column's distinct cells. Its header, or its rows' `benchmark`, may say what they are."""
    split = {at: found for at, cell in enumerate(cells) if (found := _parts(cell))}
    plain: list[str] = list(cells)
    sizes: list[int | None] = [None] * len(cells)
    if not split:
        return SlashedCells(plain, sizes)
    example, parts = cells[min(split)], list(split.values())
    tops = parse_numbers([each[0] for each in parts], decimal_comma=False).values.tolist()
    totals = [parse_count(each[1]) if len(each) == 2 else None for each in parts]
    # A metric is written with decimals, as in 85.0/90.0, and a test size is not.
    fits = all(
        total and not top > total and not re.search(r"[.,]\d\d?$|%", each[1])
        for top, total, each in zip(tops, totals, parts, strict=True)
    )
    are_whole = not any(top % 1 > 0 for top in tops)
    are_counts = bool(words.COUNT & set(words.words(header)) or _OUT_OF.search(header))
    all_agree, is_large = len(set(totals)) == 1, any((total or 0) > 100 for total in totals)
    # A benchmark's name may have a slash of its own, as 'openai/gsm8k' does.
    names_metrics = bool((words.SCORE | {"top"}) & set(words.words(benchmark)))
    is_pair = _PAIR.search(f"{header} {benchmark}" if names_metrics else header)
    if not fits or not (are_whole or all_agree) or (is_pair and not (are_counts or is_large)):
        for at, each in split.items():
            plain[at] = each[0]
        return SlashedCells(
            plain, sizes, warning=f"In cells such as '{example}', the first number is judged."
        )
    for at, top, total in zip(split, tops, totals, strict=True):
        assert total is not None
        plain[at] = f"{100 * top / total!r}%" if top >= 0 else ""
        sizes[at] = total if are_whole else None
    is_clear = are_counts or all_agree or is_large
    meaning = "the items solved, out of the test size" if are_whole else "points, out of the perfect score"
    note = f"Cells such as '{example}' are read as {meaning}."
    return SlashedCells(plain, sizes, note=note, unclear=None if is_clear else example)
