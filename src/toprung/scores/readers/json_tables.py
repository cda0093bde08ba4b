"""JSON and JSON Lines that plainly hold a table: records, rows, columns, or scores by name.

Any other document is read only by the fields that flags name, in `json_fields`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import cell_text, is_missing, is_number
from toprung.scores.input_file import InputFile
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.readers import json_names as names
from toprung.scores.readers.json_fields import fields_sheet, named_fields, refusal
from toprung.scores.readers.json_outer import is_about_all, with_outer_fields
from toprung.scores.readers.json_values import (
    are_scores,
    entries,
    flatten,
    has_key,
    is_flat_list,
    is_score_value,
    is_within,
    mentions_a_model,
    plain_fields,
    without_knobs,
)
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_rows

_SAMPLED = 100  # records, to tell what a list holds
_LISTS_OF_MODELS = names.WRAPPERS | {"models", "leaderboard", "rows"}


@dataclass(frozen=True)
class _Source:
    label: str
    stem: str
    flagged: frozenset[str]  # the `words.key` of each field that a flag names
    options: ReadOptions

    def sheet(self, records: Iterable[Any]) -> Sheet:
        return records_sheet(self.label, records, self.flagged)

    def is_score(self, name: str) -> bool:
        return words.key(name) in self.flagged or names.is_score(name)


def is_json(file: InputFile) -> bool:
    return file.is_json


def read_json(file: InputFile, options: ReadOptions) -> list[Sheet]:
    """The table that the file plainly holds, or else the one that flags name. Raises NoScoresError."""
    flagged = {words.key(name) for name in (*options.score, *named_fields(options))}
    source = _Source(file.label, file.stem or "model", frozenset(flagged), options)
    if file.is_json_lines and isinstance(file.json, dict):
        is_table = _are_rows(source, list(islice(file.json_records(), _SAMPLED)))
        sheet = source.sheet(file.json_records()) if is_table else None
    else:
        sheet = _plain_sheet(source, whole_document(file))
    if sheet is None or not flagged <= set(map(words.key, sheet.headers)) or "*" in "".join(options.score):
        document = whole_document(file)
        sheet = fields_sheet(file.label, file.stem, document, options) or sheet
        if sheet is None:
            absent = f"no field has the path '{options.score[0]}'" if len(options.score) == 1 else ""
            raise refusal(file.label, document, absent)
    outer = None if file.is_json_lines else file.json
    return [replace(with_outer_fields(sheet, outer), name=file.stem)]


def whole_document(file: InputFile) -> Any:
    return list(file.json_records()) if file.is_json_lines else file.json


def _plain_sheet(source: _Source, document: Any) -> Sheet | None:
    if is_records(document):
        return source.sheet(document) if _are_rows(source, document[:_SAMPLED]) else None
    if isinstance(document, list) and document and all(map(is_flat_list, document)):
        return rows_sheet(source.label, document)
    if not isinstance(document, dict) or not document:
        return None
    if (rows := split_rows(document)) is not None:
        return _plain_sheet(source, rows)
    if not has_key([document], words.KEY_COLUMNS):
        document = {k: v for k, v in document.items() if not is_about_all(k, v)} or document
    values = list(document.values())
    if any(map(is_records, values)):
        return _from_lists_of_records(source, document)
    if all(map(is_flat_list, values)):
        return _from_lists(source, document)
    if all(isinstance(value, dict) for value in values) and (sheet := _from_objects(source, document)):
        return sheet
    if any(words.key(name) in words.KEY_COLUMNS for name in plain_fields(document)):
        return _from_one_run(source, document)
    wrapped = [v for k, v in document.items() if isinstance(v, dict) and words.key(k) in _LISTS_OF_MODELS]
    if len(wrapped) == 1:
        # Where the settings name a model, the keys of the results are its tasks, and not models.
        others = [value for value in values if isinstance(value, dict) and value is not wrapped[0]]
        return None if any(map(mentions_a_model, others)) else _unwrapped(source, wrapped[0])
    return _from_plain_values(source, document)


def _unwrapped(source: _Source, inner: dict[str, Any]) -> Sheet | None:
    is_wrapped_again = any(words.key(k) in _LISTS_OF_MODELS and isinstance(v, dict) for k, v in inner.items())
    return None if is_wrapped_again else _plain_sheet(source, inner)


def split_rows(document: dict[str, Any]) -> list[Any] | None:
    """The header and rows of a table that pandas wrote with orient="split"."""
    if not (isinstance(document.get("columns"), list) and isinstance(document.get("data"), list)):
        return None
    rows = [document["columns"], *document["data"]]
    if not all(map(is_flat_list, rows)):
        return None
    if isinstance(index := document.get("index"), list) and len(index) == len(rows) - 1:
        return [[name, *row] for name, row in zip(["", *index], rows, strict=True)]
    return rows


def _are_rows(source: _Source, records: list[Any]) -> bool:
    """Whether records are a table's rows: flat, or else naming what they are about and holding scores."""
    records = [each for each in records if isinstance(each, dict) and each]
    if len(records) > 1 and all(records[0].keys().isdisjoint(each) for each in records[1:]):
        return False  # a total or a specification, and then records of another kind
    values = [value for each in records for value in each.values()]
    if not any(isinstance(value, dict) or is_records(value) for value in values):
        return True
    has_only_objects = not any(map(is_records, values))
    return _hold_scores(source, records) or (has_only_objects and _are_models(source, records))


