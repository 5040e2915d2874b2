"""A table as boosting reads it: small whole numbers, with no gaps and no limit on categories.

scikit-learn's TargetEncoder takes no weights, and with weights boosting's own binning is slow.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._rows._dealing import count_units
from sklearn_pear._teaching._folds import TeacherFolds

MAX_BINS = 255
PRIOR_ROWS = 10  # a level's mean target counts this many average rows as well
# With more levels than this, and fewer rows or groups for each, a row must not place its own level.
SAFE_LEVELS = 10
SAFE_ROWS_PER_LEVEL = 40
N_PARTS = 5
N_SPECIAL_CODES = 2  # missing, and unseen


@dataclass(frozen=True)
class Bins:
    """A level becomes its mean target, and a gap the median with a flag. Then all is binned."""

    level_values: dict[int, np.ndarray]  # by column, and then by code
    fill: dict[int, float]
    edges: dict[int, np.ndarray]
    binned: np.ndarray  # the columns whose bins are given out
    flagged: np.ndarray  # the columns whose gaps are given out, after those

    @classmethod
    def fit(
        cls,
        folds: TeacherFolds,
        training: np.ndarray,
        soft: np.ndarray,
        n_levels: np.ndarray,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple["Bins", np.ndarray]:
        """Learn from the `training` rows, and bin these `columns` of all rows of the folds."""
        values = np.array(folds.matrix, dtype=np.float64, order="F")
        weights = folds.weights * training
        centred = soft - np.average(soft, axis=0, weights=weights)
        parts = _draw_parts(folds, rng)
        n_units = count_units(folds.groups, training[folds.is_own])
        most_safe_levels = max(SAFE_LEVELS, n_units / SAFE_ROWS_PER_LEVEL)
        level_values = {}
        for j in columns[n_levels[columns] > 0].tolist():
            column = _BinnedLevels(_codes(values[:, j]), n_levels[j] + N_SPECIAL_CODES)
            signal = column.signal(centred, weights)
            level_values[j] = column.means(signal, weights)
            values[:, j] = level_values[j][column.codes]
            if n_levels[j] > most_safe_levels:
                values[training, j] = column.cross_fitted(signal, weights, parts)[training]
        fill = {}
        edges = {}
        flagged = []
        for j in columns.tolist():
            numbers = values[training, j]
            ordered = np.sort(numbers[~np.isnan(numbers)])
            fill[j] = ordered[len(ordered) // 2] if len(ordered) else 0
            edges[j] = _edges(ordered)
            if len(ordered) < len(numbers):
                flagged.append(j)
        bins = cls(level_values, fill, edges, columns, np.array(flagged, dtype=int))
        return bins, bins._bin(values)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        values = np.array(matrix, dtype=np.float64, order="F")
        for j, by_code in self.level_values.items():
            values[:, j] = by_code[_codes(values[:, j])]
        return self._bin(values)

    def signs(self, by_column: np.ndarray) -> np.ndarray:
        """The monotonic constraints of the result. A gap is free."""
        return np.concatenate([by_column[self.binned], np.zeros(len(self.flagged), dtype=int)])

    def _bin(self, values: np.ndarray) -> np.ndarray:
        found = []
        for j in self.binned:
            filled = np.where(np.isnan(values[:, j]), self.fill[j], values[:, j])
            found.append(self.edges[j].searchsorted(filled))
        gaps = np.isnan(values[:, self.flagged])
        return np.column_stack([*found, gaps]).astype(np.float64)


@dataclass(frozen=True)
class _BinnedLevels:
    """One categorical column."""

    codes: np.ndarray
    size: int

    def means(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of a centred target, by code, drawn towards zero."""
        totals = np.bincount(self.codes, target * weights, self.size)
        return totals / (np.bincount(self.codes, weights, self.size) + PRIOR_ROWS)

    def signal(self, centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Several classes or outputs become the one direction in which the levels differ most."""
        means = np.column_stack([self.means(output, weights) for output in centred.T])
        counts = np.bincount(self.codes, weights, self.size)
        _, _, directions = np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)
        return centred @ directions[0]

    def cross_fitted(
        self, target: np.ndarray, weights: np.ndarray, parts: np.ndarray
    ) -> np.ndarray:
        """Each row's mean from the other parts."""
        by_part = [self.means(target, weights * (parts != part)) for part in range(N_PARTS)]
        return np.array(by_part)[parts, self.codes]


def _draw_parts(folds: TeacherFolds, rng: np.random.Generator) -> np.ndarray:
    parts = rng.integers(N_PARTS, size=len(folds.matrix))
    if folds.groups is not None:
        by_group = rng.permutation(folds.groups.max() + 1) % N_PARTS
        parts[folds.is_own] = by_group[folds.groups]
    return parts


def _codes(column: np.ndarray) -> np.ndarray:
    return np.nan_to_num(column, nan=-N_SPECIAL_CODES).astype(np.intp) + N_SPECIAL_CODES


def _edges(ordered: np.ndarray) -> np.ndarray:
    distinct = np.unique(ordered)
    if len(distinct) > MAX_BINS:
        positions = np.linspace(0, len(ordered) - 1, MAX_BINS).astype(int)
        distinct = np.unique(ordered[positions])
    return distinct[:-1] / 2 + distinct[1:] / 2
