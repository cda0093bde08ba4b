"""The findings on a terminal: one benchmark in full, or many in brief."""

from rich.console import Console

from toprung.evaluation import sentences, tables
from toprung.evaluation.result import Benchmark, Findings
from toprung.render.terminal import open_console, print_line, print_notes, print_table


def print_findings(findings: Findings) -> None:
    console = open_console()
    print_line(console, sentences.headline(findings), "bold")
    if (overview := tables.overview(findings)) is None:
        _print_in_full(console, findings.benchmarks[0])
    else:
        print_table(console, overview)
        for benchmark in findings.benchmarks:
            _print_in_brief(console, benchmark)
    print_notes(console, sentences.notes(findings))


def _print_in_full(console: Console, benchmark: Benchmark) -> None:
    for line in sentences.summary(benchmark):
        print_line(console, line)
    print_table(console, tables.ranking(benchmark, 10))
    if facts := sentences.facts(benchmark):
        console.print()
    for name, value in facts:
        print_line(console, f"{name:<25}{value}")
    for table in (tables.suspects(benchmark, 5), tables.over_time(benchmark, 6)):
        if table is not None:
            print_table(console, table)
    if benchmark.history is not None and len(benchmark.history.snapshots) > 1:
        print_line(console, benchmark.history.reason)


def _print_in_brief(console: Console, benchmark: Benchmark) -> None:
    console.print()
    print_line(console, benchmark.reason, "bold")
    lines = sentences.summary(benchmark)
    if benchmark.history is not None and len(benchmark.history.snapshots) > 1:
        lines.append(benchmark.history.reason)
    for line in lines:
        print_line(console, f"  {line}")
