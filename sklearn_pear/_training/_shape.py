"""What a new network and the additive model need to know of the encoded rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._statistics import Statistics
from sklearn_pear._teaching._basis import Basis, count_ramped
from sklearn_pear.nn._knots import place_all_knots

N_BINS = 10


@dataclass(frozen=True)
class Shape:
    sample: np.ndarray
    targets: np.ndarray  # the sample's, (rows, outputs)
    n_rows: int
    n_segments: int  # of a curve
    statistics: Statistics
    signs: np.ndarray | None  # each input's monotonic constraint

    @cached_property
    def placed_knots(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return place_all_knots(self.sample, self.n_segments, self.statistics)

    @cached_property
    def by_relevance(self) -> list[int]:
        """The inputs with knots, by the variance of the targets that their deciles explain."""
        centred = self.targets - self.targets.mean(axis=0)
        levels = np.linspace(0, 1, N_BINS + 1)[1:-1]

        def explained(position: int) -> float:
            values = self.sample[:, position]
            bins = np.searchsorted(np.quantile(values, levels), values)
            totals = np.array([np.bincount(bins, output) for output in centred.T])
            return float(np.sum(totals**2 / np.bincount(bins).clip(1)))

        return sorted(self.placed_knots, key=explained, reverse=True)

    def basis(self, inputs: Inputs, n_scores: int) -> Basis:
        """On the network's own knots, so that the network can equal the model."""
        knots = {position: each.astype(float) for position, (each, _) in self.placed_knots.items()}
        ramped = self.by_relevance[: count_ramped(self.n_rows, n_scores)]
        signs = np.zeros(self.sample.shape[1], dtype=int) if self.signs is None else self.signs
        return Basis.of(inputs, self.sample, knots, ramped, signs)
