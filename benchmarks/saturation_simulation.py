"""How often is a verdict given when the truth is known? Prints the table of docs/saturation.md."""

import numpy as np
from scipy import special

from toprung.evaluation.judge import judge
from toprung.scores.types import Leaderboard, Responses

ITEMS = 1000


def share(verdict, accuracies, trials, *, with_items, chance=None):
    rng, accuracies = np.random.default_rng(0), np.array(accuracies)
    names, hits = tuple(map(str, range(len(accuracies)))), 0
    for _ in range(trials):
        if with_items:
            # Items differ in how hard they are, so that the models' errors go together as real ones do.
            ease = 0 if chance else rng.normal(0, 1.5, ITEMS)
            right = rng.random((len(names), ITEMS)) < special.expit(special.logit(accuracies)[:, None] + ease)
            source = Responses("simulated", names, tuple(range(ITEMS)), right, chance)
        else:
            source = Leaderboard("simulated", names, rng.binomial(ITEMS, accuracies) / ITEMS, ITEMS, chance)
        hits += judge(source).verdict == verdict
    return f"{hits / trials:.1%} of {trials:,}"


def main():
    cases = [
        (f"{count:,} equal models", "discriminating", [0.7] * count, None) for count in (2, 3, 5, 50, 1000)
    ]
    cases += [("4 equal models and a weak one", "discriminating", [0.8] * 4 + [0.4], None)]
    cases += [("50 models at chance", "floor", [0.25] * 50, 0.25)]
    print("| Truth | Verdict counted | From totals | From items |\n|---|---|--:|--:|")
    for name, verdict, accuracies, chance in cases:
        trials = {50: 1000, 1000: 20}.get(len(accuracies), 2000)
        by_totals = share(
            verdict, accuracies, 2000 if len(accuracies) < 1000 else 500, with_items=False, chance=chance
        )
        by_items = share(verdict, accuracies, trials, with_items=True, chance=chance)
        print(f"| {name} | `{verdict}` | {by_totals} | {by_items} |", flush=True)


if __name__ == "__main__":
    main()
