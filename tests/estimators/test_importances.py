import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_selection import RFE, SelectFromModel
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain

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


def test_it_survives_pickling_and_follows_a_refit(quick):
    model = PearRegressor(0, background_size=20, **quick)
    assert not hasattr(model, "feature_importances_")
    model.fit(X, Y).feature_importances_[:] = 0
    first = model.feature_importances_
    assert first.argmax() == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).feature_importances_, first)
    assert model.fit(X, X[:, 3]).feature_importances_.argmax() == 3


def test_a_rare_driver_has_its_share_and_is_in_the_base_value():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(2000, 3)), np.arange(2000) % 333 == 332])
    effects = rows * [1, 0.5, 0, 200]
    y = effects.sum(axis=1) + rng.normal(size=2000)
    model = PearRegressor(0, hidden_layer_sizes=(8,), random_state=0).fit(rows, y)
    sizes = np.abs(effects - effects.mean(axis=0)).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.05)
    found = explain(model, rows[:1])
    assert found.base_values[0] == pytest.approx(model.predict(rows).mean(), abs=0.16)
    assert found.values[0, 3] == pytest.approx(-effects[:, 3].mean(), abs=0.2)


def test_rows_count_by_their_weights():
    rows = np.column_stack([X[:, 0], np.arange(300) < 30])
    weights = np.where(rows[:, 1], 9, 1)
    model = PearRegressor(0, module=nn.Linear, max_epochs=5, random_state=0)
    model.fit(rows, rows.sum(axis=1), weights)
    effects = rows * (model.predict(np.eye(2)) - model.predict(np.zeros((1, 2))))
    sizes = weights @ np.abs(effects - np.average(effects, 0, weights))
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.03)


class OnSigns(nn.Linear):
    def forward(self, X):
        return super().forward(X.sign())


class WithoutGradient(nn.Linear):
    def forward(self, X):
        return super().forward(X.detach().sign())


@pytest.mark.parametrize("module", [OnSigns, WithoutGradient])
def test_a_module_without_gradients_in_its_inputs(module):
    model = PearRegressor(0, module=module, teacher=None, max_epochs=5, random_state=0).fit(X, Y)
    sizes = np.abs(explain(model, X).values).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.03)


def test_a_chunk_of_one_row_does_not_replace_the_earlier_ones():
    model = PearRegressor(0, module=nn.Linear, max_epochs=5, random_state=0).fit(X, Y)
    before = model.feature_importances_
    np.testing.assert_allclose(
        model.partial_fit(X[:1], Y[:1]).feature_importances_, before, atol=0.05
    )


def test_showing_a_loaded_model_computes_nothing(mixed_classifier, monkeypatch):
    model = pickle.loads(pickle.dumps(mixed_classifier))
    monkeypatch.setattr("sklearn_pear._training._fitted.column_importances", None)
    monkeypatch.setattr("sklearn_pear._estimators._base.make_net", None)
    assert {"feature_importances_", "predict", "classes_"} <= set(dir(model))
    assert "PearClassifier" in model._repr_html_()


def test_a_model_of_an_older_release_has_them_too():
    path = Path(__file__).parent.parent / "saved_models" / "format_4" / "mixed_frame.pkl"
    model = pickle.loads(path.read_bytes())
    # NumPy 2.0 cannot compare a number with "auto", which breaks the HTML of any such estimator.
    if isinstance(np.asarray(1) == np.asarray("auto"), np.bool_ | np.ndarray):
        model._repr_html_()
    assert "net_" not in vars(model)
    sizes = np.abs(explain(model, model._model.inputs.background_table()).values).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.03)


def test_scikit_learns_selectors_find_the_columns_that_matter(quick):
    model = PearRegressor(0, background_size=20, **quick)
    selectors = RFE(model, n_features_to_select=2, step=2), SelectFromModel(model, threshold=0.1)
    for selector in selectors:
        assert selector.fit(X, Y).get_support(indices=True).tolist() == [1, 2]
