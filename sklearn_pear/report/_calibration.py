"""Whether predictions mean what they say: over all rows, and in some of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_pear.report._bands import Ladder
from sklearn_pear.report._chance import Estimate, Units, any_differs
from sklearn_pear.report._scores import Truth

# A gap matters from this many points of a share, or from this part of a rare outcome's share.
SHARE_GAP = 0.03
RELATIVE_SHARE_GAP = 0.25
# In a regression it matters from this part of the typical error, or of a predicted amount.
ERROR_GAP = 0.2
AMOUNT_GAP = 0.1
# A target is tied if this many groups and this share of the rows have it, such as a claim of 0.
TIED_GROUPS = 5
TIED_SHARE = 0.01
# A quantile this near a tied target, in typical distances, counts as on either side of it.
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
    size: Estimate  # observed less predicted, as far as ties do not explain it
    expected_error: float  # of that size, if the model were right
    matters: bool

    @property
    def p_value(self) -> float:
        return self.size.p_value(self.expected_error)

    def is_off(self, level: float = LEVEL) -> bool:
        return self.matters and self.p_value < level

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
    def of(cls, truth: Truth, outputs: np.ndarray, output: int | None = None) -> "Calibration":
        output = truth.focus if output is None else output
        seen = truth.y if truth.classes is None else 1.0 * (truth.y == output)
        return cls(truth, outputs[:, output], seen)

    @classmethod
    def of_each_class(cls, truth: Truth, outputs: np.ndarray) -> dict[int, "Calibration"]:
        """By output. Of two classes, one says it all."""
        judged = range(outputs.shape[1]) if truth.has_many_classes else [truth.focus]
        return {output: cls.of(truth, outputs, output) for output in judged}

    @classmethod
    def of_predicted_class(cls, truth: Truth, outputs: np.ndarray) -> "Calibration":
        return cls(truth, outputs.max(axis=1), 1.0 * (truth.y == outputs.argmax(axis=1)))

    @cached_property
    def ladder(self) -> Ladder:
        return Ladder.of(self.said, self.truth.units.groups, self.truth.least_shown)

    def gap(self, rows: Any = slice(None)) -> CalibrationGap:
        units = self.truth.units.take(rows)
        if self.truth.loss.quantile is None:
            gap = self._mean_gap(rows, units)
        else:
            gap = self._quantile_gap(rows, units, self.truth.loss.quantile)
        # Rows that were picked for their one outcome say nothing about calibration.
        return replace(gap, matters=False) if self.truth.has_one_outcome else gap

    def curve(self, level: float = LEVEL) -> dict[str, Any]:
        """Bands of rows with like predictions. `noise` is the error that chance would give."""
        units = self.truth.units
        bands = self.ladder.bands()
        gaps = [self.gap(rows) for rows in bands]
        totals = [units.weights[rows].sum() for rows in bands]
        error = np.average([abs(gap.size.value) for gap in gaps], weights=totals)
        errors = [max(gap.size.error, gap.expected_error) for gap in gaps]
        noise = np.sqrt(2 / np.pi) * np.average(errors, weights=totals)
        p_value = any_differs([gap.size for gap in gaps], [gap.p_value for gap in gaps])
        matters = error > max(self._least_gap(units.mean(self.said)), 2 * noise)
        return {
            "predicted": [gap.predicted for gap in gaps],
            "observed": [gap.observed for gap in gaps],
            "error": error,
            "noise": noise,
            "p_value": p_value,
            "is_off": bool(matters and p_value < level and not self.truth.has_one_outcome),
        }

    def actual_against_expected(self) -> list[dict[str, Any]]:
        """By tenth of the prediction. A prediction at or below zero has no ratio."""
        tenths = []
        for rows in self.ladder.bands():
            gap = self.gap(rows)
            tenth = gap.to_dict() | {"ratio": None, "ratio_interval": None}
            if gap.predicted > 0:
                tenth["ratio"] = gap.observed / gap.predicted
                if ends := gap.size.interval(gap.expected_error):
                    tenth["ratio_interval"] = [max(1 + end / gap.predicted, 0) for end in ends]
            tenths.append(tenth)
        return tenths

    def _mean_gap(self, rows: Any, units: Units) -> CalibrationGap:
        seen = self.seen[rows]
        predicted = units.mean(self.said[rows])
        observed = units.mean(seen)
        size = units.estimate(seen - self.said[rows])
        if self.truth.is_amount and 0 < observed < predicted:
            # Rows that fall short by chance lack the large amounts, and so look too steady.
            size = replace(size, influences=size.influences * np.sqrt(predicted / observed))
        expected_error = units.expected_error(self._variances[rows], self._correlation)
        if self.truth.classes is not None:
            interval: Any = units.share_interval(seen)
        else:
            interval = units.estimate(seen).interval(expected_error)
            if interval and self.truth.is_amount:
                interval[0] = max(interval[0], 0.0)
        matters = abs(size.value) > self._least_gap(predicted)
        return CalibrationGap(
            len(seen), predicted, observed, interval, size, expected_error, matters
        )

    @cached_property
    def _correlation(self) -> float:
        return self.truth.units.correlation(self.seen - self.said)

    @cached_property
    def _variances(self) -> np.ndarray:
        """Of each row's target, if the model were right."""
        if self.truth.classes is not None:
            return (self.said * (1 - self.said)).clip(0)
        weights = self.truth.units.weights
        errors = self.seen - self.said
        squares = (errors - self.truth.units.mean(errors)) ** 2
        # Under a deviance, the variance grows with the mean.
        growth = self.said.clip(1e-12) ** (self.truth.loss.power or 0)
        return growth * np.sum(weights**2 * squares) / np.sum(weights**2 * growth)

    def _least_gap(self, predicted: float) -> float:
        if self.truth.classes is not None:
            return _least_share_gap(predicted)
        typical_error = np.sqrt(self.truth.units.mean((self.seen - self.said) ** 2))
        # Where a model is nearly exact, a gap of a part of its error is nothing.
        least = max(ERROR_GAP * typical_error, SHARE_GAP * self.seen.std())
        if not self.truth.is_amount:
            return float(least)
        # Only a deviance promises relative errors for the smallest predictions too.
        if self.truth.loss.power is None:
            predicted = max(predicted, self.truth.units.mean(self.seen))
        return float(min(least, AMOUNT_GAP * abs(predicted)))

    def _quantile_gap(self, rows: Any, units: Units, level: float) -> CalibrationGap:
        errors = self.seen - self.said
        is_covered = errors[rows] <= 0
        # With ties, a right quantile has at most its share below it, and at least that at or below.
        is_too_high = units.mean(is_covered) > level
        widths = self._tie_widths
        counted = errors < -widths if is_too_high else errors <= widths
        size = units.estimate(counted[rows] - level)
        if (size.value > 0) != is_too_high:
            size = replace(size, value=0.0)
        correlation = self.truth.units.correlation(counted - level)
        return CalibrationGap(
            n_rows=len(is_covered),
            predicted=level,
            observed=units.mean(is_covered),
            interval=units.share_interval(is_covered),
            size=size,
            expected_error=units.expected_error(level * (1 - level), correlation),
            matters=abs(size.value) > _least_share_gap(level),
        )

    @cached_property
    def _tie_widths(self) -> np.ndarray:
        """Per row. A smooth model never meets a tied target exactly."""
        units = self.truth.units
        mean_error = units.mean(np.abs(self.seen - self.said))
        widths = np.zeros(len(self.seen))
        values, counts = np.unique(self.seen, return_counts=True)
        for value in values[counts >= max(TIED_GROUPS, TIED_SHARE * len(self.seen))]:
            is_tied = self.seen == value
            if units.take(is_tied).count >= TIED_GROUPS and not is_tied.all():
                # The mean error of a skewed target is far more than a typical distance.
                distance = np.median(np.abs(self.seen[~is_tied] - value))
                widths[is_tied] = TIE_WIDTH * min(mean_error, distance)
        return widths


def _least_share_gap(predicted: float) -> float:
    return min(SHARE_GAP, RELATIVE_SHARE_GAP * min(predicted, 1 - predicted))
