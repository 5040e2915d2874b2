"""Lets skorch's scoring callbacks see the user's labels and units, not the encoded ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring

from sklearn_pear.nn._tasks import Task


@dataclass(frozen=True)
class InUserUnits:
    scoring: Any
    task: Task

    def __call__(self, net: Any, X: Any, y: Any) -> float:
        served = (_Classifier if self.task.picks_one else _Regressor)(net, self.task)
        return check_scoring(served, self.scoring)(served, X, self.task.decode(np.asarray(y)))


class _NetAsEstimator(BaseEstimator):
    """A net in training. What it does not define, such as `module_`, is the net's own."""

    def __init__(self, net: Any, task: Task) -> None:
        self.net = net
        self.task = task

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "predict")) or name == "net":
            raise AttributeError(name)
        return getattr(self.net, name)

    def _serve(self, X: Any) -> np.ndarray:
        scores = self.net.forward(X).detach().double().numpy()
        return self.task.serve(scores.reshape(len(scores), -1))


class _Classifier(ClassifierMixin, _NetAsEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return self.task.labels

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._serve(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self._serve(X).argmax(axis=1)]


class _Regressor(RegressorMixin, _NetAsEstimator):
    def predict(self, X: Any) -> np.ndarray:
        values = self._serve(X)
        return values[:, 0] if values.shape[1] == 1 else values
