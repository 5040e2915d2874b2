"""The one way in which this package splits rows for itself. A user's `cv` is scikit-learn's.

The rows of a group stay together, and no fold takes a whole class. StratifiedGroupKFold does not
promise the second, refuses rare classes, and is slow on many groups.
"""

import numpy as np

NO_FOLD = -1  # such a row is always trained on
# A group with more than this fraction of the rows is never held out. It would leave its fold too
# little to learn from, and would decide all by itself.
LARGE_GROUP = 1 / 3
# Where that would leave less than LEAST_DEALT of the rows to hold out, the limit is HUGE_GROUP.
LEAST_DEALT = 0.2
HUGE_GROUP = 2 / 3


def deal(
    strata: np.ndarray, groups: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """The fold that holds each row out. With few groups, the last folds stay empty.

    The rows or groups are shuffled, sorted by stratum, and then given to the folds in turn.
    """
    if groups is None:
        fold = _deal_in_order(np.lexsort((rng.random(len(strata)), strata)), n_folds)
        fold[np.bincount(strata)[strata] == 1] = NO_FOLD
        return fold
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rarest = rarest_stratum(strata, groups)
    dealt = np.flatnonzero(~_too_large(sizes))
    order = np.lexsort((rng.random(len(dealt)), sizes[dealt], rarest[dealt]))
    by_group = np.full(len(sizes), NO_FOLD)
    by_group[dealt] = _deal_in_order(order, n_folds)
    by_group[groups[_is_in_one_fold(strata, by_group[groups])]] = NO_FOLD
    return by_group[groups]


def hold_out(
    strata: np.ndarray,
    groups: np.ndarray | None,
    weights: np.ndarray | None,
    fraction: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The mask of the fold that comes nearest to this `fraction` of the weight. It may be empty."""
    if weights is None:
        weights = np.ones(len(strata))
    fold = deal(strata, groups, round(1 / fraction), rng)
    is_dealt = fold != NO_FOLD
    fractions = np.bincount(fold[is_dealt], weights[is_dealt]) / weights.sum()
    candidates = np.flatnonzero((fractions > 0) & (fractions < 1))
    if not len(candidates):
        return np.zeros(len(strata), dtype=bool)
    return fold == candidates[np.abs(fractions[candidates] - fraction).argmin()]


def count_units(groups: np.ndarray | None, chosen: np.ndarray) -> int:
    """The groups among the `chosen` rows, or else those rows."""
    return int(chosen.sum()) if groups is None else len(np.unique(groups[chosen]))


def _deal_in_order(order: np.ndarray, n_folds: int) -> np.ndarray:
    fold = np.empty(len(order), dtype=int)
    fold[order] = np.arange(len(order)) % n_folds
    return fold


def _too_large(sizes: np.ndarray) -> np.ndarray:
    fractions = sizes / sizes.sum()
    is_large = fractions > LARGE_GROUP
    if fractions[~is_large].sum() >= LEAST_DEALT:
        return is_large
    return fractions > HUGE_GROUP


def rarest_stratum(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's rarest stratum, which most needs spreading, as a rank from the rarest of all."""
    ranks = np.bincount(strata).argsort().argsort()
    rarest = np.full(groups.max() + 1, len(ranks))
    np.minimum.at(rarest, groups, ranks[strata])
    return rarest


def _is_in_one_fold(strata: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Whether all of a row's stratum has the same fold."""
    pairs = np.unique(np.column_stack([strata, fold]), axis=0)
    return np.bincount(pairs[:, 0])[strata] == 1
