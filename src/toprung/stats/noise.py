"""The one model of noise: a mean varies with the training seeds, and with the test items or their clusters.

Each source has a variance and degrees of freedom of its own. The interval adds their two Student half-widths
in quadrature (Banerjee 1961). Unlike Satterthwaite's pooled degrees of freedom, that keeps its level with few
seeds, and far out in the tail, where Holm's correction looks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from toprung.stats.interval import Interval
from toprung.stats.proportions import ALPHA, POWER, Floats, critical_z, least_disagreements

ZERO_VARIANCE = 1e-24  # anything smaller is floating-point error
_LEAST_P = 1e-40  # Student's quantiles are not reliable much further out
_MOST_SEEDS = 1_000
_MOST_GROWTH = 1e6  # of the test set
_ENOUGH_DISAGREEMENTS = 30  # with so many, the variance that they show can be trusted


@dataclass(frozen=True)
class TTest(Interval):
    """A mean's interval, with the two-sided p of the test against zero. One seed gives neither."""

    p: float | None = None

    def within(self, limit: float) -> Self:
        """Cut the interval to plus or minus `limit`, the most that the quantity can be."""
        return (
            replace(self, low=max(self.low, -limit), high=min(self.high, limit)) if self.is_bounded else self
        )

    def with_p(self, p: float) -> Self:
        """With the p of a stricter test. Where that is not significant, the interval reaches 0."""
        if p <= ALPHA:
            return replace(self, p=p)
        return replace(self, low=min(self.low, 0.0), high=max(self.high, 0.0), p=p)

    def allowing(self, unseen: float) -> Self:
        """Widen for disagreements that the sample missed, which may be a share `unseen` of the population.

        The p-value stays, so the end that a significant difference keeps clear of 0 stays too.
        """
        if self.p is None or not unseen:
            return self
        low = self.value - float(_widened(self.value - self.low, unseen))
        high = self.value + float(_widened(self.high - self.value, unseen))
        return replace(self, low=self.low if self.low > 0 else low, high=self.high if self.high < 0 else high)


def _widened(arm: Any, unseen: Any) -> Any:
    """Solves the score equation d^2 = arm^2 + unseen * d: what moves a mean by d adds to its variance too."""
    return unseen / 2 + np.hypot(unseen / 2, arm)


def unseen_share(units: Any, alpha: float = ALPHA) -> Any:
    """Wilson's upper limit for the share that differs, when none of so many items or clusters do."""
    return 1 / (1 + units / critical_z(alpha) ** 2)


def rarity_of(squares: float, share: float) -> float:
    """How rare disagreements are: 1 with none, falling to 0 at 30 whole ones, or where half the units differ.

    `squares` is the sum of the units' squared differences, and `share` the share of them that differ.
    """
    return max(0.0, 1 - squares / _ENOUGH_DISAGREEMENTS) * max(0.0, 1 - 2 * share)


@dataclass(frozen=True)
class Variance:
    """The variance of a mean, by source. The fields are numbers, or arrays with one entry for each mean."""

    seeds: Any = 0.0  # what more seeds would shrink
    items: Any = 0.0  # what only more items would shrink
    residual: Any = 0.0  # the part of `seeds` that more items would shrink too
    seed_freedom: Any = math.inf
    item_freedom: Any = math.inf

    @property
    def total(self) -> Any:
        return self.seeds + self.items

    def at(self, index: Any) -> "Variance":
        """Index each field that is an array."""
        return Variance(*(each[index] if np.ndim(each) else each for each in vars(self).values()))

    def half_width(self, alpha: ArrayLike = ALPHA) -> Any:
        """Of the interval that misses with probability `alpha`."""
        tail = np.divide(alpha, 2)
        return np.sqrt(
            self.seeds * _quantile(self.seed_freedom, tail) ** 2
            + self.items * _quantile(self.item_freedom, tail) ** 2
        )

    def detectable_gap(self, alpha: float = ALPHA) -> Any:
        """The true gap that a test at `alpha` finds four times in five."""
        return self.half_width(alpha) + self.half_width(2 * (1 - POWER))


def _quantile(freedom: Any, tail: Any) -> Any:
    return special.stdtrit(np.minimum(freedom, 1e12), tail)


