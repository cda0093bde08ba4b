"""JSON is read where its shape is plain or flags name its fields, and is otherwise refused helpfully."""

import json
import re
import shlex
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung import InputError, saturation

BOTH = {"quiz": {"a": 0.9, "b": 0.8}, "exam": {"a": 0.5, "b": 0.6}}
ROWS = [{"model": "a", "quiz": 0.9, "exam": 0.5}, {"model": "b", "quiz": 0.8, "exam": 0.6}]


def read(*inputs, **keywords):
    found = saturation(*inputs, **keywords).benchmarks
    return {each.name: {row.model: round(row.score, 6) for row in each.ranking} for each in found}


def lines(*records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    "document",
    [
        ROWS,
        lines(*ROWS),
        {"version": 2, "leaderboard": ROWS},
        {"a": {"quiz": 0.9, "exam": 0.5}, "b": {"quiz": 0.8, "exam": 0.6}},
        {"date": "2024", "results": {"a": {"quiz": 90, "exam": 50}, "b": {"quiz": 80, "exam": 60}}},
        {name: [{"model": m, "acc": score} for m, score in row.items()] for name, row in BOTH.items()},
        {m: [{"task": name, "acc": row[m]} for name, row in BOTH.items()] for m in "ab"},
        [row | {"config": {"top_p": 0.95}} for row in ROWS],
        [{"name": row["model"], "metrics": {name: row[name] for name in BOTH}} for row in ROWS],
        {"name": "Board", "results": {row["model"]: {name: row[name] for name in BOTH} for row in ROWS}},
        {row["model"]: {"n": 100, **{name: row[name] for name in BOTH}} for row in ROWS},
        pd.DataFrame(ROWS).to_dict("list"),
        *(pd.DataFrame(ROWS).to_json(orient=each) for each in ("columns", "split", "index", "table")),
    ],
)
def test_plain_shapes_need_no_flags(write, document):
    assert read(write(document, "board.json")) == BOTH


@pytest.mark.parametrize(
    "report",
    [
        lambda m, s: {"eval_accuracy": s, "eval_loss": 0.3, "eval_runtime": 12.5, "epoch": 3.0},
        lambda m, s: {"model": m, "seed": 1, "results": {"gsm8k": s}},
        lambda m, s: {"model": m, "results": [{"task": "quiz", "accuracy": s}]},
        lambda m, s: {"gsm8k": {"accuracy": s}},
        lambda m, s: {"dataset": "quiz", "accuracy": s},
    ],
)
def test_a_file_for_each_model(write, tmp_path, report):
    write(report("a", 0.9), "a.json")
    write(report("b", 0.8), "b.json")
    assert list(read(tmp_path).values()) == [{"a": 0.9, "b": 0.8}]


NOT_RESULTS = {
    "config": {"model_type": "bert", "hidden_size": 768, "num_layers": 12, "dropout": 0.1},
    "numbers": {"lr": 0.1, "batch_size": 32, "epochs": 10, "momentum": 0.9},
    "sampling": {"model": "a", "temperature": 0.7, "top_p": 0.9},
    "bounds": {"name": "quiz", "min_score": 0, "max_score": 1},
    "switches": {"do_lower_case": True, "use_fast": True, "add_prefix": False},
    "classes": {"cat": 0, "dog": 1, "bird": 2},
    "sizes": {"train": 50_000, "test": 10_000},
    "folds": {"fold_0": 0.8, "fold_1": 0.82},
    "tasks": {"narrativeqa": 23.6, "qasper": 43.3, "hotpotqa": 51.6},
    "listing": {name: {"status": "done", "completed_samples": 40} for name in ("x.json", "y.json")},
    "schedule": {"tasks": [{"model": name, "sequence": at} for at, name in enumerate("ab")]},
    "curves": {"loss": [0.9, 0.5], "accuracy": [0.6, 0.8]},
    "fits": {name: {"ceiling": 86.4, "steepness": 0.25, "r_squared": -0.5} for name in ("v1_x", "v1_y")},
    "state": {"epoch": 2.0, "log_history": [{"step": at, "eval_accuracy": at / 9} for at in (4, 8)]},
    "timings": {"benchmarks": [{"name": name, "stats": {"ops": 55.0}} for name in "xy"]},
    "statistics": [{"metric": {"name": "exact_match", "split": "test"}, "count": 1, "mean": 0.5}],
    "instances": [{"instance_id": "id1", "trial_index": 0, "measures": [{"mean": 1.0}]}],
    "events": lines({"spec": {"seed": 20}}, {"sample_id": "s1", "data": {"sampled": "x"}}),
}


