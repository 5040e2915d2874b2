"""The losses of a regression. One class says all that the library needs to know of each.

For training, a loss is scaled so that a model that reads no column scores near 1.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Real
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import xlogy
from sklearn.linear_model import QuantileRegressor, Ridge, TweedieRegressor
from sklearn.metrics import d2_pinball_score, d2_tweedie_score, r2_score
from torch import Tensor

from sklearn_pear._checks import check_option
from sklearn_pear._tables._rarity import safe_positions
from sklearn_pear._tables._statistics import moments, nearest
from sklearn_pear._typing import Model
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Link

DEFAULT_POWER = 1.5
SMALLEST_MEAN = 1e-12

Derivatives = tuple[np.ndarray, np.ndarray]
Weights = np.ndarray | None  # of the rows

# For a quantile, in spreads of the target. With some rows that are FAR, all past KNEE are drawn in.
KNEE = 5.0
FAR = 20
LEAST_FAR_ROWS = 5
FARTHEST_TARGET = 1000  # a lone outlier is cut off here, or its loss would drown all the others
KINK_ROUNDING = 0.03
NEAR_SHARES = np.array([0.05, 0.15, 0.5])
NORMAL_DECILE_RANGE = 2.56  # in standard deviations
WIDEST_SPREAD = 5  # in median distances from the median, so that a far group cannot widen it


@dataclass(frozen=True)
class RegressionLoss(ABC):
    quantile: float | None = None  # None where the best prediction is a mean
    power: float | None = None  # of a deviance
    name = ""
    title = ""  # of its mean over rows, as a report shows it
    has_log_link = False

    @property
    def score_name(self) -> str:
        return f"D2 of the {self.name.replace('_', ' ')} loss"

    @property
    def boosting_name(self) -> str:
        """The loss of scikit-learn's histogram boosting that estimates the same statistic."""
        return self.name

    @abstractmethod
    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        """For training, on the scaled target."""

    @abstractmethod
    def derivatives(self, scores: np.ndarray, target: np.ndarray, growth: float) -> Derivatives:
        """The slope of the training loss in each score, and its expected curvature."""

    @abstractmethod
    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """In the units of y."""

    @abstractmethod
    def score(self, y: ArrayLike, predicted: ArrayLike, weights: Weights) -> float:
        """The share of the loss that is explained: 1 at best, whatever the units of y."""

    @abstractmethod
    def linear_model(self, penalty: float, n_rows: int) -> Model:
        """scikit-learn's, with a penalty that stands against the loss summed over rows."""

    @abstractmethod
    def scale(self, y: np.ndarray, weights: Weights) -> tuple[Link, float]:
        """The link for this target, and what the loss is divided by."""

    def smoothed(self) -> "RegressionLoss":
        """Nearly the same loss, for a solver that would stall at a kink."""
        return self

    def check(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise for a target outside the domain."""


class SquaredError(RegressionLoss):
    name = "squared_error"
    title = "root mean squared error"
    score_name = "R2"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        return (scores - target).square()

    def derivatives(self, scores: np.ndarray, target: np.ndarray, growth: float) -> Derivatives:
        return 2 * (scores - target), np.full(scores.shape, 2.0)

    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (y - predicted) ** 2

    def score(self, y: ArrayLike, predicted: ArrayLike, weights: Weights) -> float:
        return float(r2_score(y, predicted, sample_weight=weights))

    def linear_model(self, penalty: float, n_rows: int) -> Model:
        return Ridge(penalty)

    def scale(self, y: np.ndarray, weights: Weights) -> tuple[Link, float]:
        return Link(*_moments(y, weights)), 1.0


@dataclass(frozen=True)
class Pinball(RegressionLoss):
    quantile: float = 0.5
    rounding: float = 0.0  # of the kink, in spreads
    name = "quantile"
    title = "pinball loss"
    boosting_name = "quantile"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        errors = target.clamp(-FARTHEST_TARGET, FARTHEST_TARGET) - scores
        sizes = (errors.square() + self.rounding**2).sqrt() if self.rounding else errors.abs()
        return (sizes + (2 * self.quantile - 1) * errors) / 2

    def derivatives(self, scores: np.ndarray, target: np.ndarray, growth: float) -> Derivatives:
        """A kink has no curvature, so this takes that of a kink rounded to the typical error."""
        errors = target.clip(-FARTHEST_TARGET, FARTHEST_TARGET) - scores
        slopes = 0.5 - self.quantile - errors / np.hypot(errors, KINK_ROUNDING) / 2
        # The median error, unless more rows crowd at the kink than that suggests, as ties do.
        sizes = np.quantile(np.abs(errors), NEAR_SHARES, axis=0) / (2 * NEAR_SHARES[:, None])
        typical = sizes.min(axis=0) + KINK_ROUNDING
        return slopes, 0.5 / np.hypot(errors, typical)

    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        errors = y - predicted
        return np.maximum(self.quantile * errors, (self.quantile - 1) * errors)

    def score(self, y: ArrayLike, predicted: ArrayLike, weights: Weights) -> float:
        return float(d2_pinball_score(y, predicted, sample_weight=weights, alpha=self.quantile))

    def linear_model(self, penalty: float, n_rows: int) -> Model:
        # The penalty is on the slopes' sizes, and must not outweigh a tail's few rows.
        smaller_side = min(self.quantile, 1 - self.quantile)
        return QuantileRegressor(quantile=self.quantile, alpha=penalty / n_rows * smaller_side)

    def smoothed(self) -> RegressionLoss:
        return replace(self, rounding=KINK_ROUNDING)

    def scale(self, y: np.ndarray, weights: Weights) -> tuple[Link, float]:
        shift, spread = np.array([self._centre_and_spread(each, weights) for each in y.T]).T
        n_far = (np.abs(y - shift) > FAR * spread).sum(axis=0).max()
        # A quantile of a rising function of y is that function of the quantile. So far values
        # can be drawn in to where a network reaches them, and the link puts them back.
        knee = KNEE if n_far >= LEAST_FAR_ROWS else 0.0
        normal = NormalDist()
        return Link(shift, spread, knee=knee), normal.pdf(normal.inv_cdf(self.quantile))

    def _centre_and_spread(self, y: np.ndarray, weights: Weights) -> tuple[float, float]:
        """Outliers are the reason to choose this loss, so they set neither."""
        # Both are stored, and a plain quantile would be one person's amount.
        allowed = safe_positions(y, None)
        y = allowed[nearest(allowed, y)]
        low, median, high, wanted = _quantiles(y, [0.1, 0.5, 0.9, self.quantile], weights)
        differs = y != median
        if not differs.any():
            return median, 0.0
        distances = np.abs(y[differs] - median)
        (typical,) = _quantiles(distances, [0.5], None if weights is None else weights[differs])
        spread = typical
        if high > low:
            spread = min((high - low) / NORMAL_DECILE_RANGE, WIDEST_SPREAD * typical)
        is_near = abs(wanted - median) < KNEE * spread
        return wanted if is_near else median, spread


class AbsoluteError(Pinball):
    name = "absolute_error"
    title = "mean absolute error"

    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return np.abs(y - predicted)


class _Deviance(RegressionLoss):
    """Predicts the exponential of the score, in units of the target's mean."""

    power: float
    has_log_link = True

    def derivatives(self, scores: np.ndarray, target: np.ndarray, growth: float) -> Derivatives:
        mean = np.exp((growth * scores).clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))
        factor = 2 * growth * mean ** (1 - self.power)
        return factor * (mean - target), factor * growth * mean

    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 2 * self._half_deviances(y, predicted.clip(SMALLEST_MEAN))

    @abstractmethod
    def _half_deviances(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray: ...

    def score(self, y: ArrayLike, predicted: ArrayLike, weights: Weights) -> float:
        scores = []
        for actual, mean in zip(_by_output(y), _by_output(predicted), strict=True):
            if np.ptp(actual) == 0:
                raise ValueError(f"D2 needs a y that varies; got only {actual[0]:g}.")
            scores.append(d2_tweedie_score(actual, mean, sample_weight=weights, power=self.power))
        return float(np.mean(scores))

    def linear_model(self, penalty: float, n_rows: int) -> Model:
        return TweedieRegressor(power=self.power, alpha=penalty / n_rows, max_iter=1000)

    def check(self, y: np.ndarray) -> None:
        self._refuse(y, y < 0, "to be zero or positive, never negative")

    def scale(self, y: np.ndarray, weights: Weights) -> tuple[Link, float]:
        mean, std = _moments(y, weights)
        if not mean.all():
            raise ValueError(f"loss={self.name!r} needs a y above zero in some row; got only 0.")
        target = torch.from_numpy(y / mean)
        deviance = np.average(self(torch.zeros_like(target), target, 1).mean(1), weights=weights)
        # A target that varies little would otherwise need very small scores.
        growth = float(np.clip((std / mean).max(), 1e-3, 1))
        return Link(np.zeros(len(mean)), mean, growth), max(float(deviance), 1e-6)

    def _refuse(self, y: np.ndarray, outside: np.ndarray, domain: str) -> None:
        if outside.any():
            raise ValueError(f"loss={self.name!r} needs y {domain}; got {y[outside][0]:g}.")


@dataclass(frozen=True)
class Poisson(_Deviance):
    power: float = 1.0
    name = "poisson"
    title = "poisson deviance"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_mean = (growth * scores).clamp(max=LARGEST_EXPONENT)
        return 2 * (target.xlogy(target) - target * log_mean - target + log_mean.exp())

    def _half_deviances(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return xlogy(y, y / mean) - y + mean


@dataclass(frozen=True)
class Gamma(_Deviance):
    power: float = 2.0
    name = "gamma"
    title = "gamma deviance"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_ratio = (target.clamp(min=1e-30).log() - growth * scores).clamp(max=LARGEST_EXPONENT)
        return 2 * (log_ratio.expm1() - log_ratio)

    def _half_deviances(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.log(mean / y) + y / mean - 1

    def check(self, y: np.ndarray) -> None:
        self._refuse(y, y <= 0, "to be strictly positive")


@dataclass(frozen=True)
class Tweedie(_Deviance):
    power: float = DEFAULT_POWER
    name = "tweedie"
    title = "tweedie deviance"
    boosting_name = "poisson"  # boosting has no Tweedie loss

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_mean = (growth * scores).clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        log_target = target.clamp(min=1e-30).log()
        below = self.power - 1
        above = 2 - self.power
        # In this form no term grows without bound as the power nears 1 or 2.
        for_missing = target * (_box_cox(log_target, -below) - _box_cox(log_mean, -below))
        own_size = torch.where(target > 0, _box_cox(log_target, above), -1 / above)
        return 2 * (for_missing + _box_cox(log_mean, above) - own_size)

    def _half_deviances(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        first = 1 - self.power
        second = 2 - self.power
        return y**second / (first * second) - y * mean**first / first + mean**second / second


LOSSES: dict[str, type[RegressionLoss]] = {
    kind.name: kind for kind in (SquaredError, AbsoluteError, Poisson, Gamma, Tweedie, Pinball)
}


def make_regression_loss(
    name: str, quantile: float | None, power: float | None = DEFAULT_POWER
) -> RegressionLoss:
    """Each loss takes only the option that is its own."""
    check_option("loss", name, LOSSES)
    if name == "quantile":
        return LOSSES[name](quantile=quantile)
    if name == "tweedie":
        return LOSSES[name](power=power)
    return LOSSES[name]()


def check_loss_options(name: str, quantile: float | None, power: float) -> None:
    """The regressor's three parameters."""
    check_option("loss", name, LOSSES)
    if name == "quantile" and not _is_between(quantile, 0, 1):
        raise ValueError(f"loss='quantile' needs a quantile in (0, 1); got {quantile!r}.")
    if name != "quantile" and quantile is not None:
        raise ValueError(f"quantile={quantile!r} needs loss='quantile'; got loss={name!r}.")
    if not _is_between(power, 1, 2):
        raise ValueError(
            f"power must be a number in (1, 2); got {power!r}. For a power of 1 use "
            "loss='poisson', and for 2 loss='gamma'."
        )
    if name != "tweedie" and power != DEFAULT_POWER:
        raise ValueError(f"power={power!r} needs loss='tweedie'; got loss={name!r}.")


def _is_between(value: float | None, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


def _by_output(values: ArrayLike) -> np.ndarray:
    """(outputs, rows)."""
    return np.atleast_2d(np.asarray(values, dtype=np.float64).T)


def _box_cox(log_value: Tensor, exponent: float) -> Tensor:
    """(value ** exponent - 1) / exponent."""
    return (exponent * log_value).expm1() / exponent


def _quantiles(values: np.ndarray, levels: list[float], weights: Weights) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _moments(y: np.ndarray, weights: Weights) -> np.ndarray:
    return np.array([moments(values, weights) for values in y.T]).T
