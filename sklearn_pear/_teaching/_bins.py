"""A table as boosting reads it: small whole numbers, without missing values or categories.

Categories get target encoding. scikit-learn's TargetEncoder takes no weights, and with weights its
boosting is slow to bin a column of many values.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._rows._dealing import NO_FOLD, count_units, deal
from sklearn_pear._tables._statistics import level_means, level_sums, main_direction
from sklearn_pear._teaching._folds import TeacherFolds

# Of a column. Every node of a tree fills a histogram of them all, so a wide table gets fewer.
N_BINS = (127, 255)
TABLE_BINS = 10_000
PRIOR_ROWS = 10  # a level's mean target counts this many average rows as well
# With more levels than this, and fewer rows or groups for each, the encoding is cross-fitted in
# N_PARTS parts, since a row's own target would otherwise show in its level's mean.
SAFE_LEVELS = 10
SAFE_ROWS_PER_LEVEL = 150
N_PARTS = 6
N_SPECIAL_CODES = 2  # missing, and unseen


@dataclass(frozen=True)
class Bins:
    """A level becomes its mean target, and a missing value the median with a flag."""

    level_values: dict[int, np.ndarray]  # by column, and then by code
    fill: dict[int, float]
    edges: dict[int, np.ndarray]
    binned: np.ndarray  # the columns whose bins are given out
    flagged: np.ndarray  # the columns whose flags are given out, after those

    @classmethod
    def fit(
        cls,
        folds: TeacherFolds,
        training: np.ndarray,
        n_levels: np.ndarray,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple["Bins", np.ndarray]:
        """Learn from the `training` rows, and bin these `columns` of all rows of the folds."""
        values = np.array(folds.matrix, dtype=np.float64, order="F")
        weights = folds.weights * training
        soft = folds.objective.task.soften(folds.targets)
        centred = soft - np.average(soft, axis=0, weights=weights)
        parts = np.zeros(len(values), dtype=int)  # validation rows have no weight here
        fold = deal(parts[folds.is_own], folds.groups, N_PARTS - 1, rng)
        parts[folds.is_own] = fold - NO_FOLD  # rows without a fold are a part of their own
        n_units = count_units(folds.groups, training[folds.is_own])
        most_safe_levels = max(SAFE_LEVELS, n_units / SAFE_ROWS_PER_LEVEL)
        level_values = {}
        for j in columns[n_levels[columns] > 0].tolist():
            codes = _codes(values[:, j])
            n_codes = n_levels[j] + N_SPECIAL_CODES
            by_part = level_sums(parts * n_codes + codes, N_PARTS * n_codes, centred, weights)
            by_part = by_part.reshape(N_PARTS, n_codes, -1)
            sums = by_part.sum(axis=0)
            direction = main_direction(sums, PRIOR_ROWS)  # of several classes or outputs
            level_values[j] = level_means(sums, PRIOR_ROWS) @ direction
            values[:, j] = level_values[j][codes]
            if n_levels[j] > most_safe_levels:
                of_others = (sums - by_part)[parts, codes][training]
                values[training, j] = level_means(of_others, PRIOR_ROWS) @ direction
        n_bins = int(np.clip(TABLE_BINS // len(columns), *N_BINS))
        fill = {}
        edges = {}
        flagged = []
        for j in columns.tolist():
            numbers = values[training, j]
            ordered = np.sort(numbers[~np.isnan(numbers)])
            fill[j] = ordered[len(ordered) // 2] if len(ordered) else 0
            edges[j] = _edges(ordered, n_bins)
            if len(ordered) < len(numbers):
                flagged.append(j)
        bins = cls(level_values, fill, edges, columns, np.array(flagged, dtype=int))
        return bins, bins._bin(values)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        values = np.array(matrix, dtype=np.float64, order="F")
        for j, by_code in self.level_values.items():
            values[:, j] = by_code[_codes(values[:, j])]
        return self._bin(values)

    @property
    def n_bins(self) -> int:
        return max(2, *(len(edges) + 1 for edges in self.edges.values()))

    def _bin(self, values: np.ndarray) -> np.ndarray:
        found = []
        for j in self.binned:
            filled = np.where(np.isnan(values[:, j]), self.fill[j], values[:, j])
            found.append(self.edges[j].searchsorted(filled))
        flags = np.isnan(values[:, self.flagged])
        return np.column_stack([*found, flags]).astype(np.float64)


def _codes(column: np.ndarray) -> np.ndarray:
    return np.nan_to_num(column, nan=-N_SPECIAL_CODES).astype(np.intp) + N_SPECIAL_CODES


def _edges(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    distinct = np.unique(ordered)
    if len(distinct) > n_bins:
        positions = np.linspace(0, len(ordered) - 1, n_bins).astype(int)
        distinct = np.unique(ordered[positions])
    return distinct[:-1] / 2 + distinct[1:] / 2
