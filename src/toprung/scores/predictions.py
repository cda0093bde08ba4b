"""Models' predicted classes, compared with the true labels (--labels)."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import cell_text, class_name, parse_numbers, plain_id
from toprung.phrases import some
from toprung.scores.input_file import InputFile
from toprung.scores.raw import ModelRow, RawScores, check_size, item_ids
from toprung.scores.readers.arrays import NamedArray
from toprung.scores.readers.json_tables import (
    is_records,
    records_sheet,
    rows_of_columns,
    rows_sheet,
    split_rows,
    whole_document,
)
from toprung.scores.tables.sheet import Sheet

_KIND_OF_FILE = "predictions?|preds?|probs|probabilities|logits"
_SEED = re.compile(
    rf"(?:(?:{_KIND_OF_FILE})[-_.])?(seed|run)?[-_= ]?(\d{{1,10}})(?:[-_.](?:{_KIND_OF_FILE}))?"
)


def parse_json(file: InputFile) -> NamedArray | Sheet:
    """A list of classes or of probabilities, or an object of them by item id. Anything else is a table."""
    whole = whole_document(file)
    document = whole
    if isinstance(document, dict) and (rows := split_rows(document)) is not None:
        return rows_sheet(file.label, rows)
    if isinstance(document, dict) and len(document) == 1 and isinstance(next(iter(document.values())), list):
        (document,) = document.values()
    ids = list(document) if isinstance(document, dict) else None
    values = list(document.values()) if isinstance(document, dict) else document
    if (
        not isinstance(values, list)
        or not values
        or any(isinstance(v, dict) or is_records(v) for v in values)
    ):
        return _json_table(file.label, whole)
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(
            f"{file.label}: its rows differ in length. Give every item the same number of values."
        ) from None
    if array.dtype.kind == "O":
        array = np.array([cell_text(value) for value in array.ravel()]).reshape(array.shape)
    return NamedArray(file.label, file.stem, array, ids)


def _json_table(label: str, document: Any) -> Sheet:
    """Records, alone or under one key; an object for each column; or an object for each item."""
    values = list(document.values()) if isinstance(document, dict) else [document]
    if len(tables := list(filter(is_records, values))) == 1:
        return records_sheet(label, tables[0])
    if not is_records(values):
        raise InputError(f"{label}: the JSON holds no classes. Give a list with a class for each item.")
    if any(words.key(name) in {*words.KEY_COLUMNS, *words.PREDICTION, *words.LABEL} for name in document):
        return records_sheet(label, rows_of_columns(document))
    return records_sheet(label, ({"id": item} | record for item, record in document.items()))


def classes_in_sheet(sheet: Sheet, wanted: tuple[str, ...], items: int | None) -> NamedArray:
    """The column under one of the `wanted` headers, or else all the columns besides ids and labels.

    `items` is the number of labels, if known. It tells whether a lone column's first line is a header.
    """
    id_column = sheet.find(words.ITEM + words.MAYBE_ITEM + ("filename", "file"))
    if id_column is None and len(sheet.headers) > 1 and not sheet.headers[0] and any(sheet.headers):
        id_column = 0
    found = sheet.find(wanted)
    columns = [at for at in range(len(sheet.headers)) if at != id_column]
    if found is not None:
        columns = [found]
    elif len(columns) > 1:
        columns = [at for at in columns if words.key(sheet.headers[at]) not in words.LABEL]
    if not columns:
        raise InputError(f"{sheet.label}: it has ids but no classes. Add a column '{wanted[0]}'.")
    ids = None if id_column is None else list(map(plain_id, sheet.texts(id_column)))
    if len(columns) == 1:
        texts, header = sheet.texts(columns[0]), sheet.headers[columns[0]]
        # A bare list of names has no header, though its first line looks like one.
        if (
            len(sheet.headers) == 1
            and header
            and found is None
            and (header in texts or len(texts) + 1 == items)
        ):
            texts = [header, *texts]
        elif not header and texts[0] == "0" and len(texts) - 1 == items and ids is None:
            texts = texts[1:]  # pandas heads an unnamed column with 0
        return NamedArray(sheet.label, sheet.name, np.array(texts), ids)
    codes, places = np.unique(sheet.codes[:, columns], return_inverse=True)
    cells = [sheet.cells[code] for code in codes.tolist()]
    numbers = parse_numbers(cells, decimal_comma=True)
    values = np.array(cells) if numbers.unreadable.any() else numbers.values
    array = values[places].reshape(len(sheet), len(columns))
    return NamedArray(sheet.label, sheet.name, array, ids, [sheet.headers[at] for at in columns])


def _is_probabilities(array: NDArray[Any]) -> bool:
    """Whether an array is (items, classes): probabilities, logits or one-hot rows."""
    if array.ndim != 2 or array.shape[1] < 2 or array.dtype.kind in "US":
        return False
    return bool((array != np.round(array)).any() or ((array.sum(axis=1) == 1).all() and array.min() == 0))


def _in_order(predicted: NamedArray, labels: NamedArray) -> NDArray[Any]:
    """The predictions in the order of the labels, matched by id where both have ids."""
    if predicted.ids is None or labels.ids is None:
        return predicted.array
    rows = {item: row for row, item in enumerate(predicted.ids)}
    if len(rows) < len(predicted.ids):
        if predicted.ids == labels.ids:
            return predicted.array
        twice = next(item for row, item in enumerate(predicted.ids) if rows[item] != row)
        raise InputError(
            f"{predicted.label}: the item {twice} has several rows. Give each model its own file or "
            "column, or add a column 'label' and leave out --labels."
        )
    if absent := [item for item in labels.ids if item not in rows]:
        raise InputError(
            f"{predicted.label}: it has no prediction for the items {some(absent)}. "
            "Add them, or give a long table of right and wrong, in which items may be missing."
        )
    return predicted.array[[rows[item] for item in labels.ids]]


def _models(predicted: NamedArray, labels: NamedArray, classes: list[str]) -> list[tuple[str, NDArray[Any]]]:
    """The name and the (items,) predicted classes of each model in one file."""
    array, items = _in_order(predicted, labels), len(labels.array)
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim == 1 and len(array) == items:
        if array.dtype.kind == "f" and (array != array.round())[~np.isnan(array)].any():
            raise InputError(
                f"{predicted.label}: it holds fractions, not classes. Give the class, or a column of "
                "probabilities for each class."
            )
        return [(predicted.name, array)]
    if array.ndim == 2 and len(array) == items and _is_probabilities(array):
        if np.isnan(array).any():
            row = int(np.isnan(array).any(axis=1).argmax())
            raise InputError(f"{predicted.label}, item {row}: a probability is missing. Fill it in.")
        chosen = array.argmax(axis=1)
        if set(classes) <= set(headers := list(map(class_name, predicted.headers or ()))):
            return [(predicted.name, np.array(headers)[chosen])]
        from_one = set(classes) == set(map(str, range(1, array.shape[1] + 1)))
        return [(predicted.name, chosen + from_one)]
    if array.ndim == 2 and len(array) == items and predicted.headers:
        return list(zip(predicted.headers, array.T, strict=True))
    if array.ndim in (2, 3) and array.shape[1] == items:
        return [
            (f"{predicted.name} {at}", row if row.ndim == 1 else row.argmax(axis=1))
            for at, row in enumerate(array)
        ]
    raise InputError(
        f"{predicted.label}: its shape is {array.shape}, but {labels.label} has {items:,} labels. "
        "Give one class, or one row of probabilities, for each item of the same test set."
    )


def _class_names(array: NDArray[Any]) -> tuple[list[str], NDArray[np.intp]]:
    """The distinct classes as text, so that 3, 3.0 and '3' are equal, and each item's index into them."""
    found, places = np.unique(array, return_inverse=True)
    texts = [
        value.decode(errors="replace") if isinstance(value, bytes) else cell_text(value)
        for value in found.tolist()
    ]
    return list(map(class_name, texts)), places


