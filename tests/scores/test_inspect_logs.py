import json
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung import InputError, saturation
from toprung.files import archives
from toprung.files.archives import zipfile
from toprung.scores import readers
from toprung.scores.input_file import load
from toprung.scores.options import ReadOptions
from toprung.scores.readers.inspect_scores import reducer_named


def scores(benchmark):
    return pytest.approx({row.model: row.score for row in benchmark.ranking})


def log_of(model, *epochs, spec=None, **more):
    samples = [
        {"id": item, "epoch": epoch, "input": f"q{item}", "target": "A", "metadata": {"passage": item // 2}}
        | ({"error": {"message": "timeout"}} if grade == "!" else {"scores": {"match": {"value": grade}}})
        for epoch, grades in enumerate(epochs, 1)
        for item, grade in enumerate(grades)
    ]
    header = {"task": "quiz", "model": model} | (spec or {})
    return {"version": 2, "status": "success", "eval": header, "samples": samples} | more


def total(name="match", scorer="match", **metrics):
    return {"name": name, "scorer": scorer, "metrics": {k: {"value": v} for k, v in metrics.items()}}


def write_archive(path, log, method=zipfile.ZIP_DEFLATED, finished=True):
    # As in older versions, a summary has neither choices nor metadata.
    summaries = [{k: v for k, v in s.items() if k not in ("choices", "metadata")} for s in log["samples"]]
    members = {"_journal/start.json": {"eval": log["eval"]}, "_journal/summaries/1.json": summaries}
    for sample in log["samples"]:
        question = {key: sample.get(key) for key in ("id", "epoch", "input", "choices", "target")}
        members[f"samples/{sample['id']}_epoch_{sample['epoch']}.json"] = question | {"messages": []} | sample
    if finished:
        members |= {"summaries.json": summaries, "header.json": log | {"samples": None}}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, value in members.items():
            archive.writestr(name, json.dumps(value))
    return path


def parsed(path, **options):
    (raw,) = readers.parse(load(path), ReadOptions(**options))
    return raw


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_an_archive_reads_as_its_json_log(write, tmp_path, method):
    log = log_of("a", "CI!P", "CC!I")
    paths = write(log, "a.json"), write_archive(tmp_path / "a.eval", log, method)
    plain, zipped = (parsed(path, cluster_by="passage") for path in paths)
    assert zipped.values[0].tolist() == pytest.approx([1, 0.5, float("nan"), 0.25], nan_ok=True)
    assert (zipped.hashes, zipped.texts) == (plain.hashes, ["q0", "q1", "q2", "q3"])
    assert (zipped.clusters, zipped.models[0].errors) == (["0", "0", "1", "1"], 1)


def test_an_archive_is_held_to_the_size_limits(tmp_path, monkeypatch):
    log = log_of("a", "CI", padding="0" * 3_000_000)
    monkeypatch.setattr(archives, "FREELY_UNZIPPED", 1000)
    with pytest.raises(InputError, match="unzips to more than the limit"):
        saturation(write_archive(tmp_path / "a.eval", log, zipfile.ZIP_ZSTANDARD))


def test_a_damaged_member_is_named(tmp_path):
    path = write_archive(tmp_path / "a.eval", log_of("a", "CI"), zipfile.ZIP_ZSTANDARD)
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", bytes(4)))  # Zstandard's mark
    with pytest.raises(InputError, match=r"summaries\.json is cut short or damaged"):
        saturation(path)


def test_an_unfinished_log_gives_way_to_its_retry(tmp_path):
    first = write_archive(tmp_path / "1.eval", log_of("a", "CC"), finished=False)
    write_archive(tmp_path / "2.eval", log_of("a", "CCII"))
    assert parsed(first).models[0].has_failed
    assert scores(saturation(tmp_path)[0]) == {"a": 0.5}


@pytest.mark.parametrize(
    ("reducer", "each"),
    [
        ("mean", [2 / 3, 1 / 3, 0]),
        ("max", [1, 1, 0]),
        ("mode", [1, 0, 0]),
        ("median", [1, 0, 0]),
        ("at_least_2", [1, 0, 0]),
        ("pass_at_2", [1, 2 / 3, 0]),
        ("pass_k_2", [1 / 3, 0, 0]),
    ],
)
def test_epochs_are_reduced_as_the_log_says(write, reducer, each):
    log = log_of("a", "CCI", "CII", "III", spec={"config": {"epochs": 3, "epochs_reducer": [reducer]}})
    assert parsed(write(log, "a.json")).values[0].tolist() == pytest.approx(each)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0.0, 0.5, 1.0]), min_size=3, max_size=7), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_draws_with_a_pass(row, k):
    draws = [max(draw) == 1 for draw in combinations(row, k)]
    assert reducer_named(f"pass_at_{k}")(row) == pytest.approx(sum(draws) / len(draws))


