"""What is done, for every reader alike, with the facts that a reader states."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung.scores.clean import clean
from toprung.scores.merge import merge
from toprung.scores.options import PerBenchmark, ReadOptions
from toprung.scores.raw import ModelRow, RawScores
from toprung.scores.types import Leaderboard, Responses

NAN = np.nan
MODEL_FACTS = set(ModelRow.__dataclass_fields__) - {"name"}


def log(model, scores, name="quiz", label=None, **facts):
    """One model's file: its total, or its score on each item."""
    row = ModelRow(model, **{key: facts.pop(key) for key in MODEL_FACTS & set(facts)})
    if np.ndim(scores):
        facts.setdefault("items", list(range(len(scores))))
    values = np.array([scores], dtype=float)
    return RawScores(name=name, label=label or f"{model}.json", models=[row], values=values, **facts)


def joined(*parts, **options):
    options = ReadOptions(**options)
    return [clean(raw, options) for raw in merge(list(parts), options)]


def scores(source):
    return dict(zip(source.models, np.round(source.scores, 9).tolist(), strict=True))


def said(source):
    return " ".join(source.warnings)


def right(count, of):
    return [1] * count + [0] * (of - count)


def test_facts_about_items_follow_them_past_a_gap():
    facts = {"texts": list("xyz"), "categories": list("ppq"), "clusters": list("uvu"), "cluster_by": "page"}
    (quiz,) = joined(log("a", [1, 0.5, 0], samples=np.array([[2, 4, 3]]), **facts), log("b", [NAN, 1, 1]))
    assert (quiz.items, quiz.texts, quiz.categories) == ((1, 2), ("y", "z"), ("p", "q"))
    assert (quiz.clusters.tolist(), quiz.cluster_by) == ([0, 1], "page")
    assert quiz.samples.tolist() == [[4, 3], [1, 1]]


@pytest.mark.parametrize(("last_seed", "paired"), [("1", True), ("7", False)])
def test_seeds_are_runs_of_one_model(last_seed, paired):
    runs = [("a", "2", [1, 1]), ("a", "1", [1, 0]), ("b", "2", [0, 0]), ("b", last_seed, [0, 1])]
    (items,) = joined(*(log(model, values, seed=seed) for model, seed, values in runs))
    (totals,) = joined(*(log(model, np.mean(values), seed=seed) for model, seed, values in runs))
    assert scores(items) == scores(totals) == {"a": 0.75, "b": 0.25}
    assert (items.runs[0].tolist(), totals.runs[0].tolist()) == ([[1, 0], [1, 1]], [0.5, 1])
    assert items.paired_seeds == totals.paired_seeds == paired


def test_a_row_without_a_seed_is_not_one_more_run():
    (quiz,) = joined(log("a", 0.9), log("a", 0.5, seed="1"), log("a", 0.7, seed="2"))
    assert scores(quiz) == {"a #2": 0.9, "a": 0.6}
    assert "--seed" in said(quiz)
    assert "luckiest" in said(quiz)


def test_flags_that_nothing_used_are_named():
    (quiz,) = joined(log("a", 0.9), log("b", 0.5), seed="trial", cluster_by="page")
    assert "--seed trial is ignored" in said(quiz)
    assert "--cluster-by page is ignored" in said(quiz)


def test_each_setting_is_a_benchmark_that_flags_reach_by_the_plain_name():
    runs = [("a", 0.6, 0), ("b", 0.5, 0), ("c", 0.7, 5)]
    parts = [log(model, score, "gsm8k", setting=f"{shots}-shot, version 3") for model, score, shots in runs]
    zero, five = joined(*parts)
    assert (zero.name, scores(zero), zero.n) == ("gsm8k (0-shot)", {"a": 0.6, "b": 0.5}, 1319)
    assert (five.name, scores(five)) == ("gsm8k (5-shot)", {"c": 0.7})
    assert "0-shot (a, b), 5-shot (c)" in said(zero)
    assert [each.n for each in joined(*parts, n=PerBenchmark({"gsm8k": 50}))] == [50, 50]


@pytest.mark.parametrize("other", ["0-shot", ""])
def test_models_that_would_each_be_alone_are_compared_with_a_warning(other):
    (quiz,) = joined(log("a", 0.6, setting="5-shot"), log("b", 0.5, setting=other))
    assert scores(quiz) == {"a": 0.6, "b": 0.5}
    assert f"5-shot (a), {other or 'setting not stated'} (b)" in said(quiz)


