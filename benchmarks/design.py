"""The figures of docs/design.md for `toprung design subset` and `tiers`.

    python benchmarks/design.py power DATA     the subset against three simple choices
    python benchmarks/design.py labels DATA    suspected label errors, against confirmed and planted ones
    python benchmarks/design.py speed          both commands on 1,000 models x 50,000 items

DATA is the folder that holds scores/ and the image datasets. `power` splits, tests and counts with code of
its own: only the choice of items and the estimate come from toprung.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from saturation import measure
from scipy import special, stats

import toprung
from toprung.stats.selection import choose_items, fit_estimator

SHARE = 0.1


def predictions(folder, labels):
    found = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
    return (np.array(found) == np.load(labels)).astype(float)


def cases(scores):
    """Each name's right and wrong answers, and which rows must stay together."""
    cifar = scores / "cifar10_1"
    original = predictions(
        cifar / "original_predictions", scores / "label_errors/cifar10_test_set_original_labels.npy"
    )
    boolq = pd.read_csv(scores / "nlu_test_sets/boolq_irt_all_coded.csv", index_col=0)
    long = pd.read_json(scores / "eval_arena/humaneval.jsonl", lines=True)
    yield "CIFAR-10", original, None
    yield "BoolQ, by checkpoint", boolq.to_numpy(float), None
    yield "BoolQ, by model", boolq.to_numpy(float), pd.factorize(boolq.index.str.rsplit("_", n=1).str[0])[0]
    yield "HumanEval", long.pivot(index="model", columns="example_id", values="pass1").to_numpy(float), None
    for version in ("v4", "v6"):  # the method's constants were set without these
        labels = cifar / f"cifar10.1_{version}_labels.npy"
        yield f"CIFAR-10.1 {version}", predictions(cifar / f"{version}_predictions", labels), None


def leads(answers):
    """For each pair of rows: the sign of the gap, and whether exact McNemar finds it at 0.05."""
    first, second = np.triu_indices(len(answers), 1)
    only = answers @ (1 - answers).T
    wins, losses = only[first, second], only[second, first]
    return np.sign(wins - losses), 2 * stats.binom.cdf(np.minimum(wins, losses), wins + losses, 0.5) <= 0.05


METHODS = {
    "random": lambda answers, size, random: random.permutation(answers.shape[1])[:size],
    "hardest": lambda answers, size, _: np.argsort(answers.mean(axis=0), kind="stable")[:size],
    "highest variance": lambda answers, size, _: np.argsort(-answers.var(axis=0), kind="stable")[:size],
    "covariance": lambda answers, size, _: np.argsort((answers.mean() - answers.mean(axis=1)) @ answers)[
        :size
    ],
    "toprung": lambda answers, size, _: choose_items(answers, size),
}


def trial(method, choosers, judges, random):
    """Kept, reversed, ties separated, and the error of the estimated score, in percent."""
    items = method(choosers, round(SHARE * choosers.shape[1]), random)
    (order, apart), (new_order, new_apart) = leads(judges), leads(judges[:, items])
    weights, intercept = fit_estimator(choosers[:, items], choosers.mean(axis=1))
    error = np.abs(np.clip(judges[:, items] @ weights + intercept, 0, 1) - judges.mean(axis=1)).mean()
    kept, turned = (new_apart & (new_order == order))[apart], new_apart & (new_order * order < 0)
    return 100 * np.array([kept.mean(), turned.mean(), new_apart[~apart].mean(), error])


def power(arguments):
    def row(name, answers, sides):
        cells = []
        for method in METHODS.values():
            random = np.random.default_rng(arguments.first_seed)
            found = np.mean([trial(method, answers[side], answers[~side], random) for side in sides], axis=0)
            cells.append("{:.1f} / {:.1f} / {:.0f} / {:.2f}".format(*found))
        print("|", " | ".join([name, *cells]), "|")

    print("| kept % / reversed % / ties separated % / error in points |", " | ".join(METHODS), "|")
    for name, answers, families in cases(arguments.data / "scores"):
        together = np.arange(len(answers)) if families is None else families
        count, seeds = (
            together.max() + 1,
            range(arguments.first_seed, arguments.first_seed + arguments.splits),
        )
        sides = [
            np.isin(together, np.random.default_rng(seed).permutation(count)[: count // 2]) for seed in seeds
        ]
        row(name, answers, sides)
        if families is None:
            row(
                f"{name}: the weaker half chooses",
                answers,
                [answers.mean(axis=1) < np.median(answers.mean(axis=1))],
            )


def labels(arguments):
    from toprung.datasets.locate import open_dataset

    scores = arguments.data / "scores"
    folder, truth = (
        scores / "cifar10_1/original_predictions",
        scores / "label_errors/cifar10_test_set_original_labels.npy",
    )
    votes = json.loads((scores / "label_errors/cifar10_mturk.json").read_text())
    confirmed = {each["id"] for each in votes if each["mturk"]["given"] < 3}
    graded = {
        "CIFAR-10, predictions": toprung.tiers(folder, labels=truth),
        "CIFAR-10, right or wrong": toprung.tiers(predictions(folder, truth)),
    }
    for name, result in graded.items():
        report_suspects(name, result, confirmed)
    for name in ("mnist", "cifar10"):
        train = open_dataset(name, [arguments.data]).data.splits["train"]
        random = np.random.default_rng(0)
        rows = np.sort(random.permutation(len(train))[:10_000])
        images, noisy, planted = train.images[rows], train.labels[rows], random.permutation(len(rows))[:200]
        noisy[planted] = (noisy[planted] + random.integers(1, 10, len(planted))) % 10
        result = toprung.tiers({name: {"train": (images, noisy), "test": (images[:100], noisy[:100])}})
        report_suspects(f"{name}, 10,000 images, planted", result, set(planted.tolist()))


def report_suspects(name, result, wrong):
    found = {each.item for each in result.suspected_label_errors}
    left = len(wrong & set(result.tiers[-1].items))
    print(
        f"{name}: {len(found)} set apart, with {len(found & wrong)} of the {len(wrong)} errors;",
        f"{left} errors are left in the hardest tier",
    )


def speed(_):
    random = np.random.default_rng(0)
    difficulty, slope = random.normal(-1, 1.5, 50_000), random.lognormal(0, 0.4, 50_000)
    chances = (special.expit(slope * (ability - difficulty)) for ability in random.normal(size=1_000))
    answers = np.array([random.random(len(row)) < row for row in chances], dtype=np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "answers.npy", answers)
        for flags in (["subset", "--size", 5_000], ["tiers", "--tiers", 3], ["tiers", "--tiers", 10]):
            command = [
                sys.executable,
                "-m",
                "toprung",
                "design",
                *flags,
                file,
                "--json",
                "--out",
                Path(folder) / "items.csv",
            ]
            seconds, megabytes, _, busy = measure(command)
            print(
                *flags,
                f"on one thread: {seconds:.1f} s ({busy:.1f} s of processor time), {megabytes:,.0f} MB",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["power", "labels", "speed"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    if given.what != "speed" and given.data is None:
        parser.error(f"{given.what} needs DATA")
    {"power": power, "labels": labels, "speed": speed}[given.what](given)
