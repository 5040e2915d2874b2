"""A table as boosting reads it: small whole numbers, with no gaps and no limit on categories."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._teaching._folds import Folds

MAX_BINS = 255
PRIOR_ROWS = 10  # a level's mean target counts this many average rows as well
# With fewer rows per level than this, a row's own target must not place its level.
SAFE_ROWS_PER_LEVEL = 40
N_PARTS = 5


@dataclass(frozen=True)
class Bins:
    """A level becomes its mean target, and a gap the median with a flag. Then all is binned."""

    level_values: dict[int, np.ndarray]  # by column; two more entries serve unseen and missing
    fill: np.ndarray
    flagged: np.ndarray  # positions of the numbers with gaps
    edges: list[np.ndarray]

    @classmethod
    def fit(
        cls,
        folds: Folds,
        training: np.ndarray,
        soft: np.ndarray,
        n_levels: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple["Bins", np.ndarray]:
        """Learn from the `training` rows, and bin all rows of the folds."""
        values, weights = folds.matrix.astype(np.float64), folds.weights * training
        centred = (soft - np.average(soft, 0, weights)) * weights[:, None]
        level_values, parts = {}, rng.integers(N_PARTS, size=len(values))
        for j in np.flatnonzero(n_levels).tolist():
            codes, size = _codes(values[:, j]), n_levels[j] + 2
            means = _level_means(codes, size, centred, weights)
            # Several classes or outputs become the one direction in which the levels differ most.
            spread = means * np.sqrt(np.bincount(codes, weights, size))[:, None]
            signal = centred @ np.linalg.svd(spread, full_matrices=False)[2][:1].T
            level_values[j] = _level_means(codes, size, signal, weights)[:, 0]
            values[:, j] = level_values[j][codes]
            is_risky = n_levels[j] > max(10, training.sum() / SAFE_ROWS_PER_LEVEL)
            for own in (training & (parts == part) for part in range(N_PARTS * is_risky)):
                others = _level_means(codes[~own], size, signal[~own], weights[~own])
                values[own, j] = others[codes[own], 0]
        seen = [np.sort(column[~np.isnan(column)]) for column in values[training].T]
        fill = np.array([each[len(each) // 2] if len(each) else 0 for each in seen])
        flagged = np.flatnonzero(np.isnan(values[training]).any(axis=0))
        bins = cls(level_values, fill, flagged, [_edges(each) for each in seen])
        return bins, bins._bin(values)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        values = np.array(matrix, dtype=np.float64, order="F")
        for j, by_level in self.level_values.items():
            values[:, j] = by_level[_codes(values[:, j])]
        return self._bin(values)

    def signs(self, by_column: np.ndarray) -> np.ndarray:
        return np.concatenate([by_column, np.zeros(len(self.flagged), dtype=int)])

    def _bin(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        filled = np.where(missing, self.fill, values).T
        binned = [edges.searchsorted(each) for edges, each in zip(self.edges, filled, strict=True)]
        return np.column_stack([*binned, missing[:, self.flagged]]).astype(np.float64)


def _codes(column: np.ndarray) -> np.ndarray:
    return np.nan_to_num(column, nan=-2).astype(np.intp) + 2


def _level_means(
    codes: np.ndarray, size: int, weighted: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    totals = np.column_stack([np.bincount(codes, each, size) for each in weighted.T])
    return totals / (np.bincount(codes, weights, size) + PRIOR_ROWS)[:, None]


def _edges(ordered: np.ndarray) -> np.ndarray:
    distinct = np.unique(ordered)
    if len(distinct) > MAX_BINS:
        distinct = np.unique(ordered[np.linspace(0, len(ordered) - 1, MAX_BINS).astype(int)])
    return distinct[:-1] / 2 + distinct[1:] / 2
