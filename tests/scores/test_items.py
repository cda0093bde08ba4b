import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from case_names import by_content

from toprung import InputError, saturation
from toprung.scores import study_folder
from toprung.scores.types import Responses
from toprung.stats.seeds import over_seeds_and_items

RIGHT = np.random.default_rng(0).random((3, 40)) < np.array([[0.9], [0.6], [0.3]])
MEANS = dict(zip("abc", RIGHT.mean(axis=1), strict=True))
WIDE = pd.DataFrame(RIGHT.astype(int), pd.Index(list("abc"), name="model"), [f"q{at}" for at in range(40)])
LONG = WIDE.reset_index().melt("model", var_name="item", value_name="correct")
LABELS = np.arange(40) % 3
PREDICTIONS = np.where(RIGHT, LABELS, (LABELS + 1) % 3)
CLASSES = np.array(["cat", "dog", "eel"])


def scores(benchmark):
    return pytest.approx({row.model: row.score for row in benchmark.ranking})


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def assert_is_the_table(result):
    (benchmark,) = result.benchmarks
    assert sorted(row.score for row in benchmark.ranking) == pytest.approx(sorted(MEANS.values()))
    assert (benchmark.items, benchmark.test) == (40, "exact McNemar")
    assert (benchmark.solved_by_all, benchmark.solved_by_none) == (RIGHT.all(0).sum(), (~RIGHT).all(0).sum())
    return benchmark


@pytest.mark.parametrize(
    "saved",
    [
        WIDE.to_csv(),
        WIDE.astype(bool).to_csv(sep=";"),
        WIDE.to_csv(header=False),
        WIDE.assign(accuracy=WIDE.mean(axis=1)).to_csv() + "Total," + ",".join(map(str, WIDE.sum())),
        WIDE.T.rename_axis("item").to_csv(),
        WIDE.T.to_csv(),
        WIDE.T.to_csv(index=False),
        LONG.to_csv(),
        LONG.sample(frac=1, random_state=0).assign(tokens=700).to_parquet(),
        LONG.rename(columns={"item": "id"}).to_json(orient="records", lines=True),
        LONG.assign(correct=LONG.correct.map({1: "yes", 0: "no"})).to_csv(index=False),
        LONG.assign(label="x", prediction=LONG.correct.map({1: "x", 0: "y"}))
        .drop(columns="correct")
        .to_csv(),
        pd.concat([LONG.assign(filter="strict"), LONG.assign(filter="loose", correct=1)]).to_csv(index=False),
        {name: row.tolist() for name, row in zip("abc", RIGHT, strict=True)},
    ],
    ids=by_content,
)
def test_every_layout_gives_the_same_table(write, saved):
    assert scores(assert_is_the_table(saturation(write(saved, "items")))) == MEANS


@pytest.mark.parametrize("array", [RIGHT, RIGHT.astype(">f4"), np.asfortranarray(RIGHT.astype(int))])
def test_an_array(write, array):
    assert_is_the_table(saturation(array))
    assert_is_the_table(saturation(write(npy(array), "items.npy")))


def test_a_folder_with_a_file_for_each_model(write):
    for name, rows in LONG.groupby("model"):
        path = write(rows[["item", "correct"]].to_csv(index=False), f"quiz/{name}.csv")
    write("Not results.", "quiz/README.md")
    benchmark = assert_is_the_table(saturation(path.parent))
    assert (benchmark.name, scores(benchmark)) == ("quiz", MEANS)


def test_repeated_samples_are_averaged_and_the_item_counts_once():
    (benchmark,) = saturation(pd.concat([LONG.assign(epoch=1), LONG.assign(epoch=2, correct=1)])).benchmarks
    assert scores(benchmark) == {name: (mean + 1) / 2 for name, mean in MEANS.items()}
    assert (benchmark.items, benchmark.test) == (40, "paired t")


def test_models_are_compared_on_the_items_they_share():
    (benchmark,) = saturation(LONG[(LONG.model != "c") | (LONG.index >= 30)]).benchmarks
    assert scores(benchmark) == dict(zip("abc", RIGHT[:, 10:].mean(axis=1), strict=True))
    assert "30 of 40 items" in benchmark.warnings[0]


def test_a_leader_that_lacks_a_few_items_keeps_its_place():
    (benchmark,) = saturation(LONG[(LONG.model != "a") | (LONG.index >= 24)]).benchmarks
    assert (benchmark.ranking[0].model, benchmark.items) == ("a", 32)


@pytest.mark.parametrize("scored", [5, 20, 24])
def test_a_model_scored_only_where_it_was_right_does_not_come_first(scored):
    partial = pd.DataFrame({"model": "partial", "item": WIDE.columns[:scored], "correct": 1})
    (benchmark,) = saturation(pd.concat([partial, LONG])).benchmarks
    assert (benchmark.ranking[0].model, benchmark.items) == ("a", 40)
    assert "partial" in benchmark.warnings[0]


