"""HELM, lighteval, MTEB, SWE-bench, EvalPlus and every_eval_ever, in the layouts that they write."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from toprung.errors import InputError
from toprung.scores import readers
from toprung.scores.input_file import InputFile, load
from toprung.scores.options import Condition, ReadOptions
from toprung.scores.read import read
from toprung.scores.types import Responses

STAMP = "2025-03-04T10-00-00.000000"


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def options(score=None, **where):
    return ReadOptions(score=(score,) if score else (), where=tuple(Condition(*c) for c in where.items()))


def figures(path, **flags):
    """Each benchmark's size and scores. No file may have been skipped."""
    loaded, found = read([path], options(**flags)), {}
    assert loaded.warnings == []
    for each in loaded.sources:
        has_items = isinstance(each, Responses)
        n, scores = (len(each.items), each.values.mean(axis=1)) if has_items else (each.n, each.scores)
        found[each.name] = (n, {m: round(float(s), 4) for m, s in zip(each.models, scores, strict=True)})
    return found


def parsed(path, **flags):
    return readers.parse(load(path), options(**flags))


def stat(metric, mean, split="test", **name):
    return {"name": {"name": metric, "split": split, **name}, "count": 1, "sum": mean, "mean": mean}


def helm_run(suite, group="narrative_qa", arguments=""):
    """Two test instances in two trials, one of them perturbed too, and one instance of the valid split."""
    name, typos = f"{group}:{arguments}model=org_a", {"perturbation": {"name": "typos"}}
    folder = suite / name.replace(":", "-")
    adapter = {"model": "org/a", "method": "generation", "max_train_instances": 5, "max_eval_instances": 3}
    write(folder / "run_spec.json", {"name": name, "adapter_spec": adapter, "groups": [group]})
    rows = [("id0", 0, 1, "test", {}), ("id0", 1, 0.5, "test", {}), ("id0", 0, 0, "test", typos)]
    rows += [("id1", 0, 0, "test", {}), ("id1", 1, 0.5, "test", {}), ("id2", 0, 0.25, "valid", {})]
    entries = [
        {"instance_id": item, "train_trial_index": trial, **extra}
        | {"stats": [stat("exact_match", 0, split, **extra), stat("f1_score", f1, split, **extra)]}
        for item, trial, f1, split, extra in rows
    ]
    write(folder / "per_instance_stats.json", entries)
    totals = [stat("f1_score", 0, **typos), stat("exact_match", 0), stat("f1_score", 0.5)]
    totals += [stat("f1_score", 0.25, "valid"), stat("bits_per_byte", 0.9)]
    write(folder / "stats.json", [*totals, stat("num_instances", 2), stat("num_instances", 1, "valid")])
    write(folder / "instances.json", [{"id": f"id{at}", "input": {"text": f"Q{at}"}} for at in range(3)])
    write(folder / "scenario_state.json", {"request_states": []})
    return folder


def helm_table(title, scores):
    def column(metric, lower, **about):
        return {"value": metric, "lower_is_better": lower, "metadata": {"metric": metric, **about}}

    header = [
        {"value": "Model"},
        column("Mean win rate", False),
        column("Toxic fraction", True, run_group="P"),
    ]
    header += [column("EM", False, run_group="P")]
    rows = [[{"value": cell} for cell in (name, 0.5, score, 0.3)] for name, score in scores.items()]
    return {"title": title, "header": header, "rows": rows}


