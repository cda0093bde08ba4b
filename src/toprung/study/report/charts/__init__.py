"""A study's results as figures."""

from toprung.study.report.charts.curves import curves
from toprung.study.report.charts.grids import confusion, forgetting
from toprung.study.report.charts.scores import compute, differences

FIGURES = differences, curves, compute, confusion, forgetting
