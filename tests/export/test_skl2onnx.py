import numpy as np
import onnxruntime
import pytest
import skl2onnx
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.export import to_onnx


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
