"""The nodes from a graph's columns to what an estimator predicts."""

from functools import partial
from typing import Any

import numpy as np

from sklearn_pear.explainers._model import DEEPEST, LARGEST_EXPONENT, Link
from sklearn_pear.export._classes import Response, respond
from sklearn_pear.export._columns import Column
from sklearn_pear.export._graph import Graph
from sklearn_pear.export._network import network_scores
from sklearn_pear.export._parts import NetworkPart, Part

_LABEL_TYPES: dict[str, Any] = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}


def classify(graph: Graph, part: Part, columns: list[Column]) -> Response:
    return respond(graph, part, partial(_scores, graph, columns))


def plain_labels(classes: np.ndarray) -> np.ndarray:
    """In a type that ONNX has."""
    if classes.dtype.kind in _LABEL_TYPES:
        return classes.astype(_LABEL_TYPES[classes.dtype.kind])
    return classes.astype(str).astype(object)


def predict(graph: Graph, network: NetworkPart, link: Link, columns: list[Column]) -> str:
    """A regressor's predictions, (rows, outputs)."""
    scores = _scores(graph, columns, network)
    limit = np.float64(LARGEST_EXPONENT)
    if link.growth:
        exponent = graph("Mul", scores, np.float64(link.growth))
        scores = graph("Exp", graph("Clip", exponent, -limit, limit))
    elif link.knee:
        knee = np.float64(link.knee)
        inner = graph("Clip", scores, -knee, knee)
        beyond = graph("Clip", graph("Div", graph("Sub", scores, inner), knee), -limit, limit)
        twice_sinh = graph("Sub", graph("Exp", beyond), graph("Exp", graph("Neg", beyond)))
        scores = graph("Add", inner, graph("Mul", twice_sinh, knee / 2))
    if link.floor_width:
        width = np.float64(link.floor_width)
        edge = link.floor + width
        depth = graph("Div", graph("Sub", edge, scores), width)
        depth = graph("Clip", depth, np.float64(0), np.float64(DEEPEST))
        dip = graph("Div", graph("Mul", depth, width), graph("Add", depth, np.float64(1)))
        scores = graph("Sub", graph("Max", scores, edge), dip)
    return graph("Add", graph("Mul", scores, link.scale), link.shift)


def _scores(graph: Graph, columns: list[Column], network: NetworkPart) -> str:
    return network_scores(graph, network.model.inputs, network.form, columns)
