"""Tables whose cells, names or side columns could be read in two ways."""

import pytest
from case_names import by_content

from toprung import InputError, saturation


def scores(result):
    return {b.name: {row.model: round(row.score, 4) for row in b.ranking} for b in result.benchmarks}


def warned(result):
    return " ".join(text for b in result.benchmarks for text in b.warnings)


@pytest.mark.parametrize(
    "text",
    [
        "model,SQuAD (EM/F1)\na,84/95\nb,89/95\n",
        "model,quiz top-1/top-5\na,84/91\nb,89/95\n",
        "benchmark,a,b\nquiz (EM/F1),84/95,89/95\n",
        "model,task,metric,score\na,quiz,EM/F1,84/95\nb,quiz,EM/F1,89/95\n",
    ],
    ids=by_content,
)
def test_a_slash_between_metrics_is_not_a_count(write, text):
    assert list(scores(saturation(write(text))).values()) == [{"a": 0.84, "b": 0.89}]


@pytest.mark.parametrize(
    "text",
    [
        "model,correct/total\na,45/50\nb,30/40\n",
        "model,quiz w/o tools\na,36/40\nb,30/40\n",
        "model,quiz (x/40)\na,36/40\nb,30/40\n",
        "benchmark,org/a,org/b\norg/quiz,36/40,30/40\n",
    ],
    ids=by_content,
)
def test_other_slashes_in_a_name_leave_counts_alone(write, text):
    assert [row.score for row in saturation(write(text))[0].ranking] == [0.9, 0.75]


def test_small_totals_must_all_agree(write):
    with pytest.raises(InputError, match="could be a count or two metrics"):
        saturation(write("model,quiz\na,84/91\nb,89/95\nc,90/95\n"))


def test_a_task_may_be_named_like_a_cost(write):
    expected = {"Time": {"a": 0.99, "b": 0.98}, "Memory": {"a": 0.5, "b": 0.4}}
    assert scores(saturation(write("benchmark,a,b\nTime,99,98\nMemory,50,40\n"))) == expected
    long = write("model,task,score\na,Time,99\nb,Time,98\na,Memory,50\nb,Memory,40\n")
    assert scores(saturation(long, benchmark="task")) == expected


@pytest.mark.parametrize("side", ["benchmark", "item"])
@pytest.mark.parametrize("name", ["claude-low-latency", "llama-extra-time", "baseline-std"])
def test_a_model_may_have_a_word_of_bookkeeping(write, side, name):
    path = write(f"{side},claude,{name},claude_std,avgLatency\nx,0.5,0.75,0.1,12\ny,0.25,1,0.1,13\n")
    assert {row.model for row in saturation(path)[0].ranking} == {"claude", name}


@pytest.mark.parametrize("header", ["shots", "n-shot", "num_fewshot", "task_version", "version"])
def test_models_with_their_own_settings_stay_one_ranking(write, header):
    result = saturation(write(f"model,{header},quiz\na,1,60\nb,5,71\nc,1,55\n"))
    assert scores(result) == {"quiz": {"a": 0.6, "b": 0.71, "c": 0.55}}
    assert f"'{header}' differs: 1 (a" in warned(result)


def test_shots_that_every_model_ran_are_judged_apart(write):
    long = "model,benchmark,num_fewshot,score\na,quiz,0,60\na,quiz,5,70\nb,quiz,0,55\nb,quiz,5,69\n"
    across = "benchmark,shots,a,b\nquiz,0,60,55\nquiz,5,70,69\n"
    expected = {"quiz (0-shot)": {"a": 0.6, "b": 0.55}, "quiz (5-shot)": {"a": 0.7, "b": 0.69}}
    assert scores(saturation(write(long))) == scores(saturation(write(across))) == expected


def test_versions_of_models_stay_one_ranking(write):
    result = saturation(write("model,version,quiz\na,1,60\na,2,70\nb,1,55\nb,2,69\n"))
    assert [len(b.ranking) for b in result.benchmarks] == [4]
    assert "'version' differs" in warned(result)


@pytest.mark.parametrize(
    "text",
    [
        "model,benchmark,score,max_score\na,x,49,50\nb,x,40,50\na,y,19.8,20\nb,y,15,20\n",
        "benchmark,max_score,a,b\nx,50,49,40\ny,20,19.8,15\n",
    ],
    ids=by_content,
)
def test_each_benchmark_has_its_own_perfect_score(write, text):
    assert scores(saturation(write(text))) == {"x": {"a": 0.98, "b": 0.8}, "y": {"a": 0.99, "b": 0.75}}
    assert scores(saturation(write(text), scale="percent"))["x"] == {"a": 0.49, "b": 0.4}


def test_a_perfect_score_that_differs_by_model_is_warned_of(write):
    assert "'max_score' differs" in warned(saturation(write("model,score,max_score\na,45,50\nb,30,40\n")))


def test_a_table_of_one_models_scores_is_named_after_its_file(write, tmp_path):
    write("task,score\nquiz,0.8\ntrivia,0.4\n", "runs/a.csv")
    write("task,score\nquiz,0.7\ntrivia,0.3\n", "runs/b.csv")
    result = saturation(tmp_path / "runs")
    assert scores(result) == {"quiz": {"a": 0.8, "b": 0.7}, "trivia": {"a": 0.4, "b": 0.3}}
    assert "each file is read as one" in " ".join(result[0].notes)


def test_layout_leaderboard_keeps_the_models_down_the_side(write):
    result = saturation(write("language,quiz,trivia\nPython,80,70\nRust,60,50\n"), layout="leaderboard")
    assert scores(result)["quiz"] == {"Python": 0.8, "Rust": 0.6}
    known = saturation(write(",a,b\nMMLU,80,70\nGSM8K,60,50\n"), layout="leaderboard")
    assert scores(known)["MMLU"] == {"a": 0.8, "b": 0.7}


@pytest.mark.parametrize("header", ["Max", "max_score"])
def test_the_best_score_of_a_row_is_not_its_perfect_score(write, header):
    assert scores(saturation(write(f"benchmark,a,b,{header}\nx,80,70,80\n"))) == {"x": {"a": 0.8, "b": 0.7}}
