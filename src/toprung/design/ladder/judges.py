"""Models that had no say in the severities, trained afresh on a rung and scored on its test images."""

import numpy as np
from numpy.typing import NDArray

from toprung.design.ladder.networks import Exercise, predictions
from toprung.evaluation.judge import judge
from toprung.evaluation.result import Benchmark
from toprung.scores.model import Responses
from toprung.stats.interval import Interval
from toprung.stats.proportions import ALPHA, critical_z

JUDGES = ("resnet8", "lenet5", "mlp")  # the slowest first, since they share the cores
MOST_IMAGES = 10_000  # of each split
STEPS = 800


def judge_rung(name: str, exercise: Exercise, seed: int) -> tuple[Benchmark, Interval, NDArray[np.int64]]:
    """The verdict, the best judge's lead over the second, and how many judges solved each test image."""
    labels = exercise.test.labels
    right = np.stack(predictions(JUDGES, exercise, STEPS, (seed + 1) % 2**32)) == labels
    responses = Responses(
        name,
        JUDGES,
        tuple(range(len(labels))),
        right,
        runs=tuple(right[:, None]),
        labels=labels,
        balanced=exercise.balanced,
    )
    return judge(responses), lead(responses), right.sum(axis=0)


def lead(responses: Responses) -> Interval:
    """The paired difference, with Agresti and Min's (2005) interval.

    Half an item is added to each of the four outcomes, so that models that agree do not seem certain to.
    """
    best, second = np.argsort(-responses.scores, kind="stable")[:2]
    gaps = responses.weighted(responses.values[best].astype(np.float64) - responses.values[second])
    size = len(gaps) + 2
    centre, square = float(gaps.sum()) / size, (float(gaps @ gaps) + 1) / size
    half = critical_z(ALPHA) * ((square - centre**2) / size) ** 0.5
    return Interval(float(gaps.mean()), max(-1.0, centre - half), min(1.0, centre + half))