def test_helm_takes_the_main_metric_unperturbed_and_averages_trials(tmp_path):
    folder = helm_run(tmp_path / "benchmark_output/runs/v1")
    write(folder.parent / "run_specs.json", [])
    write(folder.parent / "groups/narrative_qa.json", [helm_table("All", {"a": 0.1})])
    write(tmp_path / "benchmark_output/scenarios/narrative_qa/data.json", [{"model": "x", "score": 1}])
    assert figures(tmp_path) == {"narrative_qa": (2, {"org/a": 0.5})}
    assert figures(tmp_path, score="exact_match") == {"narrative_qa": (2, {"org/a": 0})}
    assert figures(folder / "stats.json") == {"narrative_qa": (2, {"org/a": 0.5})}
    [raw] = parsed(folder / "per_instance_stats.json")
    assert (raw.values.tolist(), raw.samples.tolist(), raw.texts) == ([[0.75, 0.25]], [[2, 2]], ["Q0", "Q1"])
    assert (raw.models[0].reported, raw.models[0].is_part) == (0.5, True)
    assert "5-shot" in raw.models[0].setting
    assert parsed(folder / "per_instance_stats.json", split="valid")[0].items == ["id2"]


def test_helm_takes_each_scenario_s_own_split_and_direction(tmp_path):
    helm_run(tmp_path, "quac")
    helm_run(tmp_path, "the_pile", "subset=ArXiv,")
    assert figures(tmp_path) == {"quac": (1, {"org/a": 0.25}), "the_pile:ArXiv": (2, {"org/a": 0.9})}
    pile = read([tmp_path], options()).sources[1]
    assert (pile.lower_is_better, pile.bounded) == (True, False)


def test_helm_warns_of_an_unknown_scenario_unless_the_suite_s_schema_has_it(tmp_path):
    stats = helm_run(tmp_path, "mine") / "stats.json"
    assert "is not known" in parsed(stats)[0].warnings[0]
    main = {"main_name": "f1_score", "main_split": "valid"}
    write(tmp_path / "schema.json", {"run_groups": [{"name": "mine", "environment": main}]})
    [raw] = parsed(stats)
    assert (raw.values.tolist(), raw.warnings) == ([0.25], ())


def test_helm_group_tables_state_their_direction(tmp_path):
    tables = [helm_table("All", {"a": 0.04, "b": 0.27}), helm_table("hard", {"a": 0.5, "b": 0.6})]
    path = write(tmp_path / "group.json", tables)
    assert figures(path) == {"P": (None, {"a": 0.96, "b": 0.73})}
    assert figures(path, score="EM") == {"P": (None, {"a": 0.3, "b": 0.3})}
    assert figures(path, task="hard") == {"hard": (None, {"a": 0.5, "b": 0.4})}


def lighteval_results(root, results, configs, **general):
    document = {"config_general": {"model_name": "org/a", **general}, "results": results}
    return write(root / f"results/org/a/results_{STAMP}.json", document | {"config_tasks": configs})


def test_lighteval_leaves_out_averages_and_believes_its_configs(tmp_path):
    metrics = [{"metric_name": ["slips", "em"], "higher_is_better": {"slips": False, "em": True}}]
    config = {"metric": metrics, "original_num_docs": 90, "effective_num_docs": 30, "version": 2}
    scores = {"em": 0.5, "slips": 0.1, "slips_stderr": 0.01}
    results = dict.fromkeys(("custom|quiz:x|5", "custom|quiz:_average|5", "all"), scores)
    results["custom|wmt|0"] = {"bleu": 0.8}
    path = lighteval_results(tmp_path, results, {"custom|quiz:x": config})
    assert figures(tmp_path) == {"quiz:x": (30, {"org/a": 0.9}), "wmt": (None, {"org/a": 0.008})}
    assert figures(tmp_path, score="em") == {"quiz:x": (30, {"org/a": 0.5})}
    model = parsed(path)[0].models[0]
    assert (model.setting, model.is_part) == ("5-shot, version 2", True)


