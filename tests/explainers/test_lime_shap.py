import pickle

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from lime.lime_tabular import LimeTabularExplainer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._lime import LASSO_PENALTY, _lasso, _normal_equations


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def lime_package(training, rows, predict, seed, **options):
    explainer = LimeTabularExplainer(training, random_state=seed, **options)
    maps = [dict(explainer.explain_instance(row, predict).local_exp[1]) for row in rows]
    return np.array([[found[j] for j in range(training.shape[1])] for found in maps])


@pytest.mark.parametrize("explainer", [Shap(method="exact"), "shap_package"])
def test_exact_shap_equals_the_package(explainer, classifier, numbers):
    rows, background = numbers[0][:6], numbers[0][100:230]
    masker = shap.maskers.Independent(background, max_samples=130)
    theirs = shap.ExactExplainer(lambda X: classifier.predict_proba(X)[:, 1], masker)(rows)
    ours = explain(classifier, rows, explainer, background=background)
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-12)
    np.testing.assert_allclose(ours.base_values, theirs.base_values, atol=1e-12)


@pytest.mark.parametrize(
    ("explainer", "limit"),
    [
        (Shap(method="permutation"), 0.03),
        (Shap(method="kernel", n_samples=600), 0.08),
        (Shap(method="permutation", backend="shap", n_samples=40), 0.05),
    ],
)
def test_sampled_shap_is_close_and_adds_up(explainer, limit, mixed_classifier, mixed):
    rows = mixed[0][:6]
    sampled = explain(mixed_classifier, rows, explainer)
    exact = explain(mixed_classifier, rows, Shap(method="exact"))
    assert distance(sampled.values, exact.values) < limit
    for result in (sampled, exact):
        total = result.base_values + result.values.sum(axis=1)
        np.testing.assert_allclose(total, mixed_classifier.predict_proba(rows)[:, 1], atol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_long_background_has_a_bounded_cost_and_keeps_its_base_value(n_classes):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(4000, 7)), np.arange(4000) % 800 == 0])
    signal = X[:, 0] + X[:, 1] - X[:, 2] / 2 + 8 * X[:, 7] + rng.logistic(size=4000)
    X[:, 7] *= 10  # so that the penalty leaves the rare flag its effect
    model = CountingModel().fit(X, np.digitize(signal, [2, 4][: n_classes - 1]))
    found = explain(model, X[:20], background=X, target=n_classes - 1)
    assert model.n_predictions < 20 * 6000  # every background row would take 20 * 56,000
    probabilities = model.predict_proba(X)[:, -1]
    np.testing.assert_allclose(found.base_values, probabilities.mean())
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), probabilities[:20])
    whole = explain(model, X[:20], Shap(n_samples=1), background=X, target=n_classes - 1)
    assert distance(found.values, whole.values) < 0.03
    alone = explain(model, X[3:4], background=X, target=n_classes - 1)
    np.testing.assert_allclose(alone.values, found.values[3:4], atol=1e-12)


class CountingModel(LogisticRegression):
    n_predictions = 0

    def predict_proba(self, X):
        self.n_predictions += len(X)
        return super().predict_proba(X)


def test_a_long_background_is_exact_for_an_additive_network(quick):
    X = np.random.default_rng(0).normal(size=(2000, 8))
    model = PearRegressor(0, **{**quick, "hidden_layer_sizes": ()}).fit(X, np.sin(X).sum(axis=1))
    moved = np.repeat(X[None], 8, axis=0)
    moved[range(8), :, range(8)] = X[0, :, None]
    expected = [model.predict(each).mean() - model.predict(X).mean() for each in moved]
    np.testing.assert_allclose(explain(model, X[:1], background=X).values[0], expected, atol=1e-6)


def test_the_mean_serves_without_a_background(numbers, quick):
    X, signal, _ = numbers
    model = PearRegressor(0, background_size=0, **quick).fit(X, signal)
    expected = explain(model, X[:4], background=X.mean(axis=0, keepdims=True)).values
    np.testing.assert_allclose(explain(model, X[:4]).values, expected, atol=1e-10)
    against_mean = explain(model, X[:4], Shap(baseline="mean"), background=X).values
    np.testing.assert_allclose(against_mean, expected, atol=1e-10)


@pytest.mark.parametrize("name", ["shap", "shap_package"])
def test_wide_tables_keep_every_feature_and_leave_numpy_alone(name):
    X = np.random.default_rng(0).normal(size=(60, 25))
    model = LinearRegression().fit(X, X @ np.arange(1, 26))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    values = explain(model, X[:2], name, background=X).values
    np.testing.assert_allclose(values, model.coef_ * (X[:2] - X.mean(axis=0)), atol=1e-8)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    with pytest.raises(ValueError, match="at most 20 features; got 25"):
        explain(model, X[:2], Shap(method="exact"), background=X)


