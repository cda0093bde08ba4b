"""Where few items differ, no way of counting them may be much surer than the exact test on those items."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import toprung


def answers(items, lost, **columns):
    """The old model solves every item, and the new one all but the first `lost`."""
    ids = [f"q{at}" for at in range(items)]
    right = {"old": np.ones(items), "new": 1.0 * (np.arange(items) >= lost)}
    return pd.concat(
        pd.DataFrame({"model": k, "item": ids, "correct": v, **columns}) for k, v in right.items()
    )


def in_a_suite(lost):
    return pd.concat([answers(50, lost, benchmark="x"), answers(50, 0, benchmark="y")]), {}


def under_seeds(lost):
    return pd.concat(answers(100, lost, seed=seed) for seed in range(3)), {}


def in_epochs(lost):
    return pd.concat(answers(100, lost + (epoch == 0), epoch=epoch) for epoch in range(5)), {}


def in_clusters(lost):
    one = answers(100, lost)
    both = pd.concat(one.assign(passage=one["item"], item=one["item"] + part) for part in "ab")
    return both, {"cluster_by": "passage"}


@pytest.mark.parametrize("layout", [in_a_suite, under_seeds, in_epochs, in_clusters])
@pytest.mark.parametrize("lost", [1, 2, 4])
def test_a_few_losses_in_a_hundred_reach_about_as_far_as_wilsons_limit(layout, lost):
    table, options = layout(lost)
    (found,) = toprung.compare(table, margin="3.5%", **options).overall
    assert found.verdict == "inconclusive"
    assert -found.low == pytest.approx(
        stats.binomtest(lost, 100).proportion_ci(method="wilson").high, rel=0.08
    )


def test_copies_under_seeds_are_no_more_evidence():
    (found,) = toprung.compare(under_seeds(4)[0]).comparisons
    assert found.p == pytest.approx(stats.binomtest(0, 4).pvalue)


def test_totals_at_the_ceiling_are_no_surer_under_seeds():
    table = pd.DataFrame(
        {"model": ["old"] * 3 + ["new"] * 3, "seed": [0, 1, 2] * 2, "accuracy": [1] * 3 + [0.99] * 3}
    )
    assert toprung.compare(table, n=100, margin="3.5%").overall[0].verdict == "inconclusive"


def test_one_wrong_sample_does_not_narrow_the_interval():
    same, one_wrong = (
        toprung.compare(pd.concat(answers(30, lost * (epoch == 0), epoch=epoch) for epoch in range(5)))
        for lost in (0, 1)
    )
    assert one_wrong.overall[0].low < 0.99 * same.overall[0].low < -0.11


def test_the_items_advised_bring_equal_models_within_the_margin():
    (few,) = toprung.compare(answers(30, 0), margin="2.5%").comparisons
    assert "About 120 more items" in few.reason  # Wilson's limit, 3.84 / (n + 3.84), is 2.5% at 150
    assert toprung.compare(answers(few.items_needed, 0), margin="2.5%").overall[0].verdict == "negligible"


def test_equal_models_are_negligible_over_a_suite():
    table = pd.concat(answers(300, 0, benchmark=name) for name in "xy")
    (found,) = toprung.compare(table, margin="3%").overall
    assert (found.verdict, found.p) == ("negligible", 1)
    assert found.high == pytest.approx(stats.binomtest(0, 600).proportion_ci(method="wilson").high, rel=0.01)
