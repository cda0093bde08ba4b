"""A real `dask scheduler` and real `dask worker` processes, which listen on 127.0.0.1 alone."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

# Even without a dashboard each process serves HTTP, by default on every interface.
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stage_processes(parent):
    """The subprocesses that train for this client or Dask worker."""
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(parent.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "toprung.execution.worker" in child.cmdline():
                    found.append(child)
    return found


class Cluster:
    def __init__(self, folder, *flags, env=None):
        self.folder, self.workers, self._started, self._env = Path(folder), {}, [], env or {}
        self.folder.mkdir(parents=True, exist_ok=True)
        about = self.folder / "scheduler.json"
        about.unlink(missing_ok=True)
        self.scheduler = self._start(
            "scheduler", ["scheduler", "--port", 0, "--scheduler-file", about, *flags]
        )

        def address():
            assert self.scheduler.poll() is None, self.log("scheduler")
            with suppress(OSError, ValueError):
                return json.loads(about.read_bytes())["address"]

        self.address = wait_for(address)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def add_worker(self, name, *flags, threads=1, nanny=False, env=None, wait=True, before=()):
        """Each has a dataset cache of its own, as on a machine of its own."""
        command = ["worker", self.address, "--name", name, "--nthreads", threads, *flags]
        command += ["--nanny" if nanny else "--no-nanny", "--local-directory", self.folder]
        own = {"TOPRUNG_CACHE": str(self.folder / f"cache-{name}")} | (env or {})
        self.workers[name] = self._start(name, command, own, before)
        if wait:
            self.wait_for_workers()
        return self.workers[name]

    def wait_for_workers(self):
        for name, process in self.workers.items():
            wait_for(lambda name=name, process=process: "Registered to" in self.log(name) or process.poll())
            assert process.poll() is None, self.log(name)

    def remove_worker(self, name):
        """kill -9, for the Dask worker alone."""
        process = self.workers.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(encoding="utf-8")

    def listening(self):
        """Every address at which one of its processes listens."""
        roots = [psutil.Process(each.pid) for each in (self.scheduler, *self.workers.values())]
        return [
            socket.laddr.ip
            for root in roots
            for process in (root, *root.children(recursive=True))
            for socket in process.net_connections()
            if socket.status == psutil.CONN_LISTEN
        ]

    def _start(self, name, command, env=None, before=()):
        # Sampling a thread that only waits would take more of the processor than the tests' stages do.
        quiet = {"DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
        with (self.folder / f"{name}.log").open("w", encoding="utf-8") as log:
            process = subprocess.Popen(
                [*before, sys.executable, "-m", "dask", *map(str, command), *PRIVATE],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | quiet | self._env | (env or {}),
                start_new_session=True,
            )
        self._started.append(process)
        return process
