"""From the arguments that `saturation`, `tiers` and `subset` share to what the readers of results take."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toprung.errors import InputError
from toprung.scores import options as given
from toprung.scores.read import Input

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
ScoresInput: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | NDArray[Any]"


def inputs_of(inputs: "ScoresInput | Sequence[ScoresInput]", more: Sequence[ScoresInput]) -> list[Input]:
    return [_input(each) for each in (*(inputs if isinstance(inputs, list | tuple) else [inputs]), *more)]


def options_of(
    *,
    score: str | Sequence[str] = (),
    model: str | None = None,
    benchmark: str | None = None,
    item: str | None = None,
    date: str | None = None,
    family: str | None = None,
    where: str | Sequence[str] | Mapping[str, object] = (),
    labels: str | os.PathLike[str] | ArrayLike | None = None,
    layout: Literal["leaderboard", "items"] | None = None,
    n: int | Mapping[str, int] | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    scale: float | str | Mapping[str, float | str] | None = None,
    lower_is_better: bool | Mapping[str, bool] | None = None,
) -> given.Options:
    if layout not in (None, "leaderboard", "items"):
        raise InputError(f"--layout is '{layout}'. Choose from: leaderboard, items.")
    return given.Options(
        score=(score,) if isinstance(score, str) else tuple(score),
        model=model,
        benchmark=benchmark,
        item=item,
        date=date,
        family=family,
        where=_conditions(where),
        labels=None
        if labels is None
        else Path(labels).expanduser()
        if isinstance(labels, str | os.PathLike)
        else _array(labels),
        layout=layout,
        n=_setting(n, given.parse_size),
        chance=_setting(chance, partial(given.parse_level, "--chance")),
        ceiling=_setting(ceiling, partial(given.parse_level, "--ceiling")),
        scale=_setting(scale, given.parse_scale),
        lower_is_better=_setting(lower_is_better, bool),
    )


def _input(value: Any) -> Input:
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    pandas = sys.modules.get("pandas")  # whoever holds a DataFrame has imported it already
    if pandas is not None and isinstance(value, pandas.Series):
        value = value.to_frame(value.name or "score")
    if isinstance(value, np.ndarray) or (pandas is not None and isinstance(value, pandas.DataFrame)):
        return value
    raise InputError(f"A {type(value).__name__} is no input. Give a path, a DataFrame or a NumPy array.")


def _array(labels: ArrayLike) -> NDArray[Any]:
    array = np.asarray(labels)
    return array.astype(str) if array.dtype.kind == "O" else array


def _setting(value: object, parse: Callable[[Any], T]) -> given.Setting[T]:
    by_name = value if isinstance(value, Mapping) else {} if value is None else {given.EVERY: value}
    return given.Setting({str(name): parse(each) for name, each in by_name.items()})


def _conditions(where: str | Sequence[str] | Mapping[str, object]) -> tuple[given.Condition, ...]:
    if not isinstance(where, Mapping):
        return tuple(map(given.parse_condition, [where] if isinstance(where, str) else where))
    return tuple(
        given.Condition(column, str(value))
        for column, values in where.items()
        for value in (values if isinstance(values, list | tuple | set) else [values])
    )


def check_top(top: object) -> None:
    if not isinstance(top, int | np.integer) or top < 2:
        raise InputError(f"--top is {top}, but a frontier needs at least 2 models. Give 2 or more.")