def p_values(means: ArrayLike, variance: Variance) -> Floats:
    """For each mean, the alpha at which its interval just reaches 0. It is 1 where there is no variance."""
    gap, *fields = map(np.ravel, np.broadcast_arrays(np.abs(means), *vars(variance).values()))
    flat = Variance(*fields)
    z = np.where(flat.total < ZERO_VARIANCE, 0, gap / np.sqrt(np.maximum(flat.total, ZERO_VARIANCE)))
    by_seeds, by_items = (2 * special.stdtr(each, -z) for each in (flat.seed_freedom, flat.item_freedom))
    p = np.where(flat.seeds > 0, by_seeds, by_items)
    mixed = np.flatnonzero((flat.seeds > 0) & (flat.items > 0) & (by_seeds != by_items))
    if len(mixed):
        p[mixed] = _solve(gap[mixed], flat.at(mixed), by_seeds[mixed], by_items[mixed])
    return p.reshape(np.shape(means))


def _solve(gap: Floats, variance: Variance, one_p: Floats, other_p: Floats) -> Floats:
    """The p, between the two given, whose half-width is `gap`. False position (Anderson-Bjorck) on log p."""

    def excess(log_p: Floats, rows: Any) -> Floats:
        return np.asarray(np.log(variance.at(rows).half_width(np.exp(log_p)) / gap[rows]))

    old, new = (np.log(np.clip(each, _LEAST_P, 1 - 1e-12)) for each in (one_p, other_p))
    at_old, at_new = excess(old, ...), excess(new, ...)
    new = np.where(at_old * at_new < 0, new, np.where(np.abs(at_old) < np.abs(at_new), old, new))
    rows = np.flatnonzero(at_old * at_new < 0)
    for _ in range(100):
        if not len(rows):
            break
        guess = new[rows] - at_new[rows] * (new[rows] - old[rows]) / (at_new[rows] - at_old[rows])
        found = excess(guess, rows)
        crossed, shrink = found * at_new[rows] < 0, 1 - found / at_new[rows]
        old[rows] = np.where(crossed, new[rows], old[rows])
        at_old[rows] = np.where(crossed, at_new[rows], at_old[rows] * np.where(shrink > 0, shrink, 0.5))
        new[rows], at_new[rows] = guess, found
        rows = rows[np.abs(found) > 1e-9]
    return np.asarray(np.exp(new))


