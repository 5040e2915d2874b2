import numpy as np
import pytest

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._teaching import _lesson
from sklearn_pear._teaching._far_groups import FarGroups


@pytest.fixture
def teacher_of(monkeypatch):
    found = []
    fit_built_in = _lesson.fit_built_in
    monkeypatch.setattr(
        _lesson, "fit_built_in", lambda *a: found.append(fit_built_in(*a)) or found[0]
    )

    def fit(model, X, y):
        model.set_params(consensus_lambda=0, max_epochs=1, random_state=0).fit(X, y)
        return found[0][0]

    return fit


def test_a_wide_table_keeps_the_columns_that_matter_with_their_constraints(teacher_of):
    X = np.random.default_rng(0).normal(size=(1300, 120))
    y = X[:, 117] + np.abs(X[:, 60]) * (1 + (X[:, 90] > 0)) - X[:, 90]
    signs = np.zeros(120, dtype=int)
    signs[117] = 1
    teacher = teacher_of(PearRegressor(monotonic_cst=signs), X[:1000], y[:1000])
    assert teacher.share > 0
    assert teacher.boosting.bags[0].table.shape[1] <= 60
    assert np.std(teacher.expected(X[1000:])[:, 0] * y.std() - y[1000:]) < 0.3 * y.std()
    rising = np.tile(X[0], (200, 1))
    rising[:, 117] = np.linspace(-3, 3, 200)
    assert (np.diff(teacher.expected(rising)[:, 0]) >= 0).all()


def test_a_rare_class_in_a_corner_is_not_overshot(teacher_of):
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3))
    in_corner = (X[:, 0] > 0.8) & (X[:, 1] > 0.8)
    y = rng.random(4000) < np.where(in_corner, 0.4, 0.005)
    found = teacher_of(PearClassifier(), X, y).expected(X)[:, 1]
    assert found[in_corner].mean() == pytest.approx(y[in_corner].mean(), abs=0.08)
    assert found.max() < 0.8


@pytest.mark.parametrize("sign", [0, -1])
def test_a_far_group_gets_an_offset_and_scattered_outliers_none(sign):
    rng = np.random.default_rng(0)
    X = rng.integers(100, size=(1000, 2)).astype(float)
    in_group = (X[:, 0] >= 40) & (X[:, 0] < 46)
    is_outlier = rng.random(1000) < 0.01
    y = np.where(in_group | is_outlier, 65.0, rng.normal(size=1000))[:, None]
    found = FarGroups.fit(X, y, None, 5, np.array([sign, 0]), rng).offsets(X)
    np.testing.assert_array_equal(found[:, 0], 0 if sign else 60 * in_group)
