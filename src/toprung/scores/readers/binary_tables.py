"""Tables in xlsx and Parquet files. Their libraries are slow to import, so each is imported when needed."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from toprung.errors import InputError
from toprung.files import archives
from toprung.files.cells import cell_text
from toprung.scores.input_file import InputFile
from toprung.scores.options import ReadOptions
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_frame, sheet_from_rows

MOST_WORKBOOK_BYTES = 1 << 27  # unzipped: about three million cells


def is_workbook(file: InputFile) -> bool:
    return "xl/workbook.xml" in file.zip_names


def read_workbook(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """Every visible sheet that has two rows or more."""
    import openpyxl

    members = archives.open_zip(file.data, file.label).infolist()
    if sum(member.file_size for member in members) > MOST_WORKBOOK_BYTES:
        raise archives.too_large(file.label, "this workbook, unzipped,", f"{MOST_WORKBOOK_BYTES >> 20} MiB")
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(file.data), read_only=True, data_only=True)
            tabs = {tab.title: list(_rows(tab)) for tab in book.worksheets if tab.sheet_state == "visible"}
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise file.damaged("xlsx", error) from error
    tabs = {title: rows for title, rows in tabs.items() if sum(map(any, rows)) > 1}
    if not tabs:
        raise InputError(f"{file.label}: no sheet holds a table. Add a header and a row for each model.")
    sheets = []
    for title, rows in tabs.items():
        label, width = f"{file.label}, sheet '{title}'", max(map(len, rows))
        check_cells(label, width * len(rows))
        sheet = sheet_from_rows(label, (row + [""] * (width - len(row)) for row in rows))
        sheets.append(replace(sheet, name=title if len(tabs) > 1 else file.stem))
    return sheets


def _rows(tab: Any) -> Iterator[list[str]]:
    """A worksheet's rows as text. A number that is formatted as a percentage keeps its percent sign."""
    tab.reset_dimensions()  # the stated ones are often wrong, and can be huge
    for row in tab.iter_rows():
        cells = [
            f"{cell.value * 100:.12g}%"
            if type(cell.value) in (int, float) and "%" in (cell.number_format or "").replace('"%"', "")
            else cell_text(cell.value)
            for cell in row
        ]
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def is_parquet(file: InputFile) -> bool:
    return file.data.startswith(b"PAR1")


def read_parquet(file: InputFile, options: ReadOptions) -> list[Sheet]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        meta = parquet.read_metadata(pa.BufferReader(file.data))
        check_cells(file.label, meta.num_rows * meta.num_columns)
        unzipped = sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups))
        if unzipped > archives.unzip_limit(len(file.data)):
            raise archives.unzips_too_far(file.label)
        schema = meta.schema.to_arrow_schema()
        texts = [f.name for f in schema if pa.types.is_string(f.type) or pa.types.is_large_string(f.type)]
        frame = (
            parquet.ParquetFile(pa.BufferReader(file.data), read_dictionary=texts)
            .read()
            .to_pandas(
                split_blocks=True,
                self_destruct=True,  # so that the table is not held twice
            )
        )
    except (pa.ArrowException, OSError, ValueError) as error:
        raise file.damaged("Parquet", error) from error
    return [replace(sheet_from_frame(file.label, frame), name=file.stem)]
