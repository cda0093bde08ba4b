"""A table of text cells, whatever format it came in, and how its header is found."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, compress, count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.files.archives import too_large
from toprung.files.cells import cell_text, is_number, plain_text

if TYPE_CHECKING:
    import pandas as pd

MOST_CELLS = 160_000_000
MOST_DISTINCT_CELLS = 10_000_000
_HEADER_WITHIN = 30  # rows
_LONG_COLUMN = 100_000  # rows


@dataclass(frozen=True, eq=False)
class CellsAndNumbers(Sequence[str]):
    """Texts, followed by numbers that are written out only when asked for: millions would take gigabytes."""

    texts: Sequence[str]
    numbers: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.texts) + len(self.numbers)

    def __getitem__(self, code: Any) -> Any:
        past = code - len(self.texts)
        return self.texts[code] if past < 0 else cell_text(float(self.numbers[past]))


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table in which each distinct text is stored, and later parsed, only once.

    A DataFrame is not used: with 50,000 columns it takes far more time and memory, and importing pandas
    would double the time that a small table takes.
    """

    label: str  # how messages name it
    headers: tuple[str, ...]
    cells: Sequence[str]  # cells[0] is the empty one
    codes: NDArray[np.int32]  # (rows, columns), indices into `cells`
    row_numbers: NDArray[np.int32]  # as a spreadsheet would show them
    name: str = ""  # of its file or worksheet, for a benchmark or model that the table does not name
    decimal_comma: bool = False  # whether 1,234 means 1.234 where its column leaves that open
    # What a reader knows from the format:
    headline: str | None = None  # the column to judge, unless --score names others
    in_percent: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.codes)

    def rows(self, keep: NDArray[Any]) -> "Sheet":
        return replace(self, codes=self.codes[keep], row_numbers=self.row_numbers[keep])

    def distinct(self, column: int) -> tuple[list[str], NDArray[np.int32]]:
        """A column's distinct cells in order of first appearance, and each row's index into them."""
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
        """A column's cells, without Markdown or HTML around them."""
        cells, places = self.distinct(column)
        names = [plain_text(cell) for cell in cells]
        return [names[place] for place in places.tolist()]

    def find(self, names: Iterable[str], *, but: Iterable[int | None] = ()) -> int | None:
        """The column whose `words.key` is the earliest in `names`, other than the columns in `but`."""
        taken = set(but)
        by_key = _columns_by_key(self.headers)
        return next((at for name in names for at in by_key.get(name, ()) if at not in taken), None)

    def column(self, name: str, flag: str) -> int:
        """The column that the user named with `flag`."""
        found = self.headers.index(name) if name in self.headers else self.find([words.key(name)])
        if found is None:
            hint = suggest(name, self.headers[:60])
            raise InputError(f"{self.label}: {flag} names '{name}', but there is no such column. {hint}")
        return found

    def place(self, row: int, column: int) -> str:
        """A cell's place, for an error message."""
        return f"{self.label}, row {self.row_numbers[row]}, column '{self.headers[column]}'"


