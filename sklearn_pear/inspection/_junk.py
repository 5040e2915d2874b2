"""Do explanations credit columns that cannot matter? The paper's section 4.4."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.utils import Bunch

from sklearn_pear._checks import Seed, check_count, derive_seed, make_seed
from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._tracing import selected_columns
from sklearn_pear._refitting._twins import fresh_twin, warn_of_forgotten
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, dense, take_rows
from sklearn_pear._wrappers._unwrap import innermost, unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._agreement import resolve_k, top_k_shares


def junk_feature_rate(
    estimator: Any,
    X: Any,
    y: Any,
    explainer: Any = "shap",
    *,
    sample_weight: Any = None,
    groups: Any = None,
    k: int | None = None,
    n_junk: int | None = None,
    max_samples: int = 200,
    target: Any = None,
    output: str = "probability",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Append random columns, refit, and count how often they reach the top k.

    A clone of the estimator is fitted on three quarters of the rows, with columns of uniform
    noise added, and rows of the last quarter are explained.

    Parameters
    ----------
    estimator : estimator
        It need not be fitted, and is not changed. It must use the extra columns.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The real columns.
    y : array-like
        The target.
    explainer : str, Explainer, or a sequence or dict of them, default="shap"
        The explainer that picks the top features. Several share the one refit.
    sample_weight : array-like of shape (rows,), default=None
        Weights for the fit and the background. Pass them if the model is fitted with weights.
    groups : array-like of shape (rows,), default=None
        The rows of a group stay together in the split, and in the fit's own splits.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(real features / 2))``.
    n_junk : int, default=None
        Columns of noise. None adds as many as there are real ones.
    max_samples : int, default=200
        The most rows to explain.
    target : label, default=None
        As in :func:`~sklearn_pear.explain`. "all" averages over the classes or outputs, and so
        does None for a regressor.
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the noise, the split and the explainer. The estimator keeps its own seed.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Bunch
        ``rate`` is the share of the top k places that junk takes, with ties shared equally; for
        several explainers, a dict by label. ``chance`` is that share for a random ranking.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.inspection import junk_feature_rate
    >>> result = junk_feature_rate(PearClassifier(random_state=0), *load_wine(return_X_y=True))
    >>> result.rate < result.chance
    True
    """
    methods = resolve_explainers(explainer, minimum=1)
    seed = make_seed(random_state)
    check_count("n_junk", n_junk, also=[None])
    check_count("max_samples", max_samples)
    table = as_table(X)
    n_rows, n_real = table.shape
    n_junk = n_junk or n_real
    check_limits(estimator, table, methods.values(), makes_dense=True, n_added=n_junk)
    k = resolve_k(k, n_real if k is None else n_real + n_junk)
    noise = np.random.default_rng(derive_seed(seed, 1)).random((n_rows, n_junk))
    rows = Rows.of(_append(dense(table), noise), y, sample_weight, groups).without_zero_weights()
    warn_of_forgotten(estimator, rows, "Pass them to junk_feature_rate.")
    train, test = rows.split(is_classifier(estimator), derive_seed(seed, 2))
    model = train.fit(_with_free_columns(fresh_twin(estimator), n_real, n_junk))
    _refuse_if_dropped(model, n_real, n_junk)
    background = Background.sampled_from(train.X, seed, train.weights)
    subject = prepare(model, take_rows(test.X, slice(max_samples)), output, background, "input")
    rates = {}
    for label, method in methods.items():
        found = [
            subject.explain(method, each, seed, verbose) for each in subject.all_targets(target)
        ]
        shares = [top_k_shares(each.values, k)[:, n_real:] for each in found]
        rates[label] = float(np.mean(shares)) * n_junk / k
    is_one = isinstance(explainer, str | Explainer)
    rate = rates.popitem()[1] if is_one else rates
    return Bunch(rate=rate, chance=n_junk / (n_real + n_junk))


def _with_free_columns(twin: Any, n_real: int, n_junk: int) -> Any:
    """A list of constraints needs an entry for each column of noise."""
    _, model = innermost(twin)
    signs = getattr(model, "monotonic_cst", None)
    if isinstance(signs, list | tuple | np.ndarray) and len(signs) == n_real:
        model.set_params(monotonic_cst=[*signs] + [0] * n_junk)
    return twin


def _refuse_if_dropped(model: Any, n_real: int, n_junk: int) -> None:
    """Columns that never reach the model would give a perfect rate that means nothing."""
    first = next(iter(unwrap(model).steps), None)
    if not isinstance(first, ColumnTransformer):
        return
    used = [
        column
        for _, transformer, selection in first.transformers_
        if transformer != "drop"
        for column in selected_columns(first, selection)
    ]
    if max(used, default=0) < n_real:
        raise ValueError(
            f"The estimator's ColumnTransformer drops the {n_junk} appended columns, so they "
            "could never be credited. Give it remainder='passthrough'."
        )


def _append(table: Any, noise: np.ndarray) -> Any:
    if not isinstance(table, pd.DataFrame):
        return np.hstack([table, noise])
    if not all(isinstance(label, str) for label in table.columns):
        return pd.concat([table, pd.DataFrame(noise, table.index)], axis=1, ignore_index=True)
    prefix = "junk_"
    while any(label.startswith(prefix) for label in table.columns):
        prefix = f"_{prefix}"
    return pd.concat([table, pd.DataFrame(noise, table.index).add_prefix(prefix)], axis=1)
