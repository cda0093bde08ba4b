"""Tiers from models' results on each item."""

from collections import Counter
from dataclasses import replace

import numpy as np

from toprung.design import graded, suspects, trial
from toprung.design.graded import GradedItem, Grading, Tier, TierTrial
from toprung.design.trial import Pairs, Positions, Trial
from toprung.errors import InputError
from toprung.evaluation.judge import chance_of, judge, name_suspects
from toprung.evaluation.result import Benchmark
from toprung.scores.model import Responses
from toprung.stats import irt
from toprung.stats.proportions import Floats

_DECIMALS = 4  # far below any standard error, and above what the order of a sum can change


def grade_items(source: Responses, count: int, *, top: int, ceiling: float) -> Grading:
    """All the models grade the tiers that are given back. The trial tests the method, with half of them."""
    source = trial.by_name(source)
    fit, doubts = irt.fit(source.values), suspects.find_suspects(source)
    difficulty = _difficulty(source, fit)
    members = graded.cut(difficulty, doubts.positions, count)
    if members is None:
        raise InputError(graded.too_many_tiers(source.name, count, difficulty, doubts.positions))
    # A small tier can be nearly all of one class, and a model that guesses does not know which.
    plain = replace(source, chance=chance_of(source), dates=None, notes=(), warnings=())
    verdicts = [_judge(plain, items, place, top, ceiling) for place, items in enumerate(members)]
    held_out, trials, untested = None, None, trial.too_few(source)
    if untested is None:
        held_out, trials = _try_out(plain, count, top, ceiling)
        if held_out is None:
            untested = (
                f"Half of the models are too few to tell {count} levels of difficulty apart, so nothing here "
                "is tested on unseen models. Ask for fewer tiers, or add models."
            )
    solved = source.values.mean(axis=0, dtype=np.float64)
    tiers = tuple(
        Tier(
            graded.tier_name(place),
            tuple(source.items[at] for at in items.tolist()),
            float(difficulty[items[0]]),
            float(difficulty[items[-1]]),
            verdicts[place].mean_score,
            verdicts[place].verdict,
            trials[place] if trials else None,
            verdicts[place],
        )
        for place, items in enumerate(members)
    )
    errors, slopes = fit.difficulty_error.round(_DECIMALS), fit.discrimination.round(_DECIMALS)
    columns = (graded.tier_names(members, len(solved)), difficulty, errors, slopes, solved, _labels(source))
    abilities = zip(source.models, fit.ability.round(_DECIMALS).tolist(), strict=True)
    notes = source.notes + graded.unevenness_note(members) + trial.independence_note(source)
    if len(source.models) < suspects.FEWEST_MODELS:
        notes += (f"Label errors were not looked for: that needs {suspects.FEWEST_MODELS} models.",)
    return Grading(
        name=source.name,
        graded_by="models",
        tiers=tiers,
        suspected_label_errors=name_suspects(source, doubts, None),
        estimates=tuple(map(GradedItem, source.items, *(column.tolist() for column in columns))),
        abilities=dict(sorted(abilities, key=lambda pair: -pair[1])),
        held_out=held_out,
        untested=untested,
        notes=notes,
        warnings=source.warnings,
    )


def _labels(source: Responses) -> np.ndarray:
    if source.labels is None:
        return np.full(len(source.items), None)
    return np.array(source.classes, dtype=object)[source.labels] if source.classes else source.labels


def _difficulty(source: Responses, fit: irt.Fit) -> Floats:
    """An item that all solve is held back only by its prior, which must not leave it harder than another."""
    difficulty = fit.difficulty.round(_DECIMALS)
    difficulty[source.values.min(axis=0) == 1] = difficulty.min()
    difficulty[source.values.max(axis=0) == 0] = difficulty.max()
    return difficulty


def _judge(source: Responses, items: Positions, place: int, top: int, ceiling: float) -> Benchmark:
    tier = replace(source.on_items(items), name=graded.tier_name(place), predictions=None)
    # Within one tier, every hard item would look like a label error.
    return replace(judge(tier, top=top, ceiling=ceiling), suspected_label_errors=None)


def _try_out(
    source: Responses, count: int, top: int, ceiling: float
) -> tuple[Trial | None, list[TierTrial] | None]:
    splits, used = list(trial.halves(source)), []
    results: list[list[tuple[tuple[Benchmark, float], ...]]] = [[] for _ in range(count)]
    for split in splits:
        choosers, judges = source.of_models(split.choosers), source.of_models(split.judges)
        difficulty = _difficulty(choosers, irt.fit(choosers.values))
        members = graded.cut(difficulty, suspects.find_suspects(choosers).positions, count)
        if members is None:
            continue
        used.append(split)
        full = Pairs.of(judges)
        for place, items in enumerate(members):
            arms = (items, split.random_items(len(source.items), len(items)))
            results[place].append(
                tuple(
                    (_judge(judges, each, place, top, ceiling), full.kept_by(Pairs.of(judges.on_items(each))))
                    for each in arms
                )
            )
    if 2 * len(used) < len(splits):
        return None, None
    return Trial.of(source, used), [_summary(each) for each in results]


def _summary(splits: list[tuple[tuple[Benchmark, float], ...]]) -> TierTrial:
    """From each split's verdict and share of pairs kept, on the tier and on random items."""

    ((verdict, times),) = Counter(tier.verdict for (tier, _), _ in splits).most_common(1)
    return TierTrial(
        size=round(np.mean([tier.items or 0 for (tier, _), _ in splits])),
        score=trial.contrast([(tier.mean_score, other.mean_score) for (tier, _), (other, _) in splits], None),
        kept=trial.contrast([(kept, at_random) for (_, kept), (_, at_random) in splits], better=1),
        verdict=verdict,
        verdict_share=times / len(splits),
        random_verdict=Counter(other.verdict for _, (other, _) in splits).most_common(1)[0][0],
    )
