"""What a user can say about how to read and judge an input."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from numpy.typing import NDArray

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.scores.formats.cells import parse_count, parse_numbers
from toprung.scores.known import look_up

T = TypeVar("T")
EVERY = "*"
Layout = Literal["leaderboard", "items"]


@dataclass(frozen=True)
class Setting(Generic[T]):
    """A value for every benchmark, under EVERY, or for some by name."""

    values: Mapping[str, T] = field(default_factory=dict)

    def get(self, names: Iterable[str]) -> T | None:
        """`names` are what one benchmark goes by, the most exact first."""
        by_key = {words.key(name): value for name, value in self.values.items() if name != EVERY}
        return next((by_key[key] for key in _keys(names) if key in by_key), self.values.get(EVERY))

    def check_names(self, flag: str, names: list[str]) -> None:
        keys = set(_keys(names))
        for name in self.values:
            if name != EVERY and words.key(name) not in keys:
                raise InputError(
                    f"{flag} names '{name}', but there is no such benchmark. {suggest(name, names)}"
                )


def _keys(names: Iterable[str]) -> list[str]:
    names = [name for name in names if name]
    return [words.key(name) for name in (*names, *(known.name for known in map(look_up, names) if known))]


@dataclass(frozen=True)
class Level:
    """A chance level or a ceiling, as it was given."""

    value: float
    in_percent: bool = False

    def fraction(self, perfect: float | None) -> float:
        """Up to 1 it is a fraction. Above, it is in the units of the scores, or else in percent."""
        if self.in_percent:
            return self.value / 100
        return self.value if self.value <= 1 else self.value / (perfect if perfect and perfect > 1 else 100)


@dataclass(frozen=True)
class Condition:
    column: str
    value: str
    equal: bool = True


@dataclass(frozen=True, kw_only=True)
class Options:
    score: tuple[str, ...] = ()
    model: str | None = None
    benchmark: str | None = None
    item: str | None = None
    date: str | None = None
    family: str | None = None
    whole_families: bool = False  # keep every member and name its family, instead of keeping the best
    where: tuple[Condition, ...] = ()
    labels: Path | NDArray[Any] | None = None
    layout: Layout | None = None
    n: Setting[int] = field(default_factory=Setting)
    chance: Setting[Level] = field(default_factory=Setting)
    ceiling: Setting[Level] = field(default_factory=Setting)
    scale: Setting[float] = field(default_factory=Setting)  # the perfect score, infinite if there is none
    lower_is_better: Setting[bool] = field(default_factory=Setting)

    def check_names(self, names: list[str]) -> None:
        for name in ("n", "chance", "ceiling", "scale", "lower_is_better"):
            getattr(self, name).check_names("--" + name.replace("_", "-"), names)


def parse_size(value: object) -> int:
    size = None if isinstance(value, float) and not value.is_integer() else parse_count(str(value))
    if size is None:
        raise InputError(f"--n: '{value}' is not a number of test items. Give a whole number, 1 or more.")
    return size


def parse_level(flag: str, value: object) -> Level:
    number = parse_numbers([str(value)], decimal_comma=False)
    if not number.values[0] >= 0:
        raise InputError(f"{flag}: '{value}' is not a score. Give a fraction such as 0.25, or 25%.")
    return Level(float(number.values[0]), bool(number.in_percent[0]))


def parse_scale(value: object) -> float:
    named = {"fraction": 1.0, "percent": 100.0, "none": math.inf}
    perfect = named.get(str(value).lower()) or float(parse_numbers([str(value)]).values[0])
    if not perfect > 0:
        raise InputError(
            f"--scale: '{value}' is no scale. Give percent, fraction, none, or the perfect score."
        )
    return perfect


def parse_condition(text: str) -> Condition:
    column, equals, value = text.partition("=")
    if not equals or not column.rstrip("!").strip():
        raise InputError(f"--where: '{text}' is no condition. Write COLUMN=VALUE or COLUMN!=VALUE.")
    return Condition(column.removesuffix("!").strip(), value.strip(), not column.endswith("!"))
