"""The tables of docs/reproduction.md, from the results.json files of the studies. It trains nothing.

python benchmarks/reproduction.py [FOLDER]

The folder, docs/reproduction by default, holds MODEL.json from `toprung run paper --models MODEL` for each
of the three models, and controls.json from controls.toml. Stages that a MODEL.json lacks may be in a
MODEL-fashion.json, from a study of that dataset alone. So the parts need no common store.
"""

import json
import math
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

import toprung
from toprung.render.numbers import decimals, points, signed, with_interval
from toprung.stats.indices import saturation_index
from toprung.stats.seeds import TTest, over_seeds

# From the smallest model to the largest.
TABLE_8 = {
    "lenet5": {"mnist": 98.8, "fashion-mnist": 88.1, "cifar10": 71.0},
    "simplecnn": {"mnist": 99.0, "fashion-mnist": 89.0, "cifar10": 72.5},
    "resnet18": {"mnist": 99.3, "fashion-mnist": 91.3, "cifar10": 77.8},
}
DATASETS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
LATER = list(DATASETS)[1:]  # on the first, the curriculum is direct training
TEST_IMAGES = 10_000
SEEDS = [0, 1, 2]


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def in_points(estimate):
    return with_interval(estimate, points)


def verdict(estimate, sign=1):
    """The verdict on the claim that the estimate has this sign."""
    if estimate.low <= 0 <= estimate.high:
        return "not settled"
    return "supported" if sign * estimate.value > 0 else "contradicted"


def estimate_of(row):
    return TTest.of(row["difference"], row["low"], row["high"])


def minus(first, second):
    """The difference of two estimates, as if independent (Zou and Donner 2008, Stat. Med. 27:1693)."""
    mean = first.value - second.value
    if not (first.is_bounded and second.is_bounded):
        return TTest(mean)
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return TTest(mean, mean - below, mean + above)


def by_seed(study, regime, dataset, key="test_accuracy"):
    runs = [run for run in study["runs"] if (run["regime"], run["dataset"]) == (regime, dataset)]
    seeds = sorted(run["seed"] for run in runs)
    if seeds != SEEDS:  # a gap would give a verdict on NaN, and a repeat would hide one of two runs
        raise ValueError(f"The {regime} runs on {dataset} have the seeds {seeds}, not {SEEDS}.")
    return pd.Series({run["seed"]: run[key] for run in runs}, dtype=float).sort_index()


def curriculum_minus_direct(study, dataset, key):
    return over_seeds(by_seed(study, "curriculum", dataset, key) - by_seed(study, "direct", dataset, key))


def gain_of_runs_apart(study, dataset):
    """The files hold no answers to single images, so each side's test-set noise counts as independent."""
    scores = [by_seed(study, regime, dataset).mean() for regime in ("curriculum", "direct")]
    half = norm.ppf(0.975) * math.sqrt(sum(score * (1 - score) for score in scores) / TEST_IMAGES)
    return minus(curriculum_minus_direct(study, dataset, "test_accuracy"), TTest(0, -half, half))


def gain(study, dataset):
    for row in study["comparisons"]:
        if row["dataset"] == dataset:
            return estimate_of(row)
    return gain_of_runs_apart(study, dataset)


def accuracies(studies):
    rows = []
    for dataset in DATASETS:
        for model, study in studies.items():
            ours, paper = over_seeds(100 * by_seed(study, "direct", dataset)), TABLE_8[model][dataset]
            gap = f"{ours.value - paper:+.1f}"
            rows.append([DATASETS[dataset], f"`{model}`", with_interval(ours, decimals(2)), f"{paper}", gap])
    return table(["Dataset", "Model", "Ours", "Table 8", "Gap"], rows)


def index_by_seed(studies, regime, dataset):
    scores = pd.concat([by_seed(study, regime, dataset) for study in studies.values()], axis=1)
    return pd.Series([saturation_index(of_seed) for of_seed in scores.to_numpy()], scores.index, float)


def index_row(studies, dataset):
    means = [by_seed(study, "direct", dataset).mean() for study in studies.values()]
    judged = toprung.saturation(
        pd.DataFrame({"model": list(studies), dataset: means}), n=TEST_IMAGES, chance=0.1
    )
    return [
        DATASETS[dataset],
        with_interval(over_seeds(index_by_seed(studies, "direct", dataset)).within(1), decimals(3)),
        f"{saturation_index([TABLE_8[model][dataset] for model in studies]):.3f}",
        f"`{judged[dataset].verdict}`",
    ]


def indices(studies):
    rows = [index_row(studies, dataset) for dataset in DATASETS]
    return table(["Dataset", "Our S", "Table 8's", "Verdict"], rows)


def claims(studies):
    """Yields each claim, its model, its estimate on each later dataset, their format and the claimed sign."""
    for model, study in studies.items():
        yield "Generalises better", f"`{model}`", [gain(study, name) for name in LATER], in_points, 1
    for model, study in studies.items():
        found = [curriculum_minus_direct(study, name, "oscillation") for name in LATER]
        yield "Converges more smoothly", f"`{model}`", found, small, -1
    for one, other in combinations(studies, 2):
        found = [minus(gain(studies[one], name), gain(studies[other], name)) for name in LATER]
        yield "The smaller model gains more", f"`{one}` minus `{other}`", found, in_points, 1
    falls = [index_by_seed(studies, "direct", n) - index_by_seed(studies, "curriculum", n) for n in LATER]
    yield "Keeps models apart", "all three", map(over_seeds, falls), small, 1
    for model, study in studies.items():
        yield "Costs more time", f"`{model}`", [log_cost(study, name) for name in LATER], times, 1


def small(estimate):
    return with_interval(estimate, lambda value: signed(value, 4))


def times(log_ratio):
    return with_interval(log_ratio, lambda value: f"{math.exp(value):.2f}")


def log_cost(study, dataset):
    direct, curriculum = (by_seed(study, name, dataset, "total_steps") for name in ("direct", "curriculum"))
    return over_seeds(np.log(curriculum / direct))


def claim_table(studies):
    rows = [
        [claim, about, *(f"{show(each)}, {verdict(each, sign)}" for each in estimates)]
        for claim, about, estimates, show, sign in claims(studies)
    ]
    return table(["Claim", "Model", *map(DATASETS.get, LATER)], rows)


def controls(results):
    rows = [
        [
            row["regime"],
            row["baseline"],
            f"{100 * row['score']:.2f}",
            in_points(estimate_of(row)),
            row["verdict"],
        ]
        for row in results["comparisons"]
        if row["dataset"] == "cifar10"
    ]
    return table(["Regime", "Against", "Accuracy", "Difference, points", "Verdict"], rows)


def study_of(model, found):
    apart = found.get(f"{model}-fashion", {"runs": []})
    return found[model] | {"runs": found[model]["runs"] + apart["runs"]}


def tables(folder=Path(__file__).parents[1] / "docs" / "reproduction"):
    found = {path.stem: json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")}
    studies = {model: study_of(model, found) for model in TABLE_8}
    yield accuracies(studies)
    yield indices(studies)
    yield claim_table(studies)
    yield controls(found["controls"])


if __name__ == "__main__":
    print(*tables(*sys.argv[1:]), sep="\n\n")
