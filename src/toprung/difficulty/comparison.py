"""Several measured datasets, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from toprung.datasets.imageset import Images
from toprung.datasets.locate import Dataset
from toprung.difficulty.difficulty import RULE
from toprung.difficulty.saved import profile_of
from toprung.errors import InputError
from toprung.files.strict_json import plain_data
from toprung.stats.interval import Interval

Bounds = tuple[float, float]


@dataclass(frozen=True)
class ConfusedPair:
    classes: tuple[str, str]
    rate: float  # of the two classes' near neighbours, the share that is of the other class
    low: float
    high: float
    examples: tuple[Images, Images] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Measured:
    """One dataset. Its fields are the keys of its JSON."""

    name: str
    classes: tuple[str, ...]
    train_items: int
    test_items: int
    difficulty: float
    measures: dict[str, float | None]
    intervals: dict[str, Bounds]  # of the difficulty, and of each measure that has a value
    intrinsic_dimension_by_k: dict[int, float | None]
    confused_pairs: tuple[ConfusedPair, ...]
    measured_items: int
    query_items: int
    duplicate_items: int
    image_shape: tuple[int, ...]  # as measured: height, width, channels
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    datasets: tuple[Measured, ...]  # as given
    unsettled: tuple[tuple[str, str], ...]  # pairs whose intervals of difficulty overlap

    @property
    def order(self) -> list[str]:
        """The names, easiest first. Equals stay as given."""
        return [each.name for each in easiest_first(self.datasets)]

    def to_json(self) -> dict[str, Any]:
        """The document that `toprung complexity --json` prints."""
        datasets = [
            vars(each)
            | {
                "intrinsic_dimension_by_k": {
                    str(k): value for k, value in each.intrinsic_dimension_by_k.items()
                },
                "confused_pairs": [
                    {"classes": pair.classes, "rate": pair.rate, "low": pair.low, "high": pair.high}
                    for pair in each.confused_pairs
                ],
            }
            for each in self.datasets
        ]
        return dict(
            plain_data({"order": self.order, "unsettled": self.unsettled, "rule": RULE, "datasets": datasets})
        )


def easiest_first(datasets: Sequence[Measured]) -> list[Measured]:
    return sorted(datasets, key=lambda each: each.difficulty)


def compare(datasets: Sequence[Measured]) -> Comparison:
    ranked = {
        each.name: Interval(each.difficulty, *each.intervals["difficulty"])
        for each in easiest_first(datasets)
    }
    unsettled = [pair for pair in combinations(ranked, 2) if ranked[pair[0]].overlaps(ranked[pair[1]])]
    return Comparison(tuple(datasets), tuple(unsettled))


def measure_dataset(dataset: Dataset) -> Measured:
    data, train = dataset.data, dataset.data.splits["train"]
    try:
        profile = profile_of(data)
    except InputError as error:
        raise InputError(f"Cannot measure {dataset.name}. {error}") from error
    estimates = {"difficulty": profile.difficulty} | profile.measures
    notes = profile.notes
    if (height := dataset.native_size[0]) * (width := dataset.native_size[1]) > train.images[0, ..., 0].size:
        read = "{1} x {0}".format(*train.images.shape[1:3])
        notes = (
            f"Its images, typically {width} x {height}, were shrunk to {read} as they were read.",
            *notes,
        )
    return Measured(
        name=dataset.name,
        classes=data.classes,
        train_items=len(train),
        test_items=len(data.splits["test"]),
        difficulty=profile.difficulty.value,
        measures={key: each.value if each else None for key, each in profile.measures.items()},
        intervals={key: (each.low, each.high) for key, each in estimates.items() if each},
        intrinsic_dimension_by_k=profile.dimension_by_k,
        confused_pairs=tuple(
            ConfusedPair(
                (data.classes[pair.classes[0]], data.classes[pair.classes[1]]),
                pair.rate.value,
                pair.rate.low,
                pair.rate.high,
                (train.images[pair.example_rows[0]].copy(), train.images[pair.example_rows[1]].copy()),
            )
            for pair in profile.pairs
        ),
        measured_items=profile.pool_items,
        query_items=profile.query_items,
        duplicate_items=profile.copies,
        image_shape=profile.image_shape,
        notes=notes,
        warnings=dataset.warnings,
    )
