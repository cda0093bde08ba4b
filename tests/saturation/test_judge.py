import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from toprung import InputError
from toprung.evaluation.judge import judge
from toprung.scores.types import Leaderboard, Responses
from toprung.stats.seeds import over_seeds_and_items


def names(count):
    return tuple(f"m{at}" for at in range(count))


def board(scores, n=10_000, **more):
    return Leaderboard("b", names(len(scores)), np.array(scores, dtype=float), n, **more)


def responses(values, **more):
    return Responses("b", names(len(values)), tuple(range(len(values[0]))), np.asarray(values), **more)


def study(runs):
    return responses([run.mean(axis=0) for run in runs], runs=tuple(runs))


@pytest.mark.parametrize(
    ("scores", "index", "verdict"),
    [
        ([0.988, 0.990, 0.993], 0.998, "saturated"),
        ([0.881, 0.890, 0.913], 0.985, "discriminating"),
        ([0.710, 0.725, 0.778], 0.960, "discriminating"),
    ],
)
def test_the_papers_table_8(scores, index, verdict):
    result = judge(board(scores))
    assert (round(result.saturation_index, 3), result.verdict) == (index, verdict)


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (board([0.26, 0.25, 0.24], 1000, chance=0.25), "floor"),
        (board([0, 0, 0], None), "floor"),
        (board([1, 1], 50), "saturated"),
        (board([0.96, 0.95], 10**6), "saturated"),  # just near the ceiling, and just within a point
        (board([0.96, 0.95], 10**6, chance=0.1), "nearly-saturated"),
        (board([0.98, 0.96], 100), "saturated"),
        (board([0.98, 0.96]), "nearly-saturated"),
        (board([0.96, 0.93], 100), "tied"),
        (board([0.8, 0.799, 0.7, 0.6, 0.5]), "discriminating"),  # the third is the middle
        (board([0.8, 0.799, 0.798, 0.6, 0.5]), "tied"),
        (board([0.99, 0.985], None), "saturated"),
        (board([0.9, 0.5], None), "unknown"),
        (board([0.9]), "unknown"),
        (board([1300, 1200], bounded=False), "unknown"),
    ],
)
def test_each_rule_gives_its_verdict_and_names_the_best_model(source, verdict):
    result = judge(source)
    assert result.verdict == verdict
    assert " m0 " in result.reason


def test_ceiling_and_top_move_the_verdict():
    assert judge(board([0.8, 0.799, 0.798]), ceiling=0.82).verdict == "saturated"
    assert judge(board([0.8, 0.799, 0.7, 0.6, 0.5]), top=2).verdict == "tied"
    with pytest.raises(InputError, match="must be below the ceiling"):
        judge(board([0.8, 0.7], chance=0.5), ceiling=0.4)


def test_the_items_named_would_separate_the_frontier():
    result = judge(board([0.81, 0.80], 1000))
    assert result.frontier.items_to_separate == pytest.approx(2 * 0.805 * 0.195 * 2.80159**2 / 0.01**2, abs=2)
    assert "about 25,000 items" in result.reason


def test_groups_and_rank_intervals():
    result = judge(board([0.5, 0.9, 0.895, 0.7]))
    assert result.groups == (("m1", "m2"), ("m3",), ("m0",))
    assert [(row.best_rank, row.worst_rank) for row in result.ranking] == [(1, 2), (1, 2), (3, 3), (4, 4)]
    assert (result.separable_pairs, result.tied_with_best) == (5, ("m2",))


def test_s_is_explained_where_it_misleads():
    assert "below 0" in judge(board([0.9, 0.01, 0.01, 0.01])).notes[0]
    assert "equally weak" in judge(board([0.2, 0.21])).notes[0]
    assert "pull S down" in judge(board([0.9] * 5 + [0.1])).notes[0]


def share_of(verdict, draw, trials):
    rng = np.random.default_rng(0)
    return np.mean([judge(draw(rng)).verdict == verdict for _ in range(trials)])


@pytest.mark.parametrize("models", [2, 3, 5, 50, 1000])
def test_equal_models_are_seldom_told_apart_by_their_totals(models):
    trials = 1000 if models < 50 else 200
    assert (
        share_of("discriminating", lambda rng: board(rng.binomial(1000, 0.7, models) / 1000, 1000), trials)
        <= 0.065
    )


