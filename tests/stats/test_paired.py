from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import (
    power_proportions_2indep,
    proportion_confint,
    proportions_ztest,
)

import toprung
from toprung.stats import paired, proportions
from toprung.stats.ranks import separate_by_p_values, separate_by_scores


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_holm_follows_its_definition(p):
    expected = [min(1, max((len(p) - rank) * q for rank, q in enumerate(sorted(p)) if q <= own)) for own in p]
    assert paired.holm(p) == pytest.approx(expected)


def test_holm_on_one_case_from_statsmodels():
    p = [0.01, 0.04, 0.03, 0.005, 0.03, 0.9]
    assert paired.holm(p) == pytest.approx(multipletests(p, method="holm")[1])


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_mcnemar_is_exact(first, second):
    expected = their_mcnemar([[0, first], [second, 0]], exact=True).pvalue
    assert paired.mcnemar(first, second) == pytest.approx(expected, rel=1e-8, abs=1e-250)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_every_pair_of_right_and_wrong_across_blocks(monkeypatch, dtype):
    monkeypatch.setattr(paired, "_BLOCK_CELLS", 70)
    right = np.random.default_rng(0).random((5, 300)) < np.linspace(0.5, 0.9, 5)[:, None]
    table = paired.pair_p_values(right.astype(dtype))
    for a, b in combinations(range(5), 2):
        only_a, differ = (right[a] & ~right[b]).sum(), (right[a] != right[b]).sum()
        assert table[a, b] == table[b, a] == pytest.approx(stats.binomtest(only_a, differ).pvalue)


def test_graded_scores_get_a_paired_t():
    values = np.random.default_rng(1).random((3, 80))
    assert paired.pair_p_values(values)[0, 2] == pytest.approx(stats.ttest_rel(values[0], values[2]).pvalue)


def test_a_constant_difference_says_no_more_than_a_sign_test():
    table = paired.pair_p_values(np.array([[0.6] * 3, [0.5] * 3, [0.5] * 3]))
    assert (table[0, 1], table[1, 2]) == (0.25, 1)


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilson_agrees_with_statsmodels_and_keeps_its_width(n, share):
    right = round(n * share)
    low, high = proportions.wilson(right / n, n)
    assert (low, high) == pytest.approx(proportion_confint(right, n, method="wilson"), abs=1e-12)
    assert low <= right / n <= high and low < high


@given(st.integers(1, 499), st.integers(0, 500))
def test_two_proportions_agree_with_statsmodels(first, second):
    expected = proportions_ztest([first, second], [500, 500])[1]
    assert proportions.two_proportions(first / 500, second / 500, 500) == pytest.approx(expected)


@pytest.mark.parametrize(("score", "n"), [(0.5, 400), (0.9, 10_000), (0.99, 1000)])
def test_the_detectable_gap_has_80_percent_power(score, n):
    gap = proportions.detectable_gap(score, n)
    assert power_proportions_2indep(gap, score - gap, n).power == pytest.approx(0.8, abs=0.005)


def test_items_to_detect_agree_with_statsmodels():
    expected = NormalIndPower().solve_power(0.01 / 0.3, alpha=0.025, power=0.8, ratio=0)
    assert proportions.items_to_detect(0.01, 0.09, 0.025) == pytest.approx(expected, abs=1)


def test_above_chance_is_the_tail_of_the_best_of_many():
    expected = 1 - stats.binom.cdf(289, 1000, 0.25) ** 50
    assert proportions.above_chance(0.29, 0.25, 1000, 50) == pytest.approx(expected)


@given(st.lists(st.integers(0, 200), min_size=1, max_size=40))
def test_bisection_separates_the_same_pairs_as_listing_them(right):
    scores = np.sort(right)[::-1] / 200
    listed = separate_by_p_values(np.array([proportions.two_proportions(s, scores, 200) for s in scores]))
    quick = separate_by_scores(scores, 200)
    for part in ("ahead", "behind", "group"):
        assert getattr(quick, part).tolist() == getattr(listed, part).tolist()


def test_one_graded_item_on_which_models_agree_does_not_make_four_differences_significant():
    values = np.zeros((2, 1000))
    values[:, :800], values[0, 800:804], values[:, 0] = 1, 1, 0.5
    assert paired.pair_p_values(values)[0, 1] == pytest.approx(stats.binomtest(4, 4).pvalue)


def test_models_that_seldom_disagree_do_not_promise_a_gap_that_no_exact_test_finds():
    values = np.ones((2, 1000))
    values[:, :50], values[1, 50] = 0, 0
    gap = toprung.saturation(values, layout="items")[0].detectable_gap
    needed = next(count for count in range(1, 20) if stats.binomtest(count, count).pvalue <= 0.05)
    assert stats.binom.sf(needed - 1, 1000, gap) == pytest.approx(0.8, abs=0.005)
