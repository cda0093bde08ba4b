"""The search for severities at which a probe's error rises in even steps.

The top rung stops before the images are *ruined*: so corrupted that the probe can no longer learn them well.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator

from toprung.errors import InputError
from toprung.phrases import counted
from toprung.render.numbers import share, with_interval
from toprung.stats.interval import Interval
from toprung.stats.proportions import Floats

# What set the top rung: the probe's error, one class's recall, severity 1, or the user.
StopReason = Literal["error", "class", "limit", "given"]

CLASS_SHARE = 2 / 3  # one class may lose more than the mean: it need keep only this much of `keep`
_TRIALS_FOR_TOP = 7
_TRIALS_FOR_RUNG = 3
_TOP_TOLERANCE = 0.1  # as a share of the error that may be added
_RUNG_TOLERANCE = 0.15  # as a share of a step
_SEVERITY_TOLERANCE = 0.035


@dataclass(frozen=True, eq=False)
class Trial:
    """A probe, trained from scratch at one severity and scored on other training images at that severity."""

    severity: float
    error: Interval  # every class counts equally
    recall_low: Floats  # the 95% interval of each class's recall
    recall_high: Floats


@dataclass(frozen=True)
class RuinRule:
    """Images are ruined where the probe has lost too much of its lead over guessing."""

    control: Trial  # on the original images
    keep: float

    @property
    def chance(self) -> float:
        return 1 / len(self.control.recall_low)

    @property
    def is_at_chance(self) -> bool:
        """The probe does no better than guessing even on the original images."""
        return 1 - self.control.error.high <= self.chance

    @property
    def worst_error(self) -> float:
        error = self.control.error.value
        return error + (1 - self.keep) * (1 - error - self.chance)

    def lost_classes(self, trial: Trial) -> list[int]:
        """The classes whose recall has fallen too far."""
        # By the ends of the intervals, so that bad luck with a small class does not stop the ladder.
        lead = self.control.recall_low - self.chance
        is_lost = (lead > 0) & (trial.recall_high - self.chance < CLASS_SHARE * self.keep * lead)
        return [int(label) for label in np.flatnonzero(is_lost)]

    def is_ruined(self, trial: Trial) -> bool:
        return trial.error.value > self.worst_error or bool(self.lost_classes(trial))


@dataclass(frozen=True)
class SearchResult:
    rule: RuinRule
    rungs: tuple[Trial, ...]  # easiest first
    trials: tuple[Trial, ...]  # all that were made, by severity
    stopped_by: StopReason
    lost_classes: tuple[int, ...] = ()  # just above the top rung, where that stopped the ladder


def measure_given(
    measure: Callable[[float], Trial], severities: tuple[float, ...], keep: float
) -> SearchResult:
    """In place of the search, for severities that the user gave."""
    control, *rungs = map(measure, (0.0, *severities))
    return SearchResult(RuinRule(control, keep), tuple(rungs), (control, *rungs), "given")


def search(measure: Callable[[float], Trial], rungs: int, keep: float, name: str) -> SearchResult:
    """Find the top rung, and then rungs at even steps of error below it.

    Args:
        measure: runs the probe at a severity from 0 to 1.
        name: the dataset's, for errors.

    Raises:
        InputError: if the probe cannot learn the dataset, or so many rungs would be too close to tell apart.
    """
    rule = RuinRule(measure(0.0), keep)
    start = rule.control.error
    if rule.is_at_chance:
        raise InputError(
            f"The probe that chooses the severities cannot learn {name} even uncorrupted: its error is "
            f"{with_interval(start, named=True)}, against {share(1 - rule.chance)} for guessing. "
            "Give more training images, or give --severities."
        )
    trials = {0.0: rule.control}
    top, above = _find_top(measure, rule, trials)
    lost = rule.lost_classes(above) if above and above.error.value <= rule.worst_error else []
    stop: StopReason = "limit" if top.severity == 1 else "class" if lost else "error"
    _check_room(name, rungs, start.value, top.error, stop)
    step, chosen = (top.error.value - start.value) / rungs, [rule.control]
    for number in range(1, rungs):
        found = _find_rung(
            measure, trials, chosen[-1], top, start.value + number * step, _RUNG_TOLERANCE * step
        )
        if found is None:
            raise InputError(
                f"{name} cannot have {counted(rungs, 'rung')}: no severity between {chosen[-1].severity:g} "
                f"and {top.severity:g} gave the probe an error between theirs. Ask for --rungs {number}."
            )
        chosen.append(found)
    return SearchResult(
        rule, (*chosen[1:], top), tuple(trials[at] for at in sorted(trials)), stop, tuple(lost)
    )


def _check_room(name: str, rungs: int, start: float, top: Interval, stop: StopReason) -> None:
    """A step smaller than the 95% margin of the probe's error could as well be luck."""
    margin = (top.high - top.low) / 2
    fits = max(0, int((top.value - start) / margin))
    if fits >= rungs:
        return
    until, remedy = {
        "limit": ("at the corruptions' full strength", "add --corruptions"),
        "class": (
            "before a class is ruined",
            "leave out the corruption that hides that class, or lower --keep",
        ),
        "error": ("before the images are ruined", "lower --keep"),
    }[stop]
    raise InputError(
        f"{name} has no room for {counted(rungs, 'rung')}: the probe's error goes from {start:.1%} to only "
        f"{top.value:.1%} {until}, and a step of under {100 * margin:.1f} points could be luck. "
        + (f"Ask for at most {fits}, or give" if fits else "Give")
        + f" more training images, or {remedy}. --severities skips the search."
    )


