"""The complexity of some datasets as one offline page."""

from collections.abc import Sequence

from toprung.datasets.imageset import Images
from toprung.datasets.pictures import as_pillow, base64_png
from toprung.difficulty import report as text
from toprung.difficulty.comparison import Comparison, Measured, easiest_first
from toprung.render.figures import PALETTE, Figure, Spec
from toprung.render.page import render_page

_LARGEST_EXAMPLE = (128, 128)


def render(comparison: Comparison) -> str:
    ranked = easiest_first(comparison.datasets)
    return render_page(
        "complexity.html",
        title=f"How hard is {ranked[0].name}?" if len(ranked) == 1 else "Dataset complexity",
        comparison=comparison,
        ranked=ranked,
        text=text,
        difficulty=_difficulty_figure(ranked),
        measures=_measures_figure(comparison, ranked) if len(ranked) > 1 else None,
        png=_png,
    )


def _difficulty_figure(ranked: Sequence[Measured]) -> Figure:
    x = {"scale": {"domain": [0, 1]}, "title": "0 is solved, 1 is guesswork"}
    panel = _dots(ranked, "difficulty", [each.difficulty for each in ranked], x)
    caption = "Lines are 95% intervals."
    if len(ranked) > 1:
        caption += " Where two overlap, the order of those datasets is not settled."
    return Figure("difficulty", "From easy to hard" if len(ranked) > 1 else "On the scale", caption, [panel])


def _measures_figure(comparison: Comparison, ranked: Sequence[Measured]) -> Figure:
    panels = []
    for key, wording in text.shown_measures(comparison).items():
        values = [each.measures[key] for each in ranked]
        if any(value is not None for value in values):
            x = {"axis": {"format": "~%" if key.endswith("_error") else ",~f", "tickCount": 5}}
            panels.append(_dots(ranked, key, values, x) | {"title": wording.title})
    caption = "Only the errors enter the difficulty. The rest describe the data, and may order it otherwise."
    return Figure("measures", "Each measure, from the easiest dataset down", caption, panels, columns=2)


def _dots(ranked: Sequence[Measured], key: str, values: Sequence[float | None], x: Spec) -> Spec:
    rows = [
        {"dataset": each.name, "value": value, "low": each.intervals[key][0], "high": each.intervals[key][1]}
        for each, value in zip(ranked, values, strict=True)
        if value is not None
    ]
    number = {"type": "quantitative", "title": None, "axis": {"tickCount": 5}} | x
    tooltip = [{"field": "dataset"}, *({"field": end, "format": ".3f"} for end in ("value", "low", "high"))]
    names = {"field": "dataset", "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": 130}}
    return {
        "data": {"values": rows},
        "height": 24 * len(rows),
        "encoding": {"y": names, "color": {"value": PALETTE[0]}, "tooltip": tooltip},
        "layer": [
            {
                "mark": {"type": "rule", "strokeWidth": 2},
                "encoding": {"x": number | {"field": "low"}, "x2": {"field": "high"}},
            },
            {
                "mark": {"type": "circle", "size": 55, "opacity": 1},
                "encoding": {"x": number | {"field": "value"}},
            },
        ],
    }


def _png(image: Images) -> str:
    picture = as_pillow(image)
    picture.thumbnail(_LARGEST_EXAMPLE)
    return base64_png(picture)
