"""The agreement metrics."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_pear.metrics._inputs import read_pair, warn_if_kinds_differ


def feature_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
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


def rank_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
    """Share of the top k features that both explanations have at the same rank.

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
    >>> from sklearn_pear.metrics import rank_agreement
    >>> rank_agreement([4, 3, 2, 1], [4, 1, 2, 3], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=True, same_sign=False)


def sign_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
    """Share of the top k features that both explanations have with the same sign.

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
    >>> from sklearn_pear.metrics import sign_agreement
    >>> sign_agreement([4, 3, 2, 1], [3, -4, 1, 2], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=False, same_sign=True)


def signed_rank_agreement(a: Any, b: Any, *, k: int | None = None, average: bool = True) -> Any:
    """Share of the top k features with the same rank and sign in both explanations.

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
    >>> from sklearn_pear.metrics import signed_rank_agreement
    >>> signed_rank_agreement([4, 3, 2, 1], [4, -3, 1, 2], k=2)
    0.5
    """
    return _top_k_agreement(a, b, k, average, same_rank=True, same_sign=True)


def first_reason_agreement(a: Any, b: Any, *, average: bool = True) -> Any:
    """Share of rows whose largest value is that of the same feature, with the same sign.

    The largest value may push either way. To compare first reasons, which push towards an outcome,
    use ``make_agreement_scorer("reason_agreement", k=1)``.

    It equals :func:`signed_rank_agreement` with ``k=1``, so features that tie for the first place
    share it.

    Parameters
    ----------
    a, b : array-like or Explanation
        Attributions of shape (rows, features), or one row.
    average : bool, default=True
        False gives one value per row.

    Returns
    -------
    float or ndarray of shape (rows,)
        From 0 to 1; higher is more agreement.

    Examples
    --------
    >>> from sklearn_pear.metrics import first_reason_agreement
    >>> first_reason_agreement([[4, 3, 2], [4, 3, 2]], [[9, 1, 2], [-4, 3, 2]])
    0.5
    """
    return _top_k_agreement(a, b, 1, average, same_rank=True, same_sign=True)


def rank_correlation(a: Any, b: Any, *, average: bool = True) -> Any:
    """Spearman correlation of the magnitudes, with average ranks for ties.

    Two constant rows score 1; one constant row scores 0.

    Parameters
    ----------
    a, b : array-like or Explanation
        Attributions of shape (rows, features), or one row.
    average : bool, default=True
        False gives one value per row.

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
    a, b = read_pair(a, b)
    middle = (a.shape[1] + 1) / 2
    ranks_a, ranks_b = (rankdata(np.abs(side), axis=1) - middle for side in (a, b))
    spread_a = (ranks_a**2).sum(axis=1)
    spread_b = (ranks_b**2).sum(axis=1)
    scale = np.sqrt(spread_a * spread_b)
    scores = (ranks_a * ranks_b).sum(axis=1) / np.where(scale > 0, scale, 1)
    scores[(spread_a == 0) & (spread_b == 0)] = 1
    return _finish(scores, a, b, average)


def pairwise_rank_agreement(a: Any, b: Any, *, average: bool = True) -> Any:
    """Share of feature pairs that both explanations put in the same order (<, = or >).

    Parameters
    ----------
    a, b : array-like or Explanation
        Attributions of shape (rows, features), or one row.
    average : bool, default=True
        False gives one value per row.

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
    a, b = read_pair(a, b)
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
    return _finish((n_pairs - disputed) / n_pairs, a, b, average)


def resolve_k(k: Any, n_features: int) -> int:
    if k is None:
        return min(5, (n_features + 1) // 2)
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= n_features:
        raise ValueError(
            f"k must be an integer from 1 to the number of features, {n_features}; got {k!r}."
        )
    return int(k)


def top_k_shares(values: np.ndarray, k: int) -> np.ndarray:
    """How much of each feature lies in its row's top k: 1, 0, or a part for a tie at the edge."""
    start, stop = _positions(values)
    return np.clip((k - start) / (stop - start), 0, 1)


def _positions(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rank positions [start, stop) that each feature shares with those tied to it."""
    descending = -np.abs(values)
    return rankdata(descending, "min", axis=1) - 1, rankdata(descending, "max", axis=1)


def _top_k_agreement(
    a: Any, b: Any, k: int | None, average: bool, *, same_rank: bool, same_sign: bool
) -> Any:
    if same_sign:
        warn_if_kinds_differ(a, b)
    a, b = read_pair(a, b)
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
    return _finish((shares.sum(axis=1) / k).round(13), a, b, average)


def _finish(scores: np.ndarray, a: np.ndarray, b: np.ndarray, average: bool) -> Any:
    # A dead network explains nothing, and must not win a search.
    scores = np.where(a.any(axis=1) & b.any(axis=1), scores, 0.0)
    return float(scores.mean()) if average else scores
