"""A study's results as tables."""

from collections import Counter
from collections.abc import Callable, Iterable
from statistics import fmean, median, stdev

import numpy as np

from toprung.render.tables import Column, Table, decimals, duration, percent, points, signed
from toprung.stats.classes import recalls
from toprung.stats.seeds import TTest
from toprung.store.stages import read_predictions
from toprung.study.claims import Claim
from toprung.study.report.words import metric_name
from toprung.study.results import Results
from toprung.study.runs import RunResult

_COUNT = decimals(0)
_MOST_MODELS = 16  # that get a column each


def comparisons_table(results: Results) -> Table:
    columns = [
        *map(Column, ["Model", "Dataset", "Regime", "Baseline"]),
        *(Column(header, points) for header in ["Gain", "Low", "High"]),
        Column("Verdict"),
        Column("Seeds", _COUNT, minor=True),
        Column("Steps", "{:.1f}x".format, minor=True),
        Column("Time", "{:.1f}x".format, minor=True),
    ]
    rows = [
        (
            c.model,
            c.dataset,
            c.regime,
            c.baseline,
            c.difference,
            c.low,
            c.high,
            c.verdict,
            c.seeds,
            c.steps_ratio,
            c.time_ratio,
        )
        for c in results.comparisons
    ]
    note = (
        "Gains are in points of the test score, "
        "with a 95% interval that carries seed noise and test-set "
        "noise. Verdicts are after Holm's correction for each model and dataset. Steps and time count every "
        "stage, as multiples of the baseline's."
    )
    return Table("comparisons", "Each regime against its baseline", columns, rows, note)


def saturation_table(results: Results) -> Table:
    models = list(results.plan.models)
    if crowded := len(models) > _MOST_MODELS:
        models = []
    columns = [
        Column("Dataset"),
        Column("Regime"),
        *(Column(header, percent) for header in (["Best", "Median", "Worst"] if crowded else models)),
        Column("S", decimals(3)),
        Column("Verdict"),
    ]
    rows = []
    for (dataset, regime), benchmark in results.saturation.items():
        scores = {row.model: row.score for row in benchmark.ranking}
        shown = [pick(scores.values()) for pick in (max, median, min)] if crowded else map(scores.get, models)
        rows.append((dataset, regime, *shown, benchmark.saturation_index, benchmark.verdict))
    note = (
        "The paper's Table 8 for this study: each model's test score, as a mean over seeds, "
        "and S = 1 - sd / mean."
    )
    if crowded:
        note = (
            f"The test scores of {len(results.plan.models):,} models, each a mean over seeds, and "
            "S = 1 - sd / mean. tables/runs.csv has each model's."
        )
    return Table("saturation", "Saturation Index", columns, rows, note)


