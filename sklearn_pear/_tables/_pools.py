"""Sorts the rare levels of a column into pools, by their cross-fitted mean target.

A pool is one more one-hot level, so the network, the teacher, the explainers and the exported
graph need know nothing of it. scikit-learn's TargetEncoder takes neither weights nor groups.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

MIN_RARE_LEVELS = 50  # fewer stay in one pool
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
    """Pool 0 has the average target, and takes the levels that training did not see."""

    of_level: np.ndarray  # from all rows, for new rows
    of_row: np.ndarray  # from the other folds, so that no training row sees its own target


def find_pools(
    levels: np.ndarray,
    n_levels: int,
    targets: np.ndarray,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
    seed: int,
) -> Pools | None:
    """From the rows that hold a rare level. None if one pool serves as well as several."""
    n_pools = min(MAX_POOLS, len(levels) // ROWS_PER_POOL + 1)
    if n_levels < MIN_RARE_LEVELS or n_pools < 3:
        return None
    rng = np.random.default_rng(seed)
    weights = np.ones(len(levels)) if weights is None else weights / weights.mean()
    centred = targets - np.average(targets, axis=0, weights=weights)
    means = _LevelMeans(levels, n_levels, centred, weights, _draw_folds(len(levels), groups, rng))
    prior = max(PRIOR_ROWS, key=lambda each: means.gains(each).mean())
    gains = means.gains(prior)
    if not gains.mean() > MIN_GAIN * gains.std() / np.sqrt(len(gains)):
        return None
    by_row = means.held_out(prior)
    by_level = means.overall(prior)
    centres = _centres(by_row, by_level, n_pools, rng)
    of_row = pairwise_distances_argmin(by_row, centres)
    _fill_first_pool(of_row, rng)
    return Pools(pairwise_distances_argmin(by_level, centres), of_row)


class _LevelMeans:
    """Shrunk means of the centred targets, (rows or levels, outputs)."""

    def __init__(
        self,
        levels: np.ndarray,
        n_levels: int,
        centred: np.ndarray,
        weights: np.ndarray,
        folds: np.ndarray,
    ) -> None:
        self.centred = centred
        self.weights = weights
        # The last column sums the weights.
        weighted = np.column_stack([centred * weights[:, None], weights])
        self.totals = _sum_by(levels, n_levels, weighted)
        distinct, cells = np.unique(levels * N_FOLDS + folds, return_inverse=True)
        self.others = self.totals[levels] - _sum_by(cells, len(distinct), weighted)[cells]

    def overall(self, prior: float) -> np.ndarray:
        return self.totals[:, :-1] / (self.totals[:, -1:] + prior)

    def held_out(self, prior: float) -> np.ndarray:
        return self.others[:, :-1] / (self.others[:, -1:] + prior)

    def gains(self, prior: float) -> np.ndarray:
        """By how much each row's held-out mean lowers its squared error."""
        means = self.held_out(prior)
        return self.weights * (means * (2 * self.centred - means)).sum(axis=1)


def _sum_by(index: np.ndarray, size: int, values: np.ndarray) -> np.ndarray:
    rows = np.arange(len(index))
    return sparse.csr_array((np.ones(len(index)), (index, rows)), (size, len(index))) @ values


def _draw_folds(n_rows: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    if groups is None:
        return rng.permutation(n_rows) % N_FOLDS
    distinct, group = np.unique(groups, return_inverse=True)
    return rng.permutation(len(distinct))[group] % N_FOLDS


def _centres(
    by_row: np.ndarray, by_level: np.ndarray, n_pools: int, rng: np.random.Generator
) -> np.ndarray:
    """Zero, and then each centre that is nearest to enough rows and to a level."""
    sample = by_row[rng.permutation(len(by_row))[:CLUSTERED_ROWS]]
    # Rounded, or points that differ only by rounding would count as distinct.
    points, counts = np.unique(sample.round(4), axis=0, return_counts=True)
    clusters = KMeans(min(n_pools, len(points)), n_init=1, random_state=int(rng.integers(2**31)))
    centres = clusters.fit(points, sample_weight=counts).cluster_centers_.round(6)
    centres = np.vstack([np.zeros(centres.shape[1]), centres[np.argsort(centres[:, 0])]])
    n_rows = np.bincount(pairwise_distances_argmin(by_row, centres), minlength=len(centres))
    n_levels = np.bincount(pairwise_distances_argmin(by_level, centres), minlength=len(centres))
    is_kept = (n_rows >= MIN_POOL_ROWS) & (n_levels > 0)
    is_kept[0] = True
    return centres[is_kept]


def _fill_first_pool(of_row: np.ndarray, rng: np.random.Generator) -> None:
    """Some rows pass for unseen where too few are average, so that pool 0 is always trained."""
    wanted = min(ROWS_PER_POOL, int(MAX_BLANKED_SHARE * len(of_row)))
    lacking = wanted - np.count_nonzero(of_row == 0)
    if lacking > 0:
        of_row[rng.choice(np.flatnonzero(of_row), lacking, replace=False)] = 0
