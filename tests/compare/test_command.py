"""`toprung compare` as a user runs it: its JSON, its files, and its exit code."""

import csv
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from compare_kit import discordant, long, pair, suite

import toprung

ODD_NAME = "=<b>x</b> | 50% _a_ \\input"
FILES = ["--html", "a.html", "--csv", "a.csv", "--latex", "a.tex", "--markdown", "a.md"]


@pytest.fixture(autouse=True)
def _results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suite(law=pair(40, 10, 300), art=pair(5, 30, 300)).to_csv("suite.csv", index=False)
    pair(40, 10, 300).to_csv("quiz.csv", index=False)


def test_the_json_has_the_keys_of_the_contract_and_is_the_functions(cli):
    code, out, _ = cli("compare", "suite.csv", "--json")
    document = json.loads(out, parse_constant=pytest.fail)
    assert (code, document) == (0, toprung.compare("suite.csv").to_json())
    shared = {"model", "difference", "low", "high", "verdict"}
    assert document["baseline"] == "old"
    assert set(document["comparisons"][0]) >= shared | {"benchmark", "items", "p", "gained", "lost"}
    assert set(document["overall"][0]) >= shared


def test_the_first_sentence_is_the_answer(cli):
    assert cli("compare", "quiz.csv")[1].startswith("new is better than old on quiz: +10.00 points (95%")
    assert "It is better on law and worse on art." in cli("compare", "suite.csv")[1].splitlines()[0]
    old, new = discordant(40, 10, 300)
    assert repr(toprung.compare(long(old=old, same=old, new=new))).startswith("Only new is better than old")


def test_the_function_takes_the_keywords_of_saturation():
    ours, theirs = (inspect.signature(each).parameters for each in (toprung.compare, toprung.saturation))
    assert theirs.keys() - ours.keys() == {"top"}
    with pytest.raises(toprung.InputError, match="`pass_at`"):
        toprung.compare("quiz.csv", pass_at="2")


def test_names_stay_text_in_every_output(cli):
    pair(40, 10, 300).replace({"new": ODD_NAME}).to_csv("odd.csv", index=False)
    assert cli("compare", "odd.csv", *FILES)[0] == 0
    page, table, latex, markdown = (Path(name).read_text(encoding="utf-8") for name in FILES[1::2])
    (row,) = csv.DictReader(table.splitlines())
    assert (row["model"], float(row["difference"]), row["items_lost"]) == ("'" + ODD_NAME, 0.1, "10")
    assert list(row) == list(toprung.compare("odd.csv").to_frame().columns)
    assert "<b>x" not in page + markdown + toprung.compare("odd.csv")._repr_html_()
    assert r"50\% \_a\_ \textbackslash{}input" in latex
    assert r"\| 50% \_a\_" in markdown


@pytest.mark.parametrize(("flag", "name"), list(zip(FILES[::2], FILES[1::2], strict=True)))
def test_only_an_earlier_output_of_that_kind_is_replaced(cli, flag, name):
    assert cli("compare", "quiz.csv", *FILES)[0] == cli("compare", "suite.csv", flag, name)[0] == 0
    Path(name).write_bytes(b"mine\n" + Path(name).read_bytes())
    for taken in [*FILES[1::2], "quiz.csv"]:
        before = Path(taken).read_bytes()
        code, out, err = cli("compare", "quiz.csv", flag, taken)
        assert (code, out, Path(taken).read_bytes()) == (2, "", before)
        assert "overwrite" in err


def test_outputs_go_neither_to_one_file_nor_among_the_inputs(cli):
    assert "both name" in cli("compare", "quiz.csv", "--csv", "x", "--latex", "./x")[2]
    assert "inside the input" in cli("compare", ".", "--csv", "x.csv")[2]


def totals(old, new):
    return pd.DataFrame({"model": ["old", "new"], "accuracy": [old, new]})


@pytest.mark.parametrize(
    ("frame", "flags", "code", "said"),
    [
        (pair(40, 10, 300), [], 0, ""),
        (pair(9, 10, 300), [], 0, ""),
        (suite(law=pair(40, 10, 300), art=pair(5, 30, 300)), [], 1, "Worse than old: new on art."),
        (suite(**{name: pair(10, 19, 300 + at) for at, name in enumerate("abcdef")}), [], 1, "new overall"),
        (pair(5, 30, 5000), ["--margin", "1%"], 0, ""),
        (totals(0.9, 0.1), [], 2, "--n"),
        (totals(0.9, 0.1), ["--n", 100], 1, "Worse"),
        (suite(law=pair(40, 10, 300), art=long(old=[0, 1])), [], 2, "no result of new on art"),
        (pair(40, 10, 300).replace({"old": "v1"}), [], 2, "--baseline"),
    ],
)
def test_the_gate_passes_only_what_was_tested_and_still_writes(cli, frame, flags, code, said):
    frame.to_csv("gate.csv", index=False)
    found, _, err = cli("compare", "gate.csv", *flags, "--fail-if-worse", "--markdown", "pr.md")
    assert (found, said in err, Path("pr.md").exists()) == (code, True, True)
    assert cli("compare", "gate.csv", *flags)[0] == 0


def test_torch_is_not_loaded():
    program = "import sys, toprung; toprung.compare('.')._repr_html_(); sys.exit('torch' in sys.modules)"
    Path("quiz.csv").unlink()
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_draws_its_forest_plot_offline(open_page, tmp_path, width):
    toprung.compare("suite.csv", margin=0.01).save_html("page.html")
    page, trouble = open_page(tmp_path / "page.html", width)
    assert page.locator("#figure-forest .mark-symbol.role-mark path").count() == 3
    assert (trouble, page.evaluate("document.documentElement.scrollWidth")) == ([], width)
