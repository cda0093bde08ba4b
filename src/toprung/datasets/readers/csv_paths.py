"""A CSV file with a row for each image file: its path, its label, and maybe its split and its group."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from toprung.datasets.arrays import label_name
from toprung.datasets.listing import MULTI_LABEL, UNSPLIT, ListedImage, Listing, class_name, some, split_named
from toprung.datasets.pictures import is_image_name
from toprung.datasets.readers import columns
from toprung.datasets.readers.csv_rows import CsvFile
from toprung.errors import InputError

_OMITTED_SUFFIXES = ("", ".jpg", ".png", ".jpeg", ".tif", ".JPG", ".JPEG", ".PNG")
# Not "none" or "missing", which are classes of defects.
_MISSING = re.compile(r"|NA|<NA>|(?i:nan|#?n/a|null)|#[A-Z/0]+[!?]")


def has_paths_and_labels(table: CsvFile, named_for_split: bool) -> bool:
    """Whether a table gives image files their classes. Less proof is needed if its name is like train.csv."""
    paths = _path_column(table)
    if paths is None or not _label_columns(table, paths):
        return False
    names = [row[paths] for row in table.sample if len(row) > paths]
    is_sure = named_for_split or columns.column(table.headers, columns.LABEL) is not None
    if not is_sure and any(re.search(r"[/\\]", name) for name in names):
        return False  # it may hold captions or sizes of the images in class folders
    return any(map(is_image_name, names)) or bool(_folders_with(table, names))


def read(tables: Mapping[str, CsvFile]) -> Listing:
    """List the images of one table for each split, or of a single one under the key UNSPLIT."""
    images, notes = [], []
    for split, table in tables.items():
        paths = _path_column(table)
        labels = [] if paths is None else _label_columns(table, paths)
        if paths is None or (not labels and split != "test"):
            raise InputError(
                f"{table.path} needs the columns path and label, or label and one for each pixel. "
                f"It has: {some(filter(None, table.headers), 20) or 'no header'}."
            )
        if len(labels) == 1 and any(table.headers) and columns.column(table.headers, columns.LABEL) is None:
            notes.append(
                f"The column '{table.headers[labels[0]]}' of {table.path.name} is taken as the class."
            )
        notes += columns.group_notes(table.path, table.headers)
        found = list(_images(table, split, paths, labels))
        _check_one_label_each(
            found, len(labels) == 1 and table.headers[labels[0]].lower() in ("labels", "tags")
        )
        images += found
    if by_folder := _split_by_folder(images, tables):
        images = by_folder
    return Listing(lambda: images, notes=notes)


def _split_by_folder(images: Sequence[ListedImage], tables: Mapping[str, CsvFile]) -> list[ListedImage]:
    """The images split by paths such as train/1.png and test/2.png. Empty if the paths do not say."""
    if any(image.split != UNSPLIT for image in images) or UNSPLIT not in tables:
        return []
    depth = len(tables[UNSPLIT].path.parent.parts)
    folders = [Path(str(image.content)).parts[depth:-1] for image in images]
    splits = [next(filter(None, map(split_named, parts)), "") for parts in folders]
    if not all(splits) or len(set(splits)) < 2:
        return []
    return [image._replace(split=split) for image, split in zip(images, splits, strict=True)]


def label_in(cell: str, place: str) -> str | None:
    """The class in a cell, or None if it is missing. 3, pandas' 3.0 and numpy's 3.000e+00 are one class."""
    label = class_name(" ".join(cell.split()))
    if re.fullmatch(r"[-+]?\d+\.\d+(e[-+]?\d+)?|\d+e[-+]\d+|[-+]?inf(inity)?", label, re.IGNORECASE):
        return label_name(float(label), (), place)
    if label.isdecimal():
        return unicodedata.normalize("NFKC", label)
    return None if _MISSING.fullmatch(label) else label


def _path_column(table: CsvFile) -> int | None:
    filled = sorted({at for row in table.sample for at, cell in enumerate(row) if is_image_name(cell)})
    among = filled or list(range(len(table.headers)))
    named = columns.column([table.headers[at] for at in among], columns.PATH)
    return among[named] if named is not None else filled[0] if len(filled) == 1 else None


def _split_column(table: CsvFile) -> int | None:
    """The column named split; or one named like `set` or `dataset`, if it holds names of splits."""
    at = columns.column(table.headers, columns.SPLIT)
    is_sure = at is not None and at == columns.column(table.headers, ["split"])
    return at if at is not None and (is_sure or any(split_named(row[at]) for row in table.sample)) else None


def _label_columns(table: CsvFile, paths: int) -> list[int]:
    """The column named as labels; or the only one left; or one column of 0 and 1 for each class."""
    if (named := columns.column(table.headers, columns.LABEL)) is not None:
        return [named]
    taken = (paths, _split_column(table), columns.column(table.headers, columns.GROUP))
    rest = [
        at
        for at, header in enumerate(table.headers)
        if at not in taken and (header or not any(table.headers))
    ]
    rest = [at for at in rest if any(row[at : at + 1] not in ([], [""]) for row in table.sample)]
    is_one_hot = any(table.headers) and all(
        row[at] in ("0", "1", "0.0", "1.0") for row in table.sample for at in rest
    )
    return rest if len(rest) == 1 or is_one_hot else []


def _images(table: CsvFile, split: str, paths: int, labels: Sequence[int]) -> Iterator[ListedImage]:
    rows = [(line, [cell.strip() for cell in row]) for line, row in table.rows()]
    folders = _folders_with(table, [row[paths] for _, row in rows[:: len(rows) // 200 + 1]])
    if len(folders) > 1 and folders[0] != table.path.parent:
        raise InputError(
            f"{table.path}: its images are in both {folders[0]} and {folders[1]}. "
            "Put the folder in each path."
        )
    folder = folders[0] if folders else table.path.parent
    splits = _split_column(table) if split == UNSPLIT else None
    groups = columns.column(table.headers, columns.GROUP)
    for line, row in rows:
        place = table.place(line)
        found = [label_in(row[at], place) for at in labels]
        if len(labels) > 1:
            found = [
                class_name(table.headers[at]) for at, flag in zip(labels, found, strict=True) if flag == "1"
            ]
        if len(found) > 1:
            raise InputError(f"{place}: it has the classes {some(found)}. {MULTI_LABEL}")
        yield ListedImage(
            split if splits is None else columns.split_in(row[splits], place),
            found[0] if found else None,
            _existing(folder, row[paths]) or folder / row[paths].replace("\\", "/"),
            f"{place} ({row[paths] or 'no path'})",
            None if groups is None or _MISSING.fullmatch(row[groups]) else class_name(row[groups]),
        )


def _folders_with(table: CsvFile, names: Sequence[str]) -> list[Path]:
    """The folders that hold any of `names`: the table's own or, as on Kaggle, one beside it."""
    stem = table.path.name.split(".")[0]
    beside = dict.fromkeys(("", stem, f"{stem}_images", "images", split_named(stem) or "train"))
    folders = [table.path.parent / name for name in beside]
    return [folder for folder in folders if any(_existing(folder, name) for name in names)]


