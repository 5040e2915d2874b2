"""How well a model predicts: its loss, its other scores and its calibration."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn import metrics

from sklearn_pear._refitting._losses import Loss
from sklearn_pear._typing import State
from sklearn_pear.report._statistics import ALPHA, Estimate, Index, Units

N_BINS = 10
LEAST_BIN_ROWS = 20  # a calibration curve of smaller bins shows only noise
# With enough rows any miscalibration is significant, so it must also be large enough to act on.
# That is 3 points of a probability, or a quarter of a rare outcome's probability. In a regression
# it is a fifth of the typical error, or a tenth of a predicted amount.
LEAST_POINTS = 0.03
LEAST_OF_RARE = 0.25
LEAST_OF_ERROR = 0.2
LEAST_OF_AMOUNT = 0.1
# A target is tied if this many groups and this share of the rows have it, such as a claim of 0.
TIED_GROUPS = 5
TIED_SHARE = 0.01
# A quantile this near a tied target, in typical distances, counts as on either side of it.
TIE_WIDTH = 0.1


@dataclass(frozen=True)
class Targets:
    """What happened in the scored rows, and the loss by which every model is judged."""

    y: np.ndarray  # a class's position, or the value of the output in focus
    units: Units
    loss: Loss
    focus: int  # the class or output that the report is about
    classes: np.ndarray | None
    least_shown: int  # the fewest rows, or groups, whose figures may be shown

    @property
    def has_many_classes(self) -> bool:
        return self.classes is not None and len(self.classes) > 2

    @property
    def has_one_outcome(self) -> bool:
        return not np.ptp(self.y)

    @property
    def is_amount(self) -> bool:
        """Whether the mean of a count or an amount is predicted."""
        return self.classes is None and self.loss.quantile is None and bool(self.y.min() >= 0)

    def losses(self, outputs: np.ndarray) -> np.ndarray:
        return self.loss.by_row(self.y, outputs[:, self.focus] if self.classes is None else outputs)

    def mean_loss(self, outputs: np.ndarray, rows: Index = slice(None)) -> float:
        return self._as_shown(self.units.take(rows).mean(self.losses(outputs)[rows]))

    def loss_interval(self, outputs: np.ndarray, rows: Index) -> list[float] | None:
        interval = self.units.take(rows).estimate(self.losses(outputs)[rows]).interval()
        return None if interval is None else [self._as_shown(max(end, 0)) for end in interval]

    def _as_shown(self, mean: float) -> float:
        return float(np.sqrt(mean) if self.loss.name == "squared_error" else mean)

    def loss_difference(self, first: np.ndarray, second: np.ndarray) -> State:
        """The first outputs' loss less the second's, with a 95% interval over paired rows."""
        estimate = self._loss_estimate(first) - self._loss_estimate(second)
        # Two ways of computing the same predictions differ by this much.
        rounding = 1e-6 * self.mean_loss(first)
        low, high = estimate.interval(least_error=rounding) or [estimate.value] * 2
        is_significant = estimate.is_significant(ALPHA, rounding)
        return {"mean": estimate.value, "low": low, "high": high, "is_significant": is_significant}

    def _loss_estimate(self, outputs: np.ndarray) -> Estimate:
        estimate = self.units.estimate(self.losses(outputs))
        if self.loss.name != "squared_error" or not estimate.value:
            return estimate
        # The delta method: the slope of the root is 1 / (2 root).
        root = estimate.value**0.5
        return replace(estimate, value=root, influences=estimate.influences / (2 * root))

    def constant(self) -> np.ndarray:
        """The outputs of the best prediction that reads no column."""
        weights = self.units.weights
        if self.classes is not None:
            totals = np.bincount(self.y, weights, minlength=len(self.classes))
            return np.tile(totals / totals.sum(), (len(self.y), 1))
        value = self.units.mean(self.y)
        if self.loss.quantile is not None:
            value = np.quantile(self.y, self.loss.quantile, weights=weights, method="inverted_cdf")
        return np.full((len(self.y), self.focus + 1), value)

    def scores(self, outputs: np.ndarray, labels: np.ndarray | None) -> dict[str, float]:
        """The loss comes first. `labels` are the positions of the predicted classes."""
        scores = {self.loss.title: self.mean_loss(outputs)}
        measures = {}
        predicted = outputs[:, self.focus if self.classes is None else 1]
        if self.classes is not None:
            scores["accuracy"] = self.units.mean(self.y == labels)
            if not self.has_many_classes and not self.has_one_outcome:
                measures = {"ROC AUC": metrics.roc_auc_score}
        elif self.loss.name == "quantile":
            scores["share covered"] = self.units.mean(self.y <= predicted)
        else:
            measures = {
                "root mean squared error": metrics.root_mean_squared_error,
                "mean absolute error": metrics.mean_absolute_error,
                "R²": metrics.r2_score,
            }
        for name, measure in measures.items():
            scores[name] = measure(self.y, predicted, sample_weight=self.units.weights)
        return scores


@dataclass(frozen=True)
class Calibration:
    """Predicted against observed, for one output. A quantile is held to the share it covers."""

    targets: Targets
    observed: np.ndarray
    served: np.ndarray  # the predictions that are shown
    predicted: np.ndarray  # those that are tested, without the shift from class weights

    def figures(self, rows: Index = slice(None), alpha: float = ALPHA) -> State:
        """The means of some rows, a 95% interval of the observed one, and whether they differ."""
        targets = self.targets
        units = targets.units.take(rows)
        observed = self.observed[rows]
        served = units.mean(self.served[rows])
        if targets.loss.quantile is not None:
            observed = observed <= self.predicted[rows]
            served = targets.loss.quantile
        if targets.classes is not None or targets.loss.quantile is not None:
            interval: list[float] | None = units.share_interval(observed)
        else:
            interval = units.estimate(observed).interval(least_error=self._error_if_right(rows))
            if interval and targets.is_amount:
                interval[0] = max(interval[0], 0.0)
        has_class_weights = not np.array_equal(self.served, self.predicted)
        unshifted = units.mean(self.predicted[rows]) if has_class_weights else None
        return {
            "n_rows": len(observed),
            "predicted": served,
            "without_class_weights": unshifted,
            "observed": units.mean(observed),
            "interval": interval,
            "is_off": self.is_off(rows, alpha),
        }

    def is_off(self, rows: Index, alpha: float) -> bool:
        """Whether the rows' mean is missed by more than chance, and by enough to act on."""
        targets = self.targets
        if targets.has_one_outcome:  # rows that were picked for it say nothing about calibration
            return False
        if targets.loss.quantile is not None:
            return self._quantile_is_off(rows, targets.loss.quantile, alpha)
        units = targets.units.take(rows)
        predicted = units.mean(self.predicted[rows])
        residual = self._residual(rows)
        if abs(residual.value) <= self._least_miss(predicted):
            return False
        least_error = self._error_if_right(rows)
        if targets.classes is None and not targets.is_amount:
            return residual.is_significant(alpha, least_error)
        # Student's error grows with the excess events, and so misses 9 where 1 is expected. An
        # exact interval sees those, but is weak where predictions vary. Each gets half of alpha.
        if residual.is_significant(alpha / 2, least_error):
            return True
        if targets.is_amount:
            return predicted < units.amount_lower_end(self.observed[rows], alpha / 2, least_error)
        low, high = units.exact_interval(self.observed[rows], alpha / 2)
        return not low <= predicted <= high

    def curve(self, alpha: float = ALPHA) -> State:
        """`error` is the expected calibration error, and `noise` what chance alone makes of it."""
        bins = self.bins()
        figures = [self.figures(rows, alpha / len(bins)) for rows in bins]
        weights = [self.targets.units.weights[rows].sum() for rows in bins]
        misses = [abs(each["observed"] - each["predicted"]) for each in figures]
        errors = [max(self._residual(rows).error, self._error_if_right(rows)) for rows in bins]
        off = [j for j, each in enumerate(figures) if each["is_off"]]
        return {
            "predicted": [each["predicted"] for each in figures],
            "observed": [each["observed"] for each in figures],
            "error": np.average(misses, weights=weights),
            # The mean of |z| is sqrt(2 / pi) for a standard normal z.
            "noise": np.sqrt(2 / np.pi) * np.average(errors, weights=weights),
            "worst_bin": figures[max(off, key=lambda j: misses[j])] if off else None,
        }

    def actual_against_expected(self) -> list[State]:
        """By tenth of the prediction. A prediction at or below zero has no ratio."""
        tenths = []
        for rows in self.bins():
            tenth: State = self.figures(rows) | {"ratio": None, "ratio_interval": None}
            if (expected := tenth["predicted"]) > 0:
                tenth["ratio"] = tenth["observed"] / expected
                if ends := self._residual(rows).interval(least_error=self._error_if_right(rows)):
                    tenth["ratio_interval"] = [max(1 + end / expected, 0) for end in ends]
            tenths.append(tenth)
        return tenths

    def bins(self) -> list[np.ndarray]:
        """The positions of each tenth of the rows, or of fewer bins where rows are few or tied."""
        n_rows = len(self.served)
        n_bins = np.clip(n_rows // LEAST_BIN_ROWS, 1, N_BINS)
        counts = np.bincount(self._blocks)
        middles = counts.cumsum() - counts / 2
        bins = (middles * n_bins // n_rows).astype(int)[self._blocks]
        bins = _merge_neighbours(bins, np.arange(n_rows), LEAST_BIN_ROWS // 2)
        return [np.flatnonzero(bins == number) for number in range(bins.max() + 1)]

    def tenth_near(self, value: float) -> np.ndarray:
        """The positions of the tenth of the rows whose predictions are nearest to `value`."""
        means = np.bincount(self._blocks, self.served) / np.bincount(self._blocks)
        distances = np.abs(means - value)[self._blocks]
        size = min(max(round(len(distances) / N_BINS), LEAST_BIN_ROWS), len(distances))
        return np.flatnonzero(distances <= np.sort(distances)[size - 1])

    @cached_property
    def _blocks(self) -> np.ndarray:
        """Each row's block of neighbouring predictions, which holds all ties and several people.

        Bins are made of whole blocks, so that subtracting one from another singles nobody out.
        """
        _, ranks = np.unique(self.served, return_inverse=True)
        return _merge_neighbours(ranks, self.targets.units.groups, self.targets.least_shown)

    def _residual(self, rows: Index) -> Estimate:
        """The mean of the observed less the predicted."""
        units = self.targets.units.take(rows)
        residual = units.estimate(self.observed[rows] - self.predicted[rows])
        observed = units.mean(self.observed[rows])
        if self.targets.is_amount and observed > 0 > residual.value:
            # Rows that fall short by chance lack the large amounts, and understate their variance.
            scale = np.sqrt(1 - residual.value / observed)
            return replace(residual, influences=scale * residual.influences)
        return residual

    def _error_if_right(self, rows: Index) -> float:
        """The mean residual's standard error if the model is right, as in a score test."""
        variances, correlation = self._spread_if_right
        return self.targets.units.take(rows).expected_error(variances[rows], correlation)

    @cached_property
    def _spread_if_right(self) -> tuple[np.ndarray, float]:
        """Each row's variance, and the intraclass correlation of the residuals."""
        units = self.targets.units
        residuals = self.observed - self.predicted
        variances = (self.predicted * (1 - self.predicted)).clip(0)
        if self.targets.classes is None:
            # Under a Tweedie deviance, the variance is a dispersion times mean ** power.
            shape = self.predicted.clip(1e-12) ** (self.targets.loss.power or 0)
            squares = (residuals - units.mean(residuals)) ** 2
            variances = shape * np.sum(units.weights**2 * squares) / (units.weights**2 @ shape)
        return variances, units.correlation(residuals)

    def _least_miss(self, predicted: float) -> float:
        targets = self.targets
        if targets.classes is not None or targets.loss.quantile is not None:
            return min(LEAST_POINTS, LEAST_OF_RARE * min(predicted, 1 - predicted))
        typical_error = np.sqrt(targets.units.mean((self.observed - self.predicted) ** 2))
        # Where a model is nearly exact, a part of its error is nothing.
        least = max(LEAST_OF_ERROR * typical_error, LEAST_POINTS * self.observed.std())
        if not targets.is_amount:
            return float(least)
        # Only a deviance promises relative errors for the smallest predictions too.
        if targets.loss.power is None:
            predicted = max(predicted, targets.units.mean(self.observed))
        return float(min(least, LEAST_OF_AMOUNT * abs(predicted)))

    def _quantile_is_off(self, rows: Index, level: float, alpha: float) -> bool:
        """A right quantile has at most its share of y below it, and at least that at or below."""
        units = self.targets.units.take(rows)
        residuals = (self.observed - self.predicted)[rows]
        is_below = residuals < -self._tie_widths[rows]
        is_covered = residuals <= self._tie_widths[rows]
        least = self._least_miss(level)
        if units.mean(is_below) > level + least:
            return units.exact_interval(is_below, alpha)[0] > level
        if units.mean(is_covered) < level - least:
            return units.exact_interval(is_covered, alpha)[1] < level
        return False

    @cached_property
    def _tie_widths(self) -> np.ndarray:
        """Per row, how near counts as equal. A smooth model never meets a tied target exactly."""
        units = self.targets.units
        mean_error = units.mean(np.abs(self.observed - self.predicted))
        widths = np.zeros(len(self.observed))
        values, counts = np.unique(self.observed, return_counts=True)
        for value in values[counts >= max(TIED_GROUPS, TIED_SHARE * len(widths))]:
            is_tied = self.observed == value
            if units.take(is_tied).count >= TIED_GROUPS and not is_tied.all():
                # The mean error of a skewed target is far more than a typical distance.
                distance = np.median(np.abs(self.observed[~is_tied] - value))
                widths[is_tied] = TIE_WIDTH * min(mean_error, distance)
        return widths


def _merge_neighbours(ranks: np.ndarray, groups: np.ndarray, least_groups: int) -> np.ndarray:
    """Join neighbouring ranks until each part holds enough groups, and number the parts from 0."""
    order = np.argsort(ranks, kind="stable")
    is_last_of_rank = np.diff(ranks[order], append=-1) != 0
    numbers = []
    n_full = 0
    present = set()
    for group, is_last in zip(groups[order].tolist(), is_last_of_rank.tolist(), strict=True):
        numbers.append(n_full)
        present.add(group)
        if is_last and len(present) >= least_groups:
            n_full += 1
            present = set()
    merged = np.empty(len(ranks), dtype=int)
    merged[order] = np.minimum(numbers, max(n_full - 1, 0))
    return merged