def _find_top(
    measure: Callable[[float], Trial], rule: RuinRule, trials: dict[float, Trial]
) -> tuple[Trial, Trial | None]:
    """The most severe trial that is not ruined, and the ruined one above it, if any. Adds to `trials`."""
    start = rule.control.error.value
    slack = _TOP_TOLERANCE * (rule.worst_error - start)
    aim = rule.worst_error - slack / 2
    usable, ruined, severity = rule.control, None, 0.5
    for _ in range(_TRIALS_FOR_TOP):
        trial = trials[severity] = measure(severity)
        usable, ruined = (usable, trial) if rule.is_ruined(trial) else (trial, ruined)
        low, error = usable.severity, usable.error.value
        if (
            low == 1
            or error >= rule.worst_error - slack
            or (ruined and ruined.severity - low < _SEVERITY_TOLERANCE)
        ):
            break
        if ruined is None:  # error rises about as the square of severity
            further = low * ((aim - start) / max(error - start, 1e-9)) ** 0.5
            severity = round(min(1.0, max(further, low + 0.05)), 2)
        else:
            by_error = ruined.error.value > rule.worst_error
            fraction = (aim - error) / (ruined.error.value - error) if by_error else 0.5
            severity = round(low + min(0.8, max(0.2, fraction)) * (ruined.severity - low), 2)
    return usable, ruined


def _find_rung(
    measure: Callable[[float], Trial],
    trials: dict[float, Trial],
    below: Trial,
    top: Trial,
    target: float,
    tolerance: float,
) -> Trial | None:
    """The trial between `below` and `top` whose error is nearest to `target`. Adds its trials to `trials`."""

    def miss(trial: Trial) -> float:
        return abs(trial.error.value - target)

    def nearest() -> Trial | None:
        between = [
            trial
            for trial in trials.values()
            if below.severity < trial.severity < top.severity
            and below.error.value < trial.error.value < top.error.value
        ]
        return min(between, key=miss, default=None)

    for _ in range(_TRIALS_FOR_RUNG):
        hundredths = range(round(100 * below.severity) + 1, round(100 * top.severity))
        untried = [at / 100 for at in hundredths if at / 100 not in trials]
        if not untried or ((best := nearest()) and miss(best) <= tolerance):
            break
        known = sorted(trials)
        curve = PchipInterpolator(known, np.maximum.accumulate([trials[at].error.value for at in known]))
        severity = untried[int(np.abs(curve(untried) - target).argmin())]
        trials[severity] = measure(severity)
    return nearest()