def _are_models(source: _Source, records: list[Any]) -> bool:
    """Whether records name their models, and have numbers that could be scores under any name."""
    cells = [cell for each in records for cell in flatten(each, source.flagged)]
    numbers = [value for name, value in cells if is_score_value(value) and not names.is_bookkeeping(name)]
    has_score = any(not isinstance(value, int) or value > 10 for value in numbers)
    is_items = len(cells) > 3 * len(records) and bool(numbers) and set(numbers) == {0, 1}
    return (has_score or is_items) and any(words.key(name) in names.MODEL_KEYS for name, _ in cells)


def _hold_scores(source: _Source, records: list[Any]) -> bool:
    """Whether records name a model, a benchmark or an item, and have a field that is plainly a score."""
    cells = [cell for each in records for cell in flatten(each, source.flagged)]
    keys = {words.key(name) for name, _ in cells}
    if not keys.isdisjoint(words.PREDICTION) and not keys.isdisjoint(words.LABEL):
        return True
    has_score = any(is_score_value(value) and source.is_score(name) for name, value in cells)
    is_wrapped = any(
        isinstance(each.get(name), dict) for each in records for name in ("scores", "results", "metrics")
    )
    is_named = has_key(records, words.KEY_COLUMNS | {*words.MAYBE_ITEM}) or not keys.isdisjoint(
        source.flagged
    )
    return is_named and (has_score or is_wrapped)


def _from_lists_of_records(source: _Source, document: dict[str, Any]) -> Sheet | None:
    """One table under a key, or a table for each model or benchmark."""
    tables = {name: value for name, value in document.items() if is_records(value)}
    for name, table in tables.items():
        sample = table[:_SAMPLED]
        is_listed = name in _LISTS_OF_MODELS and has_key(sample, words.MODEL)
        is_leaderboard = is_listed or _are_models(source, sample)
        if not (_are_rows(source, sample) and (is_leaderboard or _hold_scores(source, sample))):
            return None
    first = next(iter(tables.values()))
    if len(tables) == 1:
        if has_key(first[:1], names.MODEL_KEYS) or not mentions_a_model(document):
            return source.sheet(first)
        # One model's report. Its rows are items or benchmarks, even if they go by 'name'.
        if has_key(first[:1], words.ITEM + words.MAYBE_ITEM) or not has_key(first[:1], words.KEY_COLUMNS):
            return source.sheet(first)
        model = {k: v for k, v in plain_fields(document).items() if words.key(k) in names.MODEL_KEYS}
        return (
            source.sheet(model | row for row in first)
            if model and has_key(first[:1], words.BENCHMARK)
            else None
        )
    outer = "benchmark" if has_key(first[:1], words.MODEL) else "model"
    if outer == "model" and (not names.could_be_models(list(tables)) or mentions_a_model(document)):
        return None
    return source.sheet({outer: name} | row for name, table in tables.items() for row in table)


def _from_lists(source: _Source, document: dict[str, Any]) -> Sheet | None:
    """A list for each column, or a list of item scores for each model."""
    columns = {name: dict(enumerate(values)) for name, values in document.items()}
    if any(words.key(name) in words.KEY_COLUMNS | source.flagged for name in document):
        return source.sheet(rows_of_columns(columns))
    cells = [cell for values in document.values() for cell in values[:_SAMPLED]]
    if names.could_be_models(list(document)) and all(cell is None or is_within(cell, 1) for cell in cells):
        return source.sheet({"model": name} | row for name, row in columns.items())
    return None


