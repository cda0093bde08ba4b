"""One CSV file, or a folder with one for each split, of image paths or of pixels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from toprung.datasets.listing import UNSPLIT, Listing, Source, some, split_named
from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import columns, csv_paths, csv_pixels
from toprung.datasets.readers.csv_rows import CsvFile, open_csv
from toprung.errors import InputError
from toprung.files.words import key

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MODEL_HEADERS = ("evalname", "model", "modelname", "modelid", "models")


def recognise(path: Path) -> Source | None:
    if path.name.lower().endswith(SUFFIXES) and path.is_file():
        return _source(path, {UNSPLIT: open_csv(path)})
    found: dict[str, list[CsvFile]] = {}
    for file, split in columns.tables_in(path, SUFFIXES).items():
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
    if not any(_lists_images(table, named_for_split=True) for tables in found.values() for table in tables):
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


def holds_images(path: Path) -> bool:
    """Whether a CSV file lists images, and not models' results. A folder was checked by `recognise`."""
    if path.is_dir():
        return True
    with suppress(InputError):
        table = open_csv(path)
        names_models = any(key(header) in _MODEL_HEADERS for header in table.headers)
        return any(table.headers) and not names_models and _lists_images(table, named_for_split=False)
    return False


def _lists_images(table: CsvFile, named_for_split: bool) -> bool:
    is_pixels = csv_pixels.pixel_columns(table) is not None
    return is_pixels or csv_paths.has_paths_and_labels(table, named_for_split)


def _source(path: Path, tables: Mapping[str, CsvFile]) -> Source:
    files = [table.path for table in tables.values()]
    if any(csv_pixels.pixel_columns(table) is not None for table in tables.values()):
        return Source(path, files, lambda scratch: csv_pixels.read(path, tables, scratch))
    listing = csv_paths.read(tables)
    if path not in files:
        note = f"The classes of {path.name} are taken from {some(file.name for file in files)}."
        listing = replace(listing, notes=[note, *listing.notes])
    return Source(path, [*files, *_image_files(listing)], lambda scratch: listing)


def _image_files(listing: Listing) -> list[Path]:
    return [image.content for image in listing.images() if isinstance(image.content, Path)]
