"""The choice of how to reach a model."""

from dataclasses import replace
from typing import Any

from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._tables._containers import as_table, check_dense_size, from_records
from sklearn_pear._wrappers._background import Background, saved_background
from sklearn_pear._wrappers._guard import serves_the_same
from sklearn_pear._wrappers._network_subject import network_subject, regroup
from sklearn_pear._wrappers._served_subject import served_subject
from sklearn_pear._wrappers._subject import Subject
from sklearn_pear._wrappers._tracing import Columns, Source, Tracer
from sklearn_pear._wrappers._unwrap import Chain, members, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction")
_OURS = (PearClassifier, PearRegressor)


def prepare(estimator: Any, X: Any, output: str, background: Any, space: str) -> Subject:
    check_option("output", output, CLASS_OUTPUTS if is_classifier(estimator) else OUTPUTS)
    check_option("space", space, SPACES)
    if not hasattr(estimator, "cv_results_"):
        check_is_fitted(estimator)
    if background is not None and not isinstance(background, Background):
        background = Background(background)
    chain = unwrap(estimator)
    names = getattr(chain.first, "feature_names_in_", None)
    X, output = from_records(X, names), output if is_classifier(chain.final) else "prediction"
    background = background and replace(background, rows=from_records(background.rows, names))
    if space == "network":
        X = chain.transform(X)
        background = background and replace(background, rows=chain.transform(background.rows))
        estimator, chain = chain.final, Chain(chain.final)
    table, tracer = as_table(X), Tracer()
    if sparse.issparse(table):
        check_dense_size(table.shape)
    columns = tracer.through_all(chain.steps, sources(chain, table))
    obstacle = tracer.obstacle or chain.obstacle
    cure = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    inside: Chain | None = chain
    if model := fitted_model(chain.final):
        cure += ", or space='network' to explain the last step on its own inputs"
        if not obstacle and columns is not None:
            obstacle = "steps that encode one column in two unlike ways"
            if grouping := regroup(model, [each for each in columns if each]):
                subject = network_subject(model, chain, X, grouping, output, background)
                if type(estimator) in _OURS or serves_the_same(subject, estimator, X):
                    return subject
                obstacle, inside = f"{type(estimator).__name__}, which changes its output", None
    elif hasattr(chain.final, "calibrated_classifiers_"):
        obstacle = "the calibrator of a CalibratedClassifierCV"
        cure += ", or explain the model before calibration"
    else:
        obstacle = f"{type(chain.final).__name__}, which is not a Pear network"
    mark_categorical(tracer, chain.final, columns)
    message = f"Neither gradients nor the saved reference can pass through {obstacle}. {cure}."
    if (background := background or saved_background(chain, table)) is None:
        raise ValueError(message)
    for way in [inside, None] if inside and model else [None]:
        subject = served_subject(estimator, way, X, output, background, tracer.categorical, message)
        if serves_the_same(subject, estimator, X):
            return subject
    raise ValueError(
        f"{type(estimator).__name__} gives other predictions when it is asked about the same rows "
        "again, so no explanation would describe it. It may be random, look at the other rows of "
        "a batch, or read the index or the order of a column's categories."
    )


def sources(chain: Chain, table: Any) -> Columns:
    """Where the first step finds each column of its fit. A ColumnTransformer goes by name."""
    first, width = chain.first, table.shape[1]
    expected, names = getattr(first, "feature_names_in_", None), getattr(table, "columns", None)
    if expected is not None and names is not None and list(names) != list(expected):
        if first is chain.final and fitted_model(first):
            validate_data(first, table, reset=False, skip_check_array=True)
        positions = {name: j for j, name in enumerate(names)}
        if any(name in positions for name in expected):
            return [Source(positions[name]) if name in positions else None for name in expected]
    if width != getattr(first, "n_features_in_", width):
        raise ValueError(f"X has {width} features, but the model expects {first.n_features_in_}.")
    return [Source(j) for j in range(width)]


def mark_categorical(tracer: Tracer, model: Any, columns: Columns) -> None:
    """Find the columns that the model, or any model inside it, takes as categories."""
    tracer.mark_categorical_of(model, columns)
    for member, chosen in members(model) if columns else ():
        own = columns if chosen is None or columns is None else [columns[j] for j in chosen]
        chain = unwrap(member)
        if own and len(own) == getattr(chain.first, "n_features_in_", None):
            mark_categorical(tracer, chain.final, tracer.through_all(chain.steps, own))
