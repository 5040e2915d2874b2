"""Chooses how to reach a model, so that what is explained is what the estimator predicts.

There are three ways, and the first that gives the estimator's own predictions is taken: through the
network itself, through a Pipeline's steps and then the network's scores, or through `predict`.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._explaining._outputs import is_shifted, resolve_output
from sklearn_pear._explaining._reading import (
    ColumnUses,
    check_can_predict,
    codec_for,
    records_as_frame,
    sources,
)
from sklearn_pear._explaining._reference_rows import Background, is_resampled, saved_background
from sklearn_pear._explaining._routes import network_subject, regroup, served_subject
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import as_table, check_dense_size, copy_of, take_rows
from sklearn_pear._wrappers._unwrap import Chain, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction", "log")
_OURS = (PearClassifier, PearRegressor)
CHECKED_ROWS = 2000  # enough to meet a rare level, and cheap beside any explanation
BATCH_ROWS = 256  # other than the estimator's own batch, on purpose
TOLERANCE = 1e-4  # a model in float32 rounds differently from batch to batch


@dataclass(frozen=True)
class _ExplainRequest:
    estimator: Any
    chain: Chain
    X: Any
    table: Any
    output: str
    background: Background | None


@dataclass(frozen=True)
class _Blocked:
    """Why the network cannot be explained directly."""

    obstacle: str
    has_scores: bool  # whether a network's scores may still be what is served


def prepare(estimator: Any, X: Any, output: str, background: Any, space: str) -> ExplanationSubject:
    request = _read_request(estimator, X, output, background, space)
    found = _through_the_network(request)
    if isinstance(found, ExplanationSubject):
        is_unrepresentative = background is None and is_resampled(unwrap(estimator))
        subject = replace(found, lacks_background=is_unrepresentative)
    else:
        subject = _through_predictions(request, found)
    return replace(subject, has_users_background=background is not None)


def _read_request(
    estimator: Any, X: Any, output: str, background: Any, space: str
) -> _ExplainRequest:
    check_option("output", output, OUTPUTS)
    check_option("space", space, SPACES)
    check_can_predict(estimator)
    chain = unwrap(estimator)
    X = records_as_frame(chain, X)
    if background is not None:
        if not isinstance(background, Background):
            background = Background(background)
        background = replace(background, rows=records_as_frame(chain, background.rows))
    if space == "network":
        X = chain.transform(X)
        if background is not None:
            background = replace(background, rows=chain.transform(background.rows))
        estimator = chain.final
        chain = Chain(estimator)
    output = resolve_output(output, chain)
    table = as_table(X)
    if sparse.issparse(table):
        check_dense_size(table.shape)
    return _ExplainRequest(estimator, chain, X, table, output, background)


def _through_the_network(request: _ExplainRequest) -> ExplanationSubject | _Blocked:
    estimator = request.estimator
    chain = request.chain
    given = sources(chain, request.table)
    model = fitted_model(chain.final)
    if model is None:
        obstacle = f"{type(chain.final).__name__}, which is not a Pear network"
        if _is_calibrator(chain.final):
            obstacle = "the calibrator of a CalibratedClassifierCV"
        return _Blocked(obstacle, has_scores=False)
    uses = ColumnUses()
    columns = uses.follow(chain, given)
    if step := uses.tracer.obstacle or chain.obstacle:
        return _Blocked(step, has_scores=True)
    grouping = regroup(model, [each for each in columns or () if each])
    if grouping is None:
        return _Blocked("steps that encode one column in two unlike ways", has_scores=True)
    subject = network_subject(model, chain, request.X, grouping, request.output, request.background)
    if request.output == "log" and is_shifted(subject.task):
        obstacle = "the logarithm of a target that a TransformedTargetRegressor shifts"
        return _Blocked(obstacle, has_scores=False)
    if type(estimator) in _OURS or _predicts_the_same(subject, estimator, request.X):
        return replace(subject, readers=uses.readers)
    return _Blocked(f"{type(estimator).__name__}, which changes its output", has_scores=False)


def _through_predictions(request: _ExplainRequest, blocked: _Blocked) -> ExplanationSubject:
    estimator = request.estimator
    chain = request.chain
    message = _no_gradient_message(blocked.obstacle, chain.final)
    background = request.background or saved_background(chain, request.table)
    if background is None:
        raise ValueError(message)
    ways = [chain, None] if blocked.has_scores else [None]
    for inside in ways:
        codec = codec_for(estimator, request.X, background.rows)
        subject = served_subject(estimator, inside, codec, request.output, background, message)
        if _predicts_the_same(subject, estimator, request.X):
            return subject
    raise ValueError(
        f"{type(estimator).__name__} gives other predictions when it is asked about the same rows "
        "again, so no explanation would describe it. It may be random, look at the other rows of "
        "a batch, or read the index or the order of a column's categories."
    )


def _no_gradient_message(obstacle: str, final: Any) -> str:
    """What stands between the user's columns and a network, and what to do about it."""
    cure = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    if fitted_model(final):
        cure += ", or space='network' to explain the last step on its own inputs"
    elif _is_calibrator(final):
        cure += ", or explain the model before calibration"
    return f"Neither gradients nor the saved reference can pass through {obstacle}. {cure}."


def _is_calibrator(model: Any) -> bool:
    return hasattr(model, "calibrated_classifiers_")


def _predicts_the_same(subject: ExplanationSubject, estimator: Any, X: Any) -> bool:
    """Whether the function that will be explained gives the estimator's own output on X."""
    n_rows = min(subject.n_rows, CHECKED_ROWS)
    predict = estimator.predict_proba if subject.task.is_classifier else estimator.predict
    served = np.asarray(predict(copy_of(take_rows(X, slice(n_rows)))), dtype=np.float64)
    # The first row goes alone, which shows up a model that looks at the rest of its batch.
    borders = [0, *range(1, n_rows, BATCH_ROWS), n_rows]
    parts = [slice(start, stop) for start, stop in pairwise(borders)]
    with torch.no_grad():
        scores = torch.cat([subject.model(subject.encode(rows)) for rows in parts])
    ours = subject.task.serve(scores.cpu().double().numpy())
    if served.size != ours.size:
        return False
    served = served.reshape(ours.shape)
    size = 1.0
    if not subject.task.is_classifier:
        size = served.std(axis=0) + np.abs(served).max(axis=0) / 10
    return bool(np.isclose(ours, served, rtol=0, atol=TOLERANCE * size, equal_nan=True).all())
