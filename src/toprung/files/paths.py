"""Paths as callers give them, and the places that toprung uses on a machine."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import platformdirs

Place: TypeAlias = str | os.PathLike[str]


def folders_of(given: Place | Sequence[Place]) -> list[Path]:
    """One folder or several, as a list of paths with ~ expanded."""
    return [Path(each).expanduser() for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def paths_among(*given: object) -> tuple[Path, ...]:
    """The arguments that are paths, made absolute. Arrays, DataFrames and None are passed over."""
    return tuple(Path(each).expanduser().absolute() for each in given if isinstance(each, str | os.PathLike))


def cache_folder() -> Path:
    """TOPRUNG_CACHE, or else the system's usual place for a user's cache."""
    moved = os.environ.get("TOPRUNG_CACHE")
    return Path(moved).expanduser().resolve() if moved else platformdirs.user_cache_path("toprung", False)


def python_path() -> str:
    """The PYTHONPATH under which a subprocess imports the same packages as this process."""
    return os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
