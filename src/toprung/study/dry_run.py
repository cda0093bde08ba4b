"""A dry run: a study's stages and the time that they would take, with nothing trained or written."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from toprung.execution.job import Job
from toprung.execution.update import estimate_seconds, executor_factory
from toprung.render.numbers import duration
from toprung.render.report import Column, Report, Table
from toprung.render.terminal import open_console
from toprung.store.record import FORMAT
from toprung.study.config import RunConfig
from toprung.study.planning import prepare_job
from toprung.study.progress import logging_to, workers_phrase

_MOST_ROWS = 100


@dataclass(frozen=True)
class DryRun:
    job: Job
    seconds: Mapping[str, float]  # of each stage that is still to train, if it never stops early

    def to_json(self) -> dict[str, Any]:
        plan = self.job.plan
        return {
            "format": FORMAT,
            "order": [info.name for info in plan.datasets],
            "stages_to_train": len(self.seconds),
            "stages_reused": len(plan.stages) - len(self.seconds),
            "estimated_seconds": self.job.wall_seconds(self.seconds),
            "stages": [
                {
                    "stage": stage,
                    "label": planned.label,
                    "model": planned.spec.model,
                    "datasets": planned.datasets,
                    "seed": planned.spec.seed,
                    "init_from": planned.spec.init_from,
                    "done": stage not in self.seconds,
                    "estimated_seconds": self.seconds.get(stage),
                }
                for stage, planned in plan.stages.items()
            ],
        }

    def report(self) -> Report:
        return Report(f"Dry run of {self.job.plan.name}", self._headline(), [self._table()])

    def _headline(self) -> str:
        stages, todo = len(self.job.plan.stages), len(self.seconds)
        if not todo:
            done = "The study's one stage is done" if stages == 1 else f"All {stages:,} stages are done"
            return f"{done}, so a run would only rebuild the report."
        left = f"{todo:,} of the {stages:,} stages {'is' if todo == 1 else 'are'}"
        return (
            f"{'The one stage is' if stages == 1 else left} still to train. That takes up to "
            f"{duration(self.job.wall_seconds(self.seconds))} with {workers_phrase(self.job.slots)}, "
            "and less if training stops early."
        )

    def _table(self) -> Table:
        columns = [
            Column("Stage"),
            Column("Model, datasets, seed"),
            Column("State"),
            Column("Time, at most", lambda seconds: duration(seconds) if seconds else ""),
        ]
        rows = [
            (
                stage,
                planned.label,
                "to train" if stage in self.seconds else "done",
                self.seconds.get(stage, 0),
            )
            for stage, planned in self.job.plan.stages.items()
        ]
        if len(rows) > _MOST_ROWS:
            rows.sort(key=lambda row: -row[3])
        return Table(
            "stages",
            "Stages",
            columns,
            rows,
            note="Times are estimated from a few real steps of each model." if self.seconds else "",
            terminal_rows=_MOST_ROWS,
            rest="They are the longest; --json lists all.",
        )


def dry_run(config: RunConfig) -> DryRun:
    """Plan the study, and time each model that has stages to train. Missing datasets are downloaded."""
    with logging_to(open_console(stderr=True)), executor_factory(config.cluster) as executor_for:
        job = prepare_job(config)
        with closing(executor_for(job)) as executor:
            return DryRun(job, estimate_seconds(job, executor))
