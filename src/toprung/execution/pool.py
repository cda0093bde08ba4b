"""Worker processes on this machine.

They are plain subprocesses, not multiprocessing's: those would import the user's main module again,
which fails in a notebook and reruns a script that has no __main__ guard.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from toprung.files.paths import python_path
from toprung.store.spec import Frozen

# glibc hands large blocks back to the system after every step, and faults them in again at the next.
# A step also walks through more small pages than the processor can keep the addresses of.
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

Message = dict[str, Any]
Process = subprocess.Popen[bytes]


@dataclass(frozen=True)
class Seat:
    """Where one worker runs."""

    device: str
    threads: int


class Pool:
    def __init__(self, seats: list[Seat], environment: Mapping[str, str] | None = None) -> None:
        """`environment` adds to this process's own."""
        self.seats, self._environment = seats, dict(environment or {})
        self._processes: dict[int, Process] = {}
        self._messages: queue.SimpleQueue[tuple[int, Process, Message]] = queue.SimpleQueue()
        self._busy: set[int] = set()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End the processes, and whatever they are doing. The next task starts a new one."""
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()
            _close_input(process)
        self._processes.clear()
        self._busy.clear()

    def idle(self) -> list[int]:
        return [seat for seat in range(len(self.seats)) if seat not in self._busy]

    def submit(self, seat: int, action: str, content: Frozen) -> None:
        if seat in self._processes and self._processes[seat].poll() is not None:
            _close_input(self._processes.pop(seat))  # it died while idle, which is no fault of this task
        if seat not in self._processes:
            self._start(seat)
        self._busy.add(seat)
        pipe = self._processes[seat].stdin
        assert pipe
        request = {"action": action, "content": content.model_dump(mode="json")}
        with suppress(OSError):  # a dead worker is reported by its reader
            pipe.write(json.dumps(request).encode() + b"\n")
            pipe.flush()

    def poll(self) -> tuple[int, Message] | None:
        """The next message about a task, if one comes soon. `done` and `failed` free the seat."""
        try:
            # Without a time-out, Windows would not deliver Ctrl-C.
            seat, process, message = self._messages.get(timeout=0.2)
        except queue.Empty:
            return None
        if self._processes.get(seat) is not process:
            return None
        if message.get("died"):
            _close_input(self._processes.pop(seat))
        if seat not in self._busy:
            return None
        if message["event"] in ("done", "failed"):
            self._busy.remove(seat)
        return seat, message

    def _start(self, seat: int) -> None:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(self.seats[seat].threads))
        own = threads | {"PYTHONPATH": python_path(), "OPENBLAS_NUM_THREADS": "1"}
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "toprung.execution.worker", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=KEEP_MEMORY | dict(os.environ) | own | self._environment,
        )
        self._processes[seat] = process
        threading.Thread(target=self._read, args=[seat, process], daemon=True).start()

    def _read(self, seat: int, process: Process) -> None:
        assert process.stdout and process.stderr
        last_words: deque[bytes] = deque(maxlen=3)
        drain = threading.Thread(target=last_words.extend, args=[process.stderr], daemon=True)
        drain.start()
        with process.stdout, process.stderr:
            for line in process.stdout:
                with suppress(ValueError):  # cut short by a kill
                    self._messages.put((seat, process, json.loads(line)))
            code = process.wait()
            drain.join()
        cause = (
            b"".join(last_words).decode(errors="replace").strip()
            or "If memory ran out, run fewer stages at once."
        )
        text = f"Its worker died with exit code {code}. {cause}"
        self._messages.put((seat, process, {"event": "failed", "text": text, "fatal": False, "died": True}))


def _close_input(process: Process) -> None:
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()
