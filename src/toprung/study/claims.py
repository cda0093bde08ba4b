"""The paper's claims beside accuracy, each as a difference from direct training with its interval."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toprung.stats.proportions import ALPHA
from toprung.stats.seeds import TTest, over_seeds, over_seeds_and_items
from toprung.store.spec import Metric
from toprung.study.comparisons import Pairs, gains
from toprung.study.regimes import CONTROLS, DIRECT
from toprung.study.runs import RunResult

SMALLER_GAINS_MORE = "smaller model gains more"
# Each of these claims says that its measure falls.
_MEASURES: dict[str, tuple[str, Callable[[RunResult], float | None]]] = {
    "converges faster": ("epochs", lambda run: run.convergence_epochs),
    "converges more smoothly": ("loss", lambda run: run.oscillation),
    "overfits less": ("accuracy", lambda run: run.overfitting),
}


@dataclass(frozen=True)
class Claim:
    claim: str
    model: str
    dataset: str
    regime: str
    unit: str
    difference: float
    low: float | None
    high: float | None
    verdict: Literal["supported", "contradicted", "not settled"]
    seeds: int
    larger_model: str | None = None  # whose gain is subtracted


def weigh_claims(
    store: Path, metric: Metric, paired: Mapping[tuple[str, str, str, str], Pairs]
) -> Iterator[Claim]:
    against_direct = [pairs for key, pairs in paired.items() if key[3] == DIRECT and key[2] not in CONTROLS]
    for claim, (unit, measure) in _MEASURES.items():
        for pairs in against_direct:
            values = [(measure(run), measure(base)) for run, base in pairs]
            if differences := [
                ours - theirs for ours, theirs in values if ours is not None and theirs is not None
            ]:
                yield _claim(claim, pairs[0][0], unit, over_seeds(differences), len(differences), sign=-1)
    rivals: dict[tuple[str, str], list[Pairs]] = defaultdict(list)
    for pairs in against_direct:
        rivals[pairs[0][0].dataset, pairs[0][0].regime].append(pairs)
    for models in rivals.values():
        small, large = (pick(models, key=lambda pairs: pairs[0][0].parameters) for pick in (min, max))
        seeds = {run.seed for run, _ in small} & {run.seed for run, _ in large}
        if seeds and small is not large:
            (first, strata), (second, _) = [
                gains(store, metric, [pair for pair in pairs if pair[0].seed in seeds])
                for pairs in (small, large)
            ]
            estimate = over_seeds_and_items(first - second, strata).within(2)
            yield _claim(
                SMALLER_GAINS_MORE, small[0][0], "accuracy", estimate, len(seeds), 1, large[0][0].model
            )


def _claim(
    claim: str,
    run: RunResult,
    unit: str,
    estimate: TTest,
    seeds: int,
    sign: int,
    larger: str | None = None,
) -> Claim:
    settled = estimate.p is not None and estimate.p <= ALPHA
    return Claim(
        claim=claim,
        model=run.model,
        dataset=run.dataset,
        regime=run.regime,
        unit=unit,
        difference=estimate.value,
        low=estimate.ends[0],
        high=estimate.ends[1],
        verdict="not settled"
        if not settled
        else "supported"
        if sign * estimate.value > 0
        else "contradicted",
        seeds=seeds,
        larger_model=larger,
    )
