"""Studies that outgrow one machine. Each prints its figures beside their targets; use a quiet machine.

python benchmarks/cluster.py workers   two one-core Dask workers against one, on 127.0.0.1. Needs MNIST, Linux
python benchmarks/cluster.py stages    a study of 10,000 stages: planning, finding all done, the report
python benchmarks/cluster.py weights   what the checksums of large weights cost, at first and afterwards
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from cluster_kit import Cluster
from study_kit import TOPRUNG, outcome, plan_job, small_study, write_bars, write_study

from toprung.datasets.cache import resized
from toprung.datasets.locate import open_dataset
from toprung.execution.update import prepare_store, scoring_nodes
from toprung.store.evaluations import all_evaluations
from toprung.store.plan import finished_records
from toprung.store.record import Epoch, Normalisation, Outcome, Record
from toprung.store.stages import PREDICTIONS, WEIGHTS, Predictions, forget_stamps, new_attempt, publish
from toprung.study.results import collect
from toprung.training.device import environment, processor_name


@contextmanager
def timed(what, target=""):
    wall, processor = time.perf_counter(), sum(os.times()[:4])
    yield
    wall, processor = time.perf_counter() - wall, sum(os.times()[:4]) - processor
    goal = f"; target {target}" if target else ""
    print(f"{what}: {wall:.2f} s ({processor:.2f} s of processor){goal}", flush=True)


def workers(folder, options):
    """The whole command is timed: its start, the workers' check, the training and the report."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    recipe = {"epochs": options.epochs, "patience": 0, "precision": "fp32", "train_size": options.images}
    study = {"datasets": ["mnist"], "models": ["simplecnn"], "regimes": ["direct"], "seeds": [0, 1, 2, 3]}
    file = write_study(folder / "study.toml", study | {"recipe": recipe})
    resized(open_dataset("mnist").data, 32)  # so that no turn pays for filling the cache
    ratios, outcomes = [], []
    for turn in range(options.repeats):
        seconds, busy = {}, {}
        for count in (2, 1) if turn % 2 else (1, 2):
            out = folder / f"out-{turn}-{count}"
            with Cluster(folder / "cluster") as cluster:
                for core in cores[:count]:
                    shared = {"TOPRUNG_CACHE": os.environ["TOPRUNG_CACHE"]}
                    cluster.add_worker(f"core-{core}", env=shared, before=["taskset", "-c", str(core)])
                start = time.perf_counter()
                command = [*TOPRUNG, "run", file, "--out", out, "--cluster", cluster.address]
                subprocess.run(command, check=True, capture_output=True)
                seconds[count] = time.perf_counter() - start
            outcomes.append(outcome(results := collect(out)))
            epochs = [epoch for record in results.records.values() for epoch in record.epochs]
            busy[count] = sum(epoch.train_seconds + epoch.val_seconds for epoch in epochs)
            print(
                f"{count} worker(s): {seconds[count]:.1f} s; the epochs sum to {busy[count]:.1f} s",
                flush=True,
            )
        # Cores that share a cache or a host slow each other, whatever hands them the work.
        print(f"Side by side, the epochs themselves allow at most {2 * busy[1] / busy[2]:.2f}", flush=True)
        ratios.append(seconds[1] / seconds[2])
    assert all(each == outcomes[0] for each in outcomes)
    print(
        f"Two workers are {median(ratios):.2f} times as fast as one ({min(ratios):.2f} to {max(ratios):.2f} "
        f"in {len(ratios)} turns), with the same weights; target 1.7"
    )


def fabricate(job, weights, epochs=30):
    """Publish made-up stages, as training 10,000 would take days. All but their weights are of full size."""
    random, used = np.random.RandomState(0), environment("cpu", 1, "fp32")
    skill = {model: random.uniform(0.7, 0.9) for model in job.plan.models}

    def predictions(info, accuracy):
        labels = np.arange(info.test_items) % len(info.classes)
        wrong = random.rand(len(labels)) > accuracy
        guesses = (labels + wrong * random.randint(1, len(info.classes), len(labels))) % len(info.classes)
        return Predictions(labels, guesses, random.exponential(0.3, len(labels)).astype(np.float32))

    records = {}
    for stage, planned in job.plan.stages.items():
        level = skill[planned.spec.model] + 0.002 * planned.spec.settings.depth + random.normal(0, 0.005)
        test = predictions(job.plan.dataset(planned.datasets[-1]), level)
        scores = level * (1 - 0.3 * 0.8 ** np.arange(epochs)) + random.normal(0, 0.003, epochs)
        log = [
            Epoch(
                **dict.fromkeys(["train_accuracy", "val_accuracy", "train_score", "val_score"], score),
                **dict.fromkeys(["train_loss", "val_loss"], 2 * (1 - score)),
                train_seconds=level**8 * random.uniform(20, 22),
                val_seconds=random.rand(),
                learning_rate=0.001,
                steps=10,
            )
            for score in scores.tolist()
        ]
        result = Outcome(
            normalisation=Normalisation(mean=(0.5,), std=(0.25,)),
            test_accuracy=test.score("accuracy"),
            test_balanced_accuracy=test.score("balanced_accuracy"),
            test_loss=test.loss("accuracy"),
            test_items=len(test.labels),
        )
        parent = records.get(planned.spec.init_from)
        record = Record(
            spec=planned.spec,
            environment=used,
            epochs=log,
            best_epoch=int(scores.argmax()) + 1,
            outcomes=[result] * len(planned.datasets),
            started_from=parent and parent.files[WEIGHTS],
        )
        with mock.patch("os.fsync"):
            publish(
                job.store,
                new_attempt(job.store, stage),
                record,
                {WEIGHTS: weights, PREDICTIONS: test.to_bytes()},
            )
        records |= finished_records(job.store, job.plan, [stage])[0]
    (job.store / "evaluations").mkdir()
    by_fingerprint = {info.fingerprint: info for info in job.plan.datasets}
    for evaluation in dict.fromkeys(all_evaluations(job.plan)):
        content = predictions(by_fingerprint[evaluation.fingerprint], 0.4).to_bytes()
        evaluation.file(job.store, records).write_bytes(content)


