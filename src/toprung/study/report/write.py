"""Writing a study's results into its folder, and printing them."""

from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

from rich.console import Console

from toprung.files.strict_json import large_json
from toprung.files.write import write_bytes, write_text
from toprung.phrases import some
from toprung.render.figures import save_figure
from toprung.render.page import render_page
from toprung.render.tables import Table, csv_text, to_csv, to_latex
from toprung.render.terminal import print_line, print_table
from toprung.study.report.charts import FIGURES
from toprung.study.report.findings import findings, headline
from toprung.study.report.tables import TABLES, comparisons_table, saturation_table, shifts_table
from toprung.study.results import Results, run_row
from toprung.study.runs import RunResult

REPORT = "report.html"
RUN_COLUMNS = [field.name for field in fields(RunResult)]
_MOST_ON_A_PAGE, _MOST_ON_A_TERMINAL = (500, 60), (40, 20)  # rows and columns


def write_report(results: Results) -> None:
    folder = results.folder
    write_bytes(folder / "results.json", large_json(results.to_json()))
    write_text(
        folder / "results.csv", csv_text(RUN_COLUMNS, (list(run_row(run).values()) for run in results.runs))
    )
    tables, figures = {}, {}
    for table in (make(results) for make in TABLES):
        stem = folder / "tables" / table.name
        if table.rows:
            tables[table.name] = _cut_short(table, *_MOST_ON_A_PAGE)
            write_text(stem.with_suffix(".csv"), to_csv(table))
            write_text(stem.with_suffix(".tex"), to_latex(table))
        else:
            _remove_stale(stem, ".csv", ".tex")
    for figure in (make(results) for make in FIGURES):
        if figure.panels:
            figures[figure.name] = figure
            save_figure(figure, folder / "figures")
        else:
            _remove_stale(folder / "figures" / figure.name, ".png", ".pdf")
    page = render_page(
        "study.html",
        title=f"Study: {results.plan.name}",
        plan=results.plan,
        models=some(results.plan.models, 12),
        headline=headline(results),
        findings=findings(results),
        warnings=results.warnings,
        tables=tables,
        figures=figures,
    )
    write_text(folder / REPORT, page)


def _cut_short(table: Table, rows: int, columns: int) -> Table:
    cuts = [
        f"{most} of {count:,} {what}"
        for most, count, what in [(rows, len(table.rows), "rows"), (columns, len(table.columns), "columns")]
        if count > most
    ]
    if not cuts:
        return table
    return replace(
        table,
        columns=table.columns[:columns],
        rows=[row[:columns] for row in table.rows[:rows]],
        note=f"The first {' and '.join(cuts)}; tables/{table.name}.csv has all. {table.note}",
    )


def _remove_stale(stem: Path, *suffixes: str) -> None:
    """An earlier run's file would pass for this run's."""
    for suffix in suffixes:
        with suppress(OSError):
            stem.with_suffix(suffix).unlink()


def print_results(console: Console, results: Results) -> None:
    console.print()
    print_line(console, headline(results), "bold")
    for table in (comparisons_table(results), saturation_table(results), shifts_table(results)):
        if table.rows:
            print_table(console, _cut_short(table, *_MOST_ON_A_TERMINAL))
    for question, found in findings(results).items():
        console.print()
        print_line(console, question, "bold")
        for finding in found:
            print_line(console, f"- [{finding.verdict}] {finding.text}")
    console.print()
    for warning in results.warnings:
        print_line(console, f"Warning: {warning}", "yellow")
    print_line(console, f"Report: {results.folder / REPORT}")
