"""Check and parse the arguments that the public functions for results share."""

import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toprung.errors import InputError
from toprung.files.cells import parse_count, parse_numbers
from toprung.scores.options import EVERY, Condition, Layout, PerBenchmark, ReadOptions, parse_level
from toprung.scores.read import Input

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
ScoresInput: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | NDArray[Any]"


def inputs_of(inputs: "ScoresInput | Sequence[ScoresInput]", more: Sequence[ScoresInput]) -> list[Input]:
    """The positional arguments as one list. The first may itself be a list."""
    return [_input(each) for each in (*(inputs if isinstance(inputs, list | tuple) else [inputs]), *more)]


def options_of(
    *,
    score: str | Sequence[str] = (),
    model: str | None = None,
    benchmark: str | None = None,
    item: str | Sequence[str] | None = None,
    seed: str | None = None,
    cluster_by: str | None = None,
    date: str | None = None,
    family: str | None = None,
    where: str | Sequence[str] | Mapping[str, object] = (),
    labels: str | os.PathLike[str] | ArrayLike | None = None,
    layout: Layout | None = None,
    n: int | Mapping[str, int] | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    scale: float | str | Mapping[str, float | str] | None = None,
    lower_is_better: bool | Mapping[str, bool] | None = None,
) -> ReadOptions:
    """Parse the keywords of `saturation`, which documents them."""
    if layout not in (None, *get_args(Layout)):
        raise InputError(f"--layout is '{layout}'. Choose from: {', '.join(get_args(Layout))}.")
    return ReadOptions(
        score=(score,) if isinstance(score, str) else tuple(score),
        model=model,
        benchmark=benchmark,
        item=(item,) if isinstance(item, str) else tuple(item or ()),
        seed=seed,
        cluster_by=cluster_by,
        date=date,
        family=family,
        where=_conditions(where),
        labels=None if labels is None else _labels(labels),
        layout=layout,
        n=_per_benchmark(n, _parse_size),
        chance=_per_benchmark(chance, partial(parse_level, "--chance")),
        ceiling=_per_benchmark(ceiling, partial(parse_level, "--ceiling")),
        scale=_per_benchmark(scale, _parse_scale),
        lower_is_better=_per_benchmark(lower_is_better, bool),
    )


def _input(value: Any) -> Input:
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    pandas = sys.modules.get("pandas")  # slow to import, and already imported if `value` is a DataFrame
    if pandas is not None and isinstance(value, pandas.Series):
        value = value.to_frame(value.name or "score")
    if isinstance(value, np.ndarray) or (pandas is not None and isinstance(value, pandas.DataFrame)):
        return value
    raise InputError(
        f"A {type(value).__name__} cannot be read as results. Give a path, a DataFrame or a NumPy array."
    )


def _labels(labels: str | os.PathLike[str] | ArrayLike) -> Path | NDArray[Any]:
    if isinstance(labels, str | os.PathLike):
        return Path(labels).expanduser()
    array = np.asarray(labels)
    return array.astype(str) if array.dtype.kind == "O" else array


def _per_benchmark(value: object, parse: Callable[[Any], T]) -> PerBenchmark[T]:
    by_name = value if isinstance(value, Mapping) else {} if value is None else {EVERY: value}
    return PerBenchmark({str(name): parse(each) for name, each in by_name.items()})


def _conditions(where: str | Sequence[str] | Mapping[str, object]) -> tuple[Condition, ...]:
    if not isinstance(where, Mapping):
        return tuple(map(_parse_condition, [where] if isinstance(where, str) else where))
    return tuple(
        Condition(column, str(value))
        for column, values in where.items()
        for value in (values if isinstance(values, list | tuple | set) else [values])
    )


def check_top(top: object) -> None:
    if not isinstance(top, int | np.integer) or top < 2:
        raise InputError(f"--top is {top}, but a frontier needs at least 2 models. Give 2 or more.")


def _parse_size(value: object) -> int:
    size = None if isinstance(value, float) and not value.is_integer() else parse_count(str(value))
    if size is None:
        raise InputError(f"--n: '{value}' is not a number of test items. Give a whole number, 1 or more.")
    return size


def _parse_scale(value: object) -> float:
    named = {"fraction": 1.0, "percent": 100.0, "none": math.inf}
    perfect = named.get(str(value).lower()) or float(parse_numbers([str(value)]).values[0])
    if not perfect > 0:
        raise InputError(
            f"--scale: '{value}' is not a scale. Give percent, fraction, none, or the perfect score."
        )
    return perfect


def _parse_condition(text: str) -> Condition:
    column, equals, value = text.partition("=")
    if not equals or not column.rstrip("!").strip():
        raise InputError(f"--where: '{text}' is not a condition. Write COLUMN=VALUE or COLUMN!=VALUE.")
    return Condition(column.removesuffix("!").strip(), value.strip(), not column.endswith("!"))
