"""The rows of `compare`'s result. Their fields are the keys of its JSON."""

from dataclasses import dataclass, field
from typing import Literal

from toprung.scores.types import ItemId
from toprung.stats.interval import Interval

Verdict = Literal["better", "worse", "negligible", "inconclusive"]
NO_SIZE = "Without the test size, only the seeds' noise is counted, so intervals are too narrow. Give --n."


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A model's score minus the baseline's. None stands for what cannot be known."""

    difference: float | None
    low: float | None  # of the 95% interval, which is not corrected for other comparisons
    high: float | None
    p: float | None
    p_adjusted: float | None  # by Holm's method

    @property
    def interval(self) -> Interval:
        return Interval.of(float("nan") if self.difference is None else self.difference, self.low, self.high)


@dataclass(frozen=True, kw_only=True)
class Category(Estimate):
    """On the items of one category. `p_adjusted` allows for the categories of that comparison."""

    category: str
    items: int


@dataclass(frozen=True)
class ChangedItem:
    item: ItemId
    baseline_score: float
    score: float
    text: str | None


@dataclass(frozen=True, kw_only=True)
class Compared(Estimate):
    """One model against the baseline, on one benchmark."""

    model: str
    benchmark: str
    verdict: Verdict
    reason: str
    score: float
    baseline_score: float
    bounded: bool  # false for ratings and perplexities, which keep their own units
    lower_is_better: bool
    test: str | None
    items: int | None
    clusters: int | None
    seeds: int | None  # of the one that has fewer
    # For an inconclusive result, the total that would settle it. None if no number would.
    seeds_needed: int | None
    items_needed: int | None
    # The items on which the model scores higher, or lower, the largest change first. None for totals.
    gained: tuple[ItemId, ...] | None = field(default=None, repr=False)
    lost: tuple[ItemId, ...] | None = field(default=None, repr=False)
    gained_texts: tuple[str, ...] | None = field(default=None, repr=False)
    lost_texts: tuple[str, ...] | None = field(default=None, repr=False)
    categories: tuple[Category, ...] | None = field(default=None, repr=False)
    _examples: tuple[ChangedItem, ...] = field(default=(), repr=False)  # the first of `lost` and `gained`

    @property
    def omits_items(self) -> bool:
        """Whether it was tested over seeds alone, for want of the size of the test set."""
        return self.bounded and self.p is not None and self.items is None

    @property
    def gain(self) -> float:
        """The difference, signed so that above 0 is better."""
        return -self.interval.value if self.lower_is_better else self.interval.value


@dataclass(frozen=True, kw_only=True)
class Overall(Estimate):
    """The mean of one model's differences over `benchmarks`, which weigh alike."""

    model: str
    verdict: Verdict
    benchmarks: tuple[str, ...]
    left_out: dict[str, str]  # why, by benchmark
