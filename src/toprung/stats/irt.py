"""The two-parameter item response model: P(right) = sigmoid(discrimination x (ability - difficulty)).

The fit is the joint posterior mode. The priors keep every estimate finite, and fix the scale and its sign.
A score between 0 and 1 counts as that share of a right answer.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import interpolate, special

from toprung.stats.paired import item_blocks
from toprung.stats.proportions import Floats

# The standard deviations of the normal priors, which are all centred on 0.
ABILITY_SD = 3.0
DIFFICULTY_SD = 3.0
LOG_DISCRIMINATION_SD = 0.25

_MOST_ROUNDS = 200
_TOLERANCE = 1e-5
_LONGEST_STEP = 1.0
_GRID_STEP = 0.25


@dataclass(frozen=True)
class IrtFit:
    """In logits. The mean ability is 0, so the average model solves an item of difficulty 0 half the time."""

    ability: Floats
    difficulty: Floats
    discrimination: Floats
    difficulty_error: Floats  # the posterior's standard deviation, if the abilities were known


def fit(values: NDArray[Any]) -> IrtFit:
    """From scores of shape (models, items). Items with the same answers get the very same estimates."""
    models, items = values.shape
    distinct, column_of, counts = _distinct_items(values)
    solved = distinct.sum(axis=0)
    ability = special.logit((distinct @ counts + 0.5) / (items + 1))
    ability -= ability.mean()
    difficulty, log_slope = -special.logit((solved + 0.5) / (models + 1)), np.zeros(len(counts))
    for _ in range(_MOST_ROUNDS):
        before = np.concatenate([ability, difficulty, log_slope])
        grid, weights = _grid(ability)
        difficulty, log_slope, error = _step_items(
            grid, weights.sum(axis=0), solved, ability @ distinct, difficulty, log_slope
        )
        slope = np.exp(log_slope)
        chances = special.expit(slope * (grid[:, None] - difficulty))
        gradient = (
            distinct @ (counts * slope) - weights @ (chances @ (counts * slope)) - ability / ABILITY_SD**2
        )
        info = np.maximum(weights @ ((chances * (1 - chances)) @ (counts * slope**2)), 0) + ABILITY_SD**-2
        ability = ability + np.clip(gradient / info, -_LONGEST_STEP, _LONGEST_STEP)
        ability, difficulty, log_slope = _best_scale(ability, difficulty, log_slope, counts)
        if np.abs(np.concatenate([ability, difficulty, log_slope]) - before).max() < _TOLERANCE:
            break
    centre = ability.mean()
    return IrtFit(
        ability - centre, (difficulty - centre)[column_of], np.exp(log_slope)[column_of], error[column_of]
    )


def _distinct_items(values: NDArray[Any]) -> tuple[Floats, NDArray[np.intp], Floats]:
    """The distinct columns, which of them each item is, and how many items each stands for."""
    seen: dict[bytes, int] = {}
    columns = (column.tobytes() for block in item_blocks(values) for column in np.ascontiguousarray(block.T))
    column_of = np.array([seen.setdefault(hashlib.sha256(column).digest(), len(seen)) for column in columns])
    _, first, counts = np.unique(column_of, return_index=True, return_counts=True)
    return values.take(first, axis=1).astype(np.float64), column_of, counts.astype(np.float64)


def _grid(ability: Floats) -> tuple[Floats, Floats]:
    """A grid of abilities, and the weights of shape (models, grid) that interpolate from it to each model.

    The answers enter the fit only through two sums for each item, and all else is smooth in the ability. So
    with the curves evaluated on a grid, a thousand models cost little more than thirty.
    """
    points = max(8, int(np.ptp(ability) / _GRID_STEP) + 2)
    if len(ability) <= max(points, 32):
        return ability, np.eye(len(ability))
    grid = np.linspace(ability.min() - 1e-3, ability.max() + 1e-3, points)
    return grid, interpolate.make_interp_spline(grid, np.eye(points), k=5)(ability)


def _step_items(
    grid: Floats, models: Floats, solved: Floats, moment: Floats, difficulty: Floats, log_slope: Floats
) -> tuple[Floats, Floats, Floats]:
    """One step of Newton's method for every item: its new difficulty and log slope, and its standard error.

    Args:
        grid, models: the abilities of `_grid`, and how many models each stands for.
        solved, moment: for each item, the sum of its scores, and of its scores times the models' abilities.
    """
    # As usual in the field, a is the (log) slope and b the difficulty.
    slope = np.exp(log_slope)
    logits = slope * (grid[:, None] - difficulty)
    chances = special.expit(logits)
    variances = chances * (1 - chances)
    residual = solved - models @ chances
    by_slope = slope * (moment - difficulty * solved) - models @ (chances * logits)
    gradient_b = -slope * residual - difficulty / DIFFICULTY_SD**2
    gradient_a = by_slope - log_slope / LOG_DISCRIMINATION_SD**2
    info_b = slope**2 * np.maximum(models @ variances, 0)
    info_a = np.maximum(models @ (variances * logits**2), 0)
    most = np.sqrt(info_a * info_b)  # which only the interpolation's error could exceed
    cross = np.clip(-slope * (models @ (variances * logits)), -most, most)
    info_a, info_b = info_a + LOG_DISCRIMINATION_SD**-2, info_b + DIFFICULTY_SD**-2
    error = np.sqrt(info_a / (info_a * info_b - cross**2))
    # The observed information where it is safely positive definite, and else the expected information.
    exact_a, exact_cross = info_a - by_slope, cross + slope * residual
    is_definite = exact_a * info_b - exact_cross**2 > 0.5 * (info_a * info_b - cross**2)
    info_a, cross = np.where(is_definite, exact_a, info_a), np.where(is_definite, exact_cross, cross)
    determinant = info_a * info_b - cross**2
    step_b = (info_a * gradient_b - cross * gradient_a) / determinant
    step_a = (info_b * gradient_a - cross * gradient_b) / determinant
    damping = 1 / np.maximum(1, np.maximum(np.abs(step_b), 2 * np.abs(step_a)) / _LONGEST_STEP)
    return difficulty + damping * step_b, log_slope + damping * step_a, error


def _best_scale(
    ability: Floats, difficulty: Floats, log_slope: Floats, counts: Floats
) -> tuple[Floats, Floats, Floats]:
    """Shift and stretch the scale to suit the priors. The likelihood is flat that way, so steps crawl."""
    weights = np.concatenate([np.full(len(ability), ABILITY_SD**-2), counts / DIFFICULTY_SD**2])
    places = np.concatenate([ability, difficulty])
    centre = np.average(places, weights=weights)
    # The log of the stretch, s, solves: squares x exp(2s) = precision x (the mean log slope - s).
    squares, precision = weights @ (places - centre) ** 2, counts.sum() / LOG_DISCRIMINATION_SD**2
    mean = np.average(log_slope, weights=counts)
    stretch = mean - special.lambertw(2 * squares / precision * np.exp(2 * mean)).real / 2
    return (ability - centre) * np.exp(stretch), (difficulty - centre) * np.exp(stretch), log_slope - stretch
