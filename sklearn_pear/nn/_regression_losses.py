"""The losses of a regression. Each is scaled so that a model that reads no column scores near 1."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._statistics import moments
from sklearn_pear.explainers._model import LARGEST_EXPONENT, Link

# A quantile does not care how far beyond this many spreads a target lies.
FARTHEST_TARGET = 1000
DEFAULT_POWER = 1.5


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
    name = "quantile"

    def __call__(self, scores: Tensor, target: Tensor, growth: float) -> Tensor:
        errors = target.clamp(-FARTHEST_TARGET, FARTHEST_TARGET) - scores
        return (errors.abs() + (2 * self.quantile - 1) * errors) / 2

    def scale(self, y: np.ndarray, weights: Any) -> tuple[Link, float]:
        # Outliers are the reason to choose this loss, so they must not set its scale.
        levels, normal = [0.1, self.quantile, 0.9], NormalDist()
        low, shift, high = np.quantile(y, levels, 0, weights=weights, method="inverted_cdf")
        spread = np.where(high > low, (high - low) / 2.56, _moments(y, weights)[1])
        return Link(shift, spread), normal.pdf(normal.inv_cdf(self.quantile))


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


def _moments(y: np.ndarray, weights: Any) -> np.ndarray:
    return np.array([moments(values, weights) for values in y.T]).T
