"""The numbers and verdicts of `compare`, against scipy, statsmodels and simulation."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from compare_kit import discordant, long, pair, suite
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportions_ztest
from study_kit import small_study, train_here, write_bars

import toprung
from toprung import InputError


def only(*inputs, **options):
    (row,) = toprung.compare(*inputs, **options).comparisons
    return row


def test_right_and_wrong_answers_get_mcnemars_exact_test_and_their_changed_items():
    row = only(pair(30, 12, 400).assign(question=lambda frame: "What is " + frame["item"].astype(str) + "?"))
    assert (row.model, row.verdict, row.items, row.difference) == ("new", "better", 400, pytest.approx(0.045))
    assert row.p == pytest.approx(mcnemar([[0, 30], [12, 0]]).pvalue)
    assert (row.gained, row.lost) == (tuple(range(30)), tuple(range(30, 42)))
    assert row.lost_texts[0] == "What is 30?"


def test_partial_credit_gets_a_paired_t_and_lists_the_largest_change_first():
    old, new = np.random.default_rng(0).random((2, 60))
    row, test = only(long(old=old, new=new)), stats.ttest_rel(new, old)
    assert (row.p, row.low, row.high) == pytest.approx((test.pvalue, *test.confidence_interval()), rel=1e-4)
    assert list(row.gained) == np.argsort(old - new)[: (new > old).sum()].tolist()


def test_clusters_get_the_cluster_robust_error():
    random = np.random.default_rng(1)
    passages = np.arange(300) // 10
    old, new = random.random((2, 300)) < random.random((2, 30))[:, passages]
    row = only(long(old=old, new=new).assign(passage=np.tile(passages, 2)), cluster_by="passage")
    fit = sm.OLS(new * 1.0 - old, np.ones(300)).fit(
        cov_type="cluster", cov_kwds={"groups": passages}, use_t=True
    )
    assert (row.clusters, row.p, row.low, row.high) == pytest.approx((30, fit.pvalues[0], *fit.conf_int()[0]))


def test_totals_get_the_test_of_two_proportions_and_no_items():
    row = only(pd.DataFrame({"model": ["old", "new"], "accuracy": [0.70, 0.75]}), n=1000)
    assert row.p == pytest.approx(proportions_ztest([750, 700], [1000, 1000])[1])
    ends = confint_proportions_2indep(750, 1000, 700, 1000, method="score", correction=False)
    assert (row.low, row.high) == pytest.approx(ends, abs=2e-4)
    assert (row.gained, row.lost) == (None, None)


def test_totals_of_unknown_size_get_no_verdict_and_the_remedy():
    result = toprung.compare(pd.DataFrame({"model": ["old", "new"], "accuracy": [0.1, 0.9]}))
    (row,) = result.comparisons
    assert (row.verdict, row.low, row.high, row.p) == ("inconclusive", None, None, None)
    assert "--n" in repr(result).splitlines()[0]


def test_a_lower_perplexity_is_better_and_stays_out_of_the_mean():
    old, new = [20.0, 20.4, 19.8, 20.1], [18.1, 18.2, 18.0, 17.7]
    frame = pd.DataFrame(
        {"model": ["old"] * 4 + ["new"] * 4, "seed": [0, 1, 2, 3] * 2, "perplexity": old + new}
    )
    frame["accuracy"] = [0.7, 0.72, 0.71, 0.7, 0.7, 0.73, 0.7, 0.72]
    result = toprung.compare(frame, score=["accuracy", "perplexity"], margin=0.01)
    row = next(row for row in result.comparisons if not row.bounded)
    assert (row.verdict, row.difference) == ("better", pytest.approx(-2.075))
    assert row.p == pytest.approx(stats.ttest_rel(new, old).pvalue)
    assert result.overall[0].left_out == {row.benchmark: "other units"}
    assert result.overall[0].difference == pytest.approx(0.005)
    assert any("--margin does not apply" in warning for warning in result.warnings)


def test_verdicts_follow_holm_over_all_comparisons_and_intervals_do_not():
    frame = suite(a=pair(40, 10, 500), b=pair(22, 9, 500), c=pair(10, 10, 500), d=pair(5, 30, 500))
    rows = toprung.compare(frame).comparisons
    assert [row.p_adjusted for row in rows] == pytest.approx(
        multipletests([r.p for r in rows], method="holm")[1]
    )
    assert [row.verdict for row in rows] == ["better", "inconclusive", "inconclusive", "worse"]
    assert rows[1].low > 0
    assert "not after Holm's correction" in rows[1].reason


def test_the_mean_weighs_benchmarks_alike_and_names_what_it_lacks():
    parts = {"a": discordant(60, 20, 400), "b": discordant(50, 60, 2000)}
    frames = {name: long(old=old, new=new) for name, (old, new) in parts.items()}
    result = toprung.compare(suite(**frames, c=long(old=[1, 0, 1]), d=long(new=[1, 0], other=[0, 1])))
    mean = result.overall[0]
    error = np.hypot(*(stats.sem(new - old) for old, new in parts.values())) / 2
    assert (mean.difference, mean.high - mean.difference) == pytest.approx((0.0475, 1.963 * error), rel=2e-3)
    assert (mean.benchmarks, mean.left_out, mean.verdict) == (("a", "b"), {"c": "no result"}, "better")
    assert (result.overall[1].model, result.overall[1].difference) == ("other", None)
    assert "Left out because old has no result there: d." in result.warnings


def test_the_same_items_scored_twice_are_no_more_evidence_than_once():
    frame = pair(60, 45, 1000)
    once, (twice,) = only(frame), toprung.compare(suite(a=frame, b=frame)).overall
    assert (twice.low, twice.high) == pytest.approx((once.low, once.high), abs=3e-4)
    totals = pd.DataFrame({"model": ["old", "new"], "Quiz": [0.7, 0.73], "Quiz+": [0.7, 0.73]})
    result = toprung.compare(totals, n=1000)
    assert result.overall[0].p == pytest.approx(result.comparisons[0].p, rel=1e-3)


def test_a_column_of_averages_is_not_averaged_again():
    totals = pd.DataFrame({"model": ["old", "new"], "a": [0.7, 0.8], "b": [0.5, 0.4], "Average": [0.6, 0.6]})
    assert toprung.compare(totals, n=100).overall[0].benchmarks == ("a", "b")


def test_categories_are_compared_each_on_its_items():
    frame = pair(30, 12, 400).assign(category=lambda frame: np.where(frame["item"] < 35, "law", "art"))
    law, art = only(frame).categories
    assert (law.category, law.items, law.difference) == ("law", 35, pytest.approx(25 / 35))
    assert art.p == pytest.approx(stats.binomtest(0, 7).pvalue)


@pytest.mark.parametrize(
    ("counts", "margin", "verdict"),
    [
        ((20, 20, 5000), None, "inconclusive"),
        ((20, 20, 5000), 0.01, "negligible"),
        ((20, 20, 5000), "1%", "negligible"),
        ((20, 20, 5000), "0.1%", "inconclusive"),
        ((0, 0, 20), 0.01, "inconclusive"),
        ((5, 30, 5000), None, "worse"),
        ((5, 30, 5000), 0.01, "negligible"),
        ((5, 30, 5000), 0.006, "worse"),
    ],
)
def test_negligible_needs_the_whole_interval_within_a_margin(counts, margin, verdict):
    assert only(pair(*counts), margin=margin).verdict == verdict


def test_negligible_is_corrected_for_the_other_comparisons():
    close = pair(50, 50, 2000)
    assert only(close, margin=0.011).verdict == "negligible"
    row = toprung.compare(
        suite(a=close, **dict.fromkeys("bcdefgh", pair(9, 9, 50))), margin=0.011
    ).comparisons[0]
    assert (row.verdict, row.high < 0.011) == ("inconclusive", True)


@pytest.mark.parametrize("margin", [1, "2", 0, -0.01, "nan", "wide", "100%", True])
def test_a_doubtful_margin_is_refused(margin):
    with pytest.raises(InputError, match="--margin"):
        toprung.compare(pair(1, 1, 9), margin=margin)


def samples(**answers):
    """From (samples, items) arrays."""
    return long(**answers).rename(columns={"seed": "sample"})


def test_pass_at_k_is_the_share_of_all_draws_of_k_samples_with_a_right_one():
    old, new = np.random.default_rng(2).random((2, 6, 40)) < [[[0.2]], [[0.4]]]
    counted = [
        np.mean([side[list(k)].any(axis=0) for k in combinations(range(6), 3)], 0) for side in (new, old)
    ]
    row = only(samples(old=old, new=new), pass_at=3)
    assert (row.score, row.baseline_score) == pytest.approx([each.mean() for each in counted])
    assert row.p == pytest.approx(stats.ttest_rel(*counted).pvalue)
    both = pd.concat([samples(old=old, new=new).assign(seed=0), samples(old=old, new=old).assign(seed=1)])
    assert only(both, pass_at=3).difference == pytest.approx(row.difference / 2)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (samples(old=np.eye(3), new=np.eye(3)).iloc[:-1], "new on .* has fewer for 1 item"),
        (pair(1, 1, 9), "has fewer for 9 items"),
        (samples(old=np.eye(3), new=np.eye(3) * 0.7), "partial credit"),
        (pd.DataFrame({"model": ["old", "new"], "accuracy": [0.7, 0.8]}), "only totals"),
    ],
)
def test_pass_at_k_refuses_what_it_cannot_estimate(frame, message):
    with pytest.raises(InputError, match=message):
        toprung.compare(frame, pass_at=3)


def arms(random, gap=0.0, seeds=5, items=300, seed_noise=0.3):
    ease = random.normal(1, 1, items)
    return {
        name: random.logistic(size=(seeds, items)) < ease + shift + random.normal(0, seed_noise, (seeds, 1))
        for name, shift in (("old", 0), ("new", gap))
    }


def test_equal_arms_of_five_seeds_seldom_get_a_verdict_and_unequal_ones_mostly_do():
    random = np.random.default_rng(3)
    rows = [only(long(**arms(random))) for _ in range(300)]
    assert np.mean([row.verdict != "inconclusive" for row in rows]) <= 0.06
    assert np.mean([only(long(**arms(random, 1.0))).verdict == "better" for _ in range(40)]) >= 0.8


def test_what_would_settle_it_is_seeds_or_items_or_items_alone():
    totals = pd.DataFrame({"model": ["old"] * 3 + ["new"] * 3, "seed": [0, 1, 2] * 2})
    totals["accuracy"] = [0.70, 0.72, 0.74, 0.73, 0.72, 0.77]
    row = only(totals)
    assert f"About {row.seeds_needed - 3} more seeds of each" in row.reason
    assert row.seeds_needed == pytest.approx(
        sm.stats.TTestPower().solve_power(0.02 / 0.01732, None, 0.05, 0.8), abs=1.5
    )
    assert "No number of seeds can" in only(totals, n=200).reason
    # By hand: (1.96 + 0.84)^2 x the variance of an item's difference / 0.02^2.
    assert only(pair(30, 20, 500)).items_needed == pytest.approx(7.85 * 0.0996 / 0.02**2, rel=0.03)


def test_the_default_baseline_goes_by_name_or_order_and_never_by_score():
    answers = np.eye(3, 9)
    assert toprung.compare(long(a=answers[0], Baseline=answers[1])).baseline == "Baseline"
    result = toprung.compare(long(z=np.ones(9), a=answers[0], b=answers[1]))
    assert result.baseline == "z"
    assert "first model read" in result.baseline_reason
    assert "sorted by score" in result.baseline_reason
    with pytest.raises(InputError, match="Did you mean 'old'"):
        toprung.compare(pair(1, 1, 9), baseline="olde")
    with pytest.raises(InputError, match="a second model"):
        toprung.compare(long(old=answers[0]))


def test_predictions_laid_out_by_arm_and_seed_are_those_arms(tmp_path):
    right, labels = arms(np.random.default_rng(4), 0.5), np.arange(300) % 3
    for arm, runs in right.items():
        (tmp_path / arm).mkdir()
        for seed, run in enumerate(runs):
            np.save(tmp_path / arm / f"{seed}.npy", (labels + 1 - run) % 3)
    row, expected = only(tmp_path, labels=labels), only(long(**right))
    assert (row.seeds, row.low, row.high) == pytest.approx((5, expected.low, expected.high))


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy"])
def test_a_study_has_the_intervals_of_its_report(tmp_path, metric):
    labels = np.repeat([0, 1, 2], [40, 15, 5])
    datasets = [write_bars(tmp_path / f"{noise}.npz", noise=noise, test=labels) for noise in (60, 150)]
    keys = {"regimes": ["direct", "curriculum", "mixed"], "seeds": [0, 1, 2], "order": "given"}
    study = small_study(datasets, recipe={"metric": metric, "epochs": 1}, **keys)
    reported = train_here(study, tmp_path / "out").comparisons
    expected = {
        (each.regime, f"{each.dataset} ({each.model})"): pytest.approx((each.difference, each.low, each.high))
        for each in reported
        if each.baseline == "direct"
    }
    result = toprung.compare(tmp_path / "out")
    assert {(r.model, r.benchmark): (r.difference, r.low, r.high) for r in result.comparisons} == expected
    assert all(row.low is not None for row in result.comparisons)
    assert only(tmp_path / "out", baseline="mixed", where=["regime=direct", "dataset=150"]).model == "direct"


def test_one_seed_of_a_study_settles_nothing_and_its_models_can_be_compared_instead(request):
    folder = request.config.rootpath / "tests/fixtures/format-1"
    assert {(row.verdict, row.low) for row in toprung.compare(folder).comparisons} == {("inconclusive", None)}
    assert {row.model for row in toprung.compare(folder, baseline="lenet5").comparisons} == {"net.py:tiny"}
    with pytest.raises(InputError, match="Did you mean 'direct'"):
        toprung.compare(folder, baseline="direkt")


def test_the_questions_of_a_passage_count_as_one_cluster(real_data):
    case = real_data / "cases/clustered-items"
    for row in (only(case / "logs"), only(case / "items.csv", cluster_by="passage_id")):
        assert (row.verdict, row.p) == ("inconclusive", pytest.approx(0.49, abs=0.005))
    unnamed = toprung.compare(case / "items.csv")
    assert unnamed.comparisons[0].p == pytest.approx(0.49, abs=0.005)
    assert "'passage_id' are taken as related" in " ".join(unnamed.warnings)
    assert only(case / "items.csv", cluster_by="item").p == pytest.approx(0.0059, abs=0.0001)


def test_the_seeds_of_a_model_are_one_model(real_data):
    rows = toprung.compare(real_data / "cases/seed-column/scores.csv", n=10_000).comparisons
    assert [(row.model, round(row.score, 3), row.verdict) for row in rows] == [
        ("model-b", 0.905, "inconclusive"),
        ("model-c", 0.856, "worse"),
    ]
