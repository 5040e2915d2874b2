"""Which inputs matter most by themselves. They get the extra curves."""

import numpy as np

N_BINS = 10


def rank_inputs(sample: np.ndarray, targets: np.ndarray) -> list[int]:
    """By the variance of the soft targets (rows, outputs) that an input's deciles explain."""
    centred = targets - targets.mean(axis=0)
    levels = np.linspace(0, 1, N_BINS + 1)[1:-1]
    explained = []
    for values in sample.T:
        bins = np.searchsorted(np.quantile(values, levels), values)
        totals = np.array([np.bincount(bins, output) for output in centred.T])
        explained.append(np.sum(totals**2 / np.bincount(bins).clip(1)))
    return np.argsort(np.negative(explained), kind="stable").tolist()
