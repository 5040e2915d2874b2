"""`explain`, and the choice of how to reach the model."""

from dataclasses import replace
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_pear._checks import Seed, check_option, make_seed
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._tables._containers import as_table
from sklearn_pear.explainers._function import CLASS_OUTPUTS
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.inspection._background import Background
from sklearn_pear.inspection._explanation import Explanation
from sklearn_pear.inspection._network_subject import network_subject, regroup
from sklearn_pear.inspection._served_subject import served_subject
from sklearn_pear.inspection._subject import Subject
from sklearn_pear.inspection._tracing import Source, Tracer
from sklearn_pear.inspection._unwrap import Chain, unwrap

SPACES = ("input", "network")
OUTPUTS = (*CLASS_OUTPUTS, "prediction")


def explain(
    estimator: Any,
    X: Any,
    explainer: Any = "shap",
    *,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Explanation:
    """Explain what a fitted model predicts for some rows, in the user's own columns.

    Parameters
    ----------
    estimator : fitted estimator
        A Pear estimator, bare or inside a Pipeline, a search, ``FrozenEstimator``,
        ``CalibratedClassifierCV`` or ``TransformedTargetRegressor``. LIME and SHAP also explain
        any other model, given `background`.
    X : DataFrame, array-like or sparse matrix of shape (rows, features)
        The rows, as `predict` takes them.
    explainer : str or Explainer, default="shap"
        Slopes: "grad", "smoothgrad", "intgrad". Contributions: "grad_x_input",
        "intgrad_x_input", "shap", "lime", and the real packages as "shap_package" and
        "lime_package".
    target : label or array-like of shape (rows,), default=None
        The class to explain. None is ``classes_[1]`` for two classes, else the predicted class.
        For a regressor with several outputs, the index of one.
    output : {"probability", "log_odds", "logit"}, default="probability"
        What is explained of a classifier. A regressor is explained in the units of y.
    background : table like X, default=None
        The rows that LIME and SHAP compare with; SHAP's cost grows with their number. None takes
        what a Pear estimator saved in `fit`. Gradient explainers always use the training mean
        and standard deviations.
    space : {"input", "network"}, default="input"
        "network" explains the last step of a Pipeline by itself, on its own inputs.
    random_state : int, default=0
        The same seed gives a row the same values alone, in a batch or in a shuffled batch.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Explanation
        One value per row and column.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier, explain
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X, y)
    >>> explain(model, X[:5], "shap")
    <Explanation: contributions to the probability, 5 x 13>
    """
    method, seed = resolve_explainer(explainer), make_seed(random_state)
    subject = prepare(estimator, X, output, background, space)
    return subject.explain(method, subject.targets(target), seed, verbose)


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
    if isinstance(chain.final, BasePear):
        if not obstacle and columns is not None:
            if grouping := regroup(chain.final, [each for each in columns if each]):
                return network_subject(chain, X, grouping, output, background)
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
