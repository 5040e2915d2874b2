"""Notices numbers that lie far from the others: new rows in other units, or one huge target."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_pear._tables._containers import dense
from sklearn_pear._typing import Matrix

# A value is far if it lies this many training ranges beyond the range, or is this many times
# smaller than any in a positive column. One odd value may be real, so it must lie farther out.
_RANGES_FOR_MANY = 1
_RANGES_FOR_FEW = 5
_SHRUNK_FOR_MANY = 10
_SHRUNK_FOR_FEW = 100
_MANY_VALUES = 5  # so many different far values are no coincidence
_DATE_LENIENCE = 10  # times as far for dates, since new rows are always later
# Validation rows are unlike the training rows if their quartiles are this many times as far apart.
_SPREAD_RATIO = 4
_MIN_ROWS_FOR_SPREAD = 10  # the quartiles of fewer rows are too noisy
# One target is huge if it lies this many times as far from the median as the next. The largest of a
# long tail seldom does, and among few rows any might.
_HUGE_TARGET = 5
_MIN_ROWS_FOR_HUGE = 50


@dataclass(frozen=True)
class Ranges:
    """Per column, the training range and quartiles. NaN where nothing is checked."""

    edges: np.ndarray
    is_date: np.ndarray

    def far_columns(self, matrix: Matrix) -> list[int]:
        """The columns in which most values are far from those of training."""
        lowest, highest = self._near_limits
        if isinstance(matrix, np.ndarray):
            suspects = np.flatnonzero(((matrix < lowest) | (matrix > highest)).any(axis=0))
        else:
            columns = matrix.indices
            is_beyond = (matrix.data < lowest[columns]) | (matrix.data > highest[columns])
            suspects = np.unique(columns[is_beyond])
        return [j for j in suspects.tolist() if self._is_far(j, _present(matrix, j))]

    def are_unlike(self, matrix: Matrix) -> bool:
        """Whether most columns are shifted or stretched, as when the rows skipped a scaler."""
        verdicts = []
        has_spread = self.edges[:, 3] > self.edges[:, 1]
        for j in np.flatnonzero(has_spread & ~self.is_date).tolist():
            values = _present(matrix, j)
            if len(values) < _MIN_ROWS_FOR_SPREAD:
                continue
            low, lower, _, upper, high = self.edges[j]
            first, median, third = np.percentile(values, [25, 50, 75])
            ratio = (third - first) / (upper - lower)
            is_stretched = ratio > _SPREAD_RATIO or 0 < ratio < 1 / _SPREAD_RATIO
            verdicts.append(is_stretched or not low <= median <= high)
        return sum(verdicts) > max(1, len(verdicts) / 2)

    def describe(self, j: int, matrix: Matrix) -> str:
        if self.is_date[j]:
            return "has dates far outside its training range"
        far = self._far_values(j, _present(matrix, j), _RANGES_FOR_MANY, _SHRUNK_FOR_MANY)
        median = np.quantile(far, 0.5, method="lower")
        low, high = self.edges[j, [0, -1]]
        return (
            f"has values around {median:.4g}, far outside its training range of "
            f"{low:.4g} to {high:.4g}"
        )

    @cached_property
    def _near_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """No value between these is far, which settles nearly every call in two comparisons."""
        lowest, highest, smallest = self._limits(slice(None), _RANGES_FOR_MANY, _SHRUNK_FOR_MANY)
        return np.where(smallest > 0, np.maximum(lowest, smallest), lowest), highest

    def _limits(
        self, columns: int | slice, n_ranges: float, shrunk: float
    ) -> tuple[np.ndarray, ...]:
        low = self.edges[columns, 0]
        high = self.edges[columns, -1]
        is_date = self.is_date[columns]
        with np.errstate(over="ignore"):
            reach = (high - low) * n_ranges * np.where(is_date, _DATE_LENIENCE, 1)
            return low - reach, high + reach, np.where(is_date, 0, low / shrunk)

    def _is_far(self, j: int, values: np.ndarray) -> bool:
        far = self._far_values(j, values, _RANGES_FOR_MANY, _SHRUNK_FOR_MANY)
        if 2 * len(far) <= len(values):
            return False
        if len(np.unique(far)) >= _MANY_VALUES:
            return True
        return 2 * len(self._far_values(j, values, _RANGES_FOR_FEW, _SHRUNK_FOR_FEW)) > len(values)

    def _far_values(self, j: int, values: np.ndarray, n_ranges: float, shrunk: float) -> np.ndarray:
        lowest, highest, smallest = self._limits(j, n_ranges, shrunk)
        is_shrunk = (values > 0) & (values < smallest)
        return values[(values < lowest) | (values > highest) | is_shrunk]


def warn_of_huge_target(y: np.ndarray, weights: np.ndarray | None) -> None:
    """Name a value of y (rows, outputs) that has more of the squared error than all the others."""
    if len(y) < _MIN_ROWS_FOR_HUGE:
        return
    for values in y.T:
        distances = np.abs(values - np.median(values))
        second, first = np.argpartition(distances, -2)[-2:]
        if distances[first] <= _HUGE_TARGET * distances[second]:
            continue
        errors = np.square(distances / distances[first]) * (1 if weights is None else weights)
        if 2 * errors[first] <= errors.sum():
            continue
        warnings.warn(
            f"y has the value {values[first]:g}, which outweighs all the others; the next is "
            f"{values[second]:g}. The model will bend to that one row, and noise may look "
            "important. Correct it if it is a typing error. Otherwise cap it, or predict the "
            "median with loss='absolute_error'.",
            stacklevel=6,
        )


def _present(matrix: Matrix, j: int) -> np.ndarray:
    values = dense(matrix[:, [j]])[:, 0].astype(np.float64)
    return values[~np.isnan(values)]
