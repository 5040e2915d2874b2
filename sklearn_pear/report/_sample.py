"""Which rows are explained."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

# SHAP's time grows with rows times columns.
EXPLAINED_CELLS = 3000
LEAST_ROWS = 30
# All segments together get this many samples' worth of rows.
SEGMENT_SAMPLES = 3
LEAST_SEGMENT_ROWS = 10


@dataclass(frozen=True)
class Sample:
    """A random sample of all rows, then more of those above the cut-off, then of each segment.

    Every part takes its rows in one random order, so that the parts share as many as they can.
    """

    positions: np.ndarray  # among the scored rows
    n_random: int
    n_decided: int  # the first rows, which hold the random sample and that above the cut-off
    above: np.ndarray  # places in `positions`
    by_segment: dict[str, np.ndarray]  # the same
    outside: dict[str, np.ndarray]  # the same, for a random sample of each segment's other rows

    @classmethod
    def of(
        cls, order: np.ndarray, size: int, is_above: np.ndarray, segments: dict[str, np.ndarray]
    ) -> "Sample":
        random = order[:size]
        above = order[is_above[order]][:size]
        fair_share = SEGMENT_SAMPLES * size // max(len(segments), 1)
        per_segment = min(size, max(LEAST_SEGMENT_ROWS, fair_share))
        by_segment = {
            name: order[is_inside[order]][:per_segment] for name, is_inside in segments.items()
        }
        positions = pd.Index(pd.unique(np.concatenate([random, above, *by_segment.values()])))
        return cls(
            positions=positions.to_numpy(),
            n_random=len(random),
            n_decided=len(np.union1d(random, above)),
            above=positions.get_indexer(above),
            by_segment={name: positions.get_indexer(rows) for name, rows in by_segment.items()},
            outside={
                name: _while_explained(positions, order[~is_inside[order]])
                for name, is_inside in segments.items()
            },
        )


def _while_explained(positions: pd.Index, shuffled: np.ndarray) -> np.ndarray:
    """Beyond the first row that is not explained, small segments would count too much."""
    places = positions.get_indexer(shuffled)
    return places[np.logical_and.accumulate(places >= 0)]


def sample_size(max_samples: int, n_columns: int) -> int:
    return min(max_samples, max(LEAST_ROWS, EXPLAINED_CELLS // n_columns))
