"""A fitted estimator as an ONNX graph."""

from typing import Any

import numpy as np

from sklearn_pear._checks import check_option
from sklearn_pear._devices import cpu_by_default
from sklearn_pear.export._columns import describe_columns, to_metadata
from sklearn_pear.export._contributions import add_contributions, backgrounds_of
from sklearn_pear.export._graph import Graph, free_prefix, integers
from sklearn_pear.export._network import NetworkNodes
from sklearn_pear.export._outputs import plain_labels, serve
from sklearn_pear.export._parts import NetworkPart, Part, classes_of, networks_of, take_apart
from sklearn_pear.export._self_check import check_graph


def to_onnx(estimator: Any, *, contributions: bool = False) -> Any:
    """Export a fitted model as a graph that takes the raw columns and needs only onnxruntime.

    The graph is run on the saved background and on rows made from each column's range and levels.
    It is returned only if it answers there as the estimator does.

    Parameters
    ----------
    estimator : fitted estimator
        A Pear estimator with the built-in network. It may be inside a search, ``FrozenEstimator``,
        ``CalibratedClassifierCV``, ``FixedThresholdClassifier`` or ``TunedThresholdClassifierCV``,
        or several of them.
    contributions : bool, default=False
        Add the output ``contributions``, which equals ``explain(estimator, rows).values``: SHAP
        values against the saved background, which then becomes part of the graph. Its shape is
        (rows, columns), or (rows, columns, outputs) for a regressor with several outputs.

    Returns
    -------
    onnx.ModelProto
        Its outputs are ``label`` and ``probabilities``, or ``prediction``, in the shapes that the
        estimator gives.

    Raises
    ------
    ValueError
        If a part of the estimator cannot be exported, or the graph's answers differ from its own.

    Warns
    -----
    UserWarning
        With `contributions`, if the model was fitted by version 0.1, whose background is real rows.

    See Also
    --------
    onnx_inputs : Makes the graph's inputs from a table.

    Notes
    -----
    Each column is one input of shape (rows, 1), in the order of the fit. It has the column's name,
    or ``x0``, ``x1`` and so on after a fit on an array. A name that an output has gets an
    underscore added.

    ===========================  ==========================================  ================
    column                       input                                       a gap
    ===========================  ==========================================  ================
    text                         a string without spaces around it           the empty string
    number or numeric code       float64                                     NaN
    code with values past 2**53  its digits, as a string                     the empty string
    boolean                      float64, 0 or 1                             NaN
    date                         float64, the seconds since 1970 in UTC      NaN
    duration                     float64, its seconds                        NaN
    empty in training            any string, which is ignored
    ===========================  ==========================================  ================

    A date without a zone counts as UTC. onnxruntime's Python API turns gaps in a text input into
    "None", "nan", "<NA>" or "NaT", so those are gaps too, unless the column has such a category.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.export import to_onnx
    >>> model = PearClassifier(max_epochs=5).fit(*load_iris(return_X_y=True))
    >>> [each.name for each in to_onnx(model, contributions=True).graph.output]
    ['label', 'probabilities', 'contributions']
    """
    check_option("contributions", contributions, (False, True))
    with cpu_by_default():
        part = take_apart(estimator)
        backgrounds = backgrounds_of(estimator, part) if contributions else None
        graph = _build(part, None)
        check_graph(graph, estimator, part)
        if backgrounds:  # this graph is too slow to check on all of the rows
            graph = _build(part, backgrounds)
            check_graph(graph, estimator, part)
    return graph


def _build(part: Part, backgrounds: dict[NetworkPart, np.ndarray] | None) -> Any:
    networks = networks_of(part)
    task = networks[0].model.task
    names = ["label", "probabilities"] if task.is_classifier else ["prediction"]
    if backgrounds:
        names.append("contributions")
    columns = describe_columns([each.model.inputs for each in networks], names)
    graph = Graph(free_prefix([each.name for each in columns]))
    nodes = {network: NetworkNodes(graph, network, columns) for network in networks}
    values, choice = serve(graph, part, lambda network: nodes[network].scores())
    outputs = []

    def add_output(name: str, source: str, *shape: int) -> None:
        graph("Reshape", source, integers([-1, *shape]), output=name)
        outputs.append(graph.value(name, np.float64, *shape))

    by_output = [task.n_outputs] if task.n_outputs > 1 and not choice else []
    if choice:
        labels = plain_labels(classes_of(part))
        graph("Gather", labels, choice, output="label")
        outputs.append(graph.value("label", labels.dtype))
        add_output("probabilities", values, len(labels))
    else:
        add_output("prediction", values, *by_output)
    if backgrounds:
        found = add_contributions(graph, part, nodes, backgrounds, values)
        add_output("contributions", found, len(columns), *by_output)
    inputs = [graph.value(each.name, each.dtype, 1) for each in columns]
    return graph.finish(inputs, outputs, to_metadata(columns))
