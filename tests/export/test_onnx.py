import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.export import onnx_inputs, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore:In X, column")


def assert_same(model, X):
    graph = to_onnx(model)
    onnx.checker.check_model(graph, full_check=True)
    found = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, onnx_inputs(graph, X))
    if hasattr(model, "predict_proba"):
        assert found[0].tolist() == model.predict(X).tolist()
    expected = getattr(model, "predict_proba", model.predict)(X)
    assert found[-1].shape == expected.shape
    np.testing.assert_allclose(found[-1], expected, rtol=1e-6, atol=1e-6)


@pytest.fixture
def messy(mixed):
    """Rows to train on, and rows with all that can be new."""
    X, n = mixed[0], np.arange(400)
    X = X.assign(
        day=pd.date_range("2020-01-01", periods=400).where(n % 9 > 0),
        wait=pd.to_timedelta(n % 50, unit="h"),
        store=pd.Categorical(n % 3),
        town=np.where(n < 300, "Zürich", [f"hamlet {i}" for i in n]),
        label=n % 2,
        same=7.0,
        empty=np.nan,
    )
    new = X[:6].assign(
        age=[np.nan, -1e9, 1e9, 30, 40, 50],
        city=["Kyiv", " Oslo ", "", None, "Lima", "Oslo"],
        member=[None, True, False, True, False, True],
        store=[9, None, 0, 1, "2", 2],
        town=["nowhere", "hamlet 399", None, "Zürich", "Zürich", "Zürich"],
        label=[0, 1, 50, -50, 0.5, 1],
        same=[7, 8, np.nan, 7, 7, 7],
        empty="late",
    )
    return X, new


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "tanh", "scaling": "standard", "loss": "poisson"},
        {"activation": "logistic", "loss": "gamma", "hidden_layer_sizes": (6, 5)},
        {"activation": "identity", "loss": "quantile", "quantile": 0.2},
        {"hidden_layer_sizes": (), "loss": "absolute_error"},
        {"monotonic_cst": {"age": 1, "day": -1}, "hidden_layer_sizes": (6, 5), "lr": 0.1},
        {"recipe": "paper"},
    ],
)
def test_every_network_and_loss(options, messy, quick):
    X, new = messy
    model = PearRegressor(**{**quick, **options}).fit(X, X.age)
    assert_same(model, X)
    assert_same(model, new)


@pytest.mark.parametrize("labels", [[False, True], [3, 1, 2], ["é", "b", "c"], [1.0, 2.0]])
def test_classes(labels, messy, quick):
    X, new = messy
    model = PearClassifier(**quick).fit(X, np.array(labels)[X.age % len(labels)])
    assert_same(model, X)
    assert_same(model, new)


def test_arrays_several_outputs_and_only_text(mixed, quick):
    X = np.random.default_rng(0).normal(size=(14_000, 3))  # enough for the most knots
    assert_same(PearRegressor(0, teacher=None, **quick).fit(X, np.sin(3 * X[:, :2])), 2 * X)
    text = mixed[0][["city", "plan"]]
    assert_same(PearClassifier(0, **quick).fit(text, mixed[1]), text)


@pytest.mark.parametrize("name", ["classifier", "regressor", "mixed_frame", "search"])
def test_models_saved_in_format_1(name):
    path = Path(__file__).parent.parent / "saved_models" / "format_1" / name
    rows = json.loads(path.with_suffix(".json").read_text())["rows"]
    assert_same(pickle.loads(path.with_suffix(".pkl").read_bytes()), rows)


def test_the_graph_holds_no_rows(messy, quick):
    X, y = messy[0], messy[0].age
    graphs = [
        to_onnx(PearRegressor(0, background_size=n, **quick).fit(X, y)).SerializeToString()
        for n in (0, 100)
    ]
    assert graphs[0] == graphs[1] and b"hamlet" not in graphs[0]


def test_it_runs_without_torch(mixed, quick, tmp_path):
    X = mixed[0][["age", "city"]].assign(day=pd.date_range("2020-01-01", periods=400))
    model = PearClassifier(**quick).fit(X, mixed[1])
    onnx.save(to_onnx(model), tmp_path / "model.onnx")
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "sklearn_pear", "pandas", "onnx"]))
import onnxruntime
feed = {"age": [[30.0]], "city": [["Lima"]], "day": [[1580515200.0]]}
print(onnxruntime.InferenceSession("model.onnx").run(["probabilities"], feed)[0][0, 1])
"""
    found = float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert found == pytest.approx(
        model.predict_proba([{"age": 30, "city": "Lima", "day": "2020-02-01"}])[0, 1]
    )


def test_what_cannot_be_exported_is_named(numbers, quick):
    X, _, y = numbers

    class Shifted(PearRegressor):
        def predict(self, X):
            return super().predict(X) + 1

    for model, message in [
        (make_pipeline(StandardScaler(), PearRegressor(**quick)), "'standardscaler'"),
        (PearRegressor(module=torch.nn.Linear, **quick), r"own module \(Linear\)"),
        (TransformedTargetRegressor(PearRegressor(**quick)), "TransformedTargetRegressor"),
        (GridSearchCV(Ridge(), {}), "Ridge"),
        (Shifted(**quick), "predict of its own"),
    ]:
        with pytest.raises(ValueError, match=f"Cannot export.*{message}"):
            to_onnx(model.fit(X, y))
