"""From the datasets that Python's callers give to the names and paths that open them."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from toprung.datasets.memory import store_in_memory
from toprung.errors import InputError
from toprung.files.paths import Place, cache_folder

Datasets: TypeAlias = Place | Mapping[str, object] | Sequence[Place | Mapping[str, object]]


def references_of(given: object) -> list[str]:
    """Data in memory is put in the cache."""
    if isinstance(given, str | os.PathLike):
        return [os.path.expanduser(given)]  # noqa: PTH111  (a Path would drop the ./ of ./mnist)
    if isinstance(given, Mapping):
        return [str(store_in_memory(name, value, cache_folder() / "memory")) for name, value in given.items()]
    if isinstance(given, list | tuple):
        return [reference for each in given for reference in references_of(each)]
    raise InputError(
        f'A value of type {type(given).__name__} stands among the datasets with no name. Give {{"name": it}}.'
    )


def one_dataset(*given: object) -> str:
    match given:
        case [str() | os.PathLike() as only]:
            return references_of(only)[0]
        case [Mapping() as only] if len(only) == 1:
            return references_of(only)[0]
    raise InputError('Give one image dataset: a catalogue name, a path, or {"name": (images, labels)}.')
