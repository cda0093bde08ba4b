"""JSON is read the right way round, with what its top says, whatever its models and benchmarks are called."""

import pandas as pd
import pytest

from toprung import InputError, saturation

NAMED = {"quiz": {"gpt-4": 0.9, "claude": 0.7}, "trivia": {"gpt-4": 0.5, "claude": 0.6}}
UNCLEAR = {"quiz": {"ann": 0.9, "bob": 0.7}, "trivia": {"ann": 0.5, "bob": 0.6}}
ROWS = [{"model": "a", "score": 0.04}, {"model": "b", "score": 0.25}]
depths = pytest.mark.parametrize("cell", [float, lambda score: {"accuracy": score, "n": 200}])


def read(path, **flags):
    found = saturation(path, **flags).benchmarks
    return {
        each.name.removesuffix(" accuracy"): {
            row.model.removesuffix("/results"): round(row.score, 6) for row in each.ranking
        }
        for each in found
    }


def warnings(path, **flags):
    found = saturation(path, **flags)
    return " ".join([*found.warnings, *(text for each in found.benchmarks for text in each.warnings)])


def filled(table, cell):
    return {outer: {inner: cell(score) for inner, score in row.items()} for outer, row in table.items()}


def turned(table):
    return pd.DataFrame(table).to_dict("index")


@depths
@pytest.mark.parametrize(
    "table",
    [
        NAMED,
        {"MMLU": UNCLEAR["quiz"], "GSM8K": UNCLEAR["trivia"]},
        {"MMLU": {"alpha": 0.9, "beta": 0.8}, "GSM8K": {"alpha": 0.5, "beta": 0.6}},
        {"Max Cut": {"qwen-max": 0.9, "minimax": 0.8}, "min_cut": {"qwen-max": 0.5, "minimax": 0.6}},
    ],
)
def test_names_show_which_way_round_the_keys_are(write, table, cell):
    for document in (table, turned(table)):
        path = write(filled(document, cell), "board.json")
        assert read(path) == table
        assert "--layout" not in warnings(path)


@depths
def test_keys_that_could_go_either_way_get_a_warning_whose_flags_work(write, cell):
    path = write(filled(UNCLEAR, cell), "board.json")
    assert "--layout models-across" in warnings(path)
    assert read(path, layout="models-across") == UNCLEAR
    assert "--layout" not in warnings(path, layout="leaderboard")


@pytest.mark.parametrize(
    "scores", [{"results": ROWS}, {"results": {"a": 0.04, "b": 0.25}}, {"scores": {"a": 4, "b": 25}}]
)
@pytest.mark.parametrize("says", [{"lower_is_better": True}, {"higher_is_better": False}, {"metric": "WER"}])
@pytest.mark.parametrize("place", [dict, lambda top: {"metadata": top}])
def test_the_top_of_a_file_holds_for_each_row(write, scores, says, place):
    path = write(place({"benchmark": "slips", "n": 1000} | says) | scores, "board.json")
    assert (read(path), saturation(path)[0].items) == ({"slips": {"a": 0.96, "b": 0.75}}, 1000)


def test_the_top_gives_way_to_what_the_rows_say(write):
    rows = [{"model": "a", "accuracy": 0.9, "loss": 0.2, "n": 50}, {"model": "b", "accuracy": 0.8, "n": 50}]
    path = write({"metric": "loss", "greater_is_better": False, "n": 2, "results": rows}, "x.json")
    assert (read(path), saturation(path)[0].items) == ({"x": {"a": 0.9, "b": 0.8}}, 50)
    path = write({"metric": "acc", "results": {"a": [1, 0, 1, 1], "b": [0, 0, 1, 1]}}, "x.json")
    assert read(path) == {"x": {"a": 0.75, "b": 0.5}}


def test_a_perfect_score_at_the_top_is_the_scale(write):
    path = write({"scale": 10, "results": {"a": 8.5, "b": 6.5}}, "x.json")
    assert read(path) == {"x": {"a": 0.85, "b": 0.65}}


@depths
@pytest.mark.parametrize("name", ["{}/results.json", "{}.json"])
@pytest.mark.parametrize("files", [NAMED, turned(NAMED)])
def test_paths_and_keys_show_which_are_the_models(write, tmp_path, files, name, cell):
    for key, document in filled(files, cell).items():
        write(document, name.format(key))
    assert {key.removesuffix("/results"): row for key, row in read(tmp_path).items()} == NAMED


@depths
def test_folders_that_could_be_models_get_a_warning_whose_flags_work(write, tmp_path, cell):
    for model, document in filled(turned(UNCLEAR), cell).items():
        write(document, f"{model}/results.json")
    assert "`--benchmark '*'`" in warnings(tmp_path)
    assert read(tmp_path, benchmark="*") == UNCLEAR
    assert "--benchmark" not in warnings(tmp_path, model="*")


def test_models_named_like_settings(write):
    board = {"qwen-max": 0.8, "o3-mini": 0.9}
    assert read(write(board, "x.json")) == {"x": board}
    board = {"alpha": 0.8, "beta": 0.7, "gamma": 0.6}
    assert read(write(turned({"quiz": board}), "x.json")) == {"quiz": board}


def test_settings_beside_scores_are_named_and_left_out(write):
    settings = {"temperature": 0.7, "max_tokens": 512, "top_p": 0.9}
    path = write({model: row | settings for model, row in turned(NAMED).items()}, "x.json")
    assert read(path) == NAMED
    assert "max_tokens, top_p" in " ".join(saturation(path)[0].notes)


@pytest.mark.parametrize(
    "config",
    [
        {"max_depth": 5, "max_features": 0.5},
        {"model": "a", "top_p": 0.9, "tau": 0.3},
        {name: {"heads": 8, "ff": 4} for name in ("encoder", "decoder")},
        {name: {"temperature": 0.7, "max_tokens": 512, "retries": 3} for name in ("gpt-4", "claude")},
    ],
)
def test_settings_alone_are_refused(write, config):
    with pytest.raises(InputError, match="not a table of models and scores"):
        saturation(write(config, "x.json"))


def test_a_path_names_its_benchmark_without_stars(write):
    assert read(write(turned(UNCLEAR), "x.json"), model="*", score="*.quiz") == {"quiz": UNCLEAR["quiz"]}