@pytest.mark.parametrize("name", ["lime", "lime_package"])
@pytest.mark.parametrize("awkward", [False, True])
def test_lime_is_as_close_to_the_package_as_the_package_is(name, awkward, numbers):
    X, signal, y = numbers
    categorical = []
    if awkward:
        # A tied minimum, few distinct values, and a category. Ours departs from the package where
        # that minimum is not zero.
        floor = np.maximum(X[:, 0], 0) - (name == "lime_package")
        levels = np.digitize(X[:, 1], [45, 50, 60])
        X, categorical = np.column_stack([floor, levels, X[:, 2], X[:, 3].round(), signal > 1]), [1]
    model = PearClassifier(0.0, categorical_features=categorical, max_epochs=8, random_state=0)
    model.set_params(hidden_layer_sizes=(16,)).fit(X, y)
    first, second = (
        lime_package(X, X[:12], model.predict_proba, seed, categorical_features=categorical)
        for seed in (1, 2)
    )
    # Rows share a pool, and so their noise: average over seeds for a steady figure.
    ours = [explain(model, X[:12], name, random_state=seed).values for seed in range(3)]
    assert np.mean([distance(each, first) for each in ours]) < 1.5 * distance(second, first)


def test_lime_package_keeps_sign_order_and_every_feature():
    X = np.random.default_rng(0).normal(size=(500, 12))
    model = LinearRegression().fit(X, X @ np.linspace(-6, 6, 12))
    row = np.full((1, 12), 2.0)
    values = explain(model, row, "lime_package", background=X).values[0]
    assert np.corrcoef(values, model.coef_)[0, 1] > 0.99
    assert values.all()


def test_lime_and_its_package_agree_on_text_and_gaps(mixed_classifier, mixed):
    X = mixed[0]
    rows = pd.concat([X[:4], X[X.income.isna()][:2], X[X.city.isna()][:2]])
    ours, theirs = (
        explain(mixed_classifier, rows, Lime(n_samples=20_000, backend=backend)).values
        for backend in ("torch", "lime")
    )
    assert distance(ours, theirs) < 0.06


def test_lime_by_masking_recovers_a_linear_model(linear_regressor, numbers):
    model, coefficients = linear_regressor
    X = numbers[0]
    inputs = model._model.inputs
    # A minimum that is one row's far outlier is saved as a rounder number.
    lowest = inputs.encoder.restore(inputs.statistics["edges"][:, :1].T)
    values = explain(model, X[:5], Lime(method="mask")).values
    np.testing.assert_allclose(values, coefficients * (X[:5] - lowest), atol=0.05)


def test_lasso_matches_scikit_learn():
    rng = np.random.default_rng(0)
    masks, weights = (rng.random((200, 8)) < 0.5) * 1.0, rng.dirichlet(np.full(200, 20))
    outputs = masks @ np.geomspace(1e-5, 1e-2, 8) + 1e-3 * rng.normal(size=200)
    expected = Lasso(LASSO_PENALTY, tol=1e-12).fit(masks, outputs, weights).coef_
    arrays = [torch.tensor(each)[None] for each in (masks.T, weights, outputs)]
    np.testing.assert_allclose(_lasso(*_normal_equations(*arrays))[0], expected, atol=1e-10)
    assert (expected == 0).any()


def test_lime_reuses_its_pool_only_for_the_same_question(mixed, quick, monkeypatch):
    X, y = mixed
    model = PearClassifier(0, **quick).fit(X, y)

    def assert_as_from_a_new_copy(explainer="lime", **options):
        expected = explain(pickle.loads(pickle.dumps(model)), X[5:6], explainer, **options).values
        explain(model, X[5:6], explainer, **options)
        with monkeypatch.context() as patch:
            patch.delattr("sklearn_pear.explainers._cells.Cells.values")
            found = explain(model, X[5:6], explainer, **options).values
        np.testing.assert_array_equal(found, expected)

    for options in ({}, {"random_state": 1}, {}, {"background": X[:50]}, {}):
        assert_as_from_a_new_copy(**options)
    model.net_.module_.layers[0].weight.data *= 2
    assert_as_from_a_new_copy()
    assert_as_from_a_new_copy(Lime(n_samples=99))


def test_a_fit_too_wide_for_lime_is_refused_before_any_work(monkeypatch):
    monkeypatch.delattr("sklearn_pear._training._fit.fit_teacher")
    with pytest.raises(ValueError, match="LIME's limit is 2,000"):
        PearClassifier(explainers=("lime", "shap")).fit(np.eye(2, 2001), [0, 1])


def test_lime_has_the_real_quartiles_of_many_columns_that_are_missing_together(quick):
    X = np.random.default_rng(0).normal(size=(600, 9))
    y = X.sum(axis=1)
    X[::3, :8] = np.nan
    model = make_pipeline(SimpleImputer(add_indicator=True), PearRegressor(0, **quick)).fit(X, y)
    found, expected = (explain(model, X[:30], "lime", background=rows).values for rows in (None, X))
    assert (abs(found - expected).mean(axis=0) < 0.05 * abs(expected).mean(axis=0)).all()
