import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toprung import InputError
from toprung.design.ladder.judges import lead
from toprung.design.ladder.search import Trial, search
from toprung.scores.types import Responses
from toprung.stats.interval import Interval
from toprung.stats.proportions import wilson


def probe(error, images=2500, first_class=None):
    """A stand-in with ten classes, whose error is a known function of the severity."""

    def measure(severity):
        value = error(severity)
        recalls = np.full(10, 1 - value)
        if first_class:
            recalls[0] = first_class(severity)
        return Trial(
            severity, Interval(value, *map(float, wilson(value, images))), *wilson(recalls, images / 10)
        )

    return measure


@given(st.floats(0.7, 4), st.floats(0.3, 0.85), st.integers(1, 5))
def test_the_rungs_are_even_and_the_top_is_just_short_of_ruin(power, reach, rungs):
    choice = search(probe(lambda at: 0.02 + reach * at**power), rungs, 0.75, "set")
    errors = np.array([0.02, *(trial.error.value for trial in choice.rungs)])
    # A quarter of the lead of 98% over 10% is 22 points.
    assert 0.02 + 0.9 * 0.22 <= errors[-1] <= 0.24 + 1e-12
    assert np.diff(errors) == pytest.approx([(errors[-1] - 0.02) / rungs] * rungs, rel=0.31)
    assert np.all(np.diff([trial.severity for trial in choice.rungs]) > 0)
    assert len(choice.trials) <= 6 + rungs


def test_weak_corruptions_stop_at_their_limit_and_refuse_rungs_that_could_be_luck():
    measure = probe(lambda at: 0.02 + 0.03 * at)
    choice = search(measure, 3, 0.75, "set")
    assert (choice.stopped_by, choice.rungs[-1].severity) == ("limit", 1)
    # Three points of room, and a margin of 1.96 x sqrt(0.05 x 0.95 / 2500) = 0.85.
    with pytest.raises(InputError, match=r"no room for 4 rungs.*2\.0% to only 5\.0%.*0\.9 points.*at most 3"):
        search(measure, 4, 0.75, "set")


def test_the_ladder_stops_before_one_class_is_lost():
    measure = probe(lambda at: 0.02 + 0.2 * at, first_class=lambda at: 0.98 if at < 0.4 else 0.3)
    choice = search(measure, 2, 0.75, "set")
    assert (choice.stopped_by, choice.lost_classes) == ("class", (0,))
    assert 0.36 <= choice.rungs[-1].severity < 0.4


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (lambda at: 0.895, "cannot learn set even uncorrupted"),
        (lambda at: 0.02, "no room for 2 rungs"),
        (lambda at: 0.02 - 0.01 * at, "no room for 2 rungs"),
        (lambda at: 0.9 if at else 0.02, "no room for 2 rungs"),
        (lambda at: 0.23 if at else 0.02, "no severity between 0 and 0.5.*--rungs 1"),
    ],
)
def test_a_ladder_that_cannot_be_built_is_refused(error, message):
    with pytest.raises(InputError, match=message):
        search(probe(error), 2, 0.75, "set")


def test_the_leads_interval_is_agresti_and_mins():
    first = [1] * 30 + [0] * 10 + [1] * 58
    second = [0] * 30 + [1] * 10 + [1] * 58
    values = np.array([[0] * 98, second, first], dtype=bool)
    found = lead(Responses("set", ("c", "b", "a"), tuple(range(98)), values))
    half = 1.959964 * (30.5 + 10.5 - 20**2 / 100) ** 0.5 / 100
    assert (found.value, found.low, found.high) == pytest.approx((20 / 98, 0.2 - half, 0.2 + half))
