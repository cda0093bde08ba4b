"""Which few items tell models apart as the whole benchmark does, and what full score do they imply?"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from toprung.design.held_out import (
    HeldOut,
    ModelPairs,
    ModelSplit,
    Positions,
    VersusRandom,
    independence_note,
    random_splits,
    sorted_by_model,
    split_by_strength,
    versus_random,
    why_untested,
)
from toprung.design.items import (
    SUBSET_HEADER,
    ItemList,
    ScoreKeywords,
    check_count,
    check_keywords,
    read_benchmark,
)
from toprung.design.subset_report import subset_report
from toprung.errors import InputError
from toprung.files.arguments import checked
from toprung.files.paths import paths_among
from toprung.phrases import counted, some
from toprung.render.report import Report
from toprung.scores.arguments import ScoresInput, inputs_of
from toprung.scores.types import ItemId, Responses
from toprung.stats.proportions import Floats
from toprung.stats.selection import choose_items, fit_estimator

_MOST_CHOOSERS = 1_000  # time and memory grow with the number of pairs
_FEWEST_FOR_A_TEST = 6  # five disagreements, all one way, have p = 0.0625


@dataclass(frozen=True)
class ModelEstimate:
    model: str
    score: float  # on the full set
    subset_score: float
    estimate: float  # by the weights, which this model helped to fit
    held_out_estimate: float | None  # the mean over the splits in which it was held out


@dataclass(frozen=True)
class ForStronger:
    """One more split, with no interval: the weaker half of the models choose for the stronger."""

    kept: float
    random_kept: float  # the mean of several draws
    error: float


@dataclass(frozen=True)
class HeldOutSubset(HeldOut):
    """How subsets of this size did on held-out models. `ModelPairs` defines the first three measures."""

    kept: VersusRandom | None  # None if the full set separates no pair
    reversed: VersusRandom | None
    ties_split: VersusRandom | None  # None if it separates every pair
    error: VersusRandom | None  # the mean absolute error of the estimated full score
    error_95: float  # 95% of the estimates were at least this close
    for_stronger: ForStronger | None  # None if the full set separates no two of the stronger models


@dataclass(frozen=True, kw_only=True, repr=False)
class Subset(ItemList):
    """The chosen `items`, the `weights` and `intercept` for a full score, and the `held_out` results."""

    name: str
    items: tuple[ItemId, ...]
    full_size: int
    weights: tuple[float, ...]  # the full score is about intercept + the sum of weight x score
    intercept: float
    solved_by: tuple[float, ...]  # each item's mean score
    models: tuple[ModelEstimate, ...]  # best first
    held_out: HeldOutSubset | None
    untested: str | None  # why there is no held-out result
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def estimate(self, scores: Mapping[ItemId, float] | ArrayLike) -> float:
        """The full score of a model that was run on the subset alone.

        `scores` run from 0 for wrong to 1 for right, whatever the input's scale and direction were. Give a
        mapping or a Series by item, or a list in the order of `items`.
        """
        if hasattr(scores, "items"):
            # As text: whether the id 7 is text or a number depends on what read it.
            by_item: dict[str, Any] = {str(item): score for item, score in scores.items()}
            if len(by_item) < len(list(scores.items())):
                raise InputError(
                    "The scores repeat an item. Give one model's score on each item of the subset."
                )
            if missing := [item for item in self.items if str(item) not in by_item]:
                raise InputError(
                    f"The scores lack {counted(len(missing), 'item')} of the subset: {some(missing)}."
                )
            scores = [by_item[str(item)] for item in self.items]
        try:
            values = np.asarray(scores, dtype=np.float64)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != (len(self.items),) or not ((values >= 0) & (values <= 1)).all():
            raise InputError(
                f"Give {counted(len(self.items), 'score')} from 0 to 1, one for each item of the subset."
            )
        return float(_estimate(values, np.array(self.weights), self.intercept))

    def _report(self) -> Report:
        return subset_report(self)

    def _header_and_rows(self) -> tuple[Sequence[str], list[tuple[Any, ...]]]:
        rows = zip(self.items, self.weights, self.solved_by, strict=True)
        return SUBSET_HEADER, [(item, weight, self.intercept, solved) for item, weight, solved in rows]


@checked()
def subset(
    inputs: "ScoresInput | Sequence[ScoresInput]",
    /,
    *more: ScoresInput,
    size: int,
    only: str | None = None,
    **reading: Unpack[ScoreKeywords],
) -> Subset:
    """Choose the `size` items that best keep a benchmark's power to tell models apart.

    An input is anything that `saturation` reads with a score for each item.

    Args:
        only: the benchmark's name, if the inputs hold several.
        reading: `score`, `model`, `benchmark`, `item`, `seed`, `cluster_by`, `where`, `labels`, `layout`,
            `benchmarks`, `scale` and `lower_is_better`, as in `saturation`; and `family`, whose members are
            held out together.

    Raises:
        InputError: naming the file, the place, the cause and the remedy.
    """
    check_keywords("subset", reading)
    size, listed = check_count("--size", size, 1), inputs_of(inputs, more)
    source, _ = read_benchmark(listed, only, reading)
    return replace(
        select(source, size), _inputs=paths_among(*listed, reading.get("labels"), reading.get("benchmarks"))
    )


def select(source: Responses, size: int) -> Subset:
    """Choose the items with all the models, and test the method by choosing again with half of them."""
    source = sorted_by_model(source)
    warnings = source.warnings + _check_size(source, size)
    chosen = _choose(source, size)
    weights, intercept = _fit(source, chosen)
    values = source.values[:, chosen]
    untested = why_untested(source)
    held_out, held_out_estimates = (None, {}) if untested else _hold_out(source, size)
    columns = (source.scores, values.mean(axis=1, dtype=np.float64), _estimate(values, weights, intercept))
    models = [
        ModelEstimate(name, score, on_subset, estimate, held_out_estimates.get(name))
        for name, (score, on_subset, estimate) in zip(
            source.models, np.column_stack(columns).tolist(), strict=True
        )
    ]
    notes = source.notes + independence_note(source)
    if len(models) > _MOST_CHOOSERS:
        notes += (f"The items were chosen with {_MOST_CHOOSERS:,} of the models, evenly spaced in rank.",)
    return Subset(
        name=source.name,
        items=tuple(source.items[at] for at in chosen.tolist()),
        full_size=len(source.items),
        weights=tuple(weights.tolist()),
        intercept=intercept,
        solved_by=tuple(values.mean(axis=0, dtype=np.float64).tolist()),
        models=tuple(sorted(models, key=lambda each: -each.score)),
        held_out=held_out,
        untested=untested,
        notes=notes,
        warnings=warnings,
    )


def _check_size(source: Responses, size: int) -> tuple[str, ...]:
    """Raise InputError if no such subset can be chosen. Returns warnings."""
    name, items = source.name, len(source.items)
    if size > items:
        raise InputError(
            f"--size is {size:,}, but {name} has only {counted(items, 'item')} with a score from every "
            f"model. Give {items:,} or fewer."
        )
    if len(source.models) < 2:
        raise InputError(f"{name} has one model, so nothing shows which items tell models apart. Add models.")
    informative = int((source.values.max(axis=0) != source.values.min(axis=0)).sum())
    if not informative:
        raise InputError(
            f"The models of {name} score alike on every item, so no item is a better choice than another. "
            "Add models that differ."
        )
    warnings = []
    if informative < size < items:
        warnings.append(
            f"The models differ on only {counted(informative, 'item')}. The subset is filled up with the "
            "hardest of the other items."
        )
    if size < _FEWEST_FOR_A_TEST:
        warnings.append(f"Fewer than {_FEWEST_FOR_A_TEST} items can never show a significant difference.")
    return tuple(warnings)


def _choose(source: Responses, size: int) -> Positions:
    source = _limit_choosers(source)
    weights = source.weighted(np.ones(len(source.items))) if source.balanced else None
    return choose_items(source.values, size, weights)


def _fit(source: Responses, chosen: Positions) -> tuple[Floats, float]:
    """The weights and the intercept that estimate the full score from the chosen items."""
    if len(chosen) == len(source.items):
        return source.weighted(np.ones(len(chosen))) / len(chosen), 0.0
    source = _limit_choosers(source)
    return fit_estimator(source.values[:, chosen], source.scores)


def _estimate(values: Floats, weights: Floats, intercept: float) -> Floats:
    return np.asarray(np.clip(values @ weights + intercept, 0, 1))


def _limit_choosers(source: Responses) -> Responses:
    if len(source.models) <= _MOST_CHOOSERS:
        return source
    ranks = np.linspace(0, len(source.models) - 1, _MOST_CHOOSERS).round().astype(int)
    return source.of_models(np.argsort(source.scores, kind="stable")[ranks])


def _hold_out(source: Responses, size: int) -> tuple[HeldOutSubset, dict[str, float]]:
    """The held-out measures, and each model's mean estimate over the splits in which it was held out."""
    splits, results, chosen_errors = random_splits(source), [], []
    by_model: dict[str, list[float]] = defaultdict(list)
    for split in splits:
        choosers, judges = source.of_models(split.choosers), source.of_models(split.judges)
        full = ModelPairs.of(judges)
        arms = (_choose(choosers, size), split.random_items(len(source.items), size))
        estimates = [_estimate(judges.values[:, items], *_fit(choosers, items)) for items in arms]
        parts = [_pairs_on(judges, items) for items in arms]
        errors = np.abs(np.array(estimates) - judges.scores)
        shares = [tuple(map(measure, parts)) for measure in (full.kept_by, full.reversed_by, full.split_by)]
        results.append([*shares, tuple(errors.mean(axis=1))])
        chosen_errors.append(errors[0])
        for name, value in zip(judges.models, estimates[0].tolist(), strict=True):
            by_model[name].append(value)
    kept, reversals, ties_split, error = zip(*results, strict=True)
    held_out = HeldOutSubset.of(
        source,
        splits,
        kept=versus_random(kept, better=1),
        reversed=versus_random(reversals, better=-1),
        ties_split=versus_random(ties_split, better=None),
        error=versus_random(error, better=-1),
        error_95=float(np.quantile(np.concatenate(chosen_errors), 0.95)),
        for_stronger=_for_stronger(source, size, splits),
    )
    return held_out, {name: float(np.mean(values)) for name, values in by_model.items()}


def _for_stronger(source: Responses, size: int, splits: Sequence[ModelSplit]) -> ForStronger | None:
    """`splits` lend their random items."""
    split = split_by_strength(source)
    choosers, judges = source.of_models(split.choosers), source.of_models(split.judges)
    if not (full := ModelPairs.of(judges)).separated.any():
        return None
    chosen = _choose(choosers, size)
    draws = (each.random_items(len(source.items), size) for each in splits)
    kept, *at_random = (full.kept_by(_pairs_on(judges, items)) for items in (chosen, *draws))
    errors = _estimate(judges.values[:, chosen], *_fit(choosers, chosen)) - judges.scores
    return ForStronger(kept, float(np.mean(at_random)), float(np.abs(errors).mean()))


def _pairs_on(judges: Responses, items: Positions) -> ModelPairs:
    # Whoever runs a subset takes its plain mean, even where the full score is balanced over classes.
    return ModelPairs.of(replace(judges.on_items(items), balanced=False))
