"""Test scores: the differences between regimes, and what they cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

from toprung.render.figures import PALETTE, Figure
from toprung.study.comparisons import Comparison
from toprung.study.report.charts.channels import MOST_COLOURS, MOST_PANELS, colour, number, shape
from toprung.study.report.words import metric_name
from toprung.study.results import Results

_VERDICT_COLOURS = {
    "domain": ["helps", "hurts", "inconclusive"],
    "range": [PALETTE[2], PALETTE[1], "#7a8491"],
}


_MOST_ROWS = 24  # in one panel of differences
_MOST_MARKS = 150  # in one panel of runs


def _groups(results: Results) -> Iterator[list[Comparison]]:
    """One for each dataset, the hardest first, or one for each of its pairs of regimes where it has many."""
    for info in reversed(results.plan.datasets):
        found = [comparison for comparison in results.comparisons if comparison.dataset == info.name]
        groups = defaultdict(list)
        for comparison in found:
            groups[len(found) > _MOST_ROWS and (comparison.regime, comparison.baseline)].append(comparison)
        yield from groups.values()


def differences(results: Results) -> Figure:
    panels, groups = [], list(_groups(results))
    for group in groups[:MOST_PANELS]:
        found, dataset = group[:_MOST_ROWS], group[0].dataset
        varied = len({(comparison.regime, comparison.baseline) for comparison in found}) > 1
        rows = [
            {"name": f"{c.model}: {c.regime} vs {c.baseline}" if varied else c.model, "verdict": c.verdict}
            | {
                key: value if value is None else 100 * value
                for key, value in [("difference", c.difference), ("low", c.low), ("high", c.high)]
            }
            for c in found
        ]
        marks = {
            "y": {
                "field": "name",
                "type": "nominal",
                "scale": {"domain": [row["name"] for row in rows]},
                "title": None,
                "axis": {"labelLimit": 190},
            },
            "color": {"field": "verdict", "type": "nominal", "scale": _VERDICT_COLOURS},
            "tooltip": [
                {"field": "name"},
                *(number(key, key, format="+.2f") for key in ("difference", "low", "high")),
            ],
        }
        axis = f"Points of test {metric_name(results)}"
        layers = [
            {
                "data": {"values": [{"zero": 0}]},
                "mark": {"type": "rule", "color": "#333"},
                "encoding": {"x": number("zero", axis)},
            },
            {
                "mark": {"type": "rule", "strokeWidth": 2},
                "encoding": marks | {"x": number("low", axis), "x2": {"field": "high"}},
            },
            {
                "mark": {"type": "circle", "size": 90, "opacity": 1},
                "encoding": marks | {"x": number("difference", axis)},
            },
        ]
        title = dataset if varied else f"{dataset}: {found[0].regime} less {found[0].baseline}"
        panels.append(
            {"title": title, "data": {"values": rows}, "height": 26 * len(rows) + 10, "layer": layers}
        )
    caption = "Right of zero favours the regime. Lines are 95% intervals; with one seed there are none."
    shown = sum(min(len(group), _MOST_ROWS) for group in groups[:MOST_PANELS])
    if shown < len(results.comparisons):
        caption += f" {shown} of the {len(results.comparisons):,} comparisons are drawn, the first models'."
    return Figure("differences", "What each regime gains", caption, panels, columns=min(2, len(panels)))


def compute(results: Results) -> Figure:
    panels, models, regimes = [], list(results.plan.models), results.plan.regimes
    marks = [[run] for run in results.runs]
    if crowded := max(Counter(run.dataset for run in results.runs).values(), default=0) > _MOST_MARKS:
        marks = [list(runs.values()) for runs in results.arms.values()]
    for info in results.plan.datasets:
        rows = [
            {
                "model": runs[0].model,
                "regime": runs[0].regime,
                "seed": f"mean of {len(runs)}" if crowded else runs[0].seed,
                "seconds": fmean(run.total_train_seconds for run in runs),
                "score": fmean(run.test_score for run in runs),
            }
            for runs in marks
            if runs[0].dataset == info.name
        ]
        encoding = {
            "x": number(
                "seconds",
                "Training time (s)",
                scale={"type": "log", "nice": False, "padding": 14},
                axis={"tickCount": 4, "format": "~g"},
            ),
            "y": number(
                "score",
                f"Test {metric_name(results)}",
                scale={"zero": False, "padding": 10},
                axis={"format": ".1%", "tickCount": 5},
            ),
            "color": colour("model", models) if len(models) <= MOST_COLOURS else colour("regime", regimes),
            "shape": shape("regime", regimes),
            "tooltip": [
                *({"field": key} for key in ("model", "regime", "seed")),
                number("score", "score", format=".2%"),
            ],
        }
        if rows:
            mark = {"type": "point", "size": 60}
            panels.append(
                {
                    "title": info.name,
                    "data": {"values": rows},
                    "height": 200,
                    "mark": mark,
                    "encoding": encoding,
                }
            )
    caption = (
        f"{'Each mark is a mean over seeds' if crowded else 'One mark a run'}. "
        "Its time counts the stages before it, "
        "and depends on what else the machine was doing."
    )
    return Figure(
        "accuracy-against-compute", "Accuracy against compute", caption, panels, columns=min(3, len(panels))
    )
