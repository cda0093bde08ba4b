"""A study's results as sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from toprung.evaluation.result import Benchmark
from toprung.phrases import counted, listed
from toprung.render.numbers import percent, points, with_interval
from toprung.render.report import Text
from toprung.stats.interval import Interval
from toprung.store.plan import Plan
from toprung.study.claims import FASTER, OVERFITS_LESS, SMALLER_GAINS_MORE, SMOOTHER, Claim
from toprung.study.comparisons import Comparison
from toprung.study.regimes import (
    CONTROLS,
    CURRICULUM,
    MATCHED,
    RANDOM_ORDER,
    REVERSE,
    regime_phrase,
)
from toprung.study.results import Results

_MOST_SENTENCES = 10  # for one question; the tables hold the rest
_MOST_NAMES = 10  # in one list
_VERBS = {"helps": "beats", "hurts": "loses to", "inconclusive": "does not clearly differ from"}
# The controls that take as many steps as their regime, which the headline mentions too.
_EQUAL_STEP_CONTROLS = {
    MATCHED: "Against direct training with as many steps, the curriculum",
    RANDOM_ORDER: "Against the same pace in random order, paced training",
}
_OPPOSITES = {
    FASTER: "converges more slowly",
    SMOOTHER: "converges less smoothly",
    OVERFITS_LESS: "overfits more",
}


def is_papers_study(plan: Plan) -> bool:
    """Only a study of the paper's three datasets is set beside the paper."""
    return {info.name for info in plan.datasets} == {"mnist", "fashion-mnist", "cifar10"}


def metric_name(results: Results) -> str:
    return results.plan.metric.replace("_", " ")


def headline(results: Results) -> str:
    """The study's answer: which regime wins on the hardest dataset, or else whether that is saturated."""
    if not results.runs:
        return "No run has finished, so there is nothing to compare."
    comparisons = _main_comparisons(results)
    if not comparisons:
        return list(results.saturation.values())[-1].reason
    first = comparisons[0]
    start, baseline = f"On {first.dataset},", regime_phrase(first.baseline)
    groups: dict[str, list[Comparison]] = defaultdict(list)
    for found in comparisons:
        if found.baseline == first.baseline:
            groups[regime_phrase(found.regime)].append(found)
    if all(found.seeds == 1 for found in comparisons):
        regimes = next(iter(groups)) if len(groups) == 1 else f"any of the {len(groups)} regimes"
        return f"{start} one seed cannot tell whether {regimes} beats {baseline}: add seeds."
    clauses = [
        f"{regime} {outcome}"
        for regime, found in groups.items()
        if (outcome := _outcome(found, f"beats {baseline}", f"loses to {baseline}"))
    ]
    if not clauses:
        subject = f"{next(iter(groups))} is not" if len(groups) == 1 else "no regime is"
        models = "any model" if len({found.model for found in comparisons}) > 1 else first.model
        clauses = [f"{subject} clearly better or worse than {baseline} for {models}"]
    elif any(found.verdict == "inconclusive" for group in groups.values() for found in group):
        clauses.append("the other comparisons are inconclusive")
    text = f"{start} {'; '.join(clauses)}."
    for control, opening in _EQUAL_STEP_CONTROLS.items():
        if first.baseline != control and (met := [each for each in comparisons if each.baseline == control]):
            text += f" {opening} {_outcome(met, 'wins', 'loses') or 'shows no clear difference'}."
    return text


def findings(results: Results) -> dict[str, list[Text]]:
    """The sentences behind the headline, each with its verdict, by topic. Empty topics are left out."""
    topics = {
        "gains": _gains,
        "causes": _causes,
        "saturation": _saturation,
        "test-sets": _shifts,
        "claims": _claims,
        "forgetting": _forgetting,
        "order": _order,
    }
    return {topic: _cut_short(found) for topic, write in topics.items() if (found := list(write(results)))}