def _check_order(files: list[NamedArray], labels: NamedArray) -> list[str]:
    """Labels without ids are matched by order. Refuse or warn if the predictions' ids contradict that."""
    listed = [(each.label, each.ids) for each in files if each.ids and len(each.ids) == len(labels.array)]
    if labels.ids is not None or not listed:
        return []
    (first, ids), remedy = listed[0], f"Add a column 'id' to {labels.label}."
    for label, others in listed:
        if others != ids and set(others) == set(ids):
            raise InputError(f"{first} and {label} list their items in different orders. {remedy}")
    if all(map(str.isdecimal, ids)) and ids != sorted(ids, key=int):
        return [
            f"The ids of {first} are not in order, but the labels have no ids, "
            f"so rows are matched by position. {remedy}"
        ]
    return []


def _seeded_runs(files: list[NamedArray]) -> dict[int, tuple[str, str]]:
    """The model and seed of each file laid out as ARM/SEED.npy or ARM/SEED/preds.npy, by its position."""
    paths = {at: Path(each.label).absolute() for at, each in enumerate(files) if Path(each.label).suffix}
    if len({path.anchor for path in paths.values()}) != 1:
        return {}
    root = os.path.commonpath([path.parent for path in paths.values()])
    found = {}
    for at, path in paths.items():
        *folders, stem = path.with_name(Path(path.name.removesuffix(".gz")).stem).relative_to(root).parts
        if folders and (match := _SEED.fullmatch(stem.lower())):
            found[at] = ("/".join(folders), "", match)
        elif len(folders) > 1 and (match := _SEED.fullmatch(folders[-1].lower())):
            found[at] = ("/".join(folders[:-1]), stem, match)
    # Bare numbers may be sizes (resnet/18, vgg/16), which arms do not share, or round numbers of steps.
    bare = Counter(int(seed) for _, seed in {(arm, m[2]) for arm, _, m in found.values() if not m[1]})
    are_seeds = bool(bare) and max(bare.values()) > 1 and (max(bare) == 0 or any(seed % 500 for seed in bare))
    has_one_stem = len({stem for _, stem, _ in found.values()} - {""}) < 2
    runs = {
        at: (arm if has_one_stem or not stem else f"{arm}/{stem}", str(int(match[2])))
        for at, (arm, stem, match) in found.items()
        if match[1] or are_seeds
    }
    return runs if len(set(runs.values())) == len(runs) else {}


