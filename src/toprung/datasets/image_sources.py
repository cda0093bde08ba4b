"""Telling a dataset of images from a table of results."""

import difflib
import os
import zipfile
from contextlib import suppress
from pathlib import Path

from toprung.datasets.catalogue import CATALOGUE
from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import csv_rows, detect, parquet, path_table, pixel_table
from toprung.errors import InputError
from toprung.files import words
from toprung.scores.study_folder import is_study_folder


def holds_images(reference: str) -> bool:
    """The image readers would try any CSV, Parquet or .npz file, so look inside those."""
    path = Path(reference)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        # A catalogue name, or a slip for one, which opening the dataset then points out.
        return not path.suffix and bool(difflib.get_close_matches(reference.lower(), CATALOGUE, cutoff=0.8))
    if path.is_dir() and is_study_folder(path):
        return False
    if path.is_file() and path.name.lower().endswith((".csv", ".tsv", ".csv.gz", ".tsv.gz")):
        return _is_image_table(path)
    try:
        source = detect(path.absolute())
    except InputError:  # a dataset with a fault, or results in files named train and test
        return path.is_dir() and any(
            is_image_name(file.name) or (file.suffix == ".parquet" and parquet.holds_images(file))
            for file in path.rglob("*")
        )
    if source is None:
        return False
    first = source.files[0]
    if first.suffix.lower() == ".parquet":
        return parquet.holds_images(first)
    if first.suffix.lower() == ".npz":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(first) as archive:
            return len(archive.namelist()) > 1  # images and labels, where results are one array
        return False
    if is_image_name(first.name):  # results may have one folder of figures beside them
        return len({file.parent for file in source.files}) > 1
    return True


def _is_image_table(path: Path) -> bool:
    with suppress(InputError):
        table = csv_rows.open_csv(path)
        if any(table.headers) and not {words.key(header) for header in table.headers} & set(words.MODEL[:5]):
            return pixel_table.pixel_columns(table) is not None or path_table.has_paths_and_labels(
                table, False
            )
    return False
