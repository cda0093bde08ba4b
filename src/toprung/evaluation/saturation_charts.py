"""The charts on the page of `toprung saturation`."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from toprung.evaluation.history import YEAR
from toprung.evaluation.result import Benchmark, History
from toprung.render.charts import GREY, PALETTE, colour, forest, interval_row, names, number, whiskers
from toprung.render.report import Chart, Spec
from toprung.stats.ceiling import rise
from toprung.stats.interval import Interval

_BLUE, _ORANGE = PALETTE[:2]
_MOST_BENCHMARKS = 100
_MOST_MODELS = 30
_PERCENT = ".2~%"
_VERDICT_COLOURS = {
    "saturated": _ORANGE,
    "nearly-saturated": PALETTE[3],
    "tied": PALETTE[4],
    "discriminating": PALETTE[2],
    "unknown": GREY,
    "floor": PALETTE[6],
}
_TIME = {
    "field": "date",
    "type": "temporal",
    "title": None,
    "scale": {"type": "utc"},
    "axis": {"tickCount": 5},
}


def room_chart(benchmarks: Sequence[Benchmark]) -> Chart | None:
    rows = [
        {key: getattr(each, key) for key in ("name", "best", "chance", "ceiling", "verdict")}
        for each in benchmarks[:_MOST_BENCHMARKS]
        if each.ceiling is not None
    ]
    if len(rows) < 2:
        return None
    verdicts = {row["verdict"]: _VERDICT_COLOURS[row["verdict"]] for row in rows}
    x = number("chance", "Score", scale={"domain": [0, 1]}, axis={"format": _PERCENT, "tickCount": 5})
    tooltip = [{"field": "name"}, {"field": "best", "format": ".2%"}, {"field": "verdict"}]
    whole = {
        "mark": {"type": "bar", "size": 14, "color": "#e3e6ea"},
        "encoding": {"x2": {"field": "ceiling"}},
    }
    reached = {
        "mark": {"type": "bar", "size": 14},
        "encoding": {"x2": {"field": "best"}, "color": colour("verdict", verdicts), "tooltip": tooltip},
    }
    panel = {
        "data": {"values": rows},
        "height": 24 * len(rows),
        "encoding": {"y": names("name"), "x": x},
        "layer": [whole, reached],
    }
    caption = "Each bar runs from chance to the best score. The light grey after it is the room left."
    return Chart("room", "Room left on each benchmark", caption, [panel])


def scores_chart(benchmark: Benchmark, suffix: str) -> Chart | None:
    if benchmark.models < 2:
        return None
    top, behind = "best, or tied with it", "behind"
    rows = [
        (row.model, Interval.of(row.score, row.low, row.high), top if row.group == 1 else behind)
        for row in benchmark.ranking[:_MOST_MODELS]
    ]
    if benchmark.ceiling is None:
        panel, caption = forest(rows, "Score", ",~f"), ""
    elif benchmark.test is None:
        panel = forest(rows, "Score", _PERCENT)
        caption = "Intervals need the size of the test set (--n)."
    else:
        panel = forest(rows, "Score", _PERCENT, groups={top: _BLUE, behind: GREY})
        caption = "Lines are 95% intervals."
    if benchmark.solved_by_all is not None:
        caption += " Models are compared item by item, so two can differ though their intervals overlap."
    title = "Scores" if benchmark.models <= _MOST_MODELS else f"Scores of the best {_MOST_MODELS} models"
    return Chart(f"scores{suffix}", title, caption, [panel])


def history_chart(history: History, chance: float, suffix: str) -> Chart:
    caption = "Each blue dot is a new record. Each index covers all models up to its date."
    if history.fit is not None:
        caption += " The dashed curve is the fit. The orange dot is its ceiling, with the 95% interval."
    panels = [_records_panel(history, chance), _indices_panel(history)]
    return Chart(f"time{suffix}", "Records and indices over time", caption, panels, columns=2)


def _records_panel(history: History, chance: float) -> Spec:
    records = [vars(each) | {"date": each.date.isoformat()} for each in history.records]
    first, last = history.records[0].date, history.snapshots[-1].date
    y = number("score", "Best score", scale={"zero": False}, axis={"format": _PERCENT, "tickCount": 5})
    encoding = {"x": _TIME, "y": y}
    layers: list[Spec] = [
        {
            "data": {"values": [*records, records[-1] | {"date": last.isoformat()}]},
            "mark": {"type": "line", "interpolate": "step-after", "color": _BLUE},
            "encoding": encoding,
        },
        {
            "data": {"values": records},
            "mark": {"type": "circle", "opacity": 1, "color": _BLUE},
            "encoding": encoding | {"tooltip": [{"field": "model"}, {"field": "score", "format": ".2%"}]},
        },
    ]
    if (fit := history.fit) is not None:
        end = max(last, fit.saturation_date)
        days = np.linspace(0, (end - first).days, 60).round()
        scores = chance + (fit.ceiling - chance) * rise(
            days, (fit.saturation_date - first).days, fit.rate / YEAR
        )
        curve = [
            {"date": (first + timedelta(days=day)).isoformat(), "score": score}
            for day, score in zip(days.tolist(), scores.tolist(), strict=True)
        ]
        dashed = {"type": "line", "color": _ORANGE, "strokeDash": [5, 4], "strokeWidth": 1.5}
        ceiling = Interval(fit.ceiling, fit.ceiling_low, fit.ceiling_high)
        layers[:0] = [
            {"data": {"values": curve}, "mark": dashed, "encoding": encoding},
            {
                "data": {"values": [interval_row(ceiling, "Fitted ceiling", date=end.isoformat())]},
                "encoding": {"x": _TIME, "color": {"value": _ORANGE}},
                "layer": whiskers("y", "Best score", _PERCENT),
            },
        ]
    return {"height": 220, "layer": layers}


def _indices_panel(history: History) -> Spec:
    fields = {"S": "saturation_index", "plateau": "plateau_index", "entropy": "entropy_index"}
    rows = [
        {"date": each.date.isoformat(), "index": name, "value": value}
        for each in history.snapshots
        for name, field in fields.items()
        if (value := getattr(each, field)) is not None
    ]
    colours = colour("index", dict(zip(fields, PALETTE[2:], strict=False)))
    return {
        "data": {"values": rows},
        "height": 220,
        "mark": {"type": "line", "interpolate": "step-after"},
        "encoding": {"x": _TIME, "y": number("value", "Index"), "color": colours},
    }
