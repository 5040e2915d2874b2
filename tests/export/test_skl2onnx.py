import numpy as np
import onnxruntime
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.export import to_onnx

# Version 1.20 cannot be imported beside scikit-learn 1.10.
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)


def run(graph, feed):
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 1e-4)])
def test_the_way_that_the_refusal_names_works(dtype, tolerance, numbers, quick):
    X, signal, y = numbers
    X = X.astype(dtype)
    regressor = make_pipeline(StandardScaler(), PearRegressor(0, **quick)).fit(X, signal)
    with pytest.raises(ValueError, match=r"skl2onnx.to_onnx\(pipeline, X\[:1\]\)"):
        to_onnx(regressor)
    (found,) = run(skl2onnx.to_onnx(regressor, X[:1]), {"X": X})
    np.testing.assert_allclose(found[:, 0], regressor.predict(X), atol=tolerance)

    classifier = make_pipeline(StandardScaler(), PearClassifier(0, **quick)).fit(X, y)
    labels, by_class = run(skl2onnx.to_onnx(classifier, X[:1]), {"X": X})
    assert labels.tolist() == classifier.predict(X).tolist()
    found = [row[1] for row in by_class]
    np.testing.assert_allclose(found, classifier.predict_proba(X)[:, 1], atol=tolerance)


def test_a_frame_with_text_and_a_numeric_category(mixed, quick):
    X = mixed[0][["income", "age", "plan"]].astype({"age": float, "plan": object})
    X["age"] //= 20
    steps = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    model = make_pipeline(steps, PearClassifier(0, categorical_features=[3], **quick))
    model.fit(X, mixed[1])
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False})
    labels, probabilities = run(graph, {name: X[[name]].to_numpy() for name in X})
    assert labels.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)


def test_what_skl2onnx_cannot_carry_is_refused(classifier, mixed_classifier, numbers):
    with pytest.raises(ValueError, match="target_opset=18 or more; got 15"):
        skl2onnx.to_onnx(classifier, numbers[0][:1], target_opset=15)
    with pytest.raises(ValueError, match="column 'city' is of kind 'text'"):
        skl2onnx.to_onnx(mixed_classifier, np.zeros((1, 6)))


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_a_sigmoid_calibrator_gets_the_scores(cuts, numbers, plain):
    X = numbers[0].astype(np.float32)
    model = make_pipeline(StandardScaler(), CalibratedClassifierCV(plain, cv=2))
    model.fit(X, np.digitize(numbers[1], cuts))
    # The oldest onnxruntime cannot run the opset that skl2onnx would choose.
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False}, target_opset=18)
    _, probabilities = run(graph, {"X": X})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-4)


def test_wrappers_that_it_would_get_wrong_are_refused(numbers, plain):
    X, _, y = numbers
    scaled = make_pipeline(StandardScaler(), plain)
    calibrated = CalibratedClassifierCV(plain, cv=2)
    for model, message in [
        (TunedThresholdClassifierCV(plain, cv=0.5), "drops the cut-off"),
        (TunedThresholdClassifierCV(scaled, cv=0.5), "drops the cut-off"),
        (TunedThresholdClassifierCV(calibrated, cv=0.5), "drops the cut-off"),
        (CalibratedClassifierCV(plain, method="isotonic", cv=2), "method='isotonic'"),
        (CalibratedClassifierCV(scaled, cv=2), "only of a bare Pear"),
    ]:
        pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
        with pytest.raises(ValueError, match=message):
            skl2onnx.to_onnx(pipeline, X[:1].astype(np.float32))


@pytest.mark.parametrize(
    ("step", "dtype"), [(SimpleImputer(), np.float32), (StandardScaler(), np.float64)]
)
def test_fractional_codes_are_found_after_rounding(step, dtype, numbers, quick):
    X = numbers[0].copy()
    X[:, 2] = np.resize([0.1, 0.2, 0.3], len(X))
    network = PearRegressor(0, teacher=None, categorical_features=[2], **quick)
    model = make_pipeline(step, network).fit(X, 30 * X[:, 2])
    rows = X.astype(dtype)
    (found,) = run(skl2onnx.to_onnx(model, rows[:1]), {"X": rows})
    np.testing.assert_allclose(found[:, 0], model.predict(X), atol=1e-4)
