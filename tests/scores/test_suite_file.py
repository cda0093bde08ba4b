import json

import numpy as np
import pandas as pd
import pytest

from toprung import InputError, saturation, subset, tiers

BOARD = "model,quiz,slips\na,90,4\nb,80,9\n"
BY_NAME = {
    "Quiz": {"n": 500, "chance": "25%", "ceiling": 0.95},
    "slips": {"n": 40, "lower_is_better": True, "scale": 20},
}
TABLE = "benchmark,items,chance,ceiling,direction,scale,notes\n"
TABLE += "quiz,500,25%,0.95,higher,,x\nslips,40,,,lower,20,\nother,7,,,,,\n"
TOML = '[quiz]\nsize = 500\nchance = 0.25\nceiling = "95%"\n'
TOML += "[slips]\nn = 40\nhigher_is_better = false\nscale = 20\n"
YAML = "benchmarks:\n- {name: quiz, n: 500, chance: 25%, ceiling: 95}\n"
YAML += "- {name: slips, n: 40, direction: min, scale: 20}\n"
BY_SETTING = {
    "n": {"quiz": 500, "slips": 40},
    "chance": {"quiz": 0.25},
    "ceiling": {"quiz": 0.95},
    "scale": {"slips": 20},
    "lower_is_better": {"slips": True},
}


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TABLE, "suite.csv"),
        (TOML, "suite.toml"),
        (TOML.replace("[", "[benchmarks."), "suite.toml"),
        (YAML, "suite.yml"),
        (BY_NAME, "suite.json"),
        (BY_SETTING, "suite.json"),
        (BY_NAME, None),
        (pd.DataFrame.from_dict(BY_NAME, orient="index"), None),
    ],
)
def test_every_form_gives_the_same_settings(write, content, name):
    suite = write(content, name) if name else content
    result = saturation(write(BOARD), benchmarks=suite, score=["quiz", "slips"])
    quiz, slips = result["quiz"], result["slips"]
    assert (quiz.items, quiz.chance, quiz.ceiling, quiz.best) == (500, 0.25, 0.95, 0.9)
    assert (slips.items, slips.best, result.warnings) == (40, 1 - 4 / 20, ())


def test_flags_win_over_the_file(write, cli):
    out = cli("saturation", write(BOARD), "--benchmarks", write(TOML, "s.toml"), "--n", 77, "--json")[1]
    quiz = next(each for each in json.loads(out)["benchmarks"] if each["name"] == "quiz")
    assert (quiz["items"], quiz["chance"]) == (77, 0.25)


@pytest.mark.parametrize(("suite", "warning"), [({"quizz": 9}, "'quizz'"), ({"other": 9}, "none of these")])
def test_entries_that_miss_are_warned_of(write, suite, warning):
    assert warning in saturation(write(BOARD), benchmarks=suite).warnings[0]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("benchmark,chanse\nquiz,0.25\n", "s.csv", "Did you mean 'chance'"),
        ("n,chance\n5,0.25\n", "s.csv", "names no benchmark"),
        ("benchmark,n\nquiz,5\nQuiz,6\n", "s.csv", "twice"),
        ("[quiz]\nn = 2.5", "s.toml", "s.toml, benchmark 'quiz', n: '2.5'"),
        ("[quiz", "s.toml", "not valid TOML"),
        ("quiz: [", "s.yaml", "not valid YAML"),
        ("quiz: {direction: left}", "s.yaml", "not a direction"),
        ("quiz: {direction: lower, lower_is_better: no}", "s.yaml", "contradicts"),
        ("", "s.yaml", "not a list of benchmarks"),
    ],
)
def test_mistakes_are_named(write, content, name, message):
    with pytest.raises(InputError, match=message):
        saturation(write(BOARD), benchmarks=write(content, name))


def test_fractions_under_a_scale_of_percent_are_warned_of(write):
    result = saturation(write("model,quiz\na,0.9\nb,0.8\n"), benchmarks={"quiz": {"scale": "percent"}})
    assert "--scale fraction" in result.warnings[0]


def test_a_part_of_the_test_set_keeps_its_own_size(write):
    (quiz,) = saturation(write("model,n,quiz\na,100,90\nb,100,80\n"), benchmarks={"quiz": 5000}).benchmarks
    assert quiz.items == 100
    assert "100 of the 5,000" in "".join(quiz.warnings)


def test_a_suite_file_among_the_results_is_not_read_as_one(write, tmp_path):
    write("model,quiz\na,90\nb,80\n")
    result = saturation(tmp_path, benchmarks=write("benchmark,n,ceiling\nquiz,500,0.95\n", "suite.csv"))
    assert ([row.model for row in result["quiz"].ranking], result.warnings) == (["a", "b"], ())


def test_the_design_commands_take_it():
    wrong = np.random.default_rng(0).random((12, 60)) < np.linspace(0.1, 0.4, 12)[:, None]
    suite = {"*": {"lower_is_better": True}}
    assert (
        subset(wrong, size=10, benchmarks=suite).to_json()
        == subset(wrong, size=10, lower_is_better=True).to_json()
    )
    assert tiers(wrong, benchmarks=suite).to_json() == tiers(wrong, lower_is_better=True).to_json()


def test_gpqa_counts_each_question_once(write):
    result = saturation(write("model,GPQA Raw,GPQA main,GPQA Diamond\na,40,41,42\nb,30,31,32\n"))
    assert sorted(each.items for each in result.benchmarks) == [198, 448, 546]
