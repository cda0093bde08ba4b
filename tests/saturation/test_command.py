import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import toprung

TABLE_8 = "model,easy,hard\nLeNet-5,98.8,71.0\nSimpleCNN,99.0,72.5\nResNet-18,99.3,77.8\n"
HOSTILE = "</script><img src=x onerror=alert(1)>[red]"
FIRST_RELEASES_PAGE = "<!doctype html><footer>Made with toprung 0.1.0.</footer></html>"


@pytest.fixture
def board(tmp_path):
    (path := tmp_path / "board.csv").write_text(TABLE_8, encoding="utf-8")
    return path


def by_name(out):
    return {each["name"]: each for each in json.loads(out)["benchmarks"]}


def test_json_has_the_keys_of_the_contract(cli, board):
    code, out, _ = cli("saturation", board, "--n", "10,000", "--n", "hard=100", "--json")
    easy, hard = by_name(out).values()
    assert (code, easy["verdict"], hard["verdict"], hard["items"]) == (0, "saturated", "tied", 100)
    assert set(easy) >= {
        *("name", "models", "items", "best", "saturation_index", "plateau_index", "entropy_index", "verdict"),
        *("reason", "separable_pairs", "tied_with_best", "ranking", "solved_by_all", "solved_by_none"),
    }
    assert set(easy["ranking"][0]) >= {"model", "score", "low", "high", "best_rank", "worst_rank"}
    assert easy["plateau_index"] is easy["solved_by_all"] is None


def test_the_verdict_comes_first(cli, board):
    _, out, _ = cli("saturation", board, "--n", 10_000, "--score", "hard")
    first, second, third, *_ = out.splitlines()
    assert first.startswith("hard still tells models apart: the best model, ResNet-18 (77.8%)")
    assert second.startswith("Rank groups: ResNet-18 leads alone")
    assert third.startswith("Saturation Index S = 0.960")


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        (["--lower-is-better"], (0.012, 0.29)),
        (["--lower-is-better", "hard"], (0.993, 0.29)),
        (["--lower-is-better=hard"], (0.993, 0.29)),
        (["--lower-is-better", "--higher-is-better", "hard"], (0.012, 0.778)),
    ],
)
def test_direction_for_all_or_by_name_never_swallows_the_input(cli, board, flags, best):
    found = by_name(cli("saturation", *flags, board, "--json")[1])
    assert (found["easy"]["best"], found["hard"]["best"]) == pytest.approx(best)


def test_a_size_alone_gives_the_smallest_gap(cli):
    document = json.loads(cli("saturation", "--n", 400, "--json")[1])
    assert document["benchmarks"] == []
    assert document["detectable_gap"] == pytest.approx(
        (1.95996 + 0.84162) * (2 * 0.25 / 400) ** 0.5, rel=1e-5
    )
    assert "9.91 points" in cli("saturation", "--n", 400)[1]
    assert "too small" in cli("saturation", "--n", 1)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--n", "0"], "not a number of test items"),
        (["--n", "5", "--n", "6"], "given twice"),
        (["--chance", "lots"], "not a score"),
        (["--ceiling", "120%"], "above the perfect score"),
        (["--scale", "0"], "not a scale"),
        (["--top", "1"], "at least 2"),
        (["--where", "model"], "COLUMN=VALUE"),
        (["--family", "famly"], "no such column"),
        (["--family", "(.*"], "regular expression"),
        (["absent.csv"], "no such file"),
    ],
)
def test_bad_flags_exit_2(cli, board, flags, message):
    code, out, err = cli("saturation", board, *flags, "--json")
    assert (code, out) == (2, "") and message in err


@pytest.mark.parametrize("as_folder", [False, True])
def test_the_page_never_overwrites_an_input(cli, board, as_folder):
    given = board.parent if as_folder else board
    assert cli("saturation", given, "--html", board)[0] == 2
    with pytest.raises(toprung.InputError, match="overwrite an input"):
        toprung.saturation(given).save_html(board)
    assert board.read_text(encoding="utf-8") == TABLE_8


