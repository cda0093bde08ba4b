"""JSON of any shape, read by the dotted paths that flags give, or refused with the flags that would read it.

A path such as `runs.metrics.accuracy` passes through lists. In a path, `*` stands for every key of an object;
a path that ends in `*` gives the keys themselves.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from toprung.files import words
from toprung.files.cells import cell_text, is_number
from toprung.phrases import some
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError
from toprung.scores.readers import json_names as names
from toprung.scores.tables.sheet import Sheet, check_cells, sheet_from_rows

Branch: TypeAlias = tuple[tuple[str, int | str], ...]  # each list position and `*` key on the way to a value
_MODEL_FIELDS = set(words.words("model modelname modelid modelnameorpath modelinfoid providerid llm agent"))
_DEEPEST = 8
_SAMPLED = 20  # of the elements of a list, when looking for its fields


def named_fields(options: ReadOptions) -> list[str]:
    """The fields that flags name, other than scores."""
    given = (options.model, options.benchmark, *options.item, options.seed, options.cluster_by, options.date)
    return list(dict.fromkeys(filter(None, (*given, *(each.column for each in options.where)))))


def _values(node: Any, path: str, at: str = "", branch: Branch = ()) -> Iterator[tuple[Branch, Any]]:
    """The plain values at `path`. `at` is the part of the path already followed."""
    if isinstance(node, list) and len(branch) < _DEEPEST:
        for position, each in enumerate(node):
            yield from _values(each, path, at, (*branch, (at, position)))
    elif not path and not isinstance(node, dict | list):
        yield branch, node
    elif isinstance(node, dict) and path.partition(".")[0] == "*":
        for key, each in node.items():
            yield from _values(each, path[2:], f"{at}.*", (*branch, (at, key)))
    elif isinstance(node, dict) and path:
        ends = [end for end, letter in enumerate(f"{path}.") if letter == "." and path[:end] in node]
        for end in ends[-1:]:  # a key may have dots of its own
            yield from _values(node[path[:end]], path[end + 1 :], f"{at}.{path[:end]}", branch)


def _beside(document: Any, path: str, branches: list[Branch]) -> list[str]:
    """For each branch, the text at `path` in the same record or in one around it. Empty if there is none."""
    if path.rpartition(".")[2] == "*":
        at = f".{path}".removesuffix(".*")
        return [next((k for a, k in each if a == at and isinstance(k, str)), "") for each in branches]
    found = dict(_values(document, path))
    around = ((each[:end] for end in range(len(each), -1, -1)) for each in branches)
    return [cell_text(next((found[each] for each in outward if each in found), None)) for outward in around]


def _header(path: str) -> str:
    """A score's path without its stars, since it may name the benchmark. Flags still match it."""
    return ".".join(part for part in path.split(".") if part != "*") or path


def fields_sheet(label: str, stem: str, document: Any, options: ReadOptions) -> Sheet | None:
    """A table with a row for each score that flags name. None if the document has no such scores."""
    paths = {_header(path): path for path in options.score}
    paths = paths or ({"score": "*"} if "*" in (options.model, options.benchmark) else {})
    scores = {header: dict(_values(document, path)) for header, path in paths.items()}
    if not scores or not all(scores.values()):
        return None
    branches = list(dict.fromkeys(branch for found in scores.values() for branch in found))
    check_cells(label, len(branches) * len(scores))
    columns = {} if options.model else {"model": [stem or "model"] * len(branches)}
    for path in named_fields(options):
        columns.setdefault(path, _beside(document, path, branches))
        if not any(columns[path]):
            raise refusal(label, document, f"there is no field '{path}' beside the scores")
    if len(branches) > 1 and not named_fields(options):
        raise NoScoresError(
            f"{label}: '{options.score[0]}' has {len(branches):,} values. Name the field that tells them "
            "apart, with --model, --benchmark or --item, or choose one with --where."
        )
    if options.family and any(families := _beside(document, options.family, branches)):
        columns[options.family] = families
    columns |= {header: [cell_text(found.get(at)) for at in branches] for header, found in scores.items()}
    sheet = sheet_from_rows(label, [list(columns), *zip(*columns.values(), strict=True)], header_number=0)
    return replace(sheet, headers=tuple(columns))  # with their stars, which are not Markdown


