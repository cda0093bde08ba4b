"""Does a regime help? Each one against its baselines, over paired seeds and the same test items."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np

from toprung.stats.paired import holm
from toprung.stats.proportions import ALPHA
from toprung.stats.seeds import Strata, Table, TTest, over_seeds_and_items
from toprung.store.spec import Metric
from toprung.store.stages import Predictions, read_predictions
from toprung.study.regimes import CONTROLS, baselines_of
from toprung.study.runs import Arm, RunResult

Verdict = Literal["helps", "hurts", "inconclusive"]
Pairs = Sequence[tuple[RunResult, RunResult]]  # a run and its baseline, for each seed


@dataclass(frozen=True)
class Comparison:
    model: str
    dataset: str
    regime: str
    baseline: str
    difference: float
    low: float | None
    high: float | None
    verdict: Verdict
    reason: str
    p: float | None  # before Holm's correction
    seeds: int
    score: float
    baseline_score: float
    extra_seconds: float  # of training, a seed
    extra_steps: float
    time_ratio: float
    steps_ratio: float


def paired_arms(arms: Mapping[Arm, Mapping[int, RunResult]]) -> dict[tuple[str, str, str, str], Pairs]:
    """By model, dataset, regime and baseline. Two arms that are the same stage are not compared."""
    found: dict[tuple[str, str, str, str], Pairs] = {}
    for (model, regime, dataset), runs in arms.items():
        for baseline in baselines_of(regime):
            base = arms.get((model, baseline, dataset), {})
            pairs = [
                (run, base[seed])
                for seed, run in runs.items()
                if seed in base and run.stage != base[seed].stage
            ]
            if pairs:
                found[model, dataset, regime, baseline] = pairs
    return found


def gains(store: Path, metric: Metric, pairs: Pairs) -> tuple[Table, Strata]:
    """Seeds x items: what the run scored on each test image, less what its baseline did."""
    return _gains(partial(read_predictions, store), metric, pairs)


def _gains(read: Callable[[str], Predictions], metric: Metric, pairs: Pairs) -> tuple[Table, Strata]:
    stored = [[read(run.stage) for run in pair] for pair in pairs]
    table = np.stack([run.item_scores(metric) - base.item_scores(metric) for run, base in stored])
    return table, stored[0][0].strata(metric)


def verdicts(estimates: Sequence[TTest]) -> list[Verdict]:
    """After Holm's correction over `estimates`."""
    adjusted = holm(np.array([1.0 if estimate.p is None else estimate.p for estimate in estimates]))
    return [
        "inconclusive" if p > ALPHA else "helps" if estimate.value > 0 else "hurts"
        for estimate, p in zip(estimates, adjusted, strict=True)
    ]


def compare(
    store: Path, metric: Metric, paired: Mapping[tuple[str, str, str, str], Pairs]
) -> list[Comparison]:
    # The controls' own gains answer another question, so they do not weigh on the curricula's verdicts.
    families: dict[tuple[str, str, bool], list[Pairs]] = defaultdict(list)
    for (model, dataset, regime, _), pairs in paired.items():
        families[model, dataset, regime in CONTROLS].append(pairs)
    return [
        comparison for family in families.values() for comparison in _compare_family(store, metric, family)
    ]


def _compare_family(store: Path, metric: Metric, family: Sequence[Pairs]) -> Iterable[Comparison]:
    read = cache(partial(read_predictions, store))  # a run stands in several of the family's comparisons
    estimates = [over_seeds_and_items(*_gains(read, metric, pairs)).within(1) for pairs in family]
    for pairs, estimate, verdict in zip(family, estimates, verdicts(estimates), strict=True):
        runs, bases = zip(*pairs, strict=True)
        seconds, base_seconds = (fmean(run.total_train_seconds for run in arm) for arm in (runs, bases))
        steps, base_steps = (fmean(run.total_steps for run in arm) for arm in (runs, bases))
        yield Comparison(
            model=runs[0].model,
            dataset=runs[0].dataset,
            regime=runs[0].regime,
            baseline=bases[0].regime,
            difference=estimate.value,
            low=estimate.ends[0],
            high=estimate.ends[1],
            verdict=verdict,
            reason=_reason(estimate, verdict, len(pairs), len(family)),
            p=estimate.p,
            seeds=len(pairs),
            score=fmean(run.test_score for run in runs),
            baseline_score=fmean(run.test_score for run in bases),
            extra_seconds=seconds - base_seconds,
            extra_steps=steps - base_steps,
            time_ratio=seconds / base_seconds,
            steps_ratio=steps / base_steps,
        )


def _reason(estimate: TTest, verdict: Verdict, seeds: int, family: int) -> str:
    if verdict != "inconclusive":
        return "The difference is larger than seed noise and test-set noise explain."
    if seeds == 1:
        return "One seed cannot show how much training varies from seed to seed."
    if estimate.p is None:
        return "Every seed gave the same difference on every image, so no noise can be estimated."
    if estimate.p <= ALPHA:
        return f"The difference does not survive Holm's correction over {family} comparisons."
    return "Seed noise and test-set noise can explain the difference."
