"""What each column is, and the table as one number per cell.

Where there is a Pear model, this alone decides a column's kind, levels, missing values and order.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np
import pandas as pd

from sklearn_pear._tables._categories import (
    UNSEEN,
    HiddenLevels,
    Level,
    Levels,
    find_levels,
    is_exact_float,
    key,
    padded_texts,
)
from sklearn_pear._tables._column_arguments import Columns, read_categorical
from sklearn_pear._tables._containers import column_labels, column_of, columns_with
from sklearn_pear._tables._inference import (
    CATEGORY,
    EMPTY,
    NUMBER,
    check_finite,
    infer_kind,
    ranking_of,
    read_numbers,
)
from sklearn_pear._tables._times import DATE, DURATION, to_days, zone_of
from sklearn_pear._typing import Label, Matrix, State, Table

# Up to this many rows, a loop over the cells is faster than pandas' calls for each column.
_FEW_ROWS = 8
# In a column with hidden levels, unknown ones get a warning only if they fill as many rows as the
# hidden ones did, plus this share of the others.
_UNUSUAL_SHARE = 0.25
# What the synthetic background holds in place of a hidden level.
_RARE_TEXT = "(rare)"
_RARE_CODE = -7_654_321
_MOST_DESCRIBED = 20  # columns in one error
_MOST_NAMED = 200  # the search stops here, so that a wide table is refused quickly


class ColumnFaults:
    """Gathers what is wrong with each column of a table into one error."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._labels = labels
        self.found: dict[int, Exception] = {}

    @contextmanager
    def of(self, j: int) -> Iterator[None]:
        """An error in here is kept as that column's."""
        try:
            yield
        except (TypeError, ValueError) as error:
            self.found[j] = error
        if len(self.found) == _MOST_NAMED:
            self.raise_any()

    def raise_any(self) -> None:
        if not self.found:
            return
        positions = sorted(self.found)
        errors = [self.found[j] for j in positions]
        if len(errors) == 1:
            raise errors[0]
        count = f"At least {_MOST_NAMED}" if len(errors) == _MOST_NAMED else len(errors)
        lines = [f"{count} columns cannot be read: {[self._labels[j] for j in positions]}."]
        lines += [f"- {error}" for error in errors[:_MOST_DESCRIBED]]
        kind = TypeError if all(isinstance(error, TypeError) for error in errors) else ValueError
        raise kind("\n".join(lines))