@pytest.mark.parametrize("name", NOT_RESULTS)
def test_other_json_is_refused_alone_and_named_in_a_folder(write, tmp_path, name):
    path = write(NOT_RESULTS[name], f"{name}.json")
    with pytest.raises(InputError, match=r"Its fields: .*--score"):
        saturation(path)
    write(ROWS, "board.json")
    assert read(tmp_path) == BOTH
    assert path.name in "".join(saturation(tmp_path).warnings)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"humaneval": {"pass@1": 0.3}, "config": {"model": "a", "top_p": 0.95}}, [{"a": 0.3}]),
        ({"train": {"accuracy": 0.99}, "test": {"accuracy": 0.8}}, [{"report": 0.8}]),
        ({"0": {"recall": 0.5}, "accuracy": 0.7, "macro avg": {"recall": 0.6}}, [{"report": 0.7}]),
        (
            {
                "task_name": "x",
                "time": 0.1,
                "by_split": {"dev": [{"main_score": 0.9}], "test": [{"main_score": 0.8}]},
            },
            [{"report": 0.8}],
        ),
        (
            {"runs": [{"setup": {"model": m}, "test": {"acc": s}} for m, s in BOTH["quiz"].items()]},
            [BOTH["quiz"]],
        ),
        (
            {"setup": {"model": "a"}, "by_task": {"quiz": {"acc": 0.9}, "exam": {"acc": 0.5}}},
            [{"a": 0.9}, {"a": 0.5}],
        ),
        (
            {
                "runs": [
                    {"llm": m, "cases": [{"id": at, "passed": at < k} for at in range(4)]}
                    for m, k in (("a", 3), ("b", 1))
                ]
            },
            [{"a": 0.75, "b": 0.25}],
        ),
        ({f"q{at}": {"correct": at > 0} for at in range(4)}, [{"report": 0.75}]),
        (lines({"spec": {"seed": 20}}, {"final_report": {"accuracy": 0.7}}), [{"report": 0.7}]),
    ],
)
def test_the_flags_that_a_refusal_suggests_read_the_file(write, cli, document, expected):
    path = write(document, "report.json")
    with pytest.raises(InputError, match="is the score, give") as refused:
        saturation(path)
    flags = shlex.split(re.search("`(.*)`", str(refused.value))[1])
    found = json.loads(cli("saturation", path, *flags, "--json")[1])["benchmarks"]
    scores = [{row["model"]: row["score"] for row in each["ranking"]} for each in found]
    assert sorted(scores, key=str) == sorted(expected, key=str)


def test_flags_reach_keys_with_dots_and_keys_that_name_models(write):
    path = write(
        {"all": {m: {"map@0.5": s, "config": {}} for m, s in BOTH["quiz"].items()}, "v": 1}, "x.json"
    )
    assert list(read(path, model="all.*", score="all.*.map@0.5").values()) == [BOTH["quiz"]]
    assert read(write({"dropout": 0.9, "decay": 0.8}, "y.json"), model="*") == {
        "y": {"dropout": 0.9, "decay": 0.8}
    }


def test_a_benchmark_named_beside_its_models_scores(write):
    path = write({"benchmark": "quiz", "n": 500, "scores": BOTH["quiz"]}, "x.json")
    assert (read(path), saturation(path)[0].items) == ({"quiz": BOTH["quiz"]}, 500)


