"""Deal with missing scores: blank rows, unfinished models, scattered gaps and errored samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.phrases import counted, some
from toprung.scores.options import ReadOptions
from toprung.scores.raw import NoScoresError, RawScores

# Shares of the test set.
_LEAST_KEPT = 0.75  # gaps do not cut it further than this, if leaving out models can prevent that
_FINISHED = 0.95  # a model with this much has only a few gaps
_TO_LEAD_ON_TOTALS = 0.9

_MATTERS = 0.01  # the least change in a score that is worth acting on


def drop_unscored(raw: RawScores) -> RawScores:
    """Leave out the models that have no score at all."""
    blank = raw.scored == 0
    if blank.all():
        raise NoScoresError(f"{raw.label}: every score of {raw.name} is missing. Fill some in.")
    if not blank.any():
        return raw
    names = _titles(raw, blank)
    errors = sum(raw.models[row].errors for row in np.flatnonzero(blank).tolist())
    blanks = [raw.models[row] for row in np.flatnonzero(blank).tolist()]
    raw = raw.keep_models(np.flatnonzero(~blank))
    scored = {model.title for model in raw.models}
    unscored = dict.fromkeys(model.name for model in blanks if model.title not in scored)
    raw = replace(raw, missing=len(names), unscored=tuple(unscored))
    return raw.warn(
        f"Left out because the score is missing: {counted(len(names), 'row')} "
        f"({some(list(dict.fromkeys(names)), 3)})."
        + (f" {counted(errors, 'sample')} of these ended in an error." if errors else "")
    )


def close_gaps(raw: RawScores, options: ReadOptions) -> RawScores:
    """Leave out unfinished models, and keep the items that all the others have."""
    closed = _drop_partial_totals(raw, options) if raw.items is None else _keep_shared_items(raw)
    if not any(model.errors for model in raw.models):
        return closed
    return replace(closed, warnings=(_about_errors(raw, closed), *closed.warnings))


def shortfall(raw: RawScores, own: list[int], base: list[int]) -> str | None:
    """How the runs in the rows `own` cover less than the baseline's in the rows `base`, if they do."""
    runs, others = [raw.models[row] for row in own], [raw.models[row] for row in base]
    if raw.items is not None:
        expected = ~np.isnan(raw.values[base]).all(axis=0)
        if lacking := int((expected & np.isnan(raw.values[own]).any(axis=0)).sum()):
            return f"lacks {lacking:,} of the baseline's {counted(int(expected.sum()), 'item')}"
    else:
        size, whole = min(run.n or np.inf for run in runs), max(run.n or 0 for run in others)
        if size < whole:
            return f"was scored on {size:,} of the baseline's {whole:,} items"
        is_cut, is_base_cut = (any(run.is_part or run.has_failed for run in each) for each in (runs, others))
        if is_cut and not is_base_cut and not 0 < whole <= size < np.inf:
            return "ran only a part of the test set"
    if (errors := max(run.errors for run in runs)) > max(run.errors for run in others):
        return f"has {counted(errors, 'sample')} that ended in an error"
    return None


def _titles(raw: RawScores, rows: NDArray[np.bool_]) -> list[str]:
    return [raw.models[row].title for row in np.flatnonzero(rows).tolist()]


def _about_errors(raw: RawScores, closed: RawScores) -> str:
    """How many samples ended in an error, and how the models would stand if those counted as wrong."""
    errors = np.array([model.errors for model in raw.models])
    counts = (f"{model.errors:,} of {model.title}" for model in raw.models if model.errors)
    text = f"Samples that ended in an error are left out: {some(counts)}."
    scored: NDArray[Any] = raw.scored
    if raw.items is None:
        scored = np.array([model.n or (np.nan if model.errors else 1) for model in raw.models])
    if raw.perfect is None or np.isnan(scored).any():
        return text
    scores = raw.means * scored / (scored + errors)
    order = np.argsort(-scores, kind="stable").tolist()
    shown = sorted(order, key=lambda row: row not in order[:3] and not errors[row])
    as_wrong = some(f"{raw.models[row].title} {scores[row]:.1%}" for row in shown)
    text += f" Counting them as wrong gives {as_wrong}."
    leader = closed.models[int(closed.means.argmax())].title
    if leader in _titles(raw, scores >= scores.max() - 1e-12):
        return f"{text} The leader stays the same."
    return f"{text} The leader then changes from {leader} to {raw.models[order[0]].title}."


