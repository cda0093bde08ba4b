"""What --dry-run prints."""

from typing import Any

from rich.console import Console

from toprung.render.tables import Column, Table, duration
from toprung.render.terminal import print_line, print_table
from toprung.store.record import FORMAT
from toprung.study.progress import workers_phrase
from toprung.study.run import Forecast

_MOST_ROWS = 100


def forecast_json(forecast: Forecast) -> dict[str, Any]:
    plan = forecast.job.plan
    return {
        "format": FORMAT,
        "order": [info.name for info in plan.datasets],
        "stages_to_train": len(forecast.seconds),
        "stages_reused": len(plan.stages) - len(forecast.seconds),
        "estimated_seconds": forecast.total_seconds,
        "stages": [
            {
                "stage": stage,
                "label": planned.label,
                "model": planned.spec.model,
                "datasets": planned.datasets,
                "seed": planned.spec.seed,
                "init_from": planned.spec.init_from,
                "done": stage not in forecast.seconds,
                "estimated_seconds": forecast.seconds.get(stage),
            }
            for stage, planned in plan.stages.items()
        ],
    }


def print_forecast(console: Console, forecast: Forecast) -> None:
    stages, todo = forecast.job.plan.stages, forecast.seconds
    sentence = f"All {len(stages)} stages are done, so a run would only rebuild the report."
    if todo:
        sentence = (
            f"{len(todo)} of the {len(stages)} stages are still to train. That takes up to "
            f"{duration(forecast.total_seconds)} with {workers_phrase(forecast.job)}, "
            "and less where stages stop early."
        )
    print_line(console, sentence, "bold")
    columns = [
        Column("Stage"),
        Column("Trains"),
        Column("State"),
        Column("At most", lambda s: duration(s) if s else ""),
    ]
    rows = [
        (stage, planned.label, "to train" if stage in todo else "done", todo.get(stage, 0))
        for stage, planned in stages.items()
    ]
    note = "Times are scaled from a few timed steps."
    if len(rows) > _MOST_ROWS:
        rows.sort(key=lambda row: -row[3])
        note = f"The longest {_MOST_ROWS} of {len(rows):,}; --json lists all. {note}"
    print_table(console, Table("stages", "Stages", columns, rows[:_MOST_ROWS], note))
