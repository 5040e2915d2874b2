import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils import compute_sample_weight
from torch import nn

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear._training import _finish
from sklearn_pear.explainers import Shap
from sklearn_pear.export import onnx_inputs, to_onnx
from sklearn_pear.inspection import numeric_view

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
SKEWED = np.exp(1.5 * X[:, 0] + X[:, 1] / 2 + 0.3 * RNG.normal(size=400))
GRADES = np.digitize(X[:, 0] + RNG.normal(size=400), [0, 2.6])  # the last is rare
WEIGHTS = RNG.integers(0, 5, 400) * (1.0 + (X[:, 0] > 0))
FAR = 4 * RNG.normal(size=(500, 4))


def with_a_final_bias(n_inputs, n_outputs):
    last = nn.Linear(n_outputs, n_outputs)
    # The layers are listed out of order, and the other bias has the same size.
    return Reordered(last, nn.Linear(n_inputs, n_outputs))


class Reordered(nn.Module):
    def __init__(self, last, first):
        super().__init__()
        self.last, self.first = last, first

    def forward(self, X):
        return self.last(self.first(X).tanh())


@pytest.fixture(scope="module")
def floored():
    return PearRegressor(hidden_layer_sizes=(8,), max_epochs=2, random_state=0).fit(X, SKEWED)


@pytest.mark.parametrize(
    "options",
    [
        {"consensus_lambda": 0},
        {"consensus_lambda": 0.95, "monotonic_cst": [1, 0, 0, 0]},
        {"loss": "poisson"},
        {"loss": "gamma", "teacher": None},
        {"loss": "tweedie", "early_stopping": True},
        {"module": with_a_final_bias},
    ],
)
def test_each_output_has_the_actual_total(options, quick):
    second = SKEWED[::-1] * 1e-9 if "loss" in options else X[:, 2] - 1
    y = np.column_stack([SKEWED, second])
    model = PearRegressor(**quick, **options).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(WEIGHTS @ model.predict(X), WEIGHTS @ y, rtol=1e-4)
    lowest = model.predict(X).min(axis=0)
    assert lowest[0] > 0
    assert (lowest[1] > 0) == (second.min() > 0)


@pytest.mark.parametrize(
    "options", [{}, {"class_weight": {0: 1, 1: 2, 2: 9}}, {"module": with_a_final_bias}]
)
def test_each_class_has_the_actual_total(options, quick):
    model = PearClassifier(0.9, **quick, **options).fit(X, GRADES, WEIGHTS)
    weights = WEIGHTS * compute_sample_weight(options.get("class_weight"), GRADES)
    actual = np.bincount(GRADES, weights)
    np.testing.assert_allclose(weights @ model.predict_proba(X), actual, rtol=1e-4)
    assert model.net_.module_ is model._model.module


@pytest.mark.parametrize(
    ("n_levels", "copies", "kept_as"), [(1100, 15, "pools"), (400, 3, "hidden")]
)
def test_the_total_is_that_of_predict_where_levels_are_rare(n_levels, copies, kept_as, quick):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.tile(X, (copies, 1))).add_prefix("x")
    codes = rng.integers(n_levels, size=len(table))
    table["code"] = [f"c{code}" for code in codes]
    y = rng.poisson(np.exp(rng.normal(size=n_levels))[codes])
    model = PearRegressor(0, loss="poisson", teacher=None, **quick).fit(table, y)
    assert getattr(model._model.inputs.schema, kept_as)
    assert model.predict(table).sum() == pytest.approx(y.sum())


def test_a_quantile_keeps_its_level_and_the_sign(quick):
    y = np.where(X[:, 0] > 0, SKEWED, 0)
    model = PearRegressor(0, loss="quantile", quantile=0.2, **quick).fit(X, y)
    assert model.predict(X).sum() < 0.8 * y.sum()
    assert model.predict(X).min() > 0


@pytest.mark.filterwarnings("ignore:In X")
def test_the_floor_holds_far_out_and_keeps_the_order(floored, quick, monkeypatch):
    monkeypatch.setattr(_finish, "match_totals", lambda module, data, _: data.task)
    plain = PearRegressor(**quick).fit(X, SKEWED).predict(FAR)
    assert (plain < 0).mean() > 0.05
    found = pickle.loads(pickle.dumps(floored)).predict(FAR)
    assert found.min() > 0
    np.testing.assert_array_equal(found.argsort(), plain.argsort())


def test_explanations_follow_the_floor(floored):
    rows = X[floored.predict(X).argsort()[[0, 20, 40, 399]]]
    predicted = floored.predict(rows)
    assert predicted[0] < 0.005 * SKEWED.mean()
    found = explain(floored, rows, Shap(method="exact"))
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, predicted, atol=1e-9)
    steps = 1e-6 * np.diag(X.std(axis=0))
    slopes = [(floored.predict(rows + step) - predicted) / 1e-6 for step in steps]
    np.testing.assert_allclose(explain(floored, rows, "grad").values.T, slopes, rtol=1e-3)


def test_a_view_a_graph_and_a_transformed_target_follow_the_floor(quick):
    y = np.column_stack([SKEWED, X[:, 2]])
    model = PearRegressor(0, **quick).fit(X, y)
    served = numeric_view(model, X).module(torch.tensor(X, requires_grad=True))
    np.testing.assert_allclose(served.detach(), model.predict(X), atol=1e-9)
    graph = to_onnx(model)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    exported = session.run(None, onnx_inputs(graph, X))[0]
    np.testing.assert_allclose(exported, model.predict(X), atol=1e-9)
    wrapper = TransformedTargetRegressor(PearRegressor(0, **quick), transformer=MaxAbsScaler())
    found = explain(wrapper.fit(X, SKEWED), X[:30])
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, wrapper.predict(X[:30]), atol=1e-9)


def test_a_stream_keeps_the_floor_until_it_sees_a_negative_value(quick):
    model = PearRegressor(0, **quick).partial_fit(X, SKEWED)
    assert model.predict(X).sum() == pytest.approx(SKEWED.sum())
    model.partial_fit(X[:5], np.zeros(5))
    assert model.predict(X).min() > 0
    assert model.predict(X).sum() == pytest.approx(SKEWED.sum(), rel=0.2)
    assert model.partial_fit(X, SKEWED - 1).predict(X).min() < 0
    assert model.partial_fit(X, SKEWED).predict(X).min() < 0


def test_a_warm_start_gets_the_total_of_its_rows(quick):
    model = PearRegressor(0, warm_start=True, **quick).fit(X, SKEWED).fit(X, 2 * SKEWED)
    assert model.predict(X).sum() == pytest.approx(2 * SKEWED.sum())
    assert model.fit(X, np.zeros(400)).predict(X).min() > 0
    classifier = PearClassifier(0, warm_start=True, **quick).fit(X, GRADES)
    assert classifier.fit(X, GRADES.clip(max=1)).predict_proba(X)[:, 2].mean() > 1e-3


def test_the_papers_recipe_is_left_as_trained(monkeypatch):
    model = PearRegressor(0, recipe="paper", max_epochs=1, random_state=0)
    found = model.fit(X, SKEWED).predict(X)
    monkeypatch.setattr(_finish, "match_totals", lambda module, data, _: data.task)
    np.testing.assert_array_equal(model.fit(X, SKEWED).predict(X), found)
