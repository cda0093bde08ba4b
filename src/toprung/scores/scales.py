"""Tell the scale of a column of scores, and convert it to fractions where higher is better."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.files import words
from toprung.files.cells import ParsedNumbers
from toprung.scores.options import ReadOptions


@dataclass(frozen=True)
class ScaledScores:
    values: NDArray[np.float64]
    perfect: float | None  # in the file's units; None if there is no ceiling, and `values` keep their units
    lower_is_better: bool
    note: str
    warning: str | None = None


def rescale(
    numbers: ParsedNumbers,
    header: str,
    names: tuple[str, ...],
    options: ReadOptions,
    place: Callable[[int], str],
    *,
    among_percents: bool = False,
    said_lower: bool | None = None,
) -> ScaledScores:
    """Convert scores to fractions, unless they have no ceiling.

    Args:
        header: what the header, the metric's name and a column of units say about the scores.
        names: the benchmark's names, to look up its options.
        place: gives a row's place for an error message.
        among_percents: whether other columns of the table are in percent.
        said_lower: whether the file says that lower is better. Only the flag overrides it.
    """
    header_words = set(words.words(header))
    lower, warning = options.lower_is_better.get(names), None
    lower = said_lower if lower is None else lower
    if lower is None:
        lower = words.is_lower_better(header)
        if not lower and header_words & words.OFTEN_LOWER_BETTER and "\u2191" not in header:
            warning = "Higher scores are read as better; if lower is better, give --lower-is-better."
    values, in_percent = numbers.values, numbers.in_percent
    unmarked = values[~in_percent & ~np.isnan(values)]
    perfect = options.scale.get(names) or _from_ceiling(unmarked, names, options)
    if perfect is None:
        if "%" in header or header_words & words.PERCENT:
            perfect = 100.0
        elif in_percent.any():
            are_fractions = len(unmarked) and unmarked.max() <= 1 and np.median(values[in_percent]) > 10
            perfect = 1.0 if are_fractions else 100.0
        elif header_words & (words.RATING | words.LOSS):
            perfect = math.inf
        else:
            is_rate = bool(header_words & {"rate", "fraction"})
            perfect, about_scale = _infer_scale(unmarked, lower, among_percents, is_rate)
            warning = " ".join(filter(None, (warning, about_scale))) or None
    if math.isinf(perfect):
        direction = "lower" if lower else "higher"
        note = f"Scores are read as having no ceiling; {direction} is better."
        return ScaledScores(values, None, lower, note, warning)
    fractions = values / np.where(in_percent, 100.0, perfect)
    outside = (fractions < 0) | (fractions > 1 + 1e-9)
    if outside.any():
        row = int(outside.argmax())
        raise InputError(
            f"{place(row)}: {values[row]:g} is outside 0 to {100 if in_percent[row] else perfect:g}. "
            "Correct it, or give --scale with the perfect score, or `--scale none` if there is no ceiling."
        )
    unit = {1.0: "fractions", 100.0: "percent"}.get(perfect, f"points out of {perfect:g}")
    note = f"Scores are read as {unit}."
    if lower:
        note = f"Scores are read as errors, in {unit}, and shown as 100% minus the error."
    # Rounding undoes the division's error, so that 95% is 0.95 and equal scores stay equal.
    fractions = np.clip(1 - fractions if lower else fractions, 0, 1).round(14)
    return ScaledScores(fractions, perfect, False, note, warning)


def _from_ceiling(values: NDArray[np.float64], names: tuple[str, ...], options: ReadOptions) -> float | None:
    """A --ceiling such as 10 or 1500 is not a percentage, so it is taken as the perfect score."""
    ceiling = options.ceiling.get(names)
    if ceiling is None or ceiling.in_percent or not len(values) or values.max() <= 1:
        return None
    return ceiling.value if 1 < ceiling.value <= 10 or ceiling.value > 100 else None


def _infer_scale(
    values: NDArray[np.float64], lower: bool, among_percents: bool, is_rate: bool
) -> tuple[float, str | None]:
    """The perfect score that the values suggest, and a warning if another is plausible."""
    if not len(values):
        return 1.0, None
    if ((values < 0) | (values > 100)).mean() >= 0.5:
        return math.inf, None
    if values.max() <= 1:
        in_doubt = (among_percents or (lower and values.max() > 0.1)) and not is_rate and values.max() > 0
        warning = "No score is above 1, so they are read as fractions. For percent, give --scale percent."
        return 1.0, warning if in_doubt else None
    small, large = values[(values > 0) & (values <= 1)], values[values > 1]
    if len(small) and small.min() >= 0.2 and large.min() >= 20:
        return 100.0, (
            f"Scores such as {small[0]:g} appear beside {large[0]:g}, and all are read as percent. "
            "If some are fractions, write them all one way. If not, give --scale percent."
        )
    if values.max() <= 10 and not lower and not among_percents:
        return 100.0, "Scores are read as percent, but none is above 10. If out of 10, give --scale 10."
    return 100.0, None
