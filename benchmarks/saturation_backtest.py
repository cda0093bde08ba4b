"""How well does the fitted ceiling predict the records that came later?

    python benchmarks/saturation_backtest.py DATA/scores/eff/image_classification_history.csv

Each history is cut after each of its records, a ceiling is fitted to what was known then, and it is
compared with the last record of the whole history.
"""

import sys

import numpy as np

import toprung
from toprung.evaluation.history import FEWEST_RECORDS, YEAR, fit_trend
from toprung.stats.ceiling import rise


def backtest(benchmark):
    """For each cut: None where no fit was given, else the last four columns of the table."""
    records = benchmark.history.records
    days = np.array([record.date.toordinal() - 719163 for record in records], dtype=float)
    scores = np.array([record.score for record in records])
    for known in range(FEWEST_RECORDS, len(records)):
        fit, _ = fit_trend(days[:known], scores[:known], benchmark.chance, benchmark.ceiling)
        if fit is None:
            yield None
            continue
        share = rise(np.array((records[-1].date - fit.saturation_date).days), 0.0, fit.rate / YEAR)
        forecast = max(scores[known - 1], benchmark.chance + (fit.ceiling - benchmark.chance) * share)
        last = scores[-1]
        yield last > fit.ceiling, last > fit.ceiling_high, abs(forecast - last), last - scores[known - 1]


def row(name, cuts):
    fits = np.array([cut for cut in cuts if cut is not None], dtype=float).reshape(-1, 4)
    misses = [f"{100 * miss:.2f}" for miss in fits[:, 2:].mean(axis=0)] if len(fits) else ["", ""]
    cells = [name, len(cuts), len(fits), *fits[:, :2].sum(axis=0).astype(int), *misses]
    return "| " + " | ".join(map(str, cells)) + " |"


def main(path):
    print("| History | Cuts | Fits given | Ceiling later passed | Its upper bound passed ", end="")
    print("| Curve's miss, points | No change's miss, points |\n|---|--:|--:|--:|--:|--:|--:|")
    every = []
    for benchmark in toprung.saturation(path, where="withdrawn!=true").benchmarks:
        cuts = list(backtest(benchmark))
        every += cuts
        print(row(benchmark.name, cuts))
    print(row("All", every))


if __name__ == "__main__":
    main(sys.argv[1])
