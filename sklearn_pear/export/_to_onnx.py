"""A fitted estimator as an ONNX graph."""

import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._training._architectures import to_array
from sklearn_pear._training._built_in import BuiltIn
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._wrappers._tracing import is_identity
from sklearn_pear.explainers._model import LARGEST_EXPONENT
from sklearn_pear.export._columns import Column, describe_columns, first_sums
from sklearn_pear.export._graph import Graph, integers
from sklearn_pear.nn._tasks import Regression, Task

_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}
_SERVING = ("predict", "predict_proba", "predict_log_proba", "_scores")


def to_onnx(estimator: Any) -> Any:
    """Export a fitted model as a graph that takes the raw columns and needs only onnxruntime.

    Each column is one input of shape (rows, 1) under its own name. Text is a string without spaces
    around it, and a gap in it is the empty string. All else is float64 with NaN for a gap: a date
    is the seconds since 1970 in UTC, a duration its seconds, and a boolean 0 or 1.

    Parameters
    ----------
    estimator : fitted estimator
        A Pear estimator with the built-in network, bare or inside a search or ``FrozenEstimator``.

    Returns
    -------
    onnx.ModelProto
        Its outputs are ``label`` and ``probabilities``, or ``prediction``, in the shapes that the
        estimator gives. It holds no training rows.

    See Also
    --------
    onnx_inputs : Makes the graph's inputs from a table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.export import to_onnx
    >>> graph = to_onnx(PearClassifier(max_epochs=5).fit(*load_iris(return_X_y=True)))
    >>> [each.name for each in graph.graph.output]
    ['label', 'probabilities']
    """
    with cpu_by_default():
        model = _exportable(estimator)
        model = replace(model, module=model.copy_module())  # on the CPU
        columns = describe_columns(model)
        graph = Graph([each.name for each in columns])
        outputs = _outputs(graph, model.task, _scores(graph, model, columns))
    inputs = [graph.value(each.name, each.dtype, 1) for each in columns]
    return graph.finish(inputs, outputs, {"columns": json.dumps(list(map(asdict, columns)))})


def _exportable(estimator: Any) -> FittedModel:
    check_is_fitted(estimator)
    name = type(estimator).__name__
    if type(estimator) is FrozenEstimator:
        return _exportable(estimator.estimator)
    if hasattr(estimator, "cv_results_") and hasattr(estimator, "best_estimator_"):
        return _exportable(estimator.best_estimator_)
    if type(estimator) is Pipeline:
        for label, step in estimator.steps[:-1]:
            if not is_identity(step):
                raise ValueError(
                    f"Cannot export the Pipeline's step {label!r} ({type(step).__name__}). A Pear "
                    "estimator scales, encodes and fills gaps by itself, so fit it on the raw "
                    "table."
                )
        return _exportable(estimator.steps[-1][1])
    if (model := fitted_model(estimator)) is None:
        raise ValueError(f"Cannot export {name}: only a Pear estimator, bare or in a search.")
    for method in _SERVING:
        if not getattr(estimator, method, to_onnx).__module__.startswith("sklearn_pear."):
            raise ValueError(f"Cannot export {name}, which has a {method} of its own.")
    if not isinstance(model.architecture, BuiltIn):
        raise ValueError(
            f"Cannot export your own module ({type(model.module).__name__}), only the built-in "
            f"network."
        )
    return model


def _scores(graph: Graph, model: FittedModel, columns: list[Column]) -> str:
    network = model.module
    weights = [to_array(layer.weight.double()).T for layer in network.layers]
    biases = [to_array(layer.bias.double()) for layer in network.layers]
    path = [] if network.linear_path is None else [to_array(network.linear_path.double()).T]
    # The first layer and the linear path read the same inputs, so they are summed side by side.
    hidden, *others = first_sums(graph, model, columns, np.hstack([weights[0], *path]))
    for term in others:
        hidden = graph("Add", hidden, term)
    if path:
        cuts = np.cumsum([0, weights[0].shape[1], path[0].shape[1]], dtype=np.int64)
        hidden, direct = (
            graph("Slice", hidden, cuts[[i]], cuts[[i + 1]], integers([1])) for i in (0, 1)
        )
    hidden = graph("Add", hidden, biases[0])
    for layer, weight, bias in zip(network.layers, weights[1:], biases[1:], strict=False):
        hidden = graph(_OPERATORS[network.activation], hidden)
        if network.is_capped:
            hidden = graph("Min", hidden, to_array(layer.ceiling.double()))
        hidden = graph("Gemm", hidden, weight, bias)
    return graph("Add", hidden, direct) if path else hidden


def _outputs(graph: Graph, task: Task, scores: str) -> list[Any]:
    if not isinstance(task, Regression):
        kind = task.labels.dtype.kind
        labels = task.labels.astype(
            {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(kind, str)
        )
        labels = labels.astype(object) if labels.dtype.kind == "U" else labels
        graph("Softmax", scores, axis=1, output="probabilities")
        graph("Gather", labels, graph("ArgMax", scores, axis=1, keepdims=0), output="label")
        return [
            graph.value("label", labels.dtype),
            graph.value("probabilities", np.float64, len(labels)),
        ]
    link, limit = task.link, np.float64(LARGEST_EXPONENT)
    if link.growth:
        scores = graph("Exp", graph("Clip", graph("Mul", scores, link.growth), -limit, limit))
    shape = [task.n_outputs] * (task.n_outputs > 1)
    values = graph("Add", graph("Mul", scores, link.scale), link.shift)
    graph("Reshape", values, integers([-1, *shape]), output="prediction")
    return [graph.value("prediction", np.float64, *shape)]
