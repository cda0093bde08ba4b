"""What runs inside a Dask worker. It loads no torch: each seat is a subprocess, as in a local run.

So no two stages share a random state, the thread count and the allocator are those of a local run, and a
stage can be stopped, which a thread cannot be.
"""

import asyncio
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from toprung.errors import InputError, WorkError
from toprung.execution.cluster.messages import Invitation, Machine, Offer
from toprung.execution.pool import KEEP_MEMORY, Message, Pool, Seat
from toprung.execution.resources import usable_memory
from toprung.files.paths import python_path
from toprung.files.write import refresh
from toprung.store.spec import Frozen
from toprung.store.task import Errand

if TYPE_CHECKING:
    from distributed import Worker

# A client that is killed cannot say that it has gone, so an idle subprocess does not wait for ever.
_IDLE_SECONDS = 60


class PieceFailed(WorkError):
    """Raised so that Dask tries the piece again, and holds back what waits for it."""


class _Unwanted(Exception):
    pass


@dataclass
class _Guest:
    """One run on one worker. A subprocess never serves two runs, as it may hold a user's old modules."""

    environment: dict[str, str]
    machine: Machine | None = None
    free: list[Pool] = field(default_factory=list)  # of one seat each; the warmest is last
    timers: dict[Pool, threading.Timer] = field(default_factory=dict)
    gone: bool = False


@dataclass
class _Host:
    """One worker, which several runs may use at once. `changed` guards all of it."""

    idle_cores: int
    guests: dict[str, _Guest] = field(default_factory=dict)
    changed: threading.Condition = field(default_factory=threading.Condition)


_HOSTS: dict[str, _Host] = {}  # by id, since a process may hold several workers


def _cores(worker: "Worker") -> int:
    from dask.system import CPU_COUNT  # within the affinity and the container's limit

    return min(worker.state.nthreads, CPU_COUNT)


def _host(worker: "Worker") -> _Host:
    return _HOSTS.setdefault(worker.id, _Host(_cores(worker)))


async def check(invitation: Invitation, dask_worker: "Worker") -> Offer | str:
    """What this worker can give, or why it cannot take part."""
    try:
        return await asyncio.to_thread(_check, invitation, dask_worker)
    except InputError as error:
        return str(error)
    except _Unwanted:
        return "The run has ended."


def _check(invitation: Invitation, worker: "Worker") -> Offer:
    _check_folder(invitation)
    # Dask's nanny tells glibc to hand memory back at once, which would slow every step.
    environment = KEEP_MEMORY | {
        "TOPRUNG_OFFLINE": "1",
        "PYTHONPATH": os.pathsep.join([python_path(), str(invitation.working_folder)]),
    }
    host = _host(worker)
    guest = host.guests[invitation.run] = _Guest(environment)
    pool = Pool([Seat("cpu", invitation.threads or _cores(worker))], environment)
    try:
        for message in _messages(pool, "check", invitation, lambda: not guest.gone):
            if message["event"] == "warning":
                worker.log_event(invitation.run, message)
            elif message["event"] == "failed":
                pool.stop()
                raise InputError(message["text"])
    finally:
        _give_back(host, guest, pool)
    guest.machine = Machine.model_validate(message["answer"])
    memory = worker.memory_manager.memory_limit or usable_memory()
    return Offer(cores=_cores(worker), memory=memory, devices=guest.machine.devices)


def _check_folder(invitation: Invitation) -> None:
    folder = invitation.token.parent
    refresh(folder)
    if not os.path.exists(invitation.token):  # noqa: PTH110  (Path.exists raises where access is denied)
        raise InputError(
            f"It does not see the client's {folder}. Choose an output folder, or a --store, "
            "that every machine mounts at the same path."
        )
    try:
        tempfile.NamedTemporaryFile(dir=folder, prefix=invitation.token.name).close()
    except OSError as error:
        raise InputError(
            f"It cannot write to {folder}: {error.strerror}. "
            "Mount it writable there, and start the worker as a user who may write to it."
        ) from error