def claims_table(results: Results) -> Table:
    def row(claim: Claim) -> tuple[object, ...]:
        scale, unit = (100, "points") if claim.unit == "accuracy" else (1, claim.unit)
        values = [
            None if value is None else scale * value for value in (claim.difference, claim.low, claim.high)
        ]
        model = claim.model if claim.larger_model is None else f"{claim.model} less {claim.larger_model}"
        return (claim.claim, model, claim.dataset, claim.regime, *values, unit, claim.verdict)

    columns = [
        *map(Column, ["Claim", "Model", "Dataset", "Regime"]),
        *(Column(header, lambda value: signed(value, 3)) for header in ["Difference", "Low", "High"]),
        Column("Unit"),
        Column("Verdict"),
    ]
    note = (
        "The regime less direct training, within the last stage, "
        "with a 95% interval over seeds. There is none "
        "with one seed, or where all seeds agree exactly. These verdicts are not corrected for their number: "
        "expect one in twenty by chance."
    )
    return Table(
        "claims", "The paper's other claims", columns, [row(claim) for claim in results.claims], note
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


_MEASURES: list[tuple[Column, Callable[[RunResult], float | None]]] = [
    (Column("Loss", decimals(3)), lambda run: run.test_loss),
    (Column("Time", duration), lambda run: run.total_train_seconds),
    (Column("Epochs", decimals(1)), lambda run: len(run.epochs)),
    (Column("Epochs to converge", decimals(1)), lambda run: run.convergence_epochs),
    (Column("Steps to converge", _COUNT), lambda run: run.convergence_steps),
    (Column("Oscillation", decimals(4)), lambda run: run.oscillation),
    (Column("Overfit", points), lambda run: run.overfitting),
]


def runs_table(results: Results) -> Table:
    columns = [
        *map(Column, ["Model", "Dataset", "Regime"]),
        Column(metric_name(results).capitalize(), percent),
        Column("SD", lambda spread: f"{100 * spread:.2f}"),
        *(column for column, _ in _MEASURES),
    ]
    rows = []
    for (model, regime, dataset), by_seed in results.arms.items():
        scores = [run.test_score for run in by_seed.values()]
        means = [_mean(map(measure, by_seed.values())) for _, measure in _MEASURES]
        rows.append(
            (model, dataset, regime, fmean(scores), stdev(scores) if len(scores) > 1 else None, *means)
        )
    note = (
        "Means over seeds; score and loss are on the test split. "
        "Time counts the training passes of every stage "
        "so far. To converge is to come within a point of the best validation score. "
        "Oscillation is how far "
        "the validation loss moves against its trend, an epoch. "
        "Overfit is training less validation score at "
        "the best epoch, in points."
    )
    return Table("runs", "Accuracy, cost and convergence", columns, rows, note)


def datasets_table(results: Results) -> Table:
    columns = [
        Column("Dataset"),
        *(Column(header, _COUNT) for header in ["Classes", "Training", "Validation", "Test"]),
        Column("Flips"),
        Column("Fingerprint"),
    ]
    rows = [
        (
            d.name,
            len(d.classes),
            d.train_items,
            d.val_items,
            d.test_items,
            "yes" if d.flip else "no",
            d.fingerprint[:12],
        )
        for d in results.plan.datasets
    ]
    return Table("datasets", "Datasets", columns, rows)


def environments_table(results: Results) -> Table:
    counts = Counter(record.environment for record in results.records.values())
    columns = [
        *map(Column, ["Device", "Hardware", "Threads", "Precision", "torch", "toprung"]),
        Column("Stages", _COUNT),
    ]
    rows = [
        (e.device, e.hardware, e.threads, e.precision, e.torch, e.toprung, count)
        for e, count in counts.items()
    ]
    return Table("environments", "What the stages ran on", columns, rows)


def _interval(estimate: TTest | None) -> tuple[float | None, ...]:
    return (estimate.value, *estimate.ends) if estimate else (None, None, None)


def recall_table(results: Results) -> Table:
    """Classes down the side, since there may be hundreds of them."""
    arms = list(dict.fromkeys(arm[:2] for arm in results.arms))
    rows = []
    for info in results.plan.datasets:
        found, counts = {}, None
        for model, regime in arms:
            runs = results.arms.get((model, regime, info.name), {}).values()
            if stored := [read_predictions(results.store, run.stage) for run in runs]:
                counts = np.bincount(stored[0].labels, minlength=len(info.classes))
                correct = np.mean([predictions.correct for predictions in stored], axis=0)
                found[model, regime] = recalls(stored[0].labels, correct, len(info.classes)).tolist()
        for label, count in enumerate([] if counts is None else counts.tolist()):
            rows.append(
                (
                    info.name,
                    info.classes[label],
                    count,
                    *(found[arm][label] if arm in found else None for arm in arms),
                )
            )
    columns = [Column("Dataset"), Column("Class"), Column("Test images", _COUNT)]
    columns += [Column(f"{model}, {regime}", "{:.1%}".format) for model, regime in arms]
    note = "The share of each class's test images that were named rightly, as a mean over seeds."
    return Table("recall", "Recall for each class", columns, rows, note)


def forgetting_table(results: Results) -> Table:
    columns = [Column("Model"), Column("Regime"), Column("Measure")]
    columns += [Column(header, points) for header in ["Points", "Low", "High"]]
    rows = [
        (found.model, found.regime, measure, *_interval(estimate))
        for found in results.forgetting
        for measure, estimate in [
            ("backward transfer", found.backward_transfer),
            ("forgetting", found.forgetting),
            *((f"head start on {start.dataset}", start.gain) for start in found.head_starts if start.gain),
        ]
    ]
    note = (
        "With 95% intervals over seeds. Backward transfer is the mean change on the earlier "
        "datasets, from just "
        "after their own stage to the end; forgetting is their mean fall from their best. "
        "A head start is the "
        "validation score after a stage's first epoch, less that of direct training after its first."
    )
    return Table("forgetting", "Forgetting and head starts", columns, rows, note)


def shifts_table(results: Results) -> Table:
    columns = [
        *map(Column, ["Dataset", "Extra test set", "Regime", "Model"]),
        Column("Own", percent),
        Column("Extra", percent),
    ]
    columns += [*(Column(header, points) for header in ["Drop", "Low", "High"]), Column("Ranking")]
    rows = [
        (
            s.dataset,
            s.test_set,
            s.regime,
            drop.model,
            drop.own_score,
            drop.score,
            *_interval(drop.drop),
            s.ranking,
        )
        for s in results.shifts
        for drop in s.drops
    ]
    note = (
        "The drop is in points, with a 95% interval that carries seed noise and the noise of both test sets."
    )
    return Table("test-sets", "Extra test sets", columns, rows, note)


def order_table(results: Results) -> Table:
    columns = [Column("Dataset"), *(Column(header, decimals(3)) for header in ["Difficulty", "Low", "High"])]
    rows = [
        (d.name, d.difficulty.value, d.difficulty.low, d.difficulty.high)
        for d in results.plan.datasets
        if d.difficulty
    ]
    note = (
        f"{results.plan.order_rule} Only training images count. A target stays last, whatever its difficulty."
    )
    return Table("order", "Why this order", columns, rows, note)


TABLES = (
    comparisons_table,
    saturation_table,
    shifts_table,
    claims_table,
    runs_table,
    forgetting_table,
    recall_table,
    datasets_table,
    order_table,
    environments_table,
)
