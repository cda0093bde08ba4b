"""The findings as one offline page, or as a fragment for a notebook."""

import jinja2

from toprung.evaluation import charts, sentences, tables
from toprung.evaluation.result import Findings
from toprung.render.page import render_page

_MOST_CHARTED = 30  # benchmarks, since a browser draws every chart as the page opens


def render(findings: Findings) -> str:
    names = [benchmark.name for benchmark in findings.benchmarks]
    return render_page(
        "saturation.html",
        title=f"Is {names[0]} saturated?" if len(names) == 1 else "Benchmark saturation",
        findings=findings,
        sentences=sentences,
        tables=tables,
        charts=charts,
        most_charted=_MOST_CHARTED,
    )


def render_for_notebook(findings: Findings) -> str:
    """No script and no style of its own, so that it takes the notebook's theme and survives export."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("toprung.render"), autoescape=True)
    return templates.get_template("saturation_notebook.html").render(
        findings=findings, sentences=sentences, tables=tables
    )
