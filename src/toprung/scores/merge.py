"""Join the scores that several files give for one benchmark."""

from dataclasses import replace

import numpy as np

from toprung.errors import InputError
from toprung.files.words import benchmark_key
from toprung.phrases import some
from toprung.scores.known import known_benchmark
from toprung.scores.naming import name_benchmarks, tell_runs_apart
from toprung.scores.options import ReadOptions
from toprung.scores.pairing import pair_items
from toprung.scores.raw import ModelRow, RawScores


def merge(parts: list[RawScores], options: ReadOptions) -> list[RawScores]:
    """One RawScores for each benchmark name and setting."""
    by_name: dict[str, list[RawScores]] = {}
    for raw in name_benchmarks(parts, options):
        by_name.setdefault(benchmark_key(raw.name), []).append(raw)
    groups = [group for same in by_name.values() for group in _split_by_setting(_drop_retried(same))]
    return [_join(group) for group in tell_runs_apart(groups)]


def _drop_retried(parts: list[RawScores]) -> list[RawScores]:
    """Leave out a failed log if the same model has a finished one, or a failed one that got further."""
    if not any(model.has_failed for raw in parts for model in raw.models):
        return parts
    best: dict[tuple[str, str], tuple[bool, int, int]] = {}
    for at, raw in enumerate(parts):
        for model, scored in zip(raw.models, raw.scored.tolist(), strict=True):
            key, merit = (model.title, model.setting), (not model.has_failed, scored, at)
            best[key] = max(best.get(key, merit), merit)

    def is_retried(model: ModelRow, at: int) -> bool:
        retry = best[model.title, model.setting][2]
        is_same_run = model.run is not None and any(model.run == each.run for each in parts[retry].models)
        return model.has_failed and retry != at and not is_same_run

    kept, dropped = [], []
    for at, raw in enumerate(parts):
        rows = [row for row, model in enumerate(raw.models) if not is_retried(model, at)]
        kept += [raw.keep_models(rows)] if rows else []
        dropped += [raw.label] if len(rows) < len(raw.models) else []
    note = f"Left out because the run failed and was tried again: {some(dropped, 3)}."
    return [raw.note(note) for raw in kept] if dropped else kept


def _split_by_setting(parts: list[RawScores]) -> list[list[RawScores]]:
    """The files of each setting, as a benchmark of its own.

    They stay together, with a warning, if that would leave no two models to compare, or if some state one
    setting and the others none.
    """
    if len({model.setting for raw in parts for model in raw.models}) == 1:
        return [parts]
    parts = _share_settings(parts)
    names: dict[str, dict[str, None]] = {}
    for raw in parts:
        for model in raw.models:
            names.setdefault(model.setting, {})[model.name] = None
    if len(names) == 1:
        return [parts]
    facts = {setting: setting.split(", ") for setting in names}
    common = set.intersection(*(set(each) for setting, each in facts.items() if setting))
    common = common if len(names.keys() - {""}) > 1 else set()
    titles = {
        setting: ", ".join(fact for fact in each if fact not in common) or setting or "setting not stated"
        for setting, each in facts.items()
    }
    listing = some(f"{titles[setting]} ({some(models, 2)})" for setting, models in names.items())
    text = f"The models ran {parts[0].name} with different settings: {listing}."
    rows = sum(map(len, names.values()))
    is_each_model_once = rows == len({name for models in names.values() for name in models})
    if is_each_model_once and (rows == len(names) or len(names.keys() - {""}) == 1):
        warning = f"{text} They are compared all the same, so a gap may come from the setting, not the model."
        return [[raw.warn(warning) for raw in parts]]
    groups: dict[str, list[RawScores]] = {setting: [] for setting in names}
    for raw in parts:
        # The first alias is looked up among the well-known benchmarks.
        plain = next(filter(known_benchmark, raw.aliases[:1]), raw.name)
        for setting in dict.fromkeys(model.setting for model in raw.models):
            part = raw.keep_models([row for row, model in enumerate(raw.models) if model.setting == setting])
            part = replace(part, name=f"{raw.name} ({titles[setting]})", aliases=(plain, *raw.names))
            groups[setting].append(part.warn(f"{text} Each setting is judged as a benchmark of its own."))
    return list(groups.values())


