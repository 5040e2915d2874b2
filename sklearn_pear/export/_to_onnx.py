"""A fitted estimator as an ONNX graph."""

from typing import Any

import numpy as np

from sklearn_pear._devices import cpu_by_default
from sklearn_pear.export._columns import describe_columns, to_metadata
from sklearn_pear.export._graph import Graph, free_prefix, integers
from sklearn_pear.export._outputs import classify, plain_labels, predict
from sklearn_pear.export._parts import networks_of, take_apart
from sklearn_pear.nn._tasks import Regression


def to_onnx(estimator: Any) -> Any:
    """Export a fitted model as a graph that takes the raw columns and needs only onnxruntime.

    Each column is one input of shape (rows, 1) under its own name. Text is a string without spaces
    around it, and a gap in it is the empty string. All else is float64 with NaN for a gap: a date
    is the seconds since 1970 in UTC, a duration its seconds, and a boolean 0 or 1.

    Parameters
    ----------
    estimator : fitted estimator
        A Pear estimator with the built-in network. It may be inside a search, ``FrozenEstimator``,
        ``CalibratedClassifierCV``, ``FixedThresholdClassifier`` or ``TunedThresholdClassifierCV``,
        or several of them. A Pipeline with other steps goes to ``skl2onnx.to_onnx``, which knows
        both Pear estimators once this package is imported.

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
        return _export(estimator)


def _export(estimator: Any) -> Any:
    part = take_apart(estimator)
    networks = networks_of(part)
    task = networks[0].model.task
    names = ["label", "probabilities"] if task.picks_one else ["prediction"]
    columns = describe_columns([each.model.inputs for each in networks], names)
    graph = Graph(free_prefix([each.name for each in columns]))
    if isinstance(task, Regression):
        values = predict(graph, networks[0], task.link, columns)
        shape = [task.n_outputs] if task.n_outputs > 1 else []
        graph("Reshape", values, integers([-1, *shape]), output="prediction")
        outputs = [graph.value("prediction", np.float64, *shape)]
    else:
        response = classify(graph, part, columns)
        labels = plain_labels(response.classes)
        graph("Gather", labels, response.choice, output="label")
        graph("Identity", response.probabilities, output="probabilities")
        outputs = [
            graph.value("label", labels.dtype),
            graph.value("probabilities", np.float64, len(labels)),
        ]
    inputs = [graph.value(each.name, each.dtype, 1) for each in columns]
    return graph.finish(inputs, outputs, to_metadata(columns))
