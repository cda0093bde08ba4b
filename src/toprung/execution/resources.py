"""How many workers suit this machine, within its CPU affinity and its container's limits."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from toprung.execution.pool import Seat

_CGROUP = Path("/sys/fs/cgroup")
_STAGES_PER_GPU = 3


def _limit(*names: str) -> list[int]:
    """The numbers in the container's control files. Empty where there is no limit."""
    try:
        numbers = [
            int(word) for name in names for word in (_CGROUP / name).read_text(encoding="ascii").split()
        ]
    except (OSError, ValueError):  # no such file, or "max"
        return []
    return numbers if all(number > 0 for number in numbers) else []


def usable_cores() -> int:
    # A second hardware thread on a core adds little to matrix arithmetic.
    counts = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        counts.append(len(os.sched_getaffinity(0)))
    if quota := _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def usable_memory() -> int:
    # The total, not what is free just now: the thread count follows from it, and must not vary between runs.
    return min(
        int(psutil.virtual_memory().total),
        *_limit("memory.max"),
        *_limit("memory/memory.limit_in_bytes"),
        1 << 62,
    )


def most_at_once(wanted: int, devices: Sequence[str], memory: int, stage_bytes: int) -> int:
    """As many of the wanted stages as the memory and the GPUs have room for, and at least one."""
    room = [wanted, int(0.75 * memory) // stage_bytes]
    if devices[0] != "cpu":
        room.append(1 if devices[0] == "mps" else _STAGES_PER_GPU * len(devices))
    return max(1, min(room))


def choose_seats(
    devices: Sequence[str], *, chains: int, bytes_per_worker: int, workers: int | None, threads: int | None
) -> list[Seat]:
    """Several one-thread stages beat one stage on all threads. `chains` is how many can run at once."""
    cores = usable_cores()
    if workers is None:
        workers = most_at_once(
            min(cores // (threads or 1), chains), devices, usable_memory(), bytes_per_worker
        )
    return [
        Seat(devices[seat % len(devices)], threads or max(1, cores // workers)) for seat in range(workers)
    ]
