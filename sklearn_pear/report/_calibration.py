"""Whether predictions mean what they say: over all rows, and in some of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from sklearn_pear.report._chance import (
    effective_rows,
    mean_interval,
    p_value,
    share_interval,
    standard_error,
)
from sklearn_pear.report._scores import Truth

N_BINS = 10
LEAST_BIN_ROWS = 20
# A gap matters from this many points of a share, or from this part of a rare outcome's share.
SHARE_GAP = 0.03
RELATIVE_SHARE_GAP = 0.25
# In a regression it matters from this part of the typical error, or of a predicted amount.
ERROR_GAP = 0.2
AMOUNT_GAP = 0.1
# A target this near a predicted quantile, in mean absolute errors, counts as on either side.
TIE_WIDTH = 0.1
# A model also errs by the chance of its training rows, so the test of all rows is strict.
LEVEL = 0.001


@dataclass(frozen=True)
class CalibrationGap:
    """Predicted against observed, in some rows."""

    n_rows: int
    predicted: float
    observed: float
    interval: list[float] | None  # of what was observed
    size: float  # observed less predicted, as far as ties do not explain it
    error: float  # its standard error
    matters: bool

    def is_off(self, level: float = LEVEL) -> bool:
        return self.matters and p_value(self.size, self.error) < level

    def to_dict(self) -> dict[str, Any]:
        return {
            "n_rows": self.n_rows,
            "predicted": self.predicted,
            "observed": self.observed,
            "interval": self.interval,
        }


@dataclass(frozen=True)
class Calibration:
    """A quantile says what share of the targets lie below it, and is held to that share."""

    truth: Truth
    said: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(cls, truth: Truth, outputs: np.ndarray) -> "Calibration":
        seen = truth.y if truth.classes is None else 1.0 * (truth.y == truth.focus)
        return cls(truth, outputs[:, truth.focus], seen)

    @classmethod
    def of_predicted_class(cls, truth: Truth, outputs: np.ndarray) -> "Calibration":
        return cls(truth, outputs.max(axis=1), 1.0 * (truth.y == outputs.argmax(axis=1)))

    def gap(self, rows: Any = slice(None)) -> CalibrationGap:
        if self.truth.loss.quantile is not None:
            return self._quantile_gap(rows, self.truth.loss.quantile)
        weights = self.truth.weights[rows]
        said = self.said[rows]
        seen = self.seen[rows]
        predicted = float(np.average(said, weights=weights))
        observed = float(np.average(seen, weights=weights))
        size = observed - predicted
        # Few rows with rare events look too steady by themselves.
        own_error = standard_error((seen - said - size) ** 2, weights)
        error = max(own_error, standard_error(self._expected_variances()[rows], weights))
        if self.truth.classes is None:
            interval = mean_interval(seen, weights)
        else:
            interval = share_interval(observed, effective_rows(weights))
        matters = abs(size) > self._least_gap(predicted)
        return CalibrationGap(len(said), predicted, observed, interval, size, error, matters)

    def curve(self) -> dict[str, Any]:
        """Groups of rows with like predictions. `noise` is the error that chance would give."""
        n_bins = int(np.clip(len(self.said) // LEAST_BIN_ROWS, 1, N_BINS))
        bins = np.array_split(np.argsort(self.said, kind="stable"), n_bins)
        gaps = [self.gap(rows) for rows in bins]
        totals = [self.truth.weights[rows].sum() for rows in bins]
        error = np.average([abs(gap.size) for gap in gaps], weights=totals)
        noise = np.sqrt(2 / np.pi) * np.average([gap.error for gap in gaps], weights=totals)
        statistic = sum((gap.size / gap.error) ** 2 for gap in gaps if gap.error)
        is_chance = stats.chi2.sf(statistic, n_bins) >= LEVEL
        least = SHARE_GAP if self.truth.classes is not None else self._least_gap(np.inf)
        return {
            "predicted": [gap.predicted for gap in gaps],
            "observed": [gap.observed for gap in gaps],
            "error": error,
            "noise": noise,
            "is_off": bool(error > max(least, 2 * noise) and not is_chance),
        }

    def _expected_variances(self) -> np.ndarray:
        if self.truth.classes is not None:
            return self.said * (1 - self.said)
        weights = self.truth.weights
        errors = self.seen - self.said
        squares = (errors - np.average(errors, weights=weights)) ** 2
        # Under a deviance, the variance grows with the mean.
        growth = self.said.clip(1e-12) ** (self.truth.loss.power or 0)
        return growth * np.sum(weights**2 * squares) / np.sum(weights**2 * growth)

    def _least_gap(self, predicted: float) -> float:
        if self.truth.classes is not None:
            return _least_share_gap(predicted)
        weights = self.truth.weights
        typical_error = np.sqrt(np.average((self.seen - self.said) ** 2, weights=weights))
        # Where a model is nearly exact, a gap of a part of its error is nothing.
        least = max(ERROR_GAP * typical_error, SHARE_GAP * self.seen.std())
        if self.truth.loss.power is not None:
            return float(min(least, AMOUNT_GAP * abs(predicted)))
        return float(least)

    def _quantile_gap(self, rows: Any, level: float) -> CalibrationGap:
        weights = self.truth.weights[rows]
        errors = self.seen - self.said
        tie = TIE_WIDTH * np.average(np.abs(errors), weights=self.truth.weights)
        below, covered, within_reach = (
            float(np.average(errors[rows] <= limit, weights=weights)) for limit in (-tie, 0, tie)
        )
        size = max(below - level, 0) + min(within_reach - level, 0) if tie else 0.0
        n_rows = effective_rows(weights)
        error = float(np.sqrt(level * (1 - level) / n_rows))
        matters = abs(size) > _least_share_gap(level)
        interval = share_interval(covered, n_rows)
        return CalibrationGap(len(weights), level, covered, interval, size, error, matters)


def _least_share_gap(predicted: float) -> float:
    return min(SHARE_GAP, RELATIVE_SHARE_GAP * min(predicted, 1 - predicted))
