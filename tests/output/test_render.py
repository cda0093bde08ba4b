"""One Report on the terminal, on a page and in files."""

import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from toprung.render.charts import forest, image_spec
from toprung.render.export import chart_files, table_files, to_markdown
from toprung.render.html import save_page, to_html, to_notebook
from toprung.render.numbers import decimals, percent, points, with_interval
from toprung.render.report import Bullets, Chart, Column, Facts, PageOnly, Report, Section, Table, Text
from toprung.render.terminal import print_report
from toprung.stats.interval import Interval

MARKUP = "<b>&[red]=x</script>"


def chart(name="gains", label="a"):
    panel = forest([(label, Interval(0.1, -0.1, 0.2), ""), ("one seed", Interval(0.3), "")], "Gain", "~%")
    return Chart(name, "The chart's title", "A caption.", [panel])


def table(rows, **more):
    return Table("scores", "Scores", [Column("Model"), Column("Score", percent)], rows, **more)


def test_a_terminal_shows_the_answer_first_and_leaves_the_rest_to_the_page(capsys):
    blocks = [
        "A sentence.",
        table([("a", 0.5), ("b", None), ("c", 0.25)], terminal_rows=2),
        Section("Only charts", [chart()]),
        Section("Findings", [Bullets([Text("It does.", "helps")]), PageOnly(["How to read this."])]),
        Section("Empty", [Bullets([]), table([]), None, ""]),
    ]
    report = Report("Title", "The answer.", blocks, ["Mind this."])
    print_report(report)
    out, err = capsys.readouterr()
    assert [" ".join(line.split()) for line in out.splitlines() if not line.startswith("─")] == [
        *("The answer.", "A sentence.", "", "Scores", "Model Score", "a 50.00%", "b n/a"),
        *("The first 2 of 3 rows.", "", "Findings", "- [helps] It does."),
    ]
    assert err == "Warning: Mind this.\n"
    page, notebook = to_html(report), to_notebook(report)
    for text in ("25.00%", "Only charts", "How to read this."):
        assert (text in page, text in notebook) == (True, False)
    assert "<h2>Empty" not in page and "<script" not in notebook


def test_users_text_stays_text_in_every_block(tmp_path, open_page):
    blocks = [
        MARKUP,
        Bullets([MARKUP]),
        Facts([(MARKUP, MARKUP)]),
        table([(MARKUP, 0.5)]),
        chart(label=MARKUP),
    ]
    save_page(Report(MARKUP, MARKUP, [Section(MARKUP, blocks)], [MARKUP]), tmp_path / "page.html")
    page, errors = open_page(tmp_path / "page.html")
    assert (page.inner_text("main").count(MARKUP), errors) == (10, [])


def test_tables_keep_numbers_in_csv_and_escape_text_elsewhere():
    scores = table([("=a|b_", 0.125)])
    files = table_files([scores])
    assert files["tables/scores.csv"] == b"Model,Score\r\n'=a|b_,0.125\r\n"
    assert rb"=a\textbar{}b\_ & 12.50\% \\" in files["tables/scores.tex"]
    assert r"| =a\|b\_ | 12.50% |" in to_markdown(scores)


@pytest.mark.parametrize(
    ("interval", "options", "text"),
    [
        (Interval(0.8133, 0.801, 0.825), {}, "81.3% (80.1 to 82.5)"),
        (Interval(0.8133), {}, "81.3%"),
        (Interval(2, 1, 3), {"format": decimals(0), "named": True}, "2 (95% interval 1 to 3)"),
        (
            Interval(0.01, -0.00001, 0.02),
            {"format": points, "unit": " points"},
            "+1.00 points (-0.001 to +2.00)",
        ),
    ],
)
def test_an_interval_has_one_form(interval, options, text):
    assert with_interval(interval, **options) == text


def test_a_figure_for_a_paper_has_no_title():
    assert "The chart's title" not in json.dumps(image_spec(chart()))


@given(st.text(st.characters(), max_size=8))
def test_no_name_reaches_the_engine_with_a_character_that_xml_forbids(name):
    from xml.dom.minidom import parseString
    from xml.sax.saxutils import escape

    label = image_spec(chart(label=name))["concat"][0]["data"]["values"][0]["label"]
    assert parseString(f"<text>x{escape(label)}</text>").firstChild.firstChild.data == f"x{label}"


def test_a_chart_that_fails_costs_only_itself():
    broken = Chart("broken", "", "", [{"mark": "no such mark"}])
    files, warnings = chart_files([chart("first", "a\x0bb"), broken, chart("last", "\ud800\uffff")])
    assert list(files) == [f"figures/{name}.{end}" for name in ("first", "last") for end in ("png", "pdf")]
    assert Image.open(io.BytesIO(files["figures/first.png"])).width > 1000
    assert files["figures/last.pdf"].startswith(b"%PDF")
    assert len(warnings) == 1 and "figure for broken." in warnings[0]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_a_page_is_written_where_the_engine_cannot_start(tmp_path, monkeypatch):
    monkeypatch.setenv("TOPRUNG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    (tmp_path / "a.csv").write_text("model,accuracy\na,0.9\nb,0.7\n", encoding="utf-8")
    command = 'ulimit -v 4000000; exec "$0" -m toprung saturation a.csv --n 500 --html page.html'
    done = subprocess.run(
        ["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True, check=False
    )
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert done.returncode == 0
    assert "90.00%" in page and "the chart engine could not start" in page
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "page.html"]
