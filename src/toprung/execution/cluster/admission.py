"""Checking each worker, whenever it joins, before it gets any of a run's work."""

import logging
import pkgutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import Client

from toprung import __version__
from toprung.errors import InputError
from toprung.execution.cluster import remote
from toprung.execution.cluster.messages import Invitation
from toprung.execution.cluster.seats import Member, seat_worker
from toprung.phrases import counted, some

log = logging.getLogger("toprung")

_MOST_PROBLEMS = 3


class Admission:
    """Each check has a thread, as one may decode datasets for minutes while other workers train."""

    def __init__(self, client: Client, invitation: Invitation, stage_bytes: int) -> None:
        self._client, self._invitation, self._stage_bytes = client, invitation, stage_bytes
        self.members: dict[str, Member] = {}  # by address
        self._names: dict[str, str] = {}
        self._checking: set[str] = set()
        self._unreached: set[str] = set()
        self._seated: dict[str, Member] = {}  # the members, and those about to be
        self._refused: dict[str, str] = {}
        self._outcomes: dict[str, Member | str | None] = {}  # None: it could not be reached
        self._lock = threading.Lock()

    def name(self, address: str) -> str:
        return self._names.get(address, address)

    def admit_all(self) -> None:
        """Check the workers that are there now. One that fails stops the run before it has begun."""
        self.look()
        first = set(self._checking)
        if first:
            log.info("Checking %s.", counted(len(first), "worker"))
        while first & self._checking:
            time.sleep(0.1)
            self.look()
            self.collect()
        self.raise_refusals()

    def look(self) -> set[str]:
        """Start to check the new workers. Returns those that have gone."""
        present = self._client.scheduler_info(n_workers=-1).get("workers", {})
        gone = self._checking.difference(present)
        for address in list(self.members):
            # One that has come back at its old address lacks the run's resource.
            if self._invitation.run not in present.get(address, {}).get("resources", {}):
                log.warning("The worker %s has left.", self.name(address))
                gone.add(address)
                del self.members[address]
                with self._lock:
                    self._seated.pop(address, None)
        self._refused = {address: why for address, why in self._refused.items() if address in present}
        self._checking -= gone
        for address in present.keys() - self.members.keys() - self._refused.keys() - self._checking:
            name = str(present[address]["name"])
            self._names[address] = address if name == address else f"{name} ({address})"
            self._checking.add(address)
            threading.Thread(target=self._check, args=[address], daemon=True).start()
        return gone

    def collect(self) -> dict[str, Member | str]:
        """The checks that have ended since the last call: each worker's seats, or why it has none."""
        with self._lock:
            outcomes, self._outcomes = self._outcomes, {}
        self._checking -= outcomes.keys()
        for address, outcome in outcomes.items():
            if isinstance(outcome, Member):
                self.members[address] = outcome
                self._unreached.discard(address)
            elif outcome:
                self._refused[address] = outcome
        return {address: outcome for address, outcome in outcomes.items() if outcome}

    @property
    def is_checking(self) -> bool:
        return bool(self._checking)

    def raise_refusals(self) -> None:
        by_cause = defaultdict(list)
        for address, why in sorted(self._refused.items()):
            by_cause[why].append(self.name(address))
        lines = [
            f"The worker {names[0]} cannot run this study"
            + f", and neither can {some(names[1:], 3)}" * (len(names) > 1)
            + f". {why}"
            for why, names in by_cause.items()
        ]
        if len(lines) > _MOST_PROBLEMS:
            lines[_MOST_PROBLEMS:] = ["Other workers fail for other reasons."]
        if lines:
            raise InputError("\n".join(lines))

    def dismiss(self) -> None:
        """Have the workers end the run's subprocesses. Those that do not hear this end them anyway."""
        if addresses := [*self.members, *self._checking, *self._refused]:
            with suppress(Exception):
                run = self._invitation.run
                self._client.run(remote.leave, run, workers=addresses, on_error="ignore", callback_timeout=2)

    def _check(self, address: str) -> None:
        outcome: Member | str | None
        try:
            outcome = self._seat(address)
        except OSError as error:
            # The first time, it has most likely died, and will not be checked again.
            outcome = None
            if address in self._unreached:
                outcome = (
                    f"The scheduler cannot connect to it ({error}). Open its --worker-port in the firewall, "
                    "or start it with a --host or --interface that the scheduler reaches."
                )
            self._unreached.add(address)
        except Exception as error:
            outcome = (
                f"Its check broke off with {type(error).__name__}: {error}. "
                "Give it the client's versions of Python, Dask and toprung, and start it again."
            )
        with self._lock:
            self._outcomes[address] = outcome
            if not isinstance(outcome, Member):
                self._seated.pop(address, None)

    def _seat(self, address: str) -> Member | str:
        def there(function: Callable[..., Any], *arguments: object) -> Any:
            return self._client.run(function, *arguments, workers=[address])[address]

        remedy = f"Install toprung {__version__} with its cluster extra there, and start the worker again."
        try:
            # A function of the standard library, since the worker may have none of ours.
            version = there(pkgutil.resolve_name, "toprung:__version__")
        except (ImportError, AttributeError):
            return f"It has no toprung. {remedy}"
        if version != __version__:
            return f"It has toprung {version}, and the client has {__version__}. {remedy}"
        offer = there(remote.check, self._invitation)
        if isinstance(offer, str):
            return offer
        with self._lock:
            member = seat_worker(offer, self._invitation.threads, self._stage_bytes, self._seated.values())
            self._seated[address] = member
        there(remote.take_seats, self._invitation.run, member.seats)
        return member