@pytest.mark.parametrize(
    "row",
    [
        lambda at, em: {"doc": {"id": str(at), "query": f"Q{at}"}, "metric": {"em": em}},
        lambda at, em: {"example": f"Q{at}", "gold": ["A"], "metrics": {"em": em}},
        lambda at, em: {"example": f"Q{at}", "metrics": f"{{'em': np.float64({em})}}"},
    ],
)
def test_lighteval_details_give_items_and_the_true_size(tmp_path, row):
    results = lighteval_results(tmp_path, {"quiz|0": {"em": 0.75}}, {}, max_samples=100)
    details = tmp_path / f"details/org/a/{STAMP}/details_quiz|0_{STAMP}.parquet"
    details.parent.mkdir(parents=True)
    parquet.write_table(pa.Table.from_pylist([row(*each) for each in enumerate([1, 0, 1, 1])]), details)
    assert figures(tmp_path) == figures(results) == {"quiz": (4, {"org/a": 0.75})}
    [raw] = parsed(details)
    assert (raw.values.tolist(), raw.models[0].reported, raw.texts[1]) == ([[1, 0, 1, 1]], 0.75, "Q1")
    details.write_bytes(b"PAR1 cut short")
    with pytest.raises(InputError, match="not a valid Parquet"):
        figures(tmp_path)


def test_the_first_open_llm_leaderboard_is_not_lighteval(tmp_path):
    results = {f"harness|hendrycksTest-{s}|5": {"acc": a} for s, a in (("anatomy", 1), ("astronomy", 0))}
    path = lighteval_results(tmp_path, results, {"harness|hendrycksTest-anatomy": "LM Harness task"})
    assert figures(path)["mmlu"] == (135 + 152, {"org/a": round(135 / 287, 4)})


def mteb_task(name, **splits):
    scores = {
        split: [{"main_score": score, "f1": 0.1, "hf_subset": subset} for subset, score in subsets.items()]
        for split, subsets in splits.items()
    }
    return {"task_name": name, "mteb_version": "2.0.0", "evaluation_time": 12.5, "scores": scores}


def test_mteb_takes_the_mean_over_subsets_of_the_evaluation_split(tmp_path):
    folder = tmp_path / "org__a/0123abc"
    write(folder / "STS17.json", mteb_task("STS17", validation={"en": 0.1}, test={"en": 0.9, "de": -0.1}))
    write(folder / "MSMARCO.json", mteb_task("MSMARCO", test={"default": 0.7}, dev={"default": 0.4}))
    assert figures(tmp_path) == {"MSMARCO": (None, {"org/a": 0.4}), "STS17": (None, {"org/a": 0.4})}
    write(folder / "model_meta.json", {"name": "Org/A", "revision": "0123abc", "embed_dim": 384})
    assert figures(tmp_path, task="STS17:en") == {"STS17:en": (None, {"Org/A": 0.9})}
    assert figures(tmp_path, score="f1")["STS17"] == (None, {"Org/A": 0.1})
    [negative] = parsed(folder / "STS17.json", task="STS17:de")
    assert negative.values.tolist() == [0]
    assert "-0.1" in negative.warnings[0]


@pytest.mark.parametrize(
    "test",
    [
        {"map_at_10": 0.1, "ndcg_at_10": 0.6, "evaluation_time": 3},
        {"cos_sim": {"pearson": 0.1, "spearman": 0.6}, "euclidean": {"spearman": 0.2}},
        {"accuracy": 0.6, "ap": 0.27, "main_score": 0.27},
        {"cos_sim": {"ap": 0.5, "f1": 0.1}, "max": {"ap": 0.6}},
        {"de": {"f1": 0.1, "main_score": 0.5}, "en": {"f1": 0.1, "main_score": 0.7}, "evaluation_time": 3},
    ],
)
def test_mteb_before_main_scores(tmp_path, test):
    write(tmp_path / "a/Old.json", {"mteb_dataset_name": "Old", "mteb_version": "1.0.1", "test": test})
    assert figures(tmp_path) == {"Old": (None, {"a": 0.6})}


def test_swe_bench_counts_errors_and_empty_patches_as_unresolved(tmp_path):
    report = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "error_ids": ["c"], "empty_patch_ids": ["d"]}
    report |= {"total_instances": 4, "submitted_ids": list("abcdxyz")}
    path = write(tmp_path / "org__m-3.5.run1.json", report)
    logs = tmp_path / "logs/run_evaluation/run1/org__m-3.5/x__y-1"
    write(logs / "report.json", {"a": {"patch_successfully_applied": True, "resolved": True}})
    (logs / "test_output.txt").write_text("tests 5\npassed 4\n")
    assert figures(tmp_path) == {"SWE-bench (4 instances)": (4, {"org/m-3.5": 0.25})}
    [part] = parsed(write(path, report | {"total_instances": 500, "submitted_ids": list("abcd")}))
    assert part.models[0].is_part
    assert "4 of 500" in part.warnings[0]


