"""Folders: which files are read, and what their paths say of models and benchmarks."""

import pytest

import toprung
from toprung import InputError, saturation
from toprung.scores import readers
from toprung.scores.input_file import InputFile


def boards(path):
    return {each.name: {row.model: row.score for row in each.ranking} for each in saturation(path).benchmarks}


def test_files_that_are_passed_over_are_named_in_one_warning(write, tmp_path):
    write("model,acc\na,0.9\nb,0.8\n")
    for name in ("plot.png", "deep/run.cfg", "README.md", "LICENSE", ".git/config"):
        write("text", name)
    (warning,) = saturation(tmp_path).warnings
    assert "2 files" in warning
    assert ": deep/run.cfg, plot.png." in warning


def test_a_folder_with_nothing_to_read_names_what_it_holds(write, tmp_path):
    write("text", "plot.png")
    with pytest.raises(InputError, match=r"holds no results that can be read, only plot\.png"):
        saturation(tmp_path)


def test_side_files_alone_are_refused(write, monkeypatch):
    monkeypatch.setattr(readers, "parse", lambda file, options: [])
    with pytest.raises(InputError, match=r"meta\.json: it describes a run, but holds no scores"):
        saturation(write({}, "meta.json"))


@pytest.mark.parametrize("data", [b"", b" \n\n"])
def test_an_empty_file_has_no_json(data, tmp_path):
    file = InputFile("empty.json", tmp_path / "empty.json", data)
    assert (file.json, list(file.json_records())) == (None, [])


@pytest.mark.parametrize("path", ["{}.csv", "{}/table.csv"])
def test_tables_of_the_same_models_under_one_header_are_named_by_their_paths(write, tmp_path, path):
    write("model,chrF\na,90\nb,80\n", path.format("news"))
    write("model,chrF\na,50\nb,60\n", path.format("law"))
    assert boards(tmp_path) == {"news chrF": {"a": 0.9, "b": 0.8}, "law chrF": {"a": 0.5, "b": 0.6}}


def test_tables_of_other_models_under_one_header_are_joined(write, tmp_path):
    write("model,Quiz\na,90\nb,80\n", "ours.csv")
    write("model,Quiz\nc,50\nd,60\n", "theirs.csv")
    assert boards(tmp_path) == {"Quiz": {"a": 0.9, "b": 0.8, "c": 0.5, "d": 0.6}}


GRID = {"gsm8k": {"a": 0.9, "b": 0.8}, "quiz": {"a": 0.5, "b": 0.6}}


@pytest.mark.parametrize("path", ["{model}/{benchmark}", "{benchmark}/{model}"])
@pytest.mark.parametrize("names_its_model", [False, True])
def test_a_file_for_each_model_and_benchmark(write, tmp_path, path, names_its_model):
    for benchmark, board in GRID.items():
        for model, score in board.items():
            name = path.format(model=model, benchmark=benchmark)
            if names_its_model:
                write(f"model,accuracy\n{model},{score}\n", f"{name}.csv")
            else:
                write({"accuracy": score}, f"{name}.json")
    assert boards(tmp_path) == GRID


def test_a_grid_that_could_be_read_either_way_is_refused(write, tmp_path):
    for name in ("a/x", "a/y", "b/x", "b/y"):
        write({"accuracy": 0.5}, f"{name}.json")
    with pytest.raises(InputError, match="folders a, b each hold x, y"):
        saturation(tmp_path)


def test_one_models_files_on_well_known_benchmarks_are_not_ranked_as_models(write, tmp_path):
    write({"accuracy": 0.9}, "a/mmlu.json")
    write({"accuracy": 0.5}, "a/gsm8k.json")
    assert boards(tmp_path) == {"mmlu": {"a": 0.9}, "gsm8k": {"a": 0.5}}


def test_an_empty_file_and_another_tools_plan_do_not_cost_the_folder(tmp_path):
    (tmp_path / "quiz.csv").write_text("model,accuracy\na,0.9\nb,0.8\n", encoding="utf-8")
    (tmp_path / "plan.json").write_text('{"steps": ["train", "test"]}', encoding="utf-8")
    (tmp_path / "killed.json").touch()
    result = toprung.saturation(tmp_path)
    assert [(each.name, each.best) for each in result.benchmarks] == [("quiz", 0.9)]
    assert [name in " ".join(result.warnings) for name in ("killed.json", "plan.json")] == [True, True]
