"""Looks through scikit-learn's wrappers for the steps and the model inside."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._wrappers._steps import is_affine_scaler, is_identity, is_plain_pipeline

THRESHOLD_WRAPPERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


@dataclass
class Chain:
    """A served model as: transformers, a final estimator, then a map of its output."""

    final: Any = None
    steps: list[Any] = field(default_factory=list)
    # Affine transformers of a regression target, outermost first.
    target_steps: list[Any] = field(default_factory=list)
    # Why a gradient cannot come back from the served output, if it cannot.
    obstacle: str | None = None
    # All that was looked through to reach `final`, outermost first.
    wrappers: list[Any] = field(default_factory=list)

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
    while (inner := wrapped_by(estimator)) is not None:
        chain.wrappers.append(estimator)
        if isinstance(estimator, Pipeline):
            chain.steps += _flatten([step for _, step in estimator.steps[:-1]])
        elif isinstance(estimator, TransformedTargetRegressor):
            if is_affine_scaler(estimator.transformer_):
                chain.target_steps.append(estimator.transformer_)
            elif not is_identity(estimator.transformer_):
                chain.obstacle = "the non-linear target transform of a TransformedTargetRegressor"
        estimator = inner
    chain.final = estimator
    return chain


def wrapped_by(estimator: Any) -> Any:
    """The one model that a fitted wrapper serves through, or None for anything else."""
    if isinstance(estimator, FrozenEstimator):
        return estimator.estimator
    if isinstance(estimator, Pipeline):
        return estimator.steps[-1][1]
    if isinstance(estimator, THRESHOLD_WRAPPERS):
        return getattr(estimator, "estimator_", estimator.estimator)
    if isinstance(estimator, TransformedTargetRegressor):
        return estimator.regressor_
    if not is_fitted_search(estimator):
        return None
    if not hasattr(estimator, "best_estimator_"):
        raise ValueError("The search has no best_estimator_ to explain; got refit=False.")
    return estimator.best_estimator_


def is_search(estimator: Any) -> bool:
    if isinstance(estimator, FrozenEstimator):  # it shows the attributes of what it holds
        return is_search(estimator.estimator)
    if isinstance(estimator, THRESHOLD_WRAPPERS):
        return False
    has_candidates = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return has_candidates or hasattr(estimator, "best_estimator_")


def is_fitted_search(estimator: Any) -> bool:
    can_refit = hasattr(estimator, "refit") or hasattr(estimator, "best_estimator_")
    return can_refit and hasattr(estimator, "cv_results_")


def innermost(estimator: Any) -> tuple[str, Any]:
    """The model that learns from the columns in an unfitted twin, and its parameters' prefix."""
    if isinstance(estimator, Pipeline):
        name = estimator.steps[-1][0]
    elif isinstance(estimator, TransformedTargetRegressor):
        name = "regressor"
    elif isinstance(estimator, (CalibratedClassifierCV, *THRESHOLD_WRAPPERS)):
        name = "estimator"
    else:
        return "", estimator
    inner = estimator.get_params()[name]
    if inner is None:  # the wrapper's own default
        return "", estimator
    prefix, model = innermost(inner)
    return f"{name}__{prefix}", model


def fitted_part(wrapper: Any, name: str) -> Any:
    """The fitted counterpart of one of a wrapper's parameters, or else that parameter."""
    if isinstance(wrapper, CalibratedClassifierCV) and members(wrapper):
        return members(wrapper)[0][0]
    if isinstance(wrapper, (TransformedTargetRegressor, *THRESHOLD_WRAPPERS)):
        return getattr(wrapper, f"{name}_", wrapper.get_params()[name])
    part = wrapper.get_params()[name]
    return getattr(wrapper, "named_estimators_", {}).get(name, part)


def fitted_models(estimator: Any) -> list[Any]:
    """Each innermost model of an estimator, as far as it is fitted."""
    if hasattr(estimator, "best_estimator_") or not is_search(estimator):
        if isinstance(estimator, TransformedTargetRegressor):
            return fitted_models(fitted_part(estimator, "regressor"))
        if (inner := wrapped_by(estimator)) is not None:
            return fitted_models(inner)
    inside = [member for member, _ in members(estimator)]
    if not inside and isinstance(estimator, CalibratedClassifierCV):
        inside = [estimator.estimator]
    if not inside and not is_search(estimator):
        inside = [getattr(estimator, "estimator_", None)]  # as in RFE or self-training
    inside.append(getattr(estimator, "final_estimator_", None))
    inside = [member for member in inside if member is not None]
    return [model for member in inside for model in fitted_models(member)] or [estimator]


def positive_label(wrapper: Any) -> Any:
    """The class that a threshold wrapper's cut-off is for. None stands for the second."""
    if isinstance(wrapper, FixedThresholdClassifier):
        return wrapper.pos_label
    return wrapper._curve_scorer._get_pos_label()


def members(model: Any) -> list[tuple[Any, Any]]:
    """The fitted models inside a calibrator or an ensemble, each with the columns that it gets."""
    if calibrated := getattr(model, "calibrated_classifiers_", None):
        return [(each.estimator, None) for each in calibrated]
    inner = getattr(model, "estimators_", None)
    inner = inner if isinstance(inner, list) else []
    columns = getattr(model, "estimators_features_", [None] * len(inner))
    return list(zip(inner, columns, strict=True))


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
