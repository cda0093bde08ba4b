"""Running a study: plan it, train and score what the store lacks, and write the report."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from toprung.execution.executor import Executor, TaskGraph
from toprung.execution.job import Job
from toprung.execution.update import executor_factory, prepare_store, scoring_nodes, training_nodes
from toprung.files.arguments import WHOLE, checked
from toprung.files.paths import Place
from toprung.phrases import counted
from toprung.render.terminal import open_console
from toprung.store.plan import write_plan
from toprung.store.stages import read_headers
from toprung.study.config import RunConfig, make_config
from toprung.study.folder import earlier_plan, locked, write_study_file
from toprung.study.load import StudyResults, rebuild_report
from toprung.study.planning import prepare_job
from toprung.study.progress import logging_to, showing_progress
from toprung.study.results import Results

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("toprung")


@checked(train_size=WHOLE)
def run_study(
    study: Place | Mapping[str, Any],
    *,
    out: Place | None = None,
    store: Place | None = None,
    data_dirs: Place | Sequence[Place] = (),
    models: Sequence[str] | None = None,
    regimes: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    epochs: int | None = None,
    train_size: int | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    client: "Client | None" = None,
    progress: bool = True,
) -> StudyResults:
    """Train whatever the store lacks of a study, write its report, and return its results.

    `study` is a study file, the preset "paper", or a dict with a study file's keys. The other arguments are
    the flags of `toprung run`. With a dask.distributed `client` the stages run on its cluster, and it
    is left open. A stage that fails does not raise: it is in the result's `failures`.
    """
    config = make_config(
        study,
        out=out,
        store=store,
        data_dirs=data_dirs,
        workers=workers,
        threads=threads,
        device=device,
        cluster=client,
        models=models,
        regimes=regimes,
        seeds=seeds,
        epochs=epochs,
        train_size=train_size,
        skip_bad=skip_bad or None,
    )
    return StudyResults(train_and_report(config, progress=progress))


def train_and_report(config: RunConfig, *, progress: bool = True) -> Results:
    """`run_study`, once its arguments are checked. With `progress`, that is shown on standard error."""
    console = open_console(stderr=True)
    console.quiet = not progress
    with logging_to(console) if progress else nullcontext(), executor_factory(config.cluster) as executor_for:
        job = prepare_job(config)
        with locked(config.out):
            with closing(executor_for(job)) as executor:
                _train_and_score(job, executor, config.out, console)
            return rebuild_report(config.out)


def _train_and_score(job: Job, executor: Executor, out: Path, console: Console) -> None:
    """Bring the store up to date, and keep the plan in `out`, with what failed."""
    earlier, finished = earlier_plan(out), prepare_store(job)
    todo = [stage for stage in job.plan.stages if stage not in finished]
    if todo:
        executor.start()  # first, so that a cluster that is refused leaves the last run's plan as it is
    plan = job.plan.model_copy(update={"stages_reused": len(finished)})
    write_study_file(out, plan.study, earlier)
    write_plan(out, plan)

    with showing_progress(console, job, todo) as display:
        training = TaskGraph(job, training_nodes(job, todo), display)
        executor.run(training)

    trained, _ = read_headers(job.store, training.results, remember=True)
    scoring = TaskGraph(job, scoring_nodes(job, finished | trained))
    if scoring.pending:
        count = counted(len(scoring.pending), "evaluation")
        log.info("Scoring the trained models on earlier datasets and extra test sets: %s.", count)
        executor.run(scoring)

    unscored = [
        f"The stage '{scoring.label(name)}' could not be scored on a further test set. {reason}"
        for name, reason in scoring.failures.items()
    ]
    if training.failures or unscored:
        update = {"failures": training.failures, "warnings": (*plan.warnings, *unscored)}
        write_plan(out, plan.model_copy(update=update))
