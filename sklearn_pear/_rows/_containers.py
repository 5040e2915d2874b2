"""Rows with their targets, weights and groups as one value, so that no fit forgets a part.

`Rows` holds them as the user gave them, and `EncodedRows` as numbers.
"""

from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_pear._checks import check_number, check_weights
from sklearn_pear._rows._dealing import hold_out
from sklearn_pear._rows._repeats import are_counts, repeated_rows
from sklearn_pear._tables._containers import copy_of, count_rows, take_rows
from sklearn_pear._typing import Label, Params, TableLike
from sklearn_pear._wrappers._fitting import SomeModel, fit_with, make_splitter

Fold: TypeAlias = tuple[np.ndarray, np.ndarray]  # the positions of the training and the test rows
PerRow: TypeAlias = ArrayLike | None  # weights or groups, as a user passes them
ClassWeight: TypeAlias = str | dict[Label, float] | None

# These are rows of their own, even where there happen to be as many.
VALIDATION_ARGUMENTS = ("X_val", "y_val", "sample_weight_val")
VALIDATION_FRACTION = 0.1  # as in scikit-learn's early stopping
MAX_VALIDATION_ROWS = 10_000  # enough to compare epochs
MOST_COUNTED_ROWS = 100_000  # a frequency table of more is scaled down to these, to bound the time
HEAVY_ROW = 0.05  # a row with this fraction of all the weight is too important to hold out


