"""Finding the header of a CSV file of images, and streaming its rows.

The header is told from the data by image names and runs of pixels. Its words are no guide, since any word
may be a class.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import columns
from toprung.errors import InputError
from toprung.files.archives import open_unzipped
from toprung.files.tables import delimited_rows, find_delimiter
from toprung.files.text import open_text

FEWEST_PIXELS = 16  # so many numbers in a row are pixels
_HEADER_WITHIN = 30  # rows
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class CsvFile:
    """A CSV file's header and first rows. `rows` reads the whole of it."""

    path: Path
    delimiter: str
    headers: list[str]  # empty strings where the file has no header
    first_line: int  # where the data starts
    sample: list[list[str]]  # the first rows of data

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """(line number, cells) for each row of data, padded to the header's width."""
        width = len(self.headers)
        for line, row in _rows(self.path, self.delimiter):
            if line < self.first_line or not any(map(str.strip, row)) or _is_comment(row):
                continue
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{self.place(line)}: it has {len(row):,} cells, but the first row has {width:,}. "
                    f"Put quotes around any cell that holds {self.delimiter!r}."
                )
            cells = _padded(row, width)
            repeats_header = all(cell.strip() == name for cell, name in zip(cells, self.headers, strict=True))
            if not repeats_header:
                yield line, cells


def open_csv(path: Path) -> CsvFile:
    """Read the top of a CSV file, which may be gzipped, have a title above its header, or have no header."""
    with open_unzipped(path) as file, open_text(file) as text:
        head = text.read(1 << 20)
    if "\0" in head:
        raise InputError(f"{path} is not text. Save it as CSV.")
    delimiter = find_delimiter(head) or "\t"  # a single column, whose cells are least likely to hold a tab
    top = [
        (line, [cell.strip() for cell in row])
        for line, row in islice(_rows(path, delimiter), _HEADER_WITHIN)
        if sum(map(bool, row)) > 1 or any(is_image_name(cell.strip()) for cell in row)
        if not _is_comment(row)
    ]
    if not top:
        return CsvFile(path, delimiter, [], 1, [])
    lines, rows = [line for line, _ in top], [row for _, row in top]
    if (at := _header_position(rows)) is None:
        return CsvFile(path, delimiter, [""] * max(map(len, rows)), lines[0], rows)
    sample = [_padded(row, len(rows[at])) for row in rows[at + 1 :]]
    return CsvFile(path, delimiter, rows[at], lines[at] + 1, sample)


def _header_position(rows: Sequence[list[str]]) -> int | None:
    """Of the rows above the data: the first that names a label column, or else the last."""
    first_data = next((at for at, row in enumerate(rows) if _is_data(row)), None)
    if first_data == 0:
        return None
    named = (at for at, row in enumerate(rows[:first_data]) if columns.column(row, columns.LABEL) is not None)
    return next(named, 0 if first_data is None else first_data - 1)


def _padded(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "sep=")) and not any(is_image_name(cell.strip()) for cell in row)


def _is_data(row: list[str]) -> bool:
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    is_pandas_header = numbers == [str(number) for number in range(len(numbers))]  # 0, 1, 2...
    return any(map(is_image_name, row)) or (len(numbers) >= FEWEST_PIXELS and not is_pandas_header)


def _rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with open_unzipped(path) as file, open_text(file) as text:
        for line, row in delimited_rows(str(path), text, delimiter):
            if "\n" in "".join(row) and any(_holds_rows(cell, delimiter) for cell in row):
                raise InputError(
                    f"{path}, line {line}: a cell runs on over other rows. "
                    "Look there for a quote that is not closed."
                )
            if row:
                yield line, row


def _holds_rows(cell: str, delimiter: str) -> bool:
    """A remark may have several lines, but it does not name images between delimiters."""
    return "\n" in cell and any(map(is_image_name, cell.replace(delimiter, "\n").split("\n")))
