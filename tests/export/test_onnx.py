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
import sklearn.calibration
import torch
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
)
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


@pytest.mark.parametrize(
    "options",
    [
        {"teacher": "auto"},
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
    model = PearRegressor(0, **{**quick, **options}).fit(X, X.age)
    assert_same(model, X)
    assert_same(model, new)


@pytest.mark.parametrize("labels", [[False, True], [3, 1, 2], ["é", "b", "c"], [1.0, 2.0]])
def test_classes(labels, messy, quick):
    X, new = messy
    model = PearClassifier(0, **quick).fit(X, np.array(labels)[X.age % len(labels)])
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


def test_a_stored_graph_is_fed_as_before():
    """Version 0.1 exported this graph from that model."""
    path = Path(__file__).parent.parent / "saved_models" / "format_3" / "mixed_frame"
    rows = json.loads(path.with_suffix(".json").read_text())["rows"]
    model = pickle.loads(path.with_suffix(".pkl").read_bytes())
    graph = onnx.load(Path(__file__).with_name("released_graph.onnx"))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    found = session.run(None, onnx_inputs(graph, rows))
    np.testing.assert_allclose(found[-1], model.predict_proba(rows), atol=1e-9)

    # Still earlier graphs did not say how to read a table.
    (entry,) = graph.metadata_props
    keys = ("name", "label", "kind", "levels")
    entry.value = json.dumps([{key: each[key] for key in keys} for each in json.loads(entry.value)])
    np.testing.assert_array_equal(session.run(None, onnx_inputs(graph, rows))[-1], found[-1])


def test_the_graph_holds_no_rows(messy, quick):
    X, y = messy[0], messy[0].age
    graphs = [
        to_onnx(PearRegressor(0, background_size=n, **quick).fit(X, y)).SerializeToString()
        for n in (0, 100)
    ]
    assert graphs[0] == graphs[1] and b"hamlet" not in graphs[0]


def test_it_runs_without_torch(mixed, quick, tmp_path):
    X = mixed[0][["age", "city"]].assign(day=pd.date_range("2020-01-01", periods=400))
    model = PearClassifier(0, **quick).fit(X, mixed[1])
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


def test_an_unfitted_model_is_refused():
    for model in (PearClassifier(), FixedThresholdClassifier(PearClassifier())):
        with pytest.raises(NotFittedError):
            to_onnx(model)


def test_what_cannot_be_exported_is_named(numbers, quick):
    X, _, y = numbers

    class Shifted(PearRegressor):
        def predict(self, X):
            return super().predict(X) + 1

    for model, message in [
        (make_pipeline(StandardScaler(), PearRegressor(0, **quick)), "'standardscaler'"),
        (PearRegressor(0, module=torch.nn.Linear, **quick), r"own module \(Linear\)"),
        (TransformedTargetRegressor(PearRegressor(0, **quick)), "TransformedTargetRegressor"),
        (GridSearchCV(Ridge(), {}), "Ridge"),
        (Shifted(**quick), "predict of its own"),
    ]:
        with pytest.raises(ValueError, match=f"Cannot export.*{message}"):
            to_onnx(model.fit(X, y))


def run(model, feed):
    return onnxruntime.InferenceSession(to_onnx(model).SerializeToString()).run(None, feed)[-1]


def test_a_server_may_pass_the_padded_text_that_training_saw(plain):
    jobs = np.resize(["teacher", "teacher ", " nurse", "  ", " unseen", "cook"], 300)
    X = pd.DataFrame({"job": jobs.astype(object)})
    X.loc[:20, "job"] = "\tcook"  # only one of the calibrator's models sees this
    y = np.arange(300) % 6 % 4 < 2
    for model in (clone(plain), CalibratedClassifierCV(plain, cv=2)):
        found = run(model.fit(X, y), {"job": X.to_numpy(object)})
        np.testing.assert_allclose(found, model.predict_proba(X), atol=1e-9)
        assert_same(model, pd.DataFrame({"job": ["pilot", "unseen"]}))


@pytest.mark.parametrize("other", [2.0, "none"])
def test_an_infinite_level_leaves_the_metadata_json(other, plain):
    X = pd.DataFrame({"limit": pd.Categorical([1.0, other, np.inf] * 20)})
    model = plain.fit(X, np.arange(60) % 3)
    for entry in to_onnx(model).metadata_props:
        json.loads(entry.value, parse_constant=pytest.fail)
    assert_same(model, pd.DataFrame({"limit": pd.Categorical([1.0, other, np.inf, 7.0])}))


def test_several_curves_per_column(messy, quick):
    X, new = messy
    model = PearRegressor(0, teacher="auto", **quick).fit(X, X.age)
    network = model.net_.module_
    assert len(network.curves.parents) and network.curves.effects.any()
    for weight in network.parameters():  # so that every curve matters
        weight.data += torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    assert_same(model, X)
    assert_same(model, new)


def test_long_tails_and_ordered_categories(quick):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 1500, 4000)
    grade = pd.Categorical.from_codes(shop % 3, ["low", "mid", "high"], ordered=True)
    X = pd.DataFrame({"shop": [f"s{each}" for each in shop], "grade": grade, "ok": shop % 2 == 0})
    model = PearRegressor(0, teacher=None, monotonic_cst={"grade": 1, "ok": -1}, **quick)
    model.fit(X, shop % 7 + grade.codes)
    assert model._model.inputs.schema.pools
    assert_same(model, X)
    assert_same(model, X[:3].assign(shop=["new", None, "s1"], grade=["top", None, "mid"]))


@pytest.mark.parametrize("rare", ["1.10", "01.1", "None", "nan"])
def test_a_rare_level_is_not_taken_for_another_or_for_a_gap(rare, quick):
    levels = [rare, "2.0", None, *(f"1.{i % 9 + 1}" for i in range(197))]
    X = pd.DataFrame({"version": levels})
    model = PearRegressor(0, categorical_features=["version"], **quick)
    model.fit(X, 20.0 * (X.version == "1.1"))
    assert_same(model, X[:6])
    assert_same(model, pd.DataFrame({"version": [1.1, 1.2, 2.0]}))


def test_codes_past_the_range_of_floats_stay_apart(quick):
    X = pd.DataFrame({"account": 2**53 + np.arange(60) % 3})
    assert_same(PearRegressor(0, categorical_features=[0], **quick).fit(X, X.index % 3), X)


def test_python_gaps_in_a_text_input_are_gaps(mixed, quick):
    model = PearClassifier(0, **quick).fit(mixed[0][["city"]], mixed[1])
    cells = np.array([[""], [None], [np.nan], [pd.NA], ["Kyiv"]], dtype=object)
    expected = model.predict_proba(pd.DataFrame({"city": [None] * 4 + ["Kyiv"]}))
    np.testing.assert_allclose(run(model, {"city": cells}), expected)
    assert abs(expected[0, 0] - expected[-1, 0]) > 1e-4


def test_records_and_misplaced_columns_are_read_as_predict_reads_them(mixed, numbers, quick):
    X, y = mixed
    model = PearClassifier(0, **quick).fit(X, y)
    assert_same(model, X[:2].drop(columns="income").to_dict("records"))
    with pytest.raises(ValueError, match=r"lack the keys \['age'\]"):
        onnx_inputs(to_onnx(model), X[:2].drop(columns="age").to_dict("records"))
    unnamed = pd.DataFrame(numbers[0])
    graph = to_onnx(PearRegressor(0, **quick).fit(unnamed, numbers[1]))
    with pytest.raises(ValueError, match="in the same order"):
        onnx_inputs(graph, unnamed[[1, 0, 2, 3, 4]])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (PearRegressor, ["label", "label_", "prediction_", "/Add1"]),
        (PearClassifier, ["label__", "label_", "prediction", "/Add1"]),
    ],
)
def test_an_input_is_renamed_only_if_an_output_has_its_name(kind, expected, numbers, quick):
    X = pd.DataFrame(numbers[0][:, :4], columns=["label", "label_", "prediction", "/Add1"])
    model = kind(0, **quick).fit(X, numbers[2])
    assert [each.name for each in to_onnx(model).graph.input] == expected
    assert_same(model, X)