def _main_comparisons(results: Results) -> list[Comparison]:
    """The comparisons on the last dataset that has any. Those of controls are the last resort."""
    of_curricula = [found for found in results.comparisons if found.regime not in CONTROLS]
    for info in reversed(results.plan.datasets):
        if here := [found for found in of_curricula or results.comparisons if found.dataset == info.name]:
            return here
    return []


def _outcome(comparisons: Sequence[Comparison], wins: str, loses: str) -> str:
    """As in "wins for mlp, and loses for lenet5". Empty if all are inconclusive."""
    return ", and ".join(
        f"{verb} for {_few(models)}"
        for verdict, verb in [("helps", wins), ("hurts", loses)]
        if (models := [found.model for found in comparisons if found.verdict == verdict])
    )


def _gains(results: Results) -> Iterator[Text]:
    # Clear verdicts first, then direct training before the controls, in case the list is cut short.
    for found in sorted(
        _main_comparisons(results), key=lambda c: (c.verdict == "inconclusive", c.baseline in CONTROLS)
    ):
        times = "about" if round(found.steps_ratio, 1) == 1 else f"{found.steps_ratio:.1f} times"
        text = (
            f"For {found.model} on {found.dataset}, {regime_phrase(found.regime)} ({percent(found.score)}) "
            f"{_VERBS[found.verdict]} {regime_phrase(found.baseline)} ({percent(found.baseline_score)}): "
            f"{_in_points(found.interval)}, with {times} as many steps."
        )
        spans_zero = found.interval.is_bounded and found.interval.low <= 0 <= found.interval.high
        if found.verdict == "inconclusive" and not spans_zero:
            text += f" {found.reason}"
        yield Text(text, found.verdict)


def _causes(results: Results) -> Iterator[Text]:
    models = defaultdict(list)
    for found in results.explanations:
        models[found.cause, found.reason].append(found.model)
    yield from (Text(f"{_few(names)}: {reason}", cause) for (cause, reason), names in models.items())
    helps = any(each.regime == CURRICULUM and each.verdict == "helps" for each in _main_comparisons(results))
    if helps and not models:
        yield Text(
            "The curriculum also takes more steps and sees more data. To learn whether its order matters, "
            'add "matched" and "reverse" to the regimes.',
            "unsettled",
        )


def _saturation(results: Results) -> Iterator[Text]:
    """One for each dataset, under the first regime that has it."""
    first: dict[str, Benchmark] = {}
    for (dataset, _), benchmark in results.saturation.items():
        first.setdefault(dataset, benchmark)
    for benchmark in first.values():
        sentences = [benchmark.reason]
        if benchmark.saturation_index is not None:
            if len(benchmark.groups) > 1:
                groups = [_few(group) for group in benchmark.groups[:_MOST_NAMES]]
                if (more := len(benchmark.groups) - _MOST_NAMES) > 0:
                    groups.append(counted(more, "more group"))
                sentences.append(f"From best to worst: {', then '.join(groups)}.")
            elif benchmark.verdict in ("discriminating", "nearly-saturated"):
                sentences.append(
                    "That lead is narrow: it is not significant once all pairs are corrected for."
                )
            sentences += [f"The Saturation Index is {benchmark.saturation_index:.3f}.", *benchmark.notes]
        yield Text(" ".join(sentences), benchmark.verdict)


def _shifts(results: Results) -> Iterator[Text]:
    for shift in results.shifts:
        changes = _few([_change(drop.model, -drop.drop.value) for drop in shift.drops])
        text = (
            f"With {regime_phrase(shift.regime)}, tested on {shift.test_set} in place of {shift.dataset}, "
            f"{changes}."
        )
        swaps = listed([f"{behind} overtakes {ahead}" for ahead, behind in shift.swapped[:3]])
        ranking = {
            "holds": " The ranking stays the same.",
            "changes": f" The ranking changes: {swaps}.",
            "unsettled": f" {f'Here {swaps}' if swaps else 'The ranking differs'}, but that could be noise.",
            None: "",
        }
        yield Text(text + ranking[shift.ranking], shift.ranking or "one model")


