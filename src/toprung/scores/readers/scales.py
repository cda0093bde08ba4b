"""Percent, fraction, error rate or rating: a column of scores as fractions, higher being better."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from toprung.errors import InputError
from toprung.files import words
from toprung.scores.formats.cells import Numbers
from toprung.scores.options import Options
from toprung.stats.proportions import Floats


@dataclass(frozen=True)
class Scaled:
    values: Floats
    perfect: float | None  # None: the values keep their own units
    lower_is_better: bool
    note: str
    doubt: str | None = None


def rescale(
    numbers: Numbers,
    described: str,
    names: tuple[str, ...],
    options: Options,
    place: Callable[[int], str],
    *,
    among_percents: bool = False,
) -> Scaled:
    """`described` is what the header, or a column of units, says of these numbers."""
    said = set(words.words(described))
    lower, doubt = options.lower_is_better.get(names), None
    if lower is None:
        lower = words.is_lower_better(described)
        if not lower and said & words.OFTEN_BAD and "\u2191" not in described:
            doubt = "Higher scores are read as better; if they are worse, give --lower-is-better."
    values, marked = numbers.values, numbers.in_percent
    bare = values[~marked & ~np.isnan(values)]
    perfect = options.scale.get(names) or _from_ceiling(bare, names, options)
    if perfect is None:
        if "%" in described or said & words.PERCENT:
            perfect = 100.0
        elif marked.any():
            are_fractions = len(bare) and bare.max() <= 1 and np.median(values[marked]) > 10
            perfect = 1.0 if are_fractions else 100.0
        elif said & (words.RATING | words.LOSS):
            perfect = math.inf
        else:
            perfect, of_scale = _guess(bare, lower, among_percents, "rate" in said or "fraction" in said)
            doubt = " ".join(filter(None, (doubt, of_scale))) or None
    if math.isinf(perfect):
        direction = "lower" if lower else "higher"
        note = f"Scores are read as having no ceiling, {direction} being better."
        return Scaled(values, None, lower, note, doubt)
    fractions = values / np.where(marked, 100.0, perfect)
    outside = (fractions < 0) | (fractions > 1 + 1e-9)
    if outside.any():
        row = int(outside.argmax())
        raise InputError(
            f"{place(row)}: {values[row]:g} is outside 0 to {100 if marked[row] else perfect:g}. Correct it, "
            "or give --scale with the perfect score, or `--scale none` if there is no ceiling."
        )
    unit = {1.0: "fractions", 100.0: "percent"}.get(perfect, f"points out of {perfect:g}")
    note = f"Scores are read as {unit}."
    if lower:
        note = f"Scores are read as errors, in {unit}, and shown as 100% less the error."
    # Rounding undoes the division's error, so that 95% is 0.95 and equal scores stay equal.
    fractions = np.clip(1 - fractions if lower else fractions, 0, 1).round(14)
    return Scaled(fractions, perfect, False, note, doubt)


def _from_ceiling(values: Floats, names: tuple[str, ...], options: Options) -> float | None:
    """A ceiling of 10 or of 1500 can hardly be a percentage: it is the top of the scale."""
    ceiling = options.ceiling.get(names)
    if ceiling is None or ceiling.in_percent or not len(values) or values.max() <= 1:
        return None
    return ceiling.value if 1 < ceiling.value <= 10 or ceiling.value > 100 else None


def _guess(values: Floats, lower: bool, among_percents: bool, is_rate: bool) -> tuple[float, str | None]:
    if not len(values):
        return 1.0, None
    if ((values < 0) | (values > 100)).mean() >= 0.5:
        return math.inf, None
    if values.max() <= 1:
        in_doubt = (among_percents or (lower and values.max() > 0.1)) and not is_rate and values.max() > 0
        return (
            1.0,
            "No score is above 1, so they are read as fractions; if percent, give --scale percent."
            if in_doubt
            else None,
        )
    small, large = values[(values > 0) & (values <= 1)], values[values > 1]
    if len(small) and small.min() >= 0.2 and large.min() >= 20:
        return 100.0, (
            f"Scores such as {small[0]:g} stand beside {large[0]:g}, and all are read as percent. "
            "If some are fractions, write them all one way; --scale percent says that they are not."
        )
    if values.max() <= 10 and not lower and not among_percents:
        return 100.0, "No score is above 10, yet they are read as percent; if out of 10, give --scale 10."
    return 100.0, None
