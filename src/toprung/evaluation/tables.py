"""The findings as tables."""

from collections.abc import Sequence
from typing import Any

from toprung.evaluation.result import Benchmark, Findings, Ranked
from toprung.evaluation.sentences import p_value
from toprung.render.tables import Column, Table, decimals, percent

_INDEX, _WHOLE = decimals(3), decimals(0)


def _points(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def _score(benchmark: Benchmark, value: float) -> str:
    return f"{value:,.6g}" if benchmark.ceiling is None else percent(value)


def _table(name: str, title: str, columns: list[Column], rows: Sequence[Sequence[Any]], note: str) -> Table:
    """Without the columns in which nothing is known."""
    kept = [at for at in range(len(columns)) if any(row[at] is not None for row in rows)]
    return Table(name, title, [columns[at] for at in kept], [[row[at] for at in kept] for row in rows], note)


def overview(findings: Findings) -> Table | None:
    if (resolution := findings.resolution) is not None:
        return Table(
            "gaps",
            "Smallest detectable gap",
            [Column("Better model's score", percent), Column("Gap in points", _points)],
            resolution.gaps,
            "Two proportions at 5% significance and 80% power. Per-item results detect smaller gaps.",
        )
    if len(findings.benchmarks) == 1:
        return None
    columns = [Column("Benchmark"), Column("Verdict"), Column("Models", _WHOLE), Column("Items", _WHOLE)]
    columns += [Column("Best", str), Column("Gap", _points)]
    columns += [Column(name, _INDEX) for name in ("S", "Plateau", "Entropy")]
    rows = [
        (
            *(each.name, each.verdict, each.models, each.items, _score(each, each.best), each.detectable_gap),
            *(each.saturation_index, each.plateau_index, each.entropy_index),
        )
        for each in findings.benchmarks
    ]
    has_gap = any(each.detectable_gap is not None for each in findings.benchmarks)
    note = "Gap: the smallest that the test set can detect, in points." if has_gap else ""
    return _table("overview", "From most to least used up", columns, rows, note)


def ranking(benchmark: Benchmark, most: int, anchor: str = "") -> Table:
    def cells(row: Ranked) -> tuple[Any, ...]:
        interval = None if row.low is None or row.high is None else f"{_points(row.low)}-{_points(row.high)}"
        ranks = row.best_rank if row.best_rank == row.worst_rank else f"{row.best_rank}-{row.worst_rank}"
        p = "" if row is benchmark.ranking[0] and row.p_against_best else row.p_against_best
        return row.group, row.model, _score(benchmark, row.score), interval, ranks, p

    columns = [Column("Group", _WHOLE), Column("Model"), Column("Score", str), Column("95% interval", str)]
    columns += [Column("Rank", str), Column("p", lambda p: "" if p == "" else p_value(p))]
    title = "Ranking" if benchmark.models <= most else f"The best {most:,} of {benchmark.models:,}"
    note = "Rank: the places that the tests cannot rule out. p: against the best, before Holm's correction."
    rows = [cells(row) for row in benchmark.ranking[:most]]
    if benchmark.models == 1:
        rows = [(None, *rows[0][1:4], None, None)]
    return _table(f"ranking{anchor}", title, columns, rows, note if benchmark.test and len(rows) > 1 else "")


def suspects(benchmark: Benchmark, most: int, anchor: str = "") -> Table | None:
    found = benchmark.suspected_label_errors
    if not found:
        return None
    columns = [Column("Item"), Column("Label"), Column("Models say"), Column("Solved by", percent)]
    rows = [(each.item, each.given, each.suggested, each.solved_by, each.strength) for each in found[:most]]
    note = "Most models, and above all the strong ones, agree on another class. Look before you relabel."
    if found[0].suggested is None:
        note = "Strong models miss these at least as often as weak ones. Some will be merely hard."
    title = f"Suspected label errors, the worst {len(rows)}"
    return _table(f"suspects{anchor}", title, [*columns, Column("Strength", decimals(2))], rows, note)


def over_time(benchmark: Benchmark, most: int, anchor: str = "") -> Table | None:
    if benchmark.history is None or len(snapshots := benchmark.history.snapshots) < 2:
        return None
    places = sorted({round(step * (len(snapshots) - 1) / (most - 1)) for step in range(most)})
    rows = [tuple(vars(snapshots[place]).values()) for place in places]
    columns = [Column("Up to"), Column("Models", _WHOLE), Column("Best", percent)]
    columns += [Column(name, _INDEX) for name in ("S", "Plateau", "Entropy")]
    return _table(f"history{anchor}", "Over time", columns, rows, "")