def stages(folder, options):
    """Five regimes on three datasets make 11 stages for each model and seed."""
    code = "".join(
        f"def net{number}(num_classes): return net({8 + number}, num_classes)\n"
        for number in range(options.models)
    )
    (folder / "nets.py").write_text(
        "from torch import nn\n"
        "def net(width, classes):\n"
        f"    return nn.Sequential(nn.Flatten(), nn.Linear(3072, width), nn.Linear(width, classes))\n{code}",
        encoding="utf-8",
    )
    models = ["mlp", "lenet5", "lenet5-tanh", "simplecnn", "resnet18", "resnet18-cifar", "vit-tiny"]
    models += [f"nets.py:net{number}" for number in range(options.models - len(models))]
    datasets = [
        write_bars(folder / f"{name}.npz", classes=10, train=200, test=options.items, seed=seed, size=32)
        for seed, name in enumerate(["easy", "middle", "hard"])
    ]
    study = small_study(
        datasets,
        models=models[: options.models],
        regimes=["direct", "curriculum", "reverse", "matched", "mixed"],
        seeds=list(range(-(-options.stages // (11 * options.models)))),
        recipe={"epochs": 30, "image_size": 32},
    )
    file, out = write_study(folder / "large.toml", study), folder / "out"
    with timed("Planning", "10 s"):
        job = plan_job(file, out)
    print(f"{len(job.plan.stages):,} stages: {options.models} models and {len(job.plan.seeds)} seeds")
    if not job.store.exists():
        fabricate(job, bytes(1000))
        time.sleep(4)  # a stage that has only just been written is checked every time
    forget_stamps(job.store)
    for when in ("in a store that was copied from elsewhere", "after the run that trained or checked them"):
        with timed(f"Finding that all are done, {when}", "10 s"):
            assert len(finished := prepare_store(job)) == len(job.plan.stages)
            assert not scoring_nodes(job, finished)
    with timed("The whole of `toprung run --dry-run`"):
        subprocess.run([*TOPRUNG, "run", file, "--out", out, "--dry-run"], check=True, capture_output=True)
    with timed("The whole of `toprung run`, with all statistics and the report"):
        done = subprocess.run([*TOPRUNG, "run", file, "--out", out], check=True, capture_output=True)
    assert json.loads((out / "results.json").read_bytes())["stages_trained"] == 0
    print(f"It prints {len(done.stdout.splitlines())} lines.")
    sizes = {name: (out / name).stat().st_size / 1e6 for name in ("report.html", "results.json", "plan.json")}
    print(
        ", ".join(f"{name} {size:.1f} MB" for name, size in sizes.items()) + "; target 20 MB for the report"
    )


def weights(folder, options):
    count, size = 40, 45_000_000  # ResNet-18's
    study = small_study([write_bars(folder / "bars.npz")], regimes=["direct"], seeds=list(range(count)))
    job = plan_job(study, folder / "out")
    fabricate(job, os.urandom(size))
    time.sleep(4)  # a stage that has only just been written is checked every time
    for when in ("first", "second"):
        with timed(f"{count} stages of {size / 1e6:.0f} MB, in the page cache, checked for the {when} time"):
            assert len(prepare_store(job)) == count


def main():
    benchmarks = {function.__name__: function for function in (workers, stages, weights)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--repeats", type=int, default=1, help="workers: turns")
    parser.add_argument("--epochs", type=int, default=3, help="workers: of each of the four stages")
    parser.add_argument("--images", type=int, default=30_000, help="workers: of MNIST's training split")
    parser.add_argument("--stages", type=int, default=10_000, help="stages: at least so many")
    parser.add_argument("--models", type=int, default=10, help="stages: the seeds make up the rest")
    parser.add_argument("--items", type=int, default=1000, help="stages: test images of each dataset")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it there")
    options = parser.parse_args()
    print(processor_name())
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["TOPRUNG_CACHE"] = str(folder / "cache")
        benchmarks[options.benchmark](folder, options)


if __name__ == "__main__":
    main()
