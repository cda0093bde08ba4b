"""How many stages a worker takes at once, and on which devices."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from toprung.execution.cluster.messages import Offer
from toprung.execution.pool import Seat
from toprung.execution.resources import most_at_once


@dataclass(frozen=True)
class Member:
    """A worker that has passed the check."""

    seats: tuple[Seat, ...]
    cards: tuple[str, ...]  # the identity of each seat's device


def seat_worker(offer: Offer, threads: int | None, stage_bytes: int, others: Iterable[Member]) -> Member:
    """A stage gets all of the worker's cores, unless `threads` divides them.

    Workers on one machine may all see all of its cards, so each seat takes the one that is least in use.
    """
    threads = threads or offer.cores
    used = Counter(card for other in others for card in other.cards)
    devices = []
    for _ in range(most_at_once(offer.cores // threads, list(offer.devices), offer.memory, stage_bytes)):
        devices.append(min(offer.devices, key=lambda device: used[offer.devices[device]]))
        used[offer.devices[devices[-1]]] += 1
    return Member(
        tuple(Seat(device, threads) for device in devices), tuple(offer.devices[device] for device in devices)
    )
