"""How many observations the rows of a table are. A record is a distinct row, with its target.

Equal rows are different observations, unless the table shows that they are copies of one, as after
a join or oversampling. Copies on both sides of a split make a model that memorises them look good,
and they would count as several people where a rare value must be hidden.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control, poisson, rankdata

from sklearn_pear._tables._containers import as_table, column_of, count_rows
from sklearn_pear._typing import TableLike

FALSE_DISCOVERIES = 0.05  # of the records that seem to be repeated beyond chance
# Different people differ in one cell, or in their target, about as often as they are equal. Strong
# dependence makes that rarer, so this fraction of the expected cases shows that rows are people.
LEAST_VARIETY = 0.15
# A record that is far more frequent than any join or sampler would make it is a kind of row, such
# as an item of a price list or a customer who never bought. So are all, if most are this frequent.
KIND_ROWS = 20
KIND_FRACTION = 0.25  # of the number of records
# Two cells are alike if their ranks differ by less than this fraction of the rows.
ALIKE_RANKS = 0.05
ALIKE_FRACTION = 0.65  # of a row's information, which another row must match to be a near copy
# A smooth model cannot memorise more clusters than this, so they need not be found.
MOST_CLUSTERS = 400
# So many rows are compared with a sample first, so that an ordinary table costs next to nothing.
N_PROBES = 21
SAMPLE_ROWS = 2000


def repeated_rows(X: TableLike, y: ArrayLike, groups: ArrayLike | None = None) -> np.ndarray | None:
    """Number the observations from 0, so that the copies of a row share a label.

    None without copies. Copies are equal in every column, in y and in their group.
    """
    codes = _codes(X, y, groups, until_distinct=True)
    if codes is None:
        return None
    records = pd.factorize(_row_hashes(codes))[0]
    _, first, sizes = np.unique(records, return_index=True, return_counts=True)
    is_copied = _are_copied([column[first] for column in codes], sizes)
    if not is_copied.any():
        return None
    return pd.factorize(np.where(is_copied[records], first[records], np.arange(len(records))))[0]


def are_counts(X: TableLike, y: ArrayLike, groups: ArrayLike | None, weights: np.ndarray) -> bool:
    """Whether this is a frequency table, in which each weight is a number of observations.

    Such a table lists the same X with several targets, and yet no record twice. Among rows that
    are single observations, some of those would have had the same target too.
    """
    codes = None if (weights % 1).any() else _codes(X, y, groups, until_distinct=False)
    if codes is None:
        return False
    target, *columns = _hashes(codes)
    keys = np.sum(columns, axis=0)
    if _sum_by_key(keys + target).max() > 1:
        return False
    expected_repeats = (_sum_by_key(keys) - 1) * (_sum_by_key(target) - 1) / len(keys)
    return bool(np.average(expected_repeats, weights=weights) > LEAST_VARIETY)


def cluster_near_copies(matrix: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Label the clusters of rows that are alike in nearly all columns, as one patient's visits are.

    None unless a sample suggests that there are a few hundred clusters at most. This is leader
    clustering: the first row without a cluster starts one, and its near copies join it.
    """
    sample = _ranks(matrix[rng.permutation(len(matrix))[:SAMPLE_ROWS]])
    n_sampled = sample.shape[1]
    sizes = [_near_copies(sample, row).sum() for row in range(min(N_PROBES, n_sampled))]
    n_clusters = n_sampled * np.mean(1 / np.maximum(sizes, 1))
    if n_clusters > min(MOST_CLUSTERS, n_sampled / 1.5):
        return None
    ranks = _ranks(matrix)
    labels = np.arange(len(matrix))
    is_free = np.ones(len(matrix), dtype=bool)
    for _ in range(2 * MOST_CLUSTERS):
        leader = int(is_free.argmax())
        members = is_free & _near_copies(ranks, leader)
        labels[members] = leader
        is_free[members] = is_free[leader] = False
        if not is_free.any():
            break
    return pd.factorize(labels)[0]


