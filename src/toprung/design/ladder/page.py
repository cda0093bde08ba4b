"""A ladder as one offline page."""

from toprung.datasets.pictures import base64_png
from toprung.design.ladder import text
from toprung.design.ladder.result import Hardened
from toprung.design.ladder.sheet import enlarged
from toprung.render.figures import PALETTE, Figure, Spec
from toprung.render.page import render_page

_HEIGHT = 240


def render(ladder: Hardened) -> str:
    return render_page(
        "ladder.html",
        title=f"Harder rungs of {ladder.name}",
        ladder=ladder,
        text=text,
        judges=_judges_figure(ladder),
        search=_search_figure(ladder),
        png=lambda image: base64_png(enlarged(image)),
    )


def _layers(title: str, tooltip: list[Spec]) -> list[Spec]:
    """A line through points, each with its interval."""
    y = {"type": "quantitative", "title": title, "axis": {"format": "~%"}, "scale": {"zero": False}}
    numbers = [{"field": end, "format": ".1%"} for end in ("value", "low", "high")]
    return [
        {"mark": {"type": "line", "strokeWidth": 1.5}, "encoding": {"y": y | {"field": "value"}}},
        {"mark": "rule", "encoding": {"y": y | {"field": "low"}, "y2": {"field": "high"}}},
        {
            "mark": {"type": "circle", "size": 45, "opacity": 1},
            "encoding": {"y": y | {"field": "value"}, "tooltip": [*tooltip, *numbers]},
        },
    ]


def _judges_figure(ladder: Hardened) -> Figure:
    rows = [
        {"rung": rung.name, "judge": row.model, "value": row.score, "low": row.low, "high": row.high}
        for rung in ladder.steps
        for row in rung.saturation.ranking
    ]
    order = [rung.name for rung in ladder.steps]
    axis = {"labelAngle": 0, "labelOverlap": True}
    panel = {
        "data": {"values": rows},
        "height": _HEIGHT + 40,
        "encoding": {
            "x": {"field": "rung", "type": "ordinal", "sort": order, "title": None, "axis": axis},
            "color": {"field": "judge", "type": "nominal", "legend": {"direction": "horizontal"}},
        },
        "layer": _layers(
            f"Test {'balanced ' * ladder.balanced}accuracy", [{"field": "judge"}, {"field": "rung"}]
        ),
    }
    return Figure("judges", "The judges, rung by rung", "Upright lines are 95% intervals.", [panel])


def _search_figure(ladder: Hardened) -> Figure:
    names = {rung.severity: rung.name for rung in ladder.steps}
    rows = [{"severity": at, "rung": names.get(at, ""), **vars(error)} for at, error in ladder.trials]
    x = {"field": "severity", "type": "quantitative", "title": "Severity", "scale": {"domain": [0, 1]}}
    named = {
        "mark": {"type": "text", "align": "left", "dx": 7, "dy": 7},
        "encoding": {"y": {"field": "value", "type": "quantitative"}, "text": {"field": "rung"}},
    }
    tried = {
        "data": {"values": rows},
        "encoding": {"x": x, "color": {"value": PALETTE[0]}},
        "layer": [*_layers("Probe's error", [{"field": "severity"}]), named],
    }
    limit = {
        "data": {"values": [{"value": ladder.worst_error}]},
        "mark": {"type": "rule", "strokeDash": [5, 4], "color": PALETTE[1]},
        "encoding": {"y": {"field": "value", "type": "quantitative"}},
    }
    caption = "Each point is a probe trained afresh. Above the dashed line, images count as ruined."
    return Figure(
        "search", "Every severity that was tried", caption, [{"height": _HEIGHT, "layer": [tried, limit]}]
    )
