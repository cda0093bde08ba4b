"""The difference between two models, against statsmodels, scipy and the definitions."""

import json
import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from toprung import InputError
from toprung.design.subset import select
from toprung.design.tiers import _grade_items
from toprung.evaluation.difference import difference, pair_tests
from toprung.evaluation.judge import judge
from toprung.scores.types import Leaderboard, Responses
from toprung.stats.clusters import Clusters
from toprung.stats.noise import Needed, Variance, needed_to_settle, over_suite, t_test
from toprung.stats.proportions import pass_at_k


def names(count):
    return tuple(f"m{at}" for at in range(count))


def responses(values, **more):
    return Responses("b", names(len(values)), tuple(range(len(values[0]))), np.asarray(values), **more)


def seeded(runs, **more):
    return responses([run.mean(axis=0) for run in runs], runs=tuple(runs), **more)


def totals(*runs, n=None, **more):
    runs = tuple(np.array(run, dtype=float) for run in runs)
    return Leaderboard("b", names(len(runs)), np.array([run.mean() for run in runs]), n, runs=runs, **more)


def assert_same(found, expected):
    assert (found.low, found.high, found.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_right_or_wrong_is_mcnemars_exact_test():
    found = difference(responses(np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [150, 86, 794, 570], axis=1)), 0, 1)
    assert found.p == pytest.approx(stats.binomtest(150, 236).pvalue)
    # Wald's interval for this table, of Agresti's Categorical Data Analysis, is 0.021 to 0.059.
    assert (found.value, found.low, found.high) == pytest.approx((0.04, 0.0213, 0.0587), abs=5e-4)


def test_partial_credit_is_the_paired_t():
    values = np.random.default_rng(0).random((2, 40))
    assert_same(difference(responses(values), 0, 1), stats.ttest_rel(*values))


def test_equal_clusters_give_the_paired_t_over_clusters():
    values, clusters = np.random.default_rng(0).random((2, 60)), np.tile([7, 3, 9, 40, 2, 5], 10)
    means = values.reshape(2, 10, 6).mean(axis=1)
    assert_same(difference(responses(values, clusters=clusters), 0, 1), stats.ttest_rel(*means))


def test_unequal_clusters_follow_the_matrix_definitions_of_cr2_and_its_freedom():
    import statsmodels.api as sm

    numbers = np.repeat(np.arange(8), [1, 2, 3, 5, 8, 13, 4, 20])
    values, items = np.random.default_rng(0).random((2, len(numbers))), len(numbers)
    gaps, residual_maker = values[0] - values[1], np.eye(items) - 1 / items
    columns = []
    for members in numbers == np.arange(8)[:, None]:
        roots, vectors = np.linalg.eigh(residual_maker[np.ix_(members, members)])
        columns.append(residual_maker[:, members] @ (vectors / roots**0.5) @ vectors.T.sum(axis=1) / items)
    weights = np.array(columns)
    working = (numbers[:, None] == numbers) / np.bincount(numbers)[
        numbers
    ] ** 0.5  # a sum's variance: size^1.5
    roots = np.linalg.eigvalsh(weights @ working @ weights.T)
    found = difference(responses(values, clusters=numbers), 0, 1).variance
    assert found.items == pytest.approx(((weights @ gaps) ** 2).sum())
    assert found.item_freedom == pytest.approx(roots.sum() ** 2 / (roots**2).sum())
    uncorrected = sm.OLS(gaps, np.ones(items)).fit(
        cov_type="cluster", cov_kwds={"groups": numbers, "use_correction": False}
    )
    assert 1 < found.items / uncorrected.bse[0] ** 2 < 1 / (1 - 20 / items)


def test_clusters_of_one_item_are_plain_items():
    values = np.random.default_rng(0).random((3, 50)) < 0.7
    assert judge(responses(values, clusters=np.arange(50))) == judge(responses(values))


def test_totals_over_seeds_are_the_paired_t_or_welchs():
    a, b = [0.901, 0.919, 0.910], [0.924, 0.892, 0.899]
    assert_same(difference(totals(a, b), 0, 1), stats.ttest_rel(a, b))
    assert_same(difference(totals(a, b, paired_seeds=False), 0, 1), stats.ttest_ind(a, b, equal_var=False))


def test_unequal_numbers_of_seeds_take_the_smaller_freedom():
    a, b = [0.90, 0.92, 0.91], [0.88, 0.89, 0.87, 0.90, 0.86]
    t = stats.ttest_ind(a, b, equal_var=False).statistic
    assert difference(totals(a, b), 0, 1).p == pytest.approx(2 * stats.t.sf(t, 2))


