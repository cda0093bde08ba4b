"""Which rows of a table count, and which belong together."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from toprung.errors import suggest
from toprung.files import words
from toprung.phrases import some
from toprung.scores.draft import NoResults
from toprung.scores.formats.cells import parse_numbers, plain_text
from toprung.scores.formats.sheet import Sheet
from toprung.scores.options import Condition

_SUMMARY_ROWS = words.AVERAGE | {"sum", "totals", "grandtotal", "subtotal"}


def matches(text: str, wanted: str) -> bool:
    """Equal as text or as numbers, in any case. `*` is any text, and 2024-11 any day of that month."""
    text, wanted = text.casefold(), wanted.casefold()
    if text == wanted or (
        re.fullmatch(r"\d{4}(-\d\d){0,2}", wanted) and re.match(rf"{wanted}[-t ]\d\d\b", text)
    ):
        return True
    if "*" in wanted:
        return fnmatchcase(text, wanted.replace("[", "[[]"))
    first, second = parse_numbers([text, wanted], truth=wanted in ("true", "false")).values
    return bool(first == second)


def passes(text: str, conditions: list[Condition]) -> bool:
    """For conditions on one column: any of those with `=`, and all of those with `!=`."""
    wanted = [matches(text, each.value) for each in conditions if each.equal]
    barred = [matches(text, each.value) for each in conditions if not each.equal]
    return (not wanted or any(wanted)) and not any(barred)


def filter_rows(sheet: Sheet, where: tuple[Condition, ...]) -> Sheet:
    for name in dict.fromkeys(each.column for each in where):
        conditions = [each for each in where if each.column == name]
        cells, places = sheet.distinct(sheet.column(name, "--where"))
        keep = np.array([passes(plain_text(cell), conditions) for cell in cells])[places]
        if not keep.any():
            hint = suggest(conditions[0].value, cells[:40])
            raise NoResults(f"{sheet.label}: no row passes --where on the column '{name}'. {hint}")
        sheet = sheet.rows(keep)
    return sheet


def split_rows(sheet: Sheet, *columns: int | None) -> list[tuple[tuple[str, ...], Sheet]]:
    """The rows of each value of the given columns, under those values."""
    parts: list[tuple[tuple[str, ...], Sheet]] = [((), sheet)]
    for column in columns:
        if column is None:
            continue
        whole, parts = parts, []
        for names, part in whole:
            found, places = distinct_names(part, column, same=words.loosely)
            order = np.argsort(places, kind="stable")
            groups = np.split(order, np.bincount(places).cumsum()[:-1])
            for name, rows in zip(found, groups, strict=True):
                parts.append(((*names, name), part if len(found) == 1 else part.rows(rows)))
    return parts


def split_column(sheet: Sheet) -> int | None:
    """The column 'split', if it has several values. Training and test scores are not one benchmark."""
    column = sheet.find(["split"])
    return column if column is not None and len(sheet.distinct(column)[0]) > 1 else None


def distinct_names(
    sheet: Sheet, column: int, same: Callable[[str], str] = str
) -> tuple[list[str], NDArray[np.int32]]:
    """As `Sheet.distinct`, but cells are one if their plain texts are, after `same`."""
    cells, places = sheet.distinct(column)
    first: dict[str, tuple[int, str]] = {}
    merged = [first.setdefault(same(text), (len(first), text))[0] for text in map(plain_text, cells)]
    if len(first) < len(cells):
        places = np.array(merged, dtype=np.int32)[places]
    return [text for _, text in first.values()], places


def without_summaries(sheet: Sheet) -> tuple[Sheet, tuple[str, ...]]:
    """Drop rows such as 'Average', and a footnote below the table. Also a note on what went."""
    drop, names = np.zeros(len(sheet), dtype=bool), []
    for column in {0, sheet.find(words.MODEL) or 0, sheet.find(words.BENCHMARK) or 0}:
        cells, places = sheet.distinct(column)
        found = [len(cell) < 20 and words.key(cell) in _SUMMARY_ROWS for cell in cells]
        names += [cell for cell, is_summary in zip(cells, found, strict=True) if is_summary]
        drop |= np.array(found)[places]
    for row in range(len(sheet) - 1, 0, -1):
        filled = [sheet.cells[code] for code in sheet.codes[row].tolist() if sheet.cells[code]]
        if len(filled) > 1 or not (":" in filled[0] or "```" in filled[0] or filled[0].count(" ") >= 3):
            break
        drop[row] = True
    if drop.all() or not drop.any():
        return sheet, ()
    return sheet.rows(~drop), (f"Rows left out as summaries: {some(names)}.",) if names else ()
