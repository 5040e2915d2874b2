"""The agreement metrics, and a row's reasons: its few largest positive contributions."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from sklearn_pear._checks import check_count, check_option
from sklearn_pear._typing import Label

# A contribution this far below the row's largest is rounding, not a reason.
_ROUNDING = 1e-12


@runtime_checkable
class Named(Protocol):
    """An `Explanation`, which lies in a higher layer, or shap's."""

    @property
    def values(self) -> np.ndarray: ...

    @property
    def feature_names(self) -> Sequence[Label]: ...


Values: TypeAlias = ArrayLike | Named
Score: TypeAlias = float | np.ndarray  # the mean, or one value per row
Metric: TypeAlias = Callable[..., Any]  # a user's own may return any kind of number


def feature_agreement(a: Values, b: Values, *, k: int | None = None, average: bool = True) -> Score:
    """Share of the top k features that both explanations have.

    Parameters
    ----------
    a, b : array-like or Explanation
        Attributions of shape (rows, features), or one row.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    average : bool, default=True
        False gives one value per row.

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import feature_agreement
    >>> feature_agreement([4, 3, 2, 1], [3, 4, 1, 2], k=2)
    1.0
    """
    return _top_k_agreement(a, b, k, average, same_rank=False, same_sign=False)


def rank_agreement(a: Values, b: Values, *, k: int | None = None, average: bool = True) -> Score:
    """Share of the top k features that both explanations have at the same rank.

    Parameters
    ----------
    a, b, k, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import rank_agreement
    >>> rank_agreement([4, 3, 2, 1], [4, 1, 2, 3], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=True, same_sign=False)


def sign_agreement(a: Values, b: Values, *, k: int | None = None, average: bool = True) -> Score:
    """Share of the top k features that both explanations have with the same sign.

    Parameters
    ----------
    a, b, k, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import sign_agreement
    >>> sign_agreement([4, 3, 2, 1], [3, -4, 1, 2], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=False, same_sign=True)


