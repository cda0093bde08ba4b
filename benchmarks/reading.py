"""Time `toprung saturation` on a folder of 2,000 harness files, beside plain `json.loads` of the same files.

    python benchmarks/reading.py [--models 20] [--items 200] [--repeats 3] [--keep FOLDER]

Each model has 100 files, of lm-evaluation-harness, Inspect, MTEB and HELM. Both are timed as whole processes,
in turn. The target is 10 s. It fails unless every score that is read equals the one that was written.
"""

import argparse
import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from saturation import TOPRUNG, measure

STAMP = "2025-03-04T10-00-00.000000"
PLAIN = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.json*"):
    text = path.read_text()
    for document in text.splitlines() if path.suffix == ".jsonl" else [text]:
        json.loads(document)
"""


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    is_lines = path.suffix == ".jsonl"
    path.write_text("\n".join(map(json.dumps, document)) if is_lines else json.dumps(document, indent=2))


def question(task, item):
    return f"Question {item} of {task}. " + "Some words that stand for its text. " * 8


def write_lm_eval(folder, model, tasks):
    for task, right in tasks.items():
        records = [
            {
                "doc_id": item,
                "doc": {"question": question(task, item), "choices": list("ABCD")},
                "target": "0",
                "arguments": {"gen_args_0": {"arg_0": question(task, item), "arg_1": " A"}},
                "resps": [[["-1.5", "False"]]] * 4,
                "filtered_resps": [["-1.5", "False"]] * 4,
                "filter": "none",
                "metrics": ["acc"],
                "doc_hash": hashlib.sha256(question(task, item).encode()).hexdigest(),
                "acc": score,
            }
            for item, score in enumerate(right)
        ]
        save(folder / f"samples_{task}_{STAMP}.jsonl", records)
    results = {
        "results": {task: {"alias": task, "acc,none": np.mean(right)} for task, right in tasks.items()},
        "versions": dict.fromkeys(tasks, 1.0),
        "n-shot": dict.fromkeys(tasks, 0),
        "n-samples": {task: {"original": len(each), "effective": len(each)} for task, each in tasks.items()},
        "config": {"model": "hf", "model_args": f"pretrained={model}"},
    }
    save(folder / f"results_{STAMP}.json", results)


def write_inspect(folder, model, tasks):
    for task, right in tasks.items():
        metrics = {"accuracy": {"name": "accuracy", "value": np.mean(right)}}
        log = {
            "version": 2,
            "status": "success",
            "eval": {"task": task, "model": model, "dataset": {"samples": len(right)}, "config": {}},
            "results": {
                "completed_samples": len(right),
                "scores": [{"name": "choice", "scorer": "choice", "metrics": metrics}],
            },
            "samples": [
                {
                    "id": item,
                    "epoch": 1,
                    "input": question(task, item),
                    "target": "A",
                    "scores": {"choice": {"value": "C" if score else "I"}},
                }
                for item, score in enumerate(right)
            ],
        }
        save(folder / f"{task}.json", log)


def write_mteb(folder, model, tasks):
    save(
        folder / "main/model_meta.json",
        {"name": model, "revision": "main", "n_parameters": 1, "embed_dim": 8},
    )
    for task, right in tasks.items():
        scores = {"test": [{"main_score": np.mean(right), "hf_subset": "default", "languages": ["eng-Latn"]}]}
        result = {"dataset_revision": "1", "mteb_version": "1.28.0", "task_name": task, "scores": scores}
        save(folder / f"main/{task}.json", result)


def write_helm(folder, model, tasks):
    def stats(mean):
        return [{"name": {"name": "exact_match", "split": "test"}, "count": 1, "sum": mean, "mean": mean}]

    for task, right in tasks.items():
        name = f"{task}:model={model}"
        spec = {
            "name": name,
            "scenario_spec": {"class_name": "Quiz", "args": {}},
            "adapter_spec": {"method": "multiple_choice_joint", "model": model},
            "groups": [task],
        }
        instances = [
            {"instance_id": f"id{item}", "train_trial_index": 0, "stats": stats(score)}
            for item, score in enumerate(right)
        ]
        run = folder / name.replace(":", ",")
        save(run / "run_spec.json", spec)
        save(run / "stats.json", stats(np.mean(right)))
        save(run / "per_instance_stats.json", instances)


# With each harness's side files, these numbers of tasks make 100 files.
WRITERS = {
    "lmeval": (write_lm_eval, 29),
    "inspect": (write_inspect, 20),
    "mteb": (write_mteb, 19),
    "helm": (write_helm, 10),
}


def write_folder(folder, models, items):
    """Write the files. Returns each (benchmark, model)'s score."""
    rng, written = np.random.default_rng(0), {}
    for number, skill in enumerate(np.linspace(0.4, 0.9, models)):
        model = f"model-{number}"
        for harness, (write, count) in WRITERS.items():
            tasks = {f"{harness}{at}": (1.0 * (rng.random(items) < skill)).tolist() for at in range(count)}
            write(folder / harness / model, model, tasks)
            written |= {(task, model): round(float(np.mean(right)), 6) for task, right in tasks.items()}
    return written


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", type=int, default=20)
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="write the files here, and leave them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        written = write_folder(folder, args.models, args.items)
        sizes = [path.stat().st_size for path in folder.rglob("*.json*")]
        commands = [*TOPRUNG, folder, "--json"], [sys.executable, "-c", PLAIN, folder]
        ours, plain = zip(*([measure(each) for each in commands] for _ in range(args.repeats)), strict=True)
    found = {
        (benchmark["name"], row["model"]): round(row["score"], 6)
        for benchmark in json.loads(ours[0][2])["benchmarks"]
        for row in benchmark["ranking"]
    }
    if found != written:
        sys.exit(f"Not read as written: {sorted(found.items() ^ written.items())[:5]}")
    print(f"{len(sizes):,} files, {sum(sizes) / 1e6:,.0f} MB, {len(written):,} totals read as written\n")
    print("| | Seconds | Processor seconds | Peak MB |\n|---|---|---|---|")
    busy = [min(run[3] for run in runs) for runs in (ours, plain)]
    for name, runs, seconds in zip(("toprung saturation", "json.loads"), (ours, plain), busy, strict=True):
        print(f"| {name} | {min(run[0] for run in runs):.2f} | {seconds:.2f} | {runs[0][1]:,.0f} |")
    print(f"\nRatio of processor time: {busy[0] / busy[1]:.1f}")


if __name__ == "__main__":
    main()
