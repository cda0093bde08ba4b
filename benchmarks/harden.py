"""`toprung design harden` against its targets: its time, the paper's models on its top rung, and complexity.

    python benchmarks/harden.py [DATASET...] [--out DIR] [--seeds 11,12] [--keep X] [--time-only] [--one-core]

With --out, the ladders stay there, and so do their contact sheets: look at them.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

MOST_SECONDS = 300
MOST_S = 0.95
BEST = (0.60, 0.92)


def toprung(*words):
    command = [sys.executable, "-m", "toprung", *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def say(figure, is_met):
    print(f"{'met   ' if is_met else 'MISSED'}  {figure}", flush=True)
    return is_met


def build(name, folder, keep):
    start, before = time.perf_counter(), os.times()
    ladder = toprung("design", "harden", name, "--out", folder, "--train-size", 10_000, *keep)
    seconds, after = time.perf_counter() - start, os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    figure = f"{seconds:.0f} s on the clock (at most {MOST_SECONDS}), {busy:.0f} s of processor"
    return ladder, say(f"{figure}, {len(ladder['trials'])} probes", seconds <= MOST_SECONDS)


def complexity_rises(ladder, folder):
    steps = [ladder["control"], *ladder["rungs"]]
    measured = toprung("complexity", *(folder / step["name"] for step in steps))["datasets"]
    difficulty = {each["name"]: each["difficulty"] for each in measured}
    for step in steps:
        judged = step["saturation"]
        print(
            f"        {step['name']}: severity {step['severity']:.2f}, probe's error "
            f"{step['probe_error']['value']:.1%}, difficulty {difficulty[step['name']]:.3f}; "
            f"{scores(judged)}, {judged['verdict']}"
        )
    is_rising = all(difficulty[low["name"]] < difficulty[high["name"]] for low, high in pairwise(steps))
    return say("difficulty rises rung by rung", is_rising)


def scores(benchmark):
    return ", ".join(f"{row['model']} {row['score']:.1%}" for row in benchmark["ranking"])


def top_rung_discriminates(ladder, folder, flags):
    """The ladder's own study, cut down to direct training on its top rung."""
    top = ladder["rungs"][-1]["name"]
    study = folder / "top.toml"
    study.write_text(f'target = "{top}"\n' + (folder / "study.toml").read_text("utf-8"), "utf-8")
    results = toprung(
        "run", study, "--out", folder.with_name(f"{folder.name}-study"), "--regimes", "direct", *flags
    )
    (judged,) = results["saturation"]
    print(f"        trained from scratch on {top}: {scores(judged)}")
    return [
        say(f"verdict {judged['verdict']}", judged["verdict"] == "discriminating"),
        say(f"S {judged['saturation_index']:.3f} (at most {MOST_S})", judged["saturation_index"] <= MOST_S),
        say(
            f"best {judged['best']:.1%} ({BEST[0]:.0%} to {BEST[1]:.0%})",
            BEST[0] <= judged["best"] <= BEST[1],
        ),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", nargs="*", default=["mnist", "fashion-mnist"])
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seeds", default="11", help="for the paper's models")
    parser.add_argument("--keep", help="passed on to design harden")
    parser.add_argument("--time-only", action="store_true")
    parser.add_argument("--one-core", action="store_true", help="train one model at a time, on one thread")
    args = parser.parse_args()
    flags = ["--seeds", args.seeds, *(["--workers", 1, "--threads", 1] if args.one_core else [])]
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.datasets:
            print(name, flush=True)
            folder = (args.out or Path(scratch)) / name
            ladder, is_quick = build(name, folder, ["--keep", args.keep] if args.keep else [])
            met.append(is_quick)
            if not args.time_only:
                met += [complexity_rises(ladder, folder), *top_rung_discriminates(ladder, folder, flags)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