def test_one_model_in_two_settings_is_not_ranked_against_itself():
    found = joined(log("a", 0.6, setting="5-shot"), log("a", 0.5, setting="0-shot", label="again.json"))
    assert list(map(scores, found)) == [{"a": 0.6}, {"a": 0.5}]


@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_failed_log_gives_way_to_its_retry(retry_failed):
    failed = log("a", [1, 1], label="first.json", has_failed=True)
    (quiz,) = joined(log("a", [1, 0, 0, 0], has_failed=retry_failed), failed, log("b", [1, 1, 1, 0]))
    assert scores(quiz) == {"a": 0.25, "b": 0.75}
    assert "first.json" in " ".join(quiz.notes)


def test_errors_are_counted_and_a_change_of_leader_is_named():
    a = right(72, 80) + [NAN] * 20
    (quiz,) = joined(
        log("a", a, errors=20), log("b", right(64, 80) + right(16, 20)), log("c", right(60, 100))
    )
    assert scores(quiz) == {"a": 0.9, "b": 0.8, "c": 0.75}
    assert "20 of a. Counting them as wrong gives b 80.0%, a 72.0%, c 60.0%" in quiz.warnings[0]
    assert "changes from a to b" in quiz.warnings[0]


def test_errors_beside_a_total():
    (quiz,) = joined(log("a", 0.9, n=95, errors=5), log("b", 0.5, n=100))
    assert "a 85.5%, b 50.0%. The leader stays the same" in said(quiz)


def test_no_size_is_assumed_for_a_part():
    (quiz,) = joined(log("a", 0.9, "mmlu", is_part=True), log("b", 0.5, "mmlu", is_part=True))
    assert (quiz.n, quiz.chance) == (None, 0.25)
    assert "--n" in said(quiz)


@pytest.mark.parametrize(("stated", "warns"), [(2 / 3, False), (0.67, False), (0.667, False), (0.6701, True)])
@pytest.mark.parametrize("in_own_file", [False, True])
def test_a_stated_total_is_checked_beyond_its_rounding(stated, warns, in_own_file):
    parts = (
        [log("a", [1, 1, 0]), log("a", stated, n=3)]
        if in_own_file
        else [log("a", [1, 1, 0], reported=stated)]
    )
    (quiz,) = joined(*parts)
    assert quiz.scores.tolist() == [pytest.approx(2 / 3)]
    assert ("67.01% against 66.67%" in said(quiz), bool(quiz.warnings)) == (warns, warns)


def test_an_unweighted_mean_of_subtasks_is_not_replaced_by_the_pooled_items():
    subtasks = ["small"] * 20 + ["large"] * 180
    (mix,) = joined(
        log("a", right(18, 20) + right(90, 180), categories=subtasks, reported=0.7),
        log("b", right(8, 20) + right(126, 180), categories=subtasks, reported=0.55),
    )
    assert (scores(mix), mix.n) == ({"a": 0.7, "b": 0.55}, round(4 / (1 / 20 + 1 / 180)))
    assert "a 70.00% against 54.00%" in said(mix)


def test_runs_of_one_name_are_named_by_the_folder_that_differs_on_every_benchmark():
    runs = [("exp1", "x", 0.1), ("exp2", "x", 0.2), ("exp1", "y", 0.3)]
    parts = [log("m", score, task, f"logs/{run}/results/{task}/r.json") for run, task, score in runs]
    assert list(map(scores, joined(*parts))) == [{"exp1": 0.1, "exp2": 0.2}, {"exp1": 0.3}]
    assert joined(*parts, log("other", 0.5, "x"))[0].models == ("m (exp1)", "m (exp2)", "other")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1]), min_size=8, max_size=8), st.permutations(range(8)))
def test_shuffled_items_are_paired_by_content(values, order):
    hashes = list("stuvwxyz")
    shuffled = log("b", [values[at] for at in order], hashes=[hashes[at] for at in order])
    (quiz,) = joined(log("a", values, hashes=hashes), shuffled)
    assert (quiz.items, quiz.values.tolist()) == (tuple(range(8)), [values, values])
    assert ("paired by their content" in said(quiz)) == (list(order) != sorted(order))


