"""Stages that have passed their checksums before, so that a run need not read every weight again."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from toprung.errors import WorkError
from toprung.files.write import write_text

_FILE = ".checked.json"
_SETTLED_SECONDS = 3  # a second write within the clock's tick would leave the times as they were


def stamp_of(folder: Path) -> str | None:
    """A digest of the files' names, sizes, mtimes and ctimes. None if it cannot be trusted."""
    try:
        with os.scandir(folder) as entries:
            found = [(entry.name, entry.stat()) for entry in entries]
    except OSError:
        return None
    if any(time.time() - about.st_ctime < _SETTLED_SECONDS for _, about in found):
        return None
    facts = sorted((name, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for name, about in found)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def read_stamps(store: Path) -> dict[str, str]:
    """By stage, its stamp when it last passed."""
    try:
        return dict(json.loads((store / _FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_stamps(store: Path, stamps: dict[str, str]) -> None:
    with suppress(WorkError):  # without them, the next run only takes longer
        write_text(store / _FILE, json.dumps(stamps))


def forget_stamps(store: Path) -> None:
    """A disk that has spoilt one file and left its times alone may have spoilt more."""
    with suppress(OSError):
        (store / _FILE).unlink()