def _unfinished(raw: RawScores, present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The models to leave out, so that they do not shrink the test set of the others. Two always remain.

    One is unfinished if it has under 75% of the items, or under 95% of the subtasks. So is one that tried
    under 95% of the items, if it stopped early or has the easier ones. An item with an error was tried.
    """
    counts = present.sum(axis=1)
    full = np.sort(counts)[-2:].min()  # one model alone with more items has nobody to be compared with
    short = counts < _LEAST_KEPT * full
    complete = counts >= full
    with np.errstate(invalid="ignore"):
        ease = np.nansum(raw.values[complete], axis=0) / present[complete].sum(axis=0)
    for row in np.flatnonzero(~short & (counts < _FINISHED * full)).tolist():
        model = raw.models[row]
        if counts[row] + model.errors < _FINISHED * full:
            stopped = model.has_failed or model.is_part or present[row, : counts[row]].all()
            short[row] = stopped or _are_easier(ease[present[row]], ease)
    if raw.categories is not None:
        subtasks = np.unique(np.array(raw.categories), return_inverse=True)[1]
        covered = np.array([len(np.unique(subtasks[row])) for row in present])
        short |= ~complete & (covered < _FINISHED * covered[complete].min())
    # Gaps in different places add up. Leave out the models with the most, if at least half then remain.
    rows = [row for row in np.argsort(-counts, kind="stable") if not short[row]]
    shared = np.logical_and.accumulate(present[rows]).sum(axis=1)
    if (enough := int((shared >= _LEAST_KEPT * full).sum())) >= max(2, len(rows) / 2):
        short[rows[enough:]] = True
    return np.asarray(short)


def _are_easier(part: NDArray[Any], whole: NDArray[Any]) -> bool:
    """Whether the mean of `part` is above that of `whole` by two standard errors of a random draw."""
    error = np.nanstd(whole) * np.sqrt(1 / len(part) - 1 / len(whole))
    return bool(np.nanmean(part) - np.nanmean(whole) > max(_MATTERS, 2 * error))


def _keep_shared_items(raw: RawScores) -> RawScores:
    present = ~np.isnan(raw.values)
    if present.all():
        return raw
    counts, means, keep = present.sum(axis=1), raw.means, ~_unfinished(raw, present)
    if not keep.all():
        left_out = (
            f"{raw.models[row].title} ({means[row]:.1%} on {counts[row]:,})"
            for row in np.flatnonzero(~keep).tolist()
        )
        raw = raw.warn(
            f"Left out for having scores on only part of the {counts.max():,} items: {some(left_out)}."
        )
    shared, offered = present[keep].all(axis=0), int(present[keep].any(axis=0).sum())
    if not shared.any():
        raise InputError(
            f"{raw.label}: no item of {raw.name} has a score from every model. Check that the models "
            "name their items alike, or choose models that share some with --where."
        )
    gaps = _titles(raw, keep & (counts < offered))
    # Models with the most items come first, so that a tie never puts a partly scored model on top.
    rows = [row for row in np.argsort(-counts, kind="stable").tolist() if keep[row]]
    raw = replace(raw, missing=raw.missing + int((~present).sum()))
    raw = raw.keep_models(rows).keep_items(np.flatnonzero(shared))
    if shared.sum() == offered and (shared.all() or not keep.all()):
        return raw
    text = (
        f"Not every item has a score from every model, so all are compared on the {shared.sum():,} of "
        f"{len(shared):,} items that they share." + (f" Some are missing for {some(gaps)}." if gaps else "")
    )
    shifts = abs(raw.means - means[rows])
    if shifts.max() > _MATTERS:
        at = int(shifts.argmax())
        text += (
            f" The verdict may turn on this: {raw.models[at].title} has {raw.means[at]:.1%} on them, "
            f"and {means[rows[at]]:.1%} on all its items."
        )
    return raw.warn(text)


def _drop_partial_totals(raw: RawScores, options: ReadOptions) -> RawScores:
    """Drop models scored on far fewer items than the rest: a total cannot be cut down to shared items."""
    if options.n.flagged(raw.names) is not None:
        return raw
    sizes = np.array([model.n or np.nan for model in raw.models])
    is_part = np.array([model.is_part for model in raw.models])
    drop = is_part & np.isnan(sizes) & (not is_part.all())
    most = np.nan_to_num(sizes).max()
    short = drop | (sizes < _TO_LEAD_ON_TOTALS * most)
    merit = -raw.values if raw.lower_is_better else raw.values
    drop |= (sizes < most / 2) | (short & (merit >= merit[~short].max()))
    if (~(unfinished := drop | (sizes < _LEAST_KEPT * most) | (short & is_part))).sum() >= 2:
        drop = unfinished
    if not drop.any():
        return raw
    whole = f"the {most:,.0f} items" if most else "the items"
    warning = f"Left out for having been scored on only part of {whole}: {some(_titles(raw, drop))}."
    return raw.keep_models(np.flatnonzero(~drop)).warn(f"{warning} Give --n to rank them anyway.")
