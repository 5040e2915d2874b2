"""How a fit reads its training table, and sorts the levels of a long-tailed column into pools.

Levels whose cross-fitted mean targets are alike share a pool. A pool is one more one-hot level, so
the network, the teacher, the explainers and the exported graph need know nothing of it. Pool 0 is
for rare and unseen levels. scikit-learn's TargetEncoder takes neither weights nor groups.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._column_arguments import Columns
from sklearn_pear._tables._containers import check_dense_size, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._rarity import singles_out
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._spreadsheets import check_header, warn_of_lost_header
from sklearn_pear._tables._statistics import level_means, level_sums
from sklearn_pear._typing import Table

_MAX_POOLS = 32  # each is an input of the network
_ROWS_PER_POOL = 100  # on average, so that a pool's effect rests on enough rows
_MIN_POOL_ROWS = 10  # a smaller cluster is chance
_N_FOLDS = 10  # a row's mean then comes from nine tenths of its level's rows
# A level's mean counts this many average rows as well. The best on held-out folds is taken.
_PRIOR_ROWS = (0.1, 0.3, 1, 3, 10, 30, 100)
_MIN_GAIN = 3  # standard errors, by which the means must beat a constant on held-out folds
_CLUSTERED_ROWS = 20_000  # bounds the time of k-means
_MAX_BLANKED_SHARE = 0.05  # of the pooled rows, which lose their level to train pool 0


def learn_table(
    table: Table,
    categorical_features: Columns,
    weights: np.ndarray | None,
    ordered: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> tuple[Schema, np.ndarray]:
    """The schema, and the training rows with cross-fitted pools. `targets` is (rows, outputs)."""
    check_header(table)
    schema = Schema.infer(table, categorical_features, groups, ordered)
    _check_size(schema, table.shape)
    matrix = dense(schema.identify(table))
    warn_of_lost_header(schema, matrix)
    rarely_missing = [
        j for j, column in enumerate(matrix.T) if singles_out(np.isnan(column), groups)
    ]
    rng = np.random.default_rng(seed)
    pools = {}
    centres = {}
    for j in schema.finders:
        first = len(schema.categories[j] or ())
        column = matrix[:, j].copy()
        is_known = column >= 0
        is_rare = column == UNSEEN
        matrix[is_known, j] = schema.level_codes(j)[column[is_known].astype(np.intp)]
        if j in schema.rare:
            matrix[is_rare, j] = first
        if schema.rare.get(j):
            means = _LevelMeans(column - first, len(schema.rare[j]), targets, weights, groups, rng)
            # With fewer than two centres, pool 0 serves all the levels as well.
            if means.beat_a_constant and len(found := _centres(means, rng)) > 1:
                centres[j] = found.tolist()
                pools[j] = (1 + pairwise_distances_argmin(means.by_level, found)).tolist()
                of_row = means.pool_rows(found)
                _fill_first_pool(of_row, int(is_rare.sum()), rng)
                matrix[column >= first, j] = first + of_row
    schema = replace(schema, pools=pools, centres=centres, rarely_missing=rarely_missing)
    _recode_rare_rows(schema, matrix)
    _check_size(schema, table.shape)
    return schema, matrix


def read_again(
    inputs: Inputs,
    table: Table,
    weights: np.ndarray | None,
    targets: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
) -> np.ndarray:
    """The training rows of a warm start or a later chunk.

    Any row may have helped to make the pools, so each gets its pool from the other rows here.
    """
    schema = inputs.schema
    matrix = dense(inputs.read(table))
    identified = schema.identify(table) if schema.centres else matrix
    rng = np.random.default_rng(seed)
    for j, centres in schema.centres.items():
        first = len(schema.categories[j] or ())
        levels = identified[:, j] - first
        if (levels >= 0).any():
            means = _LevelMeans(levels, len(schema.rare[j]), targets, weights, groups, rng)
            matrix[levels >= 0, j] = first + means.pool_rows(np.array(centres))
    _recode_rare_rows(schema, matrix)
    return matrix


def _recode_rare_rows(schema: Schema, matrix: np.ndarray) -> None:
    """Give the few rows whose level has no code the codes of other rows, in place.

    `predict` reads such a level as the column's average. If training did so too, the network could
    recognise these rows by it, and would give their targets to every unseen level.
    """
    for j in np.flatnonzero(schema.n_levels).tolist():
        column = matrix[:, j]
        is_rare = (column == UNSEEN) | (np.isnan(column) & (j in schema.rarely_missing))
        others = column[column >= 0].astype(np.intp)
        if is_rare.any() and len(others):
            # Evenly spaced among the other rows, from the commonest level, where they weigh least.
            others = others[np.lexsort([others, -np.bincount(others)[others]])]
            column[is_rare] = others[np.arange(is_rare.sum()) * len(others) // is_rare.sum()]


def _check_size(schema: Schema, shape: tuple[int, int]) -> None:
    n_rows, n_columns = shape
    n_inputs = int(np.maximum(schema.n_levels, 1).sum())
    if n_inputs > 2 * n_columns:
        check_dense_size((n_rows, n_inputs), "inputs after one-hot encoding")


class _LevelMeans:
    """Cross-fitted target encoding, from the rows with a pooled level: `levels` of 0 or more."""

    def __init__(
        self,
        levels: np.ndarray,
        n_levels: int,
        targets: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        rows = np.flatnonzero(levels >= 0)
        levels = levels[rows].astype(np.intp)
        weights = None if weights is None else weights[rows]
        self._weights = np.ones(len(levels)) if weights is None else weights / weights.mean()
        scores = np.column_stack([_normal_scores(output) for output in targets[rows].T])
        self._centred = scores - np.average(scores, axis=0, weights=weights)
        totals = level_sums(levels, n_levels, self._centred, self._weights)
        units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
        folds = rng.permutation(units.max() + 1)[units] % _N_FOLDS
        distinct, cells = np.unique(levels * _N_FOLDS + folds, return_inverse=True)
        by_fold = level_sums(cells, len(distinct), self._centred, self._weights)
        self._others = totals[levels] - by_fold[cells]
        self._is_alone = np.bincount(distinct // _N_FOLDS, minlength=n_levels)[levels] == 1
        prior = max(_PRIOR_ROWS, key=lambda each: self._gains(each).mean())
        gains = self._gains(prior)
        self.beat_a_constant = gains.mean() > _MIN_GAIN * gains.std() / np.sqrt(len(gains))
        self.by_level = level_means(totals, prior)  # from all rows, for new rows
        # From the other folds, so that no training row sees its own target.
        self.by_row = level_means(self._others, prior)

    def pool_rows(self, centres: np.ndarray) -> np.ndarray:
        """The nearest pool, or pool 0 for a row whose level is in no other fold."""
        return np.where(self._is_alone, 0, 1 + pairwise_distances_argmin(self.by_row, centres))

    def _gains(self, prior: float) -> np.ndarray:
        """By how much each row's held-out mean lowers its squared error."""
        means = level_means(self._others, prior)
        return self._weights * (means * (2 * self._centred - means)).sum(axis=1)


