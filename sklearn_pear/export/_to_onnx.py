"""Builds the ONNX graph of a fitted estimator, and checks it against that estimator's answers."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from sklearn_pear._checks import check_option
from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._tables._inference import CATEGORY
from sklearn_pear._tables._inputs import Inputs, synthetic_rows
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._typing import Label, Model
from sklearn_pear._wrappers._unwrap import classifies, fitted_models
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.export._columns import describe_columns, onnx_inputs, to_metadata
from sklearn_pear.export._contributions import SEED, Target, add_contributions
from sklearn_pear.export._graph import NEEDS_EXTRA, Graph
from sklearn_pear.export._network import NetworkNodes
from sklearn_pear.export._outputs import labels_of, plain_labels, serve
from sklearn_pear.export._supported import exportable_models

if TYPE_CHECKING:
    from onnx import ModelProto

PROBE_ROWS = 200  # synthetic rows on which a graph is checked
MISSING_SHARE = 0.2  # of the probe rows, in a column that had missing values
MAX_EXPLAINED_ROWS = 3  # a wrong graph differs in every row
EXPLAINED_CELLS = 100  # a wide table's rows cost more each, so fewer of them are explained
# Of a probability, or of the spread of the predictions; by the type that the model computes in.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3}


def to_onnx(estimator: Model, *, contributions: bool = False, target: Label = None) -> "ModelProto":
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
        Add the output ``contributions``, which holds the SHAP values of `explain` against the saved
        background. That background becomes part of the graph. The shape is (rows, columns), or
        (rows, columns, outputs) for all outputs of a regressor that has several.
    target : label, {"high", "low"} or int, default=None
        What ``contributions`` explains, so that a positive value is a reason for it: a class, a
        regressor's high or low prediction, or the index of one of its outputs. For a low
        prediction the SHAP values are negated. None is the default of `explain`, and is refused if
        the model's reasons are for something else (see `reasons_for`).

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
    column                       input                                       missing
    ===========================  ==========================================  ================
    text                         a string without spaces around it           the empty string
    number or numeric code       float64                                     NaN
    code with values past 2**53  its digits, as a string                     the empty string
    boolean                      float64, 0 or 1                             NaN
    date                         float64, the seconds since 1970 in UTC      NaN
    duration                     float64, its seconds                        NaN
    empty in training            any string, which is ignored
    ===========================  ==========================================  ================

    A date without a zone counts as UTC. onnxruntime's Python API turns missing text into "None",
    "nan", "<NA>" or "NaT", so those are missing too, unless the column has such a category.

    A graph cannot trim text. It knows the spellings with spaces around them that training saw, and
    takes any other for an unseen category.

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
    if target is not None and not contributions:
        raise ValueError(f"target={target!r} needs contributions=True, which is what it is for.")
    with cpu_by_default():
        models = exportable_models(estimator)
        explained = Target(estimator, models, target) if contributions else None
        graph = _build(estimator, models, None)
        _check_graph(graph, estimator, models, None)
        if explained:  # this graph is too slow to check on all of the rows
            graph = _build(estimator, models, explained)
            _check_graph(graph, estimator, models, explained)
    return graph


def _build(estimator: Model, models: list[FittedModel], target: Target | None) -> "ModelProto":
    """Without a target, the graph has no contributions."""
    task = models[0].task
    names = ["label", "probabilities"] if task.is_classifier else ["prediction"]
    if target:
        names.append("contributions")
    columns = describe_columns([model.inputs for model in models], names)
    # The prefix has more slashes than any of the user's names.
    graph = Graph("/" * (1 + max(each.name.count("/") for each in columns)))
    networks = [NetworkNodes(graph, model, columns) for model in models]
    values, choice = serve(graph, estimator, [network.scores() for network in networks])
    outputs = []

    def add_output(name: str, source: str, *shape: int) -> None:
        graph("Reshape", source, [-1, *shape], output=name)
        outputs.append(graph.value(name, np.float64, ["rows", *shape]))

    by_output = [task.n_outputs] if task.n_outputs > 1 and not choice else []
    if choice:
        labels = plain_labels(labels_of(estimator))
        graph("Gather", labels, choice, output="label")
        outputs.append(graph.value("label", labels.dtype, ["rows"]))
        add_output("probabilities", values, len(labels))
    else:
        add_output("prediction", values, *by_output)
    if target:
        found = add_contributions(estimator, networks, values, target)
        last_axis = by_output if target.label is None else []
        add_output("contributions", found, len(columns), *last_axis)
    inputs = [graph.value(each.name, each.dtype, ["rows", 1]) for each in columns]
    return graph.finish(inputs, outputs, to_metadata(columns))


@synthetic_rows()
def _check_graph(
    graph: "ModelProto", estimator: Model, models: list[FittedModel], target: Target | None
) -> None:
    """Raise a ValueError if any output differs from the estimator's own."""
    tolerance = max(TOLERANCES[model.serving_format()[0]] for model in models)
    rows = _trial_rows(models[0].inputs)
    feed = onnx_inputs(graph, rows)
    names = getattr(fitted_models(estimator)[0], "feature_names_in_", range(rows.shape[1]))
    rows.columns = pd.Index(names)
    if classifies(estimator):
        labels = plain_labels(np.asarray(estimator.predict(rows)))
        expected = {"probabilities": estimator.predict_proba(rows), "label": labels}
    else:
        predictions = np.asarray(estimator.predict(rows))
        expected = {"prediction": predictions}
        tolerance *= np.ptp(predictions, axis=0) + np.abs(predictions).max(axis=0) / 1e4
        if target and target.position is not None and predictions.ndim == 2:
            # The graph without contributions has had its predictions checked already.
            expected = {}
            tolerance = np.take(tolerance, target.position)
    if target:
        rows = rows[: np.clip(EXPLAINED_CELLS // rows.shape[1], 1, MAX_EXPLAINED_ROWS)]
        expected = {name: values[: len(rows)] for name, values in expected.items()}
        expected["contributions"] = _shap_values(estimator, rows, target)
    found = _run(graph, {name: values[: len(rows)] for name, values in feed.items()})
    for name, values in expected.items():
        if name == "label":
            is_wrong = found[name] != values
        else:
            is_wrong = ~np.isclose(found[name], values, rtol=0, atol=tolerance)
        if is_wrong.any():
            place = tuple(np.argwhere(is_wrong)[0])
            raise ValueError(
                f"Cannot export this {type(estimator).__name__}: the graph's output {name!r} "
                f"differs from its own on {len(set(is_wrong.nonzero()[0]))} of {len(rows)} trial "
                f"rows, such as {found[name][place]} for {values[place]}. A part of it computes "
                "something that the export does not know. Serve it from Python instead."
            )


def _trial_rows(inputs: Inputs) -> pd.DataFrame:
    """Rows that cover each column's range and levels, and then any saved background."""
    rng = np.random.default_rng(0)
    encoder = inputs.encoder
    matrix = np.empty((PROBE_ROWS, len(inputs.schema.labels)))
    for j, first in enumerate(encoder.starts):
        if inputs.schema.kind(j) == CATEGORY:
            matrix[:, j] = rng.integers(inputs.schema.n_codes(j), size=PROBE_ROWS)
        else:
            edges = inputs.statistics["edges"][first] * encoder.scale[j] + encoder.centre[j]
            matrix[:, j] = np.quantile(edges, rng.random(PROBE_ROWS))
    is_missing = encoder.flagged & (rng.random(matrix.shape) < MISSING_SHARE)
    probes = encoder.transform(np.where(is_missing, np.nan, matrix))
    return replace(inputs, background=np.vstack([probes, inputs.background])).background_table()


def _shap_values(estimator: Model, rows: pd.DataFrame, target: Target) -> np.ndarray:
    """What `explain` gives, pointed at the target, with several outputs along a last axis."""
    subject = prepare(estimator, rows)
    targets = subject.all_targets(target.label)
    values = [target.sign * subject.explain(Shap(), each, SEED).values for each in targets]
    return values[0] if len(values) == 1 else np.stack(values, axis=-1)


def _run(graph: "ModelProto", feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError(NEEDS_EXTRA) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    names = [each.name for each in graph.graph.output]
    return dict(zip(names, session.run(names, feed), strict=True))
