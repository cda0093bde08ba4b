"""Do the intervals cover, and how often is a verdict false or missed? Prints the table of docs/methods.md.

Usage: python benchmarks/coverage.py [TRIALS [WORD...]]. Words choose the cases whose names hold them.
"""

import sys
from dataclasses import dataclass

import numpy as np
from scipy import special

from toprung.evaluation.difference import clusters_of, difference, has_seeds
from toprung.evaluation.evidence import score_intervals
from toprung.scores.types import Leaderboard, Responses
from toprung.stats.noise import over_suite
from toprung.stats.paired import holm
from toprung.stats.proportions import ALPHA, detectable_z


@dataclass(frozen=True)
class Case:
    """Two models whose answers follow a probit model, so that their true scores are known exactly.

    The noises are standard deviations, beside a standard normal one that is drawn anew for every answer.
    """

    items: int = 500
    score: float = 0.7  # of the better model
    ease: float = 1.5  # of an item, for both models
    item_noise: float = 1.0  # of an item, for one model
    clusters: int = 0
    imbalance: float = 0.8  # the standard deviation of the logarithms of their sizes
    cluster_noise: float = 0.7  # of a cluster, for one model, and as much again for both
    seeds: tuple[int, int] = (1, 1)
    seed_noise: tuple[float, float] = (0.0, 0.0)
    paired: bool = True  # half of a seed's variance is then common to both models
    samples: int = 1
    totals: bool = False
    rare: int = 0  # the items of a second class, under balanced accuracy
    benchmarks: int = 1  # which share their seeds

    def draw(self, random, gap):
        """One source for each benchmark. The second model's true score is lower by `gap`."""
        common = random.normal(size=max(self.seeds))
        luck = [random.normal(size=count) for count in self.seeds]
        if self.paired:
            luck = [(own + common[: len(own)]) / 2**0.5 for own in luck]
        return [self._benchmark(random, gap, luck) for _ in range(self.benchmarks)]

    def _benchmark(self, random, gap, luck):
        numbers, latent = None, self.item_noise * random.normal(size=(2, self.items))
        latent += self.ease * random.normal(size=self.items)
        variance = 1 + self.item_noise**2 + self.ease**2
        if self.clusters:
            sizes = random.lognormal(0, self.imbalance, self.clusters)
            extra = random.multinomial(self.items - self.clusters, sizes / sizes.sum())
            numbers = np.repeat(np.arange(self.clusters), 1 + extra)
            effects = self.cluster_noise * random.normal(size=(3, self.clusters))
            latent += (effects[:2] + effects[2])[:, numbers]
            variance += 2 * self.cluster_noise**2
        runs = []
        for row, (score, noise) in enumerate(
            zip((self.score, self.score - gap), self.seed_noise, strict=True)
        ):
            level = special.ndtri(score) * (variance + noise**2) ** 0.5
            chances = special.ndtr(level + latent[row] + noise * luck[row][:, None])
            runs.append((random.random((self.samples, *chances.shape)) < chances).mean(axis=0))
        if self.totals:
            runs = tuple(run.mean(axis=1) for run in runs)
            scores = np.array([run.mean() for run in runs])
            return Leaderboard("", ("a", "b"), scores, self.items, runs=runs, paired_seeds=self.paired)
        return Responses(
            "",
            ("a", "b"),
            tuple(range(self.items)),
            np.array([run.mean(axis=0) for run in runs]),
            runs=tuple(runs),
            paired_seeds=self.paired,
            clusters=numbers,
            labels=(np.arange(self.items) < self.rare).astype(int),
            balanced=self.rare > 0,
        )


@dataclass(frozen=True)
class Rates:
    false: float  # verdicts between equal models; for a suite, any among its benchmarks, after Holm
    covered: float  # by the difference's interval, at the gap below
    power: float  # at the gap that a z test which knew the true variance would find 80% of the time
    score_covered: float | None  # by the better model's own interval, where it counts seeds or clusters


