"""The rules that turn evidence into a verdict, and the sentence that gives the reason."""

from dataclasses import dataclass

from toprung.evaluation.result import Frontier, Verdict
from toprung.stats.proportions import ALPHA, Floats, above_chance

NEAR = 0.95  # of the way from chance to the ceiling
_A_POINT = 0.01
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Facts:
    name: str
    leader: str
    scores: Floats  # from the best
    n: int | None
    effective_n: int | None  # fewer, where items differ in weight
    chance: float
    ceiling: float
    frontier: Frontier | None  # None for one model
    seeds: int | None

    @property
    def best(self) -> float:
        return float(self.scores[0])

    def is_near_ceiling(self, score: float) -> bool:
        return score >= self.chance + NEAR * (self.ceiling - self.chance) - _ROUNDING

    def is_at_chance(self) -> bool:
        if self.effective_n is None:
            return self.best <= self.chance
        return above_chance(self.best, self.chance, self.effective_n, len(self.scores)) > ALPHA


def decide(facts: Facts) -> tuple[Verdict, str]:
    verdict, reason = _first_rule(facts)
    if facts.seeds == 1 and facts.frontier is not None:
        reason += "; with one seed, this speaks of these checkpoints, not of the architectures"
    return verdict, reason + "."


def _first_rule(facts: Facts) -> tuple[Verdict, str]:
    name, frontier, best = facts.name, facts.frontier, percent(facts.best)
    chance, ceiling = percent(facts.chance), percent(facts.ceiling)
    if frontier is None:
        standing = f"with {points(max(0.0, facts.ceiling - facts.best))} of room left"
        if facts.is_at_chance():
            standing = f"which is not significantly above chance ({chance})"
        return "unknown", (
            f"One model cannot show whether {name} tells models apart: {facts.leader} scores {best}, "
            f"{standing}, and a verdict needs a second model"
        )
    if facts.is_at_chance():
        return "floor", (
            f"{name} is too hard to rank these models: the best of {len(facts.scores):,} scores {best}, "
            f"which is not significantly above chance ({chance})"
        )
    middle = facts.best - frontier.gap
    other = f"the {ordinal(len(frontier.models) // 2 + 1)} best ({percent(middle)})"
    close = frontier.gap <= _A_POINT + _ROUNDING
    if facts.is_near_ceiling(middle) and (frontier.tied or close):
        relation = "tied with" if frontier.tied else "within a point of"
        return "saturated", (
            f"{name} is saturated: the best model ({best}) is {relation} {other}, "
            f"and both are near the ceiling of {ceiling}"
        )
    room = f"{points(max(0.0, facts.ceiling - facts.best))} of room left"
    if frontier.tied is None:
        return "unknown", (
            f"A verdict on {name} needs the size of its test set (--n): the best model ({best}) has {room}, "
            f"but its lead of {points(frontier.gap)} over {other} may be noise"
        )
    if frontier.tied:
        return "tied", (
            f"{name} cannot separate its top models: the best ({best}) is not significantly ahead of "
            f"{other}, with {room}; {_remedy(facts, frontier)}"
        )
    if facts.is_near_ceiling(facts.best):
        return "nearly-saturated", (
            f"{name} is nearly saturated: the best model ({best}) is near the ceiling of {ceiling}, "
            f"though still significantly ahead of {other}"
        )
    if facts.best - facts.chance < 0.1 * (facts.ceiling - facts.chance):
        room = f"the best only {points(facts.best - facts.chance)} above chance"
    return "discriminating", (
        f"{name} still tells models apart: the best ({best}) is significantly ahead of {other}, with {room}"
    )


def _remedy(facts: Facts, frontier: Frontier) -> str:
    if frontier.gap <= _ROUNDING:
        return "their scores are equal, so no number of items can be named that would separate them"
    if (facts.seeds or 1) > 1:
        return f"more than {facts.seeds} seeds, or more items, might separate them"
    if frontier.items_to_separate is None:
        return f"{facts.n:,} items are too few to separate them"
    rounded = int(float(f"{frontier.items_to_separate:.2g}"))
    return f"a gap of that size needs about {rounded:,} items, and it has {facts.n:,}"


def without_ceiling(name: str, leader: str, best: float, models: int) -> str:
    return (
        f"{name} has no known ceiling, so its saturation cannot be judged: {leader} comes first of "
        f"{models:,} with {best:,.6g}, but the room left and the noise in that order are unknown "
        "(give --scale if there is a perfect score)."
    )


def percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}".rstrip("0").rstrip(".") + "%"


def points(fraction: float) -> str:
    amount = percent(fraction)[:-1]
    return f"{amount} point" + ("" if amount == "1" else "s")


def ordinal(number: int) -> str:
    endings = {} if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"
