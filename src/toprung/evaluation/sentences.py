"""The findings in plain sentences, the same on a terminal, on a page and in a notebook."""

from collections import Counter
from collections.abc import Callable, Sequence

from toprung.evaluation.result import Benchmark, Findings
from toprung.evaluation.verdict import ordinal, percent, points
from toprung.phrases import counted, listed, some

_GROUPS_NAMED = 3


def headline(findings: Findings) -> str:
    if (resolution := findings.resolution) is not None:
        size = f"A test set of {counted(resolution.items, 'item')}"
        if resolution.detectable_gap is None:
            return f"{size} is too small to detect any gap between two models reliably."
        return (
            f"{size} can detect a gap of {points(resolution.detectable_gap)} between two models that score "
            "near 50%, and a smaller one near 0% or 100%."
        )
    if len(findings.benchmarks) == 1:
        return findings.benchmarks[0].reason
    verdicts = Counter(benchmark.verdict for benchmark in findings.benchmarks)
    spelled = {"floor": "at the floor", "nearly-saturated": "nearly saturated", "tied": "tied at the top"}
    parts = [
        f"{n} {'is' if n == 1 else 'are'} {spelled.get(verdict, verdict)}" for verdict, n in verdicts.items()
    ]
    said = listed(parts)
    if len(parts) == 1:
        said = "all " + said.partition(" ")[2] if len(findings.benchmarks) > 2 else "both" + said[1:]
    return f"Of {len(findings.benchmarks):,} benchmarks, {said}."


def summary(benchmark: Benchmark) -> list[str]:
    """What follows the verdict: the rank groups, and S."""
    lines = _groups(benchmark)
    if benchmark.saturation_index is not None:
        line = f"S = {benchmark.saturation_index:.3f}"
        if benchmark.saturation_low is not None:
            line += f" (95% interval {benchmark.saturation_low:.3f} to {benchmark.saturation_high:.3f})"
        items = "" if benchmark.items is None else f" and {counted(benchmark.items, 'item')}"
        lines.append(f"{line}, from {counted(benchmark.models, 'model')}{items}.")
    return lines


def _groups(benchmark: Benchmark) -> list[str]:
    groups, frontier = benchmark.groups, benchmark.frontier
    if not groups or frontier is None:
        return []

    def name(group: tuple[str, ...]) -> str:
        if len(group) > 2:
            return f"{group[0]} and {len(group) - 1:,} others"
        return " and ".join(group)

    line = f"{name(groups[0])} {'leads alone' if len(groups[0]) == 1 else 'are tied for first'}"
    line += "".join(
        f"; then {name(group)}{' (tied)' * (len(group) > 1)}" for group in groups[1:_GROUPS_NAMED]
    )
    if len(groups) > _GROUPS_NAMED:
        line += f"; then {counted(len(groups) - _GROUPS_NAMED, 'more group')}"
    lines = [f"Rank groups: {line}."]
    if benchmark.verdict in ("discriminating", "nearly-saturated") and frontier.middle in groups[0]:
        lines.append(
            f"The groups are corrected for all {_pairs(benchmark):,} pairs, so they are more cautious than "
            "the verdict, which needs only one test."
        )
    return lines


def _pairs(benchmark: Benchmark) -> int:
    return benchmark.models * (benchmark.models - 1) // 2


def facts(benchmark: Benchmark) -> list[tuple[str, str]]:
    """The figures behind the verdict, each under its name. What cannot be known is left out."""
    found, frontier = [], benchmark.frontier
    if benchmark.headroom is not None and benchmark.ceiling is not None and benchmark.chance is not None:
        span = f"ceiling {percent(benchmark.ceiling)}, chance {percent(benchmark.chance)}"
        found.append(("Room left", f"{points(benchmark.headroom)} ({span})"))
    if benchmark.detectable_gap is not None:
        found.append(("Smallest detectable gap", f"{points(benchmark.detectable_gap)}, at 80% power"))
    if frontier is not None and frontier.p is not None:
        test = f"{points(frontier.gap)}, p = {p_value(frontier.p)}"
        test += f" ({benchmark.test}; significant below {frontier.alpha:.3g})"
        found.append((f"Best against {ordinal(len(frontier.models) // 2 + 1)} best", test))
        if frontier.tied and frontier.items_to_separate is not None:
            found.append(("Items to separate them", f"{frontier.items_to_separate:,}, if that gap is real"))
        found.append(
            ("Separable pairs", f"{benchmark.separable_pairs:,} of {_pairs(benchmark):,}, after Holm")
        )
    if frontier is not None and benchmark.items and frontier.solved_by_all is not None:
        for label, of_all, of_frontier in (
            ("Solved by all", benchmark.solved_by_all, frontier.solved_by_all),
            ("Solved by none", benchmark.solved_by_none, frontier.solved_by_none),
        ):
            text = _share(of_all or 0, benchmark.items)
            if len(frontier.models) < benchmark.models:
                text += (
                    f"; among the best {len(frontier.models)}, {_share(of_frontier or 0, benchmark.items)}"
                )
            found.append((label, text))
    if benchmark.plateau_index is not None:
        found.append(("Plateau index", f"{benchmark.plateau_index:.3f} (1: the top five are within noise)"))
    if benchmark.entropy_index is not None:
        found.append(("Entropy index", f"{benchmark.entropy_index:.3f} (0: all scores are in one band)"))
    return found


def _share(part: int, whole: int) -> str:
    return f"{counted(part, 'item')} ({percent(part / whole)})"


def p_value(p: float) -> str:
    return f"{p:.4f}" if p >= 1e-4 else f"{max(p, 1e-99):.0e}"


def remarks(benchmarks: Sequence[Benchmark], of: Callable[[Benchmark], tuple[str, ...]]) -> list[str]:
    """Notes or warnings, each said once, with the benchmarks that it is about unless that is all of them."""
    about: dict[str, list[str]] = {}
    for benchmark in benchmarks:
        for text in dict.fromkeys(of(benchmark)):
            about.setdefault(text, []).append(benchmark.name)
    return [
        text if len(names) == len(benchmarks) else f"{some(names)}: {text}" for text, names in about.items()
    ]


def notes(findings: Findings) -> list[str]:
    return remarks(findings.benchmarks, lambda benchmark: benchmark.notes)


def warnings(findings: Findings) -> list[str]:
    return [*findings.warnings, *remarks(findings.benchmarks, lambda benchmark: benchmark.warnings)]
