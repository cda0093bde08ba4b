import hashlib
import json

import pytest

from toprung import InputError, saturation
from toprung.scores import readers
from toprung.scores.input_file import load
from toprung.scores.options import ReadOptions
from toprung.scores.readers import lm_eval_samples

STAMP = "2025-01-02T03-04-05.678"


def scores(benchmark):
    return pytest.approx({row.model: row.score for row in benchmark.ranking}, abs=1e-4)


def results(model, tasks, sizes=None, config=None, **more):
    return {
        "results": tasks,
        "config": {"model": "hf", "model_args": f"pretrained={model}"} | (config or {}),
        "n-samples": {task: {"original": n, "effective": n} for task, n in (sizes or {}).items()},
    } | more


def samples(row, doc=lambda item: {"question": f"q{item}"}, metric="acc", **more):
    records = ({"doc_id": item, "doc": doc(item), metric: score} | more for item, score in enumerate(row))
    return "".join(json.dumps(record) + "\n" for record in records)


def parsed(path):
    return readers.parse(load(path), ReadOptions())


def write_group(write, model, group, score, rows, doc=lambda task, item: {"question": f"{task} {item}"}):
    tasks = {group: {"acc,none": score}} | {task: {"acc,none": sum(r) / len(r)} for task, r in rows.items()}
    sizes = {task: len(row) for task, row in rows.items()}
    for task, row in rows.items():
        write(samples(row, lambda item, task=task: doc(task, item)), f"{model}/samples_{task}_{STAMP}.jsonl")
    document = results(model, tasks, sizes, group_subtasks={group: list(rows)})
    return write(document, f"{model}/results_{STAMP}.json")


@pytest.mark.parametrize("with_samples", [False, True])
@pytest.mark.parametrize("stated", [False, True])
def test_lower_is_better_by_the_file_or_the_flag(write, tmp_path, with_samples, stated):
    for model, row in (("a", [0.25, 0, 0, 0.25]), ("b", [1, 0.5, 0.5, 1])):
        more = {"higher_is_better": {"quiz": {"toxicity_score": not stated}}}
        totals = {"quiz": {"toxicity_score,none": sum(row) / 4}}
        write(results(model, totals, {"quiz": 4}, **more), f"{model}/results_{STAMP}.json")
        if with_samples:
            write(samples(row, metric="toxicity_score"), f"{model}/samples_quiz_{STAMP}.jsonl")
    (quiz,) = saturation(tmp_path, **({} if stated else {"lower_is_better": True})).benchmarks
    assert scores(quiz) == {"a": 0.875, "b": 0.25}
    assert not any("differs" in warning for warning in quiz.warnings)


def test_the_task_orders_its_own_metrics_and_filters(write):
    tasks = {
        "quiz": {"acc,b": 0.1, "acc,z": 0.2, "acc_norm,b": 0.3, "acc_norm,z": 0.4},
        "own": {"hit,none": 0.6},
    }
    configs = {
        "quiz": {
            "metric_list": [{"metric": "acc_norm"}, {"metric": "acc"}],
            "filter_list": [{"name": "z"}, {"name": "b"}],
        },
        "own": {"metric_list": [{"metric": "hit", "aggregation": "mean"}]},
    }
    found = parsed(write(results("a", tasks, configs=configs), "a.json"))
    assert {raw.name: raw.values[0] for raw in found} == {"quiz": 0.4, "own": 0.6}


def test_a_group_that_is_not_weighted_by_size_keeps_its_own_leader(write, tmp_path):
    first = write_group(write, "a", "mix", 0.7, {"s": [1] * 9 + [0], "l": [1, 0] * 45})
    second = write_group(write, "b", "mix", 0.55, {"s": [1] * 4 + [0] * 6, "l": [1] * 63 + [0] * 27})
    for given in (tmp_path, [first, second]):
        (mix,) = saturation(given).benchmarks
        assert scores(mix) == {"a": 0.7, "b": 0.55}
        assert any("about 36" in warning for warning in mix.warnings)  # 2^2 / (1/10 + 1/90)


