"""The one rule for values that could point at a person, which nothing that leaves a fit may hold.

A person is a row, or a group where there are groups. Weights never count.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MIN_PEOPLE = 5
# A column with no more values than this is like a grade, whose rare values are no identifiers,
# unless more than a few of them belong to one person each, or all do and stand among gaps.
FEW_LEVELS = 10
FEW_SINGLES = 3
FAR_OUT = 3  # interquartile ranges beyond a quartile, where an amount singles its owner out


def count_people(codes: np.ndarray, n_codes: int, groups: np.ndarray | None = None) -> np.ndarray:
    """How many people hold each code. A negative code is a gap. Groups are numbered from 0."""
    is_present = codes >= 0
    codes = codes[is_present]
    if groups is not None:
        codes = np.unique(groups[is_present].astype(np.int64) * n_codes + codes) % n_codes
    return np.bincount(codes, minlength=n_codes)


def are_rare(people: np.ndarray, n_gaps: int = 0) -> np.ndarray:
    """Which of a column's values must be hidden, from the number of people who hold each."""
    is_grade = np.count_nonzero(people) <= FEW_LEVELS
    is_grade &= np.count_nonzero(people == 1) <= FEW_SINGLES
    are_lone_entries = n_gaps >= MIN_PEOPLE and (people <= 1).all()
    return (people < MIN_PEOPLE) & (are_lone_entries or not is_grade)


def rare_cells(column: Any, groups: np.ndarray | None = None) -> np.ndarray:
    """Which cells of a column hold a value that must be hidden. A gap never does."""
    codes, values = pd.factorize(pd.Series(column))
    is_rare = are_rare(count_people(codes, len(values), groups), int((codes < 0).sum()))
    return np.append(is_rare, False)[codes]


def warn_of_rare_classes(indices: np.ndarray, groups: np.ndarray | None) -> None:
    """A class cannot be hidden, since scikit-learn's scorers and wrappers need every one."""
    people = count_people(indices, indices.max() + 1, groups)
    if n_rare := np.count_nonzero(are_rare(people) & (people > 0)):
        warnings.warn(
            f"y has {n_rare} classes that fewer than {MIN_PEOPLE} "
            f"{'rows' if groups is None else 'groups'} share, and the model names every class. If "
            "they could point at a person, merge them into one before you share the model.",
            UserWarning,
            stacklevel=2,
        )


@dataclass(frozen=True)
class Amounts:
    """The distinct values of a numeric column, from the lowest."""

    values: np.ndarray
    codes: np.ndarray  # each row's place among them, or -1 for a gap
    is_rare: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray, groups: np.ndarray | None) -> "Amounts":
        is_present = ~np.isnan(column)
        codes = np.full(len(column), -1)
        values, codes[is_present] = np.unique(column[is_present], return_inverse=True)
        people = count_people(codes, len(values), groups)
        # Among a handful of groups, an amount that they all have points at none of them.
        is_common = people == (len(column) if groups is None else groups.max() + 1)
        return cls(values, codes, are_rare(people) & ~is_common)

    def blurred(self) -> np.ndarray:
        """The values, but each rare one is the mean of the middle three in its block of five."""
        if not self.is_rare.any():
            return self.values
        width = min(MIN_PEOPLE, len(self.values))
        n_blocks = len(self.values) // width
        middles = self.values[: n_blocks * width].reshape(n_blocks, width)[:, 1:-1]
        means = (middles / middles.shape[1]).sum(axis=1)
        if not (self.values % 1).any():
            means = means.round()
        block = np.minimum(np.arange(len(self.values)) // width, n_blocks - 1)
        return np.where(self.is_rare, means[block], self.values)

    def widened(self, edges: np.ndarray) -> np.ndarray:
        """The minimum, quartiles and maximum, in any units, with a rare outlier rounded outwards.

        It moves by up to a tenth of its distance from the quartile.
        """
        edges = edges.copy()
        fence = FAR_OUT * (edges[-2] - edges[1])
        for end, quartile, outwards in [(0, 1, np.floor), (-1, -2, np.ceil)]:
            distance = abs(edges[end] - edges[quartile])
            if fence < distance < np.inf and self.is_rare[end]:
                step = 10 ** (np.floor(np.log10(distance)) - 1)
                edges[end] = outwards(edges[end] / step) * step
        return edges
