"""The item response model, and the cuts between tiers."""

import numpy as np
import pytest
from design_kit import simulate
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import optimize, special

from toprung.stats import irt
from toprung.stats.selection import even_bands


def mode_by_scipy(values):
    """The same posterior, written out cell by cell and handed to a general optimiser."""
    models, items = values.shape

    def loss(point):
        ability, difficulty, log_slope = np.split(point, [models, models + items])
        logits = np.exp(log_slope) * (ability[:, None] - difficulty)
        surprise = special.expit(logits) - values
        value = (np.logaddexp(0, logits) - values * logits).sum()
        slopes = [
            surprise @ np.exp(log_slope),
            -surprise.sum(0) * np.exp(log_slope),
            (surprise * logits).sum(0),
        ]
        variances = np.repeat([3**2, 3**2, 0.25**2], [models, items, items])
        return value + (point**2 / variances).sum() / 2, np.concatenate(slopes) + point / variances

    start = np.zeros(models + 2 * items)
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-8}).x
    ability, difficulty, log_slope = np.split(found, [models, models + items])
    return ability - ability.mean(), difficulty - ability.mean(), np.exp(log_slope)


@pytest.mark.parametrize(("models", "items", "graded"), [(8, 40, False), (150, 30, False), (12, 25, True)])
def test_the_fit_is_the_mode_that_a_general_optimiser_finds(models, items, graded):
    values = simulate(models, items).answers
    if graded:
        values = (values + simulate(models, items, seed=1).answers) / 2
    fit = irt.fit(values)
    for found, expected in zip(
        (fit.ability, fit.difficulty, fit.discrimination), mode_by_scipy(values), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_simulated_parameters_are_recovered_within_their_standard_errors():
    true = simulate(300, 300)
    fit = irt.fit(true.answers)
    assert np.corrcoef(fit.ability, true.ability)[0, 1] > 0.98
    assert np.corrcoef(fit.discrimination, true.discrimination)[0, 1] > 0.85
    by_misses = np.corrcoef(-true.answers.mean(axis=0), true.difficulty)[0, 1]
    assert np.corrcoef(fit.difficulty, true.difficulty)[0, 1] > max(0.97, by_misses)
    on_this_scale = (true.difficulty - true.ability.mean()) * fit.ability.std() / true.ability.std()
    assert 0.88 < np.mean(np.abs(fit.difficulty - on_this_scale) < 1.96 * fit.difficulty_error) < 0.99


def test_the_order_of_rows_and_columns_changes_nothing():
    values, random = simulate(60, 80).answers, np.random.RandomState(0)
    rows, columns = random.permutation(60), random.permutation(80)
    fit, shuffled = irt.fit(values), irt.fit(values[rows][:, columns])
    np.testing.assert_allclose(shuffled.ability, fit.ability[rows], atol=1e-9)
    np.testing.assert_allclose(shuffled.difficulty, fit.difficulty[columns], atol=1e-9)


@pytest.mark.parametrize("models", [10, 80])
def test_a_model_that_is_all_right_or_all_wrong_is_finite_and_at_its_end(models):
    values = simulate(models, 400).answers
    values[0], values[1] = 1, 0
    fit = irt.fit(values)
    assert (fit.ability.argmax(), fit.ability.argmin()) == (0, 1)
    np.testing.assert_allclose(fit.ability, mode_by_scipy(values)[0], atol=0.02)


@given(arrays(np.int8, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 1)))
def test_any_table_gives_finite_estimates_with_the_right_sign(values):
    fit = irt.fit(values)
    assert np.isfinite([*fit.ability, *fit.difficulty, *fit.difficulty_error]).all()
    assert (fit.discrimination > 0).all()
    solves_all_that = (values[:, None] >= values).all(axis=2)
    assert (fit.ability[:, None] >= fit.ability - 1e-4)[solves_all_that].all()


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(2, 6))
def test_bands_rise_keep_ties_together_and_are_never_empty(values, count):
    values = np.array(values, dtype=float)
    bands = even_bands(values, count)
    if len(set(values)) < count:
        assert bands is None
    else:
        assert set(bands) == set(range(count))
        assert (bands[:, None] <= bands)[values[:, None] <= values].all()


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        (range(90), [30, 30, 30]),
        ([0] * 70 + [*range(1, 31)], [70, 15, 15]),
        ([*range(30)] + [99] * 70, [15, 15, 70]),
    ],
)
def test_bands_are_as_even_as_ties_allow(values, sizes):
    assert np.bincount(even_bands(np.array(values, dtype=float), 3)).tolist() == sizes
