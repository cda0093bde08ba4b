"""Vega-Lite channels that the study's charts share."""

from collections.abc import Sequence

from toprung.render.figures import PALETTE, Spec

MOST_PANELS = 24
MOST_COLOURS = 20


def colour(field: str, names: Sequence[str]) -> Spec:
    scale: Spec = {"domain": names}
    if len(names) > len(PALETTE):
        scale["scheme"] = "tableau10" if len(names) <= 10 else "tableau20"
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"columns": 3}}


def shape(field: str, names: Sequence[str]) -> Spec:
    return colour(field, names) | {"scale": {"domain": names}}


def number(field: str, title: str | None, **more: object) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **more}
