"""The user's options for reading results, parsed. `arguments.options_of` builds them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from numpy.typing import NDArray

from toprung.errors import InputError, suggest
from toprung.files import words
from toprung.files.cells import parse_numbers
from toprung.scores.known import known_benchmark

T = TypeVar("T")
EVERY = "*"
Layout = Literal["leaderboard", "items", "models-across"]


@dataclass(frozen=True)
class PerBenchmark(Generic[T]):
    """An option's values by benchmark name. The value under EVERY is for all the others."""

    values: Mapping[str, T] = field(default_factory=dict)

    def get(self, names: Iterable[str]) -> T | None:
        """The value for the benchmark that goes by `names`, the most exact name first."""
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
    return [
        words.key(name) for name in (*names, *(known.name for known in map(known_benchmark, names) if known))
    ]


@dataclass(frozen=True)
class Level:
    """A chance level or a ceiling, as it was given."""

    value: float
    in_percent: bool = False

    def fraction(self, perfect: float | None) -> float:
        """As a fraction. A value above 1 is in the scores' units if `perfect` is above 1, or else percent."""
        if self.in_percent:
            return self.value / 100
        return self.value if self.value <= 1 else self.value / (perfect if perfect and perfect > 1 else 100)


@dataclass(frozen=True)
class Condition:
    """One --where: COLUMN=VALUE, or COLUMN!=VALUE if not `equal`."""

    column: str
    value: str
    equal: bool = True


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `saturation`, which documents them."""

    score: tuple[str, ...] = ()
    model: str | None = None
    benchmark: str | None = None
    item: tuple[str, ...] = ()  # the columns that together name an item
    seed: str | None = None
    cluster_by: str | None = None
    date: str | None = None
    family: str | None = None
    whole_families: bool = False  # keep every member and name its family, instead of keeping the best
    where: tuple[Condition, ...] = ()
    labels: Path | NDArray[Any] | None = None
    layout: Layout | None = None
    n: PerBenchmark[int] = field(default_factory=PerBenchmark)
    chance: PerBenchmark[Level] = field(default_factory=PerBenchmark)
    ceiling: PerBenchmark[Level] = field(default_factory=PerBenchmark)
    scale: PerBenchmark[float] = field(
        default_factory=PerBenchmark
    )  # the perfect score, infinite if there is none
    lower_is_better: PerBenchmark[bool] = field(default_factory=PerBenchmark)

    def check_names(self, names: list[str]) -> None:
        for name in ("n", "chance", "ceiling", "scale", "lower_is_better"):
            getattr(self, name).check_names("--" + name.replace("_", "-"), names)


def parse_level(flag: str, value: object) -> Level:
    """A chance level or a ceiling. `flag` names it in errors."""
    number = parse_numbers([str(value)], decimal_comma=False)
    if not number.values[0] >= 0:
        raise InputError(f"{flag}: '{value}' is not a score. Give a fraction such as 0.25, or 25%.")
    return Level(float(number.values[0]), bool(number.in_percent[0]))


def _matches(text: str, wanted: str) -> bool:
    """Equal as text in any case, or as numbers. `*` matches any text, and 2024-11 any day of that month."""
    text, wanted = text.casefold(), wanted.casefold()
    if text == wanted or (
        re.fullmatch(r"\d{4}(-\d\d){0,2}", wanted) and re.match(rf"{wanted}[-t ]\d\d\b", text)
    ):
        return True
    if "*" in wanted:
        return fnmatchcase(text, wanted.replace("[", "[[]"))
    first, second = parse_numbers([text, wanted], truth=wanted in ("true", "false")).values
    return bool(first == second)


def passes(text: str, conditions: list[Condition]) -> bool:
    """Whether `text` meets one column's conditions: any of those with `=`, and all of those with `!=`."""
    wanted = [_matches(text, each.value) for each in conditions if each.equal]
    barred = [_matches(text, each.value) for each in conditions if not each.equal]
    return (not wanted or any(wanted)) and not any(barred)
