"""Delimited text (CSV, TSV and the like) as rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from toprung.errors import InputError

_DELIMITERS = "\t;|,"  # the first wins a tie, since commas also occur inside numbers and names
_SAMPLE_LINES = 60


def find_delimiter(head: str) -> str | None:
    """The delimiter that splits the most lines of `head` into the same number of cells, or None.

    Excel's first line `sep=;` is obeyed. csv.Sniffer is not used, because a title above the header or
    decimal commas defeat it.
    """
    lines = list(islice(filter(str.strip, head.split("\n")), _SAMPLE_LINES))
    if lines and (declared := re.match(r'"?sep=(.)', lines[0])):
        return declared[1]

    def agreeing_rows(delimiter: str) -> int:
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        except csv.Error:
            return 0
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    return max((each for each in _DELIMITERS if each in "".join(lines)), key=agreeing_rows, default=None)


def delimited_rows(label: str, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Stream each row with the number of the line where it starts. An empty line gives an empty row.

    `label` names the file in errors.
    """
    at_end = False

    def watched() -> Iterator[str]:
        nonlocal at_end
        yield from lines
        at_end = True

    reader, line = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for row in reader:
            if at_end and "\n" in row[-1]:  # the reader ran out of lines in the middle of a cell
                raise InputError(f"{label}, line {line}: a quote is never closed. Close it, or remove it.")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{label}, line {line}: {error}. Look there for a quote that is not closed."
        ) from None
