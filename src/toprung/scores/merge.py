"""Join the scores that several files give for one benchmark."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from toprung.errors import InputError
from toprung.files.words import benchmark_key
from toprung.phrases import some
from toprung.scores.raw import ModelRow, RawScores, check_size
from toprung.scores.types import ItemId


def merge(parts: list[RawScores]) -> list[RawScores]:
    """One RawScores for each benchmark name."""
    groups: dict[str, list[RawScores]] = {}
    for raw in _name_benchmarks(_name_models_by_folder(parts)):
        groups.setdefault(benchmark_key(raw.name), []).append(raw)
    return [_join(group) for group in groups.values()]


def _name_models_by_folder(parts: list[RawScores]) -> list[RawScores]:
    """Where models are named after files of one name (a/results.csv, b/results.csv), add the folder."""
    paths = {raw: Path(raw.label) for raw in parts if len(raw.models) == 1}
    paths = {raw: path for raw, path in paths.items() if path.stem == raw.models[0].name}
    stems = Counter(path.stem for path in set(paths.values()))
    return [
        replace(raw, models=[replace(raw.models[0], name=f"{path.parent.name}/{path.stem}")])
        if (path := paths.get(raw)) and stems[path.stem] > 1
        else raw
        for raw in parts
    ]


def _name_benchmarks(parts: list[RawScores]) -> list[RawScores]:
    """Give the same name to what belongs together, and different names to the rest.

    A file that names no benchmark is a benchmark of its own. But if several such files hold one model each,
    they are one benchmark, named after their folder.
    """
    one_model = [raw for raw in parts if raw.named_by_file and len(raw.models) == 1]
    folders = {Path(raw.label).resolve().parent.name for raw in one_model}
    shared = (folders.pop() if len(folders) == 1 else "") or "results"
    together = len({raw.label for raw in one_model}) > 1
    per_file = Counter(raw.label for raw in one_model)
    repeats = Counter(benchmark_key(raw.name) for raw in parts)
    named, seen = [], Counter[str]()
    for raw in parts:
        name = raw.name
        if together and raw in one_model:
            name = f"{shared} {raw.aliases[-1]}" if per_file[raw.label] > 1 and raw.aliases else shared
        elif (raw.named_by_file or raw.runs or raw.labels is not None) and repeats[benchmark_key(name)] > 1:
            name = f"{Path(raw.label).resolve().parent.name}/{name}"
            seen[name] += 1
            name += f" ({seen[name]})" if seen[name] > 1 else ""
        elif (times := _count_in_file(seen, raw)) > 1:
            name += f" ({times})"  # two columns with one header
        named.append(raw if name == raw.name else replace(raw, name=name, aliases=raw.names))
    return named


def _count_in_file(seen: Counter[str], raw: RawScores) -> int:
    key = f"{raw.label}\0{benchmark_key(raw.name)}"
    seen[key] += 1
    return seen[key]


def _join(parts: list[RawScores]) -> RawScores:
    """Join one benchmark's files. Per-item scores are used if every model has all of them, or else totals."""
    if len(parts) == 1:
        return parts[0]
    with_items = [raw for raw in parts if raw.items is not None]
    totals = [raw for raw in parts if raw.items is None]
    if not (with_items and totals):
        return _stack(parts)
    items, leaderboard = _stack(with_items), _stack(totals)
    scored = (~np.isnan(items.values)).sum(axis=1).tolist()
    counts = {model.name: n for model, n in zip(items.models, scored, strict=True)}
    incomplete = [each.name for each in leaderboard.models if counts.get(each.name, 0) < (each.n or 1)]
    if not incomplete:
        return items
    # Totals of the whole test set say more than a few of its items.
    listed = {model.name for model in leaderboard.models}
    rows = [row for row, model in enumerate(items.models) if model.name not in listed and scored[row]]
    models = [replace(items.models[row], n=scored[row]) for row in rows]
    extra = replace(items, models=models, items=None, values=np.nanmean(items.values[rows], axis=1))
    return _stack([leaderboard, extra]).warn(
        f"Per-item results are missing or incomplete for {some(incomplete)}, "
        "so only total scores are compared."
    )


def _stack(parts: list[RawScores]) -> RawScores:
    """Put together the models of files that all have items, or all have totals."""
    first = parts[0]
    for other in parts:
        if (other.perfect is None, other.lower_is_better) != (first.perfect is None, first.lower_is_better):
            raise InputError(
                f"{first.label} and {other.label} score {first.name} in units that cannot be compared. "
                "Choose one metric with --score, or set --scale."
            )
    joined = replace(
        first,
        aliases=tuple(dict.fromkeys(alias for raw in parts for alias in raw.aliases)),
        chance=next((raw.chance for raw in parts if raw.chance is not None), None),
        notes=tuple(dict.fromkeys(note for raw in parts for note in raw.notes)),
        warnings=tuple(dict.fromkeys(warning for raw in parts for warning in raw.warnings)),
    )
    if len(metrics := sorted({raw.metric for raw in parts if raw.metric})) > 1:
        joined = joined.warn(f"The files give different metrics ({some(metrics)}); --score chooses one.")
    if first.items is None:
        models = [model for raw in parts for model in raw.models]
        return replace(joined, models=models, values=np.concatenate([raw.values for raw in parts]))
    return _stack_items(joined, parts)


def _stack_items(joined: RawScores, parts: list[RawScores]) -> RawScores:
    """One (models, items) table over all the files' items, with NaN where a model lacks one."""
    items: dict[str, ItemId] = {}
    rows: dict[object, int] = {}
    models: list[ModelRow] = []
    places = []
    for raw in parts:
        for item in raw.items or ():
            items.setdefault(str(item), item)
        keys = [(model.name, model.run) if model.run else object() for model in raw.models]
        models += [model for model, key in zip(raw.models, keys, strict=True) if key not in rows]
        places.append([rows.setdefault(key, len(rows)) for key in keys])
    check_size(joined.name, len(models), len(items))
    columns = {key: at for at, key in enumerate(items)}
    values = np.full(
        (len(models), len(items)), np.nan, np.result_type(np.float32, *{raw.values.dtype for raw in parts})
    )
    for raw, own_rows in zip(parts, places, strict=True):
        values[np.ix_(own_rows, [columns[str(item)] for item in raw.items or ()])] = raw.values
    return replace(joined, models=models, items=list(items.values()), values=values)
