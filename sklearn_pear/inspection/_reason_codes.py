"""The top reasons for each row, and whether explainers dispute them."""

from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from sklearn_pear._checks import Seed, make_seed
from sklearn_pear._wrappers._prepare import prepare
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._agreement import resolve_k

# A contribution this far below the row's largest is rounding, not a reason.
ROUNDING = 1e-12


def reason_codes(
    estimator: Any,
    X: Any,
    *,
    explainers: Any = ("shap", "lime"),
    k: int | None = None,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """List the columns that push each row most towards a class, or raise a regression output.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`explain` takes.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The rows to explain.
    explainers : str, Explainer or a sequence of them, default=("shap", "lime")
        Contribution explainers. The first gives the reasons, and the others check them.
    k : int, default=None
        The most reasons per row. None is 3, or the number of features if that is less.
    target : label or array-like of shape (rows,), default=None
        The class to give reasons for, with the default of :func:`~sklearn_pear.explain`.
    output : {"probability", "log_odds", "logit"}, default="probability"
        What is explained of a classifier.
    background : table like X, default=None
        As in :func:`~sklearn_pear.explain`.
    space : {"input", "network"}, default="input"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the sampling.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    DataFrame
        One row per row of X. For i from 1 to k, ``reason_i`` is a column's name, ``value_i`` the
        row's value in it and ``contribution_i`` its push; they are missing where fewer than i
        columns push that way. ``target`` is the class or output. ``agreed`` is True where every
        explainer names the same set of columns, in any order: send the other rows to review.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import reason_codes
    >>> list(reason_codes(model, X[:5], k=1, target=0))
    ['target', 'reason_1', 'value_1', 'contribution_1', 'agreed']
    """
    methods, seed = resolve_explainers(explainers, minimum=1), make_seed(random_state)
    if slopes := [label for label, method in methods.items() if method.kind == "slope"]:
        raise ValueError(
            f"Reason codes need contributions, but {slopes} give slopes, which do not say what "
            "pushed this row. Use 'shap', 'lime', 'grad_x_input' or 'intgrad_x_input'."
        )
    subject = prepare(estimator, X, output, background, space)
    n_features = len(subject.feature_names)
    k = min(3, n_features) if k is None else resolve_k(k, n_features)
    targets = subject.targets(target)
    progress = tqdm(methods.values(), unit="explainer", disable=not verbose)
    first, *others = (subject.explain(method, targets, seed) for method in progress)

    top = _pushing(first.values, k)
    agreed = np.ones(len(top), dtype=bool)
    for other in others:
        agreed &= (np.sort(_pushing(other.values, k)) == np.sort(top)).all(axis=1)
    names, rows = np.array(first.feature_names, dtype=object), np.arange(len(top))
    cells = pd.DataFrame(first.data).to_numpy(dtype=object)
    columns: dict[str, Any] = {"target": first.target}
    for place, column in enumerate(top.T, start=1):
        found = column >= 0
        columns[f"reason_{place}"] = np.where(found, names[column], np.array(None))
        columns[f"value_{place}"] = np.where(found, cells[rows, column], np.array(None))
        columns[f"contribution_{place}"] = np.where(found, first.values[rows, column], np.nan)
    return pd.DataFrame({**columns, "agreed": agreed}, index=first.to_frame().index)


def _pushing(values: np.ndarray, k: int) -> np.ndarray:
    """The columns of the k largest positive values of each row, padded with -1."""
    top = np.argsort(-values, axis=1, kind="stable")[:, :k]
    floor = ROUNDING * np.abs(values).max(axis=1, keepdims=True)
    return np.where(np.take_along_axis(values, top, axis=1) > floor, top, -1)
