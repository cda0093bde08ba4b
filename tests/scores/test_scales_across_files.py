"""A file with one score cannot show whether 0.9 is a fraction or a percentage."""

import json

import pytest

import toprung


@pytest.mark.parametrize(("task", "metric"), [("wmt16-en-de", "bleu"), ("mine", "chrf"), ("squadv2", "f1")])
def test_lm_evals_percentages_stay_percentages_below_one(tmp_path, task, metric):
    for model, score in {"tiny": 0.97, "large": 30.2}.items():
        document = {"config": {}, "results": {task: {f"{metric},none": score}}}
        (tmp_path / f"{model}.json").write_text(json.dumps(document), encoding="utf-8")
    ranking = toprung.saturation(tmp_path, score=metric)[0].ranking
    assert [(row.model, row.score) for row in ranking] == [("large", 0.302), ("tiny", 0.0097)]


def test_files_on_two_scales_are_named_in_a_warning_whose_flag_works(tmp_path):
    for model, score in {"a": 80, "b": 0.9}.items():
        (tmp_path / f"{model}.csv").write_text(f"model,mmlu\n{model},{score}\n", encoding="utf-8")
    assert "b.csv are read as fractions" in " ".join(toprung.saturation(tmp_path)[0].warnings)
    settled = toprung.saturation(tmp_path, scale="percent")[0]
    assert ([row.score for row in settled.ranking], settled.warnings) == ([0.8, 0.009], ())
