"""The parts that charts share: the theme, colours, axes, and the one way to draw an interval."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from toprung.files.strict_json import plain_data
from toprung.render.report import Chart, Spec
from toprung.stats.interval import Interval

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a900"]
GREY = "#8a93a0"
_THEME: Spec = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "view": {"stroke": None},
    "axis": {"gridColor": "#eceef1", "domainColor": "#aab", "tickColor": "#aab", "titleFontWeight": "normal"},
    "title": {"fontSize": 13, "anchor": "start", "frame": "group", "limit": 300},
    "legend": {
        "orient": "bottom",
        "title": None,
        "symbolOpacity": 1,
        "layout": {"bottom": {"direction": "vertical", "margin": 4}},
    },
    "range": {"category": PALETTE},
}
_NOT_IN_SVG = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def number(field: str, title: str | None, **more: object) -> Spec:
    """A channel for a field of numbers."""
    return {"field": field, "type": "quantitative", "title": title, **more}


def names(field: str) -> Spec:
    """An axis of names, in the order of the data. Long ones are cut shorter on a narrow screen."""
    limit = {"expr": "containerSize()[0] < 500 ? 130 : 280"}
    return {"field": field, "type": "nominal", "sort": None, "title": None, "axis": {"labelLimit": limit}}


def colour(field: str, values: Sequence[str] | Mapping[str, str]) -> Spec:
    """A colour channel with its legend. A mapping gives each value's colour; a list takes the palette's."""
    scale: Spec = {"domain": list(values)}
    if isinstance(values, Mapping):
        scale["range"] = list(values.values())
    elif len(values) > len(PALETTE):
        scale["scheme"] = "tableau10" if len(values) <= 10 else "tableau20"
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"columns": 3}}


def interval_row(interval: Interval, label: str, **fields: object) -> Spec:
    """A row of data for `whiskers`. The label heads its tooltip."""
    return {**fields, "label": label, "value": interval.value, "low": interval.low, "high": interval.high}


def whiskers(along: Literal["x", "y"], title: str | None, format: str, **channel: object) -> list[Spec]:
    """Two layers that draw each `interval_row` as a dot on a line.

    Args:
        along: the axis of the values.
        format: d3's, for the axis.
        channel: further keys for that axis, such as its `scale`.
    """
    axis = number("value", title, scale={"zero": False}, axis={"format": format, "tickCount": 5}) | channel
    tooltip = [
        number(end, end, format=".2%" if "%" in format else ".4~g") for end in ("value", "low", "high")
    ]
    return [
        {
            "mark": {"type": "rule", "strokeWidth": 2},
            "encoding": {along: axis | {"field": "low"}, f"{along}2": {"field": "high"}},
        },
        {
            "mark": {"type": "circle", "size": 60, "opacity": 1},
            "encoding": {along: axis, "tooltip": [{"field": "label"}, *tooltip]},
        },
    ]


def forest(
    rows: Sequence[tuple[str, Interval, str]],
    title: str | None,
    format: str,
    *,
    groups: Sequence[str] | Mapping[str, str] = (),
    zero_line: bool = False,
    **channel: object,
) -> Spec:
    """A forest plot as one panel: a line for each row of (label, interval, group).

    Args:
        title, format, channel: of the axis of values, as in `whiskers`.
        groups: colours the rows by their group, as in `colour`. Rows with one label are set a little apart.
        zero_line: for differences.
    """
    labels = len({label for label, _, _ in rows})
    encoding = {"y": names("label"), "color": colour("group", groups) if groups else {"value": PALETTE[0]}}
    if labels < len(rows):
        encoding["yOffset"] = {"field": "group", "sort": list(groups)}
    layers: list[Spec] = [{"encoding": encoding, "layer": whiskers("x", title, format, **channel)}]
    if zero_line:
        zero = {"data": {"values": [{"zero": 0}]}, "mark": {"type": "rule", "color": "#333"}}
        layers.insert(0, zero | {"encoding": {"x": number("zero", title)}})
    values = [interval_row(interval, label, group=group) for label, interval, group in rows]
    return {"data": {"values": values}, "height": 12 * (len(rows) + labels) + 10, "layer": layers}


def page_specs(chart: Chart) -> list[Spec]:
    """A whole specification for each panel, which takes the width that the page gives it."""
    fit = {"width": "container", "autosize": {"type": "fit-x", "contains": "padding"}, "config": _THEME}
    return [_drawable(plain_data(panel | fit)) for panel in chart.panels]


def image_spec(chart: Chart) -> Spec:
    """One specification of all the panels. It has no title, since a paper gives a figure its own caption."""
    panels = [panel | {"width": 640 if chart.columns == 1 else 280} for panel in chart.panels]
    return {
        "concat": _drawable(plain_data(panels)),
        "columns": chart.columns,
        "config": _THEME,
        "padding": 12,
    }


def _drawable(value: Any) -> Any:
    """Characters that SVG cannot hold are written as escapes, so that names which differ still do."""
    if isinstance(value, dict):
        return {key: _drawable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_drawable(item) for item in value]
    return _NOT_IN_SVG.sub(lambda found: ascii(found[0])[1:-1], value) if isinstance(value, str) else value
