"""The choice of how to reach a model."""

from dataclasses import replace
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_pear._checks import check_option
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._containers import as_table
from sklearn_pear._wrappers._background import Background
from sklearn_pear._wrappers._network_subject import network_subject, regroup
from sklearn_pear._wrappers._served_subject import served_subject
from sklearn_pear._wrappers._subject import Subject
from sklearn_pear._wrappers._tracing import Source, Tracer
from sklearn_pear._wrappers._unwrap import Chain, unwrap
from sklearn_pear.explainers._function import CLASS_OUTPUTS

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction")


def prepare(estimator: Any, X: Any, output: str, background: Any, space: str) -> Subject:
    check_option("output", output, CLASS_OUTPUTS if is_classifier(estimator) else OUTPUTS)
    check_option("space", space, SPACES)
    if not hasattr(estimator, "cv_results_"):
        check_is_fitted(estimator)
    if background is not None and not isinstance(background, Background):
        background = Background(background)
    chain = unwrap(estimator)
    output = output if is_classifier(chain.final) else "prediction"
    if space == "network":
        X = chain.transform(X)
        if background is not None:
            background = replace(background, rows=chain.transform(background.rows))
        estimator, chain = chain.final, Chain(chain.final)

    table = as_table(X)
    _check_columns(chain, table)
    tracer = Tracer()
    columns = tracer.through_all(chain.steps, [Source(j) for j in range(table.shape[1])])
    obstacle = tracer.obstacle or chain.obstacle
    cure = "Use 'lime' or 'shap' with background=, such as 100 training rows"
    if model := fitted_model(chain.final):
        if not obstacle and columns is not None:
            if grouping := regroup(model, [each for each in columns if each]):
                return network_subject(model, chain, X, grouping, output, background)
            obstacle = "steps that encode one column in two unlike ways"
        cure += ", or space='network' to explain the last step on its own inputs"
    else:
        obstacle = f"{type(chain.final).__name__}, which is not a Pear network"
        if inner := getattr(chain.final, "calibrated_classifiers_", None):
            obstacle = "the calibrator of a CalibratedClassifierCV"
            cure += ", or explain the model before calibration"
            # Its copies share their steps, and so their categorical columns.
            chain_inside = unwrap(inner[0].estimator)
            columns = tracer.through_all(chain_inside.steps, columns)
            tracer.mark_categorical_of(chain_inside.final, columns)
    tracer.mark_categorical_of(chain.final, columns)
    message = f"Neither gradients nor the saved reference can pass through {obstacle}. {cure}."
    if background is None:
        raise ValueError(message)
    return served_subject(estimator, chain, X, output, background, tracer.categorical, message)


def _check_columns(chain: Chain, table: Any) -> None:
    """A ColumnTransformer would accept reordered columns, but they are traced by position."""
    first = chain.steps[0] if chain.steps else chain.final
    expected, names = getattr(first, "feature_names_in_", None), getattr(table, "columns", None)
    if expected is not None and names is not None and list(names) != list(expected):
        validate_data(first, table, reset=False, skip_check_array=True)
    width = table.shape[1]
    if width != getattr(first, "n_features_in_", width):
        raise ValueError(f"X has {width} features, but the model expects {first.n_features_in_}.")
