"""A study's results as tables. Programs read them as CSV, so their names and headers do not change."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from statistics import fmean, median, stdev
from typing import Any

import numpy as np

from toprung.render.numbers import Format, decimals, duration, percent, points, share, signed
from toprung.render.report import Column, Table
from toprung.stats.classes import recalls
from toprung.store.stages import read_predictions
from toprung.study.claims import Claim
from toprung.study.report.findings import is_papers_study, metric_name
from toprung.study.results import Results
from toprung.study.runs import RunResult

_COUNT = decimals(0)
_MOST_MODELS = 16  # that get a column each
_RUN_MEASURES: list[tuple[Column, Callable[[RunResult], float | None]]] = [
    (Column("Loss", decimals(3)), lambda run: run.test_loss),
    (Column("Time", duration), lambda run: run.total_train_seconds),
    (Column("Epochs", decimals(1)), lambda run: len(run.epochs)),
    (Column("Epochs to converge", decimals(1)), lambda run: run.convergence_epochs),
    (Column("Steps to converge", _COUNT), lambda run: run.convergence_steps),
    (Column("Oscillation", decimals(4)), lambda run: run.oscillation),
    (Column("Overfit", points), lambda run: run.overfitting),
]


def comparisons_table(results: Results) -> Table:
    columns = [
        *_columns("Model", "Dataset", "Regime", "Baseline"),
        *_columns("Gain", "Low", "High", format=points),
        Column("Verdict"),
        Column("Seeds", _COUNT, minor=True),
        *(Column(header, "{:.1f}x".format, minor=True) for header in ["Steps", "Time"]),
    ]
    fields = "model dataset regime baseline difference low high verdict seeds steps_ratio time_ratio"
    rows = list(map(attrgetter(*fields.split()), results.comparisons))
    note = (
        f"Gain is the regime's test {metric_name(results)} minus the baseline's, in points. Low to High is "
        "its 95% interval, which allows for seed noise and test-set noise. Verdicts are after Holm's "
        "correction within each model and dataset. Steps and time count every stage, "
        "as multiples of the baseline's."
    )
    return _table("comparisons", "Each regime against its baseline", columns, rows, note)


def saturation_table(results: Results) -> Table:
    models = list(results.plan.models)
    crowded = len(models) > _MOST_MODELS
    columns = [
        *_columns("Dataset", "Regime"),
        *_columns(*(["Best", "Median", "Worst"] if crowded else models), format=percent),
        Column("S", decimals(3)),
        Column("Verdict"),
    ]
    rows = []
    for (dataset, regime), benchmark in results.saturation.items():
        scores = {row.model: row.score for row in benchmark.ranking}
        shown = [pick(scores.values()) for pick in (max, median, min)] if crowded else map(scores.get, models)
        rows.append((dataset, regime, *shown, benchmark.saturation_index, benchmark.verdict))
    note = (
        f"Test {metric_name(results)}, as a mean over seeds. S is the Saturation Index, 1 - sd / mean of the "
        "models' scores: the nearer to 1, the more alike they are."
    )
    if crowded:
        note += f" tables/runs.csv has the scores of all {len(models):,} models."
    if is_papers_study(results.plan):
        note += " This corresponds to the paper's Table 8."
    return _table("saturation", "Test scores and Saturation Index", columns, rows, note)


def shifts_table(results: Results) -> Table:
    columns = [
        *_columns("Dataset", "Extra test set", "Regime", "Model"),
        *_columns("Own", "Extra", format=percent),
        *_columns("Drop", "Low", "High", format=points),
        Column("Ranking"),
    ]
    rows = [
        (
            s.dataset,
            s.test_set,
            s.regime,
            d.model,
            d.own_score,
            d.score,
            d.drop.value,
            *d.drop.ends,
            s.ranking,
        )
        for s in results.shifts
        for d in s.drops
    ]
    note = (
        "Drop is the score on the dataset's own test split minus that on the extra test set, in points. "
        "Low to High is its 95% interval, which allows for seed noise and the noise of both test sets."
    )
    return _table("test-sets", "Extra test sets", columns, rows, note)


def claims_table(results: Results) -> Table:
    def row(claim: Claim) -> tuple[object, ...]:
        scale, unit = (100, "points") if claim.unit == "accuracy" else (1, claim.unit)
        values = [None if end is None else scale * end for end in (claim.difference, claim.low, claim.high)]
        model = claim.model if claim.larger_model is None else f"{claim.model} minus {claim.larger_model}"
        return (claim.claim, model, claim.dataset, claim.regime, *values, unit, claim.verdict)

    columns = [
        *_columns("Claim", "Model", "Dataset", "Regime"),
        *_columns("Difference", "Low", "High", format=lambda value: signed(value, 3)),
        *_columns("Unit", "Verdict"),
    ]
    note = (
        "The regime minus direct training, in the last stage. Low to High is the 95% interval over seeds, "
        "which is missing with one seed or where all seeds agree exactly. These verdicts are not corrected "
        "for multiple comparisons: expect one in twenty by chance."
    )
    title = "Convergence, overfitting and model size"
    return _table("claims", title, columns, list(map(row, results.claims)), note)


def forgetting_table(results: Results) -> Table:
    columns = [*_columns("Model", "Regime", "Measure"), *_columns("Points", "Low", "High", format=points)]
    rows = [
        (found.model, found.regime, measure, estimate.value, *estimate.ends)
        for found in results.forgetting
        for measure, estimate in [
            ("backward transfer", found.backward_transfer),
            ("forgetting", found.forgetting),
            *((f"head start on {start.dataset}", start.gain) for start in found.head_starts if start.gain),
        ]
    ]
    note = (
        "Backward transfer is the mean change in score on the earlier datasets, from just after their own "
        "stage to the end. Forgetting is their mean fall from their best score. A head start is the "
        "validation score after a stage's first epoch minus that of direct training after its first. "
        "Low to High is the 95% interval over seeds."
    )
    return _table("forgetting", "Forgetting and head starts", columns, rows, note)


def order_table(results: Results) -> Table:
    columns = [Column("Dataset"), *_columns("Difficulty", "Low", "High", format=decimals(3))]
    rows = [
        (info.name, found.value, found.low, found.high)
        for info in results.plan.datasets
        if (found := info.difficulty)
    ]
    note = (
        f"{results.plan.order_rule} Only training images count. A target stays last, whatever its difficulty."
    )
    return _table("order", "Measured difficulty", columns, rows, note)


def runs_table(results: Results) -> Table:
    def mean(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    columns = [
        *_columns("Model", "Dataset", "Regime"),
        Column(metric_name(results).capitalize(), percent),
        Column("SD", lambda spread: f"{100 * spread:.2f}"),
        *(column for column, _ in _RUN_MEASURES),
    ]
    rows = []
    for (model, regime, dataset), by_seed in results.arms.items():
        scores = [run.test_score for run in by_seed.values()]
        means = [mean(map(measure, by_seed.values())) for _, measure in _RUN_MEASURES]
        rows.append(
            (model, dataset, regime, fmean(scores), stdev(scores) if len(scores) > 1 else None, *means)
        )
    note = (
        "Means over seeds. Score and loss are on the test split, and SD is the score's standard deviation in "
        "points. Time is training time, earlier stages included. A run has converged once it is within a "
        "point of its best validation score. Oscillation is how far the validation loss moves against its "
        "trend, per epoch. Overfit is the training minus the validation score at the best epoch, in points."
    )
    return _table("runs", "Accuracy, cost and convergence", columns, rows, note)


def recall_table(results: Results) -> Table:
    """A row for each class, since there may be hundreds, and a column for each model and regime."""
    arms = list(dict.fromkeys(arm[:2] for arm in results.arms))
    rows = []
    for info in results.plan.datasets:
        found, counts = {}, []
        for model, regime in arms:
            runs = results.arms.get((model, regime, info.name), {}).values()
            if stored := [read_predictions(results.store, run.stage) for run in runs]:
                counts = np.bincount(stored[0].labels, minlength=len(info.classes)).tolist()
                correct = np.mean([predictions.correct for predictions in stored], axis=0)
                found[model, regime] = recalls(stored[0].labels, correct, len(info.classes)).tolist()
        rows += [
            (
                info.name,
                info.classes[label],
                count,
                *(found[arm][label] if arm in found else None for arm in arms),
            )
            for label, count in enumerate(counts)
        ]
    columns = [*_columns("Dataset", "Class"), Column("Test images", _COUNT)]
    columns += [Column(f"{model}, {regime}", share) for model, regime in arms]
    note = "The share of each class's test images that were classified correctly, as a mean over seeds."
    return _table("recall", "Recall for each class", columns, rows, note, fold_above=15)


def datasets_table(results: Results) -> Table:
    columns = [
        Column("Dataset"),
        *_columns("Classes", "Training", "Validation", "Test", format=_COUNT),
        *_columns("Flips", "Fingerprint"),
    ]
    sizes = attrgetter("train_items", "val_items", "test_items")
    rows = [
        (info.name, len(info.classes), *sizes(info), "yes" if info.flip else "no", info.fingerprint[:12])
        for info in results.plan.datasets
    ]
    return _table("datasets", "Datasets", columns, rows)


def environments_table(results: Results) -> Table:
    counts = Counter(record.environment for record in results.records.values())
    headers = ["Device", "Hardware", "Threads", "Precision", "torch", "toprung"]
    rows = [(*(getattr(used, header.lower()) for header in headers), count) for used, count in counts.items()]
    return _table(
        "environments", "What the stages ran on", [*_columns(*headers), Column("Stages", _COUNT)], rows
    )


def _columns(*headers: str, format: Format | None = None) -> list[Column]:
    return [Column(header, format) for header in headers]


def _table(
    name: str, title: str, columns: list[Column], rows: Sequence[Any], note: str = "", fold_above: int = 30
) -> Table:
    rest = f"tables/{name}.csv has them all."
    return Table(name, title, columns, rows, note, folded=len(rows) > fold_above, rest=rest)
