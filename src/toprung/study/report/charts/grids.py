"""Heat maps: confusion between classes, and forgetting between stages."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from toprung.render.figures import Figure, Spec
from toprung.store.plan import DatasetInfo
from toprung.store.stages import read_predictions
from toprung.study.report.charts.channels import MOST_PANELS, number
from toprung.study.report.words import metric_name
from toprung.study.results import Results
from toprung.study.runs import RunResult

MOST_CLASSES = 20  # in a confusion matrix
_BLUES = {"domain": [0, 1], "range": ["#ffffff", "#005a8e"], "interpolate": "rgb"}


def _confusion_panel(results: Results, info: DatasetInfo, runs: Sequence[RunResult]) -> Spec:
    stored = [read_predictions(results.store, run.stage) for run in runs]
    labels, predicted = (
        np.concatenate([p.labels for p in stored]),
        np.concatenate([p.predicted for p in stored]),
    )
    totals = np.bincount(labels, minlength=len(info.classes))
    errors = np.bincount(labels[labels != predicted], minlength=len(info.classes))
    shown = sorted(np.argsort(-errors, kind="stable")[:MOST_CLASSES].tolist())
    rows = [
        {
            "true": info.classes[true],
            "predicted": info.classes[guess],
            "share": round(float(np.mean(predicted[labels == true] == guess)), 4),
        }
        for true in shown
        if totals[true]
        for guess in shown
    ]
    order = {"type": "nominal", "scale": {"domain": [info.classes[label] for label in shown]}}
    turned = max(len(info.classes[label]) for label in shown) > 2
    encoding = {
        "x": order
        | {
            "field": "predicted",
            "title": "Predicted",
            "axis": {"labelLimit": 70, "labelAngle": -45 * turned},
        },
        "y": order | {"field": "true", "title": "True", "axis": {"labelLimit": 70}},
        "tooltip": [{"field": "true"}, {"field": "predicted"}, number("share", "share", format=".1%")],
    }
    shade = number("share", None, scale=_BLUES | {"type": "sqrt"}, legend=None)
    layers: list[Spec] = [{"mark": "rect", "encoding": {"color": shade}}]
    if len(shown) <= 12:
        layers.append(
            {
                "transform": [
                    {"filter": "datum.share >= 0.005"},
                    {"calculate": "round(100 * datum.share)", "as": "percent"},
                ],
                "mark": {"type": "text", "fontSize": 9},
                "encoding": {"text": {"field": "percent"}, "color": _ink(0.4)},
            }
        )
    title = {"text": info.name, "subtitle": f"{runs[0].model}, {runs[0].regime}"}
    return {"title": title, "data": {"values": rows}, "height": 240, "encoding": encoding, "layer": layers}


def confusion(results: Results) -> Figure:
    def validation(runs: Sequence[RunResult]) -> float:
        return fmean(run.epochs[run.best_epoch - 1].val_score for run in runs)

    panels = []
    for info in results.plan.datasets:
        if arms := [list(runs.values()) for arm, runs in results.arms.items() if arm[2] == info.name]:
            panels.append(_confusion_panel(results, info, max(arms, key=validation)))
    caption = (
        "Percent of each class's test images, over all seeds, for the model and regime that validated best."
    )
    if any(len(info.classes) > MOST_CLASSES for info in results.plan.datasets):
        caption += f" At most {MOST_CLASSES} classes are shown: those with the most errors."
    return Figure("confusion", "Confusion matrices", caption, panels, columns=min(3, len(panels)))


def forgetting(results: Results) -> Figure:
    panels = []
    for found in results.forgetting[:MOST_PANELS]:
        rows = [
            {"after": found.datasets[after], "on": found.datasets[on], "share": found.matrix[after, on]}
            for after in range(len(found.datasets))
            for on in range(after + 1)
        ]
        order = {"type": "nominal", "scale": {"domain": found.datasets}}
        encoding = {
            "x": order | {"field": "on", "title": "Scored on", "axis": {"labelLimit": 90, "labelAngle": -20}},
            "y": order | {"field": "after", "title": "After training on", "axis": {"labelLimit": 90}},
        }
        layers = [
            {"mark": "rect", "encoding": {"color": number("share", None, scale=_BLUES, legend=None)}},
            {"mark": "text", "encoding": {"text": number("share", None, format=".1%"), "color": _ink(0.6)}},
        ]
        panel = {"title": f"{found.model}, {found.regime}", "data": {"values": rows}, "layer": layers}
        panels.append(panel | {"height": 36 * len(found.datasets), "encoding": encoding})
    caption = (
        f"Test {metric_name(results)} after each stage, as a mean over seeds. "
        "An earlier dataset is scored with its own saved head and normalisation."
    )
    caption += f" The first {MOST_PANELS} are shown." * (len(results.forgetting) > MOST_PANELS)
    return Figure("forgetting", "What each stage forgets", caption, panels, columns=min(3, len(panels)))


def _ink(dark_from: float) -> Spec:
    return {"condition": {"test": f"datum.share > {dark_from}", "value": "white"}, "value": "#1c2430"}