def test_a_page_among_the_inputs_is_written_anew(cli, board):
    (page := board.with_name("page.html")).write_text(FIRST_RELEASES_PAGE)
    assert cli("saturation", board.parent, "--html", page)[0] == 0
    assert "ResNet-18" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["b.csv", "mine.html"])
def test_the_page_never_replaces_a_users_file(cli, board, name):
    (mine := board.with_name(name)).write_text("<p>mine</p>")
    for given in (board, "absent.csv"):  # the refusal comes before any input is read
        code, out, err = cli("saturation", given, "--html", mine)
        assert (code, out) == (2, "") and "would overwrite" in err
    with pytest.raises(toprung.InputError, match="would overwrite"):
        toprung.saturation(board).save_html(mine)
    assert mine.read_text() == "<p>mine</p>"


def test_the_page_replaces_an_earlier_page_of_any_release(cli, board):
    (page := board.with_name("page.html")).write_text(FIRST_RELEASES_PAGE)
    for name in ("easy", "hard"):
        assert cli("saturation", board, "--score", name, "--html", page)[0] == 0
        assert f"Is {name} saturated?" in page.read_text(encoding="utf-8")


def test_a_terminal_lists_every_one_of_many_benchmarks(cli, tmp_path):
    columns = {f"task-{number:02}": [0.9, 0.5] for number in range(50)}
    pd.DataFrame({"model": ["a", "b"]} | columns).to_csv(tmp_path / "many.csv", index=False)
    lines = cli("saturation", tmp_path / "many.csv", "--n", 100, "--layout", "leaderboard")[1].splitlines()
    assert lines[0] == "All 50 benchmarks are discriminating."
    assert {line.split()[0] for line in lines if "90.00%" in line} == set(columns)
    assert sum("still tells models apart" in line for line in lines) == 50


def test_standard_input_with_warnings_apart_and_no_heavy_import():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "toprung", "saturation", "-", "--json"],
        input=TABLE_8 + "LeNet-5,90,60\n",
        capture_output=True,
        text=True,
        check=True,
    )
    assert by_name(done.stdout)["easy"]["models"] == 4
    assert "Warning: Repeated model names" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "pandas", "scipy.stats"}


def test_a_long_ranking_is_still_one_json_document(cli, tmp_path):
    (path := tmp_path / "long.csv").write_text(
        "model,x\n" + "".join(f"m{at},{at / 30}\n" for at in range(2500))
    )
    assert len(by_name(cli("saturation", path, "--n", 100, "--json")[1])["x"]["ranking"]) == 2500


def test_in_a_notebook():
    result = toprung.saturation(pd.DataFrame({"model": [HOSTILE, "b"], "acc": [0.9, 0.7]}), n=1000)
    assert repr(result) == result[0].reason
    assert "&lt;img" in result._repr_html_() and "<img" not in result._repr_html_()
    assert result.to_frame().loc[0, "verdict"] == "discriminating"


def test_the_page_draws_offline_and_keeps_names_as_text(cli, tmp_path, open_page):
    years = np.arange(10)
    columns = {
        "model": [*"abcdefghi", HOSTILE],
        "date": 2010 + years,
        f"{HOSTILE} acc": 0.8 / (1 + np.exp(2 - years)),
    }
    pd.DataFrame(columns | {"Elo": 1000 + years}).to_csv(tmp_path / "board.csv", index=False)
    np.save(tmp_path / "items.npy", np.random.default_rng(0).random((4, 200)) < 0.5)
    code, out, _ = cli("saturation", tmp_path, "--n", 200, "--html", tmp_path / "page.html")
    page, trouble = open_page(tmp_path / "page.html", width=390)
    assert (code, trouble) == (0, [])
    assert HOSTILE in out and HOSTILE in page.inner_text("main") and page.locator("img").count() == 0
    assert page.locator(".panel svg").count() == 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
