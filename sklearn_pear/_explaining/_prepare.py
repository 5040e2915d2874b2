"""The choice of how to reach a model.

There are three ways, and the first that serves what the estimator serves is taken: through the
network itself, through the steps and then the network's scores, or through `predict` alone.
"""

from dataclasses import dataclass, replace
from typing import Any

from scipy import sparse

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._explaining import _obstacles
from sklearn_pear._explaining._background import Background, is_resampled, saved_background
from sklearn_pear._explaining._guard import serves_the_same
from sklearn_pear._explaining._network_subject import network_subject, regroup
from sklearn_pear._explaining._outputs import is_shifted, resolve_output
from sklearn_pear._explaining._reading import (
    ColumnUses,
    check_can_predict,
    codec_for,
    records_as_frame,
    sources,
)
from sklearn_pear._explaining._served_subject import served_subject
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import as_table, check_dense_size
from sklearn_pear._wrappers._unwrap import Chain, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction", "log")
_OURS = (PearClassifier, PearRegressor)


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
        return _Blocked(_obstacles.no_network(chain.final), has_scores=False)
    uses = ColumnUses()
    columns = uses.follow(chain, given)
    if obstacle := uses.tracer.obstacle or chain.obstacle:
        return _Blocked(obstacle, has_scores=True)
    grouping = regroup(model, [each for each in columns or () if each])
    if grouping is None:
        return _Blocked(_obstacles.TWO_ENCODINGS, has_scores=True)
    subject = network_subject(model, chain, request.X, grouping, request.output, request.background)
    if request.output == "log" and is_shifted(subject.task):
        return _Blocked(_obstacles.SHIFTED_TARGET, has_scores=False)
    if type(estimator) in _OURS or serves_the_same(subject, estimator, request.X):
        return replace(subject, readers=uses.readers)
    return _Blocked(_obstacles.changed_output(estimator), has_scores=False)


def _through_predictions(request: _ExplainRequest, blocked: _Blocked) -> ExplanationSubject:
    estimator = request.estimator
    chain = request.chain
    message = _obstacles.no_gradient(blocked.obstacle, chain.final)
    background = request.background or saved_background(chain, request.table)
    if background is None:
        raise ValueError(message)
    ways = [chain, None] if blocked.has_scores else [None]
    for inside in ways:
        codec = codec_for(estimator, request.X, background.rows)
        subject = served_subject(estimator, inside, codec, request.output, background, message)
        if serves_the_same(subject, estimator, request.X):
            return subject
    raise ValueError(_obstacles.unrepeatable(estimator))
