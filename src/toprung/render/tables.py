"""Old names, until their users have moved."""

from toprung.render.export import csv_text, latex_text, to_csv, to_latex
from toprung.render.numbers import decimals, duration, percent, points, share, signed
from toprung.render.report import Column, Table

__all__ = [
    "Column",
    "Table",
    "csv_text",
    "decimals",
    "duration",
    "latex_text",
    "percent",
    "points",
    "share",
    "signed",
    "to_csv",
    "to_latex",
]
