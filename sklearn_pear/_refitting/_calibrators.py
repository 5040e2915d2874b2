"""Stand-ins for a calibrator that was fitted around a frozen model, on rows of its own.

Those rows are gone, and they may come from a later period with more risk. A twin that was
calibrated on the training rows would then differ from the model for that reason alone.
"""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV

from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of

CALIBRATION_FOLDS = 3
LEVELLING_STEPS = 100


class KeptCalibration(CalibratedClassifierCV):
    """Fits its model anew, and maps that model's scores as the original mapped its own."""

    def __init__(self, estimator: Any, maps: list[Any], method: str) -> None:
        self.estimator = estimator
        self.maps = maps
        self.method = method

    @classmethod
    def like(cls, original: Any, model: Any) -> Self:
        maps = [_around(None, each) for each in original.calibrated_classifiers_]
        return cls(model, maps, original.method)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        model = Rows.of(X, y, sample_weight, groups).fit(clone(self.estimator))
        self.classes_ = self.maps[0].classes
        if not np.array_equal(model.classes_, self.classes_):
            raise ValueError(
                f"The model was calibrated on the classes {self.classes_.tolist()}, but the rows "
                f"of its refit have {np.asarray(model.classes_).tolist()}."
            )
        self.calibrated_classifiers_ = [_around(model, each) for each in self.maps]
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def get_metadata_routing(self) -> Any:
        """It takes weights and groups itself, and has no splitter to pass them to."""
        return BaseEstimator.get_metadata_routing(self)


class LevelledCalibration(CalibratedClassifierCV):
    """For another kind of model, whose scores the original's map would not suit.

    It is calibrated on folds. Its odds are then scaled until, on the training rows, each class has
    the mean probability that the original gives it.
    """

    def __init__(self, estimator: Any, predict_original: Any, method: str, cv: Any) -> None:
        super().__init__(estimator, method=method, cv=cv, ensemble=False)
        self.predict_original = predict_original

    @classmethod
    def like(cls, original: Any, model: Any) -> Self:
        # A function, since a clone would copy the whole model behind a method.
        return cls(model, lambda X: original.predict_proba(X), original.method, CALIBRATION_FOLDS)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        level = np.average(self.predict_original(copy_of(X)), axis=0, weights=sample_weight)
        super().fit(X, y, sample_weight, **params)
        found = super().predict_proba(X)
        self.odds_ = np.ones(len(level))
        for _ in range(LEVELLING_STEPS):
            means = np.average(_tilted(found, self.odds_), axis=0, weights=sample_weight)
            self.odds_ *= np.divide(level, means, out=np.ones(len(level)), where=means * level > 0)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        return _tilted(super().predict_proba(X), self.odds_)


def _around(model: Any, calibrated: Any) -> Any:
    found = copy(calibrated)
    found.estimator = model
    return found


def _tilted(probabilities: np.ndarray, odds: np.ndarray) -> np.ndarray:
    tilted = probabilities * odds
    return tilted / tilted.sum(axis=1, keepdims=True)
