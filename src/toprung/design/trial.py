"""Choose with half of the models, judge with the other half, and set that beside a random choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from toprung.evaluation.evidence import pair_tests
from toprung.phrases import counted
from toprung.scores.model import Responses
from toprung.stats.interval import Interval
from toprung.stats.proportions import ALPHA, critical_t

Positions = NDArray[np.intp]
Outcome = Literal["better", "worse", "inconclusive"]

FEWEST_FAMILIES = 6  # three to choose, and three pairs to judge
MOST_CHOOSERS = 1_000  # time and memory grow with the number of pairs
MOST_JUDGES = 300
_FEWEST_SPLITS, _MOST_SPLITS = 5, 20
_WORK = 100_000_000  # models x items x splits


@dataclass(frozen=True)
class Contrast:
    """One measure on models that had no say, for the chosen items and for as many random ones."""

    chosen: Interval
    random: Interval
    difference: Interval  # chosen less random
    outcome: Outcome | None  # None where neither more nor less is better


@dataclass(frozen=True)
class Trial:
    """How the models were divided. The counts are means over the splits."""

    splits: int
    choosers: int
    judges: int
    families: int
    test: str

    @classmethod
    def of(cls, source: Responses, splits: "Sequence[Halves]") -> "Trial":
        choosers, judges = np.mean([(len(each.choosers), len(each.judges)) for each in splits], axis=0)
        test = pair_tests(source.of_models(splits[0].judges[:2]))[0]
        return cls(len(splits), round(choosers), round(judges), count_families(source), test)


@dataclass(frozen=True)
class Halves:
    choosers: Positions
    judges: Positions
    seed: int

    def random_items(self, items: int, size: int) -> Positions:
        return np.sort(np.random.RandomState([self.seed, size]).permutation(items)[:size])


def by_name(source: Responses) -> Responses:
    """With the models in one fixed order, so that the order of the input's rows changes nothing."""
    return source.of_models(np.array(sorted(range(len(source.models)), key=source.models.__getitem__)))


def _family_numbers(source: Responses) -> Positions:
    families = source.families or (None,) * len(source.models)
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(families)])


def count_families(source: Responses) -> int:
    """A model that has no family is one."""
    return int(_family_numbers(source).max()) + 1


def too_few(source: Responses) -> str | None:
    """Why there can be no trial, as a sentence."""
    families, models = count_families(source), len(source.models)
    if families >= FEWEST_FAMILIES:
        return None
    if families < models:
        found, unit = f"{families} {'family' if families == 1 else 'families'} of models", "families"
    else:
        found, unit = counted(models, "model"), "models"
    return (
        f"With {found}, there are too few to choose with some and judge with others, so nothing here is "
        f"tested on unseen models: that needs at least {FEWEST_FAMILIES} {unit}."
    )


def independence_note(source: Responses) -> tuple[str, ...]:
    if source.families is not None or too_few(source):
        return ()
    return (
        "Every model was taken as independent. If some are checkpoints or seeds of one model, give --family, "
        "or the held-out figures will flatter.",
    )


def halves(source: Responses) -> Iterator[Halves]:
    """Seeded splits that keep each family on one side. A large table gets fewer of them."""
    family = _family_numbers(source)
    families, (models, items) = int(family.max()) + 1, source.values.shape
    splits = np.clip(_WORK // (models * max(items, 20 * models)), _FEWEST_SPLITS, _MOST_SPLITS)
    for seed in range(splits):
        random = np.random.RandomState(seed)  # numpy promises that this stream never changes
        chooses = np.isin(family, random.permutation(families)[: families // 2])
        yield _divided(chooses, random, seed)


def weaker_and_stronger(source: Responses) -> Halves:
    """The families whose best model is weaker choose for the rest, as today's models do for next year's."""
    family = _family_numbers(source)
    best = np.zeros(family.max() + 1)
    np.maximum.at(best, family, source.scores)
    chooses = np.isin(family, np.argsort(best, kind="stable")[: len(best) // 2])
    return _divided(chooses, np.random.RandomState(0), 0)


def _divided(chooses: NDArray[np.bool_], random: np.random.RandomState, seed: int) -> Halves:
    judges = np.sort(random.permutation(np.flatnonzero(~chooses))[:MOST_JUDGES])
    return Halves(np.flatnonzero(chooses), judges, seed)


@dataclass(frozen=True)
class Pairs:
    """For each pair of models: which scores higher (1, -1 or 0), and whether significantly."""

    order: NDArray[np.float64]
    apart: NDArray[np.bool_]

    @classmethod
    def of(cls, source: Responses) -> "Pairs":
        first, second = np.triu_indices(len(source.models), 1)
        scores = source.scores
        return cls(
            np.sign((scores[first] - scores[second]).round(12)), pair_tests(source)[1][first, second] <= ALPHA
        )

    def kept_by(self, part: "Pairs") -> float:
        """Of the pairs that are apart here, the share that `part` sets apart the same way."""
        return _share((part.apart & (part.order == self.order))[self.apart])

    def reversed_by(self, part: "Pairs") -> float:
        """Of all pairs, the share that `part` sets apart the other way round."""
        return _share(part.apart & (part.order * self.order < 0))

    def split_by(self, part: "Pairs") -> float:
        """Of the pairs that are tied here, the share that `part` sets apart."""
        return _share(part.apart[~self.apart])


def _share(flags: NDArray[np.bool_]) -> float:
    return float(flags.mean()) if len(flags) else np.nan


def contrast(results: Sequence[tuple[float, float]], better: Literal[1, -1] | None) -> Contrast | None:
    """From each split's (chosen, random) result. None where too few splits have one.

    Two or three that agree by luck would give an interval of no width.
    """
    table = np.array(results, dtype=np.float64).reshape(-1, 2)
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < max(2, len(results) / 4):
        return None
    gap = _over_splits(table[:, 0] - table[:, 1], lowest=-1.0)
    outcome: Outcome | None = None
    if better is not None:
        is_clear = gap.low > 1e-12 or gap.high < -1e-12
        outcome = "inconclusive" if not is_clear else "better" if gap.value * better > 0 else "worse"
    return Contrast(_over_splits(table[:, 0]), _over_splits(table[:, 1]), gap, outcome)


def _over_splits(results: NDArray[np.float64], lowest: float = 0.0) -> Interval:
    """The splits share models, so more of them barely narrow the interval.

    Nadeau and Bengio's (2003) correction: the variance of the mean is not s^2 / splits but
    s^2 (1 / splits + judges / choosers), and the two halves are equal.
    """
    splits, mean = len(results), float(results.mean())
    half = float(critical_t(splits - 1) * results.std(ddof=1) * (1 / splits + 1) ** 0.5)
    return Interval(mean, max(lowest, mean - half), min(1.0, mean + half))
