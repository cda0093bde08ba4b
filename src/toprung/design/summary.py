"""What is said of tiers or of a subset, once, for both the terminal and the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toprung.datasets.pictures import as_pillow, base64_png
from toprung.design.graded import Example
from toprung.design.trial import Contrast, Trial
from toprung.render.figures import PALETTE, Figure, Spec
from toprung.render.tables import Table
from toprung.render.terminal import open_console, print_line, print_notes, print_table, print_warnings
from toprung.stats.interval import Interval


@dataclass(frozen=True)
class Gallery:
    title: str
    caption: str
    examples: Sequence[Example]


@dataclass(frozen=True)
class Summary:
    title: str
    headline: str
    lines: Sequence[str]
    tables: Sequence[Table]
    notes: Sequence[str]
    warnings: Sequence[str]
    # Only on the page.
    figures: Callable[[], Sequence[Figure]] = tuple
    galleries: Sequence[Gallery] = ()
    long_tables: Sequence[Table] = ()

    def print(self, *, stderr: bool) -> None:
        console = open_console(stderr=stderr)
        print_line(console, self.headline, "bold")
        for line in self.lines:
            print_line(console, line)
        for table in self.tables:
            print_table(console, table)
        print_notes(console, self.notes)
        print_warnings(self.warnings)

    def page(self) -> str:
        from toprung.render.page import render_page

        return render_page(
            "items.html", title=self.title, summary=self, png=lambda image: base64_png(as_pillow(image))
        )


def spell(interval: Interval, places: int = 1, unit: str = "%") -> str:
    value, low, high = (f"{100 * end:z.{places}f}" for end in vars(interval).values())
    return f"{value}{unit} ({low} to {high})"


def gap_remark(kept: Contrast) -> str:
    """The end of a sentence that has just given the random choice's share."""
    if kept.outcome == "worse":
        return ", which does better"
    is_equal = f"{kept.chosen.value:.0%}" == f"{kept.random.value:.0%}"
    return ", a gap that may be noise" if kept.outcome == "inconclusive" and not is_equal else ""


def trial_note(trial: Trial, verb: str) -> str:
    return (
        f"Means of {trial.splits} splits, in which {trial.choosers:,} models {verb} and {trial.judges:,} "
        f"others judge, with 95% intervals. Pairs are tested by {trial.test} at 0.05, without correction."
    )


def beside_random(rows: Sequence[tuple[str, Interval, Interval]], chosen: str, title: str) -> Spec:
    """A panel of dots with their intervals: in each row, the chosen items above as many random ones."""
    arms = [chosen, "random items"]
    values = [
        {"row": name, "items": arm, **vars(interval)}
        for name, *intervals in rows
        for arm, interval in zip(arms, intervals, strict=True)
    ]
    x = {
        "type": "quantitative",
        "title": None,
        "axis": {"format": "~%", "tickCount": 5},
        "scale": {"zero": False},
    }
    colours = {"domain": arms, "range": [PALETTE[0], "#8a929c"]}
    numbers = [{"field": end, "format": ".1%"} for end in ("value", "low", "high")]
    return {
        "title": title,
        "data": {"values": values},
        "height": 40 * len(rows),
        "encoding": {
            "y": {"field": "row", "type": "nominal", "sort": None, "title": None},
            "yOffset": {"field": "items", "sort": arms},
            "color": {"field": "items", "scale": colours},
            "tooltip": [{"field": "items"}, *numbers],
        },
        "layer": [
            {
                "mark": {"type": "rule", "strokeWidth": 2},
                "encoding": {"x": x | {"field": "low"}, "x2": {"field": "high"}},
            },
            {
                "mark": {"type": "point", "filled": True, "size": 55, "opacity": 1},
                "encoding": {"x": x | {"field": "value"}},
            },
        ],
    }
