"""What `compare` must not hide: crashed runs, other models' gaps, and what a mean leaves out."""

import numpy as np
import pandas as pd
import pytest
from compare_kit import discordant, long
from scipy import stats

import toprung
from toprung import InputError
from toprung.evaluation.compare_report import differences_table, headline

OLD = np.array([0.6, 0.65, 0.7, 0.75, 0.8])
NEW = np.array([0.58, 0.631, 0.682, 0.733, 0.784])


def totals(*rows):
    return pd.DataFrame(rows, columns=["model", "benchmark", "accuracy", "n"])


def seeded(**scores):
    rows = [(model, seed, score) for model, own in scores.items() for seed, score in enumerate(own)]
    return pd.DataFrame(rows, columns=["model", "seed", "accuracy"])


def falls(*names):
    return totals(*((m, name, score, 1000) for name in names for m, score in (("old", 0.5), ("new", 0.47))))


@pytest.mark.parametrize("others", [(), ("other",)])
@pytest.mark.parametrize("done", [20, 199])
def test_a_model_that_lacks_items_stops_the_gate(done, others):
    right = np.arange(200) % 2
    result = toprung.compare(long(old=right, new=right[:done], **dict.fromkeys(others, right)))
    with pytest.raises(InputError, match=f"new on .* lacks {200 - done} of the baseline's 200 items"):
        result.regressions()


def test_a_worse_model_is_reported_before_its_gaps_and_the_baselines_gaps_pass():
    old, new = discordant(0, 30, 200)
    assert len(toprung.compare(long(old=old, new=new[:190])).regressions()) == 1
    assert toprung.compare(long(old=old[:190], new=old)).regressions() == []


@pytest.mark.parametrize(
    ("score", "n", "cause"),
    [(0.9, 20, "on 20 of"), (0.5, 990, "on 990 of"), (None, 1000, "no result of new")],
)
def test_a_total_that_is_partial_or_blank_stops_the_gate(score, n, cause):
    frame = totals(("old", "x", 0.5, 1000), ("new", "x", score, n), ("other", "x", 0.5, 1000))
    with pytest.raises(InputError, match=cause):
        toprung.compare(frame).regressions()


def test_a_seed_without_a_score_stops_the_gate():
    with pytest.raises(InputError, match="a seed with no score"):
        toprung.compare(seeded(old=OLD, new=[*NEW[:4], None]), n=1000).regressions()


def test_equal_totals_that_cannot_be_tested_stop_the_gate():
    with pytest.raises(InputError, match="could not test"):
        toprung.compare(totals(("old", "x", 0.8, None), ("new", "x", 0.8, None))).regressions()


@pytest.mark.parametrize("kept", [slice(10, None), slice(0, 0)])
def test_a_third_models_gaps_leave_a_pair_alone(kept):
    old, new = discordant(0, 10, 200)
    third = pd.concat([long(other=old)[kept], long(other=old[:1]).assign(item=500)])
    row = toprung.compare(pd.concat([long(old=old, new=new), third]), margin="3%").comparisons[0]
    assert (row.verdict, row.items, row.p) == ("worse", 200, pytest.approx(stats.binomtest(0, 10).pvalue))


def test_a_third_models_size_leaves_a_pair_alone():
    frame = totals(("old", "x", 0.5, 1000), ("new", "x", 0.45, 1000), ("other", "x", 0.4, 800))
    assert [row.items for row in toprung.compare(frame).comparisons] == [1000, 800]


def test_seeds_are_paired_for_each_pair_and_unequal_ones_are_named():
    result = toprung.compare(seeded(old=OLD, new=NEW, other=[0.5, 0.55]))
    assert result.comparisons[0].p == pytest.approx(stats.ttest_rel(NEW, OLD).pvalue)
    (warning,) = (each for each in result.warnings if "not paired" in each)
    assert "other has 0, 1; old has 0, 1, 2, 3, 4" in warning


def test_single_runs_borrow_the_variance_of_seeds_from_models_with_all_their_items():
    runs = np.random.default_rng(0).random((5, 100)) < 0.7
    whole = long(old=runs[:1], new=runs[1:2], other=runs[2:])
    alone = toprung.compare(whole).comparisons[0]
    assert "seeds" in alone.test
    assert toprung.compare(pd.concat([whole, long(part=runs[:2, :90])])).comparisons[0].p == alone.p


def test_subjects_in_brackets_are_test_sets_of_their_own():
    (mean,) = toprung.compare(falls(*(f"mmlu ({each}, 5-shot)" for each in "abcdefgh"))).overall
    error = np.sqrt(2 * 0.485 * 0.515 / 8000)
    assert (mean.verdict, mean.high) == ("worse", pytest.approx(-0.03 + 1.96 * error, abs=1e-3))


@pytest.mark.parametrize(
    "other", ["x (8-shot)", "x (5-shot, acc_norm)", "x (version 2)", "x+", "x (0-shot CoT)"]
)
def test_variants_of_one_test_set_are_named(other):
    assert f"one test set: x and {other}" in toprung.compare(falls("x", other))._repr_html_()


def test_the_answer_names_what_the_mean_left_out():
    frame = totals(
        ("old", "x", 0.5, 1000), ("new", "x", 0.6, 1000), ("old", "y", 0.9, None), ("new", "y", 0.3, None)
    )
    answer = headline(toprung.compare(frame))
    assert "over 1 of 2 benchmarks" in answer
    assert "untested: new on y (30.00% against 90.00%)" in answer


@pytest.mark.parametrize(("name", "used"), [("toxicity overall", 3), ("mmlu overall", 2), ("Average", 2)])
def test_only_what_sums_up_other_benchmarks_is_an_average(name, used):
    frame = pd.concat(
        [falls("mmlu law", "mmlu math"), totals(("old", name, 0.5, 99), ("new", name, 0.3, 99))]
    )
    assert len(toprung.compare(frame).overall[0].benchmarks) == used


def test_no_leader_is_named_over_unequal_benchmarks():
    rows = [(m, name, score, 1000) for name in "xy" for m, score in (("old", 0.5), ("a", 0.6), ("b", 0.7))]
    assert "led by b" in headline(toprung.compare(totals(*rows)))
    assert "led by" not in headline(toprung.compare(totals(*rows[:-1])))


@pytest.mark.parametrize("n", [None, 1000])
def test_seeds_without_a_test_size_are_warned_of_in_every_output(n):
    result = toprung.compare(seeded(old=OLD, new=NEW), n=n)
    texts = (" ".join(result.warnings), result.to_frame().to_csv(), repr(differences_table(result)))
    assert ["Give --n" in text for text in texts] == [n is None] * 3


@pytest.mark.parametrize("added", ["my note\n", "mine" + "," * 19 + "\n"])
def test_a_csv_with_added_rows_is_kept(tmp_path, added):
    result, path = toprung.compare(falls("x")), tmp_path / "out.csv"
    result.save_csv(path)
    result.save_csv(path)
    path.write_text(edited := path.read_text() + added)
    with pytest.raises(InputError):
        result.save_csv(path)
    assert path.read_text() == edited


def test_an_empty_file_among_the_results_stops_the_gate(cli, tmp_path):
    (tmp_path / "quiz.csv").write_text("model,accuracy,n\nold,0.5,900\nnew,0.6,900\n", encoding="utf-8")
    gate = ("compare", tmp_path, "--baseline", "old", "--fail-if-worse")
    assert cli(*gate)[0] == 0
    (tmp_path / "newer.json").touch()
    code, _, said = cli(*gate)
    assert (code, "may have crashed" in said, "newer.json" in said) == (2, True, True)
