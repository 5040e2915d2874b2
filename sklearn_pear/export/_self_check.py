"""Holds a finished graph against the estimator's own answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._tables._inference import CATEGORY
from sklearn_pear._tables._inputs import Inputs, made_up_rows
from sklearn_pear._wrappers._unwrap import fitted_models
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.export._contributions import SEED
from sklearn_pear.export._feed import onnx_inputs
from sklearn_pear.export._graph import NEEDS_EXTRA
from sklearn_pear.export._outputs import plain_labels
from sklearn_pear.export._parts import Part, networks_of

PROBE_ROWS = 200
GAP_SHARE = 0.2  # of the probe rows, in a column that had gaps
MAX_EXPLAINED_ROWS = 3
EXPLAINED_CELLS = 100  # a wide table's rows cost more each, so fewer of them are explained
# Of a probability, or of the spread of the predictions; by the type that the model computes in.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-3}


@made_up_rows()
def check_graph(graph: Any, estimator: Any, part: Part) -> None:
    """Raise a ValueError if any output differs from the estimator's own."""
    names = [each.name for each in graph.graph.output]
    models = [network.model for network in networks_of(part)]
    tolerance = max(TOLERANCES[model.serving_format()[0]] for model in models)
    rows = _trial_rows(models[0].inputs)
    feed = onnx_inputs(graph, rows)
    rows.columns = getattr(fitted_models(estimator)[0], "feature_names_in_", range(rows.shape[1]))
    if "label" in names:
        labels = plain_labels(np.asarray(estimator.predict(rows)))
        expected = {"probabilities": estimator.predict_proba(rows), "label": labels}
    else:
        predictions = np.asarray(estimator.predict(rows))
        expected = {"prediction": predictions}
        tolerance *= np.ptp(predictions, axis=0) + np.abs(predictions).max(axis=0) / 1e4
    if "contributions" in names:
        rows = rows[: np.clip(EXPLAINED_CELLS // rows.shape[1], 1, MAX_EXPLAINED_ROWS)]
        expected = {name: values[: len(rows)] for name, values in expected.items()}
        expected["contributions"] = _shap_values(estimator, rows)
    feed = {name: values[: len(rows)] for name, values in feed.items()}
    found = dict(zip(names, _run(graph, feed), strict=True))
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
    """Rows that cover each column's range and levels, and then the saved background."""
    encoded = np.vstack([_probe_rows(inputs), inputs.background])
    return replace(inputs, background=encoded).background_table()


def _probe_rows(inputs: Inputs) -> np.ndarray:
    """Encoded. They come from the columns' statistics, so that every model has some."""
    rng = np.random.default_rng(0)
    encoder = inputs.encoder
    matrix = np.empty((PROBE_ROWS, len(inputs.schema.labels)))
    for j, first in enumerate(encoder.starts):
        if inputs.schema.kind(j) == CATEGORY:
            matrix[:, j] = rng.integers(inputs.schema.n_codes(j), size=PROBE_ROWS)
        else:
            edges = inputs.statistics["edges"][first] * encoder.scale[j] + encoder.centre[j]
            matrix[:, j] = np.quantile(edges, rng.random(PROBE_ROWS))
    has_gap = encoder.flagged & (rng.random(matrix.shape) < GAP_SHARE)
    return encoder.transform(np.where(has_gap, np.nan, matrix))


def _shap_values(estimator: Any, rows: pd.DataFrame) -> np.ndarray:
    """What `explain` gives by default, with several outputs along a last axis."""
    subject = prepare(estimator, rows, "probability", None, "input")
    values = [subject.explain(Shap(), each, SEED).values for each in subject.all_targets(None)]
    return values[0] if len(values) == 1 else np.stack(values, axis=-1)


def _run(graph: Any, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError(NEEDS_EXTRA) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(None, feed))
