"""How far the share of rows below a prediction is from the quantile that was asked for."""

from dataclasses import dataclass

import numpy as np

TIE = 1e-5  # of the scaled target


@dataclass(frozen=True)
class Coverage:
    miss: float  # that share, less the quantile
    error: float  # its standard error

    @classmethod
    def of(cls, residuals: np.ndarray, weights: np.ndarray, quantile: float) -> "Coverage":
        """Rows at the prediction count on whichever side helps."""
        below = np.average(residuals < -TIE, weights=weights)
        not_above = np.average(residuals <= TIE, weights=weights)
        share = np.clip(quantile, below, not_above)
        variance = quantile * (1 - quantile) / effective_rows(weights)
        return cls(float(share - quantile), variance**0.5)


def effective_rows(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())