def test_gpqa_splits_count_each_question_once(write, tmp_path):
    rows = {f"leaderboard_gpqa_{name}": [1] * n for name, n in (("diamond", 2), ("main", 4), ("extended", 5))}

    def doc(task, item):
        return {"Question": f"q{item}", "Correct Answer": "x", "choice1": task}

    path = write_group(write, "a", "leaderboard_gpqa", 1.0, rows, doc)
    assert [saturation(given)[0].items for given in (path, tmp_path)] == [5, 5]


def test_subtasks_with_the_same_docs_count_each_once(write, tmp_path):
    write_group(
        write, "a", "g", 0.75, {"x": [1, 1], "y": [1, 0]}, lambda task, item: {"question": f"q{item}"}
    )
    (group,) = saturation(tmp_path).benchmarks
    assert (group.items, group.best) == (2, 0.75)


def test_a_group_does_not_stand_for_subtasks_that_lack_its_metric(write):
    tasks = {
        "top": {"acc,none": 0.4, "acc_norm,none": 0.6},
        "x": {"acc,none": 0.4},
        "y": {"acc_norm,none": 0.6},
    }
    path = write(results("a", tasks, {"x": 10, "y": 20}, group_subtasks={"top": ["x", "y"]}), "a.json")
    assert {each.name: each.items for each in saturation(path).benchmarks} == {"x": 10, "y": 20}


def test_groups_before_they_were_listed(write):
    tasks = {name: {"acc,none": 0.5} for name in ("g", "g_part", "x", "y")}
    configs = {"x": {"group": "g_part"}, "y": {"group": ["g_part", "tag"]}}
    path = write(results("a", tasks, groups={"g": {}, "g_part": {}}, configs=configs), "a.json")
    assert [raw.name for raw in parsed(path)] == ["g"]


@pytest.mark.parametrize("where", ["task=x", "task!=y"])
def test_a_subtask_is_selected_by_name(write, tmp_path, where):
    write_group(write, "a", "g", 0.5, {"x": [1, 1, 1, 0], "y": [0, 0]})
    write_group(write, "b", "g", 0.5, {"x": [1, 0, 0, 0], "y": [1, 1]})
    (x,) = saturation(tmp_path, where=where).benchmarks
    assert (x.name, x.test, scores(x)) == ("x", "exact McNemar", {"a": 0.75, "b": 0.25})
    with pytest.raises(InputError, match="No result matches"):
        saturation(tmp_path, where="task=z")


def test_shots_and_versions_are_the_setting(write):
    new = results("a", {"quiz": {"acc,none": 0.5}}, versions={"quiz": 3.0}) | {"n-shot": {"quiz": 5}}
    old = results("a", {"quiz": {"acc": 0.5}}, config={"num_fewshot": 5}, versions={"quiz": 3})
    assert [parsed(write(each, "a.json"))[0].models[0].setting for each in (new, old)] == [
        "5-shot, version 3"
    ] * 2


def test_the_average_of_the_first_open_llm_leaderboard_is_no_task(write):
    tasks = {"harness|hellaswag|10": {"acc": 0.6}, "all": {"acc": 0.6}}
    assert [raw.name for raw in parsed(write(results("a", tasks), "a.json"))] == ["harness|hellaswag|10"]


@pytest.mark.parametrize(("limit", "items"), [(0.1, None), (50, 50), (None, 1319)])
def test_no_size_is_assumed_under_a_limit(write, limit, items):
    path = write(results("a", {"gsm8k": {"acc": 0.5}}, config={"limit": limit}), "a.json")
    assert saturation(path)[0].items == items


def test_filters_that_the_samples_do_not_name(write, tmp_path):
    write(
        results("a", {"quiz": {"acc,strict": 0.25, "acc,loose": 0.75}}, {"quiz": 4}), f"results_{STAMP}.json"
    )
    path = write(samples([1, 0, 0, 0]) + samples([1, 1, 1, 0]), f"samples_quiz_{STAMP}.jsonl")
    assert [saturation(path, where=where)[0].best for where in ((), "filter=loose")] == [0.25, 0.75]
    (tmp_path / f"results_{STAMP}.json").unlink()
    assert [saturation(path, where=where)[0].best for where in ((), "filter=2")] == [0.25, 0.75]


