"""Affine scaling, one-hot levels and missing-value flags."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_pear._tables._categories import UNSEEN
from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._rarity import MIN_PEOPLE, Amounts, are_shared, count_people, singles_out
from sklearn_pear._tables._resolution import check_resolution, finest_centre
from sklearn_pear._tables._schema import ColumnFaults, Schema
from sklearn_pear._tables._statistics import (
    Statistics,
    describe_column,
    describe_flag,
    moments,
    observed,
    quartile_edges,
    stack,
)
from sklearn_pear._typing import Matrix

_CHUNK_ELEMENTS = 2**18  # encoded at a time, which keeps the work in the processor's cache
# The numbers that one imputer's flag may mark. More match only by chance, where the flag is rare.
_MOST_FILLED = 5


@dataclass(frozen=True)
class Encoder:
    """Turns what `Schema.read` gives into a network's input. Arrays are per column.

    A number or a rank takes one input, and a category one per code. If five people had missing
    values in training, one more input flags them.
    """

    n_levels: np.ndarray  # 0 for a number
    flagged: np.ndarray
    constant: np.ndarray  # a number that did not vary is held at its value
    empty: np.ndarray  # missing throughout
    centre: np.ndarray
    scale: np.ndarray
    mean: np.ndarray  # per input: what a missing number or an unseen level is read as

    @property
    def layout(self) -> Layout:
        column = np.repeat(np.arange(len(self.n_levels)), self._widths)
        role = np.where(self.n_levels[column] > 0, Role.LEVEL, Role.VALUE)
        role[(self.starts + 1)[self.flagged & (self.n_levels == 0)]] = Role.MISSING
        return Layout(column, role, (-self.centre / self.scale)[column], self.mean)

    def transform(self, matrix: Matrix) -> np.ndarray:
        """Encode a chunk of rows in float64."""
        matrix = dense(matrix)
        missing = np.isnan(matrix)
        starts = self.starts
        numbers = np.subtract(matrix, self.centre, dtype=np.float64, order="C")
        numbers /= self.scale
        if missing.any() or self.constant.any():
            numbers = np.where(missing | self.constant, self.mean[starts], numbers)
        if len(self.mean) == len(starts) and not self.n_levels.any():
            return numbers
        encoded = np.zeros((len(matrix), len(self.mean)))
        encoded[:, starts] = numbers * (self.n_levels == 0)
        encoded[:, self._ends[self.flagged]] = missing[:, self.flagged]
        is_category = self.n_levels > 0
        rows, columns = np.nonzero((matrix >= 0) & is_category)
        encoded[rows, starts[columns] + matrix[rows, columns].astype(np.intp)] = 1
        # An unknown level gets the training frequencies, and so the average effect.
        unknown = ((matrix == UNSEEN) | (missing & ~self.flagged)) & is_category
        if not unknown.any():
            return encoded
        return np.where(unknown.repeat(self._widths, axis=1), self.mean, encoded)

    def restore(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `transform`, for rows of the training data."""
        matrix = encoded[:, self.starts] * self.scale + self.centre
        for j in np.flatnonzero(self.n_levels):
            first = self.starts[j]
            matrix[:, j] = encoded[:, first : first + self.n_levels[j]].argmax(axis=1)
        is_missing = self.flagged & (encoded[:, self._ends] == 1)
        matrix[is_missing | self.empty] = np.nan
        return matrix

    def chunks(self, n_rows: int) -> Iterator[slice]:
        size = max(64, _CHUNK_ELEMENTS // len(self.mean))
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def inputs(self, matrix: np.ndarray) -> Iterator[np.ndarray]:
        """Each input of the training rows by itself, with NaN left in for a missing number."""
        for j, levels in enumerate(self.n_levels):
            column = matrix[:, j].astype(np.float64)
            if levels:
                yield from ((column == level).astype(np.float64) for level in range(levels))
            elif self.constant[j]:
                yield np.full(len(column), self.mean[self.starts[j]])
            else:
                column -= self.centre[j]
                column /= self.scale[j]
                yield column
            if self.flagged[j]:
                yield np.isnan(column).astype(np.float64)

    @cached_property
    def _widths(self) -> np.ndarray:
        return np.maximum(self.n_levels, 1) + self.flagged

    @cached_property
    def starts(self) -> np.ndarray:
        """The first input of each column."""
        return np.cumsum(self._widths) - self._widths

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.starts + self._widths - 1


def fit_encoder(
    matrix: np.ndarray,
    schema: Schema,
    scaling: str | None,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
) -> tuple[Encoder, Statistics, dict[tuple[int, int], Statistics]]:
    """The encoder, the statistics of its inputs, and `Inputs.unfilled`. None has a rare amount."""
    n_levels = schema.n_levels
    flagged, constant, empty = np.zeros((3, len(n_levels)), dtype=bool)
    centre = np.zeros(len(n_levels))
    scale = np.ones(len(n_levels))
    described = []
    fills = _find_fills(matrix, n_levels, groups)
    unfilled = {}
    faults = ColumnFaults(schema.labels)
    for j, levels in enumerate(n_levels):
        column = matrix[:, j].astype(np.float64)
        is_missing = np.isnan(column)
        empty[j] = is_missing.all() or (not levels and singles_out(~is_missing, groups))
        flagged[j] = is_missing.any() and not empty[j] and j not in schema.rarely_missing
        if levels:
            described += [describe_flag(column == each, weights) for each in range(levels)]
        else:
            value = 0.0 if empty[j] else _constant_value(column, groups)
            constant[j] = value is not None
            if value is not None:
                column = np.full(len(column), value)
            own_edges = {}  # by flag, those of the cells that it leaves
            if constant[j] or j in schema.ranked:  # a rank is nobody's amount
                edges = quartile_edges(column, weights)
            else:
                amounts = Amounts(column, groups)
                with faults.of(j):
                    check_resolution(schema.labels[j], amounts.values)
                edges = amounts.edges(weights)
                if scaling == "minmax":  # which is defined by the true ends
                    edges = edges.clip(amounts.values[0], amounts.values[-1])
                for flag, is_filled in fills[j].items():
                    rest = Amounts(np.where(is_filled, np.nan, column), groups)
                    own_edges[flag] = rest.edges(weights)
                # Two sets of bins give the sums between their edges too, by subtraction.
                all_edges = np.concatenate([edges[1:-1], *(e[1:-1] for e in own_edges.values())])
                column = amounts.for_sums(np.r_[edges[0], np.sort(all_edges), edges[-1]])
            centre[j], scale[j] = _affine(scaling, column, edges, weights)
            scaled = (column - centre[j]) / scale[j]
            described.append(describe_column(scaled, weights, (edges - centre[j]) / scale[j]))
            for flag, bounds in own_edges.items():
                left = np.where(fills[j][flag], np.nan, scaled)
                unfilled[j, flag] = describe_column(left, weights, (bounds - centre[j]) / scale[j])
        if flagged[j]:
            described.append(describe_flag(is_missing, weights))
    faults.raise_any()
    statistics = stack(described)
    encoder = Encoder(n_levels, flagged, constant, empty, centre, scale, statistics["mean"].copy())
    starts = encoder.starts.tolist()
    by_inputs = {
        (starts[j], starts[flag]): stack([each])
        for (j, flag), each in unfilled.items()
        if not constant[flag]
    }
    return encoder, statistics, by_inputs


def _find_fills(
    matrix: np.ndarray, n_levels: np.ndarray, groups: np.ndarray | None
) -> dict[int, dict[int, np.ndarray]]:
    """By number and then by flag, a mask of the rows that an earlier imputer may have filled.

    An imputer's flag is a column with two values. Where it is on, the number is always the same.
    """
    low = np.fmin.reduce(matrix)
    high = np.fmax.reduce(matrix)
    is_varying = (n_levels == 0) & (low < high)
    has_middle = ((low < matrix) & (matrix < high)).any(axis=0)
    numbers = np.flatnonzero(is_varying & has_middle)
    found: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    copies = Counter[bytes]()
    for flag in np.flatnonzero(is_varying & ~has_middle).tolist():
        is_on = matrix[:, flag] == high[flag]
        filled = matrix[np.ix_(np.flatnonzero(is_on)[:100], numbers)]
        # Columns that are missing together have equal flags, and the nth flag marks the nth column.
        pattern = np.packbits(is_on).tobytes()
        copies[pattern] += 1
        matches = numbers[(filled == filled[0]).all(axis=0)][: max(_MOST_FILLED, copies[pattern])]
        for j in matches[-_MOST_FILLED:].tolist():
            # Statistics with and without a few people would give their values away, by subtraction.
            found[j][flag] = is_on & (count_people(1 * is_on, 2, groups)[1] >= MIN_PEOPLE)
    return found


def _constant_value(column: np.ndarray, groups: np.ndarray | None) -> float | None:
    """The value of a column that varies only by rounding, or only for fewer than five people."""
    is_present = ~np.isnan(column)
    values = column[is_present]
    distinct, counts = np.unique(values, return_counts=True)
    commonest = float(distinct[counts.argmax()])
    # A flag of a few groups, such as the treated clinics, is neither a name nor an amount.
    is_flag = distinct.tolist() == [0, 1]
    people = None if groups is None or is_flag else groups[is_present]
    if not (_differ_by_rounding(distinct) or singles_out(values != commonest, people)):
        return None
    # The model ignores the column either way, so zero can stand for a rare value.
    return commonest if are_shared(np.where(column == commonest, 0, -1), 1, groups)[0] else 0.0


def _differ_by_rounding(values: np.ndarray) -> bool:
    """Whether they differ only by rounding errors, which scaling would blow up into a feature."""
    low = float(values.min())
    high = float(values.max())
    size = max(abs(low), abs(high))
    if high - low > 1e-6 * size or not (values % 1).any():
        return low == high
    was_float32 = size < 1e38 and (values.astype(np.float32) == values).all()
    return bool(was_float32 or high - low <= 1e-14 * size)


def _affine(
    scaling: str | None, column: np.ndarray, edges: np.ndarray, weights: np.ndarray | None
) -> tuple[float, float]:
    """The centre and the scale."""
    if scaling is None:
        return 0.0, 1.0
    if scaling == "minmax":
        return edges[0], np.ptp(edges) or 1.0
    values, weights = observed(column, weights)
    mean, std = moments(values, weights)
    scale = std or 1.0
    return (finest_centre(values, edges[2], scale) if scaling == "median" else mean), scale
