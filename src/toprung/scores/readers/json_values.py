"""What a JSON object holds: its plain values, and whether its numbers are scores or settings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from toprung.files import words
from toprung.files.cells import is_number
from toprung.phrases import some
from toprung.scores.readers import json_names as names
from toprung.scores.readers.json_outer import is_about_all
from toprung.scores.tables.sheet import Sheet


def is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(cell, dict | list) for cell in value)


def is_score_value(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and is_number(value))


def is_within(value: Any, most: int) -> bool:
    return is_number(value) if isinstance(value, str) else not (value < 0 or value > most)


def plain_fields(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if not isinstance(value, dict | list)}


def has_key(records: list[Any], keys: Iterable[str]) -> bool:
    return not {words.key(name) for each in records for name in plain_fields(each)}.isdisjoint(keys)


def mentions_a_model(record: dict[str, Any]) -> bool:
    objects = [record, *(value for value in record.values() if isinstance(value, dict))]
    return has_key(objects, names.MODEL_KEYS | {"modelnameorpath", "modelpath", "modelargs"})


def entries(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The fields that may hold scores, with those under a key such as 'results' among them."""
    for name, value in record.items():
        if name in names.WRAPPERS and isinstance(value, dict):
            yield from entries(value)
        elif (isinstance(value, dict) and name not in names.SETTINGS) or (
            is_score_value(value) and not is_about_all(name, value)
        ):
            yield name, value


def flatten(
    record: dict[Any, Any], flagged: frozenset[str], prefix: str = "", depth: int = 3
) -> Iterator[tuple[str, Any]]:
    """A record's plain values, with nested keys joined by spaces.

    Lists are left out, and so are the numbers of an object of settings, unless a flag names them.
    """
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            inner = flatten(
                value, flagged, prefix if name in names.WRAPPERS else f"{prefix}{name} ", depth - 1
            )
            if name in names.SETTINGS:
                inner = ((k, v) for k, v in inner if not is_score_value(v) or words.key(k) in flagged)
            yield from inner
        elif not isinstance(value, list | dict):
            yield f"{prefix}{name}", value


def without_knobs(flagged: frozenset[str], sheet: Sheet) -> Sheet:
    """`sheet`, less the settings that a table would take for scores."""
    used = flagged | {*words.SIZE, *words.SCALE}
    knobs = [
        h for h in sheet.headers if names.is_knob(h) and not words.is_limit(h) and words.key(h) not in used
    ]
    kept = [at for at, header in enumerate(sheet.headers) if header not in knobs]
    notes = (f"Fields read as settings, not scores: {some(knobs, 40)}. --score chooses others.",) * bool(
        knobs
    )
    return replace(
        sheet, headers=tuple(sheet.headers[at] for at in kept), codes=sheet.codes[:, kept], notes=notes
    )


def are_scores(flagged: frozenset[str], cells: list[tuple[str, Any]], *, of_models: bool = False) -> bool:
    """Whether some numbers are scores, and not merely the settings of a run."""
    numbers = [(name, value) for name, value in cells if is_score_value(value)]
    if any(words.key(name) in flagged for name, _ in numbers):
        return True
    others = [
        (name, value) for name, value in numbers if not names.is_score(name) and not is_about_all(name, value)
    ]
    unknown = [value for name, value in others if not names.is_bookkeeping(name)]
    if any(names.is_score(name) for name, _ in numbers):
        return True
    # With no metric's name to go by, the rest must look like scores, and outnumber the settings.
    has_knobs = any(names.is_knob(name) for name, _ in others)
    are_counts = all(isinstance(value, int) and value <= 10 for value in unknown)
    if has_knobs and are_counts:
        return False
    least = 1 if of_models and not are_counts else max(1, len(others) - len(unknown) + has_knobs)
    return len(unknown) >= least and all(is_within(value, 100) for value in unknown)
