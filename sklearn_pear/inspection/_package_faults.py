"""The columns in which the lime package is wrong, whatever the model does."""

from dataclasses import dataclass

import numpy as np

from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear.explainers._number_bins import number_bins

ROUNDING = 1e-9  # of a column's range


@dataclass(frozen=True)
class PackageFaults:
    """One flag for each of the user's columns."""

    blind: np.ndarray  # over three quarters of the rows are at the maximum, so the package gives 0
    misplaced: np.ndarray  # a quarter are at a minimum other than 0, for which it samples 0


def package_faults(subject: ExplanationSubject) -> PackageFaults:
    """Flags and grades have neither fault, since "lime_package" declares them as categories."""
    layout = subject.reference.layout
    blind, misplaced = np.zeros((2, len(subject.feature_names)), dtype=bool)
    for position, bins in number_bins(subject.reference).items():
        if bins.is_discrete:
            continue
        column = subject.columns[layout.column[position]]
        from_zero = abs(bins.edges[0] - layout.origin[position])
        blind[column] = bins.has_tied_maximum
        misplaced[column] = bins.has_tied_minimum and from_zero > ROUNDING * np.ptp(bins.edges)
    return PackageFaults(blind, misplaced)
