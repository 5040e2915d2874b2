"""Sorts the lesser levels of a long-tailed column into pools, by their cross-fitted mean target.

A pool is one more one-hot level, so the network, the teacher, the explainers and the exported
graph need know nothing of it. scikit-learn's TargetEncoder takes neither weights nor groups.
Pool 0 is for what nothing is known about: rare levels, and those that training did not see.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

MAX_POOLS = 32
ROWS_PER_POOL = 100  # on average
MIN_POOL_ROWS = 10
N_FOLDS = 10
# A level's mean counts this many average rows as well. The best on held-out folds is taken.
PRIOR_ROWS = (0.1, 0.3, 1, 3, 10, 30, 100)
MIN_GAIN = 3  # standard errors, by which the means must beat a constant on held-out folds
CLUSTERED_ROWS = 20_000
MAX_BLANKED_SHARE = 0.05


@dataclass(frozen=True)
class Pools:
    centres: np.ndarray  # (pools, outputs), from pool 1 on
    of_level: np.ndarray  # from all rows, for new rows
    of_row: np.ndarray  # from the other folds, so that no training row sees its own target


class LevelMeans:
    """Shrunk means of the targets, from the rows that hold a pooled level."""

    def __init__(
        self,
        levels: np.ndarray,
        n_levels: int,
        targets: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        self._weights = np.ones(len(levels)) if weights is None else weights / weights.mean()
        scores = np.column_stack([_without_skew(output) for output in targets.T])
        self._centred = scores - np.average(scores, axis=0, weights=weights)
        # The last column sums the weights.
        weighted = np.column_stack([self._centred * self._weights[:, None], self._weights])
        self._totals = _sum_by(levels, n_levels, weighted)
        folds = _draw_folds(len(levels), groups, rng)
        distinct, cells = np.unique(levels * N_FOLDS + folds, return_inverse=True)
        self._others = self._totals[levels] - _sum_by(cells, len(distinct), weighted)[cells]
        self._is_alone = np.bincount(distinct // N_FOLDS, minlength=n_levels)[levels] == 1
        prior = max(PRIOR_ROWS, key=lambda each: self._gains(each).mean())
        gains = self._gains(prior)
        self.beat_a_constant = gains.mean() > MIN_GAIN * gains.std() / np.sqrt(len(gains))
        self.by_level = _shrunk(self._totals, prior)
        self.by_row = _shrunk(self._others, prior)  # from the other folds

    def pool_rows(self, centres: np.ndarray) -> np.ndarray:
        """The nearest pool, or pool 0 for a row whose level is in no other fold."""
        return np.where(self._is_alone, 0, 1 + pairwise_distances_argmin(self.by_row, centres))

    def _gains(self, prior: float) -> np.ndarray:
        """By how much each row's held-out mean lowers its squared error."""
        means = _shrunk(self._others, prior)
        return self._weights * (means * (2 * self._centred - means)).sum(axis=1)


def find_pools(means: LevelMeans, n_rare_rows: int, rng: np.random.Generator) -> Pools | None:
    """None if one pool serves as well as several."""
    if not means.beat_a_constant:
        return None
    centres = _centres(means, rng)
    if len(centres) < 2:
        return None
    of_row = means.pool_rows(centres)
    _fill_first_pool(of_row, n_rare_rows, rng)
    return Pools(centres, 1 + pairwise_distances_argmin(means.by_level, centres), of_row)


def _without_skew(target: np.ndarray) -> np.ndarray:
    """Normal scores, so that a few huge values cannot drown what the levels say."""
    if np.isin(target, [target.min(), target.max()]).all():
        return target
    return ndtri((rankdata(target) - 0.5) / len(target))


def _shrunk(sums: np.ndarray, prior: float) -> np.ndarray:
    return sums[:, :-1] / (sums[:, -1:] + prior)


def _sum_by(index: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
    rows = np.arange(len(index))
    return sparse.csr_array((np.ones(len(index)), (index, rows)), (size, len(index))) @ values


def _draw_folds(n_rows: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    if groups is None:
        return rng.permutation(n_rows) % N_FOLDS
    distinct, group = np.unique(groups, return_inverse=True)
    return rng.permutation(len(distinct))[group] % N_FOLDS


def _centres(means: LevelMeans, rng: np.random.Generator) -> np.ndarray:
    """Each that is nearest to enough rows and to a level, from the lowest."""
    by_row = means.by_row
    sample = by_row[rng.permutation(len(by_row))[:CLUSTERED_ROWS]]
    # Rounded, or points that differ only by rounding would count as distinct.
    points, counts = np.unique(sample.round(4), axis=0, return_counts=True)
    n_pools = min(MAX_POOLS, len(by_row) // ROWS_PER_POOL + 1, len(points))
    clusters = KMeans(n_pools, n_init=1, random_state=int(rng.integers(2**31)))
    centres = clusters.fit(points, sample_weight=counts).cluster_centers_.round(6)
    centres = centres[np.argsort(centres[:, 0])]
    n_rows = np.bincount(pairwise_distances_argmin(by_row, centres), minlength=n_pools)
    n_levels = np.bincount(pairwise_distances_argmin(means.by_level, centres), minlength=n_pools)
    return centres[(n_rows >= MIN_POOL_ROWS) & (n_levels > 0)]


def _fill_first_pool(of_row: np.ndarray, n_rare_rows: int, rng: np.random.Generator) -> None:
    """Some rows pass for unseen where too few are rare, so that pool 0 is always trained."""
    wanted = min(ROWS_PER_POOL, int(MAX_BLANKED_SHARE * len(of_row)))
    lacking = wanted - n_rare_rows - np.count_nonzero(of_row == 0)
    if lacking > 0:
        of_row[rng.choice(np.flatnonzero(of_row), lacking, replace=False)] = 0
