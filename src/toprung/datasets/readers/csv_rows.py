"""The rows of a CSV file, one at a time.

The reader in `scores` holds a whole table in memory and finds its header by the words of leaderboards, which
may be classes here. So only its detection of encodings is used.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import columns
from toprung.errors import InputError
from toprung.files.archives import open_unzipped
from toprung.scores.formats.content import Content

_HEADER_WITHIN = 30
_WIDE = 16  # so many numbers in a row are pixels, not a header
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    encoding: str
    separator: str
    headers: list[str]  # empty strings where the file has no header
    first_row: int  # the line where the data starts
    sample: list[list[str]]

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, as wide as the header. Not empty rows, nor repeats of the header."""
        width = len(self.headers)
        for line, row in _rows(self.path, self.encoding, self.separator):
            if line < self.first_row or not any(map(str.strip, row)) or _is_comment(row):
                continue
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{self.place(line)}: it has {len(row):,} cells, but the first row has {width:,}. "
                    f"Put quotes around any cell that holds {self.separator!r}."
                )
            cells = row[:width] + [""] * (width - len(row))
            if any(cell.strip() != header for cell, header in zip(cells, self.headers, strict=True)):
                yield line, cells


def open_table(path: Path) -> Table:
    with open_unzipped(path) as file:
        start = Content(str(path), path, file.read(1 << 22))
    encoding, head = start.lines().encoding, start.head()
    if "\0" in head:
        raise InputError(f"{path} is not text. Save it as CSV.")
    separator = max("\t;|,", key=lambda mark: _agreeing_lines(head, mark))
    top = [
        (line, [cell.strip() for cell in row])
        for line, row in islice(_rows(path, encoding, separator), _HEADER_WITHIN)
        if sum(map(bool, row)) > 1 or any(is_image_name(cell.strip()) for cell in row)
        if not _is_comment(row)
    ]
    if not top:
        return Table(path, encoding, separator, [], 1, [])
    rows = [row for _, row in top]
    data = next((at for at, row in enumerate(rows) if _is_data(row)), len(rows))
    named = [at for at in range(data) if columns.column(rows[at], columns.LABEL) is not None]
    if not data:
        return Table(path, encoding, separator, [""] * max(map(len, rows)), top[0][0], rows)
    at = named[0] if named else data - 1 if data < len(rows) else 0
    sample = [row + [""] * len(rows[at]) for row in rows[at + 1 :]]
    return Table(
        path, encoding, separator, rows[at], top[at][0] + 1, [row[: len(rows[at])] for row in sample]
    )


def _agreeing_lines(head: str, mark: str) -> int:
    lines = re.sub(r'"[^"\n]*"', "", head).splitlines()[: 2 * _HEADER_WITHIN]
    return max(Counter(line.count(mark) for line in lines if mark in line).values(), default=0)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith(("# ", "sep=")) and not any(is_image_name(cell.strip()) for cell in row)


def _is_data(row: list[str]) -> bool:
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    # pandas heads unnamed columns 0, 1, 2...
    is_counting = numbers == [str(number) for number in range(len(numbers))]
    return any(map(is_image_name, row)) or (len(numbers) >= _WIDE and not is_counting)


def _rows(path: Path, encoding: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    with open_unzipped(path) as file, io.TextIOWrapper(file, encoding, errors="replace") as text:
        reader, line = csv.reader(text, delimiter=separator, skipinitialspace=True), 1
        try:
            for row in reader:
                if reader.line_num > line and any(_holds_rows(cell, separator) for cell in row):
                    raise csv.Error("a cell runs on over other rows")
                if row:
                    yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: {error}. Look there for a quote that is not closed."
            ) from None


def _holds_rows(cell: str, separator: str) -> bool:
    """A remark may have several lines, but it does not name images between separators."""
    return "\n" in cell and any(is_image_name(part) for part in re.split(f"[\n{separator}]", cell))