def _from_objects(source: _Source, document: dict[str, dict[str, Any]]) -> Sheet | None:
    """An object for each column, as pandas writes them, or for each model, or for each benchmark."""
    rows = list(document.values())[:_SAMPLED]
    is_flat = all(len(plain_fields(row)) == len(row) for row in rows)
    if is_flat and len(rows) > 1 and any(words.key(name) in words.KEY_COLUMNS for name in document):
        is_columns = all(row.keys() == rows[0].keys() for row in rows) and not has_key(rows, words.MODEL)
        return source.sheet(rows_of_columns(document)) if is_columns else None
    if any(names.is_section(name) or name in _LISTS_OF_MODELS for name in document) or any(
        is_records(v) for row in rows for v in row.values()
    ):
        return None
    cells = [(name, value) for row in rows for name, value in flatten(row, source.flagged)]
    fields = list(dict.fromkeys(name for name, _ in cells))
    if not cells or (len(rows) > 1 and len(fields) == len(cells) and not any(map(known_benchmark, fields))):
        return None  # they have no field in common
    inner = list(dict.fromkeys(name for row in rows for name, _ in entries(row)))
    is_nested = all(isinstance(value, dict) for row in rows for _, value in entries(row))
    are_names = is_nested or inner[:2] == ["alpha", "beta"]
    has_models = names.could_be_models(inner, hold_objects=are_names) and not has_key(rows, words.KEY_COLUMNS)
    role = _outer_role(source, list(document), inner)
    if role == "benchmark" and has_models and not names.are_parts_of_a_run(inner):
        return _from_benchmarks(source, document)
    if any(map(known_benchmark, document)) or source.options.benchmark == "*":
        is_one_model = not names.could_be_models(fields) and not has_key(rows, words.MODEL)
        model = {"model": source.stem} if is_one_model else {}
        side = "*" if source.options.benchmark == "*" else "benchmark"
        return source.sheet(model | {side: name} | row for name, row in document.items())
    if all(map(names.is_score, document)) and names.could_be_models(fields) and is_flat:  # pandas' columns
        return source.sheet({"model": at} | {k: v.get(at) for k, v in document.items()} for at in fields)
    has_scores = are_scores(source.flagged, cells, of_models=role == "model")
    if not names.could_be_models(list(document), hold_objects=True) or not has_scores:
        return None
    outcomes = [value for name, value in cells if names.is_score(name)]
    is_binary = (
        len(rows) > 2
        and set(outcomes) <= {0, 1}
        and (len(rows) > 10 or isinstance(next(iter(outcomes), None), int))
    )
    are_parts = (is_binary and outcomes) or names.are_parts_of_a_run(list(document))
    if are_parts and not has_key(rows, words.MODEL) and source.options.model != "*":
        return None  # more likely one model's items or tasks
    # Under a header that says nothing, the table is read with a warning that it may be the wrong way round.
    are_totals = any(is_score_value(value) and value not in (0, 1) for _, value in cells)
    is_unsure = role is None and has_models and are_totals and not any(map(is_number, document))
    side = "*" if is_unsure or source.options.model == "*" else "model"
    sheet = without_knobs(source.flagged, source.sheet({side: name} | row for name, row in document.items()))
    return sheet if has_key(rows, words.MODEL) else replace(sheet, notes=(*sheet.notes, names.KEYS_AS_MODELS))


def _outer_role(source: _Source, outer: list[str], inner: list[str]) -> str | None:
    if source.options.layout == "models-across" or source.options.benchmark == "*":
        return "benchmark"
    if source.options.layout or source.options.model:
        return "model"
    return "benchmark" if any(map(known_benchmark, outer)) else names.role_of_keys(outer, inner)


def _from_benchmarks(source: _Source, document: dict[str, dict[str, Any]]) -> Sheet:
    """An object for each benchmark, with a score or an object of metrics for each model."""
    side, records = "*" if source.options.benchmark == "*" else "benchmark", []
    for name, row in document.items():
        about = {side: name} | {k: v for k, v in row.items() if is_about_all(k, v)}
        models = {k: v for k, v in entries(row) if isinstance(v, dict)}
        if not models:
            records.append({side: name} | row)
        elif source.options.layout != "models-across":
            records += [about | {"model": model} | metrics for model, metrics in models.items()]
        else:  # with that layout, a table has no column of models
            table = {model: dict(entries(metrics)) for model, metrics in models.items()}
            said = [{k: v for k, v in each.items() if is_about_all(k, v)} for each in models.values()]
            about |= {k: v for k, v in said[0].items() if all(each.get(k) == v for each in said)}
            metrics = dict.fromkeys(chain.from_iterable(table.values()))
            records += [about | {"metric": at} | {k: v.get(at) for k, v in table.items()} for at in metrics]
    sheet = source.sheet(records)
    return without_knobs(source.flagged, sheet) if "model" in sheet.headers else sheet


