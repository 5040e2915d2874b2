"""Chooses which output of a model is explained, and how to reach it.

There are three ways, and the first that gives the estimator's own predictions is taken: through the
network itself, through a Pipeline's steps and then the network's scores, or through `predict`.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.base import is_classifier

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._explaining._reading import (
    ColumnUses,
    check_can_predict,
    codec_for,
    records_as_frame,
)
from sklearn_pear._explaining._reference_rows import (
    Background,
    NoBackground,
    is_resampled,
    saved_background,
)
from sklearn_pear._explaining._routes import network_subject, regroup, served_subject
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._outcome import SIDES, is_side, rarer_class
from sklearn_pear._tables._containers import as_table, check_dense_size, copy_of, take_rows
from sklearn_pear._wrappers._unwrap import Chain, fitted_models, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS
from sklearn_pear.nn._tasks import Regression

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction", "log")
_OURS = (PearClassifier, PearRegressor)
CHECKED_ROWS = 2000  # enough to meet a rare level, and cheap beside any explanation
BATCH_ROWS = 256  # other than the estimator's own batch, on purpose
TOLERANCE = 1e-4  # a model in float32 rounds differently from batch to batch


@dataclass(frozen=True)
class _Blocked:
    """Why the network cannot be explained directly."""

    obstacle: str
    has_scores: bool  # whether a network's scores may still be what is served


def prepare(estimator: Any, X: Any, output: str, background: Any, space: str) -> ExplanationSubject:
    check_option("output", output, OUTPUTS)
    check_option("space", space, SPACES)
    check_can_predict(estimator)
    chain = unwrap(estimator)
    lacks_background = background is None and is_resampled(chain)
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
    output = _resolve_output(output, chain)
    table = as_table(X)
    if sparse.issparse(table):
        check_dense_size(table.shape)
    found = _through_the_network(estimator, chain, X, output, background)
    if isinstance(found, _Blocked):
        subject = _through_predictions(estimator, chain, X, output, background, found)
    else:
        subject = replace(found, lacks_background=lacks_background)
    if background is not None and background.chosen is not None:
        subject = subject.against(background.chosen)
    return replace(subject, has_users_background=background is not None)


def _resolve_output(output: str, chain: Chain) -> str:
    """For a regressor, the default of every caller, "probability", stands for the prediction."""
    if is_classifier(chain.final):
        check_option("A classifier's output", output, CLASS_OUTPUTS)
        return output
    if output == "probability":
        return "prediction"
    check_option("A regressor's output", output, ("prediction", "log"))
    model = fitted_model(chain.final)
    # Behind a target transform, as for any other model, only the predictions can tell.
    if output == "log" and model and not chain.obstacle and not model.task.has_log_link:
        raise ValueError(
            "output='log' needs a loss with a log link, which is 'poisson', 'gamma' or 'tweedie'; "
            f"got loss={chain.final.loss!r}. Use output='prediction'."
        )
    return output


def resolve_direction(
    estimator: Any, target: Any, subject: ExplanationSubject | None
) -> tuple[Any, int]:
    """The class or output that reasons are for, and the sign that points contributions at it.

    This is the one place that decides the outcome. What `target` leaves open comes from the
    outcome stored on the fitted Pear model, which may be inside any wrapper. In an ensemble it is
    that of the first Pear model. Any other model's outcome is the rarer of two classes too, judged
    by its mean probabilities on the background of `subject`, which only a Pear model may lack.

    The target returned is None where the default of `explain` applies: each row's predicted class
    among more than two, or a regressor's prediction.
    """
    inner = next((each for each in fitted_models(estimator) if fitted_model(each)), None)
    pear = fitted_model(inner)
    if not is_classifier(estimator):
        if is_side(target):
            return None, SIDES[target]
        return target, 1 if pear is None else pear.outcome.sign
    if target is not None:
        return target, 1
    classes = np.asarray(estimator.classes_ if subject is None else subject.task.labels).tolist()
    if pear is None and subject is not None and len(classes) == 2:
        return classes[rarer_class(*subject.mean_on_background())], 1
    if pear is None or pear.outcome.position is None:
        return None, 1
    if len(pear.task.labels) == len(classes):
        # By position, since an ensemble gives its members the numbers 0, 1, ... as labels.
        return classes[pear.outcome.position], 1
    # Its rows lacked a class, or it is one of several that each tell one class from the rest.
    named = getattr(inner, "reasons_for", None)
    return named if named in classes else None, 1


def _through_the_network(
    estimator: Any, chain: Chain, X: Any, output: str, background: Background | None
) -> ExplanationSubject | _Blocked:
    uses = ColumnUses(chain, as_table(X))
    model = fitted_model(chain.final)
    if model is None:
        obstacle = f"{type(chain.final).__name__}, which is not a Pear network"
        if _is_calibrator(chain.final):
            obstacle = "the calibrator of a CalibratedClassifierCV"
        return _Blocked(obstacle, has_scores=False)
    if step := uses.obstacle or chain.obstacle:
        return _Blocked(step, has_scores=True)
    grouping = regroup(model, uses.final_sources)
    if grouping is None:
        return _Blocked("steps that encode one column in two unlike ways", has_scores=True)
    subject = network_subject(model, chain, X, grouping, output, background)
    # With a constant added after the link, the scores are no logarithms.
    if output == "log" and isinstance(subject.task, Regression) and np.any(subject.task.link.shift):
        obstacle = "the logarithm of a target that a TransformedTargetRegressor shifts"
        return _Blocked(obstacle, has_scores=False)
    if type(estimator) in _OURS or _predicts_the_same(subject, estimator, X):
        return replace(subject, readers=uses.readers)
    return _Blocked(f"{type(estimator).__name__}, which changes its output", has_scores=False)


def _through_predictions(
    estimator: Any, chain: Chain, X: Any, output: str, background: Any, blocked: _Blocked
) -> ExplanationSubject:
    message = _no_gradient_message(blocked.obstacle, chain.final)
    background = background or saved_background(chain, as_table(X))
    if background is None:
        raise NoBackground(message)
    ways = [chain, None] if blocked.has_scores else [None]
    for inside in ways:
        codec = codec_for(estimator, X, background.rows)
        subject = served_subject(estimator, inside, codec, output, message)
        if _predicts_the_same(subject, estimator, X):
            return subject
    raise ValueError(
        f"{type(estimator).__name__} gives other predictions when it is asked about the same rows "
        "again, so no explanation would describe it. It may be random, look at the other rows of "
        "a batch, or read the index or the order of a column's categories."
    )


def _no_gradient_message(obstacle: str, final: Any) -> str:
    """What stands between the user's columns and a network, and what to do about it."""
    remedy = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    if fitted_model(final):
        remedy += ", or space='network' to explain the last step on its own inputs"
    elif _is_calibrator(final):
        remedy += ", or explain the model before calibration"
    return f"Neither gradients nor the saved reference can pass through {obstacle}. {remedy}."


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
