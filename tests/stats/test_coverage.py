"""A quick part of benchmarks/coverage.py. The bounds allow for the few trials."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage.py"))


@pytest.mark.parametrize(
    ("name", "least_power"),
    [
        ("500 items", 0.65),
        ("500 items, scores at 99%", 0.4),
        ("100 items, 10 samples each", 0.6),
        ("10 clusters", 0.5),
        ("50 clusters", 0.6),
        ("2 paired seeds, large noise", 0.02),
        ("5 unpaired seeds, small noise", 0.6),
        ("5 seeds, 20 clusters", 0.55),
    ],
)
def test_intervals_cover_and_real_gaps_are_found(name, least_power):
    rates = SIMULATION["simulate"](SIMULATION["CASES"][name], 400)
    assert rates.false <= 0.075 and rates.covered >= 0.92 and rates.power >= least_power
    assert rates.score_covered is None or rates.score_covered >= 0.92


def test_a_suite_with_shared_seeds_is_covered():
    case = replace(SIMULATION["CASES"]["Suite of 50, 5 shared seeds"], benchmarks=6)
    rates = SIMULATION["simulate"](case, 150)
    assert rates.false <= 0.075 and rates.covered >= 0.9 and rates.power >= 0.3
