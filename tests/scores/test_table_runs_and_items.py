"""Seeds, clusters, questions and repeated ids in tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toprung import InputError, saturation
from toprung.scores.options import ReadOptions
from toprung.scores.tables.columns import find_roles
from toprung.scores.tables.items import holds_items, read_item_table
from toprung.scores.tables.leaderboards import read_leaderboards
from toprung.scores.tables.sheet import sheet_from_frame

RIGHT = (np.random.default_rng(0).random((2, 3, 12)) < 0.6).astype(int)  # models, seeds, items
KEYS = pd.MultiIndex.from_product([["a", "b"], [7, 8, 9], range(12)], names=["model", "seed", "item"])
SEEDED = pd.Series(RIGHT.ravel(), KEYS, name="correct").reset_index()
ONCE = SEEDED[SEEDED.seed == 7].drop(columns="seed")


def read(frame, **flags):
    sheet, options = sheet_from_frame("table", frame), ReadOptions(**flags)
    roles = find_roles(sheet, options)
    (raw,) = (read_item_table if holds_items(sheet, roles, options) else read_leaderboards)(
        sheet, roles, options
    )
    return raw


def assert_has_every_run(raw, prefix=""):
    order = np.argsort([int(str(item).removeprefix(prefix)) for item in raw.items])
    found = {(row.name, row.seed): raw.values[at, order].tolist() for at, row in enumerate(raw.models)}
    assert found == {("ab"[m], "789"[s]): RIGHT[m, s].tolist() for m, s in np.ndindex(2, 3)}
    assert raw.samples is None


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.permutations(range(len(SEEDED))), st.permutations(list(SEEDED)))
def test_each_seed_is_a_run_in_any_order_of_rows_and_columns(rows, columns):
    assert_has_every_run(read(SEEDED.iloc[rows][columns]))


def test_seeds_are_found_in_every_layout():
    by_model = SEEDED.pivot_table("correct", ["seed", "item"], "model").reset_index()
    by_item = SEEDED.pivot_table("correct", ["model", "seed"], "item").add_prefix("q").reset_index()
    assert_has_every_run(read(by_model))
    assert_has_every_run(read(by_model.drop(columns="item")))
    assert_has_every_run(read(by_item), "q")
    assert_has_every_run(read(SEEDED.rename(columns={"seed": "init"}), seed="init"))


def test_a_leaderboard_has_seeds_unless_seed_is_a_benchmark():
    board = pd.DataFrame({"model": list("aab"), "Random Seed": [1, 2, 1], "accuracy": [90.0, 91.0, 80.0]})
    assert [(row.name, row.seed) for row in read(board).models] == [("a", "1"), ("a", "2"), ("b", "1")]
    board = pd.DataFrame({"model": list("ab"), "SEED": [66.1, 70.2], "MMStar": [40.5, 50.5]})
    assert [row.seed for row in read(board).models] == [None, None]


def test_a_seed_for_each_row_is_not_a_training_seed():
    raw = read(SEEDED.assign(seed=range(len(SEEDED))))
    assert raw.values == pytest.approx(RIGHT.mean(axis=1))
    assert (raw.samples == 3).all()


def test_grouped_items_are_named_or_counted():
    frame = ONCE.assign(passage_id=ONCE.item // 4)
    assert "--cluster-by 'passage_id'" in read(frame).warnings[0]
    assert not read(ONCE.assign(passage_id=ONCE.item)).warnings
    raw = read(frame, cluster_by="passage_id")
    assert (list(raw.clusters), raw.cluster_by, raw.warnings) == (list("000011112222"), "passage_id", ())
    with pytest.raises(InputError, match="'batch' has several"):
        read(ONCE.assign(batch=range(len(ONCE))), cluster_by="batch")


def test_items_follow_their_questions_where_ids_were_shuffled():
    frame = ONCE.assign(question=[f"What is {at}?" for at in ONCE.item], subject=ONCE.item % 2)
    frame.loc[frame.model == "b", "item"] = np.arange(12)[::-1]
    raw = read(frame)
    assert raw.values.tolist() == RIGHT[:, 0].tolist()
    assert (raw.texts[3], raw.categories[3], len(set(raw.hashes))) == ("What is 3?", "1", 12)
    assert "paired by 'question'" in raw.warnings[0]
    with pytest.raises(InputError, match="different texts of 'question'"):
        read(frame.assign(question=frame.question + frame.model))


@pytest.mark.parametrize("item", [("subject", "item"), ("subject,item",)])
def test_repeated_ids_name_the_column_that_tells_them_apart(item):
    frame = ONCE.assign(subject=np.where(ONCE.item < 6, "law", "art"), item=ONCE.item % 6)
    (warning,) = read(frame).warnings
    assert "--item 'subject' --item 'item'" in warning
    assert "the verdict assumes" in warning
    raw = read(frame, item=item)
    assert dict(zip(raw.items, raw.values[0], strict=True)) == {
        f"{'law' if at < 6 else 'art'}/{at % 6}": RIGHT[0, 0, at] for at in range(12)
    }


def test_a_column_gives_the_direction_of_items():
    (found,) = saturation(ONCE.assign(higher_is_better=False)).benchmarks
    assert sorted(row.score for row in found.ranking) == pytest.approx(sorted(1 - RIGHT[:, 0].mean(axis=1)))


def test_a_long_column_of_partial_credit_is_read_exactly():
    credit = np.random.default_rng(0).random((2, 60_000))
    credit[1, 5] = np.nan
    keys = {"model": np.repeat(["a", "b"], 60_000), "item": np.tile(np.arange(60_000), 2)}
    np.testing.assert_array_equal(read(pd.DataFrame(keys | {"score": credit.ravel()})).values, credit)
    credit[0, 2] = 1.5
    with pytest.raises(InputError, match=r"row 3, column 'score': '1\.5'"):
        read(pd.DataFrame(keys | {"score": credit.ravel()}))
