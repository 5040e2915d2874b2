import json
import pickle
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_pear import PearRegressor, explain
from sklearn_pear.export import _contributions, onnx_inputs, to_onnx

pytestmark = pytest.mark.filterwarnings("ignore:In X, column")


def served(model, X, target=None):
    graph = to_onnx(model, contributions=True, target=target)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(["contributions"], onnx_inputs(graph, X))[0]


def assert_same(model, X, target=None):
    found = served(model, X, target)
    expected = explain(model, X, target=target).values
    assert found.shape == expected.shape and abs(expected).max() > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8 * abs(expected).max())
    return found


@pytest.fixture
def regressor(quick):
    return PearRegressor(0, teacher=None, **quick)


def test_exact_values_are_the_mean_gains_over_all_orders(numbers, plain):
    X = numbers[0][:, :4]
    model = plain.fit(X, numbers[2])
    expected = np.zeros(4)
    for order in permutations(range(4)):
        points = model._model.inputs.background_table().to_numpy(copy=True)
        for j in order:
            expected[j] -= model.predict_proba(points)[:, 1].mean() / 24
            points[:, j] = X[0, j]
            expected[j] += model.predict_proba(points)[:, 1].mean() / 24
    np.testing.assert_allclose(served(model, X[:1])[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("n_columns", "background_size"),
    [(1, 100), (6, 100), (7, 100), (7, 53), (12, 0), (13, 0), (150, 10)],
)
def test_narrow_and_wide_tables(n_columns, background_size, plain):
    X = np.random.default_rng(0).normal(size=(150, n_columns))
    model = plain.set_params(background_size=background_size).fit(X, X[:, 0] > 0)
    assert_same(model, X[:3], target=True)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson", "activation": "tanh"},
        {"monotonic_cst": {"age": 1, "day": -1}, "hidden_layer_sizes": (6, 5)},
        {"hidden_layer_sizes": (), "background_size": 0},
        {"recipe": "paper"},
        {"teacher": "auto"},
    ],
)
def test_every_kind_of_column(options, messy, quick):
    X, new = messy
    found = assert_same(PearRegressor(0, **{**quick, **options}).fit(X, X.age), new)
    assert not found[:, X.columns.get_indexer(["same", "empty"])].any()


def test_each_row_is_explained_for_its_predicted_class(numbers, plain):
    X, signal, _ = numbers
    model = plain.set_params(max_epochs=10).fit(X, np.digitize(signal, [-1, 1]))
    assert len(set(model.predict(X[:12]))) == 3
    assert_same(model, X[:12])


def test_an_outcome_that_is_not_the_default_must_be_named(numbers, plain, regressor):
    X, signal, _ = numbers
    model = plain.fit(X, np.where(signal > 1, "default", "repaid"))
    for estimator in (model, FixedThresholdClassifier(FrozenEstimator(model))):
        with pytest.raises(ValueError, match="target='default'"):
            to_onnx(estimator, contributions=True)
    np.testing.assert_allclose(
        assert_same(model, X[:3], "default"), -served(model, X[:3], "repaid")
    )
    with pytest.raises(ValueError, match="target must be one of .*; got 'all'"):
        to_onnx(model, contributions=True, target="all")
    with pytest.raises(ValueError, match="needs contributions=True"):
        to_onnx(model, target="default")

    model.set_params(reasons_for=1).fit(X, np.digitize(signal, [-1, 1]))
    with pytest.raises(ValueError, match="target=1"):
        to_onnx(model, contributions=True)
    assert_same(model, X[:6], 1)

    regressor.set_params(reasons_for="low").fit(X, signal)
    with pytest.raises(ValueError, match="target='low'"):
        to_onnx(regressor, contributions=True)
    for side, sign in [("low", -1), ("high", 1)]:
        expected = sign * explain(regressor, X[:3]).values
        np.testing.assert_allclose(served(regressor, X[:3], side), expected, atol=1e-9)


def test_several_outputs_lie_along_a_last_axis(numbers, regressor):
    X = numbers[0]
    model = regressor.fit(X, X[:, :2])
    expected = [explain(model, X[:3], target=index).values for index in range(2)]
    np.testing.assert_allclose(served(model, X[:3]), np.stack(expected, axis=2), atol=1e-9)
    assert_same(model, X[:3], target=1)


