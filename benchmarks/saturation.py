"""Time and memory of `toprung saturation`, as whole processes. Prints the table of docs/saturation.md.

    python benchmarks/saturation.py [--data DATA] [--errorbars PATH] [--repeats 3]

With DATA (the folder that holds scores/cifar10_1) and PATH (the `errorbars` command, installed in a
virtualenv of its own), it also races that tool and lists the pairs on which the two disagree.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import psutil

from toprung.stats.paired import holm, pair_p_values

TOPRUNG = [sys.executable, "-m", "toprung", "saturation"]
ONE_CORE = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def measure(command, repeats=1, expect=0):
    """The least seconds, most megabytes, what was printed, and the least seconds of processor time."""
    seconds, busy, peak = [], [], 0
    for _ in range(repeats):
        with tempfile.TemporaryFile() as out:
            start, before = time.perf_counter(), sum(os.times()[2:4])
            process = psutil.Popen(
                list(map(str, command)), stdout=out, stderr=subprocess.DEVNULL, env=ONE_CORE
            )
            while process.poll() is None:
                try:
                    peak = max(peak, process.memory_info().rss)
                except psutil.Error:
                    break
                time.sleep(0.005)
            if process.wait() != expect:
                sys.exit(f"{command} exited with {process.returncode}")
            seconds.append(time.perf_counter() - start)
            busy.append(sum(os.times()[2:4]) - before)
            out.seek(0)
            printed = out.read()
    return min(seconds), peak / 1e6, printed, min(busy)


def report(case, measured, remark=""):
    print(f"| {case} | {measured[0]:.2f} | {measured[3]:.2f} | {measured[1]:,.0f} | {remark} |", flush=True)


def write_leaderboard(path, rng):
    lines = ["model,date,params," + ",".join(f"task {letter}" for letter in "abcdef")]
    for row, day in enumerate(np.datetime64("2020-01-01") + rng.integers(0, 1500, 4000)):
        lines.append(f"model-{row},{day},7," + ",".join(map(repr, rng.beta(5, 3, 6).tolist())))
    path.write_text("\n".join(lines), encoding="utf-8")


def responses(models, items, rng):
    hardness = rng.normal(size=items)
    return np.array([rng.logistic(size=items) + ability > hardness for ability in rng.normal(1, 0.5, models)])


def write_wide(path, right):
    cells = np.full((len(right), 2 * right.shape[1]), ord(","), dtype=np.uint8)
    cells[:, 1::2] = right + np.uint8(ord("0"))
    with path.open("wb") as file:
        file.write(("model," + ",".join(f"q{item}" for item in range(right.shape[1])) + "\n").encode())
        file.writelines(b"m%d%s\n" % (row, line.tobytes()) for row, line in enumerate(cells))


def race(folder, scores, errorbars, repeats):
    files = sorted((scores / "cifar10_1" / "original_predictions").glob("*.json"))
    labels = np.load(scores / "label_errors" / "cifar10_test_set_original_labels.npy")
    right = np.array([json.loads(file.read_bytes()) for file in files]) == labels
    names, path = [file.stem.removesuffix("_predictions") for file in files], folder / "cifar10-long.csv"
    rows = (
        f"{name},{item},{int(x)}\n"
        for name, row in zip(names, right, strict=True)
        for item, x in enumerate(row)
    )
    path.write_text("model,question_id,score\n" + "".join(rows), encoding="utf-8")
    ours = measure([*TOPRUNG, path, "--json"], repeats)
    theirs = measure([errorbars, "leaderboard", path, "--json"], repeats)
    report("30 CIFAR-10 models, one long CSV", ours, f"{theirs[0] / ours[0]:.1f} times as fast as errorbars")
    report("The same, `errorbars leaderboard`", theirs)
    pairs = list(map(frozenset, combinations(names, 2)))
    adjusted = dict(zip(pairs, holm(pair_p_values(right)[np.triu_indices(len(names), 1)]), strict=True))
    found = json.loads(ours[2])["benchmarks"][0]["separable_pairs"]
    differ = [
        pair
        for pair in json.loads(theirs[2])["pairwise"]
        if (adjusted[frozenset((pair["model_a"], pair["model_b"]))] <= 0.05) != (pair["p_holm"] <= 0.05)
    ]
    print(f"\ntoprung separates {found} pairs. errorbars disagrees on {len(differ)}.")
    for pair in differ:
        p = adjusted[frozenset((pair["model_a"], pair["model_b"]))]
        print(f"{pair['model_a']} / {pair['model_b']}: adjusted p {p:.4f}, theirs {pair['p_holm']:.4f}")


def parse_flags(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("TOPRUNG_DATA"))
    parser.add_argument("--errorbars")
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def main():
    given, rng = parse_flags(__doc__), np.random.default_rng(0)
    print("| Case | Seconds | CPU seconds | Peak MB | |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_leaderboard(board := folder / "board.csv", rng)
        report(
            "4,000 rows x 6 benchmarks, with dates", measure([*TOPRUNG, board, "--n", 5000], given.repeats)
        )
        report("The same with `--json`", measure([*TOPRUNG, board, "--n", 5000, "--json"], given.repeats))
        right = responses(1000, 50_000, rng)
        for suffix, write in ((".npy", np.save), (".csv", write_wide)):
            write(small := folder / f"small{suffix}", right[:, :5000])
            write(large := folder / f"large{suffix}", right)
            few, many = measure([*TOPRUNG, small, "--json"]), measure([*TOPRUNG, large, "--json"])
            report(f"1,000 models x 5,000 items, {suffix}", few)
            report(f"1,000 models x 50,000 items, {suffix}", many, f"{many[0] / few[0]:.1f} times the time")
        (bomb := folder / "endless.csv.gz").write_bytes(gzip.compress(b"a,0.5\n" * 2**22) * 400)
        report("Refusing a gzip that holds 10 GB", measure([*TOPRUNG, bomb], expect=2))
        if given.data and given.errorbars:
            race(folder, given.data / "scores", given.errorbars, given.repeats)


if __name__ == "__main__":
    main()
