"""What it takes to do a graph of work, and doing one on this machine's workers."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from toprung.errors import WorkError
from toprung.execution.pool import Message, Pool
from toprung.store.record import Epoch
from toprung.store.task import Scoring
from toprung.study.job import Job

log = logging.getLogger("toprung")

NOTHING_LOST = "Finished stages are whole, and will be reused."


@dataclass(frozen=True)
class Piece:
    """One piece of work on a stage."""

    stage: str
    action: Literal["train", "score", "time"] = "train"
    scoring: tuple[Scoring, str] | None = None  # with the test set's fingerprint
    waits_for: frozenset[str] = frozenset()  # other pieces, which have a higher priority
    priority: float = 0  # the highest goes first


class Watcher(Protocol):
    def started(self, stage: str) -> None: ...
    def epoch_ended(self, stage: str, number: int, epoch: Epoch) -> None: ...
    def ended(self, stage: str, failure: str | None) -> None: ...


class Tally:
    """How far the pieces have come. It tells the watcher, and skips what waits for a piece that failed."""

    def __init__(self, job: Job, pieces: Mapping[str, Piece], watcher: Watcher | None = None) -> None:
        self.pieces, self._job, self._watcher = pieces, job, watcher
        self.open = {
            name: set(piece.waits_for) for name, piece in pieces.items()
        }  # what each still waits for
        self.answers: dict[str, Any] = {}
        self.failures: dict[str, str] = {}
        self.children: dict[str, list[str]] = defaultdict(list)
        for name, piece in pieces.items():
            for parent in piece.waits_for:
                self.children[parent].append(name)

    def label(self, name: str) -> str:
        return self._job.plan.stages[self.pieces[name].stage].label

    def hear(self, name: str, message: Message) -> None:
        """Take a worker's message. A failure that every other piece would meet too ends the run."""
        if message.get("fatal"):
            raise WorkError(f"{message['text']} {NOTHING_LOST}")
        match message["event"]:
            case "warning":
                log.warning("%s", message["text"])
            case "started" if self._watcher:
                self._watcher.started(name)
            case "epoch" if self._watcher:
                self._watcher.epoch_ended(name, message["number"], Epoch(**message["epoch"]))
            case "failed":
                self.fail(name, message["text"])
            case "done":
                self.answers[name] = message["answer"]
                self._end(name, None)
                for child in self.children[name]:
                    self.open.get(child, set()).discard(name)

    def fail(self, name: str, why: str) -> None:
        self.failures[name] = why
        self._end(name, why)
        for child in self.children[name]:
            if child in self.open:
                self.fail(child, f"Skipped: it waits for {self.label(name)}, which did not finish.")

    def _end(self, name: str, failure: str | None) -> None:
        del self.open[name]
        if self._watcher:
            self._watcher.ended(name, failure)


class Executor(Protocol):
    def start(self) -> None:
        """Make sure that the workers can do the job. Only the first call acts."""

    def run(self, tally: Tally) -> None:
        """Work until no piece is open."""

    def stop(self) -> None:
        """End whatever still runs."""


class LocalExecutor:
    def __init__(self, job: Job) -> None:
        self._job, self._pool = job, Pool(job.seats)

    def start(self) -> None:
        pass  # preparing the job has checked this machine

    def run(self, tally: Tally) -> None:
        pieces, pool = tally.pieces, self._pool
        ready = sorted((-pieces[name].priority, name) for name, waits in tally.open.items() if not waits)
        running: dict[int, str] = {}
        while tally.open:
            for seat in pool.idle()[: len(ready)]:
                _, running[seat] = heapq.heappop(ready)
                piece = pieces[running[seat]]
                pool.submit(seat, piece.action, self._job.task(piece.stage, pool.seats[seat], piece.scoring))
                tally.hear(running[seat], {"event": "started"})
            if heard := pool.poll():
                name, message = running[heard[0]], heard[1]
                tally.hear(name, message)
                for child in tally.children[name] if message["event"] == "done" else ():
                    if tally.open.get(child) == set():
                        heapq.heappush(ready, (-pieces[child].priority, child))

    def stop(self) -> None:
        self._pool.stop()
