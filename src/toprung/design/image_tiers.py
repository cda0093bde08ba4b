"""Tiers of a dataset's training images, from probes. The test split is never looked at."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from toprung.datasets import grading
from toprung.datasets.imageset import Labels
from toprung.datasets.locate import Dataset
from toprung.design import graded, suspects
from toprung.design.graded import Example, GradedItem, Grading, Tier, TierTrial
from toprung.design.trial import Contrast, Positions
from toprung.errors import InputError
from toprung.evaluation.result import Suspect
from toprung.scores.model import ItemId
from toprung.stats.interval import Interval
from toprung.stats.items import Doubts
from toprung.stats.proportions import Floats, wilson

MOST_IMAGES = 2_000_000
MOST_CLASSES = 10_000
_SLIPS = 0.05  # the share of labels that is taken to be wrong, before the probes are heard
_FEWEST_OF_A_CLASS = 10  # below this, it is the probes that are in doubt
_EXAMPLES = 24


def check_size(dataset: Dataset, count: int) -> None:
    train = dataset.data.splits["train"]
    for found, most, unit in (
        (len(train), MOST_IMAGES, "training images"),
        (len(dataset.data.classes), MOST_CLASSES, "classes"),
    ):
        if found > most:
            raise InputError(
                f"{dataset.name} has {found:,} {unit}, past the limit of {most:,}. Give a part of it."
            )
    if count > len(train):
        raise InputError(
            f"--tiers is {count}, but {dataset.name} has only {len(train)} training images. Give fewer."
        )


def grade_images(dataset: Dataset, ids: Sequence[ItemId], count: int) -> Grading:
    train, classes = dataset.data.splits["train"], dataset.data.classes
    labels = np.asarray(train.labels)
    opinions = grading.graders(train.images, labels, train.groups)
    difficulty = grading.difficulty_from(opinions)
    solved = np.mean([each.guess == labels for each in opinions], axis=0)
    doubts = _suspects(1 - difficulty, labels, train.groups)
    members = graded.cut(difficulty, doubts.positions, count)
    if members is None:
        raise InputError(graded.too_many_tiers(dataset.name, count, difficulty, doubts.positions))
    right = grading.examiner(train.images, labels, train.groups).guess == labels
    tiers = tuple(
        Tier(
            graded.tier_name(place),
            tuple(ids[at] for at in items.tolist()),
            float(difficulty[items[0]]),
            float(difficulty[items[-1]]),
            float(solved[items].mean()),
            None,
            TierTrial(len(items), _examined(right, items, place)),
            None,
        )
        for place, items in enumerate(members)
    )
    names, given = graded.tier_names(members, len(labels)), labels.tolist()
    surest = np.argmax([each.confidence for each in opinions], axis=0)
    guess = np.choose(surest, [each.guess for each in opinions])
    return Grading(
        name=dataset.name,
        graded_by="probes",
        tiers=tiers,
        suspected_label_errors=tuple(
            Suspect(ids[at], strength, float(solved[at]), classes[given[at]], classes[guess[at]])
            for at, strength in zip(doubts.positions.tolist(), doubts.strength.tolist(), strict=True)
        ),
        estimates=tuple(
            GradedItem(item, name, level, None, None, share, classes[label])
            for item, name, level, share, label in zip(
                ids, names, difficulty.tolist(), solved.tolist(), given, strict=True
            )
        ),
        abilities={},
        held_out=None,
        untested=None,
        notes=graded.unevenness_note(members),
        warnings=dataset.warnings,
        examples=tuple(_examples(dataset, members, doubts.positions, guess)),
    )


def _suspects(probability: Floats, labels: Labels, groups: Labels | None) -> Doubts:
    """Images whose label is more likely a slip than true, were slips spread evenly over the other classes."""
    objects = labels if groups is None else np.unique(np.column_stack([labels, groups]), axis=0)[:, 0]
    counts = np.bincount(objects)
    slipped = _SLIPS * (1 - probability) / (np.count_nonzero(counts) - 1)
    chance = slipped / (slipped + (1 - _SLIPS) * probability)
    is_doubted = (chance > 0.5) & (counts[labels] >= _FEWEST_OF_A_CLASS)
    return suspects.worst_of(suspects.ranked(chance * is_doubted), len(labels))


def _examined(right: NDArray[np.bool_], items: Positions, seed: int) -> Contrast:
    """The examiner's accuracy on a tier and on as many random images. Their gap has Newcombe's interval."""
    random = np.random.RandomState(seed).permutation(len(right))[: len(items)]
    one, other = (
        Interval(share, *map(float, wilson(share, len(items))))
        for share in (float(right[items].mean()), float(right[random].mean()))
    )
    gap = one.value - other.value
    below = float(np.hypot(one.value - one.low, other.high - other.value))
    above = float(np.hypot(one.high - one.value, other.value - other.low))
    return Contrast(one, other, Interval(gap, gap - below, gap + above), None)


def _examples(
    dataset: Dataset, members: list[Positions], doubted: Positions, guess: Labels
) -> Iterator[Example]:
    """Evenly spaced through each tier, so that none is picked for its looks. Then the worst suspects."""
    train, classes = dataset.data.splits["train"], dataset.data.classes
    for place, items in enumerate(members):
        for at in items[np.unique(np.linspace(0, len(items) - 1, _EXAMPLES).round().astype(int))]:
            yield Example(graded.tier_name(place), classes[train.labels[at]], np.array(train.images[at]))
    for at in doubted[:_EXAMPLES]:
        caption = f"{classes[train.labels[at]]} or {classes[guess[at]]}?"
        yield Example(graded.SUSPECT, caption, np.array(train.images[at]))
