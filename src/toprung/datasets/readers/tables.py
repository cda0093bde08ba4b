"""One CSV file, or a folder with one for each split, of image paths or of pixels."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from toprung.datasets.listing import UNSPLIT, Listing, Source, some, split_named
from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import columns, path_table, pixel_table
from toprung.datasets.readers.csv_rows import CsvFile, open_csv
from toprung.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def find(path: Path) -> Source | None:
    if path.name.lower().endswith(_SUFFIXES) and path.is_file():
        return _source(path, {UNSPLIT: open_csv(path)})
    found: dict[str, list[CsvFile]] = {}
    for file, split in columns.tables_in(path, _SUFFIXES).items():
        try:
            table = open_csv(file)
        except InputError:
            if split:
                raise
            continue  # any other file may lie beside class folders
        is_unlabelled_test = split == "test" and any(
            is_image_name(cell) for row in table.sample for cell in row
        )
        if "submission" not in file.name.lower() and (
            _lists_images(table, split_named(file.name) is not None) or is_unlabelled_test
        ):
            found.setdefault(split or UNSPLIT, []).append(table)
    if not any(_lists_images(table, True) for tables in found.values() for table in tables):
        return None
    if "train" in found:
        found.pop(UNSPLIT, None)
    elif UNSPLIT in found:
        found["train" if len(found) > 1 else UNSPLIT] = found.pop(UNSPLIT)
    for tables in found.values():
        if len(tables) > 1:
            raise InputError(
                f"{path}: each of {some(table.path.name for table in tables)} could hold the labels. "
                "Give the path of one, or move the others away."
            )
    return _source(path, {split: tables[0] for split, tables in found.items()})


def _lists_images(table: CsvFile, by_name: bool) -> bool:
    is_pixels = pixel_table.pixel_columns(table) is not None
    return is_pixels or path_table.has_paths_and_labels(table, by_name)


def _source(path: Path, tables: Mapping[str, CsvFile]) -> Source:
    files = [table.path for table in tables.values()]
    if any(pixel_table.pixel_columns(table) is not None for table in tables.values()):
        return Source(path, files, lambda source, scratch: pixel_table.read(path, tables, scratch))
    listing = path_table.read(tables)
    if path not in files:
        note = f"The classes of {path.name} are taken from {some(file.name for file in files)}."
        listing = replace(listing, notes=[note, *listing.notes])
    return Source(path, [*files, *_image_files(listing)], lambda source, scratch: listing)


def _image_files(listing: Listing) -> list[Path]:
    return [item.image for item in listing.items() if isinstance(item.image, Path)]
