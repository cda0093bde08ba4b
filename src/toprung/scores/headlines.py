"""Check the totals that files state against the means of their own items."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from toprung.phrases import some
from toprung.scores.gaps import close_gaps
from toprung.scores.options import ReadOptions
from toprung.scores.raw import RawScores


def check_headlines(raw: RawScores, options: ReadOptions) -> RawScores:
    """Warn where a stated total is not the mean of the items.

    If the totals give every subtask the same weight, they are returned in place of the items.
    """
    if raw.items is None or all(model.reported is None for model in raw.models):
        return raw
    stated = np.array([np.nan if model.reported is None else model.reported for model in raw.models])
    rounding, means, scored = np.array(list(map(_rounding, stated.tolist()))), raw.means, raw.scored
    errors_as_wrong = means * scored / (scored + [model.errors for model in raw.models])
    differs = (abs(stated - means) > rounding) & (abs(stated - errors_as_wrong) > rounding)
    if not differs.any():
        return raw
    both = some(
        (
            f"{raw.models[row].title} {stated[row]:.2%} against {means[row]:.2%}"
            for row in np.flatnonzero(differs).tolist()
        ),
        3,
    )
    if not (abs(stated - _mean_of_subtasks(raw)[0]) > rounding).any():
        raw = close_gaps(raw, options)  # once they are totals, a missing subtask no longer shows
        by_subtask, sizes = _mean_of_subtasks(raw)
        models = [replace(model, n=n, errors=0) for model, n in zip(raw.models, sizes, strict=True)]
        return replace(raw.as_totals(), models=models, values=by_subtask).warn(
            f"The stated scores weight every subtask equally, unlike the mean over the items: {both}. "
            f"So totals with equal weights are compared. Weighted so, the {raw.values.shape[1]:,} items are "
            f"as precise as {max(sizes):,}, and the tests use that size."
        )
    leader = _other_leader(raw, np.where(np.isnan(stated), means, stated), means)
    return raw.warn(
        f"The stated score differs from the mean over the items: {both}. The items are used."
        + (f" By the stated scores, {leader} would lead instead." if leader else "")
    )


def _rounding(stated: float) -> float:
    """How far rounding may have moved a fraction, going by its digits. It had at least two."""
    digits = next((digits for digits in range(2, 5) if abs(round(stated, digits) - stated) < 1e-12), 5)
    return 0.5 * 10.0**-digits + 1e-7


def _mean_of_subtasks(raw: RawScores) -> tuple[NDArray[np.float64], list[int]]:
    """Each model's unweighted mean over the subtasks, and its effective number of items (Kish)."""
    subtasks = np.unique(np.array(raw.categories or [""] * raw.values.shape[1]), return_inverse=True)[1]
    means, sizes = [], []
    for row in raw.values:
        present = ~np.isnan(row)
        weights = 1 / np.bincount(subtasks[present])[subtasks[present]]
        means.append(np.average(row[present], weights=weights))
        sizes.append(round(float(weights.sum() ** 2 / (weights**2).sum())))
    return np.array(means), sizes


def _other_leader(raw: RawScores, stated: NDArray[np.float64], means: NDArray[np.float64]) -> str | None:
    return raw.models[int(stated.argmax())].title if stated[means.argmax()] < stated.max() else None
