"""The complexity of some datasets as sentences and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.console import Console

from toprung.difficulty.comparison import Comparison, Measured, easiest_first
from toprung.difficulty.difficulty import RULE
from toprung.render.tables import Column, Table, decimals, share
from toprung.render.terminal import print_line, print_table

_MOST_PAIRS_NAMED = 3
_DATASETS_IN_A_TABLE = 3
_NEAR_GUESSING = 0.85  # at the lower end of the interval


@dataclass(frozen=True)
class Wording:
    title: str
    spell: Callable[[float], str]
    meaning: str


MEASURES = {
    "nearest_neighbour_error": Wording(
        "Nearest-neighbour error", share, "How often the most similar other image is of another class."
    ),
    "linear_probe_error": Wording(
        "Linear-probe error",
        share,
        "How often logistic regression is wrong about an image that it never saw.",
    ),
    "balanced_nearest_neighbour_error": Wording(
        "Balanced neighbour error", share, "Nearest-neighbour error with every class counting equally."
    ),
    "balanced_linear_probe_error": Wording(
        "Balanced probe error", share, "Linear-probe error with every class counting equally."
    ),
    "intrinsic_dimension": Wording(
        "Intrinsic dimension",
        decimals(1),
        "In how many directions the images vary locally. Higher is harder.",
    ),
    "fisher_ratio": Wording(
        "Fisher ratio", decimals(2), "How well the best single pixel separates the classes. Lower is harder."
    ),
    "cumulative_spectral_gradient": Wording(
        "Spectral gradient",
        decimals(2),
        "How entangled the classes are among neighbours. Higher is harder; it grows with the class count.",
    ),
    "image_entropy": Wording(
        "Image entropy (bits)", decimals(2), "How varied the grey levels of one image are, from 0 to 8."
    ),
    "class_balance": Wording(
        "Class balance",
        decimals(3),
        "1 where all classes are equally large, and towards 0 as one takes over.",
    ),
}


def shown_measures(comparison: Comparison) -> dict[str, Wording]:
    """The balanced errors would only repeat the plain ones where the classes are about equally large."""
    lopsided = any((each.measures["class_balance"] or 0) < 0.99 for each in comparison.datasets)
    return {key: wording for key, wording in MEASURES.items() if lopsided or not key.startswith("balanced_")}


def with_interval(value: float, low: float, high: float, spell: Callable[[float], str] = share) -> str:
    return (
        spell(value)
        if low == high
        else f"{spell(value)} ({spell(low).rstrip('%')}-{spell(high).rstrip('%')})"
    )


def headline(comparison: Comparison) -> str:
    ranked = easiest_first(comparison.datasets)
    if len(ranked) == 1:
        low, high = ranked[0].intervals["difficulty"]
        return (
            f"{ranked[0].name} has a difficulty of {ranked[0].difficulty:.2f} (95% interval {low:.2f} to "
            f"{high:.2f}), where 0 is solved and 1 is guesswork."
        )
    order = "From easy to hard: " + ", ".join(f"{each.name} ({each.difficulty:.2f})" for each in ranked)
    if not comparison.unsettled:
        return f"{order}."
    pairs = ", nor between ".join(" and ".join(pair) for pair in comparison.unsettled[:_MOST_PAIRS_NAMED])
    if (rest := len(comparison.unsettled) - _MOST_PAIRS_NAMED) > 0:
        pairs += f", nor for {rest} more"
    return f"{order}; but the order is not settled between {pairs}, whose intervals overlap."


def notes(comparison: Comparison) -> list[str]:
    ranked = easiest_first(comparison.datasets)
    lines = [f"{each.name}: {note}" for each in ranked for note in each.notes]
    if beyond := [each.name for each in ranked if each.intervals["difficulty"][0] >= _NEAR_GUESSING]:
        lines.append(
            f"{', '.join(beyond)}: Raw pixels tell next to nothing about the classes. "
            "A network may still learn them, but check that the labels line up with the images."
        )
    return lines


def difficulty_table(comparison: Comparison) -> Table:
    count = decimals(0)
    columns = [
        Column("Dataset"),
        Column("Difficulty", decimals(3)),
        Column("95% interval", lambda ends: "{:.3f}-{:.3f}".format(*ends)),
        Column("Classes", count),
        Column("Images", count),
        Column("Scored", count),
        Column("Size", lambda shape: "{1}x{0}x{2}".format(*shape)),
    ]
    rows = [
        [
            each.name,
            each.difficulty,
            each.intervals["difficulty"],
            len(each.classes),
            each.measured_items,
            each.query_items,
            each.image_shape,
        ]
        for each in easiest_first(comparison.datasets)
    ]
    return Table("difficulty", "Difficulty", columns, rows, RULE)


def measures_tables(comparison: Comparison) -> list[Table]:
    """A column for each dataset, in several tables where one would be too wide."""
    ranked, shown = easiest_first(comparison.datasets), shown_measures(comparison)
    return [
        _measures_table(ranked[start : start + _DATASETS_IN_A_TABLE], shown, start)
        for start in range(0, len(ranked), _DATASETS_IN_A_TABLE)
    ]


def _measures_table(datasets: Sequence[Measured], shown: dict[str, Wording], start: int) -> Table:
    def cell(dataset: Measured, key: str) -> str | None:
        value = dataset.measures[key]
        return None if value is None else with_interval(value, *dataset.intervals[key], shown[key].spell)

    return Table(
        f"measures-{start}",
        "Measures, continued" if start else "Measures, with 95% intervals",
        [Column("Measure"), *(Column(each.name, str) for each in datasets)],
        [[wording.title, *(cell(each, key) for each in datasets)] for key, wording in shown.items()],
    )


def pairs_table(comparison: Comparison) -> Table:
    rows = [
        [each.name, " / ".join(pair.classes), with_interval(pair.rate, pair.low, pair.high)]
        for each in easiest_first(comparison.datasets)
        for pair in each.confused_pairs[:_MOST_PAIRS_NAMED]
    ]
    note = "Of the images nearest to those of the two classes, the share that is of the other class."
    columns = [Column("Dataset"), Column("Classes"), Column("Confused", str)]
    return Table("pairs", "Most confused classes", columns, rows, note)


def print_comparison(console: Console, comparison: Comparison) -> None:
    print_line(console, headline(comparison), "bold")
    for table in (difficulty_table(comparison), *measures_tables(comparison), pairs_table(comparison)):
        if table.rows:
            print_table(console, table)
    if lines := notes(comparison):
        console.print()
    for line in lines:
        print_line(console, line)
