"""The loss that a model was trained on, row by row, so that others can be held to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import (
    GammaRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)
from sklearn.multioutput import MultiOutputRegressor

SMALLEST_MEAN = 1e-12
SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn's log_loss
_POWERS = {"poisson": 1.0, "gamma": 2.0}


@dataclass(frozen=True)
class Loss:
    name: str = "squared_error"
    quantile: float | None = None  # 0.5 for the absolute error
    power: float | None = None  # of a deviance

    @classmethod
    def of(cls, model: Any) -> "Loss":
        """Read a Pear model or one of scikit-learn's. Any other regressor has squared error."""
        if is_classifier(model):
            return cls("log_loss")
        if isinstance(model, MultiOutputRegressor):
            return cls.of(model.estimator)
        if isinstance(model, QuantileRegressor):
            return cls("quantile", quantile=model.quantile)
        if isinstance(model, PoissonRegressor):
            return cls._deviance(1)
        if isinstance(model, GammaRegressor):
            return cls._deviance(2)
        name = getattr(model, "loss", getattr(model, "criterion", None))
        if isinstance(model, TweedieRegressor) or name == "tweedie":
            return cls._deviance(model.power)
        if name == "absolute_error":
            return cls(name, quantile=0.5)
        if name == "quantile" and isinstance(model, GradientBoostingRegressor):
            return cls(name, quantile=model.alpha)
        if name == "quantile" and getattr(model, "quantile", None):
            return cls(name, quantile=model.quantile)
        if isinstance(name, str) and name in _POWERS:
            return cls._deviance(_POWERS[name])
        return cls()

    @classmethod
    def _deviance(cls, power: float) -> "Loss":
        if power < 1:
            return cls()
        name = {1: "poisson", 2: "gamma"}.get(power, "tweedie")  # type: ignore[call-overload]
        return cls(name, power=float(power))

    def by_row(self, y: np.ndarray, found: np.ndarray) -> np.ndarray:
        """For log loss, `y` holds each row's position in the probabilities `found`."""
        if self.name == "log_loss":
            return -np.log(found[np.arange(len(y)), y].clip(SMALLEST_PROBABILITY))
        if self.power is not None:
            return _deviances(y, found.clip(SMALLEST_MEAN), self.power)
        errors = y - found
        if self.name == "absolute_error":
            return np.abs(errors)
        if self.quantile is not None:
            return np.maximum(self.quantile * errors, (self.quantile - 1) * errors)
        return errors**2


def _deviances(y: np.ndarray, mean: np.ndarray, power: float) -> np.ndarray:
    if power == 1:
        return 2 * (xlogy(y, y / mean) - y + mean)
    if power == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    own = y ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (own - y * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power))