def _from_one_run(source: _Source, document: dict[str, Any]) -> Sheet | None:
    """One record that names its model or its benchmark."""
    cells = list(flatten(document, source.flagged))
    objects = {name: value for name, value in document.items() if isinstance(value, dict)}
    has_ledgers = any(names.is_bookkeeping(name) and name not in names.SETTINGS for name in objects)
    if has_ledgers or not are_scores(source.flagged, cells) or _holds_records(document):
        return None
    if has_key([document], names.MODEL_KEYS):
        return without_knobs(source.flagged, source.sheet([document]))
    if mentions_a_model(document) or has_key([document], words.ITEM):
        return None
    inner = next((value for name, value in objects.items() if words.key(name) in _LISTS_OF_MODELS), {})
    are_objects = bool(inner) and all(isinstance(row, dict) for row in inner.values())
    if are_objects and not has_key([document], words.MODEL) and (sheet := _from_objects(source, inner)):
        return sheet
    if names.could_be_models(list(inner), hold_objects=are_objects) and not any(map(known_benchmark, inner)):
        if are_objects:
            rows = source.sheet({"model": name} | row for name, row in inner.items())
            return _from_objects(source, inner) or without_knobs(source.flagged, rows)
        is_described = has_key([document], words.BENCHMARK + words.SIZE + words.METRIC + words.DIRECTION)
        if is_described and len(plain_fields(inner)) == len(inner):
            return source.sheet({"model": name, "score": score} for name, score in inner.items())
    elif not any(source.is_score(name) for name, _ in cells):
        return None
    model = {} if has_key([document], words.MODEL) else {"model": source.stem}
    return without_knobs(source.flagged, source.sheet([model | document]))


def _from_plain_values(source: _Source, document: dict[str, Any]) -> Sheet | None:
    """One model's metrics, one model's items, or a score for each model."""
    keys, values = list(document), list(document.values())
    if any(isinstance(value, dict) for value in values):
        return None
    if not names.could_be_models(keys) or any(map(known_benchmark, keys[:_SAMPLED])):
        is_run = any(map(source.is_score, keys)) and are_scores(
            source.flagged, list(plain_fields(document).items())
        )
        return (
            without_knobs(source.flagged, source.sheet([{"model": source.stem} | document]))
            if is_run
            else None
        )
    if len(values) > 2 and all(value in (0, 1) for value in values) and any(values):
        are_ids = len(keys) >= 20 or not any("_" in key and key.replace("_", "").isalpha() for key in keys)
        return source.sheet({"item": k, "correct": v} for k, v in document.items()) if are_ids else None
    are_numbers = all(is_score_value(value) or is_missing(cell_text(value)) for value in values)
    whole = sorted(value for value in values if isinstance(value, int))
    # Classes and tokens are numbered in this way.
    is_numbering = (
        len(whole) == len(values) and whole[-1] - whole[0] == len(whole) - 1 and not 1 < whole[0] <= 100
    )
    if not are_numbers or is_numbering or names.are_parts_of_a_run(keys) or bool in map(type, values):
        return None
    sheet = source.sheet({"model": name, "score": value} for name, value in document.items())
    return replace(sheet, notes=(names.KEYS_AS_MODELS,))


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _holds_records(record: dict[str, Any]) -> bool:
    objects = [record, *(value for value in record.values() if isinstance(value, dict))]
    return any(is_records(value) for each in objects for value in each.values())


def rows_of_columns(columns: Mapping[str, Mapping[Any, Any]]) -> Iterator[dict[str, Any]]:
    places = dict.fromkeys(chain.from_iterable(columns.values()))
    return ({name: column.get(at) for name, column in columns.items()} for at in places)


def rows_sheet(label: str, rows: Iterable[Iterable[Any]]) -> Sheet:
    return sheet_from_rows(label, ([cell_text(cell) for cell in row] for row in rows))


def records_sheet(label: str, records: Iterable[Any], flagged: frozenset[str] = frozenset()) -> Sheet:
    """A table with a row for each record, and a column for each of their plain values."""
    columns: dict[str, int] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{label}, record {number}: not a JSON object, as the others are. Remove it.")
        row = [""] * len(columns)
        for name, value in flatten(record, flagged):
            at = columns.setdefault(name, len(columns))
            row[at : at + 1] = [cell_text(value)]
        rows.append(row)
        check_cells(label, len(rows) * len(columns))
    return sheet_from_rows(label, chain([list(columns)], rows), header_number=0)  # record 1 is row 1
