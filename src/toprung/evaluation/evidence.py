"""Intervals for models' scores and tests between them: from totals, from items, or from seeds and items."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from toprung.scores.types import Responses
from toprung.stats import indices, proportions
from toprung.stats.paired import is_binary, item_blocks, pair_p_values, weighted_mcnemar
from toprung.stats.proportions import Floats
from toprung.stats.ranks import Counts, Separation, separate_by_p_values, separate_by_scores
from toprung.stats.seeds import TTest, over_seeds_and_items

_OVER_SEEDS = "t over seeds and items"


@dataclass(frozen=True)
class Evidence:
    """Each array has one entry a model, the best first."""

    test: str  # its name, as reports give it
    low: Floats  # the ends of the scores' 95% intervals
    high: Floats
    p_against_best: Floats
    separation: Separation
    noise: indices.Noise | None  # None where there is no S
    # The per-item variance of the difference between the best model and the frontier's middle one.
    # None with several seeds, whose noise more items would not remove.
    gap_variance: float | None
    detectable_gap: float | None


def evidence_from_size(scores: Floats, n: int, middle: int) -> Evidence:
    """From descending scores on `n` items. The best is tested against the one at position `middle`."""
    best, pooled = float(scores[0]), float(scores[0] + scores[middle]) / 2
    has_index = indices.saturation_index(scores) is not None
    return Evidence(
        "two proportions",
        *proportions.wilson(scores, n),
        p_against_best=proportions.two_proportions(best, scores, n),
        separation=separate_by_scores(scores, n),
        noise=indices.noise_from_size(scores, n) if has_index else None,
        gap_variance=2 * pooled * (1 - pooled),
        detectable_gap=proportions.detectable_gap(best, n),
    )


def pair_tests(source: Responses) -> tuple[str, Floats]:
    """The name of the test that suits the source, and its uncorrected p-values, models x models."""
    if (source.seeds or 1) > 1:
        return _OVER_SEEDS, _seed_p_values(source, _weighted_runs(source, np.arange(len(source.models))))
    if source.balanced:
        return "weighted McNemar", weighted_mcnemar(source.weighted(source.values))
    return "exact McNemar" if is_binary(source.values) else "paired t", pair_p_values(source.values)


def evidence_from_items(source: Responses, order: Counts, middle: int) -> Evidence:
    """By paired tests. `order` lists the source's rows from the best, and `middle` is a position in it."""
    scores, items = source.scores, len(source.items)
    noise = (
        None
        if indices.saturation_index(scores) is None
        else indices.item_noise(scores, source.weighted(source.values))
    )
    if (source.seeds or 1) > 1:
        return _from_seeds(source, order, middle, noise)
    binary = is_binary(source.values)
    test, p_values = pair_tests(source)
    p_values = p_values[np.ix_(order, order)]
    low, high = proportions.wilson(scores, source.effective_items if binary else _effective_items(source))
    variance = float(
        source.weighted(source.values[order[0]].astype(np.float64) - source.values[order[middle]]).var()
    )
    if variance > 1e-12:
        gap: float | None = proportions.detectable_z() * (variance / items) ** 0.5
    else:
        gap = proportions.detectable_gap(float(scores.max()), source.effective_items)
    if binary and gap is not None:
        gap = max(gap, proportions.least_detectable_gap(items))
    return Evidence(
        test,
        low[order],
        high[order],
        p_against_best=p_values[0],
        separation=separate_by_p_values(p_values),
        noise=noise,
        gap_variance=variance if variance > 1e-12 else None,
        detectable_gap=gap if gap is not None and gap <= 1 else None,
    )


def _effective_items(source: Responses) -> Floats:
    """How many right/wrong items would be as precise as these graded ones."""
    scores, items = source.scores, len(source.items)
    squares = sum(((block - scores[:, None]) ** 2).sum(axis=1) for block in item_blocks(source.values))
    widest = np.maximum(scores * (1 - scores), 1e-12)
    # One added item of the largest possible variance keeps a small sample from looking too precise.
    return np.asarray(items * widest / ((squares + widest) / (items + 1)))


def _weighted_runs(source: Responses, order: Counts) -> list[Floats]:
    assert source.runs is not None
    return [source.weighted(np.asarray(source.runs[model], dtype=np.float64)) for model in order]


def _over_seeds(source: Responses, table: Floats) -> TTest:
    return over_seeds_and_items(table, strata=source.labels if source.balanced else None)


def _seed_p_values(source: Responses, runs: list[Floats]) -> Floats:
    p_values = np.ones((len(runs), len(runs)))
    for first, second in combinations(range(len(runs)), 2):
        p = _over_seeds(source, runs[first] - runs[second]).p
        p_values[first, second] = p_values[second, first] = 1.0 if p is None else p
    return p_values


def _from_seeds(source: Responses, order: Counts, middle: int, noise: indices.Noise | None) -> Evidence:
    runs, scores = _weighted_runs(source, order), source.scores[order]
    estimate_of, p_values = partial(_over_seeds, source), _seed_p_values(source, runs)
    low, high = proportions.wilson(scores, source.effective_items)
    for place, estimate in enumerate(map(estimate_of, runs)):
        if estimate.is_bounded:
            low[place] = max(0.0, min(low[place], estimate.low))
            high[place] = min(1.0, max(high[place], estimate.high))
    if noise is not None:
        by_seed = np.array([run.mean(axis=1) for run in runs])
        seeds = by_seed.shape[1]
        # A variance from a few seeds is itself uncertain, so it is widened as Student's t would.
        variances = by_seed.var(axis=1, ddof=1) / seeds * proportions.student_widening(seeds) ** 2
        noise += indices.Noise(indices.independent_noise(scores, variances).of_index, 0.0)
    frontier = estimate_of(runs[0] - runs[middle])
    gap = None
    if frontier.is_bounded:
        half = frontier.high - frontier.value
        gap = half * proportions.detectable_z() / proportions.critical_z(proportions.ALPHA)
    return Evidence(
        _OVER_SEEDS,
        low,
        high,
        p_against_best=p_values[0],
        separation=separate_by_p_values(p_values),
        noise=noise,
        gap_variance=None,
        detectable_gap=gap if gap is not None and gap <= 1 else None,
    )