def _ranks(matrix: np.ndarray) -> np.ndarray:
    """(columns, rows), from 0 to 1. Missing values rank last."""
    ranks = rankdata(np.where(np.isnan(matrix), np.inf, matrix).T, axis=1)
    return (ranks / len(matrix)).astype(np.float32, order="C")


def _near_copies(ranks: np.ndarray, row: int) -> np.ndarray:
    """Which rows match most of this row's information, and more than one row would by chance.

    A cell carries the information -log(q), where q is the fraction of rows that are alike in it.
    """
    is_alike = np.abs(ranks - ranks[:, [row]]) < ALIKE_RANKS
    information = -np.log(is_alike.mean(axis=1))
    by_chance = np.log(ranks.shape[1]) + 1
    return information @ is_alike > max(ALIKE_FRACTION * information.sum(), by_chance)


def _codes(
    X: TableLike, y: ArrayLike, groups: ArrayLike | None, until_distinct: bool
) -> list[np.ndarray] | None:
    """The cells of the target, the group and each column, with equal ones numbered alike.

    None if X is no table. With `until_distinct`, also as soon as no two rows can be equal.
    """
    n_rows = count_rows(X)
    outputs = pd.DataFrame(np.asarray(y).reshape(n_rows, -1))
    try:
        table = as_table(X)
        target = outputs.groupby(list(outputs), sort=False, dropna=False).ngroup().to_numpy()
        codes = [target] if groups is None else [target, pd.factorize(np.asarray(groups))[0]]
        keys = _row_hashes(codes)
        for j in range(table.shape[1]):
            codes.append(pd.factorize(column_of(table, j), use_na_sentinel=False)[0])
            keys += _hash(codes[-1], len(codes) - 1)
            if until_distinct and len(pd.unique(keys)) == n_rows:
                return None
    except (TypeError, ValueError):
        # Texts for a user's pipeline are no table, and cells such as lists cannot be hashed.
        return None
    return codes


def _hash(codes: np.ndarray, position: int) -> np.ndarray:
    return pd.util.hash_array(codes.astype(np.int64) + (position << 32))


def _hashes(codes: list[np.ndarray]) -> Iterator[np.ndarray]:
    """A hash of each cell, column by column."""
    return (_hash(column, position) for position, column in enumerate(codes))


def _row_hashes(codes: list[np.ndarray]) -> np.ndarray:
    """The sum of a row's `_hashes`, so that a cell can be taken out of it again."""
    return np.asarray(sum(_hashes(codes)))


def _are_copied(codes: list[np.ndarray], sizes: np.ndarray) -> np.ndarray:
    """Which records, with these `_codes` and numbers of rows, are one observation each.

    A record is suspect if independent columns would not repeat it so often. Columns that depend on
    each other would, but they also leave neighbours: records that differ from it in one cell. Where
    the suspects have such variety in a column, those that show it are cleared. Variety in the
    target clears them all, so that no row is treated differently because of its label.
    """
    n_rows = sizes.sum()
    shares = [_sum_by_key(column, sizes) / n_rows for column in codes]
    by_chance = n_rows * np.prod(shares[1:], axis=0)
    p_values = false_discovery_control(poisson.sf(sizes - 2, by_chance))
    is_kind = (np.median(sizes) > KIND_ROWS) | (sizes > KIND_FRACTION * len(sizes))
    is_suspect = (p_values < FALSE_DISCOVERIES) & ~is_kind
    keys = _row_hashes(codes)
    for position, (hashes, share) in enumerate(zip(_hashes(codes), shares, strict=True)):
        neighbours = _sum_by_key(keys - hashes, sizes) - sizes
        # Different people would have this many neighbours for each equal row.
        odds = (1 - share) / share
        beyond_chance = (neighbours - odds * by_chance * shares[0])[is_suspect].sum()
        if beyond_chance > LEAST_VARIETY * (odds * (sizes - 1))[is_suspect].sum() > 0:
            is_suspect &= (neighbours == 0) & (position > 0)
    return is_suspect


def _sum_by_key(keys: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """For each entry, the total of the `values` of those with its key, or else their number."""
    codes, _ = pd.factorize(keys)
    return np.bincount(codes, values)[codes]