@dataclass(frozen=True)
class Schema:
    """A category's code is its place in `categories`. The pools come after those."""

    labels: list[Label]
    categories: list[list[Level] | None]  # None for a column of any other kind
    # The columns with a code for rare and unseen levels, each with the levels in its pools.
    rare: dict[int, list[Level]] = field(default_factory=dict)
    kinds: dict[int, str] = field(default_factory=dict)  # dates, durations and empty columns
    from_frame: bool = False
    # The pool of each level in `rare`, where there are several pools. Otherwise it is pool 0.
    pools: dict[int, list[int]] = field(default_factory=dict)
    orders: dict[int, list[Level]] = field(default_factory=dict)  # of ordered categories
    # Constrained categories, whose code is their rank and is one numeric input.
    ranked: list[int] = field(default_factory=list)
    zones: dict[int, str] = field(default_factory=dict)  # of dates; formats 1 and 2 kept none
    hidden: dict[int, HiddenLevels] = field(default_factory=dict)  # they read as unseen
    centres: dict[int, list[list[float]]] = field(default_factory=dict)  # of the pools after 0
    # The rare grades of an ordered scale, each with the code of the neighbour that it joins.
    merged: dict[int, dict[Level, int]] = field(default_factory=dict)
    # Texts with surrounding spaces that training saw, each with its level; ONNX cannot strip them.
    padded: dict[int, dict[str, Level | None]] = field(default_factory=dict)
    # Columns in which too few people had a missing value for that to get an input.
    rarely_missing: list[int] = field(default_factory=list)

    def __setstate__(self, state: State) -> None:
        """A saved view holds this class itself, and an older one lacks the newer fields."""
        vars(self).update({**vars(Schema([], [])), **state})

    @classmethod
    def infer(
        cls,
        table: Table,
        categorical_features: Columns,
        groups: np.ndarray | None = None,
        ordered: np.ndarray | None = None,
    ) -> "Schema":
        """`ordered` marks the columns with a monotonic constraint."""
        labels = column_labels(table)
        is_frame = isinstance(table, pd.DataFrame)
        named = read_categorical(categorical_features, labels)
        keys: list[Label] = [key(label) if label != "" else label for label in labels]
        schema = cls(keys, [None] * len(labels), from_frame=is_frame)
        faults = ColumnFaults(labels)
        for j in range(len(labels)) if is_frame else sorted(named):
            is_constrained = ordered is not None and bool(ordered[j])
            with faults.of(j):
                column = column_of(table, j)
                schema._learn(j, labels[j], column, groups, j in named, is_constrained)
        if faults.found:
            schema._note_infinities(table, range(len(labels)), faults)
        faults.raise_any()
        return schema

    def _learn(
        self,
        j: int,
        label: Label,
        column: pd.Series,
        groups: np.ndarray | None,
        is_named: bool,
        is_constrained: bool,
    ) -> None:
        kind = infer_kind(label, column, is_named)
        if kind == CATEGORY and is_constrained:
            self.categories[j] = self.orders[j] = ranking_of(label, column)
            self.ranked.append(j)
        elif kind == CATEGORY:
            found = find_levels(label, column, groups, is_named)
            for name, value in (found or {"kinds": EMPTY}).items():
                getattr(self, name)[j] = value
        elif kind != NUMBER:
            self.kinds[j] = kind
        if kind == DATE:
            self.zones[j] = zone_of(label, column)
        if self.kind(j) == CATEGORY and (padded := padded_texts(label, column, self.levels(j))):
            self.padded[j] = padded

    def kind(self, j: int) -> str:
        if self.categories[j] is not None:
            return CATEGORY
        return self.kinds.get(j, NUMBER)

    def levels(self, j: int) -> list[Level]:
        """Those with a code of their own, then the pooled ones, then the merged ones."""
        return [*(self.categories[j] or ()), *self.rare.get(j, ()), *self.merged.get(j, ())]

    def level_codes(self, j: int) -> np.ndarray:
        """The code of each of `levels(j)`."""
        n_own = len(self.categories[j] or ())
        pools = self.pools.get(j, [0] * len(self.rare.get(j, ())))
        pooled = [n_own + pool for pool in pools]
        return np.array([*range(n_own), *pooled, *self.merged.get(j, {}).values()], dtype=int)

    def n_codes(self, j: int) -> int:
        n_pools = max(self.pools.get(j, [0])) + 1 if j in self.rare else 0
        return len(self.categories[j] or ()) + n_pools

    def has_numeric_levels(self, j: int) -> bool:
        """Whether a float can hold each level that training saw, hidden or not."""
        if j in self.hidden and not self.hidden[j]["are_numbers"]:
            return False
        return all(map(is_exact_float, self.levels(j)))

    def nameless_level(self, j: int) -> Level:
        """A value that is none of the levels, and so is read as a hidden level is."""
        if self.has_numeric_levels(j):
            candidates: Iterator[Level] = count(_RARE_CODE, -1)
        else:
            candidates = (_RARE_TEXT + "_" * length for length in count())
        return next(each for each in candidates if self.finders[j].of_value(each) == UNSEEN)

    @property
    def n_levels(self) -> np.ndarray:
        """The one-hot inputs of each column: none for a number or a rank."""
        counts = np.zeros(len(self.labels), dtype=int)
        for j in self.finders:
            if j not in self.ranked:
                counts[j] = self.n_codes(j)
        return counts

    @cached_property
    def finders(self) -> dict[int, Levels]:
        """For each categorical column, what finds a cell among `levels(j)`."""
        columns = [j for j, levels in enumerate(self.categories) if levels is not None]
        return {j: Levels(self.labels[j], self.levels(j)) for j in columns}

    def read(self, table: Table) -> Matrix:
        """Numbers as they are and categories as codes; NaN is missing, and UNSEEN a new category.

        An array or a sparse matrix without categories is returned as it is.
        """
        return self.pool(self.identify(table))

    def identify(self, table: Table) -> Matrix:
        """Like `read`, but a category is its position in `levels(j)`, not its pool."""
        if isinstance(table, pd.DataFrame) and self.from_frame:
            self._check_order(list(table.columns))
        faults = ColumnFaults(self.labels)
        if isinstance(table, pd.DataFrame) or self.finders or set(self.kinds.values()) - {EMPTY}:
            matrix: Matrix = self._identify_columns(table, faults)
        else:
            matrix = table
        self._note_infinities(matrix, columns_with(np.isinf, matrix), faults)
        faults.raise_any()
        return matrix

    def pool(self, matrix: Matrix) -> Matrix:
        """From what `identify` gives to what `read` gives, in place."""
        for j, codes in self._pooled_codes.items():
            column = matrix[:, j]
            is_known = column >= 0
            column[is_known] = codes[column[is_known].astype(np.intp)]
        return matrix

    def identify_column(self, j: int, column: pd.Series) -> np.ndarray:
        kind = self.kind(j)
        if kind == CATEGORY:
            return self.finders[j].of_column(column)
        if kind == EMPTY:
            is_blank = column.isna() | (column.astype(str).str.strip() == "")
            return np.where(is_blank, np.nan, 1)
        if kind in (DATE, DURATION):
            return to_days(self.labels[j], column, kind, self.zones.get(j))
        return read_numbers(self.labels[j], column)

    def ranks(self, j: int, column: pd.Series) -> np.ndarray:
        """Each cell's place in an ordered category; NaN if it is missing or outside the order."""
        found = Levels(self.labels[j], self.orders[j]).of_column(column)
        return np.where(found == UNSEEN, np.nan, found)

    def unseen(self, table: Table, matrix: Matrix) -> dict[int, list[Level | None]]:
        """A few unknown categories of each column that has more than its hidden ones explain."""
        if not self.finders:
            return {}
        examples = {}
        counts = (matrix == UNSEEN).sum(axis=0)
        for j in np.flatnonzero(counts).tolist():
            if j in self.finders and not self._may_be_hidden(j, counts[j], len(matrix)):
                values = column_of(table, j)[matrix[:, j] == UNSEEN].unique()
                levels = [key(value) for value in values[:3]]
                if levels != [self.nameless_level(j)]:
                    examples[j] = levels
        return examples

    def _may_be_hidden(self, j: int, n_unknown: int, n_rows: int) -> bool:
        """Whether so many unknown cells are usual. That holds for any subset of training rows."""
        if j not in self.hidden:
            return False
        share = self.hidden[j]["share"]
        is_usual_share = n_unknown / n_rows <= share + (1 - share) * _UNUSUAL_SHARE
        return is_usual_share or n_unknown <= self.hidden[j]["n_rows"]

    @cached_property
    def _pooled_codes(self) -> dict[int, np.ndarray]:
        return {j: self.level_codes(j) for j in {*self.rare, *self.merged}}

    def _identify_columns(self, table: Table, faults: ColumnFaults) -> np.ndarray:
        matrix = np.zeros(table.shape, order="F")
        cells = None
        if isinstance(table, pd.DataFrame) and len(table) <= _FEW_ROWS:
            cells = table.to_numpy(dtype=object).T
        for j in range(table.shape[1]):
            with faults.of(j):
                found = None if cells is None else self._identify_cells(j, cells[j])
                if found is None:
                    found = self.identify_column(j, column_of(table, j))
                matrix[:, j] = found
        return matrix

    def _identify_cells(self, j: int, cells: np.ndarray) -> np.ndarray | list[float] | None:
        """`identify_column` for plain Python values, and None for any others."""
        types = set(map(type, cells))
        kind = self.kind(j)
        if kind == CATEGORY and types <= {str, int, bool}:
            return [self.finders[j].of_value(cell) for cell in cells]
        if kind == NUMBER and types <= {int, float}:
            return cells
        return None

    def _note_infinities(self, table: Table, columns: Iterable[int], faults: ColumnFaults) -> None:
        for j in columns:
            if j not in faults.found and self.kind(j) == NUMBER:
                with faults.of(j):
                    check_finite(self.labels[j], read_numbers(self.labels[j], column_of(table, j)))

    def _check_order(self, labels: list[Label]) -> None:
        """Check the column labels, which scikit-learn does only if they are all strings."""
        if labels == self.labels:
            return
        now = [str(key(label)) for label in labels]
        before = [str(key(label)) for label in self.labels]
        is_unnamed = list(range(len(labels))) in (labels, self.labels)
        if now != before and (set(now) == set(before) or not is_unnamed):
            raise ValueError(
                f"X must have the columns of the fit, in the same order: {self.labels[:20]}; "
                f"got {labels[:20]}."
            )
