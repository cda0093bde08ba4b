"""The choice of a subset, its estimate of the full score, and the held-out test of both."""

import json

import numpy as np
import pandas as pd
import pytest
from design_kit import simulate, wide
from statsmodels.stats.contingency_tables import mcnemar

import toprung
from toprung.design.held_out import ModelPairs, random_splits, versus_random
from toprung.design.subset import select
from toprung.scores.types import Responses
from toprung.stats.selection import choose_items, fit_estimator


def responses(values, **more):
    return Responses(
        "x", tuple(f"m{row:03d}" for row in range(len(values))), tuple(range(values.shape[1])), values, **more
    )


def test_items_that_follow_ability_are_chosen_over_noise_and_backwards_items():
    random, ability = np.random.RandomState(0), np.linspace(0, 1, 40)[:, None]
    telling = ability + random.normal(0, 0.1, (40, 150)) > random.uniform(0.1, 0.9, 150)
    backwards, noise = random.rand(40, 30) > ability, random.rand(40, 200) < 0.5
    chosen = choose_items(np.hstack([backwards, noise, np.ones((40, 50)), telling]), 40)
    assert len(set(chosen)) == 40
    assert (chosen >= 280).mean() > 0.6  # they are 35% of the items
    assert not (chosen < 30).any()


def test_pairs_are_counted_as_statsmodels_tests_them():
    values, items = simulate(14, 120).answers, np.arange(40)
    values[:, items] = values[:, items][np.r_[3:14, 0:3]]  # so that some pairs turn round

    def lead(table, one, other):
        p = mcnemar(
            pd.crosstab(*(pd.Categorical(table[at], [0, 1]) for at in (one, other)), dropna=False)
        ).pvalue
        return np.sign(table[one].sum() - table[other].sum()), p <= 0.05

    pairs = [(lead(values, a, b), lead(values[:, items], a, b)) for a in range(14) for b in range(a)]
    kept = np.mean([new == old for old, new in pairs if old[1]])
    turned = np.mean([new[1] and new[0] * old[0] < 0 for old, new in pairs])
    split = np.mean([new[1] for old, new in pairs if not old[1]])
    full, part = ModelPairs.of(responses(values)), ModelPairs.of(responses(values[:, items]))
    assert min(kept, turned, split) > 0
    assert (full.kept_by(part), full.reversed_by(part), full.split_by(part)) == pytest.approx(
        (kept, turned, split)
    )


def test_the_interval_over_splits_is_the_corrected_one():
    # Differences 0.1, 0.2, 0.3: sd 0.1, and t with 2 degrees of freedom is 4.3027.
    found = versus_random([(0.5, 0.4), (0.6, 0.4), (np.nan, np.nan), (0.7, 0.4)], better=1)
    assert found.difference.high == pytest.approx(0.2 + 4.3027 * 0.1 * (1 / 3 + 1) ** 0.5, abs=1e-4)
    assert found.outcome == "inconclusive"
    assert versus_random([(0.5, 0.1), (0.51, 0.1), (0.5, 0.1)], better=-1).outcome == "worse"


def test_two_splits_in_twenty_that_agree_prove_nothing():
    assert versus_random([(1, 0)] * 2 + [(np.nan, np.nan)] * 18, better=1) is None
    assert versus_random([(1, 0)] * 5 + [(np.nan, np.nan)] * 15, better=1).outcome == "better"


def test_held_out_models_take_no_part_in_the_choice():
    """On coin tosses, weights fit the models that they were made from, and say nothing of others."""
    values = np.random.RandomState(0).rand(12, 3000) < 0.5
    result = toprung.subset(values, size=100)
    own = np.mean([abs(each.estimate - each.score) for each in result.models])
    assert 2 * own < np.abs(values.mean(axis=1) - 0.5).mean() < result.held_out.error.chosen.value
    assert result.held_out.ties_split.chosen.value < 0.08


