"""Reaching a Dask scheduler."""

import logging
import pkgutil
import queue
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distributed import Client

from toprung.errors import InputError, ToprungError, WorkError
from toprung.execution.cluster import remote
from toprung.execution.executor import NOTHING_LOST

_SECONDS = 5
_ADDRESS = re.compile(r"(\w+://)?[^\s/]+:(?P<port>\d{1,5})/?")


@contextmanager
def connected(cluster: object) -> Iterator[Client]:
    """A client for `cluster`: a new one for an address, or the caller's own, which is left open."""
    if isinstance(cluster, str):
        # It would log a traceback for a lost scheduler, beside our message.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        client = _connect(cluster.strip())
        try:
            with _in_use(client):
                yield client
        finally:
            with suppress(OSError):
                client.close(timeout=_SECONDS)
    elif not isinstance(cluster, Client) or cluster.asynchronous:
        raise InputError(
            "client must be a distributed.Client that is not asynchronous, and has the type "
            f"{type(cluster).__name__}. Give Client(cluster) or Client(address)."
        )
    elif cluster.status != "running":
        raise InputError(f"The client is {cluster.status}. Give one that is connected to its scheduler.")
    else:
        with _in_use(cluster):
            yield cluster


@contextmanager
def _in_use(client: Client) -> Iterator[None]:
    """Check the scheduler, and turn the errors that follow from losing it into one message."""
    address = address_of(client)
    try:
        _check_scheduler(client)
        yield
    except Exception as error:  # what Dask raises depends on the call that was under way
        if isinstance(error, ToprungError) or client.status == "running":
            raise
        raise lost_scheduler(address) from error


def lost_scheduler(address: str) -> WorkError:
    return WorkError(
        f"The scheduler at {address} has gone, or has cancelled the study's work. "
        f"Run the study again when it is back. {NOTHING_LOST}"
    )


def _connect(address: str) -> Client:
    # Without an address, Dask would start a cluster of its own.
    if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found["port"]) < 1 << 16:
        raise InputError(
            f"--cluster '{address}' is not a scheduler's address. Give the one that `dask scheduler` prints, "
            "such as tcp://HOST:8786."
        )
    results: queue.SimpleQueue[Client | Exception] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            results.put(Client(address.rstrip("/"), timeout=_SECONDS, set_as_default=False, name="toprung"))
        except Exception as error:  # by transport and by step: OSError, TypeError, ValueError, RuntimeError
            results.put(error)

    # Dask's time-out does not cover its handshake, so it would wait for ever on a port that stays silent.
    threading.Thread(target=attempt, daemon=True).start()
    cause = "the port is open, but nothing replies"
    with suppress(queue.Empty):
        if isinstance(result := results.get(timeout=_SECONDS + 2), Client):
            return result
        cause = str(result.__cause__ or result).rpartition(">: ")[2] or cause
    remedy = "If it uses TLS, start the address with tls://."
    if address.startswith("tls://"):
        remedy = "TLS needs the CA file and the client's certificate and key in Dask's configuration."
    raise InputError(
        f"No Dask scheduler answers at {address} ({cause}). "
        f"Check that `dask scheduler` runs there, and that no firewall is in the way. {remedy}"
    )


def _check_scheduler(client: Client) -> None:
    """The scheduler unpacks the graph, and so must be able to import the function in it."""
    try:
        client.run_on_scheduler(
            pkgutil.resolve_name, f"{remote.__name__}:{remote.run_task.__name__}.__name__"
        )
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"The scheduler at {address_of(client)} cannot import toprung's task ({error}). "
            "Install the client's version of toprung there, and start it again."
        ) from error


def address_of(client: Client) -> str:
    return str(client.scheduler.address) if client.scheduler else "its address"
