"""Time and memory of `toprung compare`, as whole processes. Prints the tables of docs/compare.md.

    python benchmarks/compare.py [--data DATA] [--errorbars PATH] [--repeats 3]

With PATH (the `errorbars` command, installed in a virtualenv of its own), that tool runs on the same files,
and its answers are printed beside ours. DATA is the folder that holds scores/cifar10_1.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from saturation import measure, parse_flags, report

TOPRUNG = [sys.executable, "-m", "toprung", "compare"]


def table(right, repeat=None):
    """A long table of a (models, repeats, items) array. `repeat` heads the column of the second axis."""
    models, repeats, items = np.indices(right.shape, dtype=np.int32).reshape(3, -1)
    names = ["old", "new", *(f"model-{at}" for at in range(2, len(right)))]
    columns = {"model": pd.Categorical.from_codes(models, names), "question_id": items}
    return pd.DataFrame(columns | ({repeat: repeats} if repeat else {}) | {"score": right.ravel().view("i1")})


def simulate(rng, shape, luck=0.0):
    """Right or wrong, for equal models. `luck` is added to the log odds."""
    return rng.logistic(size=shape) < rng.normal(1, 1, shape[-1]) + luck


def cases(rng, data):
    """The name, the table, our flags and errorbars' flags of each race."""
    if data:
        labels = np.load(data / "scores/label_errors/cifar10_test_set_original_labels.npy")
        folder = data / "scores/cifar10_1/original_predictions"
        files = [folder / f"resnet_basic_{depth}_predictions.json" for depth in (32, 110)]
        right = np.array([[json.loads(file.read_bytes())] for file in files]) == labels
        yield "Two ResNets on CIFAR-10", table(right), [], []
    passages = table(simulate(rng, (2, 1, 2000), rng.normal(0, 1, (2, 1, 100)).repeat(20, axis=2)))
    passages["passage"] = passages["question_id"] // 20
    yield "100 passages of 20 questions", passages, ["--cluster-by", "passage"], ["--cluster-col", "passage"]
    seeds = table(simulate(rng, (2, 5, 10_000), rng.normal(0, 0.2, (2, 5, 1))), "seed")
    yield "Equal arms, 5 seeds x 10,000 items", seeds, [], ["--sample-col", "seed"]
    yield (
        "10 samples x 50,000 items",
        table(simulate(rng, (2, 10, 50_000)), "sample"),
        [],
        ["--sample-col", "sample"],
    )
    yield "50,000 items", table(simulate(rng, (2, 1, 50_000))), [], []


def answer(difference, low, high, p):
    return f"{100 * difference:+.2f} ({100 * low:+.2f} to {100 * high:+.2f}), p = {p:.2g}"


def race(path, given, rng):
    print("\n| Case | toprung | errorbars | Seconds (CPU) | errorbars' | Speed, by CPU |")
    print("|---|---|---|--:|--:|--:|")
    for name, frame, our_flags, their_flags in cases(rng, given.data):
        frame.to_csv(path, index=False)
        ours = measure([*TOPRUNG, path, *our_flags, "--json"], given.repeats)
        command = [given.errorbars, "compare", path, "--model-a", "new", "--model-b", "old", *their_flags]
        theirs = measure([*command, "--json"], given.repeats)
        (row,), other = json.loads(ours[2])["comparisons"], json.loads(theirs[2])
        end = "_clustered" if other.get("p_value_clustered") is not None else ""
        cells = [
            answer(row["difference"], row["low"], row["high"], row["p"]),
            answer(other["mean_diff"], *(other[key + end] for key in ("ci_low", "ci_high", "p_value"))),
            *(f"{each[0]:.2f} ({each[3]:.2f})" for each in (ours, theirs)),
            f"{theirs[3] / ours[3]:.1f}x",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    given, rng = parse_flags(__doc__), np.random.default_rng(0)
    print("| Ten million rows of Parquet | Seconds | CPU seconds | Peak MB | |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "results.parquet")
        for shape in [(2, 5, 1_000_000), (20, 5, 100_000), (200, 1, 50_000), (2, 1, 5_000_000)]:
            table(simulate(rng, shape), "seed" if shape[1] > 1 else None).to_parquet(path)
            case = "{} models x {} seeds x {:,} items".format(*shape).replace(" x 1 seeds", "")
            report(case, measure([*TOPRUNG, path, "--json"]))
        if given.errorbars:
            race(path.with_suffix(".csv"), given, np.random.default_rng(0))


if __name__ == "__main__":
    main()