def _share_settings(parts: list[RawScores]) -> list[RawScores]:
    """Items that state no setting take that of the same run's total."""
    stated: dict[tuple[str, str | None], set[str]] = {}
    for model in (model for raw in parts if raw.items is None for model in raw.models):
        for run in (model.run, None):
            stated.setdefault((model.name, run), set()).add(model.setting)

    def with_setting(model: ModelRow) -> ModelRow:
        found = stated.get((model.name, model.run)) or stated.get((model.name, None), set())
        return replace(model, setting=min(found)) if len(found) == 1 and not model.setting else model

    return [
        raw if raw.items is None else replace(raw, models=list(map(with_setting, raw.models)))
        for raw in parts
    ]


def _join(parts: list[RawScores]) -> RawScores:
    """Join one benchmark's files. Per-item scores are used if every model has all of them, or else totals."""
    if len(parts) == 1:
        return parts[0]
    with_items = [raw for raw in parts if raw.items is not None]
    totals = [raw for raw in parts if raw.items is None]
    if not (with_items and totals):
        return _stack(parts)
    items, board = _stack(with_items), _stack(totals)
    row_of = _same_runs(board, items)
    incomplete = [
        model.title
        for model, row in zip(board.models, row_of, strict=True)
        if row is None or (items.models[row].n or 0) + items.models[row].errors < (model.n or 1)
    ]
    if items.items is not None and not incomplete:
        return _with_headlines(items, board, row_of)
    # Totals of the whole test set say more than a few of its items.
    extra = items if items.items is None else items.as_totals()
    rows = sorted(set(np.flatnonzero(items.scored).tolist()).difference(row_of))
    joined = _stack([board, extra.keep_models(rows)])
    if not incomplete:
        return joined
    return joined.warn(
        f"Per-item results are missing or incomplete for {some(incomplete)}, "
        "so only total scores are compared."
    )


def _same_runs(board: RawScores, items: RawScores) -> list[int | None]:
    """For each total, the row of `items` from the same run, or else the next one of the same model."""
    by_run = {(model.title, model.run): row for row, model in enumerate(items.models) if model.run}
    found = [by_run.pop((model.title, model.run or ""), None) for model in board.models]
    free: dict[str, list[int]] = {}
    for row in sorted(set(range(len(items.models))).difference(found), reverse=True):
        free.setdefault(items.models[row].title, []).append(row)
    return [
        free[model.title].pop() if row is None and free.get(model.title) else row
        for model, row in zip(board.models, found, strict=True)
    ]


def _with_headlines(items: RawScores, board: RawScores, row_of: list[int | None]) -> RawScores:
    """`items`, with what the totals say of the same runs."""
    # Older logs name no filter beside their items' metric.
    metrics = {raw.metric.partition(",")[0] for raw in (items, board) if raw.metric}
    is_comparable = board.perfect is not None and len(metrics) < 2
    models = list(items.models)
    for total, score, row in zip(board.models, board.values.tolist(), row_of, strict=True):
        assert row is not None
        reported = score if is_comparable and not np.isnan(score) else models[row].reported
        models[row] = replace(models[row], reported=reported, is_part=models[row].is_part or total.is_part)
    joined = replace(
        items,
        models=models,
        aliases=tuple(dict.fromkeys((*items.aliases, *board.aliases))),
        chance=board.chance if items.chance is None else items.chance,
        warnings=tuple(dict.fromkeys((*items.warnings, *board.warnings))),
    )
    if len(metrics) < 2:
        return joined
    return joined.warn(
        f"The totals are by '{board.metric}', but the items by '{items.metric}'. The items are used; "
        "--score chooses one metric."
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
    fractions = [raw.label for raw in parts if raw.perfect == 1 and raw.values.any()]
    if first.items is None and fractions and any(raw.perfect == 100 for raw in parts):
        joined = joined.warn(
            f"Scores in {some(fractions, 3)} are read as fractions, but other files give percent. "
            "If they are percent too, give --scale percent."
        )
    if first.items is None:
        models = [model for raw in parts for model in raw.models]
        return replace(joined, models=models, values=np.concatenate([raw.values for raw in parts]))
    return pair_items(joined, parts)
