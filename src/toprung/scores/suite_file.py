"""The suite file (--benchmarks): the size, chance level, ceiling, scale and direction of each benchmark."""

import os
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.files.cells import TRUTH, cell_text, is_missing
from toprung.scores import readers
from toprung.scores.input_file import InputFile, load
from toprung.scores.options import EVERY, PARSERS, ReadOptions
from toprung.scores.readers.json_tables import whole_document
from toprung.scores.tables.sheet import Sheet, sheet_from_frame

_NAMES = (*words.BENCHMARK, "name", "benchmarks", "")
_REMARKS = ("note", "notes", "comment", "comments", "description", "source", "url")
_SPELLINGS = {
    "n": (*words.SIZE, "size"),
    "chance": words.CHANCE,
    "ceiling": ("ceiling",),
    "scale": words.SCALE,
    "lower_is_better": ("lowerisbetter",),
    "higher_is_better": ("higherisbetter", "greaterisbetter"),
    "direction": ("direction",),
}
_KEYS = {spelling: key for key, spellings in _SPELLINGS.items() for spelling in spellings}
_LOWER = ("lower", "lowerisbetter", "low", "min", "minimize", "minimise", "down", "\u2193")
_HIGHER = ("higher", "higherisbetter", "high", "max", "maximize", "maximise", "up", "\u2191")
_EXAMPLE = 'Give each benchmark\'s settings under its name, as in {"quiz": {"n": 500, "chance": 0.25}}.'


def read_suite(given: Any) -> dict[str, dict[str, Any]]:
    """From a path, a mapping or a DataFrame: for each keyword of `saturation`, its values by benchmark."""
    label, document = _load(given)
    found: dict[str, dict[str, Any]] = {keyword: {} for keyword in PARSERS}
    seen = set()
    for name, settings in _entries(label, document):
        if words.key(name) in seen:
            raise InputError(f"{label}: it lists '{name}' twice. Keep one entry.")
        seen.add(words.key(name))
        for key, value in settings.items():
            place = f"{label}, benchmark '{name}'"
            if (setting := _setting(place, str(key), value)) is not None:
                keyword, parsed = setting
                if found[keyword].setdefault(name, parsed) != parsed:
                    raise InputError(f"{place}: '{key}' contradicts another of its settings. Keep one.")
    if not any(found.values()):
        raise InputError(f"{label}: it gives no benchmark a setting. {_EXAMPLE}")
    return found


def _load(given: Any) -> tuple[str, Any]:
    """How messages name the suite, and its content as mappings and lists."""
    if isinstance(given, Mapping):
        return "benchmarks", given
    if not isinstance(given, str | os.PathLike):
        is_series = isinstance(given, sys.modules["pandas"].Series)
        frame = given.to_frame(given.name or "n") if is_series else given
        return "benchmarks", _records(sheet_from_frame("benchmarks", frame))
    file = load(Path(given).expanduser())
    suffix = Path(str(given).lower().removesuffix(".gz")).suffix
    if suffix in (".toml", ".yaml", ".yml"):
        return file.label, _parse_text(file, "TOML" if suffix == ".toml" else "YAML")
    if file.is_json:
        return file.label, whole_document(file)
    sheets = [each for each in readers.parse(file, ReadOptions()) if isinstance(each, Sheet)]
    return file.label, [record for sheet in sheets for record in _records(sheet)]


def _parse_text(file: InputFile, kind: str) -> Any:
    import yaml  # slow to import

    try:
        return (tomllib.loads if kind == "TOML" else yaml.safe_load)(file.lines().read())
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file.label}: not valid {kind} ({cause}). Correct it there.") from None


def _records(sheet: Sheet) -> list[dict[str, str]]:
    columns = {
        header: [sheet.cells[code] for code in sheet.codes[:, at].tolist()]
        for at, header in enumerate(sheet.headers)
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _entries(label: str, document: Any) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Each benchmark's name and settings: from records, from settings by name, or from names by setting."""
    if isinstance(document, Mapping) and len(document) == 1:
        ((key, inner),) = document.items()
        if key in ("benchmarks", "benchmark", "tasks", "suite") and isinstance(inner, Mapping | list):
            document = inner
    if isinstance(document, list) and all(isinstance(each, Mapping) for each in document):
        for number, record in enumerate(document, 1):
            by_key = {words.key(str(key)): key for key in record}
            column = next((by_key[name] for name in _NAMES if name in by_key), None)
            if column is None or not cell_text(record[column]):
                raise InputError(f"{label}, entry {number}: it names no benchmark. Add 'benchmark' to it.")
            yield cell_text(record[column]), {k: v for k, v in record.items() if k not in (column, "")}
    elif not isinstance(document, Mapping):
        raise InputError(f"{label}: it is not a list of benchmarks. {_EXAMPLE}")
    elif all(words.key(str(key)) in _KEYS for key in document):
        by_setting = {k: v if isinstance(v, Mapping) else {EVERY: v} for k, v in document.items()}
        for name in dict.fromkeys(name for values in by_setting.values() for name in values):
            yield str(name), {key: values.get(name) for key, values in by_setting.items()}
    else:
        for name, settings in document.items():
            if words.key(str(name)) in _KEYS and not isinstance(settings, Mapping):
                raise InputError(
                    f"{label}: '{name}' is under no benchmark. For all of them, put it under \"*\"."
                )
            yield str(name), settings if isinstance(settings, Mapping) else {"n": settings}


def _setting(place: str, key: str, value: Any) -> tuple[str, Any] | None:
    """The keyword that a setting stands for, and its parsed value. None for a remark or an empty cell."""
    if words.key(key) in _REMARKS:
        return None
    if (keyword := _KEYS.get(words.key(key))) is None:
        raise InputError(f"{place}: '{key}' is not a setting. {suggest(key, _SPELLINGS)}")
    if isinstance(value, Mapping | list | tuple | set):
        raise InputError(f"{place}: '{key}' has several values. Give one.")
    text = cell_text(value)
    if is_missing(text) and not (keyword == "scale" and text.lower() == "none"):
        return None
    if keyword == "direction":
        if words.key(text) not in _LOWER + _HIGHER:
            raise InputError(f"{place}: '{text}' is not a direction. Give higher or lower.")
        return "lower_is_better", words.key(text) in _LOWER
    if keyword.endswith("_is_better"):
        truth = {"1": True, "0": False, **TRUTH}.get(text.lower().removesuffix(".0"))
        if truth is None:
            raise InputError(f"{place}: '{key}' is '{text}'. Give true or false.")
        return "lower_is_better", bool(truth) == (keyword == "lower_is_better")
    return keyword, PARSERS[keyword](f"{place}, {key}", text)
