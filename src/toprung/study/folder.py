"""The output folder: where it is, who may write to it, and the study file kept in it."""

import errno
import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from toprung.errors import InputError, WorkError
from toprung.files.write import write_bytes, write_text, writing
from toprung.store.plan import PLAN, DamagedPlan, Plan, read_plan, store_of

STUDY_FILE = "study.toml"
_LOCK = ".lock"
log = logging.getLogger("toprung")


def default_folder(name: str, study_file: Path | None) -> Path:
    """A study file that an earlier run left in its output folder goes on in that folder."""
    if study_file and study_file.name == STUDY_FILE:
        folder = study_file.parent
        if (folder / PLAN).is_file() or ((folder / _LOCK).is_file() and (folder / "stages").is_dir()):
            return folder
    return Path(f"toprung-{name}")


def earlier_plan(out: Path) -> Plan | None:
    """The plan of the last run here. Refuses a place where a run would replace somebody else's files."""
    if out.exists() and not out.is_dir():
        raise InputError(f"The output folder {out} is a file. Give another --out.")
    if (out / PLAN).exists():
        try:
            return read_plan(out)
        except DamagedPlan:
            if (out / _LOCK).exists() or (out / "stages").is_dir():
                return None
    elif (out / _LOCK).exists() or (out / "stages").is_dir():
        return None
    for name in (PLAN, "results.json", "results.csv", "report.html"):
        if (out / name).exists():
            raise InputError(f"{out} holds a {name} that is not from a toprung study. Give another --out.")
    return None


def choose_store(out: Path, store: Path | None, earlier: Plan | None) -> Path:
    chosen = store or (store_of(out, earlier) if earlier else out / "stages")
    if chosen.exists() and not chosen.is_dir():
        raise InputError(f"The store {chosen} is a file. Give a folder as --store.")
    return chosen


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """The system drops this lock when its process ends, so a killed run leaves none behind."""
    lock = filelock.FileLock(out / _LOCK, timeout=0)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise WorkError(
                f"Another toprung run is using {out}. Wait for it, or give another --out. "
                f"Runs in two folders can share their stages through --store."
            ) from None
        except (NotImplementedError, OSError) as error:
            # Some clusters mount their scratch space without locks. The stages are safe without one.
            if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            log.warning("%s cannot be locked, so a second run on it would not be turned away.", out)
    try:
        yield
    finally:
        lock.release()


def write_study_file(out: Path, text: str, earlier: Plan | None) -> None:
    """A study file that somebody wrote or edited is kept under another name before it is replaced."""
    path = out / STUDY_FILE
    if path.is_file():
        content = path.read_bytes()
        if content not in (text.encode(), earlier and earlier.study.encode()):
            kept = out / f"study-{hashlib.sha256(content).hexdigest()[:6]}.toml"
            write_bytes(kept, content)
            log.info("%s now holds this run's settings. Its edited text is kept as %s.", path, kept.name)
    write_text(path, text)
