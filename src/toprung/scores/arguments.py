"""Check and parse the arguments that the public functions for results share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toprung.errors import InputError
from toprung.scores.alignment import aligned, is_pandas
from toprung.scores.options import EVERY, PARSERS, Condition, Layout, PerBenchmark, ReadOptions
from toprung.scores.read import Input, LoadedScores, read
from toprung.scores.suite_file import read_suite

if TYPE_CHECKING:
    import pandas as pd

SuiteInput: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | pd.DataFrame"
ScoresInput: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | NDArray[Any]"


def inputs_of(inputs: "ScoresInput | Sequence[ScoresInput]", more: Sequence[ScoresInput]) -> list[Input]:
    """The positional arguments as one list. The first may itself be a list."""
    return [_input(each) for each in (*(inputs if isinstance(inputs, list | tuple) else [inputs]), *more)]


def options_of(
    *,
    score: str | Sequence[str] | None = (),
    model: str | None = None,
    benchmark: str | None = None,
    item: str | Sequence[str] | None = None,
    seed: str | None = None,
    cluster_by: str | None = None,
    date: str | None = None,
    family: str | None = None,
    where: str | Sequence[str] | Mapping[str, object] | None = (),
    labels: str | os.PathLike[str] | ArrayLike | None = None,
    layout: Layout | None = None,
    benchmarks: "SuiteInput | None" = None,
    n: int | Mapping[str, int] | None = None,
    chance: float | str | Mapping[str, float | str] | None = None,
    ceiling: float | str | Mapping[str, float | str] | None = None,
    scale: float | str | Mapping[str, float | str] | None = None,
    lower_is_better: bool | Mapping[str, bool] | None = None,
) -> ReadOptions:
    """Parse the keywords of `saturation`, which documents them."""
    if layout not in (None, *get_args(Layout)):
        raise InputError(f"--layout is '{layout}'. Choose from: {', '.join(get_args(Layout))}.")
    suite = {} if benchmarks is None else read_suite(benchmarks)
    return ReadOptions(
        score=(score,) if isinstance(score, str) else tuple(() if score is None else score),
        model=model,
        benchmark=benchmark,
        item=(item,) if isinstance(item, str) else tuple(() if item is None else item),
        seed=seed,
        cluster_by=cluster_by,
        date=date,
        family=family,
        where=() if where is None else _conditions(where),
        labels=None if labels is None else _labels(labels),
        layout=layout,
        suite_file=Path(benchmarks).expanduser().resolve()
        if isinstance(benchmarks, str | os.PathLike)
        else None,
        n=_per_benchmark("n", n, suite),
        chance=_per_benchmark("chance", chance, suite),
        ceiling=_per_benchmark("ceiling", ceiling, suite),
        scale=_per_benchmark("scale", scale, suite),
        lower_is_better=_per_benchmark("lower_is_better", lower_is_better, suite),
    )


def read_inputs(inputs: Sequence[Input], options: ReadOptions) -> LoadedScores:
    """`read`, with pandas objects matched by their index, and warnings about the suite file."""
    if options.labels is not None:
        inputs, labels = aligned(list(inputs), options.labels)
        options = replace(options, labels=_as_classes(labels) if isinstance(labels, np.ndarray) else labels)
    found = read(inputs, options)
    about_suite = options.suite_warnings([source.name for source in found.sources])
    for source in found.sources:
        perfect = options.scale.get([source.name]) or 1
        is_from_suite = not options.scale.values and 10 < perfect < np.inf
        # A suite file serves many inputs, and a harness's logs hold fractions where a table holds percent.
        if is_from_suite and min(source.scores.max(), 1 - source.scores.min()) <= 1 / perfect:
            about_suite.append(
                f"--benchmarks scores {source.name} out of {perfect:g}, but no score is above 1. "
                "If they are fractions, give --scale fraction."
            )
    return replace(found, warnings=[*found.warnings, *about_suite])


def _input(value: Any) -> Input:
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if is_pandas(value):
        value = value.to_frame(value.name or "score") if value.ndim == 1 else value
    elif isinstance(value, np.ma.MaskedArray):  # masked cells are missing
        is_numeric = value.dtype.kind in "biuf"
        value = (
            np.ma.filled(value.astype(np.float64), np.nan)
            if is_numeric
            else np.ma.filled(value.astype(str), "")
        )
    elif isinstance(value, np.ndarray):
        value = np.asarray(value)  # a subclass such as np.matrix has arithmetic of its own
    else:
        raise InputError(
            f"`inputs`: a {type(value).__name__} cannot be read as results. "
            "Give a path, a DataFrame or a NumPy array."
        )
    return cast("Input", value)


def _labels(labels: Any) -> Any:
    """A path or an array. A pandas object stays as it is, until it is aligned with the predictions."""
    if isinstance(labels, str | os.PathLike | np.ma.MaskedArray):
        return _input(labels)
    return labels if is_pandas(labels) else _as_classes(labels)


def _as_classes(labels: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError("`labels`: its rows differ in length. Give one class for each item.") from None
    return array.astype(str) if array.dtype.kind == "O" else array


def _per_benchmark(option: str, value: object, suite: Mapping[str, Mapping[str, Any]]) -> PerBenchmark[Any]:
    by_name = value if isinstance(value, Mapping) else {} if value is None else {EVERY: value}
    parsed = {str(name): PARSERS[option](f"--{option}", each) for name, each in by_name.items()}
    return PerBenchmark(parsed, suite.get(option, {}))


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


def _parse_condition(text: str) -> Condition:
    column, equals, value = text.partition("=")
    if not equals or not column.rstrip("!").strip():
        raise InputError(f"--where: '{text}' is not a condition. Write COLUMN=VALUE or COLUMN!=VALUE.")
    return Condition(column.removesuffix("!").strip(), value.strip(), not column.endswith("!"))