@lru_cache(maxsize=2)
def _columns_by_key(headers: tuple[str, ...]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for at, header in enumerate(headers):
        found.setdefault(words.key(header), []).append(at)
    return found


def check_cells(label: str, cells: int) -> None:
    if cells > MOST_CELLS:
        raise too_large(label, "its number of cells", f"{MOST_CELLS:,}")


def no_rows(label: str) -> InputError:
    return InputError(f"{label}: there are no rows below the header. Add a row for each model.")


def sheet_from_rows(label: str, rows: Iterable[Sequence[str]], header_number: int | None = None) -> Sheet:
    """Build a Sheet from rows of text, dropping empty rows and repeats of the header.

    With `header_number`, the first row is the header and has that row number. Without it, the header is
    looked for below any title, and may be absent.
    """
    rows = iter(rows)
    top = list(islice(rows, _HEADER_WITHIN))
    if not any(map(_filled_cells, top)):
        raise InputError(f"{label}: it is empty. Give a table with a row for each model.")
    start = _header_row(top) if header_number is None else 0
    header = list(top[start])
    if header_number is None and _is_data(header, top[start + 1 :]):
        header = [""] * len(header)
    else:
        start += 1
    first_row = start + (1 if header_number is None else header_number)
    body, width, done = chain(top[start:], rows), len(header), 0
    code_of, blocks = _new_codes(), [np.empty((0, width), dtype=np.int32)]
    while chunk := list(islice(body, max(1, 3000 // width))):
        if set(map(len, chunk)) != {width}:
            chunk = [_fit(label, row, width, number) for number, row in enumerate(chunk, first_row + done)]
        done += len(chunk)
        check_cells(label, done * width)
        blocks.append(_encode(label, chain.from_iterable(chunk), code_of).reshape(-1, width))
    codes = np.concatenate(blocks)
    blocks.clear()
    if width > 1:
        codes[(codes == _encode(label, header, code_of)).all(axis=1)] = 0
    return _without_empty(label, header, code_of, codes, first_row)


def sheet_from_frame(label: str, frame: "pd.DataFrame") -> Sheet:
    """Build a Sheet from a DataFrame. Its index becomes a column, unless it only numbers the rows."""
    import pandas as pd

    check_cells(label, frame.size)
    columns = list(frame.items())
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        columns[:0] = [(level.name, level.to_series()) for level in levels if level.name not in frame.columns]
    code_of, codes = _new_codes(), np.empty((len(frame), len(columns)), dtype=np.int32, order="F")
    continuous = {}
    for at, (_, column) in enumerate(columns):
        if _is_continuous(column):
            continuous[at] = column.to_numpy(np.float64)
            continue
        try:
            places, found = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists or records in its cells
            places, found = pd.factorize(column.map(str))
        # As a Python float, a float32's 0.9 would be written 0.8999999762.
        values = np.asarray(found) if column.dtype == np.float32 else found.tolist()
        codes[:, at] = _encode(label, [*map(cell_text, values), ""], code_of)[places]
    names = [name if isinstance(name, tuple) else (name,) for name, _ in columns]
    first = len(code_of)
    for at, numbers in continuous.items():
        codes[:, at] = np.where(np.isnan(numbers), 0, np.arange(first, first + len(frame), dtype=np.int32))
        first += len(frame)
    header = [" ".join(map(cell_text, name)) for name in names]
    return _without_empty(label, header, code_of, codes, 1, list(continuous.values()))


def _is_continuous(column: "pd.Series") -> bool:
    """Whether a long column holds floats of which few are alike."""
    if len(column) < _LONG_COLUMN or column.dtype not in (np.float32, np.float64):
        return False
    sample = column.to_numpy()[:: len(column) // 1000]
    return len(np.unique(sample[np.isfinite(sample) & (sample != sample.round())])) > len(sample) / 2


def _new_codes() -> defaultdict[str, int]:
    """A mapping that gives each text it has not seen the next number."""
    return defaultdict(count(1).__next__, {"": 0})


def _encode(label: str, cells: Iterable[str], code_of: defaultdict[str, int]) -> NDArray[np.int32]:
    codes = np.fromiter(map(code_of.__getitem__, cells), dtype=np.int32)
    if len(code_of) > MOST_DISTINCT_CELLS:
        raise too_large(label, "its number of distinct cells", f"{MOST_DISTINCT_CELLS:,}")
    return codes


def _without_empty(
    label: str,
    header: Sequence[str],
    texts: Iterable[str],
    codes: NDArray[np.int32],
    first_row: int,
    continuous: Sequence[NDArray[np.float64]] = (),
) -> Sheet:
    """The Sheet without its empty rows, and without columns that have neither a header nor a cell."""
    cells: Sequence[str] = [text.strip() for text in texts]
    is_filled = np.fromiter(map(bool, cells), dtype=bool)
    if continuous:
        cells = CellsAndNumbers(cells, np.concatenate(continuous))
    filled = np.pad(is_filled, (0, len(cells) - len(is_filled)), constant_values=True)[codes]
    keep_rows = np.asarray(filled.any(axis=1))
    if not keep_rows.any():
        raise no_rows(label)
    keep_columns = filled.any(axis=0) | np.array([bool(text.strip()) for text in header])
    headers = tuple(map(plain_text, compress(header, keep_columns)))
    numbers = np.arange(first_row, first_row + len(codes), dtype=np.int32)
    sheet = Sheet(label, headers, cells, codes if keep_columns.all() else codes[:, keep_columns], numbers)
    return sheet if keep_rows.all() else sheet.rows(keep_rows)


def _header_row(top: list[Sequence[str]]) -> int:
    """Which of the first rows is the header: a title or a comment above it has fewer filled cells."""
    fills = [
        0 if row and row[0].startswith(("# ", "//")) and len(row) < 3 else _filled_cells(row) for row in top
    ]
    most = max(fills)
    full = [at for at, fill in enumerate(fills) if fill > most / 2 or (fill == 1 and most == 2)]
    if not full:
        return next(at for at, row in enumerate(top) if _filled_cells(row))
    for at in full:
        named = any(words.key(cell) in words.KEY_COLUMNS and ":" not in cell for cell in top[at][:50])
        if named and fills[at] >= min(2, most):
            return at
        if sum(map(is_number, top[at][:50])) and at != full[0]:
            break
    # pandas leaves the header's first cell empty, above the index.
    return next((at for at in full if fills[at] >= min(2, most) or not top[at][0].strip()), full[0])


def _filled_cells(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_data(first: Sequence[str], below: list[Sequence[str]]) -> bool:
    """Whether the first row is data, not a header. Distinct whole numbers may be a header of item ids."""
    if any(words.key(cell) in words.KEY_COLUMNS for cell in first[:50]):
        return False
    numbers = [cell.strip() for cell in first if is_number(cell)]
    if not numbers or len(numbers) < _filled_cells(first) - 1:
        return False
    if len(numbers) == 1:
        return _filled_cells(first) == len(first) or not below
    return len(set(numbers)) < len(numbers) or not all(cell.isdigit() for cell in numbers)


def _fit(label: str, row: Sequence[str], width: int, number: int) -> Sequence[str]:
    """A row padded or trimmed to the header's width. A comment becomes an empty row."""
    if any(cell.strip() for cell in row[width:]) and not row[0].startswith("# "):
        raise InputError(
            f"{label}, row {number}: it has {len(row)} cells, but the header has {width}. "
            "Put quotes around any cell that holds the delimiter, such as a decimal comma."
        )
    if row and row[0].startswith("# ") and not any(map(is_number, row)):
        return [""] * width
    return [*row[:width], *[""] * (width - len(row))]
