"""Explanations in the user's own columns."""

from dataclasses import replace

import numpy as np

from sklearn_pear._checks import make_seed
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Target
from sklearn_pear._typing import Model, Seed, TableLike
from sklearn_pear.explainers._registry import ExplainerLike, resolve_explainer


def explain(
    estimator: Model,
    X: TableLike,
    explainer: ExplainerLike = "shap",
    *,
    target: Target = None,
    output: str = "probability",
    background: TableLike | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Explanation:
    """Explain what a fitted model predicts for some rows, in the user's own columns.

    Parameters
    ----------
    estimator : fitted estimator
        A Pear estimator, bare or inside a Pipeline, a search, ``FrozenEstimator``,
        ``CalibratedClassifierCV``, a threshold wrapper or ``TransformedTargetRegressor``. LIME and
        SHAP also explain any other model, given `background`.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The rows, as `predict` takes them.
    explainer : str or Explainer, default="shap"
        Slopes: "grad", "smoothgrad", "intgrad". Contributions: "grad_x_input",
        "intgrad_x_input", "shap", "lime", "lime_centered", and the real packages as
        "shap_package" and "lime_package".
    target : label, "all" or array-like of shape (rows,), default=None
        The class to explain. None is ``classes_[1]`` for two classes, else the predicted class.
        For a regressor with several outputs, the index of one. "all" gives every class or output
        along a last axis, unless a class has that name.
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        A classifier takes the first three. A regressor is explained by default as "prediction", in
        the units of y. "log" is the logarithm of that, for a model with a log link, such as
        ``loss="poisson"``; the exponentials of its contributions are factors. An output that the
        model does not have is an error.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None takes what a Pear estimator saved in `fit`.
        To bound its cost, the default SHAP replaces over 512 rows by a weighted sample of 256 with
        the same base value. Gradient explainers always use the training mean and standard
        deviations.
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

    See Also
    --------
    sklearn_pear.inspection.reason_codes : Lists the top reasons of each row.
    sklearn_pear.inspection.numeric_view : Lets you call shap and lime yourself.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor, explain
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = PearRegressor(random_state=0).fit(X, y)
    >>> explain(model, X[:5], "shap")  # doctest: +ELLIPSIS
    Explanation: contributions to the prediction, 5 x 10
    Row 0: the prediction is ...
    """
    method = resolve_explainer(explainer)
    seed = make_seed(random_state)
    subject = prepare(estimator, X, output, background, space)
    if not subject.means_all(target):
        return subject.explain(method, subject.targets(target), seed, verbose)
    parts = [subject.explain(method, each, seed, verbose) for each in subject.all_targets(target)]
    bases = [part.base_values for part in parts if part.base_values is not None]
    explanation = replace(
        parts[0],
        values=np.stack([part.values for part in parts], axis=-1),
        target=subject.task.labels.copy(),
        base_values=np.column_stack(bases) if bases else None,
    )
    explanation._ordinals.update(parts[0]._ordinals)
    return explanation
