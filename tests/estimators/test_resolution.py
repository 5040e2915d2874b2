"""Columns whose values float32 could blur: p-values, and markers such as 1e20."""

import numpy as np
import pytest
from onnxruntime import InferenceSession

from sklearn_pear import PearRegressor, explain
from sklearn_pear._tables._resolution import are_resolved
from sklearn_pear.export import onnx_inputs, to_onnx

N_ROWS = 1200


def fit_on(column, effect):
    rng = np.random.default_rng(1)
    X = np.column_stack([column, rng.normal(size=(N_ROWS, 2))])
    y = effect + 0.3 * X[:, 1] + 0.1 * rng.normal(size=N_ROWS)
    return PearRegressor(random_state=0).fit(X, y), X


def rows_with(values):
    return np.column_stack([values, np.zeros((len(values), 2))])


@pytest.mark.parametrize("sign", [-1, 1], ids=["p-values", "huge counts"])
def test_an_effect_is_learned_over_27_orders_of_magnitude(sign):
    orders = 27 * np.random.default_rng(0).random(N_ROWS)
    model, X = fit_on(10 ** (sign * orders), orders / 10)
    grid = np.arange(1, 25)
    rows = rows_with(10.0 ** (sign * grid))
    np.testing.assert_allclose(model.predict(rows), grid / 10, atol=0.2)

    shap = explain(model, X[:100], "shap").values[:, 0]
    lime = explain(model, X[:100], "lime").values[:, 0]
    assert np.corrcoef(shap, orders[:100])[0, 1] > 0.99
    assert np.corrcoef(lime, orders[:100])[0, 1] > 0.85  # it sees only the quartile
    assert np.isfinite(explain(model, X[:100], "intgrad").values).all()
    graph = to_onnx(model)
    (served,) = InferenceSession(graph.SerializeToString()).run(None, onnx_inputs(graph, rows))
    np.testing.assert_allclose(served.ravel(), model.predict(rows), atol=1e-6)


def test_a_wider_column_is_learned_as_far_as_it_can_be_and_named():
    z = np.abs(np.random.default_rng(0).normal(size=N_ROWS))
    with pytest.warns(UserWarning, match="Column 0 spans so many orders of magnitude"):
        model, X = fit_on(np.exp(-40 * z), 2 * z)
    grid = np.linspace(0.05, 1.5, 30)
    np.testing.assert_allclose(model.predict(rows_with(np.exp(-40 * grid))), 2 * grid, atol=0.35)
    assert model.predict(X[z > 1]).min() > 1


@pytest.mark.parametrize("marker", [1e20, -1e30])
def test_a_marker_of_missing_values_does_not_hide_the_others(marker):
    values = np.random.default_rng(0).random(N_ROWS)
    is_marked = np.arange(N_ROWS) % 50 == 0
    model, _ = fit_on(np.where(is_marked, marker, values), np.where(is_marked, 1, 2 * values))
    grid = np.linspace(0.05, 0.95, 10)
    np.testing.assert_allclose(model.predict(rows_with(grid)), 2 * grid, atol=0.15)
    with pytest.raises(ValueError, match="has the value 1e.36.*replace it with NaN"):
        fit_on(np.where(is_marked, 1e36, values), values)


def test_what_rounding_leaves_of_zero_counts_as_zero():
    residues = [0.0, 0.1 + 0.2 - 0.3, 1 - 0.9 - 0.1 + 2e-16]
    rising = np.sort(np.r_[residues, np.geomspace(1e-5, 3, 200)])
    assert are_resolved(rising).tolist() == [True, False, False, *[True] * 200]