@pytest.mark.parametrize(("method", "n_classes"), [("sigmoid", 2), ("isotonic", 3)])
def test_through_calibrators_and_cut_offs(method, n_classes, messy, plain):
    X, new = messy
    X = X.assign(empty=np.where(X.index < 10, "early", None))  # one fold never sees it filled
    model = CalibratedClassifierCV(plain, method=method, cv=KFold(2))
    if n_classes == 2:
        model = FixedThresholdClassifier(model, threshold=0.2)
    assert_same(model.fit(X, X.age // 10 % n_classes), new)


def test_reasons_stay_apart_where_the_probability_rounds_to_one(numbers, plain):
    X, _, y = numbers
    model = plain.fit(X, y)
    model.net_.module_.layers[-1].bias.data[1] += 60
    assert (model.predict_proba(X)[:, 1] == 1).all()
    assert_same(model, X[:3])


def test_any_number_of_rows_and_a_column_with_the_outputs_name(numbers, regressor):
    X = pd.DataFrame(numbers[0][:, :2], columns=["contributions", "b"])
    graph = to_onnx(regressor.fit(X, numbers[1]), contributions=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = [
        session.run(None, {"contributions_": X.values[:n, :1], "b": X.values[:n, 1:]})[1]
        for n in (0, 1, 300)
    ]
    assert [each.shape for each in found] == [(0, 2), (1, 2), (300, 2)]
    np.testing.assert_array_equal(found[1], found[2][:1])


@pytest.mark.parametrize("version", [1, 3])
def test_the_real_rows_of_an_older_model_are_announced(version):
    path = Path(__file__).parent.parent / "saved_models" / f"format_{version}" / "mixed_frame"
    rows = json.loads(path.with_suffix(".json").read_text())["rows"][:3]
    model = pickle.loads(path.with_suffix(".pkl").read_bytes())
    with pytest.warns(UserWarning, match="real training rows"):
        assert_same(pickle.loads(pickle.dumps(model)), rows)


def test_what_has_no_contributions_is_refused(numbers, plain, classifier, monkeypatch):
    X, _, y = numbers
    frozen = FrozenEstimator(plain.set_params(background_size=0).fit(X, y))
    with pytest.raises(ValueError, match="no saved background"):
        to_onnx(CalibratedClassifierCV(frozen).fit(X, y), contributions=True)
    with pytest.raises(ValueError, match="contributions must be one of"):
        to_onnx(classifier, contributions="shap")
    monkeypatch.setattr(_contributions, "MAX_TERMS", 1000)
    with pytest.raises(ValueError, match="limit.*smaller background_size"):
        to_onnx(classifier, contributions=True)


def test_a_background_from_behind_a_sampler_is_refused(numbers, plain):
    X, _, y = numbers
    sampler = FunctionTransformer()
    sampler.fit_resample = None  # the mark of imbalanced-learn's samplers
    pipeline = make_pipeline(sampler, plain).fit(X, y)
    for model in (pipeline, CalibratedClassifierCV(FrozenEstimator(pipeline)).fit(X, y)):
        to_onnx(model)
        with pytest.raises(ValueError, match="Cannot export contributions: a sampler"):
            to_onnx(model, contributions=True)


@pytest.mark.parametrize("level", ["Person {}".format, int])
def test_a_column_of_rare_levels_only(level, numbers, regressor):
    X = pd.DataFrame({"a": numbers[0][:, 0], "who": [level(n // 2) for n in range(400)]})
    model = regressor.set_params(categorical_features=["who"]).fit(X, numbers[1])
    assert_same(model, X[:3])
    assert b"Person" not in to_onnx(model, contributions=True).SerializeToString()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_onnxruntime_alone_explains_a_batch_in_little_memory(plain, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 20))
    model = plain.fit(X, X[:, 0] > 0)
    onnx.save(to_onnx(model, contributions=True, target=True), tmp_path / "model.onnx")
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "sklearn_pear", "pandas", "onnx"]))
import numpy as np, onnxruntime
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
before = peak()
(found,) = session.run(["contributions"], {f"x{j}": np.ones((1000, 1)) for j in range(20)})
print(peak() - before, *found[-1])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    megabytes, *last = map(float, printed.split())
    assert megabytes < 30  # one array of rows, points and units would take 320 MB
    np.testing.assert_allclose(last, explain(model, np.ones((1, 20))).values[0], atol=1e-9)
