"""What to_onnx refuses, and what it advises then."""

import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearRegressor
from sklearn_pear.export import _contributions, _outputs, onnx_inputs, to_onnx


@pytest.mark.parametrize("background_size", [0, 100])
def test_a_calibrator_that_works_otherwise_is_refused(background_size, mixed, plain, monkeypatch):
    network = plain.set_params(background_size=background_size).fit(*mixed)
    model = CalibratedClassifierCV(FrozenEstimator(network), method="isotonic").fit(*mixed)
    to_onnx(model)
    is_new = _outputs._CALIBRATES_PROBABILITIES
    monkeypatch.setattr(_outputs, "_CALIBRATES_PROBABILITIES", not is_new)
    with pytest.raises(ValueError, match="output 'probabilities' differs"):
        to_onnx(model)


def test_other_labels_are_refused(classifier):
    model = FixedThresholdClassifier(FrozenEstimator(classifier), threshold=0.9)
    model.predict = classifier.predict
    with pytest.raises(ValueError, match="output 'label' differs"):
        to_onnx(model)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 0), (1, 1e9)])
def test_predictions_are_checked_in_their_own_units(scale, shift, numbers, quick):
    model = PearRegressor(0, teacher=None, **quick).fit(numbers[0], scale * numbers[1] + shift)
    to_onnx(model, contributions=True)
    own = model.predict
    model.predict = lambda X: own(X) + scale / 2
    with pytest.raises(ValueError, match="output 'prediction' differs"):
        to_onnx(model)


def test_other_contributions_are_refused(mixed_classifier, monkeypatch):
    monkeypatch.setattr(_contributions, "CHEAP_EXACT_BUDGET", 0)
    with pytest.raises(ValueError, match="output 'contributions' differs"):
        to_onnx(mixed_classifier, contributions=True)


@pytest.mark.parametrize("labels", [[" a", "b "], [7, 3], [("a", 1), ("a", 2)]])
def test_the_check_is_silent_whatever_the_columns_are_called(labels, numbers, plain):
    X = pd.DataFrame(numbers[0][:, :2], columns=pd.Index(labels))
    model = plain.fit(X, numbers[2])
    graph = to_onnx(model, contributions=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(session.run(None, onnx_inputs(graph, X))[1], model.predict_proba(X))


def refusal(model):
    with pytest.raises(ValueError, match="Cannot export the Pipeline's step") as error:
        to_onnx(model)
    return str(error.value)


def test_the_last_step_of_a_pipeline_exports_as_advised(numbers, plain):
    X, _, y = numbers
    pipeline = make_pipeline(PCA(3), FixedThresholdClassifier(plain, threshold=0.4)).fit(X, y)
    assert "to_onnx(pipeline[-1])" in refusal(pipeline)
    assert "skl2onnx" not in refusal(pipeline)
    graph = to_onnx(pipeline[-1])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    labels, _ = session.run(None, onnx_inputs(graph, pipeline[:-1].transform(X)))
    np.testing.assert_array_equal(labels, pipeline.predict(X))


def test_no_advice_drops_a_wrapper_or_needs_a_missing_package(numbers, plain, monkeypatch):
    X, _, y = numbers
    pipeline = make_pipeline(StandardScaler(), plain).fit(X, y)
    frozen = FrozenEstimator(pipeline)
    for model in (FixedThresholdClassifier(frozen), CalibratedClassifierCV(frozen)):
        assert refusal(model.fit(X, y)).endswith("imputes by itself.")
    monkeypatch.delitem(sys.modules, "skl2onnx", raising=False)
    assert "skl2onnx" not in refusal(pipeline)
