"""Handing Dask a graph of work. Which piece runs where, and when, is left to Dask."""

import logging
import re
import time
from collections import Counter
from collections.abc import Iterator

from distributed import Client, Future, KilledWorker

from toprung.execution.cluster import remote
from toprung.execution.cluster.admission import Admission
from toprung.execution.executor import Tally
from toprung.execution.pool import Message
from toprung.study.job import Job

log = logging.getLogger("toprung")

_TRIES = 3  # in a row that end no new epoch, after which a piece has failed
_PATIENCE = 2.5  # seconds for Dask's work stealing to reach an idle worker


class Submission:
    """The futures of one tally's open pieces."""

    def __init__(
        self, client: Client, job: Job, run: str, rounds: Iterator[int], tally: Tally, admission: Admission
    ) -> None:
        self._client, self._job, self._run, self._rounds = client, job, run, rounds
        self._tally, self._admission = tally, admission
        self._futures: dict[str, Future[None]] = {}
        self._running: dict[str, str] = {}  # each piece's worker
        self._tries: Counter[str] = Counter()
        self._epochs: Counter[str] = Counter()
        self._errors: dict[str, str] = {}
        self._lopsided_since: float | None = None
        self._patience = _PATIENCE

    def hand_over(self) -> None:
        """Give Dask every open piece that is not running, in place of what it had of them."""
        pieces, number = self._tally.pieces, next(self._rounds)
        names = [name for name in self._tally.open if name not in self._running]
        for name in names:
            self._release(name)
        for name in sorted(names, key=lambda name: -pieces[name].priority):
            piece = pieces[name]
            errand = self._job.errand(piece.stage, piece.scoring)
            # Dask learns how long tasks take by the first part of their keys.
            kind = f"{piece.action}_{re.sub('[^a-z0-9]+', '_', errand.spec.model.lower())}"
            self._futures[name] = self._client.submit(
                remote.perform,
                self._run,
                name,
                piece.action,
                errand.model_dump_json(),
                *(self._futures[parent] for parent in self._tally.open[name]),
                key=f"{kind}-{number}-{name}-{self._run}",
                resources={self._run: 1},
                priority=piece.priority,
                retries=_TRIES - 1,
            )
        self._lopsided_since = None

    def hear(self, message: Message) -> None:
        name, event, worker = message.get("piece"), message["event"], self._admission.name(message["worker"])
        if event == "warning":
            log.warning("On the worker %s: %s", worker, message["text"])
            return
        future = self._futures.get(name or "")
        if name is None or future is None or (future.key != message["key"] and event != "done"):
            return  # from a task that was released, or was run once more
        if event == "started":
            if self._tries[name]:
                self._cut_short(name)  # Dask may hear of a worker's death before we do
                if name not in self._tally.open:
                    return
                log.info("%s goes on at the worker %s.", self._tally.label(name), worker)
            self._running[name] = message["worker"]
            self._tries[name] += 1
            self._errors.pop(name, None)
            self._patience = _PATIENCE
        elif event == "epoch" and message["number"] > self._epochs[name]:
            self._epochs[name], self._tries[name] = message["number"], 1
        elif event == "failed":
            self._errors[name] = f"{message['text']} (On the worker {worker}.)"
            if not message["fatal"]:
                log.warning("%s: %s", self._tally.label(name), self._errors[name])
                self._cut_short(name)
                return
            message = message | {"text": self._errors[name]}
        elif event == "done":
            self._release(name)
        self._tally.hear(name, message)

    def states(self) -> dict[str, str | None]:
        return {name: future.status for name, future in self._futures.items()}

    def forget(self, workers: set[str]) -> None:
        for name in [name for name, worker in self._running.items() if worker in workers]:
            self._cut_short(name)

    def _cut_short(self, name: str) -> None:
        """Dask's own counts will not do. They start anew with each handing over, they hold a worker's death
        against every task queued there, and they do not know that a stage may have come further each time.
        """
        self._running.pop(name, None)
        if self._tries[name] >= _TRIES:
            why = self._errors.get(name, "Its Dask worker died. If memory ran out, give the workers more.")
            self._fail(name, f"{why} It was tried {self._tries[name]} times.")

    def _fail(self, name: str, why: str) -> None:
        self._tally.fail(name, why)
        for ended in self._futures.keys() - self._tally.open.keys():
            self._release(ended)

    def settle(self, erred: list[str]) -> bool:
        """Deal with the pieces that Dask has given up on. True if any of them deserves another try."""
        for name in erred:
            if self._tally.open.get(name) != set():
                continue  # the error is that of a piece that it waits for
            if isinstance(error := self._futures[name].exception(), KilledWorker | remote.PieceFailed):
                self._cut_short(name)
            else:
                self._fail(name, f"{type(error).__name__}: {error}")
        return any(self._tally.open.get(name) == set() for name in erred)

    def is_lopsided(self) -> bool:
        """Has a seat stood empty while a piece was ready?

        Dask moves no task from a worker that has fewer tasks than threads, even if one stage fills them all.
        """
        seats = sum(len(member.seats) for member in self._admission.members.values())
        waiting = (
            name for name, waits in self._tally.open.items() if not waits and name not in self._running
        )
        if len(self._running) >= seats or not any(waiting):
            self._lopsided_since = None
        elif self._lopsided_since is None:
            self._lopsided_since = time.monotonic()
        elif time.monotonic() - self._lopsided_since > self._patience + len(self._futures) / 200:
            self._patience *= 2  # the seat may be serving another client
            return True
        return False

    def release(self) -> None:
        for name in list(self._futures):
            self._release(name)

    def _release(self, name: str) -> None:
        self._running.pop(name, None)
        if future := self._futures.pop(name, None):
            future.release()
