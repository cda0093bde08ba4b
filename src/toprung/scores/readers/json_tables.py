"""JSON and JSON Lines that hold a table: records, rows, columns, or scores by name."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import cell_text
from toprung.scores.input_file import InputFile
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_rows

_WRAPPERS = frozenset({"scores", "results", "metrics", "benchmarks", "evals", "data"})


def is_json(file: InputFile) -> bool:
    return file.is_json


def read_json(file: InputFile, options: ReadOptions) -> list[Sheet]:
    if not file.is_json_lines:
        sheet = json_sheet(file.label, file.json)
    elif isinstance(file.json, dict):
        sheet = _records_sheet(file.label, file.json_records())
    else:
        sheet = json_sheet(file.label, list(file.json_records()))
    return [replace(sheet, name=file.stem)]


def json_sheet(label: str, document: Any) -> Sheet:
    """The table in a parsed JSON document."""
    if isinstance(document, list) and document:
        if all(isinstance(row, dict) for row in document):
            return _records_sheet(label, document)
        if all(isinstance(row, list) for row in document):
            return sheet_from_rows(label, ([cell_text(cell) for cell in row] for row in document))
    if isinstance(document, dict) and document:
        return _mapping_sheet(label, document)
    raise InputError(
        f"{label}: the JSON holds no table. Give a list of records, such as "
        '[{"model": "a", "accuracy": 0.9}], or for predictions give --labels.'
    )


def _mapping_sheet(label: str, document: dict[str, Any]) -> Sheet:
    """The table in a JSON object. Its shapes are tried from the most particular to {model: score}."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(
        document.get("data"), list
    ):  # pandas' "split"
        rows = [document["columns"], *document["data"]]
        if isinstance(index := document.get("index"), list) and len(index) == len(rows) - 1:
            rows = [
                [name, *row] for name, row in zip(["", *index], rows, strict=True) if isinstance(row, list)
            ]
        return json_sheet(label, rows)
    tables = {k: v for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if len(tables) == 1:
        return json_sheet(label, *tables.values())
    if tables:
        rows = [(name, row) for name, table in tables.items() for row in table if isinstance(row, dict)]
        outer = "benchmark" if _names_models(rows[0][1]) else "model"
        return _records_sheet(label, ({outer: name} | row for name, row in rows))
    has_keys = any(words.key(name) in words.KEY_COLUMNS for name in document)
    if all(isinstance(value, list) for value in values):  # a list for each column, or for each model
        columns = [dict(enumerate(value)) for value in values]
        document, values = dict(zip(document, columns, strict=True)), list(columns)
    if all(isinstance(value, dict) for value in values):
        if has_keys and not any(map(_names_models, values)):
            places = dict.fromkeys(chain.from_iterable(values))
            if not any(isinstance(cell, dict) for value in values for cell in value.values()):
                return _records_sheet(label, ({k: v.get(at) for k, v in document.items()} for at in places))
        if len(values) == 1 and words.key(next(iter(document))) in _WRAPPERS | {"models", "leaderboard"}:
            return json_sheet(label, values[0])
        outer = "benchmark" if any(map(known_benchmark, document)) else "model"
        return _records_sheet(label, ({outer: name} | row for name, row in document.items()))
    if has_keys:
        return _records_sheet(label, [document])
    for name, value in document.items():
        if isinstance(value, dict) and words.key(name) in _WRAPPERS:
            return json_sheet(label, value)
    if 2 * sum(map(_names_a_score, document)) > len(document):  # one model's metrics or benchmarks
        return _records_sheet(label, [{"model": Path(label).stem} | document])
    if len(values) > 2 and all(value in (0, 1) for value in values) and any(values):  # one model's items
        return _records_sheet(label, ({"item": name, "correct": value} for name, value in document.items()))
    return _records_sheet(label, ({"model": name, "score": value} for name, value in document.items()))


def _names_a_score(name: str) -> bool:
    last = {*words.words(name)[-1:]}
    return bool(
        known_benchmark(name) or last & {"accuracy", "acc", "f1", "precision", "recall", "loss", "top1"}
    )


def _names_models(record: dict[Any, Any]) -> bool:
    return any(words.key(str(name)) in words.MODEL for name in record)


def _records_sheet(label: str, records: Iterable[Any]) -> Sheet:
    columns: dict[str, int] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{label}, record {number}: not a JSON object, as the others are. Remove it.")
        row = [""] * len(columns)
        for name, value in _flatten(record, "", 3):
            at = columns.setdefault(name, len(columns))
            row[at : at + 1] = [cell_text(value)]
        rows.append(row)
        check_cells(label, len(rows) * len(columns))
    return sheet_from_rows(label, chain([list(columns)], rows), header_number=0)  # record 1 is row 1


def _flatten(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """A record's plain values, with nested keys joined by spaces. Lists are left out."""
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            yield from _flatten(value, prefix if name in _WRAPPERS else f"{prefix}{name} ", depth - 1)
        elif not isinstance(value, list | dict):
            yield f"{prefix}{name}", value
