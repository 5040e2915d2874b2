"""The outcome that must be explained, and the rows that come nearest to it."""

from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from sklearn_pear._checks import is_auto
from sklearn_pear._typing import Label

RISKIEST_SHARE = 1 / 3  # the definition of the riskiest rows, in training and in every figure
SIDES = {"high": 1, "low": -1}
# A class, an output, a side, "all", None for the default, or a class or an output for each row.
Target: TypeAlias = Label | ArrayLike


@dataclass(frozen=True)
class Outcome:
    """A class, each row's predicted class, or one end of a regressor's outputs."""

    position: int | None = None  # in the classes; None for the predicted class, or a regressor
    sign: int = 1  # a contribution times this points towards the outcome; -1 only for "low"

    def nearness(self, outputs: np.ndarray) -> np.ndarray:
        """How near each row is to the outcome.

        `outputs` are probabilities (rows, classes), or one output of a regressor (rows, 1).
        """
        if self.position is None:
            return self.sign * outputs.max(axis=1)
        return outputs[:, self.position]


def is_side(value: Target) -> TypeGuard[str]:
    return isinstance(value, str) and value in SIDES


def resolve_outcome(
    reasons_for: Label,
    classes: np.ndarray | None = None,
    labels: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Outcome:
    """A regressor has no `classes`. `labels` are positions in them, and `weights` the rows' own.

    Class weights must stay out of `weights`: they are there to make a rare class count as common.
    """
    if classes is None:
        if not (is_side(reasons_for) or is_auto(reasons_for)):
            raise ValueError(f"reasons_for must be 'auto', 'high' or 'low'; got {reasons_for!r}.")
        return Outcome(sign=-1 if reasons_for == "low" else 1)
    if reasons_for is None or is_list_like(reasons_for):
        raise ValueError(f"reasons_for must be 'auto' or one class; got {reasons_for!r}.")
    if not is_auto(reasons_for):
        known = np.asarray(classes).tolist()
        if reasons_for not in known:
            raise ValueError(f"reasons_for must be 'auto' or one of {known}; got {reasons_for!r}.")
        return Outcome(known.index(reasons_for))
    if len(classes) > 2:
        return Outcome()
    assert labels is not None
    return Outcome(rarer_class(*np.bincount(labels, weights, minlength=2)))


def rarer_class(first: float, second: float) -> int:
    """From the two classes' totals. A tie goes to the second, which `explain` takes by default."""
    return 0 if first < second and not np.isclose(first / second, 1) else 1


def riskiest_rows(
    nearness: np.ndarray, share: float = RISKIEST_SHARE, weights: np.ndarray | None = None
) -> np.ndarray:
    """The ascending positions of the nearest rows that hold this share of the weight.

    There is at least one. Rows that tie with the last are all in, so their order never matters.
    """
    order = np.argsort(-nearness, kind="stable")
    total = np.arange(1, len(order) + 1) if weights is None else np.cumsum(weights[order])
    # The slack keeps a third of 300 rows at 100, despite rounding.
    last = np.searchsorted(total, share * total[-1] * (1 - 1e-12))
    return np.flatnonzero(nearness >= nearness[order[last]])
