"""The answer of `toprung complexity` as a Report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from toprung.datasets.imageset import Images
from toprung.datasets.pictures import as_pillow, base64_png
from toprung.difficulty.profile import RULE
from toprung.phrases import counted
from toprung.render.charts import forest
from toprung.render.numbers import Format, bounds, decimals, share, with_interval
from toprung.render.report import (
    Block,
    Bullets,
    Chart,
    Column,
    Gallery,
    PageOnly,
    Report,
    Section,
    Spec,
    Table,
    Text,
    Tile,
)
from toprung.stats.interval import Interval

if TYPE_CHECKING:
    from toprung.difficulty.complexity import Complexity, ConfusedPair, MeasuredDataset

_MOST_PAIRS_NAMED = 3
_DATASETS_IN_A_TABLE = 3
_NEAR_GUESSING = 0.85  # at the lower end of the interval
_LARGEST_EXAMPLE = (128, 128)
_LIMITS = (
    "Only training images were measured. Every measure looks at raw pixels, so a task that is easy for a "
    "convolutional network, such as finding a shape wherever it lies, can still score as hard."
)


@dataclass(frozen=True)
class _MeasureLabel:
    title: str
    format: Format
    meaning: str


_MEASURES = {
    "nearest_neighbour_error": _MeasureLabel(
        "Nearest-neighbour error", share, "How often the most similar other image is of another class."
    ),
    "linear_probe_error": _MeasureLabel(
        "Linear-probe error",
        share,
        "How often logistic regression is wrong about an image that it never saw.",
    ),
    "balanced_nearest_neighbour_error": _MeasureLabel(
        "Balanced neighbour error", share, "Nearest-neighbour error with every class counting equally."
    ),
    "balanced_linear_probe_error": _MeasureLabel(
        "Balanced probe error", share, "Linear-probe error with every class counting equally."
    ),
    "intrinsic_dimension": _MeasureLabel(
        "Intrinsic dimension",
        decimals(1),
        "In how many directions the images vary locally. Higher is harder.",
    ),
    "fisher_ratio": _MeasureLabel(
        "Fisher ratio", decimals(2), "How well the best single pixel separates the classes. Lower is harder."
    ),
    "cumulative_spectral_gradient": _MeasureLabel(
        "Spectral gradient",
        decimals(2),
        "How much the classes overlap. Higher is harder, and it grows with the number of classes.",
    ),
    "image_entropy": _MeasureLabel(
        "Image entropy (bits)", decimals(2), "How varied the grey levels of one image are, from 0 to 8."
    ),
    "class_balance": _MeasureLabel(
        "Class balance",
        decimals(3),
        "1 where all classes are equally large, and towards 0 as one takes over.",
    ),
}


def complexity_report(result: "Complexity") -> Report:
    ranked = [result[name] for name in result.order]
    # Where the classes are about equally large, the balanced errors would only repeat the plain ones.
    imbalanced = any((each.measures["class_balance"] or 0) < 0.99 for each in ranked)
    labels = {key: label for key, label in _MEASURES.items() if imbalanced or not key.startswith("balanced_")}
    meanings = [Text(f"{label.title}: {label.meaning}", minor=True) for label in labels.values()]
    blocks: list[Block] = [
        _difficulty_chart(ranked),
        _difficulty_table(ranked),
        *(_measures_table(ranked, labels, start) for start in range(0, len(ranked), _DATASETS_IN_A_TABLE)),
        _measures_chart(ranked, labels) if len(ranked) > 1 else None,
        _pairs_table(ranked),
        *map(_pairs_gallery, ranked),
        Section("Notes", [Bullets(_notes(ranked))]),
        PageOnly([Section("How to read this", [Text(_LIMITS, minor=True), Bullets(meanings)])]),
    ]
    title = f"How hard is {ranked[0].name}?" if len(ranked) == 1 else "Dataset complexity"
    return Report(title, headline(result), blocks, [text for each in ranked for text in each.warnings])


def headline(result: "Complexity") -> str:
    if len(result.datasets) == 1:
        difficulty = with_interval(_difficulty(result[0]), decimals(2), named=True)
        return f"{result[0].name} has a difficulty of {difficulty}, where 0 is solved and 1 is guesswork."
    order = "From easy to hard: " + ", ".join(
        f"{name} ({result[name].difficulty:.2f})" for name in result.order
    )
    if not result.unsettled:
        return f"{order}."
    pairs = [f"between {one} and {other}" for one, other in result.unsettled[:_MOST_PAIRS_NAMED]]
    if (rest := len(result.unsettled) - _MOST_PAIRS_NAMED) > 0:
        pairs.append(f"for {counted(rest, 'more pair')}")
    return f"{order}; but the order is uncertain {', and '.join(pairs)}, since their intervals overlap."


def _notes(ranked: Sequence["MeasuredDataset"]) -> list[str]:
    notes = [f"{each.name}: {note}" for each in ranked for note in each.notes]
    if near_guessing := [each.name for each in ranked if _difficulty(each).low >= _NEAR_GUESSING]:
        notes.append(
            f"{', '.join(near_guessing)}: Raw pixels tell next to nothing about the classes. "
            "A network may still learn them, but check that the labels line up with the images."
        )
    return notes


def _difficulty(dataset: "MeasuredDataset") -> Interval:
    return Interval(dataset.difficulty, *dataset.intervals["difficulty"])


def _difficulty_table(ranked: Sequence["MeasuredDataset"]) -> Table:
    columns = [
        Column("Dataset"),
        Column("Difficulty", decimals(3)),
        Column("95% interval", str),
        *(Column(header, decimals(0)) for header in ("Classes", "Images", "Scored")),
        Column("Size", str),
    ]
    rows = [
        (
            *(each.name, each.difficulty, bounds(_difficulty(each), decimals(3))),
            *(
                len(each.classes),
                each.measured_items,
                each.query_items,
                "{1}x{0}x{2}".format(*each.image_shape),
            ),
        )
        for each in ranked
    ]
    note = f"{RULE} Scored: how many of the images were classified."
    return Table("difficulty", "Difficulty", columns, rows, note, terminal_rows=len(rows))


def _difficulty_chart(ranked: Sequence["MeasuredDataset"]) -> Chart:
    rows = [(each.name, _difficulty(each), "") for each in ranked]
    panel = forest(rows, "Difficulty: 0 is solved, 1 is guesswork", "~f", scale={"domain": [0, 1]})
    if len(ranked) == 1:
        return Chart("difficulty", "From solved to guesswork", "The line is the 95% interval.", [panel])
    caption = "Lines are 95% intervals. Where two overlap, the order of those datasets is uncertain."
    return Chart("difficulty", "From easy to hard", caption, [panel])


def _measure(dataset: "MeasuredDataset", key: str) -> Interval | None:
    value = dataset.measures[key]
    return None if value is None else Interval(value, *dataset.intervals[key])


def _measures_table(
    ranked: Sequence["MeasuredDataset"], labels: dict[str, _MeasureLabel], start: int
) -> Table:
    """A column for each of a few datasets from `start` on, since a table of all would be too wide."""
    datasets = ranked[start : start + _DATASETS_IN_A_TABLE]

    def cell(dataset: "MeasuredDataset", key: str) -> str | None:
        found = _measure(dataset, key)
        return None if found is None else with_interval(found, labels[key].format)

    return Table(
        f"measures-{start}",
        "Measures, continued" if start else "Measures, with 95% intervals",
        [Column("Measure"), *(Column(each.name, str) for each in datasets)],
        [[label.title, *(cell(each, key) for each in datasets)] for key, label in labels.items()],
    )


def _measures_chart(ranked: Sequence["MeasuredDataset"], labels: dict[str, _MeasureLabel]) -> Chart:
    panels: list[Spec] = []
    for key, label in labels.items():
        if rows := [(each.name, found, "") for each in ranked if (found := _measure(each, key))]:
            axis = "~%" if label.format is share else ",~f"
            panels.append(forest(rows, None, axis, scale={"zero": True}) | {"title": label.title})
    caption = "Difficulty is computed from the errors alone. The other measures may give another order."
    return Chart("measures", "Each measure, with the easiest dataset on top", caption, panels, columns=2)


def _rate(pair: "ConfusedPair") -> str:
    return with_interval(Interval(pair.rate, pair.low, pair.high))


def _pairs_table(ranked: Sequence["MeasuredDataset"]) -> Table:
    rows = [
        [each.name, " / ".join(pair.classes), _rate(pair)]
        for each in ranked
        for pair in each.confused_pairs[:_MOST_PAIRS_NAMED]
    ]
    columns = [Column("Dataset"), Column("Classes"), Column("Confused", str)]
    note = "Confused: how often a near neighbour of an image of one class is of the other (95% interval)."
    return Table("pairs", "Most confused classes", columns, rows, note, terminal_rows=len(rows))


def _pairs_gallery(dataset: "MeasuredDataset") -> Gallery:
    tiles = [
        Tile([_png(image) for image in pair.examples], f"{' / '.join(pair.classes)}: {_rate(pair)}")
        for pair in dataset.confused_pairs
    ]
    caption = "The two most similar images of each pair. If they look the same, one label may be wrong."
    return Gallery(f"Confused classes in {dataset.name}", tiles, caption)


def _png(image: Images) -> str:
    picture = as_pillow(image)
    picture.thumbnail(_LARGEST_EXAMPLE)
    return base64_png(picture)
