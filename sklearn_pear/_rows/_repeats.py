"""Finds rows that are one record several times over, as after a join or oversampling.

Copies on both sides of a split make a model that memorises them look good, and they would count as
several people where a rare value must be hidden.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from sklearn_pear._tables._containers import as_table, column_of, count_rows, take_rows

# With fewer distinct rows than this, a table is a list of kinds, and not of people.
FEW_DISTINCT_ROWS = 20
# Equal rows are different people if independent columns would give a row this many equals.
CHANCE_MATCHES = 0.05
# A row that occurs more often than this, and than all other repeated rows together, is a default
# that many people share, such as the zeros of customers who never bought.
COMMON_ROW = 20
# Two cells are alike if their ranks differ by less than this fraction of the rows.
ALIKE_RANKS = 0.05
ALIKE_FRACTION = 0.65  # of a row's information, which another row must match to be a near copy
# A smooth model cannot memorise more clusters than this, so they need not be found.
MOST_CLUSTERS = 400
# So many rows are compared with a sample first, so that an ordinary table costs next to nothing.
N_PROBES = 21
SAMPLE_ROWS = 2000


def repeated_rows(X: Any, y: Any, groups: Any = None) -> np.ndarray | None:
    """Number the records from 0, so that the copies of a row share a label. None without copies.

    Copies are equal in every column, in y and in their group. In a table of few distinct values,
    equal rows are different people, and each keeps a label of its own.
    """
    n_rows = count_rows(X)
    others = pd.DataFrame(np.asarray(y).reshape(n_rows, -1)).assign(group=groups)
    keys = np.zeros(n_rows, dtype=np.uint64)
    try:
        table = as_table(X)
        for hashes in _cell_hashes(others, table):
            keys += hashes
            if len(pd.unique(keys)) == n_rows:
                return None
    except (TypeError, ValueError):
        # Texts for a user's pipeline are no table, and cells such as lists cannot be hashed.
        return None
    _, first, labels, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    is_copied = _are_copied(take_rows(table, first), sizes)
    if len(sizes) < FEW_DISTINCT_ROWS or not is_copied.any():
        return None
    return pd.factorize(np.where(is_copied[labels], first[labels], np.arange(n_rows)))[0]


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


def _cell_hashes(*tables: Any) -> Iterator[np.ndarray]:
    """A hash of each cell, column by column. Their sum is a hash of the row."""
    columns = (column_of(table, j) for table in tables for j in range(table.shape[1]))
    for position, column in enumerate(columns):
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        yield pd.util.hash_array(codes + position * len(codes))


def _are_copied(distinct: Any, sizes: np.ndarray) -> np.ndarray:
    """Which of the distinct rows, that occur `sizes` times each, are not repeated by chance.

    Chance gives far more rows that differ in one column than rows that are equal. So where most
    repeated rows have such a neighbour, those that have one are taken for different people.
    """
    keys = sum(_cell_hashes(distinct))
    has_neighbour = np.zeros(len(sizes), dtype=bool)
    chance_matches = np.full(len(sizes), float(len(sizes)))
    for hashes in _cell_hashes(distinct):
        has_neighbour |= _count_equal(keys - hashes) > 1
        chance_matches *= _count_equal(hashes) / len(sizes)
    is_repeated = sizes > 1
    is_by_chance = has_neighbour | (chance_matches > CHANCE_MATCHES)
    is_by_chance &= is_by_chance[is_repeated].mean() > 0.5
    is_default = sizes > max(COMMON_ROW, sizes[is_repeated].sum() / 2)
    return is_repeated & ~is_by_chance & ~is_default


def _count_equal(keys: np.ndarray) -> np.ndarray:
    codes, _ = pd.factorize(keys)
    return np.bincount(codes)[codes]
