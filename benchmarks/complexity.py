"""`toprung complexity` against published values, its budget of time and memory, and its peers.

    python benchmarks/complexity.py [--peers PYTHON]

PYTHON is the interpreter of an environment with scikit-dimension, problexity and spectral-metric.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from toprung.datasets.locate import open_dataset
from toprung.difficulty.measures import class_balance, fisher_ratio
from toprung.difficulty.neighbours import intrinsic_dimension, nearest, spectral_gradient
from toprung.stats.weighted import sample_weights

NAMES = ["mnist", "fashion-mnist", "cifar10"]
POPE_ET_AL = {"mnist": "7, 11, 12, 13", "cifar10": "13, 21, 25, 26"}


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print(flush=True)


def run_command():
    """The command's JSON, and its seconds on the clock, seconds of processor and peak bytes."""
    command = [sys.executable, "-m", "toprung", "complexity", *NAMES, "--json"]
    with tempfile.TemporaryFile() as output:
        start, peak, busy = time.perf_counter(), 0, 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak, busy = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        return json.load(output), seconds, busy, peak


def full_datasets():
    for name in NAMES:
        for saved in open_dataset(name).data.folder.glob("complexity-*.json"):
            saved.unlink()
    document, *first = run_command()
    _, *again = run_command()
    table(
        ["Dataset", "Difficulty", "Neighbour error", "Dimension at k = 3, 5, 10, 20", "Pope et al."],
        [
            [
                each["name"],
                f"{each['difficulty']:.3f}",
                "{:.3f} ({:.3f}-{:.3f})".format(
                    each["measures"]["nearest_neighbour_error"], *each["intervals"]["nearest_neighbour_error"]
                ),
                ", ".join(f"{value:.1f}" for value in each["intrinsic_dimension_by_k"].values()),
                POPE_ET_AL.get(each["name"], ""),
            ]
            for each in document["datasets"]
        ],
    )
    table(
        ["All three, once decoded", "Clock", "Processor", "Peak memory"],
        [
            [name, f"{seconds:.1f} s", f"{busy:.1f} s", f"{peak / 1e9:.2f} GB"]
            for name, (seconds, busy, peak) in {"first run": first, "again": again}.items()
        ],
    )


def beside_peers(python):
    """2,000 CIFAR-10 images at 4 x 4 x 3. problexity takes two classes only, so it gets animal or not."""
    train = open_dataset("cifar10").data.splits["train"]
    rows = np.random.RandomState(0).permutation(len(train))[:2000]
    images = train.images[rows].reshape(-1, 4, 8, 4, 8, 3).mean(axis=(2, 4)).round().astype(np.uint8)
    labels, everyone = train.labels[rows], np.arange(len(rows))
    binary = ((labels >= 2) & (labels <= 7)).astype(np.int64)
    equally = sample_weights(np.zeros_like(labels))

    def dimension():
        return intrinsic_dimension(nearest(images, everyone, 20).distances, 20, equally).value

    def neighbour():
        return np.mean(binary[nearest(images, everyone, 1).positions[:, 0]] != binary)

    def spectral():
        return spectral_gradient(labels, labels[nearest(images, everyone, 3).positions]).value

    ours = {
        "dimension": ("Intrinsic dimension", "scikit-dimension", dimension),
        "neighbour": ("Neighbour error", "problexity", neighbour),
        "fisher": ("Fisher ratio", "problexity", lambda: fisher_ratio(images, binary).value),
        "balance": ("Class balance", "problexity", lambda: class_balance(binary)),
        "spectral": ("Spectral gradient", "spectral-metric, equal weights", spectral),
        "spectral_weighted": ("Spectral gradient", "spectral-metric, volume weights", spectral),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.npz")
        np.savez(path, pixels=images.reshape(len(rows), -1), labels=labels, binary=binary)
        script = Path(__file__).with_name("complexity_peers.py")
        theirs = json.loads(subprocess.check_output([python, script, path]))
    lines = []
    for key, (title, peer, work) in ours.items():
        value, seconds = theirs[key]
        ratio = seconds / min(timeit.repeat(work, number=1, repeat=3))
        lines.append([title, peer, f"{work():.5f}", f"{value:.5f}", f"{ratio:.2g}"])
    table(["Measure", "Peer", "toprung", "Peer's value", "Peer's time / ours"], lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peers", metavar="PYTHON")
    peers = parser.parse_args().peers
    full_datasets()
    if peers:
        beside_peers(peers)