@pytest.mark.parametrize(("models", "trials"), [(2, 400), (3, 400), (5, 400), (50, 100), (1000, 5)])
def test_equal_models_are_seldom_told_apart_by_their_items(models, trials):
    def draw(rng):
        return responses(rng.random((models, 400)) < special.expit(rng.normal(1, 1.5, 400)))

    assert share_of("discriminating", draw, trials) <= 0.065


def test_fifty_guessers_are_at_the_floor():
    def draw(rng):
        return board(rng.binomial(1000, 0.25, 50) / 1000, 1000, chance=0.25)

    assert 0.93 <= share_of("floor", draw, 1000) <= 0.98


def test_one_weak_model_does_not_make_a_benchmark_discriminating():
    def draw(rng):
        return board(rng.binomial(1000, [0.8, 0.8, 0.8, 0.8, 0.4]) / 1000, 1000)

    assert share_of("discriminating", draw, 500) <= 0.05


def test_seeds_are_compared_over_seeds_and_items():
    rng = np.random.default_rng(0)
    runs = [rng.random((3, 2000)) < accuracy for accuracy in (0.6, 0.8)]
    result = judge(study(runs))
    assert result.frontier.p == over_seeds_and_items(runs[1].astype(float) - runs[0]).p
    assert result.verdict == "discriminating"


def test_a_lucky_seed_is_not_an_architecture():
    rng = np.random.default_rng(0)
    runs = [rng.random((2, 5000)) < np.array(seeds)[:, None] for seeds in ([0.9, 0.7], [0.7, 0.72])]
    assert judge(study(runs)).verdict == "tied"
    alone = judge(study([run[:1] for run in runs]))
    assert (alone.verdict, alone.test) == ("discriminating", "exact McNemar")
    assert "these checkpoints, not for the architectures" in alone.reason


def test_chance_is_the_largest_class():
    labels = np.array([0] * 90 + [1] * 10)
    result = judge(responses([labels == 0, labels == 0], labels=labels))
    assert (result.chance, result.verdict) == (0.9, "floor")


@given(st.integers(1, 7), st.integers(1, 12), st.integers(1, 3), st.floats(0, 1), st.booleans())
def test_any_table_gives_a_consistent_answer(models, items, seeds, accuracy, as_study):
    runs = np.random.default_rng(items).random((models, seeds, items)) < accuracy
    for source in (
        study(runs) if as_study else responses(runs.mean(axis=1)),
        board(runs.mean(axis=(1, 2)), items),
    ):
        result = judge(source)
        json.dumps(result.to_json(), allow_nan=False)
        for place, row in enumerate(result.ranking, 1):
            assert 0 <= row.low <= row.score <= row.high <= 1 and row.low < row.high
            assert row.best_rank <= place <= row.worst_rank
        if result.saturation_index is not None:
            assert result.saturation_low < result.saturation_high
            assert result.saturation_low <= result.saturation_index <= result.saturation_high + 1e-12


def history(scores, days):
    return judge(
        board(scores, dates=np.datetime64("2010-01-01") + np.array(days).astype("timedelta64[D]"))
    ).history


def test_a_history_that_levels_off_is_fitted():
    years = np.arange(10)
    found = history(0.8 * special.expit(years - 2.0), years * 365)
    assert found.fit.ceiling == pytest.approx(0.8, abs=0.002)
    assert found.fit.date_low <= np.datetime64("2014-12-11") <= found.fit.date_high  # 2 + ln 19 years on
    assert [each.models for each in found.snapshots] == list(range(1, 11))


@pytest.mark.parametrize(
    ("scores", "days", "cause"),
    [
        ([0.5, 0.6, 0.55, 0.7], [0, 400, 800, 1200], "it has 3"),
        (np.linspace(0.5, 0.8, 8), range(8), "span only 7 days"),
        (0.02 * 1.3 ** np.arange(8), np.arange(8) * 365, "do not yet level off"),
    ],
)
def test_a_history_that_supports_no_fit_says_so(scores, days, cause):
    found = history(scores, days)
    assert found.fit is None and cause in found.reason
