"""The options of `harden`, checked before any work is done."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

from toprung.datasets.corruptions import CORRUPTIONS
from toprung.design.items import check_count
from toprung.errors import InputError, suggest

_DEFAULT_RUNGS = 3
_MOST_RUNGS = 10
DEFAULT_KEEP = 0.8
_LEAST_KEEP = 0.25
_LARGEST_SIDE = 512


@dataclass(frozen=True)
class LadderOptions:
    rungs: int
    severities: tuple[float, ...] | None  # None to search for them
    corruptions: tuple[str, ...]
    keep: float  # the share of its lead over guessing that the probe must keep on the top rung
    train_size: int | None
    image_size: int | None
    seed: int


def ladder_options(
    *,
    rungs: int | None = None,
    severities: Iterable[float] | None = None,
    corruptions: str | Iterable[str] | None = None,
    keep: float = DEFAULT_KEEP,
    train_size: int | None = None,
    image_size: int | None = None,
    seed: int = 0,
) -> LadderOptions:
    """Raises InputError for a value that is out of range."""
    given = None if severities is None else _severities(severities)
    if rungs is None:
        rungs = len(given) if given else _DEFAULT_RUNGS
    rungs = check_count("--rungs", rungs, 1, _MOST_RUNGS)
    if given and len(given) != rungs:
        raise InputError(f"--rungs is {rungs}, but --severities gives {len(given)}. Leave --rungs out.")
    if not (isinstance(keep, Real) and _LEAST_KEEP <= keep < 1):
        raise InputError(f"--keep is {keep!r}, and must be a share from {_LEAST_KEEP} to just under 1.")
    return LadderOptions(
        rungs=rungs,
        severities=given,
        corruptions=_corruptions(corruptions),
        keep=float(keep),
        train_size=None if train_size is None else check_count("--train-size", train_size, 1),
        image_size=None if image_size is None else check_count("--image-size", image_size, 8, _LARGEST_SIDE),
        seed=check_count("--seed", seed, 0, 2**32 - 1),
    )


def _as_list(given: Any) -> list[Any]:
    """From "a,b", an iterable or a single value."""
    if isinstance(given, str):
        return given.replace(",", " ").split()
    return list(given) if isinstance(given, Iterable) else [given]


def _severities(given: Any) -> tuple[float, ...]:
    try:
        values = tuple(float(value) for value in _as_list(given))
    except (TypeError, ValueError):
        values = ()
    if not (values and values[-1] <= 1 and all(low < high for low, high in pairwise((0, *values)))):
        raise InputError(
            f"--severities is {given!r}. Give rising numbers above 0 and at most 1, such as 0.3,0.5,0.7."
        )
    if len(values) > _MOST_RUNGS:
        raise InputError(
            f"--severities gives {len(values)} rungs, past the limit of {_MOST_RUNGS}. Give fewer."
        )
    return values


def _corruptions(given: str | Iterable[str] | None) -> tuple[str, ...]:
    names = list(CORRUPTIONS) if given is None else [str(name).lower() for name in _as_list(given)]
    if not names:
        raise InputError(f"--corruptions names none. Choose from: {', '.join(CORRUPTIONS)}.")
    for name in names:
        if name not in CORRUPTIONS:
            raise InputError(f"There is no corruption '{name}'. {suggest(name, CORRUPTIONS)}")
    return tuple(name for name in CORRUPTIONS if name in names)
