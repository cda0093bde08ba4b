"""A study's results as sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from toprung.evaluation.result import Benchmark
from toprung.phrases import counted, listed
from toprung.render.tables import points
from toprung.stats.interval import Interval
from toprung.study.claims import SMALLER_GAINS_MORE, Claim
from toprung.study.comparisons import Comparison
from toprung.study.regimes import CONTROLS, CURRICULUM, MATCHED, RANDOM_ORDER, REVERSE
from toprung.study.report.words import bracket, metric_name, regime_phrase
from toprung.study.results import Results

_MOST_SENTENCES = 10  # for one question; the tables hold the rest
_MOST_NAMES = 10  # in one list
_FAIREST_CONTROLS = {
    MATCHED: "Against as many direct steps, the curriculum",
    RANDOM_ORDER: "Against the same pace in random order, paced training",
}


@dataclass(frozen=True)
class Finding:
    verdict: str
    text: str


def _few(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES + 1:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES:,} more"]
    return listed(names)


def _main_comparisons(results: Results) -> list[Comparison]:
    """Those of the curricula, on the hardest dataset that has any: the one that a curriculum is meant for."""
    of_curricula = [found for found in results.comparisons if found.regime not in CONTROLS]
    for info in reversed(results.plan.datasets):
        if here := [found for found in of_curricula or results.comparisons if found.dataset == info.name]:
            return here
    return []


def headline(results: Results) -> str:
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
    regimes = next(iter(groups)) if len(groups) == 1 else f"any of the {len(groups)} regimes"
    if all(found.seeds == 1 for found in comparisons):
        return f"{start} one seed cannot tell whether {regimes} beats {baseline}: add seeds."
    effects = [f"{regime} {effect}" for regime, found in groups.items() if (effect := _effects(found))]
    if effects:
        open_ = any(found.verdict == "inconclusive" for group in groups.values() for found in group)
        text = f"{start} against {baseline}, {'; '.join(effects)}{'; the rest is inconclusive' * open_}."
    else:
        models = "any model" if len({found.model for found in comparisons}) > 1 else first.model
        text = f"{start} this study cannot tell {regimes} from {baseline} for {models}."
    for control, opening in _FAIREST_CONTROLS.items():
        if first.baseline != control and (met := [each for each in comparisons if each.baseline == control]):
            text += f" {opening} {_effects(met) or 'is not shown to differ'}."
    return text


def _effects(comparisons: Sequence[Comparison]) -> str:
    models = {
        verb: [found.model for found in comparisons if found.verdict == verb] for verb in ("helps", "hurts")
    }
    return " and ".join(f"{verb} {_few(names)}" for verb, names in models.items() if names)


def _comparisons(results: Results) -> Iterator[Finding]:
    # Verdicts first, then direct training before the controls, in case the list is cut short.
    for found in sorted(
        _main_comparisons(results), key=lambda c: (c.verdict == "inconclusive", c.baseline in CONTROLS)
    ):
        text = (
            f"{found.model} on {found.dataset}: {regime_phrase(found.regime)} scores "
            f"{points(found.difference)} "
            f"points{bracket(found.low, found.high)} against {regime_phrase(found.baseline)}, "
            f"for {found.steps_ratio:.1f} times the steps."
        )
        # An interval that spans zero explains itself.
        spans_zero = found.low is not None and found.high is not None and found.low <= 0 <= found.high
        yield Finding(
            found.verdict,
            f"{text} {found.reason}" if found.verdict == "inconclusive" and not spans_zero else text,
        )


def _explanations(results: Results) -> Iterator[Finding]:
    models = defaultdict(list)
    for found in results.explanations:
        models[found.cause, found.reason].append(found.model)
    yield from (Finding(cause, f"{_few(names)}: {reason}") for (cause, reason), names in models.items())
    helps = any(each.regime == CURRICULUM and each.verdict == "helps" for each in _main_comparisons(results))
    if helps and not models:
        yield Finding(
            "unsettled",
            "The curriculum also takes more steps and sees more data. To learn whether its order matters, "
            'add "matched" and "reverse" to the regimes.',
        )


def _saturation(results: Results) -> Iterator[Finding]:
    """One for each dataset, under the first regime that has it."""
    first: dict[str, Benchmark] = {}
    for (dataset, _), benchmark in results.saturation.items():
        first.setdefault(dataset, benchmark)
    for benchmark in first.values():
        sentences = [benchmark.reason]
        if benchmark.saturation_index is not None:
            groups = ", then ".join(map(_few, benchmark.groups[:_MOST_NAMES]))
            if (more := len(benchmark.groups) - _MOST_NAMES) > 0:
                groups += f", then {counted(more, 'more group')}"
            ranks = f"Rank groups: {groups}."
            if len(benchmark.groups) == 1:
                ranks = "That lead is narrow: a correction over all pairs would leave it open." * (
                    benchmark.verdict.startswith(("disc", "near"))
                )
            sentences += [ranks, f"S = {benchmark.saturation_index:.3f}.", *benchmark.notes]
        yield Finding(benchmark.verdict, " ".join(filter(None, sentences)))


def _shifts(results: Results) -> Iterator[Finding]:
    for shift in results.shifts:
        changes = _few([f"{points(-drop.drop.value)} for {drop.model}" for drop in shift.drops])
        text = (
            f"From {shift.dataset} to {shift.test_set} ({shift.regime}), "
            f"the {metric_name(results)} moves by {changes}, in points."
        )
        swaps = listed([f"{behind} passes {ahead}" for ahead, behind in shift.swapped[:3]])
        ranking = {
            "holds": " The models keep their order.",
            "changes": f" The ranking changes: {swaps}.",
            "unsettled": f" {swaps or 'Their order differs'}, "
            "but no reversal is significant on both test sets.",
            None: "",
        }
        yield Finding(shift.ranking or "one model", text + ranking[shift.ranking])


def _claims(results: Results) -> Iterator[Finding]:
    datasets = {comparison.dataset for comparison in _main_comparisons(results)}
    groups: dict[tuple[str, str], list[Claim]] = defaultdict(list)
    for claim in results.claims:
        if claim.dataset in datasets:
            groups[claim.regime, claim.claim].append(claim)
    return map(_claim, groups.values())


def _claim(claims: Sequence[Claim]) -> Finding:
    first, regime = claims[0], regime_phrase(claims[0].regime)
    if first.claim == SMALLER_GAINS_MORE:
        return Finding(
            first.verdict,
            f"That the smaller model gains more from {regime} on {first.dataset} is "
            f"{first.verdict}: the gain of "
            f"{first.model} less that of {first.larger_model} is {points(first.difference)} points"
            f"{bracket(first.low, first.high)}.",
        )
    verdicts = list(dict.fromkeys(claim.verdict for claim in claims))
    parts = [
        f"{verdict} for {_few([c.model for c in claims if c.verdict == verdict])}" for verdict in verdicts
    ]
    text = f"That {regime} {first.claim} on {first.dataset} is {'; '.join(parts)}."
    return Finding(verdicts[0] if len(verdicts) == 1 else "varies", text)


def _forgetting(results: Results) -> Iterator[Finding]:
    groups = defaultdict(list)
    for found in results.forgetting:
        if found.regime != REVERSE:
            groups[found.regime].append(found)
    for regime, models in groups.items():
        changes = _few([f"{points(found.backward_transfer.value)} for {found.model}" for found in models])
        lost = all(found.backward_transfer.high < 0 for found in models)
        yield Finding(
            "forgets" if lost else "measured",
            f"By the end of {regime_phrase(regime)}, "
            f"the score on {listed(models[0].datasets[:-1])} has moved "
            f"by {changes}, in points.",
        )


def _order(results: Results) -> Iterator[Finding]:
    measured = [
        (info.name, Interval(**vars(info.difficulty))) for info in results.plan.datasets if info.difficulty
    ]
    if len(measured) > 1:
        text = ", then ".join(f"{name} (difficulty {found.value:.2f})" for name, found in measured) + "."
        close = [f"{a} and {b}" for (a, one), (b, other) in pairwise(measured) if one.overlaps(other)]
        text += (
            f" The intervals of {'; '.join(close)} overlap, so that order is not settled." if close else ""
        )
        yield Finding("not settled" if close else "measured", text)


def findings(results: Results) -> dict[str, list[Finding]]:
    """By the question that they answer."""
    questions = {
        "Does a curriculum help?": _comparisons,
        "What explains a gain?": _explanations,
        "Can these datasets tell the models apart?": _saturation,
        "Do the results hold on other test sets?": _shifts,
        "Do the paper's other claims hold?": _claims,
        "Are the earlier datasets forgotten?": _forgetting,
        "In which order did the datasets come?": _order,
    }
    answers = {question: list(answer(results)) for question, answer in questions.items()}
    return {question: _cut_short(found) for question, found in answers.items() if found}


def _cut_short(found: list[Finding]) -> list[Finding]:
    if len(found) <= _MOST_SENTENCES + 1:
        return found
    counts = Counter(finding.verdict for finding in found[_MOST_SENTENCES:])
    rest = listed([f"{count} {verdict}" for verdict, count in counts.items()])
    return [*found[:_MOST_SENTENCES], Finding("more", f"The tables hold the rest: {rest}.")]