def test_time_stamps_pair_samples_with_results_of_any_name(write, tmp_path):
    for at, (model, row) in enumerate((("a", [1, 1]), ("b", [1, 0]))):
        write(results(model, {"quiz": {"acc,none": sum(row) / 2}}, {"quiz": 2}), f"out_{STAMP}{at}.json")
        write(samples(row), f"samples_quiz_{STAMP}{at}.jsonl")
    (quiz,) = saturation(tmp_path).benchmarks
    assert (quiz.test, scores(quiz)) == ("exact McNemar", {"a": 1, "b": 0.5})


def test_samples_named_after_the_arguments_of_the_model(write, tmp_path):
    for model, row in (("a", [1, 1]), ("b", [1, 0])):
        write(results(f"org/{model}", {"arc_easy": {"acc,none": sum(row) / 2}}), f"{model}/results.json")
        records = list(map(json.loads, samples(row).splitlines()))
        write(json.dumps(records, indent=2), f"{model}/pretrained__org__{model}_arc_easy.jsonl")
    (arc,) = saturation(tmp_path).benchmarks
    assert (arc.name, arc.test, scores(arc)) == ("arc_easy", "exact McNemar", {"org/a": 1, "org/b": 0.5})


def test_an_empty_results_file_beside_samples(write):
    write("", f"a/results_{STAMP}.json")
    path = write(samples([1, 0]), f"a/samples_quiz_{STAMP}.jsonl")
    assert scores(saturation(path)[0]) == {"a": 0.5}
    with pytest.raises(InputError, match=r"results_.*it is empty"):
        saturation(path.with_name(f"results_{STAMP}.json"))


def test_a_total_that_its_items_do_not_give(write, tmp_path):
    write(results("a", {"quiz": {"acc,none": 0.9}}, {"quiz": 2}), f"results_{STAMP}.json")
    path = write(samples([1, 0]), f"samples_quiz_{STAMP}.jsonl")
    assert any("90.00% against 50.00%" in warning for warning in saturation(path)[0].warnings)


def test_what_is_logged_of_each_question(write):
    def doc(item):
        return {"id": "x", "question": f"{item}é" * 200, "subject": "law", "passage": item // 2}

    path = write(samples([1, 0, 1], doc), f"samples_quiz_{STAMP}.jsonl")
    (raw,) = readers.parse(load(path), ReadOptions(cluster_by="passage"))
    as_the_harness = hashlib.sha256(json.dumps(doc(0), indent=2, ensure_ascii=False).encode()).hexdigest()
    assert (raw.hashes[0], raw.texts[0]) == (as_the_harness, "0é" * 100)
    assert (raw.categories, raw.clusters) == (["law"] * 3, ["0", "0", "1"])
    with pytest.raises(InputError, match="Did you mean 'passage'"):
        readers.parse(load(path), ReadOptions(cluster_by="pasage"))


def test_a_results_file_is_parsed_once_for_all_its_samples(write, tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(lm_eval_samples, "load", lambda path: loaded.append(path) or load(path))
    write_group(write, "a", "g", 0.5, {task: [1, 0] for task in "wxyz"})
    assert (saturation(tmp_path)[0].items, len(loaded)) == (8, 1)


def test_real_mmlu_groups(real_data):
    folder = real_data / "scores/harnesses/lm_eval/mmlu_groups"
    (mmlu,) = saturation(folder).benchmarks
    expected = {"Qwen/Qwen2.5-7B": 0.7419, "google/gemma-2-2b": 0.5304, "meta-llama/Llama-3.1-8B": 0.6537}
    assert (mmlu.items, scores(mmlu)) == (14_042, expected)
    assert saturation(folder, where="task=mmlu_humanities")[0].items == 4_705
