"""A Draft made fit to judge: no gaps, one name a model, and its size and chance level filled in."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.evaluation.verdict import percent
from toprung.files import words
from toprung.phrases import counted, some
from toprung.scores.draft import Draft, NoResults, check_size
from toprung.scores.known import look_up
from toprung.scores.model import Leaderboard, Responses, Scores
from toprung.scores.options import Options
from toprung.scores.readers.columns import is_pattern

# The share of the fullest model's items that another needs to come first: on shared items, or by a total.
_MOST, _NEARLY_ALL = 0.75, 0.9


def settle(draft: Draft, options: Options) -> Scores:
    draft = _rename_repeats(_drop_unscored(draft))
    draft = _share_items(draft) if draft.items is not None else _drop_partial(draft, options)
    families = None if options.family is None else _families(draft, options.family)
    if families is not None and not options.whole_families:
        draft, families = _best_of_families(draft, families), None
    draft, n = _chance_and_size(draft, options)
    models = tuple(entrant.name for entrant in draft.entrants)
    days = [entrant.date for entrant in draft.entrants]
    dates = np.array(days, dtype="datetime64[D]") if any(day is not None for day in days) else None
    if draft.items is None:
        check_size(draft.label, len(models))
        return Leaderboard(
            name=draft.name,
            models=models,
            scores=draft.values.astype(np.float64),
            n=n,
            chance=draft.chance,
            bounded=draft.perfect is not None,
            lower_is_better=draft.lower_is_better,
            dates=dates,
            missing=draft.missing,
            notes=tuple(dict.fromkeys(draft.notes)),
            warnings=draft.warnings,
        )
    return Responses(
        name=draft.name,
        models=models,
        items=tuple(draft.items),
        values=draft.values,
        chance=draft.chance,
        runs=draft.runs,
        balanced=draft.balanced,
        families=families,
        predictions=draft.predictions,
        labels=draft.labels,
        classes=draft.classes,
        dates=dates,
        missing=draft.missing,
        notes=draft.notes,
        warnings=draft.warnings,
    )


def _names(draft: Draft, rows: NDArray[np.bool_]) -> list[str]:
    return [draft.entrants[row].name for row in np.flatnonzero(rows).tolist()]


def _drop_unscored(draft: Draft) -> Draft:
    blank = np.isnan(draft.values).reshape(len(draft.entrants), -1).all(axis=1)
    if blank.all():
        raise NoResults(f"{draft.label}: every score of {draft.name} is missing. Fill some in.")
    if not blank.any():
        return draft
    names = _names(draft, blank)
    draft = replace(draft.keep_models(np.flatnonzero(~blank)), missing=len(names))
    return draft.warn(
        f"Left out for a missing score: {counted(len(names), 'row')} ({some(list(dict.fromkeys(names)), 3)})."
    )


def _rename_repeats(draft: Draft) -> Draft:
    counts = Counter(entrant.name for entrant in draft.entrants)
    repeated = [name for name, times in counts.items() if times > 1]
    if not repeated:
        return draft
    seen, entrants = Counter[str](), []
    for entrant in draft.entrants:
        seen[entrant.name] += 1
        if seen[entrant.name] == 1:
            entrants.append(entrant)
            continue
        while (name := f"{entrant.name} #{seen[entrant.name]}") in counts:
            seen[entrant.name] += 1
        entrants.append(replace(entrant, name=name))
    return replace(draft, entrants=entrants).warn(
        f"Repeated model names are kept as rows of their own, marked #2 and so on: {some(repeated, 3)}. "
        "--family groups them."
    )


def _share_items(draft: Draft) -> Draft:
    """Keep the items that every model has. A model that would spoil that, or win by it, is left out."""
    present = ~np.isnan(draft.values)
    if present.all():
        return draft
    counts, keep = present.sum(axis=1), np.ones(len(present), dtype=bool)
    if (counts >= counts.max() / 2).sum() >= 2 and not (keep := counts >= counts.max() / 2).all():
        draft = draft.warn(f"Left out, as scored on fewer than half the items: {some(_names(draft, ~keep))}.")
    partial, totals = counts < _MOST * counts.max(), np.nansum(draft.values, axis=1)
    while True:
        shared = present[keep].all(axis=0)
        if not shared.any():
            raise InputError(
                f"{draft.label}: no item of {draft.name} has a score from every model. Check that the models "
                "name their items alike, or choose models that share some with --where."
            )
        scores = np.where(keep, draft.values[:, shared].mean(axis=1, dtype=np.float64), -1)
        leader = int(scores.argmax())
        # It may have been given the easy items, or have crashed on those it would have got wrong.
        unearned = partial[leader] and totals[leader] < totals[keep].max()
        if not unearned or keep.sum() <= 2 or (scores[~partial] >= scores[leader]).any():
            break
        keep[leader] = False
        draft = draft.warn(
            f"Left out: {draft.entrants[leader].name}, which leads only on the {counts[leader]:,} of "
            f"{counts.max():,} items that it was scored on."
        )
    assert draft.items is not None
    gaps, items = _names(draft, keep & (counts < present[keep].any(axis=0).sum())), draft.items
    # The fullest come first, so that a draw never puts a partly scored model on top.
    rows = [row for row in np.argsort(-counts, kind="stable").tolist() if keep[row]]
    draft = draft.keep_models(rows)
    draft = replace(
        draft,
        items=[items[at] for at in np.flatnonzero(shared).tolist()],
        values=draft.values[:, shared],
        predictions=None if draft.predictions is None else draft.predictions[:, shared],
        labels=None if draft.labels is None else draft.labels[shared],
        missing=draft.missing + int((~present).sum()),
    )
    if shared.all():
        return draft
    return draft.warn(
        f"Not every item has a score from every model, so all are compared on the {shared.sum():,} of "
        f"{len(shared):,} items that they share." + (f" Some are missing for {some(gaps)}." if gaps else "")
    )


def _drop_partial(draft: Draft, options: Options) -> Draft:
    """Totals cannot be cut down to shared items, so a total of far fewer items cannot be ranked at all."""
    sizes = np.array([entrant.n or np.nan for entrant in draft.entrants])
    if np.isnan(sizes).all() or options.n.get(draft.names) is not None:
        return draft
    most = np.nanmax(sizes)
    best_of_full = draft.values[~(sizes < _NEARLY_ALL * most)].max()
    drop = (sizes < most / 2) | ((sizes < _NEARLY_ALL * most) & (draft.values >= best_of_full))
    if not drop.any():
        return draft
    warning = f"Left out, as scored on only part of the {most:,.0f} items: {some(_names(draft, drop))}."
    return draft.keep_models(np.flatnonzero(~drop)).warn(f"{warning} Give --n to rank them all the same.")


def _families(draft: Draft, family: str) -> tuple[str | None, ...]:
    families = [entrant.family for entrant in draft.entrants]
    if not any(families) and is_pattern(family):
        try:
            found = [re.search(family, entrant.name) for entrant in draft.entrants]
        except re.error as error:
            raise InputError(
                f"--family: '{family}' is no column, nor a regular expression ({error})."
            ) from None
        families = [match[min(1, match.re.groups)] if match else None for match in found]
    if not any(families):
        raise InputError(
            f"{draft.label}: --family '{family}' gives no model a family. Name a column, or give a regular "
            "expression whose group is the family in a model's name, such as '(.*)@'."
        )
    return tuple(families)


def _best_of_families(draft: Draft, families: tuple[str | None, ...]) -> Draft:
    scores = draft.values if draft.items is None else draft.values.mean(axis=1, dtype=np.float64)
    best: dict[object, int] = {}
    for row in np.argsort(scores if draft.lower_is_better else -scores, kind="stable").tolist():
        best.setdefault(families[row] or row, row)
    note = f"Only the best of each family is kept: {len(best):,} of {counted(len(families), 'model')}."
    return draft.keep_models(sorted(best.values())).note(note)


def _chance_and_size(draft: Draft, options: Options) -> tuple[Draft, int | None]:
    """Each comes from its flag, or else from the input, or else from the table of well-known benchmarks."""
    chance, n, assumed = draft.chance, options.n.get(draft.names), []
    if (given := options.chance.get(draft.names)) is not None:
        chance = given.fraction(draft.perfect)
    if draft.items is not None:
        if n not in (None, len(draft.items)):
            draft = draft.warn(
                f"--n {n} is not used: the results are of {counted(len(draft.items), 'item')}."
            )
        n = draft.values.shape[1]
    elif n is None and (sizes := {entrant.n for entrant in draft.entrants if entrant.n}):
        n = min(sizes)
        if len(sizes) > 1:
            draft = draft.warn(f"Models were scored on {n:,} to {max(sizes):,} items; tests use the least.")
    known = next(filter(None, map(look_up, (*draft.aliases[:1], draft.name))), None)
    if known is None or draft.perfect is None:
        return replace(draft, chance=chance), n
    if n is None and known.n is not None:
        n = known.n
        assumed.append(f"{n:,} items (--n)")
    guessing = known.chance * (5 if "top5" in words.key(" ".join(draft.names)) else 1)
    if chance is None and draft.labels is None and 0 < guessing < 1:
        chance = guessing
        assumed.append(f"chance at {percent(chance)} (--chance)")
    draft = draft.note(f"Taken for {known.name}, with {' and '.join(assumed)}.") if assumed else draft
    return replace(draft, chance=chance), n
