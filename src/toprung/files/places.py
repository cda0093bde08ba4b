"""Where a result may be saved without harm to what it was read from."""

import os
from collections.abc import Iterable
from pathlib import Path

from toprung.errors import InputError


def check_not_input(page: Path, inputs: Iterable[Path]) -> None:
    """Not over an input, nor over a file inside one. An earlier page there may be replaced."""
    real = Path(os.path.realpath(page))
    is_data = os.path.isfile(page) and page.suffix.lower() not in (".html", ".htm")  # noqa: PTH113
    folders = _folders_around(page) if is_data else []
    if any(_is_same(place, given) for given in inputs for place in (real, *folders)):
        raise InputError(f"Writing {page} would overwrite an input. Choose another name.")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Not over an input, nor inside one: a folder is read whole, so the next run would read the output."""
    if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on a name that is too long)
        raise InputError(f"{path} is a folder. Give the name of a file, such as {path / 'items.csv'}.")
    real = Path(os.path.realpath(path))
    for given in inputs:
        if _is_same(real, given):
            raise InputError(f"Writing {path} would overwrite an input. Choose another name.")
        if any(_is_same(folder, given) for folder in _folders_around(path)):
            raise InputError(f"{path} lies inside the input {given}. Choose a place outside it.")


def _folders_around(path: Path) -> list[Path]:
    named = Path(os.path.realpath(path.parent)) / path.name  # a link there would be replaced, not followed
    return [*Path(os.path.realpath(path)).parents, *named.parents]


def _is_same(one: Path, other: Path) -> bool:
    """By the file itself, since a disk may ignore the case of names."""
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        return False