def test_any_number_of_rows(classifier, numbers):
    for n_rows in (0, 1, 255, 256, 257, 1031):
        X = np.resize(numbers[0], (n_rows, 5))
        found = run(classifier, {f"x{j}": X[:, [j]] for j in range(5)})
        assert found.shape == (n_rows, 2)
        if n_rows:
            np.testing.assert_allclose(found, classifier.predict_proba(X))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_memory_does_not_grow_with_rows_times_units(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 50, (300, 40)))
    model = PearRegressor(0, categorical_features=list(range(20)), teacher=None, max_epochs=1)
    onnx.save(to_onnx(model.fit(X, rng.normal(size=300))), tmp_path / "model.onnx")
    code = """
import numpy as np, onnxruntime
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
feed = {f"x{j}": np.ones((20_000, 1)) for j in range(40)}
before = peak()
session.run(None, feed)
print(peak() - before)
"""
    # One array of rows, categories and units would take 400 MB.
    assert float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)) < 80


METHODS = ["sigmoid", "isotonic"]
if hasattr(sklearn.calibration, "_TemperatureScaling"):
    METHODS.append("temperature")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibrated_models(method, n_classes, messy, plain):
    X, new = messy
    # The two folds see other levels in one column, and one of them nothing at all in another.
    X = X.assign(empty=np.where(X.index < 10, "early", None))
    y = np.array(["a", "b", "c"])[(X.age // 10 + (X.index % 5 == 0)) % n_classes]
    frozen = FrozenEstimator(clone(plain).fit(X, y))
    for model in [
        CalibratedClassifierCV(plain, method=method, cv=KFold(2)),
        CalibratedClassifierCV(plain, method=method, cv=2, ensemble=False),
        CalibratedClassifierCV(frozen, method=method),
    ]:
        assert_same(model.fit(X, y), pd.concat([X, new]))


@pytest.mark.parametrize("method", METHODS)
def test_a_calibration_of_a_calibration(method, mixed_classifier, mixed):
    inner = CalibratedClassifierCV(FrozenEstimator(mixed_classifier)).fit(*mixed)
    outer = CalibratedClassifierCV(FrozenEstimator(inner), method=method)
    assert_same(outer.fit(*mixed), mixed[0])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_calibration_of_probabilities_that_round_to_0_and_1(method, n_classes, numbers, plain):
    X, signal, _ = numbers
    y = np.digitize(signal, [0, 1][: n_classes - 1])
    model = plain.fit(X, y)
    y = (y + (np.arange(400) % 4 == 0)) % n_classes  # so that its certainty is misplaced
    logits = model.predict_log_proba(X)
    network = model.net_.module_
    for weight in (network.linear_path, network.curves.effects, *network.layers[-1].parameters()):
        weight.data *= 40 / (logits[:, 1] - logits[:, 0]).std()
    assert (model.predict_proba(X) == 1).any()
    assert_same(CalibratedClassifierCV(FrozenEstimator(model), method=method).fit(X, y), X)


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_a_fold_that_lacks_a_class(method, numbers, plain):
    X, signal, _ = numbers
    y = np.digitize(signal, [-1, 0, 1])
    rows = np.arange(len(y))
    folds = [(rows[y != 1], rows), (rows, rows)]
    assert_same(CalibratedClassifierCV(plain, method=method, cv=folds).fit(X, y), X)


@pytest.mark.parametrize("response", ["auto", "decision_function"])
@pytest.mark.parametrize("pos_label", [None, "no", "yes"])
def test_cut_offs(response, pos_label, mixed_classifier, mixed):
    X, y = mixed
    frozen = FrozenEstimator(mixed_classifier)
    for threshold in ("auto", 0.9):
        options = {"threshold": threshold, "pos_label": pos_label, "response_method": response}
        assert_same(FixedThresholdClassifier(frozen, **options).fit(X, y), X)
    scorer = make_scorer(fbeta_score, beta=3, pos_label=pos_label or "yes")
    tuned = TunedThresholdClassifierCV(
        frozen, scoring=scorer, response_method=response, cv="prefit", refit=False, thresholds=9
    )
    assert_same(tuned.fit(X, y), X)


def test_a_cut_off_on_a_step_of_an_isotonic_calibration(classifier, numbers):
    X, _, y = numbers
    y = np.where(np.arange(len(y)) % 4 == 0, 1 - y, y)
    calibrated = CalibratedClassifierCV(FrozenEstimator(classifier), method="isotonic").fit(X, y)
    for step in np.unique(calibrated.predict_proba(X)[:, 1]):
        model = FixedThresholdClassifier(FrozenEstimator(calibrated), threshold=step)
        assert_same(model.fit(X, y), X)


def test_wrappers_within_wrappers(mixed, plain):
    calibrated = CalibratedClassifierCV(make_pipeline("passthrough", plain), cv=2)
    tuned = TunedThresholdClassifierCV(calibrated, cv=0.3, thresholds=9, random_state=0)
    assert_same(tuned.fit(*mixed), mixed[0])
    assert_same(FixedThresholdClassifier(FrozenEstimator(tuned), threshold=0.55), mixed[0])
    inside = FixedThresholdClassifier(plain, threshold=0.9)
    assert_same(CalibratedClassifierCV(inside, cv=2).fit(*mixed), mixed[0])
