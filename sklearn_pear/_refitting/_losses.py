"""The loss that a model was trained on, row by row, so that others can be held to it."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import (
    GammaRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)
from sklearn.multioutput import MultiOutputRegressor

from sklearn_pear._typing import Model
from sklearn_pear.nn._regression_losses import (
    LOSSES,
    Gamma,
    Pinball,
    Poisson,
    RegressionLoss,
    SquaredError,
    Tweedie,
)

SMALLEST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn's log_loss


@dataclass(frozen=True)
class LogLoss:
    """For a classifier, the part of a `RegressionLoss` that rivals and reports need."""

    name = "log_loss"
    title = "log loss"
    boosting_name = "log_loss"
    quantile = None
    power = None

    def by_row(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """`y` holds each row's position in the probabilities."""
        return -np.log(predicted[np.arange(len(y)), y].clip(SMALLEST_PROBABILITY))


Loss = LogLoss | RegressionLoss


def loss_of(model: Model) -> Loss:
    """Read a Pear model or one of scikit-learn's. Any other regressor has squared error."""
    if is_classifier(model):
        return LogLoss()
    if isinstance(model, MultiOutputRegressor):
        return loss_of(model.estimator)
    if isinstance(model, QuantileRegressor):
        return Pinball(model.quantile)
    if isinstance(model, PoissonRegressor):
        return Poisson()
    if isinstance(model, GammaRegressor):
        return Gamma()
    name = getattr(model, "loss", getattr(model, "criterion", None))
    if isinstance(model, TweedieRegressor) or name == "tweedie":
        return _deviance(model.get_params()["power"])
    if name == "quantile":
        option = "alpha" if isinstance(model, GradientBoostingRegressor) else "quantile"
        level = getattr(model, option, None)
        return Pinball(level) if level else SquaredError()
    return LOSSES[name]() if isinstance(name, str) and name in LOSSES else SquaredError()


def _deviance(power: float) -> RegressionLoss:
    if power < 1:
        return SquaredError()
    if power == 1:
        return Poisson()
    return Gamma() if power == 2 else Tweedie(power=float(power))