def signed_rank_agreement(
    a: Values, b: Values, *, k: int | None = None, average: bool = True
) -> Score:
    """Share of the top k features with the same rank and sign in both explanations.

    Parameters
    ----------
    a, b, k, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import signed_rank_agreement
    >>> signed_rank_agreement([4, 3, 2, 1], [4, -3, 1, 2], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=True, same_sign=True)


def first_reason_agreement(a: Values, b: Values, *, average: bool = True) -> Score:
    """Share of rows in which both explanations have the same first reason.

    A row's first reason is the feature with the largest positive value, so explain the outcome
    that the reasons are for. Features that tie for the first place share it. Two explanations
    without a positive value agree that the row has no reason.

    To compare the largest values of either sign, use :func:`signed_rank_agreement` with ``k=1``.

    Parameters
    ----------
    a, b, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement. NaN for an Explanation of slopes, which name none.

    Examples
    --------
    >>> from sklearn_pear.metrics import first_reason_agreement
    >>> first_reason_agreement([[4, 3, 2], [4, 3, 2]], [[2, 1, -9], [-4, 3, 2]])
    0.5
    """
    _warn_if_kinds_differ(a, b, stacklevel=3)
    factor = _nan_for_slopes(a, b)
    a, b = _read_pair(a, b)
    reasons_a = np.where(is_reason(a), a, 0)
    reasons_b = np.where(is_reason(b), b, 0)
    scores = np.asarray(feature_agreement(reasons_a, reasons_b, k=1, average=False))
    scores[~reasons_a.any(axis=1) & ~reasons_b.any(axis=1)] = 1
    return factor * _summarise(scores, a, b, average)


def rank_correlation(a: Values, b: Values, *, average: bool = True) -> Score:
    """Spearman correlation of the magnitudes, with average ranks for ties.

    Two constant rows score 1; one constant row scores 0.

    Parameters
    ----------
    a, b, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From -1 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import rank_correlation
    >>> rank_correlation([3, 2, 1], [3, 1, 2])
    0.5
    """
    a, b = _read_pair(a, b)
    middle = (a.shape[1] + 1) / 2
    ranks_a, ranks_b = (rankdata(np.abs(side), axis=1) - middle for side in (a, b))
    spread_a = (ranks_a**2).sum(axis=1)
    spread_b = (ranks_b**2).sum(axis=1)
    scale = np.sqrt(spread_a * spread_b)
    scores = (ranks_a * ranks_b).sum(axis=1) / np.where(scale > 0, scale, 1)
    scores[(spread_a == 0) & (spread_b == 0)] = 1
    return _summarise(scores, a, b, average)


def pairwise_rank_agreement(a: Values, b: Values, *, average: bool = True) -> Score:
    """Share of feature pairs that both explanations put in the same order (<, = or >).

    Parameters
    ----------
    a, b, average : see :func:`feature_agreement`

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import pairwise_rank_agreement
    >>> pairwise_rank_agreement([4, 3, 2, 1], [4, 1, 2, 3])
    0.5
    """
    a, b = _read_pair(a, b)
    size_a = np.abs(a)
    size_b = np.abs(b)
    n_features = a.shape[1]
    disputed = np.zeros(len(a))
    # One offset at a time, so that memory is linear in the features.
    for offset in range(1, n_features):
        order_a = np.sign(size_a[:, offset:] - size_a[:, :-offset])
        order_b = np.sign(size_b[:, offset:] - size_b[:, :-offset])
        disputed += (order_a != order_b).sum(axis=1)
    n_pairs = max(1, n_features * (n_features - 1) // 2)
    return _summarise((n_pairs - disputed) / n_pairs, a, b, average)


def resolve_k(k: int | None, n_features: int) -> int:
    if k is None:
        return min(5, (n_features + 1) // 2)
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= n_features:
        raise ValueError(
            f"k must be an integer from 1 to the number of features, {n_features}; got {k!r}."
        )
    return int(k)


def is_reason(values: np.ndarray, min_share: float = 0.0) -> np.ndarray:
    """Which contributions are positive, and at least `min_share` of their row's positive sum."""
    is_real = values > _ROUNDING * np.abs(values).max(axis=1, keepdims=True)
    is_large = values >= min_share * values.clip(0).sum(axis=1, keepdims=True)
    return is_real & is_large


def top_k_shares(values: np.ndarray, k: int) -> np.ndarray:
    """How much of each feature lies in its row's top k: 1, 0, or a part for a tie at the edge."""
    start, stop = _positions(values)
    return np.clip((k - start) / (stop - start), 0, 1)


