"""The tables of docs/reproduction.md, from the results.json files of the studies. It trains nothing.

python benchmarks/reproduction.py [FOLDER]

The folder, docs/reproduction by default, holds MODEL.json from `toprung run paper --models MODEL`, or one
MODEL-seedN.json for each run of that with `--seeds N`, and controls.json from controls.toml. So the parts
need no common store. A part may be unfinished (`toprung report`): what it lacks is "not run".
"""

import json
import math
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import toprung
from toprung.report.tables import points, signed
from toprung.stats.indices import saturation_index
from toprung.stats.seeds import Estimate, over_seeds

# From the smallest model to the largest.
TABLE_8 = {
    "lenet5": {"mnist": 98.8, "fashion-mnist": 88.1, "cifar10": 71.0},
    "simplecnn": {"mnist": 99.0, "fashion-mnist": 89.0, "cifar10": 72.5},
    "resnet18": {"mnist": 99.3, "fashion-mnist": 91.3, "cifar10": 77.8},
}
DATASETS = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}
LATER = list(DATASETS)[1:]  # on the first, the curriculum is direct training
TEST_IMAGES = 10_000


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def interval(estimate, spell):
    if estimate.low is None:
        return spell(estimate.mean)
    return f"{spell(estimate.mean)} ({spell(estimate.low)} to {spell(estimate.high)})"


def in_points(estimate):
    return interval(estimate, points)


def verdict(estimate, sign=1):
    """Of the claim that the estimate has this sign."""
    if estimate.low is None or estimate.low <= 0 <= estimate.high:
        return "not settled"
    return "supported" if sign * estimate.mean > 0 else "contradicted"


def over_pairs(by_seed):
    """Over the seeds that both sides of a difference have, or None if there are none."""
    paired = by_seed.dropna()
    return over_seeds(paired) if len(paired) else None


def estimate_of(row):
    return Estimate(row["difference"], row["low"], row["high"])


def less(first, second):
    """From the two intervals alone, as if independent (Zou and Donner 2008, Stat. Med. 27:1693)."""
    if first is None or second is None:
        return None
    mean = first.mean - second.mean
    if first.low is None or second.low is None:
        return Estimate(mean)
    below = math.hypot(first.mean - first.low, second.high - second.mean)
    above = math.hypot(first.high - first.mean, second.mean - second.low)
    return Estimate(mean, mean - below, mean + above)


def by_seed(study, regime, dataset, key="test_accuracy"):
    runs = [run for run in study["runs"] if (run["regime"], run["dataset"]) == (regime, dataset)]
    return pd.Series({run["seed"]: run[key] for run in runs}, dtype=float).sort_index()


def curriculum_less_direct(study, dataset, key):
    return over_pairs(by_seed(study, "curriculum", dataset, key) - by_seed(study, "direct", dataset, key))


def only(rows, **wanted):
    (row,) = (row for row in rows if wanted.items() <= row.items())
    return row


def gain(study, dataset):
    if "comparisons" not in study:  # seeds that ran apart, whose files hold no answers to single items
        return curriculum_less_direct(study, dataset, "test_accuracy")
    return estimate_of(only(study["comparisons"], dataset=dataset))


def accuracies(studies):
    rows = []
    for dataset in DATASETS:
        for model, study in studies.items():
            ours, paper = over_seeds(100 * by_seed(study, "direct", dataset)), TABLE_8[model][dataset]
            gap = f"{ours.mean - paper:+.1f}"
            rows.append([DATASETS[dataset], f"`{model}`", interval(ours, "{:.2f}".format), f"{paper}", gap])
    return table(["Dataset", "Model", "Ours", "Table 8", "Gap"], rows)


def index_by_seed(studies, regime, dataset):
    """For the seeds that every model has."""
    scores = pd.concat([by_seed(study, regime, dataset) for study in studies.values()], axis=1, join="inner")
    return pd.Series([saturation_index(of_seed) for of_seed in scores.to_numpy()], scores.index, float)


def seeds_of(study):
    return {run["seed"] for run in study["runs"]}


def groups(studies):
    """The models to take S over: all, and those with the most seeds, whose interval the others would cost."""
    most = max(len(seeds_of(study)) for study in studies.values())
    fullest = {model: study for model, study in studies.items() if len(seeds_of(study)) == most}
    if 1 < len(fullest) < len(studies):
        yield ", ".join(f"`{model}`" for model in fullest), fullest
    if len(studies) > 1:
        yield "all", studies


def index_row(about, studies, dataset):
    means = [by_seed(study, "direct", dataset).mean() for study in studies.values()]
    judged = toprung.saturation(
        pd.DataFrame({"model": list(studies), dataset: means}), n=TEST_IMAGES, chance=0.1
    )
    return [
        DATASETS[dataset],
        about,
        interval(over_seeds(index_by_seed(studies, "direct", dataset)).within(1), "{:.3f}".format),
        f"{saturation_index([TABLE_8[model][dataset] for model in studies]):.3f}",
        f"`{judged[dataset].verdict}`",
    ]


def indices(studies):
    rows = [index_row(*group, dataset) for dataset in DATASETS for group in groups(studies)]
    return table(["Dataset", "Models", "Our S", "Table 8's", "Verdict"], rows)


def claims(studies):
    """For each: what it is about, an estimate on each later dataset, and how to show and judge one."""
    for model, study in studies.items():
        yield "Generalises better", f"`{model}`", [gain(study, name) for name in LATER], in_points, 1
    for model, study in studies.items():
        found = [curriculum_less_direct(study, name, "oscillation") for name in LATER]
        yield "Converges more smoothly", f"`{model}`", found, small, -1
    for one, other in combinations(studies, 2):
        found = [less(gain(studies[one], name), gain(studies[other], name)) for name in LATER]
        yield "The smaller model gains more", f"`{one}` less `{other}`", found, in_points, 1
    for about, group in groups(studies):
        falls = [index_by_seed(group, "direct", n) - index_by_seed(group, "curriculum", n) for n in LATER]
        yield "Keeps models apart", about, map(over_pairs, falls), small, 1
    for model, study in studies.items():
        yield "Costs more time", f"`{model}`", [log_cost(study, name) for name in LATER], times, 1


def small(estimate):
    return interval(estimate, lambda value: signed(value, 4))


def times(log_ratio):
    return interval(log_ratio, lambda value: f"{math.exp(value):.2f}")


def log_cost(study, dataset):
    direct, curriculum = (by_seed(study, name, dataset, "total_steps") for name in ("direct", "curriculum"))
    return over_pairs(np.log(curriculum / direct))


def claim_table(studies):
    rows = [
        [claim, about, *(f"{show(each)}, {verdict(each, sign)}" if each else "not run" for each in estimates)]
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
    if model in found:
        return found[model]
    runs = [run for name, part in found.items() if name.startswith(f"{model}-seed") for run in part["runs"]]
    return {"runs": runs} if runs else None


def tables(folder=Path(__file__).parents[1] / "docs" / "reproduction"):
    found = {path.stem: json.loads(path.read_bytes()) for path in Path(folder).glob("*.json")}
    studies = {model: study for model in TABLE_8 if (study := study_of(model, found))}
    yield accuracies(studies)
    if len(studies) > 1:
        yield indices(studies)
    yield claim_table(studies)
    if "controls" in found:
        yield controls(found["controls"])


if __name__ == "__main__":
    print(*tables(*sys.argv[1:]), sep="\n\n")
