"""The score that goes with an estimator's loss. Each is 1 at best, whatever the units of y."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import (
    accuracy_score,
    check_scoring,
    d2_pinball_score,
    d2_tweedie_score,
    r2_score,
)

from sklearn_pear.model_selection._candidates import find_pear

TWEEDIE_POWERS = {"poisson": 1.0, "gamma": 2.0}


@dataclass(frozen=True)
class LossScore:
    """Accuracy, R2, or the share of the loss that is explained, which is called D2."""

    loss: str = "squared_error"
    level: float | None = None  # the quantile, or the Tweedie power
    class_weight: Any = None

    @classmethod
    def of(cls, pear: Any) -> Self:
        if is_classifier(pear):
            return cls("cross_entropy", class_weight=pear.class_weight)
        levels = {"absolute_error": 0.5, "quantile": pear.quantile, "tweedie": pear.power}
        return cls(pear.loss, (levels | TWEEDIE_POWERS).get(pear.loss))

    @property
    def metric_name(self) -> str:
        if self.loss == "squared_error":
            return "R2"
        if self.loss != "cross_entropy":
            return f"D2 of the {self.loss.replace('_', ' ')} loss"
        return "accuracy" if self.class_weight is None else "class-weighted accuracy"

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = model.predict(X)
        if self.loss == "cross_entropy":
            weights = self._with_class_weights(np.ravel(y), sample_weight)
            return float(accuracy_score(y, predicted, sample_weight=weights))
        if self.loss == "squared_error":
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        if self.loss in ("absolute_error", "quantile"):
            score = d2_pinball_score(y, predicted, sample_weight=sample_weight, alpha=self.level)
            return float(score)
        by_output = [
            self._tweedie_score(*pair, sample_weight)
            for pair in zip(_by_output(y), _by_output(predicted), strict=True)
        ]
        return float(np.mean(by_output))

    def _tweedie_score(self, y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
        if np.ptp(y) == 0:
            raise ValueError(f"D2 needs a y that varies; got only {y[0]:g}.")
        return d2_tweedie_score(y, predicted, sample_weight=weights, power=self.level)

    def _with_class_weights(self, y: np.ndarray, weights: Any) -> Any:
        if self.class_weight is None:
            return weights
        weights = np.ones(len(y)) if weights is None else np.asarray(weights)
        codes, labels = pd.factorize(y)
        if self.class_weight == "balanced":
            totals = np.bincount(codes, weights)
            by_class = 1 / np.where(totals > 0, totals, np.inf)
        else:
            by_class = np.array([self.class_weight.get(label, 1) for label in labels])
        return weights * by_class[codes]


def task_scorer(estimator: Any, scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    if scoring is not None:
        return check_scoring(estimator, scoring)
    _, pear = find_pear(estimator)
    return LossScore.of(pear)


def _by_output(values: Any) -> np.ndarray:
    return np.asarray(values, dtype=np.float64).reshape(len(values), -1).T