def score_predictions(name: str, files: list[NamedArray], labels: NamedArray) -> RawScores:
    """The benchmark `name`: for each model in `files`, whether it got each item right."""
    truth = labels.array.argmax(axis=1) if _is_probabilities(labels.array) else labels.array
    truth = truth[:, 0] if truth.ndim == 2 and truth.shape[1] == 1 else truth
    if truth.ndim != 1 or not len(truth):
        raise InputError(
            f"{labels.label}: its shape is {truth.shape}. --labels needs one class for each item."
        )
    classes, places = _class_names(truth)
    if blank := [at for at, text in enumerate(classes) if not text]:
        raise InputError(
            f"{labels.label}, item {int((places == blank[0]).argmax())}: it has no label. Fill it in."
        )
    numbers = {text: at for at, text in enumerate(dict.fromkeys(classes))}
    given = np.array([numbers[text] for text in classes], dtype=np.int32)[places]
    names, rows, warnings = [], [], _check_order(files, labels)
    runs, seeds = _seeded_runs(files), []
    for at, predicted in enumerate(files):
        arm, seed = runs.get(at, (predicted.name, None))
        for model, chosen in _models(replace(predicted, name=arm), labels, classes):
            seeds.append(seed if model == arm else None)
            texts, places = _class_names(chosen)
            unknown = sorted(set(texts) - set(classes) - {""})
            if unknown and not set(texts) & set(classes):
                raise InputError(
                    f"{predicted.label}: its classes ({some(unknown)}) are none of the labels' "
                    f"({some(classes)}). Write both the same way, as numbers or as names."
                )
            if unknown:
                warnings.append(
                    f"{model} predicts {some(unknown)}, which no label has. "
                    "Check that both write the classes alike."
                )
            codes = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int32)
            names.append(model)
            rows.append(codes[places])
            check_size(name, len(rows), len(given))
    predictions = np.array(rows)
    values: NDArray[Any] = predictions == given
    if "" in numbers:
        values = np.where(predictions == numbers[""], np.float32("nan"), values)
    return RawScores(
        name=name,
        label=files[0].label,
        models=[
            ModelRow(model, seed=seed) for model, seed in zip(_without_suffix(names), seeds, strict=True)
        ],
        items=range(len(given)) if labels.ids is None else item_ids(labels.ids),
        values=values,
        predictions=predictions,
        labels=given,
        classes=tuple(item_ids([text])[0] for text in numbers),
        notes=("Each folder is read as a model, and the numbers in it as its seeds.",) if any(seeds) else (),
        warnings=tuple(warnings[:5]),
    )


def _without_suffix(names: list[str]) -> list[str]:
    """The names without an ending such as _predictions, if they all have one."""
    found = [re.fullmatch(rf"(.+)[-_. /]({_KIND_OF_FILE})", name) for name in names]
    return [match[1] for match in found if match] if all(found) else names
