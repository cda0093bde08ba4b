"""The findings as Vega-Lite charts."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from toprung.evaluation.history import YEAR
from toprung.evaluation.result import Benchmark, History
from toprung.render.figures import PALETTE, Figure, Spec
from toprung.stats.ceiling import rise

_BLUE, _ORANGE, _GREY = PALETTE[0], PALETTE[1], "#8a93a0"
_MOST_ROWS = 30
_VERDICT_COLOURS = {
    "saturated": _ORANGE,
    "nearly-saturated": PALETTE[3],
    "tied": PALETTE[4],
    "discriminating": PALETTE[2],
    "unknown": _GREY,
    "floor": PALETTE[6],
}


def _score(field: str, title: str, *, bounded: bool = True) -> Spec:
    axis = {"format": ".2~%", "tickCount": 5} if bounded else {"tickCount": 5}
    return {"field": field, "type": "quantitative", "title": title, "scale": {"zero": False}, "axis": axis}


def _names(field: str) -> Spec:
    limit = {"expr": "containerSize()[0] < 500 ? 130 : 280"}
    return {"field": field, "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": limit}}


def _legend(field: str, colours: dict[str, str]) -> Spec:
    scale = {"domain": list(colours), "range": list(colours.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"columns": 3}}


def room(benchmarks: Sequence[Benchmark]) -> Figure | None:
    rows = [
        {
            "name": each.name,
            "best": each.best,
            "chance": each.chance,
            "ceiling": each.ceiling,
            "verdict": each.verdict,
        }
        for each in benchmarks[:100]
        if each.ceiling is not None
    ]
    if len(rows) < 2:
        return None
    colours = {
        name: colour
        for name, colour in _VERDICT_COLOURS.items()
        if any(row["verdict"] == name for row in rows)
    }
    x = _score("chance", "Score") | {"scale": {"domain": [0, 1]}}
    panel = {
        "data": {"values": rows},
        "height": 24 * len(rows),
        "encoding": {"y": _names("name"), "x": x},
        "layer": [
            {
                "mark": {"type": "bar", "size": 14, "color": "#e3e6ea"},
                "encoding": {"x2": {"field": "ceiling"}},
            },
            {
                "mark": {"type": "bar", "size": 14},
                "encoding": {
                    "x2": {"field": "best"},
                    "color": _legend("verdict", colours),
                    "tooltip": [{"field": "name"}, {"field": "best", "format": ".2%"}, {"field": "verdict"}],
                },
            },
        ],
    }
    caption = "Each bar runs from chance to the best score. The grey that follows is the room left."
    return Figure("room", "How much of each benchmark is used", caption, [panel])


def ranking(benchmark: Benchmark, anchor: str) -> Figure | None:
    if benchmark.models < 2:
        return None
    bounded, tested = benchmark.ceiling is not None, benchmark.test is not None
    colours = {"best, or tied with it": _BLUE, "behind": _GREY}
    first, second = colours
    rows = [
        vars(row) | {"standing": first if row.group == 1 else second}
        for row in benchmark.ranking[:_MOST_ROWS]
    ]
    tooltip = [{"field": "model"}, {"field": "score", "format": ".2%" if bounded else ","}]
    encoding: Spec = {
        "y": _names("model"),
        "x": _score("score", "Score", bounded=bounded),
        "tooltip": tooltip,
    }
    layers: list[Spec] = [{"mark": {"type": "point", "filled": True, "size": 50, "opacity": 1}}]
    caption = "Without the size of the test set there are no intervals." if bounded else ""
    if tested:
        encoding["color"] = _legend("standing", colours)
        layers.append({"mark": "rule", "encoding": {"x": _score("low", "Score"), "x2": {"field": "high"}}})
        caption = "Lines are each score's 95% interval."
    if tested and benchmark.solved_by_all is not None:
        caption += " Models are compared item by item, so two can differ though their intervals overlap."
    panel = {
        "data": {"values": rows},
        "height": max(60, 17 * len(rows)),
        "encoding": encoding,
        "layer": layers,
    }
    title = "Scores" if benchmark.models <= _MOST_ROWS else f"Scores of the best {_MOST_ROWS}"
    return Figure(f"scores{anchor}", title, caption, [panel])


def history(benchmark: Benchmark, anchor: str) -> Figure | None:
    past = benchmark.history
    if past is None or len(past.snapshots) < 2:
        return None
    time = {
        "field": "date",
        "type": "temporal",
        "title": None,
        "scale": {"type": "utc"},
        "axis": {"tickCount": 5},
    }
    caption = "Records are dots. Each index is of all models up to that date."
    if past.fit is not None:
        caption += " The dashed line is the fitted curve, and the band is its ceiling's 95% interval."
    panels = [_records(past, benchmark.chance or 0.0, time), _indices(past, time)]
    return Figure(f"time{anchor}", "Over time", caption, panels, columns=2)


def _records(past: History, chance: float, time: Spec) -> Spec:
    records = [
        {"date": each.date.isoformat(), "score": each.score, "model": each.model} for each in past.records
    ]
    first, last = past.records[0].date, past.snapshots[-1].date
    encoding = {"x": time, "y": _score("score", "Best score")}
    tooltip = [{"field": "model"}, {"field": "score", "format": ".2%"}]
    layers: list[Spec] = [
        {
            "data": {"values": [*records, records[-1] | {"date": last.isoformat()}]},
            "mark": {"type": "line", "interpolate": "step-after"},
            "encoding": encoding,
        },
        {
            "data": {"values": records},
            "mark": {"type": "point", "filled": True, "opacity": 1},
            "encoding": encoding | {"tooltip": tooltip},
        },
    ]
    if (fit := past.fit) is not None:
        days = np.linspace(0, (max(last, fit.saturation_date) - first).days, 60).round()
        scores = chance + (fit.ceiling - chance) * rise(
            days, (fit.saturation_date - first).days, fit.rate / YEAR
        )
        curve = [
            {"date": (first + timedelta(days=day)).isoformat(), "score": score}
            for day, score in zip(days.tolist(), scores.tolist(), strict=True)
        ]
        band = {
            "data": {"values": [{"score": fit.ceiling_low, "high": fit.ceiling_high}]},
            "mark": {"type": "rect", "color": _ORANGE, "opacity": 0.12},
            "encoding": {"y": encoding["y"], "y2": {"field": "high"}},
        }
        line = {"type": "line", "color": _ORANGE, "strokeDash": [5, 4], "strokeWidth": 1.5}
        layers[:0] = [band, {"data": {"values": curve}, "mark": line, "encoding": encoding}]
    return {"height": 220, "layer": layers}


def _indices(past: History, time: Spec) -> Spec:
    names = {"S": "saturation_index", "plateau": "plateau_index", "entropy": "entropy_index"}
    rows = [
        {"date": each.date.isoformat(), "index": name, "value": value}
        for each in past.snapshots
        for name, field in names.items()
        if (value := getattr(each, field)) is not None
    ]
    return {
        "data": {"values": rows},
        "height": 220,
        "mark": {"type": "line", "interpolate": "step-after"},
        "encoding": {
            "x": time,
            "y": {"field": "value", "type": "quantitative", "title": "Index"},
            "color": _legend("index", dict(zip(names, PALETTE[2:], strict=False))),
        },
    }
