"""Bringing the store up to date with a job, or saying what that would take."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from toprung.errors import WorkError
from toprung.execution.cluster import cluster_executors
from toprung.execution.executor import Executor, LocalExecutor, Piece, Tally, Watcher
from toprung.files.write import writing
from toprung.store.evaluations import all_evaluations, is_whole
from toprung.store.plan import Plan, finished_stages, write_plan
from toprung.store.record import RecordHeader
from toprung.store.stages import clear_attempts, set_aside, unfinished_stages
from toprung.store.task import Scoring
from toprung.study.folder import write_study_file
from toprung.study.job import Job
from toprung.study.request import Request

log = logging.getLogger("toprung")


@contextmanager
def executors(request: Request) -> Iterator[Callable[[Job], Executor]]:
    """Gives each job its executor. A cluster is reached at once, so that a wrong address costs no time."""
    if request.cluster is None:
        yield LocalExecutor
    else:
        with cluster_executors(request) as executor_for:
            yield executor_for


def train_missing(
    job: Job,
    executor: Executor,
    out: Path,
    earlier: Plan | None,
    watch: Callable[[Job, list[str]], AbstractContextManager[Watcher]],
) -> None:
    finished = take_stock(job)
    todo = [stage for stage in job.plan.stages if stage not in finished]
    plan = job.plan.model_copy(update={"stages_reused": len(finished)})
    with ExitStack() as stack:
        stack.callback(executor.stop)
        if todo:
            executor.start()  # a cluster that is refused leaves the last run's plan as it is
        write_study_file(out, plan.study, earlier)
        write_plan(out, plan)
        with watch(job, todo) as watcher:
            training = Tally(job, _training(job, todo), watcher)
            executor.run(training)
        trained = finished_stages(job.store, training.answers, remember=True)[0]
        scoring = Tally(job, missing_scores(job, finished | trained))
        if scoring.open:
            log.info(
                "Scoring finished stages on earlier datasets and extra test sets: %d to do.",
                len(scoring.open),
            )
            executor.start()
            executor.run(scoring)
    unscored = [
        f"{scoring.label(name)} could not be scored on a further test set. {why}"
        for name, why in scoring.failures.items()
    ]
    if training.failures or unscored:
        update = {"failures": training.failures, "warnings": (*plan.warnings, *unscored)}
        write_plan(out, plan.model_copy(update=update))


def take_stock(job: Job) -> dict[str, RecordHeader]:
    """The job's whole stages. Damaged ones are moved out of the way."""
    with writing(job.store):
        job.store.mkdir(parents=True, exist_ok=True)
    finished, damaged = finished_stages(job.store, job.plan.stages, remember=True)
    for stage, why in damaged.items():
        if place := set_aside(job.store, stage):
            log.warning("%s. The stage is set aside as %s and trained again.", why, place)
    for stage in unfinished_stages(job.store) & finished.keys():
        clear_attempts(job.store, stage)
    return finished


def _training(job: Job, todo: Collection[str]) -> dict[str, Piece]:
    """The longest chain goes first."""
    lengths = chain_costs(job, {stage: job.epoch_cost(stage) * job.epochs(stage) for stage in todo})
    return {
        stage: Piece(
            stage,
            waits_for=frozenset(other for other in job.plan.stages[stage].spec.waits_for if other in lengths),
            priority=lengths[stage],
        )
        for stage in todo
    }


def missing_scores(job: Job, records: Mapping[str, RecordHeader]) -> dict[str, Piece]:
    """The evaluations that the store lacks."""
    pieces = {}
    for evaluation in dict.fromkeys(all_evaluations(job.plan)):
        if evaluation.stage not in records or evaluation.head not in records:
            continue
        if not is_whole(file := evaluation.file(job.store, records)):
            pieces[file.stem] = Piece(
                evaluation.stage,
                "score",
                (Scoring(head=evaluation.head, file=file), evaluation.fingerprint),
                priority=job.surveys[records[evaluation.stage].spec.model].multiplications,
            )
    return pieces


def chain_costs(job: Job, costs: Mapping[str, float]) -> dict[str, float]:
    """For each stage in `costs`, its own cost and that of the longest chain that waits for it."""
    totals: dict[str, float] = {}
    after: dict[str, float] = defaultdict(float)
    for stage in reversed(job.plan.stages):
        if stage in costs:
            totals[stage] = costs[stage] + after[stage]
            for parent in job.plan.stages[stage].spec.waits_for:
                after[parent] = max(after[parent], totals[stage])
    return totals


@dataclass(frozen=True)
class Forecast:
    job: Job
    seconds: dict[str, float]  # for each unfinished stage, should it never stop early
    total_seconds: float


def forecast(job: Job, executor: Executor) -> Forecast:
    """Time a few steps of each model in a real worker, and scale them up."""
    finished, _ = finished_stages(job.store, job.plan.stages, remember=False)
    todo = [stage for stage in job.plan.stages if stage not in finished]
    one_of_each = {job.plan.stages[stage].spec.model: stage for stage in todo}
    per_image = {}
    with ExitStack() as stack:
        stack.callback(executor.stop)
        for model, stage in one_of_each.items():  # one at a time, in a process that is warm after the first
            executor.start()
            executor.run(timing := Tally(job, {stage: Piece(stage, "time")}))
            if timing.failures:
                raise WorkError(f"The model {model} could not be timed. {timing.failures[stage]}")
            per_image[model] = timing.answers[stage]
    seconds = {
        stage: per_image[job.plan.stages[stage].spec.model] * job.epoch_images(stage) * job.epochs(stage)
        for stage in todo
    }
    return Forecast(job, seconds, wall_seconds(job, seconds))


def wall_seconds(job: Job, seconds: dict[str, float]) -> float:
    """The work shared evenly among the workers, or the longest chain where that takes longer."""
    return max([sum(seconds.values()) / max(1, len(job.seats)), *chain_costs(job, seconds).values()])
