"""Explains any model through its own predict method, in the user's columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._subject import ExplanationSubject, NoGradient, labels_of
from sklearn_pear._tables._inputs import made_up_rows
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._statistics import describe
from sklearn_pear._wrappers._unwrap import Chain
from sklearn_pear.explainers._function import BLOCK_ELEMENTS
from sklearn_pear.explainers._model import Link, PlainModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Classification, Regression

# Trees return probabilities of exactly 0, whose log-odds would be infinite.
SMALLEST_FOR_LOG_ODDS = 1e-15
PROBED_ROWS = 64
_REFUSALS = (ValueError, TypeError, LookupError, Warning)


def served_subject(
    estimator: Any,
    inside: Chain | None,
    codec: Codec,
    output: str,
    background: Background,
    no_gradient: str,
) -> ExplanationSubject:
    """A Pear classifier at the end of `inside` is asked for its logits, which lose nothing."""
    classes = None
    if is_classifier(estimator):
        _check_one_label(estimator, codec)
        classes = np.asarray(estimator.classes_)
    network = fitted_model(inside.final) if inside and classes is not None else None
    if classes is not None and not network:
        _check_probabilities(estimator, output)

    def predict(points: np.ndarray) -> np.ndarray:
        rows = codec.decode(points)
        if network and inside:
            return network.scores(inside.final_table(rows))
        if classes is None:
            found = np.asarray(estimator.predict(rows), dtype=np.float64).reshape(len(points), -1)
            return _logarithm(found, estimator) if output == "log" else found
        floor = SMALLEST_FOR_LOG_ODDS if output == "log_odds" else np.finfo(np.float64).tiny
        return np.log(np.maximum(estimator.predict_proba(rows), floor, dtype=np.float64))

    def scores(points: Tensor) -> Tensor:
        if points.requires_grad:
            raise NoGradient(no_gradient)
        with made_up_rows():
            return torch.tensor(predict(points.numpy()), device="cpu")

    encoded = torch.from_numpy(codec.matrix[codec.n_background :])
    # These rows are real, so the model may warn of them.
    n_outputs = predict(_some_background(codec)).shape[1]
    snap_codes(codec, predict)
    link = Link(np.zeros(n_outputs), np.ones(n_outputs), growth=float(output == "log"))
    return ExplanationSubject(
        data=codec.table,
        labels=labels_of(codec.original, codec.table),
        encode=lambda rows: encoded[rows],
        model=PlainModel(scores),
        reference=_reference(codec, background),
        columns=np.arange(encoded.shape[1]),
        output=output,
        task=Regression(link) if classes is None else Classification(classes),
        points_per_call=min(2**15, max(1, BLOCK_ELEMENTS // encoded.shape[1])),
        no_gradient=no_gradient,
        readers=codec.readers,
    )


@made_up_rows()
def snap_codes(codec: Codec, predict: Callable[[np.ndarray], np.ndarray]) -> None:
    """LIME draws fractions, which a model that looks whole numbers up cannot take."""
    if not (columns := codec.whole_columns()):
        return
    rows = _some_background(codec)
    moved = rows + 1e-7 * np.isin(np.arange(rows.shape[1]), columns)
    expected = predict(rows)
    try:
        takes_fractions = np.allclose(predict(moved), expected, atol=1e-4 * expected.std())
    except _REFUSALS:
        takes_fractions = False
    if takes_fractions:
        return
    codec.snap(columns)
    for j in columns:  # LIME also draws 0 in place of a common minimum
        try:
            predict(np.where(np.arange(rows.shape[1]) == j, 0, rows[:1]))
        except _REFUSALS:
            codec.without_zero.add(j)


def _some_background(codec: Codec) -> np.ndarray:
    return codec.matrix[: min(codec.n_background, PROBED_ROWS)]


def _reference(codec: Codec, background: Background) -> Reference:
    rows = codec.matrix[: codec.n_background]
    layout = Layout.plain(rows.shape[1])
    statistics = describe(rows.T)
    width = max((int(rows[:, j].max()) + 1 for j in codec.values), default=0)
    statistics["code_share"] = np.zeros((rows.shape[1], width))
    for j in codec.values:
        layout.role[j] = Role.CODE
        counts = np.bincount(rows[:, j].astype(int), minlength=width)
        statistics["code_share"][j] = counts / len(rows)
    return Reference(layout, statistics, statistics, background.sample(rows))


def _logarithm(predictions: np.ndarray, estimator: Any) -> np.ndarray:
    if (predictions <= 0).any():
        raise ValueError(
            f"output='log' needs predictions above zero, but {type(estimator).__name__} gave "
            f"{predictions.min():g}. Use output='prediction', or a model with a log link."
        )
    return np.log(predictions)


@made_up_rows()
def _check_one_label(estimator: Any, codec: Codec) -> None:
    """The classes of a multilabel model may look like any others, but its prediction does not."""
    if np.size(estimator.predict(codec.decode(codec.matrix[:1]))) > 1:
        raise ValueError(
            f"{type(estimator).__name__} predicts several labels per row; explain one label's "
            "model, such as one of its estimators_."
        )


def _check_probabilities(estimator: Any, output: str) -> None:
    name = type(estimator).__name__
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"{name} has no predict_proba to explain. Wrap it in CalibratedClassifierCV."
        )
    if output == "logit":
        raise ValueError(
            f"output='logit' is a Pear network's raw score, which {name} does not serve. "
            "Use output='log_odds' or 'probability'."
        )
