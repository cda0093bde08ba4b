"""Items in tiers, whether models' results or probes graded them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from toprung.datasets.imageset import Images
from toprung.design.trial import Contrast, Positions, Trial
from toprung.evaluation.result import Benchmark, Suspect, Verdict
from toprung.scores.model import ItemId
from toprung.stats.cuts import even_bands
from toprung.stats.proportions import Floats

MOST_TIERS = 20
SUSPECT = "suspect"  # stands for the tier of an item that was set apart


@dataclass(frozen=True)
class GradedItem:
    item: ItemId
    tier: str
    difficulty: float
    difficulty_error: float | None  # its standard error
    discrimination: float | None
    solved_by: float  # the mean score of the models, or of the probes
    label: ItemId | None


@dataclass(frozen=True)
class TierTrial:
    """The tier as those who had no say found it."""

    size: int  # the mean over the splits
    score: Contrast | None
    kept: Contrast | None = None
    verdict: Verdict | None = None  # the commonest over the splits
    verdict_share: float | None = None
    random_verdict: Verdict | None = None


@dataclass(frozen=True)
class Tier:
    name: str
    items: tuple[ItemId, ...] = field(repr=False)  # easiest first
    least_difficulty: float
    most_difficulty: float
    score: float  # the mean of the models or probes that graded it
    verdict: Verdict | None  # None for images, which no models were compared on
    held_out: TierTrial | None
    saturation: Benchmark | None = field(repr=False)


@dataclass(frozen=True)
class Example:
    tier: str
    caption: str
    image: Images


@dataclass(frozen=True, kw_only=True)
class Grading:
    name: str
    graded_by: str  # "models" or "probes"
    tiers: tuple[Tier, ...]  # easiest first
    suspected_label_errors: tuple[Suspect, ...] = field(repr=False)  # worst first, and in no tier
    estimates: tuple[GradedItem, ...] = field(repr=False)  # of every item, in the input's order
    abilities: dict[str, float] = field(repr=False)  # by model, best first
    held_out: Trial | None
    untested: str | None  # why there is no held-out result
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    examples: tuple[Example, ...] = field(default=(), repr=False, compare=False)


def tier_name(place: int) -> str:
    return f"tier-{place + 1}"


def cut(difficulty: Floats, suspects: Positions, count: int) -> list[Positions] | None:
    """Each tier's items, easiest first. None where the items have too few distinct difficulties."""
    order = np.argsort(difficulty, kind="stable")
    order = order[~np.isin(order, suspects)]
    bands = even_bands(difficulty[order], count)
    return None if bands is None else [order[bands == band] for band in range(count)]


def tier_names(members: list[Positions], items: int) -> NDArray[np.object_]:
    names = np.full(items, SUSPECT, dtype=object)
    for place, positions in enumerate(members):
        names[positions] = tier_name(place)
    return names


def too_many_tiers(name: str, count: int, difficulty: Floats, suspects: Positions) -> str:
    levels = len(np.unique(np.delete(difficulty, suspects)))
    if levels < 2:
        return f"The items of {name} are all equally hard, so they make no tiers. Add items or models."
    return (
        f"--tiers is {count}, but the items of {name} have only {levels} distinct difficulties, and equal "
        f"items share a tier. Give {levels} or fewer."
    )


def unevenness_note(members: list[Positions]) -> tuple[str, ...]:
    sizes = [len(positions) for positions in members]
    if max(sizes) <= 1.25 * min(sizes) + 1:
        return ()
    return ("The tiers differ in size because items that are equally hard share a tier.",)
