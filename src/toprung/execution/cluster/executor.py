"""One run on a cluster: letting workers in, and following the work until it is done."""

import logging
import queue
import time
import uuid
from contextlib import suppress
from itertools import count
from pathlib import Path

from distributed import Client

from toprung.errors import WorkError
from toprung.execution.cluster.admission import Admission
from toprung.execution.cluster.connect import address_of, lost_scheduler
from toprung.execution.cluster.messages import Invitation
from toprung.execution.cluster.submission import Submission
from toprung.execution.executor import NOTHING_LOST, Tally
from toprung.execution.pool import Message
from toprung.files.write import refresh, writing
from toprung.store.spec import ARITHMETIC
from toprung.study.job import Job
from toprung.study.request import Request

log = logging.getLogger("toprung")

_SECONDS_BETWEEN_LOOKS = 0.5
_NFS_SECONDS = 90  # a machine may keep its listing of a folder for 60


def invitation_to(run: str, request: Request, job: Job, token: Path) -> Invitation:
    return Invitation(
        run=run,
        arithmetic=ARITHMETIC,
        token=token,
        study=request.study.model_dump_json(),
        data_dirs=tuple(folder.absolute() for folder in request.data_dirs),
        working_folder=Path.cwd(),
        datasets={info.fingerprint: info.name for info in job.plan.datasets}
        | {extra.fingerprint: extra.name for info in job.plan.datasets for extra in info.test_sets},
        models={
            job.references[name]: found.fingerprint
            for name, found in job.surveys.items()
            if found.fingerprint
        },
        device=request.device,
        threads=request.threads,
    )


class ClusterExecutor:
    def __init__(self, client: Client, request: Request, job: Job) -> None:
        self._client, self._request, self._job = client, request, job
        self._address = address_of(client)
        # It is in every key, or Dask would take two clients' equal stages for one, whatever their stores.
        self._run = f"toprung-{uuid.uuid4().hex[:12]}"
        self._events: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._admission: Admission | None = None
        self._token: Path | None = None
        self._graph: Submission | None = None
        self._rounds = count()
        self._any_passed = self._said_waiting = False

    def start(self) -> None:
        if self._admission:
            return
        # A dry run makes no store.
        folder = next(folder for folder in (self._job.store, *self._job.store.parents) if folder.is_dir())
        self._token = folder / f".{self._run}"
        with writing(folder):
            self._token.touch()
        self._client.subscribe_topic(self._run, lambda event: self._events.put(event[1]))
        invitation = invitation_to(self._run, self._request, self._job, self._token)
        self._admission = Admission(self._client, invitation, self._job.stage_bytes)
        self._admission.admit_all()
        self._count_seats(self._admission)

    def run(self, tally: Tally) -> None:
        if not tally.open:
            return
        admission = self._admission
        assert admission
        graph = self._graph = Submission(self._client, self._job, self._run, self._rounds, tally, admission)
        graph.hand_over()  # also with no worker yet, so that an adaptive cluster asks for some
        next_look = 0.0
        while tally.open:
            with suppress(queue.Empty):
                graph.hear(self._events.get(timeout=0.1))
            if tally.open and time.monotonic() >= next_look:
                self._look(graph, admission)
                next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        graph.release()
        self._await_files(tally)

    def _look(self, graph: Submission, admission: Admission) -> None:
        gone = admission.look()
        # An error comes after the events that explain it, so first note the errors and then read on.
        states = graph.states()
        if self._client.status != "running" or "cancelled" in states.values():
            raise lost_scheduler(self._address)
        while not self._events.empty():
            graph.hear(self._events.get())
        graph.forget(gone)
        must_hand_over = graph.settle([name for name, state in states.items() if state == "error"])
        had_none = not admission.members
        for address, outcome in admission.collect().items():
            if isinstance(outcome, str):
                log.warning("The worker %s is left out. %s", admission.name(address), outcome)
            else:
                log.info("The worker %s has joined.", admission.name(address))
                must_hand_over |= had_none  # Dask does not look again at tasks that no worker could take
        self._count_seats(admission)
        if not admission.members and not admission.is_checking:
            if not self._any_passed:
                admission.raise_refusals()
            if not self._said_waiting:
                log.info("Waiting for a worker to join the scheduler at %s. Ctrl-C stops.", self._address)
            self._said_waiting = True
        if must_hand_over or graph.is_lopsided():
            graph.hand_over()

    def _count_seats(self, admission: Admission) -> None:
        if admission.members:
            self._any_passed, self._said_waiting = True, False
            self._job.seats[:] = [seat for member in admission.members.values() for seat in member.seats]

    def _await_files(self, tally: Tally) -> None:
        """On NFS, what another machine has written may take a while to show here."""
        pieces = [tally.pieces[name] for name in tally.answers if tally.pieces[name].action != "time"]
        unseen = [
            piece.scoring[0].file if piece.scoring else self._job.store / piece.stage for piece in pieces
        ]
        deadline = time.monotonic() + _NFS_SECONDS
        while unseen:
            refresh(unseen[0].parent)
            if unseen := [path for path in unseen if not path.exists()]:
                if time.monotonic() > deadline:
                    raise WorkError(
                        f"A worker has written {unseen[0]}, but this machine does not see it. "
                        f"Check the shared folder's mount, and run again. {NOTHING_LOST}"
                    )
                time.sleep(0.5)

    def stop(self) -> None:
        if self._graph:
            self._graph.release()
        if self._admission and self._client.status == "running":
            self._admission.dismiss()
            self._client.unsubscribe_topic(self._run)
        if self._token:
            with suppress(OSError):
                self._token.unlink()