async def take_seats(run: str, seats: Sequence[Seat], dask_worker: "Worker") -> None:
    """Each piece of the run needs one of the resource named `run`, so only a checked worker gets any."""
    host = _host(dask_worker)
    with host.changed:
        guest = host.guests[run]
        (checker,) = guest.free
        checker.seats = [seats[0]]
        guest.free[:0] = [Pool([seat], guest.environment) for seat in reversed(seats[1:])]
    await dask_worker.set_resources(**{run: len(seats)})


async def leave(run: str, dask_worker: "Worker") -> None:
    host = _host(dask_worker)
    with host.changed:
        if guest := host.guests.pop(run, None):
            guest.gone = True
            for pool in guest.free:
                _rest(host, guest, pool, 0)


def perform(run: str, name: str, action: str, errand_json: str, *waited_for: None) -> None:
    """The task that Dask runs for each piece. All that it has to say goes out as events."""
    from distributed import get_worker

    worker, errand = get_worker(), Errand.model_validate_json(errand_json)
    key, host = worker.get_current_task(), _host(worker)
    if (guest := host.guests.get(run)) is None:
        return

    def tell(message: Message) -> None:
        worker.log_event(run, message | {"piece": name, "key": key})

    def is_wanted() -> bool:
        # Dask cannot stop a thread. It only marks the task, when its client cancels it or dies.
        task = worker.state.tasks.get(key)
        closing = worker.status.name in ("closing", "closed", "failed")
        return not guest.gone and not closing and task is not None and task.state != "cancelled"

    refresh(errand.store)
    # Dask runs a task again when the worker that held its result has died.
    if action == "train" and (errand.store / name).exists():
        tell({"event": "done", "answer": None})
        return
    assert guest.machine
    folders = guest.machine.folders
    try:
        with _seat(host, guest, _cores(worker), is_wanted) as pool:
            (seat,) = pool.seats
            task = errand.task(lambda images, size: folders[images][size], seat.device, seat.threads)
            tell({"event": "started"})
            for message in _messages(pool, action, task, is_wanted):
                tell(message)
                if message["event"] == "failed":
                    if seat.device != "cpu":
                        pool.stop()  # an error may have spoilt the process's GPU context for good
                    raise PieceFailed(message["text"])
    except _Unwanted:
        from distributed import Reschedule

        # Returning would pass for success, should the task be wanted after all.
        raise Reschedule from None


def _messages(pool: Pool, action: str, content: Frozen, is_wanted: Callable[[], bool]) -> Iterator[Message]:
    """Up to `done` or `failed`."""
    pool.submit(0, action, content)
    while not pool.idle():
        if not is_wanted():
            pool.stop()
            raise _Unwanted
        if heard := pool.poll():
            yield heard[1]


@contextmanager
def _seat(host: _Host, guest: _Guest, cores: int, is_wanted: Callable[[], bool]) -> Iterator[Pool]:
    """Dask keeps one run within its seats. This keeps several runs together within the worker's cores."""
    with host.changed:
        while not guest.free or (needed := min(guest.free[-1].seats[0].threads, cores)) > host.idle_cores:
            if not is_wanted():
                raise _Unwanted
            host.changed.wait(0.2)
        host.idle_cores -= needed
        pool = guest.free.pop()
    try:
        yield pool
    finally:
        with host.changed:
            host.idle_cores += needed
            _give_back(host, guest, pool)


def _give_back(host: _Host, guest: _Guest, pool: Pool) -> None:
    with host.changed:
        guest.free.append(pool)
        _rest(host, guest, pool, 0 if guest.gone else _IDLE_SECONDS)
        host.changed.notify_all()


def _rest(host: _Host, guest: _Guest, pool: Pool, seconds: float) -> None:
    """End the seat's subprocess after so long, unless it has work by then."""

    def stop_if_idle() -> None:
        with host.changed:
            if pool in guest.free:
                pool.stop()

    with suppress(KeyError):
        guest.timers[pool].cancel()
    timer = guest.timers[pool] = threading.Timer(seconds, stop_if_idle)
    timer.daemon = True
    timer.start()
