"""Tables in text: CSV with any delimiter, columns aligned with spaces, and Markdown."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from toprung.errors import InputError
from toprung.files.cells import INVISIBLE
from toprung.files.tables import delimited_rows, find_delimiter
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.tables.sheet import Sheet, check_cells, no_rows, sheet_from_rows

_MARKDOWN_RULE = re.compile(r"[|: ]*-[-|: +]*")
_TEXT_RULE = re.compile(r" *[-=]{2,}( +[-=]{2,})+\s*")  # under each header of aligned columns
# OpenCompass's summary.txt gives one table in several formats.
_OPENCOMPASS_CSV = re.compile(r"^csv format\n\^{20,}\n([^$]*)^\${20}", re.MULTILINE)


def read_delimited(file: InputFile, options: ReadOptions) -> list[Sheet]:
    if problem := _why_not_a_table(file):
        raise InputError(f"{file.label}: {problem}")
    if found := _OPENCOMPASS_CSV.search(file.head):
        return read_delimited(replace(file, data=found[1].encode()), options)
    is_ruled = any(map(_TEXT_RULE.fullmatch, file.head.split("\n", 5)[:5]))
    delimiter = None if is_ruled else find_delimiter(file.head)
    check_cells(file.label, file.data.count((delimiter or " ").encode()) + file.data.count(b"\n"))
    if delimiter is None:
        rows = _aligned_rows(file)
    else:
        rows = map(itemgetter(1), delimited_rows(file.label, file.lines(), delimiter))
    return [replace(sheet_from_rows(file.label, rows), name=file.stem, decimal_comma=delimiter == ";")]


def _why_not_a_table(file: InputFile) -> str | None:
    """The cause and the remedy, for the files that are often given by mistake."""
    start = file.head[:4000]
    if file.data.startswith(b"\xd0\xcf\x11\xe0"):
        return "this is an old or a password-protected Excel file. Save it as .xlsx or CSV."
    if file.zip_names:
        return "this is a zip archive, but not an xlsx workbook. Unzip it, or save it as .xlsx or CSV."
    if len(re.findall("[\0-\x08\x0e-\x19]", start)) > max(2, len(start) / 50):
        return (
            "this is not text, nor a format that toprung reads. Save it as CSV, xlsx, Parquet, JSON or .npy."
        )
    if start.startswith("version https://git-lfs"):
        return "this is a Git LFS pointer, not the data. Run `git lfs pull`."
    if re.match(r"\s*<(!doctype|html|\?xml)", start, re.IGNORECASE):
        return "this is a web page or XML, not a table. Download the raw file."
    return None


def _aligned_rows(file: InputFile) -> Iterator[list[str]]:
    # Single spaces separate columns only if every line has as many of them. Otherwise they are inside names.
    widths = {len(line.split()) for line in file.head.split("\n")[:200] if line.strip()}
    gap = re.compile(r"\s+" if len(widths) == 1 else r"\s{2,}")
    return ([] if _TEXT_RULE.fullmatch(line) else gap.split(line.strip()) for line in file.lines())


def is_markdown(file: InputFile) -> bool:
    has_rule = any("|" in line and _MARKDOWN_RULE.fullmatch(line.strip()) for line in file.head.split("\n"))
    return has_rule and not _OPENCOMPASS_CSV.search(file.head) and not _why_not_a_table(file)


def read_markdown(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """Every table in the document."""
    sheets = []
    for has_bars, block in groupby(enumerate(file.lines(), 1), key=lambda numbered: "|" in numbered[1]):
        numbers, lines = zip(*block, strict=True)
        is_rule = [bool(_MARKDOWN_RULE.fullmatch(line.strip())) for line in lines]
        if not has_bars or not any(is_rule[1:-1]):
            continue
        header = is_rule.index(True, 1) - 1
        rows = [[] if rule else _markdown_cells(line) for line, rule in zip(lines, is_rule, strict=True)]
        rows = [row[: len(rows[header])] for row in rows[header:]]  # Markdown ignores cells past the header
        sheet = sheet_from_rows(file.label, rows, header_number=numbers[header])
        sheets.append(replace(sheet, name=file.stem))
    if not sheets:
        raise no_rows(file.label)
    return sheets


def _markdown_cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", INVISIBLE.sub("", line).strip().removeprefix("|").removesuffix("|"))
    return [re.sub(r"\\([|_*])", r"\1", cell) for cell in cells]