def _normal_scores(target: np.ndarray) -> np.ndarray:
    """Ranks on a normal scale, so that a few huge values cannot drown what the levels say."""
    if np.isin(target, [target.min(), target.max()]).all():
        return target
    return ndtri((rankdata(target) - 0.5) / len(target))


def _centres(means: _LevelMeans, rng: np.random.Generator) -> np.ndarray:
    """The rising k-means centres of the rows' means, without those that are nearly unused."""
    by_row = means.by_row
    sample = by_row[rng.permutation(len(by_row))[:_CLUSTERED_ROWS]]
    # Rounded, or points that differ only by rounding would count as distinct.
    points, counts = np.unique(sample.round(4), axis=0, return_counts=True)
    n_pools = min(_MAX_POOLS, len(by_row) // _ROWS_PER_POOL + 1, len(points))
    clusters = KMeans(n_pools, n_init=1, random_state=int(rng.integers(2**31)))
    centres = clusters.fit(points, sample_weight=counts).cluster_centers_.round(6)
    centres = centres[np.argsort(centres[:, 0])]
    n_rows = np.bincount(pairwise_distances_argmin(by_row, centres), minlength=n_pools)
    n_levels = np.bincount(pairwise_distances_argmin(means.by_level, centres), minlength=n_pools)
    return centres[(n_rows >= _MIN_POOL_ROWS) & (n_levels > 0)]


def _fill_first_pool(of_row: np.ndarray, n_rare_rows: int, rng: np.random.Generator) -> None:
    """Where too few rows are rare, move some into pool 0, so that it is always trained."""
    wanted = min(_ROWS_PER_POOL, int(_MAX_BLANKED_SHARE * len(of_row)))
    lacking = wanted - n_rare_rows - np.count_nonzero(of_row == 0)
    if lacking > 0:
        of_row[rng.choice(np.flatnonzero(of_row), lacking, replace=False)] = 0
