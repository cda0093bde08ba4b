"""Learning-rate schedules and early stopping. To add a schedule, write a function and name it in `SCHEDULES`.

All are pure functions of the step and the epoch log, so a resumed stage cannot differ from an unbroken one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toprung.store.record import Epoch
from toprung.store.spec import Settings

# From the number of steps taken in this pass to the factor on the learning rate, as in torch's LambdaLR.
Schedule = Callable[[int], float]

PLATEAU_EPOCHS = 3
PLATEAU_FACTOR = 0.5


@dataclass(frozen=True)
class Timeline:
    """Where a stage stands at the start of an epoch."""

    epochs: Sequence[Epoch]  # the log of those that are finished
    total_steps: int  # of the whole stage, unless it stops early
    growing_epochs: int = 0  # the first epochs of a paced stage, which do not yet use all images

    @property
    def steps_taken(self) -> int:
        return sum(epoch.steps for epoch in self.epochs)


def plateau(step: int, timeline: Timeline, settings: Settings) -> float:
    """Halve the rate each time the validation loss has gone three epochs without a new low.

    Frozen epochs do not count, nor do a paced stage's growing epochs, whose loss rises for lack of images.
    """
    factor, lowest, stale = 1.0, math.inf, 0
    for epoch in timeline.epochs[max(settings.freeze_epochs, timeline.growing_epochs) :]:
        lowest, stale = (epoch.val_loss, 0) if epoch.val_loss < lowest else (lowest, stale + 1)
        if stale == PLATEAU_EPOCHS:
            factor, stale = factor * PLATEAU_FACTOR, 0
    return factor


# Each gives the factor on the learning rate at `step`, which counts from 0 at the start of the stage.
SCHEDULES: dict[str, Callable[[int, Timeline, Settings], float]] = {"plateau": plateau}


def build_schedule(timeline: Timeline, settings: Settings, name: str = "plateau") -> Schedule:
    """The schedule of the next epoch."""
    steps_taken = timeline.steps_taken
    return lambda step: SCHEDULES[name](steps_taken + step, timeline, settings)


def best_epoch(epochs: Sequence[Epoch]) -> int:
    """The first epoch with the highest validation score, counted from 1."""
    scores = [epoch.val_score for epoch in epochs]
    return scores.index(max(scores)) + 1


def is_finished(
    epochs: Sequence[Epoch], settings: Settings, max_epochs: int | None, max_steps: int | None
) -> bool:
    """Whether the budget or the patience has run out. Frozen epochs use no patience."""
    if not epochs:
        return False
    stale = len(epochs) - max(best_epoch(epochs), settings.freeze_epochs)
    return (
        len(epochs) >= (max_epochs or math.inf)
        or sum(epoch.steps for epoch in epochs) >= (max_steps or math.inf)
        or stale >= (settings.patience or math.inf)
    )