def test_models_that_share_no_item():
    with pytest.raises(InputError, match="no item of items has a score from every model"):
        saturation(LONG.assign(item=LONG.item + LONG.model), item="item")


@pytest.mark.parametrize(
    ("suffix", "save", "labels"),
    [
        (".json", lambda row: row.tolist(), npy(LABELS)),
        (".npy", lambda row: npy(row.astype(float)), "\n".join(map(str, LABELS))),
        (".npy", lambda row: npy(np.eye(3)[row] * 0.7 + 0.1), npy(np.eye(3)[LABELS])),
        (".txt", lambda row: "\n".join(CLASSES[row]), "\n".join(CLASSES[LABELS])),
        (".csv", lambda row: pd.Series(row).to_csv(index=False), json.dumps(LABELS.tolist())),
        (".csv", lambda row: pd.DataFrame(np.eye(3)[row] * 0.7 + 0.1).to_csv(index=False), npy(LABELS)),
        (
            ".csv",
            lambda row: pd.DataFrame(np.eye(3)[row] + 0.5, columns=CLASSES).iloc[:, ::-1].to_csv(),
            npy(CLASSES[LABELS]),
        ),
        (
            ".csv",
            lambda row: pd.DataFrame({"id": np.arange(40.0), "prediction": row})[::-1].to_csv(index=False),
            pd.DataFrame({"id": range(40), "label": LABELS}).to_csv(index=False),
        ),
    ],
    ids=range(8),
)
def test_predictions_and_labels(write, suffix, save, labels):
    for name, row in zip("abc", PREDICTIONS, strict=True):
        folder = write(save(row), f"run/{name}_predictions{suffix}").parent
    benchmark = assert_is_the_table(saturation(folder, labels=write(labels, "run/labels.txt")))
    assert (scores(benchmark), benchmark.chance) == (MEANS, 14 / 40)


def test_predictions_in_memory_name_the_class_that_models_prefer():
    labels = CLASSES[LABELS]
    wrong = int(RIGHT.all(axis=0).argmax())
    labels[wrong] = "fox"
    suspects = saturation(CLASSES[PREDICTIONS], labels=labels)[0].suspected_label_errors
    assert (wrong, "fox", CLASSES[LABELS[wrong]]) in [
        (each.item, each.given, each.suggested) for each in suspects
    ]


@pytest.mark.parametrize(
    ("saved", "labels", "message"),
    [
        (npy(PREDICTIONS), None, "give --labels"),
        (npy(np.array([{}])), None, "pickles are never loaded"),
        (npy(RIGHT)[:-5], None, "not a valid NumPy file"),
        (npy(np.zeros((5001, 2), dtype=bool)), None, "past the limit of 5,000"),
        (npy(PREDICTIONS[0, :39]), LABELS, "has 40 labels"),
        (npy(PREDICTIONS[0]), CLASSES[LABELS], "none of the labels'"),
        (npy(np.full(40, 0.3)), LABELS, "fractions, not classes"),
        (LONG.assign(correct=LONG.correct * 2).to_csv(index=False), None, "row 2, column 'correct': '2'"),
    ],
    ids=range(8),
)
def test_bad_items_name_their_cause(write, saved, labels, message):
    with pytest.raises(InputError, match=message):
        saturation(write(saved, "items"), labels=labels)


def test_items_on_another_scale():
    assert scores(saturation(LONG.assign(correct=LONG.correct * 5), scale=5)[0]) == MEANS
    with pytest.raises(InputError, match="need a ceiling"):
        saturation(LONG, scale="none")


def test_classes_counted_from_one_are_warned_of():
    assert "which no label has" in saturation(PREDICTIONS + 1, labels=LABELS)[0].warnings[0]


def test_a_study_keeps_its_seeds_through_filters_and_names(tmp_path, monkeypatch):
    runs = tuple(np.stack([row, row & RIGHT[1]]) for row in RIGHT)
    study = Responses("digits (direct)", tuple("abc"), tuple(range(40)), np.mean(runs, axis=1), runs=runs)
    monkeypatch.setattr(study_folder, "is_study_folder", lambda path: True)
    monkeypatch.setattr(study_folder, "read_study_folder", lambda path: [study])
    (found,) = saturation(tmp_path, where="model!=b", chance={"digits": "10%"}).benchmarks
    assert (found.models, found.chance) == (2, 0.1)
    assert found.frontier.p == over_seeds_and_items(runs[0].astype(float) - runs[2]).p


def test_a_study_whose_store_is_gone_names_the_store(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "format-1" / "plan.json", tmp_path)
    with pytest.raises(InputError, match="stages, which does not exist"):
        saturation(tmp_path)
