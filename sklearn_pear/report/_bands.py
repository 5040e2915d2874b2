"""Sets of rows with like predictions, which do not depend on the order of the rows."""

from dataclasses import dataclass

import numpy as np

N_BANDS = 10
LEAST_BAND_ROWS = 20


@dataclass(frozen=True)
class Ladder:
    """Rows by their predictions, on rungs that are never split.

    Tied rows share a rung. Every set is made of whole rungs, so where each rung holds several
    people, no two sets differ by one of them.
    """

    rungs: np.ndarray  # per row, from 0 for the lowest predictions
    heights: np.ndarray  # per rung, its mean prediction

    @classmethod
    def of(cls, predictions: np.ndarray, groups: np.ndarray, least_groups: int) -> "Ladder":
        _, ties = np.unique(predictions, return_inverse=True)
        rungs = _merged(ties, groups, least_groups)
        return cls(rungs, np.bincount(rungs, predictions) / np.bincount(rungs))

    def bands(self) -> list[np.ndarray]:
        """The positions of each tenth, or of fewer parts where rows are few or tied."""
        n_rows = len(self.rungs)
        n_bands = int(np.clip(n_rows // LEAST_BAND_ROWS, 1, N_BANDS))
        counts = np.bincount(self.rungs)
        middles = counts.cumsum() - counts / 2
        bands = (middles * n_bands // n_rows).astype(int)[self.rungs]
        bands = _merged(bands, np.arange(n_rows), LEAST_BAND_ROWS // 2)
        return [np.flatnonzero(bands == band) for band in range(bands.max() + 1)]

    def tenth(self, distances: np.ndarray) -> np.ndarray:
        """The positions of the tenth of the rows whose rungs have the smallest `distances`."""
        by_row = distances[self.rungs]
        size = min(max(round(len(by_row) / N_BANDS), LEAST_BAND_ROWS), len(by_row))
        return np.flatnonzero(by_row <= np.sort(by_row)[size - 1])


def _merged(steps: np.ndarray, groups: np.ndarray, least_groups: int) -> np.ndarray:
    """Join neighbouring steps until each holds enough groups, and number them from 0."""
    order = np.argsort(steps, kind="stable")
    is_last_of_step = np.diff(steps[order], append=-1) != 0
    numbers = []
    n_full = 0
    present = set()
    for group, is_last in zip(groups[order].tolist(), is_last_of_step.tolist(), strict=True):
        numbers.append(n_full)
        present.add(group)
        if is_last and len(present) >= least_groups:
            n_full += 1
            present = set()
    merged = np.empty(len(steps), dtype=int)
    merged[order] = np.minimum(numbers, max(n_full - 1, 0))
    return merged