def test_a_model_with_one_seed_varies_as_the_others_do():
    a, b = [0.90, 0.92, 0.91, 0.94], [0.85]
    assert_same(difference(totals(a, b), 0, 1), stats.ttest_ind(a, b))
    assert "only one: m1" in " ".join(judge(totals(a, b, n=1000)).notes)


@pytest.mark.parametrize(("first", "second"), [(56, 48), (3, 0), (80, 70), (1, 79)])
def test_totals_alone_have_the_score_interval(first, second):
    from statsmodels.stats.proportion import proportions_ztest

    found = difference(Leaderboard("b", names(2), np.array([first, second]) / 80, 80), 0, 1)
    assert found.p == pytest.approx(proportions_ztest([first, second], [80, 80])[1])
    for gap in (found.low, found.high):
        fit = optimize.minimize_scalar(
            lambda p, gap=gap: -stats.binom.logpmf([first, second], 80, [p, p - gap]).sum(),
            bounds=(max(0, gap), min(1, 1 + gap)),
            options={"xatol": 1e-10},
        )
        error = math.sqrt(stats.binom.var(1, [fit.x, fit.x - gap]).sum() / 80)
        assert abs(found.value - gap) / error == pytest.approx(1.95996, abs=1e-3)


def test_totals_with_neither_size_nor_seeds_have_no_interval():
    found = difference(Leaderboard("b", names(2), np.array([0.9, 0.5])), 0, 1)
    assert (found.p, found.is_bounded, needed_to_settle(found)) == (None, False, Needed(None, None))


@given(st.floats(0.01, 30), st.floats(0.001, 100), st.integers(1, 20), st.integers(1, 5000))
def test_p_is_the_level_at_which_the_interval_reaches_zero(mean, seeds, seed_freedom, item_freedom):
    p = t_test(mean, Variance(seeds, 1.0, 0.0, seed_freedom, item_freedom)).p
    half = math.hypot(seeds**0.5 * stats.t.isf(p / 2, seed_freedom), stats.t.isf(p / 2, item_freedom))
    assert half == pytest.approx(mean, rel=1e-6) or (p < 1e-39 and half < mean)


@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=4),
    st.integers(1, 40),
    st.sampled_from([None, 1, 2, 7]),
    st.sampled_from(["binary", "graded", "balanced", "totals", "totals and size"]),
    st.booleans(),
    st.floats(0, 1),
)
def test_any_source_gives_one_consistent_answer(seeds, items, clusters, kind, paired, spread):
    random = np.random.default_rng(items)
    seeds = seeds[:1] * len(seeds) if paired else seeds
    runs = [random.random((count, items)) < spread**place for place, count in enumerate(seeds)]
    more = {"paired_seeds": paired, "clusters": clusters and random.integers(clusters, size=items)}
    if kind == "graded":
        runs = [run * random.random(items) for run in runs]
    if kind == "balanced":
        more |= {"labels": random.integers(3, size=items), "balanced": True}
    source = seeded(runs, **more)
    if kind.startswith("totals"):
        size = items if kind != "totals" else None
        source = totals(*(run.mean(axis=1) for run in runs), n=size, paired_seeds=paired)
    table = pair_tests(source)[1]
    for first, second in combinations(range(len(runs)), 2):
        found, back = difference(source, first, second), difference(source, second, first)
        assert found.value == pytest.approx(source.scores[first] - source.scores[second], abs=1e-12)
        assert (found.low, found.high) == pytest.approx((-back.high, -back.low), abs=1e-6)
        assert found.low < found.high and found.low - 1e-9 <= found.value <= found.high + 1e-9
        p = 1 if found.p is None else found.p
        assert (p <= 0.05) == (found.low > 0 or found.high < 0)
        assert table[first, second] == pytest.approx(p, abs=1e-6)
        needed = needed_to_settle(found)
        assert needed.items is None or needed.items > items
        assert needed.seeds is None or needed.seeds > found.seeds
    result = judge(source)
    json.dumps(result.to_json(), allow_nan=False)
    assert all(row.low is None or row.low - 1e-9 <= row.score <= row.high + 1e-9 for row in result.ranking)


@given(st.integers(1, 30), st.integers(0, 30), st.integers(1, 30))
def test_pass_at_k_is_the_share_of_draws_with_a_right_sample(samples, right, k):
    right = min(right, samples)
    expected = stats.hypergeom.sf(0, samples, right, k) if k <= samples else math.nan
    assert pass_at_k([samples], [right], k)[0] == pytest.approx(expected, nan_ok=True)


