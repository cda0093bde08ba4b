"""A figure is a grid of Vega-Lite panels: it reflows on a page, and is one image in PNG or PDF."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vl_convert

from toprung.files.strict_json import plain_data
from toprung.files.write import write_bytes

Spec = dict[str, Any]

# Okabe and Ito's colours, which stay apart for colour-blind readers.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a900"]
THEME: Spec = {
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


@dataclass(frozen=True)
class Figure:
    name: str  # the file's stem and the page's anchor
    title: str
    caption: str
    # Each has its own data and height, and no width. Users' names are values in it, never field names.
    panels: Sequence[Spec]
    columns: int = 1

    def page_specs(self) -> list[Spec]:
        fit = {"width": "container", "autosize": {"type": "fit-x", "contains": "padding"}, "config": THEME}
        return [plain_data(panel | fit) for panel in self.panels]


def save_figure(figure: Figure, folder: Path) -> None:
    width = 640 if figure.columns == 1 else 280
    whole = {
        "title": {"text": figure.title, "fontSize": 16, "limit": 0, "offset": 12},
        "concat": [plain_data(panel | {"width": width}) for panel in figure.panels],
        "columns": figure.columns,
        "config": THEME,
        "padding": 12,
    }
    # Laying out is the slow part, so do it once for both formats.
    svg = vl_convert.vegalite_to_svg(whole, allowed_base_urls=[])
    write_bytes(folder / f"{figure.name}.png", vl_convert.svg_to_png(svg, scale=2))
    write_bytes(folder / f"{figure.name}.pdf", vl_convert.svg_to_pdf(svg))