def test_values_that_no_flag_tells_apart_are_refused(write):
    path = write(NOT_RESULTS["state"], "state.json")
    with pytest.raises(InputError, match="has 2 values"):
        saturation(path, score="log_history.eval_accuracy")


def test_bfcl_takes_the_total_and_not_the_failures(write, tmp_path):
    name = "non_live/BFCL_v4_simple_score.json"
    write(lines({"accuracy": 1.0, "correct_count": 4, "total_count": 4}), f"a/{name}")
    failure = {"id": "simple_1", "model_name": "b", "valid": False}
    write(lines({"accuracy": 0.75, "correct_count": 3, "total_count": 4}, failure), f"b/{name}")
    assert (read(tmp_path), saturation(tmp_path)[0].items) == ({"simple": {"a": 1, "b": 0.75}}, 4)


@pytest.mark.parametrize("wrap", [lambda r: {"results": r}, lambda r: {"results": {"results": r}}])
def test_promptfoo_has_a_model_for_each_provider_and_prompt(write, wrap):
    results = [
        {"provider": {"id": "p"}, "prompt": {"label": label}, "vars": {"x": at}, "success": at < passed}
        for label, passed in (("terse", 3), ("Say {{x}}", 1))
        for at in range(4)
    ]
    assert read(write(wrap(results), "out.json")) == {"out": {"p, terse": 0.75, "p, prompt 2": 0.25}}


def test_alpaca_eval_gives_win_rates(write, tmp_path):
    for model, preferences in {"a": [2, 1.5, 2, 1.9], "b": [1, 0, 1.1, 2]}.items():
        shared = {"output_1": "x", "output_2": "y", "generator_1": "ref", "generator_2": model}
        records = [
            shared | {"instruction": f"do {at}", "dataset": f"part {at % 2}", "preference": preference}
            for at, preference in enumerate(preferences)
        ]
        write(records, f"{model}/annotations.json")
    assert read(tmp_path) == {"wins over ref": {"a": 3.4 / 4, "b": 1.6 / 4}}


def test_papers_with_code_takes_the_first_metric(write):
    rows = [{"model_name": m, "metrics": {"Error": e, "F1": "50"}} for m, e in (("a", "10"), ("b", "20%"))]
    dataset = {"dataset": "quiz", "sota": {"metrics": ["Error", "F1"], "rows": rows}}
    path = write(
        [{"task": "x", "datasets": [], "subtasks": [{"task": "y", "datasets": [dataset]}]}], "x.json"
    )
    assert read(path) == {"quiz": BOTH["quiz"]}
    assert read(path, score="F1") == {"quiz": {"a": 0.5, "b": 0.5}}


def test_published_files(real_data):
    folder = real_data / "scores" / "harnesses"
    assert read(folder / "bfcl") == {
        "simple_python": {"claude-sonnet-4-5-20250929-FC": 0.98, "DeepSeek-V3.1-Terminus-FC": 0.6025}
    }
    assert list(read(folder / "promptfoo" / "v2")["output"].values()) == [0.5] * 8
    assert list(read(folder / "promptfoo" / "v3")["output"].values()) == [1, 1]
    snli = read(folder / "papers_with_code")["SNLI"]
    assert (len(snli), snli["MT-DNN"], list(snli.values())[:3]) == (64, 0.911, [0.911, 0.901, 0.899])
    with pytest.raises(InputError, match="steepness"):
        saturation(real_data / "scores" / "bdi" / "saturation_fits.json")


KEYS = st.sampled_from(["model", "id", "task", "results", "config", "accuracy", "a", "b", "a.b", "*", ""])
DOCUMENTS = st.recursive(
    st.sampled_from([None, True, 0, 1, 0.5, 70, -3, "x", "0.5", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(DOCUMENTS, st.sampled_from([{}, {}, {"score": "a.b"}, {"score": "*.accuracy", "model": "*"}]))
def test_any_document_gives_scores_or_an_input_error(tmp_path_factory, document, flags):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(document), encoding="utf-8")
    with suppress(InputError):
        assert all(each.ranking for each in saturation(path, **flags).benchmarks)
