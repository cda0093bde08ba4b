import json
import zipfile

import numpy as np
import pytest

from toprung import InputError, saturation
from toprung.scores import readers
from toprung.scores.raw import ModelRow, RawScores

STAMP = "2025-01-02T03-04-05.678"


def scores(benchmark):
    return pytest.approx({row.model: row.score for row in benchmark.ranking})


def results(model, tasks, sizes=None, **more):
    return {
        "results": tasks,
        "config": {"model": "hf", "model_args": f"dtype=auto,pretrained=org/{model}"},
        "n-samples": {task: {"original": 1000, "effective": n} for task, n in (sizes or {}).items()},
    } | more


def samples(by_filter):
    return "\n".join(
        json.dumps(
            {"doc_id": item, "doc": {}, "filter": name, "metrics": ["exact_match"], "exact_match": score}
        )
        for name, row in by_filter.items()
        for item, score in enumerate(row)
    )


def test_mmlu_subjects_are_weighted_by_their_sizes(write):
    tasks = {"hendrycksTest-abstract_algebra": {"acc": 1.0}, "hendrycksTest-professional_law": {"acc": 0.5}}
    (mmlu,) = saturation(write(results("a", tasks), "a.json")).benchmarks
    assert (mmlu.name, mmlu.items, scores(mmlu)) == ("mmlu", 1634, {"org/a": (100 + 767) / 1634})


def test_a_group_stands_for_its_subtasks(write):
    tasks = {"all": {" ": " ", "alias": "all"}} | {
        name: {"acc,none": 0.5} for name in ("g", "inner", "x", "y")
    }
    groups = {"all": ["g"], "g": ["inner", "y"], "inner": ["x"]}
    (group,) = saturation(
        write(results("a", tasks, {"x": 30, "y": 20}, group_subtasks=groups), "a.json")
    ).benchmarks
    assert (group.name, group.items) == ("g", 50)


def test_a_run_cut_short_or_without_a_score_is_not_ranked(write):
    for model, score, n in (("a", 0.8, 1000), ("b", 0.7, 1000), ("short", 1.0, 10), ("none", None, 1000)):
        path = write(results(model, {"quiz": {"acc,none": score}}, {"quiz": n}), f"{model}.json")
    (quiz,) = saturation(path.parent).benchmarks
    assert (scores(quiz), quiz.items, quiz.missing) == ({"org/a": 0.8, "org/b": 0.7}, 1000, 1)


def test_an_item_logged_for_each_filter_counts_once(write, tmp_path):
    for model, strict in (("a", [1, 1, 1, 0]), ("b", [1, 0, 0, 0])):
        totals = {"quiz": {"exact_match,strict": sum(strict) / 4, "exact_match,loose": 1.0}}
        write(results(model, totals, {"quiz": 4}), f"{model}/results_{STAMP}.json")
        write(samples({"strict": strict, "loose": [1] * 4}), f"{model}/samples_quiz_{STAMP}.jsonl")
    (quiz,) = saturation(tmp_path).benchmarks
    assert (scores(quiz), quiz.items, quiz.test) == ({"org/a": 0.75, "org/b": 0.25}, 4, "exact McNemar")
    assert saturation(tmp_path, where="filter=loose")[0].solved_by_all == 4
    assert saturation(tmp_path, score="exact_match,loose")[0].solved_by_all == 4
    with pytest.raises(InputError, match="Did you mean 'exact_match,"):
        saturation(tmp_path, score="exact_mach")


def test_samples_of_mmlu_subjects_are_one_benchmark(write, tmp_path):
    for model, right in (("a", 1), ("b", 0)):
        write(samples({"none": [1, right]}), f"{model}/samples_mmlu_anatomy_{STAMP}.jsonl")
        write(samples({"none": [right] * 3}), f"{model}/samples_mmlu_virology_{STAMP}.jsonl")
    (mmlu,) = saturation(tmp_path).benchmarks
    assert (mmlu.name, mmlu.items, scores(mmlu)) == ("mmlu", 5, {"a": 1, "b": 0.2})


def inspect_log(model, *epochs, **more):
    graded = [
        {
            "id": f"s{item}",
            "epoch": epoch,
            "scores": {"match": {"value": grade}, "other": {"value": {"k": 1}}},
        }
        for epoch, grades in enumerate(epochs, 1)
        for item, grade in enumerate(grades)
    ]
    return {
        "version": 2,
        "status": "success",
        "eval": {"task": "evals/quiz", "model": model},
        "samples": graded,
    } | more


def test_inspect_grades_and_epochs(write, tmp_path):
    write(inspect_log("a", "CCPN", "CICI"), "1.json")
    write(inspect_log("b", [True, "no", 0.5, 0]), "2.json")
    (quiz,) = saturation(tmp_path).benchmarks
    assert (quiz.name, quiz.items, scores(quiz)) == ("quiz", 4, {"a": 4.5 / 8, "b": 1.5 / 4})
    assert scores(saturation(tmp_path, score="other/k")[0]) == {"a": 1, "b": 1}


def test_an_inspect_sample_that_failed_is_missing_not_wrong(write):
    log = inspect_log("a", "CCI", status="error")
    log["samples"][2] |= {"scores": None, "error": {"message": "timeout"}}
    (quiz,) = saturation(write(log, "log.json")).benchmarks
    assert (quiz.best, quiz.items) == (1, 2)
    assert any("status is 'error'" in warning for warning in quiz.warnings)


def test_an_inspect_log_without_samples(write):
    summary = {
        "completed_samples": 50,
        "scores": [{"name": "match", "metrics": {"accuracy": {"value": 0.8}}}],
    }
    (quiz,) = saturation(write(inspect_log("a", results=summary), "log.json")).benchmarks
    assert (quiz.best, quiz.items) == (0.8, 50)


def test_an_inspect_grade_that_is_no_score(write):
    with pytest.raises(InputError, match="sample s1: 'great' is not a score"):
        saturation(write(inspect_log("a", ["C", "great"]), "log.json"))


def test_an_eval_archive_that_holds_no_log(tmp_path):
    with zipfile.ZipFile(tmp_path / "run.eval", "w") as archive:
        archive.writestr("header.json", "{}")
    with pytest.raises(InputError, match="Inspect log"):
        saturation(tmp_path)


def test_a_new_format_is_one_line_in_the_table_of_readers(write, tmp_path, monkeypatch):
    def read(file, options):
        values = np.array([float(file.head.split()[1])])
        return [RawScores(name="quiz", label=file.label, models=[ModelRow(file.stem, n=50)], values=values)]

    reader = readers.ScoreReader(".mine", lambda file: file.head.startswith("MINE "), read)
    monkeypatch.setattr(readers, "READERS", (reader, *readers.READERS))
    for model, score in (("a", 0.9), ("b", 0.8), ("c", 0.7)):
        write(f"MINE {score}", f"{model}.mine")
    (quiz,) = saturation(tmp_path, where="model!=c").benchmarks
    assert (quiz.name, quiz.items, scores(quiz)) == ("quiz", 50, {"a": 0.9, "b": 0.8})
