"""A table of text. Each distinct cell is stored, and later parsed, only once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.scores.formats.cells import is_number, plain_text
from toprung.scores.formats.content import too_large

MOST_CELLS = 160_000_000
MOST_DISTINCT_CELLS = 10_000_000
_HEADER_WITHIN = 30  # rows
_KEY_HEADERS = frozenset(words.MODEL + words.ITEM + words.BENCHMARK)


@dataclass(frozen=True, eq=False)
class Sheet:
    label: str
    headers: tuple[str, ...]
    cells: Sequence[str]  # cells[0] is the empty one
    codes: NDArray[np.int32]  # rows x columns, into `cells`
    row_numbers: NDArray[np.int32]  # as a spreadsheet would show them
    decimal_comma: bool = False  # whether 1,234 is likelier to be a little over one

    def __len__(self) -> int:
        return len(self.codes)

    def rows(self, keep: NDArray[Any]) -> "Sheet":
        return replace(self, codes=self.codes[keep], row_numbers=self.row_numbers[keep])

    def distinct(self, column: int) -> tuple[list[str], NDArray[np.int32]]:
        """A column's different cells in order of first appearance, and each row's place among them."""
        codes = self.codes[:, column]
        if len(codes) < len(self.cells):
            found = np.array(list(dict.fromkeys(codes.tolist())), dtype=np.intp)
        else:
            first = np.full(len(self.cells), len(codes), dtype=np.int32)
            np.minimum.at(first, codes, np.arange(len(codes), dtype=np.int32))
            found = codes[np.sort(first[first < len(codes)])].astype(np.intp)
        places = np.empty(len(self.cells), dtype=np.int32)
        places[found] = np.arange(len(found))
        return [self.cells[code] for code in found.tolist()], places[codes]

    def texts(self, column: int) -> list[str]:
        cells, places = self.distinct(column)
        names = [plain_text(cell) for cell in cells]
        return [names[place] for place in places.tolist()]

    def find(self, names: Iterable[str], *, but: Iterable[int | None] = ()) -> int | None:
        """The column headed by the first of `names`, which are in the form of `words.key`."""
        taken = set(but)
        by_key = _columns_by_key(self.headers)
        return next((at for name in names for at in by_key.get(name, ()) if at not in taken), None)

    def column(self, name: str, flag: str) -> int:
        found = self.headers.index(name) if name in self.headers else self.find([words.key(name)])
        if found is None:
            hint = suggest(name, self.headers[:60])
            raise InputError(f"{self.label}: {flag} names '{name}', but there is no such column. {hint}")
        return found

    def place(self, row: int, column: int) -> str:
        return f"{self.label}, row {self.row_numbers[row]}, column '{self.headers[column]}'"


@lru_cache(maxsize=2)
def _columns_by_key(headers: tuple[str, ...]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for at, header in enumerate(headers):
        found.setdefault(words.key(header), []).append(at)
    return found


class CellPool:
    """Gives each distinct text a number."""

    def __init__(self, label: str) -> None:
        self._label, self._seen = label, 0
        self._numbers: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})

    def encode(self, cells: Iterable[str]) -> NDArray[np.int32]:
        codes = np.fromiter(map(self._numbers.__getitem__, cells), dtype=np.int32)
        self._seen += len(codes)
        check_cells(self._label, self._seen)
        if len(self._numbers) > MOST_DISTINCT_CELLS:
            raise too_large(self._label, "its number of different cells", f"{MOST_DISTINCT_CELLS:,}")
        return codes

    def cells(self) -> list[str]:
        return [cell.strip() for cell in self._numbers]


def check_cells(label: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise too_large(label, "its number of cells", f"{MOST_CELLS:,}")


def sheet_from_rows(label: str, rows: Iterable[Sequence[str]], *, has_header: bool = False) -> Sheet:
    """Find the header below any title, and drop empty rows and repeats of the header."""
    rows = iter(rows)
    top = list(islice(rows, _HEADER_WITHIN))
    if not any(cell.strip() for row in top for cell in row):
        raise InputError(f"{label}: it is empty. Give a table with a row for each model.")
    start = 0 if has_header else _header_row(top)
    header = list(top[start])
    if has_header or not _is_data(header, top[start + 1 :]):
        start += 1
    else:
        header = [""] * len(header)
    pool, width, blocks = CellPool(label), len(header), []
    body, done = chain(top[start:], rows), start
    while chunk := list(islice(body, max(1, 3000 // width))):
        if set(map(len, chunk)) != {width}:
            chunk = [_fit(label, row, width, done + at) for at, row in enumerate(chunk, 1)]
        blocks.append(pool.encode(chain.from_iterable(chunk)).reshape(-1, width))
        done += len(chunk)
    codes = np.concatenate(blocks) if blocks else np.empty((0, width), dtype=np.int32)
    blocks.clear()
    header_codes = pool.encode(header)
    return finish_sheet(label, header, pool.cells(), codes, first_row=start + 1, header_codes=header_codes)


def finish_sheet(
    label: str,
    header: Sequence[str],
    cells: list[str],
    codes: NDArray[np.int32],
    *,
    first_row: int = 1,
    header_codes: NDArray[np.int32] | None = None,
) -> Sheet:
    filled = np.fromiter(map(bool, cells), dtype=bool)[codes]
    keep_rows = np.asarray(filled.any(axis=1))
    if header_codes is not None and len(header) > 1:
        keep_rows &= (codes != header_codes).any(axis=1)
    if not keep_rows.any():
        raise InputError(f"{label}: there are no rows below the header. Add a row for each model.")
    keep_columns = filled.any(axis=0) | np.array([bool(text.strip()) for text in header])
    headers = tuple(plain_text(text) for text, keep in zip(header, keep_columns, strict=True) if keep)
    numbers = np.arange(first_row, first_row + len(codes), dtype=np.int32)
    sheet = Sheet(label, headers, cells, codes if keep_columns.all() else codes[:, keep_columns], numbers)
    return sheet if keep_rows.all() else sheet.rows(keep_rows)


def _header_row(top: list[Sequence[str]]) -> int:
    fills = [0 if row and row[0].startswith(("# ", "//")) and len(row) < 3 else _fill(row) for row in top]
    most = max(fills)
    full = [at for at, fill in enumerate(fills) if fill > most / 2 or (fill == 1 and most == 2)]
    if not full:
        return next(at for at, row in enumerate(top) if _fill(row))
    for at in full:
        named = any(words.key(cell) in _KEY_HEADERS and ":" not in cell for cell in top[at][:50])
        if named and fills[at] >= min(2, most):
            return at
        if sum(map(is_number, top[at][:50])) and at != full[0]:
            break
    # Over an unnamed first column of names, as pandas writes it, a header has one cell fewer.
    return next((at for at in full if fills[at] >= min(2, most) or not top[at][0].strip()), full[0])


def _fill(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(first: Sequence[str], below: list[Sequence[str]]) -> bool:
    """Whether a table starts without a header. Whole numbers that all differ may be items' names."""
    if any(words.key(cell) in _KEY_HEADERS for cell in first[:50]):
        return False
    numbers = [cell.strip() for cell in first if is_number(cell)]
    if not numbers or len(numbers) < _fill(first) - 1:
        return False
    if len(numbers) == 1:
        return _fill(first) == len(first) or not below
    return len(set(numbers)) < len(numbers) or not all(cell.isdigit() for cell in numbers)


def _fit(label: str, row: Sequence[str], width: int, number: int) -> Sequence[str]:
    if any(cell.strip() for cell in row[width:]) and not row[0].startswith("# "):
        raise InputError(
            f"{label}, row {number}: it has {len(row)} cells, but the header has {width}. "
            "Put quotes around any cell that holds the separator, such as a decimal comma."
        )
    if row and row[0].startswith("# ") and not any(map(is_number, row)):
        return [""] * width
    return [*row[:width], *[""] * (width - len(row))]