def _claims(results: Results) -> Iterator[Text]:
    datasets = {comparison.dataset for comparison in _main_comparisons(results)}
    groups: dict[tuple[str, str], list[Claim]] = defaultdict(list)
    for claim in results.claims:
        if claim.dataset in datasets and is_papers_study(results.plan):
            groups[claim.regime, claim.claim].append(claim)
    return map(_claim, groups.values())


def _claim(claims: Sequence[Claim]) -> Text:
    """One claim on one dataset and regime, for all models."""
    first, regime = claims[0], regime_phrase(claims[0].regime)
    if first.claim == SMALLER_GAINS_MORE:
        amount = {
            "supported": "more than",
            "contradicted": "less than",
            "not settled": "not clearly more than",
        }
        return Text(
            f"The paper says that a smaller model gains more. On {first.dataset}, {first.model}'s gain from "
            f"{regime} is {amount[first.verdict]} {first.larger_model}'s: "
            f"{_in_points(Interval.of(first.difference, first.low, first.high))}.",
            first.verdict,
        )
    phrases = {
        "supported": f"{first.claim} than direct training",
        "contradicted": f"{_OPPOSITES[first.claim]} than direct training",
        "not settled": "shows no clear difference",
    }
    parts = {
        verdict: f"{phrase} for {_few(models)}"
        for verdict, phrase in phrases.items()
        if (models := [claim.model for claim in claims if claim.verdict == verdict])
    }
    return Text(
        f"The paper says that a curriculum {first.claim}. "
        f"On {first.dataset}, {regime} {', and '.join(parts.values())}.",
        first.verdict if len(parts) == 1 else "varies",
    )


def _forgetting(results: Results) -> Iterator[Text]:
    groups = defaultdict(list)
    for found in results.forgetting:
        if found.regime != REVERSE:
            groups[found.regime].append(found)
    for regime, models in groups.items():
        changes = _few([_change(found.model, found.backward_transfer.value) for found in models])
        forgets = all(found.backward_transfer.high < 0 for found in models)
        yield Text(
            f"On {listed(models[0].datasets[:-1])}, by the end of {regime_phrase(regime)}, "
            f"{changes} on average.",
            "forgets" if forgets else "measured",
        )


def _order(results: Results) -> Iterator[Text]:
    measured = [
        (info.name, Interval(**vars(info.difficulty))) for info in results.plan.datasets if info.difficulty
    ]
    if len(measured) > 1:
        text = ", then ".join(f"{name} (difficulty {found.value:.2f})" for name, found in measured) + "."
        close = [f"{a} and {b}" for (a, one), (b, other) in pairwise(measured) if one.overlaps(other)]
        if close:
            text += f" The intervals of {', and of '.join(close)} overlap, so either could be the harder."
        yield Text(text, "not settled" if close else "measured")


def _in_points(difference: Interval) -> str:
    return with_interval(difference, points, unit=" points", named=True)


def _change(model: str, difference: float) -> str:
    """As in "mlp loses 1.20 points"."""
    if not round(difference, 9):
        return f"{model} neither gains nor loses"
    return f"{model} {'gains' if difference > 0 else 'loses'} {points(difference)[1:]} points"


def _few(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES + 1:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES:,} more"]
    return listed(names)


def _cut_short(found: list[Text]) -> list[Text]:
    if len(found) <= _MOST_SENTENCES + 1:
        return found
    counts = Counter(finding.verdict for finding in found[_MOST_SENTENCES:])
    rest = listed([f"{count} {verdict}" for verdict, count in counts.items()])
    return [*found[:_MOST_SENTENCES], Text(f"The tables hold the rest: {rest}.", "more")]