def test_swe_bench_leaderboard_entries_take_their_size_from_their_folder(tmp_path):
    results = {"no_generation": ["x"], "no_logs": [], "resolved": list("abc")}
    path = write(tmp_path / "lite/20240620_agent/results/results.json", results)
    write(path.with_name("resolved_by_repo.json"), {"x/y": {"resolved": 3, "total": 9}})
    assert figures(tmp_path) == {"SWE-bench Lite": (300, {"20240620_agent": 0.01})}
    with pytest.raises(InputError, match="Give --n"):
        figures(write(tmp_path / "results.json", results))


@pytest.mark.parametrize("is_old", [False, True])
def test_evalplus_needs_base_and_plus_tests_to_pass(tmp_path, is_old):
    tasks = {"Mbpp/1": [("pass", "pass"), ("pass", "timeout"), ("fail", "pass"), ("fail", "fail")]}
    tasks["Mbpp/2"] = [("pass", "pass")] * 4
    outcomes = {
        task: {
            key: [[s[at].replace("pass", "success"), []] for s in samples]
            for at, key in enumerate(("base", "plus"))
        }
        if is_old
        else [{"base_status": base, "plus_status": plus} for base, plus in samples]
        for task, samples in tasks.items()
    }
    write(tmp_path / "a/mbpp/samples_eval_results.json", {"hash": "0851", "eval": outcomes})
    write(tmp_path / "a/mbpp/samples.jsonl", {"task_id": "Mbpp/1", "solution": "pass"})
    assert figures(tmp_path) == {"MBPP": (2, {"a": 0.75}), "MBPP+": (2, {"a": 0.625})}
    # Of the first task's 6 pairs of samples, 5 hold a pass on the base tests, and 3 a pass on all.
    assert figures(tmp_path, score="pass@2") == {"MBPP": (2, {"a": 0.9167}), "MBPP+": (2, {"a": 0.75})}
    with pytest.raises(InputError, match="needs 10 or more samples"):
        figures(tmp_path, score="pass@10")


def result(name, score, dataset, n=None, **config):
    return {
        "evaluation_name": name,
        "source_data": {"dataset_name": dataset},
        "metric_config": {"lower_is_better": False, "min_score": 0, "max_score": 1, **config},
        "score_details": {"score": score, "uncertainty": {"num_samples": n}},
    }


def test_every_eval_ever_states_scale_direction_and_size(tmp_path):
    results = [result("Mean win rate", 0.5, "suite"), result("Quiz Lite", 0.8, "quiz-lite", n=400)]
    results += [result("Arabic", 0.7, "quiz-lite"), result("Chat", 4, "Chat", max_score=5)]
    results += [result("Slips", 0.5, "Slips", max_score=100, lower_is_better=True)]
    path = write(tmp_path / "1.json", {"model_info": {"id": "org/a"}, "evaluation_results": results})
    expected = {"Quiz Lite": (400, {"org/a": 0.8}), "Chat": (None, {"org/a": 0.8})}
    assert figures(path) == expected | {"Slips": (None, {"org/a": 0.995})}
    assert figures(path, task="Arabic") == {"Arabic": (None, {"org/a": 0.7})}


def test_every_eval_ever_assumes_no_size_for_helm_s_samples(tmp_path):
    for model, score in (("a", 0.6), ("not run", -1)):
        record = {"model_info": {"id": model}, "evaluation_results": [result("MMLU", score, "MMLU")]}
        write(tmp_path / f"{model}.json", record | {"source_metadata": {"source_name": "helm_lite"}})
    assert figures(tmp_path) == {"MMLU": (None, {"a": 0.6})}


