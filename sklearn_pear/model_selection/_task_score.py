"""The score that goes with an estimator's loss. Each is 1 at best, whatever the units of y."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, check_scoring

from sklearn_pear._rows._class_weights import weights_by_class
from sklearn_pear._wrappers._parts import find_pear
from sklearn_pear.nn._regression_losses import RegressionLoss, make_regression_loss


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
        loss = make_regression_loss(pear.loss, pear.quantile, pear.power)
        return cls(loss.name, loss.quantile or loss.power)

    @property
    def _regression_loss(self) -> RegressionLoss:
        return make_regression_loss(self.loss, quantile=self.level, power=self.level)

    @property
    def metric_name(self) -> str:
        if self.loss != "cross_entropy":
            return self._regression_loss.score_name
        return "accuracy" if self.class_weight is None else "class-weighted accuracy"

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = model.predict(X)
        if self.loss == "cross_entropy":
            weights = self._with_class_weights(np.ravel(y), sample_weight)
            return float(accuracy_score(y, predicted, sample_weight=weights))
        return self._regression_loss.score(y, predicted, sample_weight)

    def _with_class_weights(self, y: np.ndarray, weights: Any) -> Any:
        if self.class_weight is None:
            return weights
        weights = np.ones(len(y)) if weights is None else np.asarray(weights)
        codes, labels = pd.factorize(y)
        by_class = weights_by_class(self.class_weight, labels, codes, weights)
        return weights * by_class[codes]


def task_scorer(estimator: Any, scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    if scoring is not None:
        return check_scoring(estimator, scoring)
    _, pear = find_pear(estimator)
    return LossScore.of(pear)