def test_a_question_asked_twice_in_a_file_stays_two_items():
    (quiz,) = joined(log("a", [1, 0, 1], hashes=list("xxy")), log("b", [0, 1, 1], hashes=list("yxx")))
    assert quiz.values.tolist() == [[1, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("with_totals", [False, True])
def test_other_questions_under_the_same_ids_are_not_paired(with_totals):
    totals = [log("a", 0.75, n=4), log("b", 0.25, n=4)] * with_totals
    (quiz,) = joined(
        log("a", right(3, 4), hashes=list("pqrs")), log("b", right(1, 4), hashes=list("pxyz")), *totals
    )
    assert (type(quiz), scores(quiz), quiz.n) == (Leaderboard, {"a": 0.75, "b": 0.25}, 4)
    assert "other content" in said(quiz)


def test_subtasks_with_the_same_questions_count_them_once():
    first = log("a", [1, 0], items=["p/0", "p/1"], hashes=list("xy"), run="r", label="p.jsonl")
    second = log("a", [1, 1], items=["q/0", "q/1"], hashes=list("xy"), run="r", label="q.jsonl")
    (quiz,) = joined(first, second, log("a", 0.75, n=4))
    assert (type(quiz), quiz.items, quiz.values.tolist()) == (Responses, ("p/0", "p/1"), [[1, 0.5]])
    assert "counts once" in said(quiz)


FULL = [log("a", right(180, 200)), log("b", right(150, 200))]


@pytest.mark.parametrize("done", [20, 110, 160, 185])
@pytest.mark.parametrize("short_models", [1, 3])
def test_unfinished_models_do_not_shrink_the_test_set(done, short_models):
    (quiz,) = joined(*(log(f"short-{at}", [1] * done) for at in range(short_models)), *FULL)
    assert (scores(quiz), len(quiz.items)) == ({"a": 0.9, "b": 0.75}, 200)
    assert f"short-0 (100.0% on {done})" in said(quiz)


def test_a_model_that_lacks_the_hard_items_is_left_out_wherever_they_are():
    (quiz,) = joined(*FULL, log("c", [1] * 165 + [NAN] * 30 + [0] * 5))
    assert (quiz.models, len(quiz.items)) == (("a", "b"), 200)


def test_a_few_scattered_gaps_keep_every_model():
    (quiz,) = joined(*FULL, log("c", [NAN if at % 50 == 0 else 1 for at in range(200)]))
    assert (quiz.models, len(quiz.items)) == (("a", "b", "c"), 196)


def test_gaps_that_add_up_cost_models_not_most_of_the_items():
    gappy = [log(f"m{model}", [NAN if at % 10 == model else 1 for at in range(200)]) for model in range(4)]
    (quiz,) = joined(*FULL, *gappy)
    assert (quiz.models, len(quiz.items)) == (("a", "b", "m0", "m1"), 160)


def test_two_models_are_compared_on_what_they_share_and_told_what_that_costs():
    (quiz,) = joined(FULL[1], log("c", right(100, 110)))
    assert len(quiz.items) == 110
    assert "b has 100.0% on them, and 75.0% on all its items" in said(quiz)


@pytest.mark.parametrize(("partial", "is_kept"), [(5.0, False), (50.0, True)])
def test_a_partial_total_may_not_lead_where_lower_is_better(partial, is_kept):
    totals = [("a", 10.0, 100), ("b", 20.0, 100), ("c", partial, 80)]
    (quiz,) = joined(*(log(name, ppl, n=n, perfect=None, lower_is_better=True) for name, ppl, n in totals))
    assert ("c" in quiz.models) == is_kept


def test_a_short_total_does_not_shrink_the_size_of_the_others():
    (quiz,) = joined(log("a", 0.9, n=200), log("b", 0.8, n=200), log("c", 0.5, n=110))
    assert (quiz.models, quiz.n) == (("a", "b"), 200)


def test_items_with_one_prompt_are_paired_by_their_ids():
    first = log("a", [1, 0, 1], items=list("pqr"), hashes=["what is in the image?"] * 3)
    (quiz,) = joined(first, log("b", [1, 0], items=list("rq"), hashes=first.hashes[:2]))
    assert (quiz.items, quiz.values.tolist()) == (("q", "r"), [[0, 1], [0, 1]])


def test_a_model_without_one_subtask_is_left_out_of_an_unweighted_mean():
    subtasks = ["small"] * 20 + ["large"] * 180
    (mix,) = joined(
        log("a", right(18, 20) + right(90, 180), categories=subtasks, reported=0.7),
        log("b", right(8, 20) + right(126, 180), categories=subtasks, reported=0.55),
        log("c", [NAN] * 20 + right(144, 180), reported=0.8),
    )
    assert scores(mix) == {"a": 0.7, "b": 0.55}
    assert "c (80.0% on 180)" in said(mix)
