"""The bins into which LIME sorts a number: its quartiles, or the levels of a grade.

They are the lime package's, except that a column which is mostly at its maximum gets a bin for that
value. The package puts all of its rows into one bin, and so gives the column 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from sklearn_pear._tables._layout import Role
from sklearn_pear.explainers._reference import Reference

_UNSEEN_GRADE_ROWS = 0.25  # a grade that the background lacks counts as this part of a row
_MOMENT_WEIGHT = 1e6  # so large that least squares meets the moments all but exactly
_ROUNDING = 1e-9


@dataclass(frozen=True)
class NumberBins:
    """One input's bins, each a truncated normal. A value on an edge lies in the bin below."""

    edges: np.ndarray  # (bins + 1,)
    share: np.ndarray  # of all rows, those with a missing value included
    mean: np.ndarray
    std: np.ndarray
    is_grade: bool = False

    @property
    def has_tied_minimum(self) -> bool:
        return not self.is_grade and self.edges[0] == self.edges[1] < self.edges[-1]

    @property
    def has_tied_maximum(self) -> bool:
        """Then the last bin holds the maximum, and the first all other values."""
        return not self.is_grade and self.edges[0] < self.edges[1] == self.edges[-1]

    @property
    def is_discrete(self) -> bool:
        """Whether it is a grade or a flag, which is a number with two values."""
        return self.is_grade or (np.count_nonzero(self.share) == 2 and not self.std.any())


def number_bins(reference: Reference) -> dict[int, NumberBins]:
    """By position, for the inputs that hold a number."""
    layout = reference.layout
    population = reference.population
    is_number = layout.role == Role.VALUE
    n_numbers = np.bincount(layout.column, is_number)
    found = {}
    for position in np.flatnonzero(is_number).tolist():
        names = ("edges", "bin_share", "bin_mean", "bin_std")
        bins = NumberBins(*(population[name][position] for name in names))
        # The inputs of one column must share its cells.
        is_alone = n_numbers[layout.column[position]] == 1
        if position in reference.grades and is_alone and bins.share.any():
            sample = _background_values(reference, position)
            bins = _by_grade(bins, reference.grades[position], sample)
        found[position] = bins
    return found


def _background_values(reference: Reference, position: int) -> np.ndarray:
    """Without the missing values, and without what filled them."""
    layout = reference.layout
    rows = reference.background_rows
    flags = (layout.column == layout.column[position]) & (layout.role == Role.MISSING)
    edges = reference.training["edges"][flags]
    is_flagged = (rows[:, flags] > (edges[:, 0] + edges[:, -1]) / 2).any(axis=1)
    values = rows[~is_flagged, position]
    return values[~np.isnan(values)]


def _by_grade(quartiles: NumberBins, grades: np.ndarray, sample: np.ndarray) -> NumberBins:
    """One bin for each of the rising values `grades`.

    Only the quartiles' moments are stored, so the grades' shares are recovered from those.
    """
    borders = (grades[1:] + grades[:-1]) / 2
    counts = np.bincount(borders.searchsorted(sample), minlength=len(grades))
    prior = np.maximum(counts, _UNSEEN_GRADE_ROWS)
    slack = _ROUNDING * np.ptp(grades)
    quartile = quartiles.edges[1:-1].searchsorted(grades - slack)
    is_top = grades + slack >= quartiles.edges[-1]
    if quartiles.has_tied_maximum:
        quartile[is_top] = len(quartiles.share) - 1
    is_seen = (grades + slack >= quartiles.edges[0]) & (grades - slack <= quartiles.edges[-1])
    share = np.zeros(len(grades))
    for index in np.unique(quartile[is_seen]):
        inside = is_seen & (quartile == index)
        offsets = (grades[inside] - quartiles.mean[index]) / (np.ptp(grades) or 1)
        variance = (quartiles.std[index] / (np.ptp(grades) or 1)) ** 2
        share[inside] = quartiles.share[index] * _match_moments(prior[inside], offsets, variance)
    edges = np.concatenate([grades[:1], borders, grades[-1:]])
    return NumberBins(edges, share, grades, np.zeros(len(grades)), is_grade=True)


def _match_moments(prior: np.ndarray, offsets: np.ndarray, variance: float) -> np.ndarray:
    """The shares nearest to `prior` under which `offsets` have mean 0 and this variance.

    That is exact for up to three grades in a quartile, whatever the prior.
    """
    root = np.sqrt(prior / prior.sum())
    moments = _MOMENT_WEIGHT * np.vander(offsets, 3, increasing=True).T
    wanted = _MOMENT_WEIGHT * np.array([1, 0, variance])
    shares = nnls(np.vstack([moments, np.diag(1 / root)]), np.concatenate([wanted, root]))[0]
    shares = np.where(shares > _ROUNDING, shares, 0)
    return shares / shares.sum()
