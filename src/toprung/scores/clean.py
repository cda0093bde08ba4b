"""Make raw scores ready to judge: no missing scores, unique model names, a test size and a chance level."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.files import words
from toprung.phrases import counted, some
from toprung.render.numbers import short_percent
from toprung.scores.known import known_benchmark
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError, RawScores, check_size
from toprung.scores.tables.columns import is_pattern
from toprung.scores.types import Leaderboard, Responses, Scores

# To be ranked first, a model needs this share of the items of the model that has the most.
_TO_LEAD_ON_ITEMS, _TO_LEAD_ON_TOTALS = 0.75, 0.9


def clean(raw: RawScores, options: ReadOptions) -> Scores:
    """Responses if `raw` has items, or else a Leaderboard. What is dropped or assumed goes in its notes."""
    raw = _rename_repeats(_drop_unscored(raw))
    raw = _keep_shared_items(raw) if raw.items is not None else _drop_partial_totals(raw, options)
    families = None if options.family is None else _families(raw, options.family)
    if families is not None and not options.whole_families:
        raw, families = _best_of_families(raw, families), None
    raw, n = _chance_and_size(raw, options)
    models = tuple(model.name for model in raw.models)
    days = [model.date for model in raw.models]
    dates = np.array(days, dtype="datetime64[D]") if any(day is not None for day in days) else None
    if raw.items is None:
        check_size(raw.label, len(models))
        return Leaderboard(
            name=raw.name,
            models=models,
            scores=raw.values.astype(np.float64),
            n=n,
            chance=raw.chance,
            bounded=raw.perfect is not None,
            lower_is_better=raw.lower_is_better,
            dates=dates,
            missing=raw.missing,
            notes=tuple(dict.fromkeys(raw.notes)),
            warnings=raw.warnings,
        )
    return Responses(
        name=raw.name,
        models=models,
        items=tuple(raw.items),
        values=raw.values,
        chance=raw.chance,
        runs=raw.runs,
        balanced=raw.balanced,
        families=families,
        predictions=raw.predictions,
        labels=raw.labels,
        classes=raw.classes,
        dates=dates,
        missing=raw.missing,
        notes=raw.notes,
        warnings=raw.warnings,
    )


def _names(raw: RawScores, rows: NDArray[np.bool_]) -> list[str]:
    return [raw.models[row].name for row in np.flatnonzero(rows).tolist()]


def _drop_unscored(raw: RawScores) -> RawScores:
    blank = np.isnan(raw.values).reshape(len(raw.models), -1).all(axis=1)
    if blank.all():
        raise NoScoresError(f"{raw.label}: every score of {raw.name} is missing. Fill some in.")
    if not blank.any():
        return raw
    names = _names(raw, blank)
    raw = replace(raw.keep_models(np.flatnonzero(~blank)), missing=len(names))
    return raw.warn(
        f"Left out because the score is missing: {counted(len(names), 'row')} "
        f"({some(list(dict.fromkeys(names)), 3)})."
    )


def _rename_repeats(raw: RawScores) -> RawScores:
    counts = Counter(model.name for model in raw.models)
    repeated = [name for name, times in counts.items() if times > 1]
    if not repeated:
        return raw
    seen, models = Counter[str](), []
    for model in raw.models:
        seen[model.name] += 1
        if seen[model.name] == 1:
            models.append(model)
            continue
        while (name := f"{model.name} #{seen[model.name]}") in counts:
            seen[model.name] += 1
        models.append(replace(model, name=name))
    return replace(raw, models=models).warn(
        f"Repeated model names are kept as rows of their own, marked #2 and so on: {some(repeated, 3)}. "
        "--family groups them."
    )


def _keep_shared_items(raw: RawScores) -> RawScores:
    """Keep the items that every model has.

    A model is left out instead if it has under half the items, or if it leads only on the few that it has.
    """
    present = ~np.isnan(raw.values)
    if present.all():
        return raw
    counts, keep = present.sum(axis=1), np.ones(len(present), dtype=bool)
    if (counts >= counts.max() / 2).sum() >= 2 and not (keep := counts >= counts.max() / 2).all():
        raw = raw.warn(
            f"Left out for having scores on fewer than half the items: {some(_names(raw, ~keep))}."
        )
    partial, totals = counts < _TO_LEAD_ON_ITEMS * counts.max(), np.nansum(raw.values, axis=1)
    while True:
        shared = present[keep].all(axis=0)
        if not shared.any():
            raise InputError(
                f"{raw.label}: no item of {raw.name} has a score from every model. Check that the models "
                "name their items alike, or choose models that share some with --where."
            )
        scores = np.where(keep, raw.values[:, shared].mean(axis=1, dtype=np.float64), -1)
        leader = int(scores.argmax())
        # It may have been given the easy items, or have crashed on those it would have got wrong.
        unearned = partial[leader] and totals[leader] < totals[keep].max()
        if not unearned or keep.sum() <= 2 or (scores[~partial] >= scores[leader]).any():
            break
        keep[leader] = False
        raw = raw.warn(
            f"Left out: {raw.models[leader].name}, which leads only on the {counts[leader]:,} of "
            f"{counts.max():,} items that it was scored on."
        )
    assert raw.items is not None
    gaps, items = _names(raw, keep & (counts < present[keep].any(axis=0).sum())), raw.items
    # Models with the most items come first, so that a tie never puts a partly scored model on top.
    rows = [row for row in np.argsort(-counts, kind="stable").tolist() if keep[row]]
    raw = raw.keep_models(rows)
    raw = replace(
        raw,
        items=[items[at] for at in np.flatnonzero(shared).tolist()],
        values=raw.values[:, shared],
        predictions=None if raw.predictions is None else raw.predictions[:, shared],
        labels=None if raw.labels is None else raw.labels[shared],
        missing=raw.missing + int((~present).sum()),
    )
    if shared.all():
        return raw
    return raw.warn(
        f"Not every item has a score from every model, so all are compared on the {shared.sum():,} of "
        f"{len(shared):,} items that they share." + (f" Some are missing for {some(gaps)}." if gaps else "")
    )


def _drop_partial_totals(raw: RawScores, options: ReadOptions) -> RawScores:
    """Drop models scored on far fewer items than the rest: a total cannot be cut down to shared items."""
    sizes = np.array([model.n or np.nan for model in raw.models])
    if np.isnan(sizes).all() or options.n.get(raw.names) is not None:
        return raw
    most = np.nanmax(sizes)
    best_of_full = raw.values[~(sizes < _TO_LEAD_ON_TOTALS * most)].max()
    drop = (sizes < most / 2) | ((sizes < _TO_LEAD_ON_TOTALS * most) & (raw.values >= best_of_full))
    if not drop.any():
        return raw
    warning = (
        f"Left out for having been scored on only part of the {most:,.0f} items: {some(_names(raw, drop))}."
    )
    return raw.keep_models(np.flatnonzero(~drop)).warn(f"{warning} Give --n to rank them anyway.")


def _families(raw: RawScores, family: str) -> tuple[str | None, ...]:
    """Each model's family, from its column or from the --family pattern."""
    families = [model.family for model in raw.models]
    if not any(families) and is_pattern(family):
        try:
            found = [re.search(family, model.name) for model in raw.models]
        except re.error as error:
            raise InputError(
                f"--family: '{family}' is neither a column nor a regular expression ({error})."
            ) from None
        families = [match[min(1, match.re.groups)] if match else None for match in found]
    if not any(families):
        raise InputError(
            f"{raw.label}: --family '{family}' gives no model a family. Name a column, or give a regular "
            "expression whose group is the family in a model's name, such as '(.*)@'."
        )
    return tuple(families)