def test_every_eval_ever_samples_are_those_of_the_judged_metric(tmp_path):
    results = [result("quiz", 0, "d", n=2, metric_id=m) | {"evaluation_result_id": m} for m in ("f1", "acc")]
    results[1]["score_details"]["score"] = 0.5
    write(tmp_path / "1.json", {"model_info": {"id": "org/a"}, "evaluation_results": results})
    rows = [
        {"model_id": "org/a", "evaluation_name": "quiz", "evaluation_result_id": metric, "sample_id": item}
        | {"sample_hash": f"h{item}", "evaluation": {"score": score}}
        for metric, item, score in (("f1", 0, 0), ("f1", 1, 0), ("acc", 0, 1), ("acc", 1, 0))
    ]
    (tmp_path / "1_samples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert figures(tmp_path) == {"quiz": (2, {"org/a": 0.5})}
    [raw] = parsed(tmp_path / "1_samples.jsonl")
    assert (raw.values.tolist(), raw.hashes, raw.models[0].reported) == ([[1, 0]], ["h0", "h1"], 0.5)


_DOCUMENTS = [
    [stat("exact_match", 0.5), stat("num_instances", 4)],
    [{"instance_id": "id0", "train_trial_index": 0, "stats": [stat("exact_match", 1)]}],
    [helm_table("All", {"a": 0.1})],
    {
        "config_general": {"max_samples": 2},
        "results": {"q|0": {"em": 1}},
        "config_tasks": {"q": {"metric": [{}]}},
    },
    mteb_task("T", test={"en": 0.5}),
    {"total_instances": 2, "resolved_instances": 1, "resolved_ids": ["a"], "submitted_ids": ["a", "b"]},
    {"eval": {"T/0": [{"base_status": "pass"}], "T/1": {"base": [["success", []]], "plus": []}}},
    {"model_info": {"id": "a"}, "evaluation_results": [result("q", 0.5, "q", n=4)]},
    {"model_id": "a", "evaluation_name": "q", "sample_id": 1, "evaluation": {"score": 1}},
]


def _with_one_odd_value(data, value):
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 4)) == 4:
        return data.draw(st.sampled_from([None, -1, 7, 10**400, float("nan"), "x", [], [[]], {}, {"a": {}}]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = _with_one_odd_value(data, value[key])
    return changed


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_an_odd_value_is_read_or_refused_by_the_file_s_name(data):
    document = _with_one_odd_value(data, data.draw(st.sampled_from(_DOCUMENTS)))
    file = InputFile("odd.json", Path("nowhere/odd.json"), json.dumps(document).encode())
    try:
        labels = [each.label for each in readers.parse(file, options())]
    except InputError as error:
        labels = [str(error)]
    assert all(label.startswith("odd.json") for label in labels)


@pytest.mark.parametrize(
    ("folder", "benchmarks", "name", "n", "scores"),
    [
        ("helm/mmlu_llama3", 2, "mmlu:anatomy", 19, [0.3684, 0.5789, 0.5789, 0.6316, 0.6842]),
        ("helm/narrative_qa", 1, "narrative_qa", 4, [0.1742]),
        ("lighteval/open_rs", 5, "minerva", 272, [0.2684, 0.2904, 0.3051]),
        ("lighteval/dummy_details", 2, "squad_v2", 2, [0]),
        ("mteb/v2", 4, "LLMSTS17", None, [0.8313, 0.8895, 0.9338, 0.9396]),
        ("swe_bench/run_reports", 1, "SWE-bench (500 instances)", 25, [0.12, 0.24]),
        ("every_eval_ever", 1, "Global MMLU Lite", None, [0.6114, 0.8078, 0.8385, 0.8798, 0.9058, 0.943]),
    ],
)
def test_published_outputs(real_data, folder, benchmarks, name, n, scores):
    found = figures(real_data / "scores/harnesses" / folder)
    assert (len(found), found[name][0], sorted(found[name][1].values())) == (benchmarks, n, scores)
