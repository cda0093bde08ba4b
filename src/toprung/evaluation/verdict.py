"""The rules that turn a benchmark's test results into a verdict, and the sentence that gives the reason."""

from dataclasses import dataclass

from toprung.evaluation.result import Frontier, Ranked, Verdict
from toprung.render.numbers import short_percent as percent
from toprung.stats.proportions import ALPHA, above_chance

_NEAR_CEILING = 0.95  # of the way from chance to the ceiling
_ONE_POINT = 0.01
_ROUNDING = 1e-9


@dataclass(frozen=True)
class VerdictInputs:
    name: str
    ranking: tuple[Ranked, ...]
    frontier: Frontier | None  # None for one model
    items: int | None
    effective_items: int | None  # fewer, where items differ in weight
    seeds: int | None
    chance: float
    ceiling: float

    @property
    def best(self) -> float:
        return self.ranking[0].score

    def is_near_ceiling(self, score: float) -> bool:
        return score >= self.chance + _NEAR_CEILING * (self.ceiling - self.chance) - _ROUNDING

    def is_at_chance(self) -> bool:
        if self.effective_items is None:
            return self.best <= self.chance
        return above_chance(self.best, self.chance, self.effective_items, len(self.ranking)) > ALPHA


def decide(given: VerdictInputs) -> tuple[Verdict, str]:
    """The verdict, and one sentence that gives its reason and names the best model."""
    verdict, reason = _first_rule_that_fits(given)
    if given.seeds == 1 and given.frontier is not None:
        reason += "; with one seed, this holds for these checkpoints, not for the architectures"
    return verdict, reason + "."


def _first_rule_that_fits(given: VerdictInputs) -> tuple[Verdict, str]:
    name, frontier, leader = given.name, given.frontier, given.ranking[0].model
    room = f"{in_points(max(0.0, given.ceiling - given.best))} of room left"
    at_chance = f"not significantly above chance ({percent(given.chance)})"
    near_ceiling = f"near the ceiling of {percent(given.ceiling)}"
    if frontier is None:
        standing = f"which is {at_chance}" if given.is_at_chance() else f"with {room}"
        return "unknown", (
            f"A verdict on {name} needs a second model: {leader} scores {percent(given.best)}, {standing}"
        )
    best = f"the best model, {leader} ({percent(given.best)}),"
    if given.is_at_chance():
        return "floor", (
            f"{name} is too hard to rank these {len(given.ranking):,} models: {best} is {at_chance}"
        )
    middle = given.best - frontier.gap
    other = f"the {middle_rank(frontier)} best, {frontier.middle} ({percent(middle)})"
    if given.is_near_ceiling(middle) and (frontier.tied or frontier.gap <= _ONE_POINT + _ROUNDING):
        relation = "tied with" if frontier.tied else "within a point of"
        return "saturated", f"{name} is saturated: {best} is {relation} {other}, and both are {near_ceiling}"
    if frontier.tied is None:
        return "unknown", (
            f"A verdict on {name} needs the size of its test set (--n): {best} is "
            f"{in_points(frontier.gap)} ahead of {other}, but that may be noise"
        )
    if frontier.tied:
        start = f"{name} cannot separate its top models: {best}"
        if frontier.gap <= _ROUNDING:
            return "tied", f"{start} ties with {other}, with {room}"
        remedy = _what_would_separate(given, frontier)
        return "tied", f"{start} is not significantly ahead of {other}, with {room}; {remedy}"
    if given.is_near_ceiling(given.best):
        return "nearly-saturated", (
            f"{name} is nearly saturated: {best} is {near_ceiling}, "
            f"though still significantly ahead of {other}"
        )
    rest = f"with {room}"
    if given.best - given.chance < 0.1 * (given.ceiling - given.chance):
        rest = f"but only {in_points(given.best - given.chance)} above chance"
    return "discriminating", (
        f"{name} still tells models apart: {best} is significantly ahead of {other}, {rest}"
    )


def _what_would_separate(given: VerdictInputs, frontier: Frontier) -> str:
    if (given.seeds or 1) > 1:
        return "more seeds or more items might separate them"
    if frontier.items_to_separate is None:
        return f"{given.items:,} items are too few to separate them"
    rounded = int(float(f"{frontier.items_to_separate:.2g}"))
    if rounded <= (given.items or 0):
        rounded = frontier.items_to_separate
    return f"a gap of that size needs about {rounded:,} items, and the test set has {given.items:,}"


def reason_without_ceiling(name: str, ranking: tuple[Ranked, ...]) -> str:
    return (
        f"{name} has no known ceiling, so its saturation cannot be judged: {ranking[0].model} comes first of "
        f"{len(ranking):,} with {ranking[0].score:,.6g}, but the room left and the noise in the ranking are "
        "unknown (give --scale if there is a perfect score)."
    )


def in_points(difference: float) -> str:
    """A difference of two fractions in words: 0.012 gives "1.2 points"."""
    amount = percent(difference).removesuffix("%")
    return "1 point" if amount == "1" else f"{amount} points"


def middle_rank(frontier: Frontier) -> str:
    """The rank of the model that the best is tested against: "3rd" in a frontier of five."""
    rank = len(frontier.models) // 2 + 1
    endings = {} if 11 <= rank % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}
    return f"{rank}{endings.get(rank % 10, 'th')}"