def t_test(mean: float, variance: Variance) -> TTest:
    """The 95% interval of `mean`, and its p-value. The interval leaves out 0 just when p is below 0.05."""
    if variance.total < ZERO_VARIANCE:
        # Seeds that agree exactly show that the measure is coarse, not that it is certain.
        return TTest(mean)
    half = float(variance.half_width())
    return TTest(mean, mean - half, mean + half, float(p_values(mean, variance)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Difference(TTest):
    """One model's score minus another's, with its 95% interval, its p-value, and the noise behind them."""

    test: str  # its name, as reports give it
    variance: Variance
    items: int | None = None
    # Each model's score under each seed. If the seeds are paired, one array: the differences.
    by_seed: tuple[Floats, ...] = ()
    differing: float | None = None  # the items or clusters that differ, where a sign test bounds the p-value
    rarity: float = 0.0  # see `rarity_of`

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def seeds(self) -> int | None:
        """Of the model that has fewer. None if seeds were not counted."""
        return min(map(len, self.by_seed), default=None)

    def unseen(self, growth: Any = 1, alpha: float = ALPHA) -> Any:
        """The allowance for disagreements that were missed, on a test set `growth` times as large."""
        units = min(self.variance.item_freedom + 1, self.items or math.inf)
        return self.rarity * unseen_share(units * growth, alpha)


@dataclass(frozen=True)
class Needed:
    """Two ways to settle a difference. Each is a total above the present one, or None if it cannot do."""

    seeds: int | None  # of each model, on the same items. None too where seeds were not counted.
    items: int | None  # with the same seeds, in clusters of the same size


def needed_to_settle(found: Difference, alpha: float = ALPHA, *, gap: float | None = None) -> Needed:
    """How many seeds, or how many items, would detect `gap` at `alpha` four times in five.

    `gap` is by default the observed difference, taken as real, so read the answer as an order of magnitude.
    """
    gap, now = abs(found.value if gap is None else gap), found.variance
    if gap < 1e-12 or found.p is None:
        return Needed(None, None)
    seeds = items = None
    # A larger gap than the observed one is the room left within a margin, which the whole interval must fit.
    is_room = gap > abs(found.value)

    def settles(then: Variance, growth: Any) -> Any:
        return _widened(then.detectable_gap(alpha), is_room * found.unseen(growth, alpha)) <= gap

    # Seeds that agree exactly would go on doing so.
    if found.seeds is not None and now.seeds >= ZERO_VARIANCE:
        counts = np.arange(found.seeds + 1, _MOST_SEEDS + 1)
        # The variance of one seed of each model. Unpaired models are taken to vary alike.
        of_one = now.seeds / np.mean([1 / len(each) for each in found.by_seed])
        then = replace(now, seeds=of_one / counts, seed_freedom=len(found.by_seed) * (counts - 1))
        seeds = _first(counts, settles(then, 1))
    if found.items is not None:
        counts = np.unique(np.ceil(found.items * np.geomspace(1, _MOST_GROWTH, 1400)))[1:]
        growth, shared = counts / found.items, min(now.residual, now.seeds)
        then = replace(
            now,
            seeds=now.seeds - shared + shared / growth,
            items=now.items / growth,
            item_freedom=(now.item_freedom + 1) * growth - 1,
        )
        is_enough = settles(then, growth)
        if found.differing:
            is_enough &= growth * found.differing >= least_disagreements(alpha)
        items = _first(counts, is_enough)
    return Needed(seeds, items)


def _first(counts: Any, is_enough: Any) -> int | None:
    return int(counts[is_enough.argmax()]) if is_enough.any() else None


def between_seeds(scores: ArrayLike) -> Variance:
    """Of the mean of `scores`, which has one entry for each seed."""
    values = np.asarray(scores, dtype=np.float64)
    if len(values) < 2:
        return Variance()
    return Variance(float(values.var(ddof=1)) / len(values), seed_freedom=len(values) - 1)


def unpaired(first: Variance, second: Variance, *, equal_counts: Any) -> Variance:
    """The seeds' share in the variance of a difference, where each model has seeds of its own.

    With equal numbers of seeds the degrees of freedom are Welch's. With unequal numbers Welch's test rejects
    too often, so they are the smaller of the two (Hsu 1938).
    """
    seeds, fewer = first.seeds + second.seeds, np.minimum(first.seed_freedom, second.seed_freedom)
    gain = np.maximum(1, seeds**2 / np.maximum(first.seeds**2 + second.seeds**2, 1e-300))
    freedom = fewer * np.where(equal_counts, gain, 1)
    return Variance(seeds, residual=first.residual + second.residual, seed_freedom=freedom)


def over_suite(differences: Sequence[Difference]) -> TTest:
    """The mean of one pair of models' differences over several benchmarks, with its interval and p-value.

    The benchmarks are taken as given, each with items of its own. A lucky seed is lucky on all of them, so
    the seeds are averaged over the suite first: they must come in the same order in each. Where their
    numbers differ they cannot be matched, and their noise is taken to be fully shared.
    """
    count = len(differences)
    mean = math.fsum(each.value for each in differences) / count
    if count == 1 or any(each.p is None for each in differences):
        (first, *_) = differences
        return TTest(mean, first.low, first.high, first.p) if count == 1 else TTest(mean)
    seeded, variance = [each for each in differences if each.by_seed], Variance()
    if seeded:
        shapes = {tuple(map(len, each.by_seed)) for each in seeded}
        if len(shapes) == 1 and min(counts := shapes.pop()) > 1:
            sides = zip(*(each.by_seed for each in seeded), strict=True)
            variance, *other = (between_seeds(np.sum(side, axis=0) / count) for side in sides)
            if other:
                variance = unpaired(variance, other[0], equal_counts=counts[0] == counts[1])
        else:
            error = sum(math.sqrt(each.variance.seeds) for each in seeded) / count
            variance = Variance(error**2, seed_freedom=min(each.variance.seed_freedom for each in seeded))
    parts = np.array([each.variance.items for each in differences]) / count**2
    spread = float((parts**2 / [each.variance.item_freedom for each in differences]).sum())
    items = float(parts.sum())
    found = t_test(
        mean, replace(variance, items=items, item_freedom=items**2 / spread if spread else math.inf)
    )
    # At worst, the missed disagreements all lie in the benchmark that could hide the most.
    unseen = max(each.unseen() for each in differences) / count
    if found.p is None and unseen and all(abs(each.value) < 1e-12 for each in differences):
        found = TTest(mean, mean, mean, 1.0)
    if found.p is not None and all(each.differing is not None for each in seeded):
        found = found.with_p(max(found.p, sign_floor(sum(each.differing or 0 for each in differences))))
    return found.allowing(unseen)


def sign_floor(differing: float) -> float:
    """The least p-value that a sign test can give, when so many items or clusters differ."""
    return float(0.5 ** max(differing - 1, 0))