def _best_of_families(raw: RawScores, families: tuple[str | None, ...]) -> RawScores:
    scores = raw.values if raw.items is None else raw.values.mean(axis=1, dtype=np.float64)
    best: dict[object, int] = {}
    for row in np.argsort(scores if raw.lower_is_better else -scores, kind="stable").tolist():
        best.setdefault(families[row] or row, row)
    note = f"Only the best of each family is kept: {len(best):,} of {counted(len(families), 'model')}."
    return raw.keep_models(sorted(best.values())).note(note)


def _chance_and_size(raw: RawScores, options: ReadOptions) -> tuple[RawScores, int | None]:
    """Take each from its flag, or else from the input, or else from the table of well-known benchmarks."""
    chance, n, assumed = raw.chance, options.n.get(raw.names), []
    if (given := options.chance.get(raw.names)) is not None:
        chance = given.fraction(raw.perfect)
    if raw.items is not None:
        if n not in (None, len(raw.items)):
            raw = raw.warn(f"--n {n} is ignored: the results have {counted(len(raw.items), 'item')}.")
        n = raw.values.shape[1]
    elif n is None and (sizes := {model.n for model in raw.models if model.n}):
        n = min(sizes)
        if len(sizes) > 1:
            raw = raw.warn(
                f"Models were scored on {n:,} to {max(sizes):,} items; the tests use the smallest number."
            )
    known = next(filter(None, map(known_benchmark, (*raw.aliases[:1], raw.name))), None)
    if known is None or raw.perfect is None:
        return replace(raw, chance=chance), n
    if n is None and known.n is not None:
        n = known.n
        assumed.append(f"{n:,} items (--n changes it)")
    guessing = known.chance * (5 if "top5" in words.key(" ".join(raw.names)) else 1)
    if chance is None and raw.labels is None and 0 < guessing < 1:
        chance = guessing
        assumed.append(f"chance at {short_percent(chance)} (--chance changes it)")
    raw = raw.note(f"Assumed to be {known.name}, with {' and '.join(assumed)}.") if assumed else raw
    return replace(raw, chance=chance), n