def test_a_family_stays_on_one_side_and_without_it_twins_flatter():
    random = np.random.RandomState(0)
    twins = np.repeat(random.rand(8, 400) < 0.5, 4, axis=0).astype(int)
    families = tuple(f"f{row // 4}" for row in range(32))
    for split in random_splits(responses(twins, families=families)):
        assert sorted([*split.choosers, *split.judges]) == list(range(32))
        assert not {row // 4 for row in split.choosers} & {row // 4 for row in split.judges}
    frame = wide(twins).assign(model=[f"f{row // 4}@{row}" for row in range(32)])
    honest, leaky = (toprung.subset(frame, size=40, **flags) for flags in ({"family": "(.*)@"}, {}))
    assert (len(honest.models), honest.held_out.families) == (32, 8)
    assert leaky.held_out.error.chosen.value < honest.held_out.error.chosen.value / 1.5
    assert "--family" in " ".join(leaky.notes)


def test_a_new_model_is_estimated_from_the_csv_alone_as_closely_as_promised(cli, tmp_path):
    answers = simulate(160, 500).answers
    wide(answers[:60]).to_csv(tmp_path / "known.csv", index=False)
    code, out, _ = cli(
        "design", "subset", tmp_path / "known.csv", "--size", 50, "--out", tmp_path / "s.csv", "--json"
    )
    listed, document = pd.read_csv(tmp_path / "s.csv"), json.loads(out)
    assert (code, listed["item"].tolist()) == (0, document["items"])
    new = wide(answers[60:])[listed["item"]].to_numpy()
    estimates = listed["intercept"][0] + new @ listed["weight"].to_numpy()
    errors = np.abs(estimates - answers[60:].mean(axis=1))
    promised = document["held_out"]
    assert errors.mean() == pytest.approx(promised["error"]["chosen"]["value"], rel=0.3)
    assert (errors <= promised["error_95"]).mean() >= 0.9
    assert errors.mean() < np.abs(new.mean(axis=1) - answers[60:].mean(axis=1)).mean() / 2


def test_the_library_estimates_from_a_list_a_mapping_or_a_series():
    answers = simulate(5, 60).answers
    result = toprung.subset(wide(answers), size=10)
    row = wide(answers).set_index("model").loc[result.models[0].model]
    listed = [row[item] for item in result.items]
    assert [result.estimate(each) for each in (row, dict(row), listed)] == pytest.approx(
        [result.models[0].estimate] * 3
    )
    for bad in (listed[1:], [100 * value + 2 for value in listed], [np.nan] * 10, {"q0": 1}, "text"):
        with pytest.raises(toprung.InputError, match="subset"):
            result.estimate(bad)


def test_the_estimator_is_the_ridge_regression_that_it_claims():
    answers = simulate(30, 200).answers
    part, scores = answers[:, :12], answers.mean(axis=1)
    centred = part - part.mean(axis=0)
    design = np.column_stack([np.ones(30), centred.mean(axis=1), centred])
    penalty = np.diag([0, 0, *[(centred**2).sum() / 30] * 12])
    expected = design @ np.linalg.solve(design.T @ design + penalty, design.T @ scores)
    weights, intercept = fit_estimator(part, scores)
    np.testing.assert_allclose(part @ weights + intercept, expected, atol=1e-9)


def test_the_stronger_half_judges_a_choice_by_the_weaker():
    """The last items separate only the strong, so that the weak have no reason to choose them."""
    levels = np.arange(8)[:, None]
    values = np.hstack(
        [np.repeat(levels > np.arange(3), 20, axis=1), np.repeat(levels > np.arange(4, 7), 20, axis=1)]
    )
    found = toprung.subset(values, size=60).held_out.for_stronger
    assert found.kept == 0
    assert found.random_kept > 0.9


def test_the_whole_set_keeps_everything_and_has_no_error():
    found = toprung.subset(simulate(10, 80).answers, size=80)
    assert found.items == tuple(range(80))
    assert (found.held_out.kept.chosen.value, found.held_out.error_95) == pytest.approx((1, 0))


def test_the_order_of_the_models_changes_nothing():
    frame = wide(simulate(12, 150).answers)
    assert toprung.subset(frame, size=20).to_json() == toprung.subset(frame[::-1], size=20).to_json()


def test_graded_scores_are_chosen_alike_at_any_scale():
    true = simulate(20, 200)
    graded = (true.answers + (simulate(20, 200, seed=1).answers + 0.5) / 2) / 2
    assert choose_items(graded, 30).tolist() == choose_items(graded / 64, 30).tolist()
    assert toprung.subset(graded, size=30).held_out.test == "paired t"


def test_a_balanced_score_is_what_is_estimated():
    """The rare class is a tenth of the items and half of the score, and the models differ most on it."""
    random, labels = np.random.RandomState(0), (np.arange(400) < 40).astype(int)
    skill = np.where(labels, np.linspace(0.1, 0.9, 30)[:, None], 0.8)
    source = responses((random.rand(30, 400) < skill).astype(int), labels=labels, balanced=True)
    found = select(source, 40)
    assert labels[list(found.items)].mean() > 0.6
    assert found.held_out.error.chosen.value < 0.6 * found.held_out.error.random.value


def test_past_the_items_that_differ_the_unsolved_come_first():
    values = np.hstack([np.ones((4, 10)), np.zeros((4, 3)), np.tri(4, 3, -1)]).astype(int)
    result = toprung.subset(values, size=6)
    assert result.items == (10, 11, 12, 13, 14, 15)
    assert "differ on only 3 items" in result.warnings[0]


@pytest.mark.parametrize(
    ("path", "flags", "size", "least"),
    [
        (
            "cifar10_1/original_predictions",
            {"labels": "label_errors/cifar10_test_set_original_labels.npy"},
            1000,
            0.93,
        ),
        ("nlu_test_sets/boolq_irt_all_coded.csv", {}, 164, 0.75),
        ("nlu_test_sets/boolq_irt_all_coded.csv", {"family": "(.*)_"}, 164, 0.75),
        ("eval_arena/humaneval.jsonl", {}, 16, 0.3),
    ],
)
def test_a_tenth_of_a_published_benchmark_keeps_its_power(real_data, path, flags, size, least):
    flags = {key: real_data / "scores" / value if key == "labels" else value for key, value in flags.items()}
    found = toprung.subset(real_data / "scores" / path, size=size, **flags).held_out
    assert found.kept.chosen.value >= max(least, found.kept.random.value + 0.1)
    assert found.reversed.chosen.value <= 0.02
