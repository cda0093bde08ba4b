"""Running a study."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from toprung.files.paths import Place
from toprung.render.terminal import open_console
from toprung.study.folder import earlier_plan, locked
from toprung.study.job import prepare_job
from toprung.study.load import StudyResults, rebuild_report
from toprung.study.progress import messages_on, watching
from toprung.study.request import Request, make_request
from toprung.study.results import Results
from toprung.study.run import Forecast, executors, forecast, train_missing

if TYPE_CHECKING:
    from distributed import Client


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
    request = make_request(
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
    return StudyResults(carry_out(request, progress=progress))


def carry_out(request: Request, *, progress: bool = True) -> Results:
    console = open_console(stderr=True)
    console.quiet = not progress
    with messages_on(console) if progress else nullcontext(), executors(request) as executor_for:
        job = prepare_job(request)
        with locked(request.out):
            earlier, watch = earlier_plan(request.out), partial(watching, console)
            train_missing(job, executor_for(job), request.out, earlier, watch)
            return rebuild_report(request.out)


def dry_run(request: Request) -> Forecast:
    with messages_on(open_console(stderr=True)), executors(request) as executor_for:
        job = prepare_job(request)
        return forecast(job, executor_for(job))
