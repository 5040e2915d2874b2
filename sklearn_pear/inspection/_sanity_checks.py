"""Three checks that explanations still mean something. The last two are the paper's 4.4 and 4.5."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.utils import Bunch
from tqdm import tqdm

from sklearn_pear._checks import check_count, check_option, derive_seed, make_seed
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._reading import selected_columns
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._outcome import Target
from sklearn_pear._refitting._clones import unfitted_copy, warn_if_unlike
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table, count_rows, dense, take_rows
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Model, Seed, Table, TableLike
from sklearn_pear._wrappers._unwrap import innermost, unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._registry import (
    ExplainerLike,
    Explainers,
    resolve_explainer,
    resolve_explainers,
)
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._agreement import resolve_k, top_k_shares

GRID_STEPS = 10  # along each side of a triangle, which gives it 66 points


def faithfulness(
    estimator: Model,
    X: TableLike,
    explainer: ExplainerLike = "shap",
    *,
    k: int | None = None,
    n_repeats: int = 20,
    target: Target = None,
    output: str = "probability",
    background: TableLike | Background | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Measure how far the output moves when the top k features change, against the others.

    In each row, the k features of largest magnitude take their values from a background row,
    and the absolute change of the output is recorded. Then all the other features do instead.

    Parameters
    ----------
    estimator, X : see :func:`~sklearn_pear.explain`
    explainer : str or Explainer, default="shap"
        The explainer that picks the top features. Ties are broken at random.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    n_repeats : int, default=20
        The most background rows to use.
    target : label or array-like of shape (rows,), default=None
        As in :func:`~sklearn_pear.explain`. "all" averages over the classes or outputs, and so
        does None for a regressor.
    output, background, space, random_state, verbose : see :func:`~sklearn_pear.explain`

    Returns
    -------
    Bunch
        ``top`` and ``others`` are the two mean changes. ``score`` is ``top / (top + others)``:
        1 if only the top features matter, and 0 for a model whose output never moves.

    See Also
    --------
    junk_feature_rate : Checks that columns of noise get no credit.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = PearRegressor(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import faithfulness
    >>> result = faithfulness(model, X[::10])
    >>> result.top > result.others
    True
    """
    method = resolve_explainer(explainer)
    seed = make_seed(random_state)
    check_count("n_repeats", n_repeats)
    subject = prepare(estimator, X, output, background, space)
    k = resolve_k(k, len(subject.feature_names))
    donors = subject.reference.background
    donors = donors[sample_rows(len(donors), n_repeats, seed).tolist()]
    rng = np.random.default_rng(derive_seed(seed, 1))
    changes = []
    for targets in subject.all_targets(target):
        values = subject.explain(method, targets, seed, verbose).values
        order = np.lexsort((rng.random(values.shape), -np.abs(values)), axis=1)
        is_top = order.argsort(axis=1) < k
        changes.append([_change(subject, targets, mask, donors) for mask in (is_top, ~is_top)])
    top, others = np.mean(changes, axis=0).tolist()
    return Bunch(top=top, others=others, score=top / (top + others) if top + others else 0.0)


@torch.no_grad()
def _change(
    subject: ExplanationSubject, targets: np.ndarray, swap: np.ndarray, donors: torch.Tensor
) -> float:
    """The output's mean absolute change when the cells in `swap` take each donor row's values."""
    reference = subject.reference
    total = 0.0
    for index, X, function in subject.batches(targets):
        columns = reference.tensor(swap[index][:, subject.columns[reference.layout.column]])
        function = function.for_differences(X)
        original = function(X)
        total += sum(float((function(d.where(columns, X)) - original).abs().sum()) for d in donors)
    return total / (subject.n_rows * len(donors))


