"""Looks through scikit-learn's wrappers for the steps and the model inside."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._wrappers._tracing import is_affine_scaler, is_identity, is_plain_pipeline


@dataclass
class Chain:
    """A served model as: transformers, a final estimator, then a map of its output."""

    final: Any = None
    steps: list[Any] = field(default_factory=list)
    # Affine transformers of a regression target, outermost first.
    target_steps: list[Any] = field(default_factory=list)
    # Why a gradient cannot come back from the served output, if it cannot.
    obstacle: str | None = None

    def transform(self, X: Any) -> Any:
        X = copy_of(X) if self.steps else X
        for step in self.steps:
            X = step.transform(X)
        return X

    @property
    def first(self) -> Any:
        """The step that reads the user's columns."""
        return next((step for step in self.steps if not is_identity(step)), self.final)

    def final_table(self, X: Any) -> Any:
        """What the last step gets, checked against the columns that it was fitted on."""
        table = as_table(self.transform(X))
        validate_data(self.final, table, reset=False, skip_check_array=True)
        return table

    def to_served_units(self, predictions: np.ndarray) -> np.ndarray:
        for step in reversed(self.target_steps):
            predictions = np.asarray(step.inverse_transform(predictions))
        return predictions


def unwrap(estimator: Any) -> Chain:
    chain = Chain()
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            chain.steps += _flatten([step for _, step in estimator.steps[:-1]])
            estimator = estimator.steps[-1][1]
        elif isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
            estimator = getattr(estimator, "estimator_", estimator.estimator)
        elif isinstance(estimator, TransformedTargetRegressor):
            if is_affine_scaler(estimator.transformer_):
                chain.target_steps.append(estimator.transformer_)
            elif not is_identity(estimator.transformer_):
                chain.obstacle = "the non-linear target transform of a TransformedTargetRegressor"
            estimator = estimator.regressor_
        elif hasattr(estimator, "cv_results_") and (
            hasattr(estimator, "refit") or hasattr(estimator, "best_estimator_")
        ):
            if not hasattr(estimator, "best_estimator_"):
                raise ValueError("The search has no best_estimator_ to explain; got refit=False.")
            estimator = estimator.best_estimator_
        else:
            chain.final = estimator
            return chain


def members(model: Any) -> list[tuple[Any, Any]]:
    """The fitted models inside a calibrator or an ensemble, each with the columns that it gets."""
    if calibrated := getattr(model, "calibrated_classifiers_", None):
        return [(each.estimator, None) for each in calibrated]
    inner = getattr(model, "estimators_", None)
    inner = inner if isinstance(inner, list) else []
    return list(
        zip(inner, getattr(model, "estimators_features_", [None] * len(inner)), strict=True)
    )


def _flatten(steps: list[Any]) -> list[Any]:
    flat = []
    for step in steps:
        if type(step) is FrozenEstimator:
            flat += _flatten([step.estimator])
        elif is_plain_pipeline(step):
            flat += _flatten([each for _, each in step.steps])
        elif hasattr(step, "transform"):  # imbalanced-learn's samplers act in fit only
            flat.append(step)
    return flat