def _existing(folder: Path, name: str) -> Path | None:
    """The file that `name` means, or None. The name may come from Windows or macOS, or lack its suffix."""
    slashed = name.replace("\\", "/")
    forms = dict.fromkeys((slashed, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))))
    ends = ("",) if is_image_name(name) else _OMITTED_SUFFIXES
    tried = (folder / (form + end) for form in forms for end in ends)
    return next(filter(os.path.isfile, tried), None)


def _check_one_label_each(images: Sequence[ListedImage], is_plural: bool) -> None:
    """Refuse multi-label data. `is_plural` says that the column is called labels or tags."""
    seen: dict[object, ListedImage] = {}
    for image in images:
        first = seen.setdefault(image.content, image)
        if image.label != first.label and image.label and first.label and is_image_name(str(image.content)):
            raise InputError(
                f"{image.place}: it has the classes {first.label} and {image.label}. {MULTI_LABEL}"
            )
    places = {image.label: image.place for image in reversed(images) if image.label}
    parts = {label: re.findall(r"[^\s;|,\[\]'\"]+", label) for label in places}
    uses = Counter(part for found in parts.values() for part in set(found))
    for label, found in parts.items():
        # "hot dog" is one class. "cat dog" is two, where cat and dog are classes themselves.
        is_list = is_plural or re.search(r"[;|\[]", label)
        if len(found) > 1 and (
            all(part in places for part in found) or (is_list and max(map(uses.__getitem__, found)) > 1)
        ):
            raise InputError(
                f"{places[label]}: the label {label!r} lists several classes. {MULTI_LABEL} "
                "If it is one class, join its words with _."
            )
