"""Doing a job's work on a Dask cluster. Dask is an extra, so nothing imports it until a cluster is named.

On the client: `connect`, `admission`, `seats`, `submission` and `executor`. In a Dask worker: `remote`, which
starts the subprocesses of a local run; `check` runs in one of those. `messages` pass between the two sides.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from toprung.errors import InputError

if TYPE_CHECKING:
    from toprung.execution.executor import Executor
    from toprung.study.job import Job
    from toprung.study.request import Request


@contextmanager
def cluster_executors(request: "Request") -> Iterator[Callable[["Job"], "Executor"]]:
    try:
        import distributed  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"A cluster needs dask.distributed, which does not import ({error}). "
            'In the toprung folder, run: pip install ".[cluster]"'
        ) from error
    from toprung.execution.cluster.connect import connected
    from toprung.execution.cluster.executor import ClusterExecutor

    with connected(request.cluster) as client:
        yield partial(ClusterExecutor, client, request)