@dataclass(frozen=True)
class Rows:
    X: Any  # in the user's container
    y: Any  # an array, unless a search has put the user's pandas object back
    weights: np.ndarray | None = None  # on the user's scale, which a penalty may depend on
    groups: np.ndarray | None = None
    params: Params = field(default_factory=dict)  # other arguments of fit

    @classmethod
    def of(
        cls, X: TableLike, y: ArrayLike, sample_weight: PerRow = None, groups: PerRow = None
    ) -> "Rows":
        """Check what a user gave."""
        n_rows = count_rows(X)
        y = _read_target(y)
        if len(y) != n_rows:
            raise ValueError(
                f"X and y have inconsistent numbers of rows: X has {n_rows}, and y has {len(y)}."
            )
        weights = _read_weights(sample_weight, n_rows)
        return cls(X, y, weights, _read_groups(groups, weights, n_rows))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_weight(self) -> np.ndarray:
        """A mask. A row of weight zero counts for nothing, and may lack its target and group."""
        return _has_weight(self.weights, len(self))

    @property
    def relative_weights(self) -> np.ndarray | None:
        """At most 1, and None where they make no difference."""
        return check_weights(self.weights, len(self))

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(
            take_rows(self.X, positions),
            _without_objects(take_rows(self.y, positions)),
            None if self.weights is None else self.weights[positions],
            None if self.groups is None else _without_objects(self.groups[positions]),
            {name: self._take_param(name, positions) for name in self.params},
        )

    def without_zero_weights(self) -> "Rows":
        return self if self.has_weight.all() else self.take(np.flatnonzero(self.has_weight))

    def observations(self) -> tuple["Rows", np.ndarray | slice]:
        """One row for each observation, and where each of these rows is found among them.

        Copies become one row with their summed weight, and a count becomes that many rows. Every
        later split, count of people and estimate of noise can then take a row as one observation.
        """
        if expanded := self.expand_counts():
            return expanded
        labels = repeated_rows(self.X, self.y, self.groups)
        if labels is None:
            return self, slice(None)
        first = np.unique(labels, return_index=True)[1]
        totals = np.bincount(labels, self.weights).astype(np.float64)
        return replace(self.take(first), weights=totals), labels

    def expand_counts(self) -> tuple["Rows", np.ndarray] | None:
        """The `observations` of a frequency table, and None for any other table."""
        weights = self.weights
        if weights is None or not are_counts(self.X, self.y, self.groups, weights):
            return None
        sizes = np.ceil(weights * min(1, MOST_COUNTED_ROWS / weights.sum())).astype(int)
        sources = np.arange(len(self)).repeat(sizes)
        return replace(self, weights=weights / sizes).take(sources), sizes.cumsum() - 1

    def fit(self, estimator: SomeModel) -> SomeModel:
        """Fit an estimator of our own, such as a clone, whose metadata requests may be changed."""
        return fit_with(estimator, copy_of(self.X), self.y, self.metadata, self.params)

    def split(self, stratify: bool, seed: int) -> tuple["Rows", "Rows"]:
        """Shuffled rows to train on, and about a quarter to hold out."""
        rng = np.random.default_rng(seed)
        blocks = self.blocks()
        held_out = hold_out(self.strata(stratify), blocks, None, 0.25, rng)
        if not held_out.any():  # each class is a single row or group
            held_out = hold_out(self.strata(False), blocks, None, 0.25, rng)
        if not held_out.any():
            units = "rows" if self.groups is None else "groups"
            raise ValueError(f"There must be at least 2 {units}, so that one can be held out.")
        order = rng.permutation(len(self))
        return self.take(order[~held_out[order]]), self.take(order[held_out[order]])

    def folds(self, n_folds: int, stratify: bool, seed: int) -> list[Fold]:
        """The positions of shuffled training and test rows, from a splitter of scikit-learn's."""
        blocks = self.blocks()
        splitter = make_splitter(n_folds, stratify, blocks is not None, seed)
        return list(splitter.split(self.y, self.y, blocks))

    def blocks(self) -> np.ndarray | None:
        """Labels of the rows that no split may part: a group, or else the copies of a row."""
        return repeated_rows(self.X, self.y) if self.groups is None else self.group_codes

    def strata(self, stratify: bool) -> np.ndarray:
        """The classes of a single target, numbered from 0, or else one stratum for all."""
        if not stratify or np.size(self.y) != len(self):
            return np.zeros(len(self), dtype=int)
        return pd.factorize(np.ravel(self.y), use_na_sentinel=False)[0]

    @property
    def metadata(self) -> Params:
        given = {"sample_weight": self.weights, "groups": self.groups}
        return {name: values for name, values in given.items() if values is not None}

    @property
    def group_codes(self) -> np.ndarray | None:
        return None if self.groups is None else pd.factorize(self.groups, sort=True)[0]

    @property
    def n_units(self) -> int:
        """How many parts a split can tell apart: groups, or else rows."""
        return len(self) if self.groups is None else len(pd.unique(self.groups))

    def _take_param(self, name: str, positions: np.ndarray) -> Any:
        """As in scikit-learn, an argument with one entry per row goes with its rows."""
        value = self.params[name]
        is_sequence = isinstance(value, list | tuple) or getattr(value, "shape", ()) != ()
        if not is_sequence or name.endswith(VALIDATION_ARGUMENTS):
            return value
        return take_rows(value, positions) if count_rows(value) == len(self) else value


@dataclass(frozen=True)
class EncodedRows:
    matrix: np.ndarray  # the table as the schema reads it
    targets: np.ndarray  # encoded by the task
    weights: np.ndarray | None = None  # at most 1, and None where all are equal
    groups: np.ndarray | None = None  # numbered from 0
    class_weights: np.ndarray | None = None
    given: Rows | None = None  # the same rows in the user's container, for the user's own teacher

    @property
    def loss_weights(self) -> np.ndarray | None:
        if self.class_weights is None:
            return self.weights
        by_row = self.class_weights[self.targets]
        if self.weights is not None:
            by_row = by_row * self.weights
        return by_row if np.ptp(by_row) else None

    @property
    def mean_loss_weight(self) -> float:
        """On the user's scale, which tells a light chunk of a stream from a heavy one."""
        given = None if self.given is None else self.given.weights
        mean = 1.0 if given is None else float(given.mean())
        if self.class_weights is None:
            return mean
        return mean * float(np.average(self.class_weights[self.targets], weights=self.weights))

    def take(self, positions: np.ndarray) -> "EncodedRows":
        return replace(
            self,
            matrix=self.matrix[positions],
            targets=self.targets[positions],
            weights=None if self.weights is None else self.weights[positions],
            groups=None if self.groups is None else self.groups[positions],
            given=None if self.given is None else self.given.take(positions),
        )

    def split(self, stratify: bool, seed: int) -> tuple["EncodedRows", "EncodedRows | None"]:
        """Rows to train on, and validation rows if any can be spared."""
        n_rows = len(self.targets)
        fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / n_rows)
        if fraction * n_rows < 1:
            return self, None
        strata = self.targets if stratify else np.zeros(n_rows, dtype=int)
        weights = self.loss_weights
        held_out = hold_out(strata, self.groups, weights, fraction, np.random.default_rng(seed))
        if self.groups is None:
            held_out &= fraction * np.bincount(strata)[strata] >= 1  # a rare class keeps its rows
            if weights is not None:
                held_out &= (weights > 0) & (weights < HEAVY_ROW * weights.sum())
        if not held_out.any():
            return self, None
        return self.take(np.flatnonzero(~held_out)), self.take(np.flatnonzero(held_out))