def _fields(node: Any, path: tuple[str, ...] = (), depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The path and value of a sample of the plain values."""
    if not isinstance(node, dict | list):
        yield ".".join(path), node
    elif depth < _DEEPEST and isinstance(node, list):
        for each in node[:_SAMPLED]:
            yield from _fields(each, path, depth + 1)
    elif depth < _DEEPEST and isinstance(node, dict):
        sample = list(node.values())[:_SAMPLED]
        are_alike = len(node) > 1 and all(
            isinstance(v, dict) and v.keys() == sample[0].keys() for v in sample
        )
        is_keyed = are_alike and not any(map(names.is_section, list(node)[:_SAMPLED]))
        for key in list(node)[: _SAMPLED if is_keyed else 200]:
            yield from _fields(node[key], (*path, "*" if is_keyed else key), depth + 1)


def _flags_for(document: Any, score: str, fields: dict[str, Any]) -> dict[str, str] | None:
    """The flags that give each value of `score` a row of its own, if there are such."""
    found = dict(_values(document, score))
    branches, flags = list(found), {"score": score}
    columns: list[list[str]] = []
    in_fractions = all(
        value is None or (isinstance(value, int | float) and 0 <= value <= 1) for value in found.values()
    )
    roles = {"model": _MODEL_FIELDS, "benchmark": set(words.BENCHMARK)}
    if in_fractions and len(branches) > 1:
        roles["item"] = {*words.ITEM, *words.MAYBE_ITEM}
    stars = [score[: at + 1] for at, letter in enumerate(score) if letter == "*"]
    are_outcomes = all(isinstance(value, int) and value in (0, 1) for value in found.values())
    for role, keys in roles.items():
        free = [star for star in stars if star not in flags.values()]
        free = (
            free[:-1] if are_outcomes and role != "item" else free
        )  # right or wrong: the last keys are items
        ends = {path: path.split(".") for path in fields if path not in flags.values()}
        paths = [p for p, end in ends.items() if {words.key(end[-1]), words.key("".join(end[-2:]))} & keys]
        if role == "item" and len(set(zip(*columns, strict=True))) == len(branches):
            break
        for path in (*paths[:10], *free):
            if all(column := _beside(document, path, branches)):
                flags[role] = path
                columns.append(column)
                break
    is_told_apart = len(branches) == 1 or len(set(zip(*columns, strict=True))) == len(branches)
    return flags if branches and is_told_apart else None


def refusal(label: str, document: Any, cause: str = "") -> NoScoresError:
    """The error for a document that is not read. It lists the fields, and flags that would read a score."""
    fields = {path: value for path, value in _fields(document) if path and value is not None}
    numbers = [
        path for path, value in fields.items() if isinstance(value, bool) or is_number(cell_text(value))
    ]

    def doubt(path: str) -> tuple[int, ...]:
        found = set(words.words(path))
        is_count = not isinstance(fields[path], bool | float | str) and fields[path] > 1
        is_other_split = bool(found & {"train", "training", "val", "validation", "dev"})
        return is_count, words.is_lower_better(path), is_other_split, "main" not in found, path.count(".")

    scores = sorted(
        (
            path
            for path in numbers
            if names.is_score(path.rpartition(".")[2])
            and not any(part in names.SETTINGS or names.is_bookkeeping(part) for part in path.split(".")[:-1])
        ),
        key=doubt,
    )
    flags = next(filter(None, (_flags_for(document, path, fields) for path in scores[:5])), None)
    remedy = (
        "If one holds scores, name it with --score, and the fields that tell its values apart with --model, "
        "--benchmark or --item. For predictions, give --labels."
    )
    if flags:
        command = shlex.join(word for flag, path in flags.items() for word in (f"--{flag}", path))
        remedy = f"If '{flags['score']}' is the score, give `{command}`."
    elif isinstance(document, dict) and numbers == list(document):
        remedy = f"If they are models, give `--model '*'`. {remedy}"
    listed = dict.fromkeys([*scores[:6], *numbers[:6], *fields])
    found = f"Its fields: {some((path[:80] for path in listed), 12)}. " if fields else ""
    if not fields:
        remedy = (
            'Give a list of records, such as [{"model": "a", "accuracy": 0.9}], or for predictions --labels.'
        )
    return NoScoresError(
        f"{label}: {cause or 'the JSON is not a table of models and scores'}. {found}{remedy}"
    )