def test_a_reducer_of_the_users_own(write):
    log = log_of("a", "CI", "II", spec={"config": {"epochs": 2, "epochs_reducer": ["mine"]}})
    with pytest.raises(InputError, match="reduced by 'mine'"):
        saturation(write(log, "a.json"))
    kept = [{"sample_id": 0, "value": 0.2}, {"sample_id": 1, "value": "C"}]
    log["reductions"] = [{"scorer": "match", "reducer": "mine", "samples": kept}]
    assert saturation(write(log, "a.json"))[0].best == pytest.approx(0.6)


def test_the_headline_picks_the_score(write):
    results = {"scores": [total("x", mean=1.0), total("y", mean=0.5)], "headline": {"score": "y"}}
    log = log_of("a", [{"x": 1, "y": 1}, {"x": 1, "y": 0}], results=results)
    for each in (log, log | {"samples": None}):
        assert saturation(write(each, "a.json"))[0].best == 0.5


@pytest.mark.parametrize(("metric", "text"), [("accuracy", "90.00% against 50.00%"), ("f1", "f1 = 0.9")])
def test_a_headline_that_the_samples_do_not_give(write, metric, text):
    log = log_of("a", "CI", results={"scores": [total(**{metric: 0.9})]})
    assert any(text in warning for warning in saturation(write(log, "a.json"))[0].warnings)


def test_partial_scores_where_lower_is_better(write):
    log = log_of("a", "PIII", results={"scores": [total(accuracy=0.125)]})
    (quiz,) = saturation(write(log, "a.json"), lower_is_better=True).benchmarks
    assert quiz.best == 0.875
    assert not any("differs" in warning for warning in quiz.warnings)


def test_the_log_declares_its_clusters(write):
    score = total(accuracy=0.5)
    score["metrics"]["stderr"] = {"value": 0.1, "params": {"cluster": "passage"}}
    raw = parsed(write(log_of("a", "CCII", results={"scores": [score]}), "a.json"))
    assert (raw.cluster_by, raw.clusters) == ("passage", ["0", "0", "1", "1"])


def test_hashes_follow_the_question_through_shuffles(write, tmp_path):
    def hashes(*questions):
        log = log_of("a", "C" * len(questions))
        for sample, (choices, target) in zip(log["samples"], questions, strict=True):
            sample |= {"input": "Which is true?", "choices": list(choices), "target": target}
        return parsed(write_archive(tmp_path / "a.eval", log)).hashes

    first = hashes(("xy", "A"), ("xy", "B"), ("xz", "A"))
    assert len(set(first)) == 3
    assert hashes(("zx", "B"), ("yx", "A"), ("yx", "B")) == first[::-1]


def test_the_setting_and_a_limit(write):
    spec = {"task_version": 2, "task_args": {"fewshot": 5, "seed": 1}, "dataset": {"samples": 9}}
    (model,) = parsed(write(log_of("a", "CI", spec=spec), "a.json")).models
    assert (model.setting, model.is_part) == ("version 2, fewshot=5", True)


def test_listings_are_passed_over(write, tmp_path):
    write(log_of("a", "CI"), "a.json")
    write({"a.json": log_of("a")}, "logs.json")
    write({"eval_set_id": "x", "tasks": [{"model": "a", "sequence": 0}]}, "eval-set.json")
    report = saturation(tmp_path)
    assert ([each.name for each in report.benchmarks], list(report.warnings)) == (["quiz"], [])


def test_real_archives_with_epochs(real_data):
    (found,) = saturation(real_data / "scores/harnesses/inspect/eval_epochs").benchmarks
    expected = {"openai/gpt-5": 0.6, "google/gemini-2.5-pro": 0.7, "anthropic/claude-sonnet-4-20250514": 0.66}
    assert (found.items, scores(found)) == (10, expected)