def _positions(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank positions [start, stop) that each feature shares with those tied to it."""
    descending = -np.abs(values)
    return rankdata(descending, "min", axis=1) - 1, rankdata(descending, "max", axis=1)


def _top_k_agreement(
    a: Values, b: Values, k: int | None, average: bool, *, same_rank: bool, same_sign: bool
) -> Score:
    if same_sign:
        _warn_if_kinds_differ(a, b, stacklevel=4)
    a, b = _read_pair(a, b)
    k = resolve_k(k, a.shape[1])
    if same_rank:
        start_a, stop_a = _positions(a)
        start_b, stop_b = _positions(b)
        common = np.minimum(np.minimum(stop_a, stop_b), k) - np.maximum(start_a, start_b)
        shares = np.maximum(common, 0) / np.maximum(stop_a - start_a, stop_b - start_b)
    else:
        shares = np.minimum(top_k_shares(a, k), top_k_shares(b, k))
    if same_sign:
        shares = shares * (np.sign(a) == np.sign(b))
    # Rounding makes shares such as thirds sum to the same value in any column order.
    return _summarise((shares.sum(axis=1) / k).round(13), a, b, average)


def _summarise(scores: np.ndarray, a: np.ndarray, b: np.ndarray, average: bool) -> Score:
    """A row of zeros scores 0, since a dead network must not win a search."""
    scores = np.where(a.any(axis=1) & b.any(axis=1), scores, 0.0)
    return float(scores.mean()) if average else scores


def _read_pair(a: Values, b: Values) -> tuple[np.ndarray, np.ndarray]:
    """Both arguments of a metric as matrices, with their columns in the same order."""
    first = _read("a", a)
    second = _read("b", b)
    if first.shape != second.shape:
        raise ValueError(f"a and b must have one shape; got {first.shape} and {second.shape}.")
    names = _names(a)
    other_names = _names(b)
    if names is not None and other_names is not None and names != other_names:
        if set(names) != set(other_names) or len(set(names)) < len(names):
            raise ValueError(f"a and b must name the same features; got {names} and {other_names}.")
        second = second[:, [other_names.index(name) for name in names]]
    return first, second


def _nan_for_slopes(a: Values, b: Values) -> float:
    """A factor for a metric of reasons. A slope does not say what moved a row, so it names none."""
    return np.nan if "slope" in {str(getattr(side, "kind", "")) for side in (a, b)} else 1.0


def _warn_if_kinds_differ(a: Values, b: Values, stacklevel: int) -> None:
    if {str(getattr(side, "kind", "")) for side in (a, b)} == {"slope", "contribution"}:
        warnings.warn(
            "A sign metric is comparing a slope with a contribution. Their signs differ even for "
            "a linear model; use two explainers of one kind, or a metric without signs.",
            stacklevel=stacklevel,
        )


def _names(side: Values) -> list[Label] | None:
    if isinstance(side, pd.Series):
        return list(side.index)
    names = getattr(side, "feature_names", getattr(side, "columns", None))
    return None if names is None else list(names)


def _read(name: str, side: Values) -> np.ndarray:
    values = np.asarray(side.values if isinstance(side, Named) else side, dtype=np.float64)
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(
            f"{name} must be one row or (rows, features), and not empty; got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity, which cannot be ranked.")
    return np.atleast_2d(values)


def count_reasons(k: int | None, n_columns: int) -> int:
    return min(3, n_columns) if k is None else resolve_k(k, n_columns)


def top_reasons(values: np.ndarray, k: int | None, min_share: float = 0.0) -> np.ndarray:
    """The columns of the k largest positive values of each row, padded with -1."""
    top = np.argsort(-values, axis=1, kind="stable")[:, : count_reasons(k, values.shape[1])]
    counts = np.take_along_axis(is_reason(values, min_share), top, axis=1)
    return np.where(counts, top, -1)


def same_reasons(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.sort(first) == np.sort(second)).all(axis=1)


def reason_agreement(a: Values, b: Values, *, k: int | None = None, average: bool = True) -> Score:
    first, second = _read_pair(a, b)
    is_same = same_reasons(top_reasons(first, k), top_reasons(second, k))
    return _nan_for_slopes(a, b) * _summarise(is_same.astype(np.float64), first, second, average)


# Metrics by name

METRICS: dict[str, Metric] = {
    "feature_agreement": feature_agreement,
    "rank_agreement": rank_agreement,
    "sign_agreement": sign_agreement,
    "signed_rank_agreement": signed_rank_agreement,
    "rank_correlation": rank_correlation,
    "pairwise_rank_agreement": pairwise_rank_agreement,
    "first_reason_agreement": first_reason_agreement,
}
# These compare reasons, which point towards an outcome. The others compare sizes and signs.
REASON_METRICS = ("first_reason_agreement", "reason_agreement")


def builtin_name(metric: str | Metric | None) -> str:
    """The name of one of our metrics, given as a function or by name, and empty for any other."""
    if isinstance(metric, str):
        return metric
    return next((name for name, function in METRICS.items() if function is metric), "")


def takes_k(metric: Metric) -> bool:
    return "k" in signature(metric).parameters


def resolve_metric(metric: str | Metric, k: int | None) -> Metric:
    """The metric as a function of two explanations."""
    if not callable(metric):
        known = {**METRICS, "reason_agreement": reason_agreement}
        check_option("metric", metric, known)
        metric = known[metric]
    if k is None:
        return metric
    check_count("k", k, also=[None])
    if not takes_k(metric):
        name = getattr(metric, "__name__", metric)
        raise ValueError(f"{name} takes no k; got k={k!r}.")
    return partial(metric, k=k)
