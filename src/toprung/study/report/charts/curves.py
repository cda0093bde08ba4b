"""Learning curves, stage after stage."""

from collections.abc import Sequence
from statistics import fmean

from toprung.render.figures import Figure, Spec
from toprung.store.record import Epoch
from toprung.study.regimes import REVERSE
from toprung.study.report.charts.channels import MOST_PANELS, colour, number
from toprung.study.report.words import metric_name
from toprung.study.results import Results

MOST_MODELS = MOST_PANELS // 2


def _logs(results: Results, model: str, dataset: str) -> dict[str, list[Sequence[Epoch]]]:
    """By regime, each seed's epochs on this dataset, also where a curriculum only passes through it."""
    passed = [
        (ladder.regime, ladder.chain[ladder.datasets.index(dataset)])
        for ladder in results.plan.ladders
        if ladder.model == model and ladder.regime != REVERSE and dataset in ladder.datasets
    ]
    scored = [(run.regime, run.stage) for run in results.runs if (run.model, run.dataset) == (model, dataset)]
    drawn: dict[str, str] = {}
    for regime, stage in (*scored, *passed):
        if stage in results.records:
            drawn.setdefault(stage, regime)
    return {
        regime: [results.records[stage].epochs for stage in drawn if drawn[stage] == regime]
        for regime in dict.fromkeys(drawn.values())
    }


def _curve_rows(results: Results, model: str, measure: str) -> tuple[list[Spec], list[Spec]]:
    """Each dataset gets a stretch of the axis, at whose left edge every regime's stage on it starts."""
    rows, stretches, start = [], [], 0
    for info in results.plan.datasets:
        longest = 0
        for regime, logs in _logs(results, model, info.name).items():
            for index in range(max(map(len, logs))):
                epochs = [log[index] for log in logs if index < len(log)]
                values = [getattr(epoch, f"val_{measure}") for epoch in epochs]
                row = {
                    "x": start + index + 1,
                    "epoch": index + 1,
                    "regime": regime,
                    "dataset": info.name,
                }
                train = fmean(getattr(epoch, f"train_{measure}") for epoch in epochs)
                numbers = {
                    "validation": fmean(values),
                    "low": min(values),
                    "high": max(values),
                    "training": train,
                }
                rows.append(
                    row | {key: round(value, 4) for key, value in numbers.items()} | {"seeds": len(epochs)}
                )
                longest = max(longest, index + 1)
        if longest:
            stretches.append({"x": start + 0.5, "dataset": info.name})
            start += longest
    return rows, stretches


def _curve_panel(results: Results, model: str, measure: str) -> Spec:
    rows, stretches = _curve_rows(results, model, measure)
    domain = [0.5, max(row["x"] for row in rows) + 0.5]
    x = number(
        "x",
        "Epoch, stage after stage",
        scale={"domain": domain, "nice": False, "zero": False},
        axis={"grid": False, "tickMinStep": 1},
    )
    name = metric_name(results) if measure == "score" else measure
    style = "%" if measure == "score" else "~f"

    def series(mark: Spec, field: str, **more: object) -> Spec:
        y = number(field, name.capitalize(), scale={"zero": False}, axis={"format": style})
        regime = colour("regime", results.plan.regimes)
        return {
            "mark": mark,
            "encoding": {"x": x, "y": y, "color": regime, "detail": {"field": "dataset"}, **more},
        }

    tooltip = [{"field": key} for key in ("dataset", "regime", "epoch", "validation", "training", "seeds")]
    label = {
        "type": "text",
        "align": "left",
        "dx": 4,
        "dy": -7,
        "color": "#586270",
        "limit": {"expr": f"width / {len(stretches)} - 6"},
    }
    layers = [
        series({"type": "area", "opacity": 0.18}, "low", y2={"field": "high"}),
        series({"type": "line", "strokeDash": [3, 3], "strokeWidth": 1}, "training"),
        series({"type": "line", "strokeWidth": 2}, "validation"),
        series({"type": "circle", "size": 14, "opacity": 1}, "validation", tooltip=tooltip),
        {"data": {"values": stretches}, "mark": {"type": "rule", "color": "#aab"}, "encoding": {"x": x}},
        {
            "data": {"values": stretches},
            "mark": label,
            "encoding": {"x": x, "y": {"value": 0}, "text": {"field": "dataset"}},
        },
    ]
    return {"title": f"{model}: {name}", "data": {"values": rows}, "height": 190, "layer": layers}


def curves(results: Results) -> Figure:
    models = list(dict.fromkeys(run.model for run in results.runs))
    panels = [
        _curve_panel(results, model, measure)
        for model in models[:MOST_MODELS]
        for measure in ("score", "loss")
    ]
    caption = (
        "Solid lines are the validation mean over the seeds still training, bands their range, "
        "and dashed lines "
        "the training pass. Each vertical rule starts a stage. Where regimes share a stage, "
        "it is drawn once; of a control, the last."
    )
    caption += f" The first {MOST_MODELS} models are shown." * (len(models) > MOST_MODELS)
    return Figure("learning-curves", "Learning curves", caption, panels, columns=2)
