"""The built-in teacher by itself, without the network that learns from it."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._teaching import _additive, _boosting
from sklearn_pear._teaching._blend import Blend
from sklearn_pear._teaching._boosting import FarGroups
from sklearn_pear._training._teacher import fit_teacher


@pytest.fixture
def teacher_of(monkeypatch):
    found = []
    fit_blend = Blend.fit
    monkeypatch.setattr(Blend, "fit", lambda *a: found.append(fit_blend(*a)) or found[-1])

    def fit(model, X, y, seed=0):
        data, _ = model.set_params(consensus_lambda=0, random_state=seed)._read_data(X, y)
        fit_teacher(data)
        return found[-1]

    return fit


def score_on_new_rows(teacher, X, y):
    return r2_score(y, teacher.additive.objective.task.decode(teacher.expected(X)))


@pytest.mark.parametrize(
    ("n_columns", "signal"),
    [
        (6, lambda X: X[:, 0] * X[:, 1] * X[:, 2]),
        (8, lambda X: np.sign(X[:, 0] * X[:, 1] * X[:, 2]) + X[:, 3]),
        (101, lambda X: 2 * X[:, 0] * np.sign(X[:, 1]) + X[:, 0] + X[:, 2]),
        (130, lambda X: np.sign(X[:, 7] * X[:, 125]) + X[:, 2]),
        (120, lambda X: 2 * (np.abs(X[:, 50]) - 0.8) * X[:, 100]),
    ],
    ids=["product of three", "XOR of three", "reversed slope", "wide XOR", "wide fold"],
)
def test_an_interaction_without_main_effects_is_found(n_columns, signal, teacher_of):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, n_columns))
    y = signal(X) + 0.3 * rng.normal(size=3000)
    n = 1500 if n_columns < 10 else 800  # a product of three has a long tail, which needs more rows
    teacher = teacher_of(PearRegressor(), X[:n], y[:n])
    assert score_on_new_rows(teacher, X[n:], y[n:]) > 0.75


def test_a_slope_for_each_level_is_found(teacher_of):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(10, size=2000), rng.normal(size=(2000, 3))])
    y = (-1) ** X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=2000)
    teacher = teacher_of(PearRegressor(categorical_features=[0]), X[:800], y[:800])
    assert len(teacher.boosting.products.terms) == 1
    assert score_on_new_rows(teacher, X[800:], y[800:]) > 0.8


def test_boosting_stops_early_on_an_additive_table_and_goes_on_on_a_sharp_one(teacher_of):
    rng = np.random.default_rng(0)
    X = rng.random((2000, 4))
    straight = teacher_of(PearRegressor(), X, X[:, 0] - X[:, 1] + rng.normal(size=2000))
    assert len(straight.boosting.bags[0].stages) == 2  # the first has none to compare with
    assert not straight.boosting.products.terms
    assert straight.weight == straight.gain == 0
    sharp = teacher_of(PearRegressor(), X, np.sin(12 * X[:, 0] * X[:, 1]) > 0)
    assert sharp.boosting.n_stages >= 4


def test_bags_that_trail_a_strong_additive_model_go_on_with_any_seed(teacher_of):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3000, 8))
    in_pocket = (np.abs(X[:, 3:5]) < 0.6).all(axis=1) & (X[:, 5] > 0)
    y = X[:, :3] @ [8, 5, 4] + 10 * in_pocket - 7 + rng.logistic(size=3000) > 0
    gains = [teacher_of(PearClassifier(), X, y, seed).gain for seed in range(4)]
    assert min(gains) > 0.05


def test_a_large_table_has_one_bag_on_all_rows_and_an_additive_model_on_some(
    teacher_of, monkeypatch
):
    monkeypatch.setattr(_boosting, "ONE_BAG_ROWS", 5000)
    monkeypatch.setattr(_additive, "ADDITIVE_ROWS", 1000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 3))
    y = 2 * X[:, 0] + X[:, 1] * (X[:, 2] > 1) + 0.2 * rng.normal(size=8000)
    teacher = teacher_of(PearRegressor(), X[:6000], y[:6000])
    (bag,) = teacher.boosting.bags
    assert len(bag.table) == 6000
    assert score_on_new_rows(teacher, X[6000:], y[6000:]) > 0.98
    # New rows start from the same fraction of the additive model as the bag's own rows did.
    found = teacher.boosting.scores(X[:6000], teacher.additive.scores(X[:6000]))
    assert np.std(found - teacher.boosting.fold_scores[0]) < 0.02


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_visits_without_groups_are_predicted_as_well_as_by_boosting(jitter, teacher_of):
    rng = np.random.default_rng(0)
    who = np.arange(480).repeat(5)
    X = rng.normal(size=(480, 6))[who] + jitter * rng.normal(size=(2400, 6))
    X = np.column_stack([X, np.arange(2400) % 5])
    y = X[:, 0] + rng.normal(size=480)[who] + 0.2 * rng.normal(size=2400)
    boosting = HistGradientBoostingRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:])
    teacher = teacher_of(PearRegressor(), X[:400], y[:400])
    assert score_on_new_rows(teacher, X[400:], y[400:]) > boosting


def test_a_wide_table_keeps_the_columns_that_matter(teacher_of):
    X = np.random.default_rng(0).normal(size=(1300, 120))
    y = X[:, 117] + np.abs(X[:, 60]) * (1 + (X[:, 90] > 0)) - X[:, 90]
    teacher = teacher_of(PearRegressor(), X[:1000], y[:1000])
    assert teacher.weight > 0
    assert teacher.boosting.bags[0].table.shape[1] <= 60
    assert np.std(teacher.expected(X[1000:])[:, 0] * y.std() - y[1000:]) < 0.3 * y.std()


def test_a_rare_class_in_a_corner_is_not_overshot(teacher_of):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    in_corner = (X[:, 0] > 0.8) & (X[:, 1] > 0.8)
    y = rng.random(4000) < np.where(in_corner, 0.4, 0.005)
    found = teacher_of(PearClassifier(), X, y).expected(X)[:, 1]
    assert found[in_corner].mean() == pytest.approx(y[in_corner].mean(), abs=0.08)
    assert found.max() < 0.8


def test_a_far_group_gets_an_offset_and_scattered_outliers_none():
    rng = np.random.default_rng(0)
    X = rng.integers(100, size=(1000, 2)).astype(float)
    in_group = (X[:, 0] >= 40) & (X[:, 0] < 46)
    is_outlier = rng.random(1000) < 0.01
    y = np.where(in_group | is_outlier, 65.0, rng.normal(size=1000))[:, None]
    found = FarGroups.fit(X, y, np.ones(1000), 5, 0).offsets(X)
    np.testing.assert_array_equal(found[:, 0], 60 * in_group)
