"""Deals rows into folds. The rows of a group stay together, and no fold takes a whole class."""

import numpy as np

NO_FOLD = -1  # such a row is always trained on
# A larger group would leave its fold too little to learn from, and would decide all by itself.
LARGE_SHARE = 1 / 3
# Where the other groups hold less than this share of the rows, only a huge one is spared.
LEAST_HELD_SHARE = 0.2
HUGE_SHARE = 2 / 3
# A row that carries this share of all the weight is too precious to hold out.
PRECIOUS_SHARE = 0.05


def deal(
    strata: np.ndarray, groups: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """The fold that holds each row out. With few groups, the last folds stay empty."""
    if groups is None:
        fold = _deal_in_order(np.lexsort((rng.random(len(strata)), strata)), n_folds)
        fold[np.bincount(strata)[strata] == 1] = NO_FOLD
        return fold
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rarest = _rarest_stratum(strata, groups)
    dealt = np.flatnonzero(~_too_large(sizes))
    order = np.lexsort((rng.random(len(dealt)), sizes[dealt], rarest[dealt]))
    by_group = np.full(len(sizes), NO_FOLD)
    by_group[dealt] = _deal_in_order(order, n_folds)
    by_group[groups[_is_in_one_fold(strata, by_group[groups])]] = NO_FOLD
    return by_group[groups]


def hold_out_rows(
    strata: np.ndarray, weights: np.ndarray | None, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Each class gives its share, rounded down, so a rare class keeps all of its rows."""
    order = rng.permutation(len(strata))
    if weights is not None:
        is_usable = (weights > 0) & (weights < PRECIOUS_SHARE * weights.sum())
        order = order[is_usable[order]]
    held_out = np.zeros(len(strata), dtype=bool)
    for stratum, count in enumerate(np.bincount(strata[order])):
        members = order[strata[order] == stratum]
        held_out[members[: int(share * count)]] = True
    return held_out


def hold_out_groups(
    strata: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None,
    share: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The whole groups of the fold that comes nearest to this `share` of the weight, if any."""
    if weights is None:
        weights = np.ones(len(groups))
    fold = deal(strata, groups, round(1 / share), rng)
    is_dealt = fold != NO_FOLD
    shares = np.bincount(fold[is_dealt], weights[is_dealt]) / weights.sum()
    candidates = np.flatnonzero((shares > 0) & (shares < 1))
    if share * len(groups) < 1 or not len(candidates):
        return np.zeros(len(groups), dtype=bool)
    return fold == candidates[np.abs(shares[candidates] - share).argmin()]


def count_units(groups: np.ndarray | None, chosen: np.ndarray) -> int:
    """The groups among the `chosen` rows, or else those rows."""
    return int(chosen.sum()) if groups is None else len(np.unique(groups[chosen]))


def _deal_in_order(order: np.ndarray, n_folds: int) -> np.ndarray:
    fold = np.empty(len(order), dtype=int)
    fold[order] = np.arange(len(order)) % n_folds
    return fold


def _too_large(sizes: np.ndarray) -> np.ndarray:
    shares = sizes / sizes.sum()
    is_large = shares > LARGE_SHARE
    if shares[~is_large].sum() >= LEAST_HELD_SHARE:
        return is_large
    return shares > HUGE_SHARE


def _rarest_stratum(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, as a rank from the rarest. That stratum most needs spreading."""
    ranks = np.bincount(strata).argsort().argsort()
    rarest = np.full(groups.max() + 1, len(ranks))
    np.minimum.at(rarest, groups, ranks[strata])
    return rarest


def _is_in_one_fold(strata: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Whether all of a row's stratum has the same fold."""
    pairs = np.unique(np.column_stack([strata, fold]), axis=0)
    return np.bincount(pairs[:, 0])[strata] == 1
