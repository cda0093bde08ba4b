"""One code path judges every benchmark, be it a study of ours or other people's results."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toprung.errors import InputError
from toprung.evaluation import evidence as weigh
from toprung.evaluation.evidence import Evidence
from toprung.evaluation.history import trace
from toprung.evaluation.result import Benchmark, Frontier, Ranked, Suspect
from toprung.evaluation.verdict import Facts, decide, percent, without_ceiling
from toprung.scores.model import ItemId, Leaderboard, Responses, Scores
from toprung.stats import indices
from toprung.stats.items import Doubts, doubts_from_predictions, doubts_from_scores
from toprung.stats.proportions import ALPHA, Floats, items_to_detect
from toprung.stats.ranks import Counts

MOST_SUSPECTS = 100
_FEWEST_FOR_SUSPECTS = 3


def judge(source: Scores, *, top: int = 5, ceiling: float = 1.0) -> Benchmark:
    """The verdict on one benchmark. The frontier is its best `top` models."""
    if isinstance(source, Leaderboard) and not source.bounded:
        return _judge_rating(source)
    chance = chance_of(source)
    if chance >= ceiling:
        raise InputError(
            f"{source.name}: chance ({percent(chance)}) must be below the ceiling ({percent(ceiling)}). "
            "Check --chance and --ceiling."
        )
    unsorted = source.scores
    order = np.argsort(-unsorted.round(12), kind="stable")
    scores, models = unsorted[order], tuple(source.models[place] for place in order)
    size = min(top, len(models))
    evidence = suspects = None
    solved: tuple[int | None, int | None] = (None, None)
    if isinstance(source, Responses):
        n: int | None = len(source.items)
        evidence = weigh.from_items(source, order, size // 2)
        solved, suspects = _solved(source.values), _suspects(source)
    elif (n := source.n) is not None:
        evidence = weigh.from_size(scores, n, size // 2)
    frontier = _frontier(source, order[:size], scores, evidence) if size > 1 else None
    seeds = source.seeds if isinstance(source, Responses) else None
    effective = source.effective_items if isinstance(source, Responses) else n
    facts = Facts(source.name, models[0], scores, n, effective, chance, ceiling, frontier, seeds)
    verdict, reason = decide(facts)
    index = indices.saturation_index(scores)
    bounds = indices.saturation_interval(scores, evidence.noise) if evidence and evidence.noise else None
    ranking = _ranking(models, scores, evidence)
    warnings = source.warnings
    if facts.best > ceiling + 1e-9:
        warnings += (f"The best score, {percent(facts.best)}, is above the ceiling of {percent(ceiling)}.",)
    return Benchmark(
        name=source.name,
        verdict=verdict,
        reason=reason,
        models=len(models),
        items=n,
        best=facts.best,
        chance=chance,
        ceiling=ceiling,
        headroom=max(0.0, ceiling - facts.best),
        detectable_gap=evidence.detectable_gap if evidence else None,
        saturation_index=index,
        saturation_low=bounds[0] if bounds else None,
        saturation_high=bounds[1] if bounds else None,
        plateau_index=indices.plateau_index(scores, n),
        entropy_index=indices.entropy_index(scores),
        test=evidence.test if evidence else None,
        separable_pairs=int(evidence.separation.behind.sum()) if evidence else None,
        tied_with_best=tuple(row.model for row in ranking[1:] if row.group == 1) if evidence else None,
        frontier=frontier,
        solved_by_all=solved[0],
        solved_by_none=solved[1],
        missing=source.missing,
        notes=source.notes + _index_caveats(facts, index, size),
        warnings=warnings,
        ranking=ranking,
        suspected_label_errors=suspects,
        history=None
        if source.dates is None
        else trace(source.models, unsorted, source.dates, n, chance, ceiling),
    )


def chance_of(source: Scores) -> float:
    if source.chance is not None:
        return source.chance
    if isinstance(source, Responses) and source.labels is not None:
        counts = np.unique(source.labels, return_counts=True)[1]
        if len(counts) > 1:
            return 1 / len(counts) if source.balanced else float(counts.max() / counts.sum())
    return 0.0


def _judge_rating(source: Leaderboard) -> Benchmark:
    """A score with no ceiling has an order, but no share of anything: not even S, which needs a true zero."""
    order = np.argsort(source.scores if source.lower_is_better else -source.scores, kind="stable")
    ranking = _ranking(tuple(source.models[place] for place in order), source.scores[order], None)
    return Benchmark(
        name=source.name,
        verdict="unknown",
        reason=without_ceiling(source.name, ranking[0].model, ranking[0].score, len(ranking)),
        models=len(ranking),
        items=source.n,
        best=ranking[0].score,
        missing=source.missing,
        notes=source.notes,
        warnings=source.warnings,
        ranking=ranking,
    )


def _frontier(source: Scores, members: Counts, scores: Floats, evidence: Evidence | None) -> Frontier:
    middle = len(members) // 2
    gap, alpha = max(0.0, float(scores[0] - scores[middle])), ALPHA / middle
    names = tuple(source.models[place] for place in members)
    solved = _solved(source.values[members]) if isinstance(source, Responses) else (None, None)
    # Equal scores are tied on a test set of any size.
    frontier = Frontier(names, names[middle], gap, None, alpha, True if gap == 0 else None, None, *solved)
    if evidence is None:
        return frontier
    p = float(evidence.p_against_best[middle])
    needed = None if evidence.gap_variance is None else items_to_detect(gap, evidence.gap_variance, alpha)
    if needed is not None and p > alpha and isinstance(source, Responses) and needed <= len(source.items):
        needed = None  # a handful of items, where the normal approximation promises too much
    return replace(frontier, p=p, tied=p > alpha, items_to_separate=needed)


def _ranking(models: tuple[str, ...], scores: Floats, evidence: Evidence | None) -> tuple[Ranked, ...]:
    if evidence is None:
        return tuple(map(Ranked, models, scores.tolist()))
    ranks = evidence.separation
    columns = (scores, evidence.low, evidence.high, ranks.ahead + 1, len(models) - ranks.behind)
    rest = (ranks.group + 1, evidence.p_against_best)
    return tuple(map(Ranked, models, *(column.tolist() for column in (*columns, *rest))))


def _solved(values: NDArray[Any]) -> tuple[int, int]:
    return int((values.min(axis=0) == 1).sum()), int((values.max(axis=0) == 0).sum())


def _suspects(source: Responses) -> tuple[Suspect, ...] | None:
    if len(source.models) < _FEWEST_FOR_SUSPECTS:
        return None
    if source.predictions is not None and source.labels is not None:
        doubts = doubts_from_predictions(source.predictions, source.labels)
    else:
        doubts = doubts_from_scores(source.values)
    return name_suspects(source, doubts, MOST_SUSPECTS)


def name_suspects(source: Responses, doubts: Doubts, most: int | None) -> tuple[Suspect, ...]:
    def class_name(numbers: NDArray[Any] | None, place: int) -> ItemId | None:
        if numbers is None:
            return None
        return source.classes[numbers[place]] if source.classes else int(numbers[place])

    return tuple(
        Suspect(
            source.items[item],
            float(doubts.strength[place]),
            float(source.values[:, item].mean(dtype=np.float64)),
            class_name(source.labels, item),
            class_name(doubts.rivals, place),
        )
        for place, item in enumerate(doubts.positions[:most].tolist())
    )


def _index_caveats(facts: Facts, index: float | None, size: int) -> tuple[str, ...]:
    """Where S would mislead a reader who took it alone."""
    if index is None:
        return ("S is undefined, since every score is 0.",) if len(facts.scores) > 1 else ()
    caveats = []
    if index < 0:
        caveats.append("S is below 0 because the scores' standard deviation exceeds their mean.")
    if index >= 0.9 and facts.best - facts.chance < 0.5 * (facts.ceiling - facts.chance):
        caveats.append(
            "S is high because the models are about equally weak, not because little room is left."
        )
    of_frontier = indices.saturation_index(facts.scores[:size])
    if of_frontier is not None and of_frontier - index >= 0.05:
        caveats.append(f"Weak models pull S down: over the best {size} alone it is much higher.")
    return tuple(caveats)
