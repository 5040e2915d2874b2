"""The losses of a regression. Each is scaled so that a model that reads no column scores near 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._statistics import moments
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Link

DEFAULT_POWER = 1.5

# For a quantile, in spreads of the target. With some rows that are FAR, all past KNEE are drawn in.
KNEE = 5.0
FAR = 20
LEAST_FAR_ROWS = 5
FARTHEST_TARGET = 1000  # a lone outlier is cut off here, or its loss would drown all the others
KINK_ROUNDING = 0.03
NORMAL_DECILE_RANGE = 2.56  # in standard deviations
WIDEST_SPREAD = 5  # in median distances from the median, so that a far group cannot widen it


@dataclass(frozen=True)
class RegressionLoss(ABC):
    quantile: float | None = None
    power: float | None = None
    name = ""

    @property
    def boosting_name(self) -> str:
        """The loss of scikit-learn's histogram boosting that estimates the same statistic."""
        return self.name

    @abstractmethod
    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor: ...

    @abstractmethod
    def scale(self, y: np.ndarray, weights: Any) -> tuple[Link, float]:
        """The link for this target, and what the loss is divided by."""

    def smoothed(self) -> "RegressionLoss":
        """Nearly the same loss, for a solver that would stall at a kink."""
        return self

    def check(self, y: np.ndarray) -> None:  # noqa: B027
        """Raise for a target outside the domain."""


class SquaredError(RegressionLoss):
    name = "squared_error"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        return (scores - target).square()

    def scale(self, y: np.ndarray, weights: Any) -> tuple[Link, float]:
        return Link(*_moments(y, weights)), 1.0


@dataclass(frozen=True)
class Pinball(RegressionLoss):
    quantile: float = 0.5
    rounding: float = 0.0  # of the kink, in spreads
    name = "quantile"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        errors = target.clamp(-FARTHEST_TARGET, FARTHEST_TARGET) - scores
        sizes = (errors.square() + self.rounding**2).sqrt() if self.rounding else errors.abs()
        return (sizes + (2 * self.quantile - 1) * errors) / 2

    def smoothed(self) -> RegressionLoss:
        return replace(self, rounding=KINK_ROUNDING)

    def scale(self, y: np.ndarray, weights: Any) -> tuple[Link, float]:
        shift, spread = np.array([self._centre_and_spread(each, weights) for each in y.T]).T
        n_far = (np.abs(y - shift) > FAR * spread).sum(axis=0).max()
        # A quantile of a rising function of y is that function of the quantile. So far values
        # can be drawn in to where a network reaches them, and the link puts them back.
        knee = KNEE if n_far >= LEAST_FAR_ROWS else 0.0
        normal = NormalDist()
        return Link(shift, spread, knee=knee), normal.pdf(normal.inv_cdf(self.quantile))

    def _centre_and_spread(self, y: np.ndarray, weights: Any) -> tuple[float, float]:
        """Outliers are the reason to choose this loss, so they set neither."""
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


class _Deviance(RegressionLoss):
    """Predicts the exponential of the score, in units of the target's mean."""

    def scale(self, y: np.ndarray, weights: Any) -> tuple[Link, float]:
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


class Poisson(_Deviance):
    name = "poisson"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_mean = (growth * scores).clamp(max=LARGEST_EXPONENT)
        return 2 * (target.xlogy(target) - target * log_mean - target + log_mean.exp())

    def check(self, y: np.ndarray) -> None:
        self._refuse(y, y < 0, "to be zero or positive, never negative")


class Gamma(_Deviance):
    name = "gamma"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_ratio = (target.clamp(min=1e-30).log() - growth * scores).clamp(max=LARGEST_EXPONENT)
        return 2 * (log_ratio.expm1() - log_ratio)

    def check(self, y: np.ndarray) -> None:
        self._refuse(y, y <= 0, "to be strictly positive")


@dataclass(frozen=True)
class Tweedie(_Deviance):
    power: float = DEFAULT_POWER
    name = "tweedie"

    @property
    def boosting_name(self) -> str:
        return "poisson"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        log_mean = (growth * scores).clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        log_target = target.clamp(min=1e-30).log()
        below = self.power - 1
        above = 2 - self.power
        # In this form no term grows without bound as the power nears 1 or 2.
        for_missing = target * (_box_cox(log_target, -below) - _box_cox(log_mean, -below))
        own_size = torch.where(target > 0, _box_cox(log_target, above), -1 / above)
        return 2 * (for_missing + _box_cox(log_mean, above) - own_size)

    def check(self, y: np.ndarray) -> None:
        self._refuse(y, y < 0, "to be zero or positive, never negative")


LOSSES: dict[str, type[RegressionLoss]] = {
    "squared_error": SquaredError,
    "absolute_error": Pinball,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "quantile": Pinball,
}


def make_regression_loss(
    name: str, quantile: float | None, power: float | None = DEFAULT_POWER
) -> RegressionLoss:
    if name == "quantile":
        return LOSSES[name](quantile=quantile)
    if name == "tweedie":
        return LOSSES[name](power=power)
    return LOSSES[name]()


def _box_cox(log_value: Tensor, exponent: float) -> Tensor:
    """(value ** exponent - 1) / exponent."""
    return (exponent * log_value).expm1() / exponent


def _quantiles(values: np.ndarray, levels: list[float], weights: Any) -> np.ndarray:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _moments(y: np.ndarray, weights: Any) -> np.ndarray:
    return np.array([moments(values, weights) for values in y.T]).T