def junk_feature_rate(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    explainer: Explainers = "shap",
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    k: int | None = None,
    n_junk: int | None = None,
    max_samples: int = 200,
    target: Target = None,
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
    target, output : see :func:`faithfulness`
    random_state : int, default=0
        Seeds the noise, the split and the explainer. The estimator keeps its own seed.
    verbose : see :func:`~sklearn_pear.explain`

    Returns
    -------
    Bunch
        ``rate`` is the share of the top k places that junk takes, with ties shared equally; for
        several explainers, a dict by label. ``chance`` is that share for a random ranking.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.inspection import junk_feature_rate
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = junk_feature_rate(PearRegressor(random_state=0), X, y)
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
    rows = Rows.of(
        _with_noise(dense(table), noise), y, sample_weight, groups
    ).without_zero_weights()
    warn_if_unlike(estimator, rows, "Pass them to junk_feature_rate.")
    train, test = rows.split(is_classifier(estimator), derive_seed(seed, 2))
    model = train.fit(_with_free_columns(unfitted_copy(estimator), n_real, n_junk))
    _refuse_if_dropped(model, n_real, n_junk)
    background = sample_background(model, train, seed, output)
    subject = prepare(model, take_rows(test.X, slice(max_samples)), output, background)
    all_targets = subject.all_targets(target)
    rates = {}
    for label, method in methods.items():
        found = [subject.explain(method, targets, seed, verbose) for targets in all_targets]
        shares = [top_k_shares(each.values, k)[:, n_real:] for each in found]
        rates[label] = float(np.mean(shares)) * n_junk / k
    rate = rates.popitem()[1] if isinstance(explainer, str | Explainer) else rates
    return Bunch(rate=rate, chance=n_junk / (n_real + n_junk))


def _with_free_columns(unfitted: Model, n_real: int, n_junk: int) -> Any:
    """A list of constraints needs an entry for each column of noise."""
    _, model = innermost(unfitted)
    signs = getattr(model, "monotonic_cst", None)
    if isinstance(signs, list | tuple | np.ndarray) and len(signs) == n_real:
        model.set_params(monotonic_cst=[*signs] + [0] * n_junk)
    return unfitted


def _refuse_if_dropped(model: Model, n_real: int, n_junk: int) -> None:
    """Columns that never reach the model would give a perfect rate that means nothing."""
    first = next(iter(unwrap(model).steps), None)
    if not isinstance(first, ColumnTransformer):
        return
    used = [
        column
        for _, transformer, selection in first.transformers_
        if transformer != "drop"
        for column in selected_columns(first, selection, n_real + n_junk)
    ]
    if max(used, default=0) < n_real:
        raise ValueError(
            f"The estimator's ColumnTransformer drops the {n_junk} appended columns, so they "
            "could never be credited. Give it remainder='passthrough'."
        )


def _with_noise(table: pd.DataFrame | np.ndarray, noise: np.ndarray) -> Table:
    if not isinstance(table, pd.DataFrame):
        return np.hstack([table, noise])
    if not all(isinstance(label, str) for label in table.columns):
        return pd.concat([table, pd.DataFrame(noise, table.index)], axis=1, ignore_index=True)
    prefix = "junk_"
    while any(label.startswith(prefix) for label in table.columns):
        prefix = f"_{prefix}"
    return pd.concat([table, pd.DataFrame(noise, table.index).add_prefix(prefix)], axis=1)


def linearity_error(
    estimator: Model,
    X: TableLike,
    *,
    n_planes: int = 200,
    relative: bool = False,
    target: Target = None,
    output: str | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> float:
    """Measure the error of a linear fit to the output on planes through three data points.

    Each plane is an even grid of 66 points on the triangle between three random rows. What cannot
    be interpolated (a category, a missing value) keeps the first row's value.

    Parameters
    ----------
    estimator : see :func:`~sklearn_pear.explain`
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        At least three rows to draw the corners from.
    n_planes : int, default=200
        How many planes.
    relative : bool, default=False
        Divide by the output's mean absolute deviation on the planes, so that a model does not
        count as more linear merely because its output is smaller.
    target : label, default=None
        As in :func:`~sklearn_pear.explain`, for each plane's first row. "all" averages over the
        classes or outputs, and so does None for a regressor.
    output : {"log_odds", "probability", "logit", "prediction", "log"}, default=None
        What is fitted. None is a regressor's prediction or a classifier's log-odds, in which a
        logistic regression is linear.
    space, random_state, verbose : see :func:`~sklearn_pear.explain`

    Returns
    -------
    float
        The mean absolute residual of a least-squares fit on each plane: 0 for a linear model.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_pear.inspection import linearity_error
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(linearity_error(Ridge().fit(X, y), X), 9)
    0.0
    """
    check_count("n_planes", n_planes)
    check_option("relative", relative, (False, True))
    if pd.api.types.is_list_like(target):
        raise ValueError(f"target must be one label for all planes; got {target!r}.")
    if count_rows(X) < 3:
        raise ValueError(f"A plane needs 3 rows; got {count_rows(X)}.")
    rng = np.random.default_rng(make_seed(random_state))
    corners = np.concatenate([rng.choice(count_rows(X), 3, replace=False) for _ in range(n_planes)])
    rows = take_rows(X, corners)
    if output is None:
        output = "log_odds" if is_classifier(estimator) else "prediction"
    subject = prepare(estimator, rows, output, rows, space)
    reference = subject.reference
    n = GRID_STEPS
    grid = np.array([(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)]) / n
    residual_maker = np.eye(len(grid)) - grid @ np.linalg.pinv(grid)

    outputs = []
    for targets in subject.all_targets(target):
        for start in tqdm(range(0, len(corners), 3), unit="plane", disable=not verbose):
            triangle = subject.encode(slice(start, start + 3))
            missing = (triangle.isnan() | reference.is_missing(triangle)).any(dim=0)
            moves = reference.has(Role.VALUE) & ~missing
            points = (reference.tensor(grid) @ triangle).where(moves, triangle[0])
            with torch.no_grad():
                values = subject.function(targets[start : start + 1])(points[None])
            outputs.append(values[0].cpu().numpy())
    centred = np.array(outputs) - np.mean(outputs, axis=1, keepdims=True)
    error = np.abs(centred @ residual_maker).mean()
    spread = np.abs(centred).mean()
    return float(error / spread if relative and spread else error)
