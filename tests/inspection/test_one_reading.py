"""Every way to a model reads a table alike, whatever its columns and its container."""

import datetime as dt
import json

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.explainers import Shap
from sklearn_pear.export import onnx_inputs, to_onnx
from sklearn_pear.inspection import numeric_view
from sklearn_pear.report import make_report

N_ROWS = 400
GRADES = ["low", "fair", "good", "best"]
START = pd.Timestamp("2021-03-01")
# From whole numbers 0 to 99 to a column.
NUMBERS = {
    "float": lambda n: n / 8,
    "nullable": lambda n: n.astype("Int64"),
    "number as text": lambda n: n.map("{:.2f}".format),
    "date": lambda n: (START + pd.to_timedelta(n, "D")).dt.date,
    "zoned": lambda n: START.tz_localize("America/New_York") + pd.to_timedelta(7 * n, "h"),
    "duration": lambda n: pd.to_timedelta(90 * n, "min"),
    "time": lambda n: n.map(lambda each: dt.time(each // 6, each % 6 * 10)),
}
CATEGORIES = {
    "text": lambda n: n.map(lambda each: ["Oslo", " Oslo", "Lima ", "Pune", " "][each % 5]),
    "boolean": lambda n: (n > 40).astype("boolean"),
    "ordered": lambda n: pd.Series(pd.Categorical.from_codes(n // 25, GRADES, ordered=True)),
    "constrained": lambda n: pd.Series(pd.Categorical.from_codes(n // 25, GRADES, ordered=True)),
    "rare": lambda n: n.map(lambda each: f"shop {each}" if each % 3 else "web"),
    "float32 code": lambda n: (n % 3 / 10 + 0.1).astype("float32"),
    "long code": lambda n: (2**53 + n % 3).astype("Int64"),
    "version": lambda n: n.map(lambda each: ["3.1", "3.10", "3.2"][each % 3]),
}
NAMED = {"float32 code", "long code", "version"}


def plain(cell):
    if pd.isna(cell):
        return None
    return cell.to_pytimedelta() if isinstance(cell, pd.Timedelta) else cell


def cells_of(X):
    return {name: [plain(cell) for cell in X[name].tolist()] for name in X}


def to_polars(X):
    frame = pl.DataFrame(cells_of(X))
    graded = X.select_dtypes("category")
    return frame.with_columns(pl.col(name).cast(pl.Enum(GRADES)) for name in graded)


def to_pyarrow(X):
    pa = pytest.importorskip("pyarrow")
    return pa.Table.from_pandas(X, preserve_index=False).to_pandas(types_mapper=pd.ArrowDtype)


def to_json(X):
    """Without the keys of the gaps."""
    text = X.astype(object).to_json(orient="records", date_format="iso")
    return [
        {key: cell for key, cell in row.items() if cell is not None} for row in json.loads(text)
    ]


TYPED = {"pandas": lambda X: X, "polars": to_polars, "pyarrow": to_pyarrow}
CONTAINERS = {**TYPED, "objects": lambda X: X.astype(object), "json": to_json}


def draw_table(seed):
    """Three seeds in a row show every kind once."""
    kinds = np.random.default_rng(seed // 3).permutation([*NUMBERS, *CATEGORIES])[seed % 3 :: 3]
    rng = np.random.default_rng(seed)
    whole = pd.DataFrame(rng.integers(0, 100, (N_ROWS, len(kinds))), columns=kinds.tolist())
    X = pd.DataFrame({kind: (NUMBERS | CATEGORIES)[kind](whole[kind]) for kind in whole})
    for kind in X:
        if rng.random() < 0.6:
            X[kind] = X[kind].mask(rng.random(N_ROWS) < 0.15)
    return X, (whole.sum(axis=1) + 20 * (whole % 3).sum(axis=1)).to_numpy() / 100


def fit(kind, X, y, names):
    named = [name for name in names if name in NAMED]
    signs = {"constrained": 1} if "constrained" in names else None
    model = kind(0, hidden_layer_sizes=(6,), teacher=None, max_epochs=1, random_state=0)
    return model.set_params(categorical_features=named, monotonic_cst=signs).fit(X, y)


def run_graph(graph, rows):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return session.run(None, onnx_inputs(graph, rows))[0].ravel()


@pytest.mark.parametrize("seed", range(9))
def test_predict_explain_the_view_and_onnx_agree(seed):
    X, y = draw_table(seed)
    model = fit(PearRegressor, list(TYPED.values())[seed // 3](X), y, list(X))
    expected = model.predict(X[:20])
    np.testing.assert_allclose(fit(PearRegressor, X, y, list(X)).predict(X[:20]), expected)
    reasons = explain(model, X[:2], background=X[:5]).values
    graph = to_onnx(model)
    for name, convert in CONTAINERS.items():
        rows = convert(X[:20])
        view = numeric_view(model, rows)
        found = {
            "predict": model.predict(rows),
            "one by one": np.ravel([model.predict(convert(X[n : n + 1])) for n in range(3)]),
            "view": view.predict(view.data),
            "module": view.module(torch.tensor(view.data)).ravel(),
            "onnx": run_graph(graph, rows),
        }
        for way, values in found.items():
            np.testing.assert_allclose(
                values, expected[: len(values)], atol=1e-5, err_msg=f"{way} on {name}"
            )
        np.testing.assert_allclose(view.predict(view.encode(X)), model.predict(X), atol=1e-5)
        assert [X.columns[j] for j in view.categorical_features] == [
            kind for kind in X if kind in CATEGORIES
        ]
        explanation = explain(model, convert(X[:2]), background=convert(X[:5]))
        np.testing.assert_allclose(explanation.values, reasons, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_a_calibrated_model_is_read_as_the_one_inside(seed):
    X, y = draw_table(seed)
    labels = y > np.median(y)
    model = fit(PearClassifier, X, labels, list(X))
    calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X, labels)
    for convert in CONTAINERS.values():
        for background in (None, convert(X[:5])):
            found = explain(calibrated, convert(X[:20])[:1], Shap(), background=background)
            total = found.base_values + found.values.sum(axis=1)
            np.testing.assert_allclose(total, calibrated.predict_proba(X[:1])[:, 1], atol=1e-6)


@pytest.mark.parametrize(("seed", "container"), list(enumerate(["pyarrow", "json", "polars"])))
def test_the_report_knows_each_columns_kind(seed, container):
    X, y = draw_table(seed)
    model = fit(PearRegressor, X, y, list(X))
    report = make_report(model, CONTAINERS[container](X[:60]), y[:60], max_samples=2, verbose=False)
    found = {each["name"]: each["is_category"] for each in report.to_dict()["columns"]}
    assert found == {kind: kind in CATEGORIES for kind in X}