def test_the_seeds_needed_agree_with_statsmodels():
    from statsmodels.stats.power import TTestPower

    gaps = np.array([0.03, -0.01, 0.0, 0.02])
    expected = TTestPower().solve_power(gaps.mean() / gaps.std(ddof=1), alpha=0.05, power=0.8)
    needed = needed_to_settle(difference(totals(0.8 + gaps, [0.8] * 4), 0, 1))
    assert (needed.seeds, needed.items) == (pytest.approx(expected, abs=1), None)


def test_seeds_cannot_make_up_for_items_nor_items_for_seeds():
    steady, wild = [0.811, 0.810, 0.809], [0.86, 0.76, 0.81]
    few_items = needed_to_settle(difference(totals(steady, [0.8] * 3, n=1000), 0, 1))
    assert few_items.seeds is None and 25_000 < few_items.items < 35_000
    few_seeds = needed_to_settle(difference(totals(wild, [0.8] * 3, n=10**6), 0, 1))
    assert few_seeds.items is None and 190 < few_seeds.seeds < 220


def test_a_seed_shared_by_a_suite_is_counted_once():
    one = difference(totals([0.83, 0.79, 0.82], [0.8] * 3), 0, 1)
    assert over_suite([one] * 50).p == pytest.approx(one.p)
    ragged = difference(totals([0.83, 0.79, 0.82, 0.81], [0.8] * 4), 0, 1)
    assert over_suite([one, ragged] * 25).p > ragged.p


def test_the_items_of_a_suite_add_up():
    one = difference(responses(np.random.default_rng(0).random((2, 500))), 0, 1)
    found = over_suite([one] * 25)
    assert found.high - found.value == pytest.approx((one.high - one.value) / 5, rel=0.01)


def test_passages_that_differ_either_way_are_a_tie():
    right = np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [100, 60, 180, 60], axis=1)
    assert judge(responses(right)).verdict == "discriminating"
    found = judge(responses(right, clusters=np.arange(400) // 20, cluster_by="passage"))
    assert (found.verdict, found.test) == ("tied", "cluster-robust t")
    assert found.frontier.p == pytest.approx(stats.ttest_rel(*right[:, ::20]).pvalue)
    assert "20 clusters (by passage)" in found.notes[0]
    assert found.ranking[0].high - found.ranking[0].low > 0.35  # as for 20 items, not 400


def test_a_few_lucky_clusters_are_not_above_chance():
    right = np.repeat([[1, 1, 1, 0, 0], [0, 0, 1, 1, 0]], 100, axis=1)
    assert judge(responses(right, clusters=np.arange(500) // 100, chance=0.5)).verdict == "floor"


def test_seeds_of_totals_are_one_model():
    board = totals([0.901, 0.919, 0.910], [0.924, 0.892, 0.899], [0.850, 0.862, 0.856], n=10_000)
    found = judge(board)
    assert [row.score for row in found.ranking] == pytest.approx([0.910, 0.905, 0.856])
    assert found.verdict == judge(replace(board, n=None)).verdict == "tied"
    assert judge(totals([0.90, 0.91, 0.92], [0.5, 0.52, 0.51])).verdict == "unknown"  # the size is needed
    with pytest.raises(InputError, match="2,001 models with seeds"):
        judge(totals(*[[0.5, 0.6]] * 2001))


@pytest.mark.parametrize("items", range(1, 9))
def test_the_items_advised_could_pass_an_exact_test(items):
    right = np.array([[1.0] * items, [0.0] * items])
    mixed = np.array([[1.0] * items, [0.0] * (items - 1) + [0.5]])
    for source in (responses(right), responses(mixed), Leaderboard("b", names(2), right[:, 0], items)):
        frontier = judge(source).frontier
        assert not frontier.tied or frontier.items_to_separate is None or frontier.items_to_separate >= 8


def test_design_takes_clusters_and_ragged_seeds():
    random = np.random.default_rng(0)
    ease = np.repeat(random.normal(size=20), 6)
    runs = [random.random((1 + at % 3, 120)) < special.expit(ease + at / 3 - 1) for at in range(8)]
    source = seeded(runs, clusters=np.arange(120) // 6, paired_seeds=False)
    held_out = select(source, 30).held_out
    assert (held_out.test, held_out.families) == ("t over unpaired seeds and clusters", 8)
    assert len(_grade_items(source, 2, 5, 1.0).tiers) == 2
    assert len(select(source, 1).items) == len(Clusters.of(np.zeros(5), 5)) == 1
