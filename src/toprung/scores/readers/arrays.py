"""A models x items array, and models' predictions beside the true labels."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.files import words
from toprung.phrases import counted, some
from toprung.scores.draft import Draft, Entrant, NoResults, check_size
from toprung.scores.formats.cells import class_name, parse_numbers, plain_id, spell
from toprung.scores.formats.sheet import Sheet
from toprung.scores.options import Options
from toprung.scores.readers.item_tables import item_ids


def read_score_array(label: str, stem: str, array: NDArray[Any], options: Options) -> Draft:
    """Models x items, or one model's items, or models x items x repeats."""
    if array.dtype.kind not in "biuf" or not 1 <= array.ndim <= 3 or not array.size:
        raise NoResults(
            f"{label}: an array of {array.dtype} with shape {array.shape} is no table of scores. "
            "Give models x items, or for predictions give --labels."
        )
    name = stem or "items"
    table = array if array.ndim > 1 else array[None]
    check_size(label, *table.shape[:2])
    if (perfect := options.scale.get([name]) or 1.0) != 1:
        table = table / perfect
    if np.fmin.reduce(table, axis=None) < 0 or np.fmax.reduce(table, axis=None) > 1:
        place = tuple(np.argwhere((table < 0) | (table > 1))[0].tolist())
        raise InputError(
            f"{label}, at {list(place[table.ndim - array.ndim :])}: {table[place] * perfect:g} is not a "
            "score from 0 to 1. If these are predictions, give --labels; else give --scale."
        )
    notes = [f"The array is read as {counted(len(table), 'model')} x {counted(table.shape[1], 'item')}."]
    warnings = []
    if table.ndim == 3:
        notes.append(
            f"Its last axis is read as {counted(table.shape[2], 'repeat')} of each item, and averaged."
        )
        table = table.mean(axis=2)
    if array.ndim == 1:
        notes, warnings = (
            [],
            ["Each file is read as one model's scores. If they are predictions, give --labels."],
        )
    elif len(table) > table.shape[1]:
        warnings.append("There are more models than items. If the rows are the items, transpose the array.")
    if options.lower_is_better.get([name]):
        table = 1 - table.astype(np.float64)
    names = [stem or "model"] if array.ndim == 1 else [f"model {row}" for row in range(len(table))]
    return Draft(
        name=name,
        label=label,
        entrants=list(map(Entrant, names)),
        items=range(table.shape[1]),
        values=table,
        named_by_file=True,
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


@dataclass(frozen=True, eq=False)
class Answers:
    """Classes by item, or items x classes probabilities, from one file."""

    label: str
    name: str
    array: NDArray[Any]
    ids: list[str] | None = None
    headers: list[str] | None = None  # of the columns, where there are several


def answers_from_json(label: str, name: str, document: Any) -> Answers | None:
    """A list of classes or of probabilities, or an object of them by item. None for any other shape."""
    if isinstance(document, dict) and len(document) == 1 and isinstance(next(iter(document.values())), list):
        (document,) = document.values()
    ids = list(document) if isinstance(document, dict) else None
    values = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(values, list) or not values or any(isinstance(value, dict) for value in values):
        return None
    try:
        array = np.array(values)
    except ValueError:
        raise InputError(f"{label}: its rows differ in length. Give every item as many values.") from None
    if array.dtype.kind == "O":
        array = np.array([spell(value) for value in array.ravel()]).reshape(array.shape)
    return Answers(label, name, array, ids)


def answers_from_sheet(sheet: Sheet, name: str, wanted: tuple[str, ...], items: int | None) -> Answers:
    """`wanted` are the headers to look for, and `items` is the number of labels, where it is known."""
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
        return Answers(sheet.label, name, np.array(texts), ids)
    codes, places = np.unique(sheet.codes[:, columns], return_inverse=True)
    cells = [sheet.cells[code] for code in codes.tolist()]
    numbers = parse_numbers(cells, decimal_comma=True)
    values = np.array(cells) if numbers.unreadable.any() else numbers.values
    array = values[places].reshape(len(sheet), len(columns))
    return Answers(sheet.label, name, array, ids, [sheet.headers[at] for at in columns])


def _is_probabilities(array: NDArray[Any]) -> bool:
    if array.ndim != 2 or array.shape[1] < 2 or array.dtype.kind in "US":
        return False
    return bool((array != np.round(array)).any() or ((array.sum(axis=1) == 1).all() and array.min() == 0))


def _in_order(answers: Answers, labels: Answers) -> NDArray[Any]:
    if answers.ids is None or labels.ids is None:
        return answers.array
    rows = {item: row for row, item in enumerate(answers.ids)}
    if len(rows) < len(answers.ids):
        if answers.ids == labels.ids:
            return answers.array
        twice = next(item for row, item in enumerate(answers.ids) if rows[item] != row)
        raise InputError(
            f"{answers.label}: the item {twice} has several rows. Give each model a file or a column of its "
            "own, or add a column 'label' and leave out --labels."
        )
    if absent := [item for item in labels.ids if item not in rows]:
        raise InputError(
            f"{answers.label}: it has no prediction for the items {some(absent)}. "
            "Add them, or give a long table of right and wrong, in which items may be missing."
        )
    return answers.array[[rows[item] for item in labels.ids]]


def _models(answers: Answers, labels: Answers, classes: list[str]) -> list[tuple[str, NDArray[Any]]]:
    """Each model in one file, with its class for each item."""
    array, items = _in_order(answers, labels), len(labels.array)
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    if array.ndim == 1 and len(array) == items:
        if array.dtype.kind == "f" and (array != array.round())[~np.isnan(array)].any():
            raise InputError(
                f"{answers.label}: it holds fractions, not classes. Give the class, or a column of "
                "probabilities for each class."
            )
        return [(answers.name, array)]
    if array.ndim == 2 and len(array) == items and _is_probabilities(array):
        if np.isnan(array).any():
            row = int(np.isnan(array).any(axis=1).argmax())
            raise InputError(f"{answers.label}, item {row}: a probability is missing. Fill it in.")
        picks = array.argmax(axis=1)
        if set(classes) <= set(headers := list(map(class_name, answers.headers or ()))):
            return [(answers.name, np.array(headers)[picks])]
        from_one = set(classes) == set(map(str, range(1, array.shape[1] + 1)))
        return [(answers.name, picks + from_one)]
    if array.ndim == 2 and len(array) == items and answers.headers:
        return list(zip(answers.headers, array.T, strict=True))
    if array.ndim in (2, 3) and array.shape[1] == items:
        return [
            (f"{answers.name} {at}", row if row.ndim == 1 else row.argmax(axis=1))
            for at, row in enumerate(array)
        ]
    raise InputError(
        f"{answers.label}: its shape is {array.shape}, but {labels.label} has {items:,} labels. "
        "Give one class, or one row of probabilities, for each item of the same test set."
    )


def _class_names(array: NDArray[Any]) -> tuple[list[str], NDArray[np.intp]]:
    """The classes as text, so that 3, 3.0 and '3' are one, and each item's place among them."""
    found, places = np.unique(array, return_inverse=True)
    texts = [
        value.decode(errors="replace") if isinstance(value, bytes) else spell(value)
        for value in found.tolist()
    ]
    return list(map(class_name, texts)), places


def _check_order(files: list[Answers], labels: Answers) -> list[str]:
    """Labels without ids are matched by order, which the predictions' own ids may belie."""
    listed = [(each.label, each.ids) for each in files if each.ids and len(each.ids) == len(labels.array)]
    if labels.ids is not None or not listed:
        return []
    (first, ids), remedy = listed[0], f"Add a column 'id' to {labels.label}."
    for label, others in listed:
        if others != ids and set(others) == set(ids):
            raise InputError(f"{first} and {label} list their items in different orders. {remedy}")
    if all(map(str.isdecimal, ids)) and ids != sorted(ids, key=int):
        return [f"The ids of {first} are not in order, yet items are matched by their order. {remedy}"]
    return []


def read_predictions(name: str, files: list[Answers], labels: Answers) -> Draft:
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
    for answers in files:
        for model, picks in _models(answers, labels, classes):
            texts, places = _class_names(picks)
            unknown = sorted(set(texts) - set(classes) - {""})
            if unknown and not set(texts) & set(classes):
                raise InputError(
                    f"{answers.label}: its classes ({some(unknown)}) are none of the labels' "
                    f"({some(classes)}). Write both the same way, as numbers or as names."
                )
            if unknown:
                warnings.append(
                    f"{model} predicts {some(unknown)}, which no label has. Are both written alike?"
                )
            codes = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int32)
            names.append(model)
            rows.append(codes[places])
            check_size(name, len(rows), len(given))
    predictions = np.array(rows)
    values: NDArray[Any] = predictions == given
    if "" in numbers:
        values = np.where(predictions == numbers[""], np.float32("nan"), values)
    return Draft(
        name=name,
        label=files[0].label,
        entrants=list(map(Entrant, _without_shared_ending(names))),
        items=range(len(given)) if labels.ids is None else item_ids(labels.ids),
        values=values,
        predictions=predictions,
        labels=given,
        classes=tuple(item_ids([text])[0] for text in numbers),
        warnings=tuple(warnings[:5]),
    )


def _without_shared_ending(names: list[str]) -> list[str]:
    found = [
        re.fullmatch(r"(.+)[-_. /](predictions?|preds?|probs|probabilities|logits)", name) for name in names
    ]
    return [match[1] for match in found if match] if all(found) else names