def _without_objects(y: np.ndarray) -> np.ndarray:
    """scikit-learn refuses numbers and booleans that are held as objects."""
    if not isinstance(y, np.ndarray) or y.dtype != object or y.ndim > 2:
        return y
    if pd.isna(y).any():  # whole numbers would become floats, and long ones lose digits
        return y
    return pd.DataFrame(y, dtype=object).infer_objects().to_numpy().reshape(y.shape)


def _read_target(y: Any) -> np.ndarray:
    if hasattr(y, "toarray"):
        raise ValueError("y must be dense; got a sparse matrix. Call y.toarray().")
    if np.ma.is_masked(y):
        y = np.ma.filled(y.astype(object), np.nan)
    array = np.asarray(y)
    if array.dtype.kind == "T":  # NumPy's StringDType, which scikit-learn does not take
        array = array.astype(object)
    if array.ndim == 0:
        raise ValueError(f"y must have one entry per row; got {y!r}.")
    # NumPy would turn a NaN in a list of text into the label "nan".
    if isinstance(y, list | tuple) and array.dtype.kind == "U" and pd.isna(list(y)).any():
        return np.asarray(y, dtype=object)
    return _without_objects(array)


def _has_weight(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows, dtype=bool)
    # The ratio is what training sees, and it may underflow.
    return weights / (weights.max() or 1) > 0


def _read_weights(sample_weight: PerRow, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    check_weights(sample_weight, n_rows)
    return np.broadcast_to(np.asarray(sample_weight, dtype=np.float64), n_rows).copy()


def _read_groups(groups: PerRow, weights: np.ndarray | None, n_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    # As objects, 1 and "1" stay apart, and a NaN among text stays missing.
    labels = np.asarray(groups, dtype=object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        got = f"shape {labels.shape}" if labels.ndim else repr(groups)
        raise ValueError(
            f"groups must have one label per row, shape ({n_rows},); got {got}. Pass a column "
            "such as frame['customer'], or frame.groupby(columns).ngroup() for several."
        )
    labels = labels.ravel()
    missing = np.flatnonzero(pd.isna(labels) & _has_weight(weights, n_rows))
    if len(missing):
        raise ValueError(
            f"groups has a missing value in {len(missing)} rows; the first is row {missing[0]}. "
            "Give each such row a group of its own."
        )
    return _without_objects(labels)


def weights_by_class(
    class_weight: ClassWeight, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """The weight of each class. `labels` are positions in `classes`."""
    # Any string means "balanced", since random forests also accept "balanced_subsample".
    if isinstance(class_weight, str):
        totals = np.bincount(labels, weights, minlength=len(classes))
        return 1 / np.where(totals > 0, totals, np.inf)
    given = class_weight or {}
    return np.array([given.get(label, 1) for label in classes.tolist()], dtype=np.float64)


def check_class_weight(class_weight: ClassWeight, classes: np.ndarray) -> None:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class; a key is only a mistake if a class also goes without one.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight has {unknown}, but the classes are {labels}.")
    for label, weight in class_weight.items():
        check_number(f"class_weight[{label!r}]", weight)