def simulate(case, trials, seed=0):
    random, values, false, covered, found, own = np.random.default_rng(seed), [], 0, 0, 0, []
    for _ in range(trials):
        sources = case.draw(random, 0.0)
        each = [difference(source, 0, 1) for source in sources]
        values.append(np.mean([one.value for one in each]))
        false += holm([1.0 if one.p is None else one.p for one in each]).min() <= ALPHA
        source = sources[0]
        if has_seeds(source) or (not case.totals and not clusters_of(source).are_items):
            low, high, _ = score_intervals(source)
            own.append(low[0] <= case.score <= high[0])
    gap = min(detectable_z() * np.std(values), 0.95 * case.score)
    for _ in range(trials):
        test = over_suite([difference(source, 0, 1) for source in case.draw(random, gap)])
        covered += test.low <= gap <= test.high
        found += test.low > 0
    return Rates(false / trials, covered / trials, found / trials, np.mean(own) if own else None)


SMALL, LARGE = (0.02, 0.02), (0.4, 0.4)  # seed noise: about 0.3 and 7 points, beside 1.4 from the items
CASES = {
    **{f"{items:,} items": Case(items) for items in (100, 500, 5000)},
    "500 items, scores at 99%": Case(score=0.99),
    "500 items, scores at 3%": Case(score=0.03),
    "100 items, 10 samples each": Case(100, samples=10),
    "100 items, 10 samples each, scores at 98%": Case(100, 0.98, samples=10),
    "Totals, unrelated errors": Case(totals=True, ease=0),
    "Totals, related errors": Case(totals=True),
    **{f"{count} clusters": Case(10 * count + 200, clusters=count) for count in (10, 20, 50, 200)},
    "20 clusters that do not matter": Case(400, clusters=20, cluster_noise=0),
    "20 clusters that dominate": Case(400, clusters=20, cluster_noise=3),
    "10 clusters, very unequal": Case(1000, clusters=10, imbalance=1.5),
    "50 clusters, very unequal": Case(1000, clusters=50, imbalance=1.5, cluster_noise=1.5),
    "50 clusters, scores at 98%": Case(700, 0.98, clusters=50),
    **{
        f"{count} {'paired' if paired else 'unpaired'} seeds, {size} noise": Case(
            seeds=(count, count), seed_noise=noise, paired=paired
        )
        for paired in (True, False)
        for count in (2, 3, 5, 20)
        for size, noise in (("small", SMALL), ("large", LARGE))
    },
    "5 paired seeds, scores at 99%": Case(score=0.99, seeds=(5, 5), seed_noise=(0.1, 0.1)),
    "2 noisy seeds against 10 steady": Case(seeds=(2, 10), seed_noise=(0.4, 0.02), paired=False),
    "1 seed against 5": Case(seeds=(1, 5), seed_noise=LARGE, paired=False),
    "5 seeds, 20 clusters": Case(400, clusters=20, seeds=(5, 5), seed_noise=(0.2, 0.2)),
    "20 seeds, 10 clusters": Case(300, clusters=10, seeds=(20, 20), seed_noise=(0.2, 0.2)),
    "5 seeds, totals": Case(seeds=(5, 5), seed_noise=LARGE, totals=True),
    **{
        f"{count} seeds, balanced, {rare} rare items": Case(
            400, seeds=(count,) * 2, seed_noise=SMALL, rare=rare
        )
        for count, rare in ((3, 5), (3, 20), (10, 5), (10, 20))
    },
    "Suite of 50": Case(200, benchmarks=50),
    "Suite of 50, 3 seeds that do not matter": Case(200, seeds=(3, 3), paired=False, benchmarks=50),
    "Suite of 50, 5 shared seeds": Case(200, seeds=(5, 5), seed_noise=(0.2, 0.2), benchmarks=50),
}


def main(trials="2000", *words):
    print("| Case | False verdicts | Difference covered | Power | Score covered |\n|---|--:|--:|--:|--:|")
    for name, case in CASES.items():
        if not words or any(word in name for word in words):
            rates = simulate(case, int(trials) // (1 if case.benchmarks == 1 else 4))
            cells = ("" if rate is None else f"{rate:.1%}" for rate in vars(rates).values())
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
