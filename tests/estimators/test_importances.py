import pickle

import numpy as np
import pytest
from sklearn.feature_selection import RFE, SelectFromModel
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._training import _fitted

X = np.random.default_rng(0).normal(size=(300, 5)) * [1, 10, 0.1, 1, 1]
Y = X @ [0, 0.3, 10, 0, 0]


@pytest.mark.parametrize("background_size", [100, 0])
def test_a_linear_model_gets_its_closed_form(background_size):
    options = {"background_size": background_size, "max_epochs": 5, "random_state": 0}
    model = PearRegressor(0, module=nn.Linear, **options).fit(X, Y)
    slopes = model.predict(X[:1] + np.eye(5) / 100) - model.predict(X[:1])
    sizes = np.abs((X - X.mean(axis=0)) * slopes).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.04)


def test_it_is_the_mean_shap_value_of_each_of_the_users_columns(mixed_classifier, mixed):
    sizes = np.abs(explain(mixed_classifier, mixed[0][:150]).values).mean(axis=0)
    found = mixed_classifier.feature_importances_
    assert found.sum() == pytest.approx(1)
    np.testing.assert_allclose(found, sizes / sizes.sum(), atol=0.05)


@pytest.mark.parametrize("n_classes", [3, 12])
def test_several_classes(n_classes, quick):
    y = Y.argsort().argsort() * n_classes // len(Y)
    model = PearClassifier(0, teacher=None, background_size=20, **quick).fit(X, y)
    assert model.feature_importances_.argsort()[-2:].tolist() == [2, 1]


def test_outputs_count_alike_whatever_their_units(quick):
    model = PearRegressor(0, background_size=20, **quick).fit(X, X[:, [0, 4]] * [1, 1e6])
    np.testing.assert_allclose(model.feature_importances_, [0.5, 0, 0, 0, 0.5], atol=0.07)


def test_it_is_lazy_survives_pickling_and_follows_a_refit(quick, monkeypatch):
    calls = []
    compute = _fitted.column_importances
    monkeypatch.setattr(_fitted, "column_importances", lambda *a: calls.append(1) or compute(*a))
    model = PearRegressor(0, background_size=20, **quick)
    assert not hasattr(model, "feature_importances_")
    model.fit(X, Y).predict(X)
    assert not calls
    model.feature_importances_[:] = 0
    first = model.feature_importances_
    assert (len(calls), first.argmax()) == (1, 1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).feature_importances_, first)
    assert model.fit(X, X[:, 3]).feature_importances_.argmax() == 3


def test_scikit_learns_selectors_find_the_columns_that_matter(quick):
    model = PearRegressor(0, background_size=20, **quick)
    selectors = RFE(model, n_features_to_select=2, step=2), SelectFromModel(model, threshold=0.1)
    for selector in selectors:
        assert selector.fit(X, Y).get_support(indices=True).tolist() == [1, 2]
