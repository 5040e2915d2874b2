"""Looks inside scikit-learn's wrappers.

There are two views. `children` and `walk` give the models that a wrapper has fitted and predicts
with. `parts` gives the estimators among its parameters, which its next fit would train.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from inspect import getattr_static
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from sklearn_pear._tables._containers import as_table, copy_of

THRESHOLD_WRAPPERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


# Fitted wrappers


def children(estimator: Any) -> list[Any]:
    """The models directly inside a wrapper: the fitted ones, or else those that it was given."""
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if is_search(estimator):
        found = [getattr(estimator, "best_estimator_", None)]
    elif isinstance(estimator, THRESHOLD_WRAPPERS):
        found = [getattr(estimator, "estimator_", estimator.estimator)]
    elif isinstance(estimator, TransformedTargetRegressor):
        found = [getattr(estimator, "regressor_", estimator.regressor)]
    elif isinstance(estimator, CalibratedClassifierCV):
        found = [member for member, _ in members(estimator)] or [estimator.estimator]
    else:
        # An ensemble has members, and RFE or self-training has one `estimator_`.
        found = [member for member, _ in members(estimator)]
        found = found or [getattr(estimator, "estimator_", None)]
        found.append(getattr(estimator, "final_estimator_", None))
    return [child for child in found if child is not None]


def walk(estimator: Any) -> Iterator[Any]:
    """The estimator and every model inside it, outermost first."""
    yield estimator
    for child in children(estimator):
        yield from walk(child)


def fitted_models(estimator: Any) -> list[Any]:
    """The innermost models, which hold no other."""
    return [model for model in walk(estimator) if not children(model)]


def members(model: Any) -> list[tuple[Any, Any]]:
    """The fitted models inside a calibrator or an ensemble, each with the columns that it gets."""
    if calibrated := getattr(model, "calibrated_classifiers_", None):
        return [(each.estimator, None) for each in calibrated]
    inner = getattr(model, "estimators_", None)
    inner = inner if isinstance(inner, list) else []
    columns = getattr(model, "estimators_features_", [None] * len(inner))
    return list(zip(inner, columns, strict=True))


def fitted_part(wrapper: Any, name: str) -> Any:
    """The fitted counterpart of one of a wrapper's parameters, or else that parameter."""
    holds_one = (CalibratedClassifierCV, TransformedTargetRegressor, *THRESHOLD_WRAPPERS)
    if isinstance(wrapper, holds_one) and name in ("estimator", "regressor"):
        return children(wrapper)[0]
    return getattr(wrapper, "named_estimators_", {}).get(name, wrapper.get_params()[name])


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


@dataclass(frozen=True)
class Threshold:
    """A threshold wrapper predicts its positive class where the response is at least `value`."""

    position: int  # of the positive class in `classes_`
    value: float
    # Whether the response is the decision function, negated for the first class, and not the
    # positive class's probability.
    is_on_scores: bool

    @classmethod
    def of(cls, wrapper: Any) -> "Threshold":
        """The cut-off of one of the fitted `THRESHOLD_WRAPPERS`."""
        (model,) = children(wrapper)
        method = wrapper.response_method
        is_on_scores = method == "decision_function" or not hasattr(model, "predict_proba")
        is_fixed = isinstance(wrapper, FixedThresholdClassifier)
        value = wrapper.threshold if is_fixed else wrapper.best_threshold_
        if value == "auto":
            value = 0.0 if is_on_scores else 0.5
        label = positive_label(wrapper)
        position = 1 if label is None else np.asarray(model.classes_).tolist().index(label)
        return cls(position, float(value), is_on_scores)


def positive_label(wrapper: Any) -> Any:
    """The class that a threshold wrapper's cut-off is for. None stands for the second."""
    if isinstance(wrapper, FixedThresholdClassifier):
        return wrapper.pos_label
    return wrapper._curve_scorer._get_pos_label()


# The path from the user's columns to the model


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
    """The one model whose output a fitted wrapper passes on, or None for anything else."""
    passes_on = (FrozenEstimator, Pipeline, TransformedTargetRegressor, *THRESHOLD_WRAPPERS)
    if not isinstance(estimator, passes_on) and not is_fitted_search(estimator):
        return None
    if not (inside := children(estimator)):
        raise ValueError("The search has no best_estimator_ to explain; got refit=False.")
    return inside[0]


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


def is_affine_scaler(step: Any) -> bool:
    return type(step) in _SCALERS and not getattr(step, "clip", False)


def is_plain_pipeline(step: Any) -> bool:
    return isinstance(step, Pipeline) and is_unchanged(step, Pipeline, "transform")


def is_unchanged(step: Any, parent: type, *methods: str) -> bool:
    """A subclass may compute anything, so it is traced as its parent only if it inherits these."""
    return all(getattr_static(step, name) is getattr_static(parent, name) for name in methods)


def is_identity(step: Any) -> bool:
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None
    return step is None or (isinstance(step, str) and step == "passthrough")


# The parameters of a wrapper


def parts(estimator: Any) -> dict[str, Any]:
    """The estimator and each one among its parameters, by the prefix of their own parameters.

    Two kinds are not entered. A Pear estimator handles its teacher itself, and the model in a
    FrozenEstimator is shared with the user, so it must not be changed.
    """
    found = {"": estimator}
    for name, part in estimator.get_params().items():
        if _is_estimator(part):
            found[f"{name}__"] = part
    closed = [
        prefix
        for prefix, part in found.items()
        if is_pear(part) or isinstance(part, FrozenEstimator)
    ]
    return {
        prefix: part
        for prefix, part in found.items()
        if not any(_is_inside(prefix, outer) for outer in closed)
    }


def candidates(estimator: Any) -> list[Any]:
    """The estimators that any search among the parts will swap in from its grid."""
    found = []
    for part in parts(estimator).values():
        grids = getattr(part, "param_grid", getattr(part, "param_distributions", []))
        if isinstance(part, FrozenEstimator) or not isinstance(grids, Mapping | list | tuple):
            continue
        for grid in [grids] if isinstance(grids, Mapping) else grids:
            # A distribution can be sampled but not listed.
            lists = [values for values in grid.values() if not hasattr(values, "rvs")]
            found += [value for values in lists for value in values if _is_estimator(value)]
    return found + [inner for each in found for inner in candidates(each)]


def held_models(wrapper: Any) -> list[Any]:
    """The models that a wrapper fits itself, without those inside them."""
    models = _models(wrapper)
    return [
        model
        for prefix, model in models.items()
        if prefix and not any(_is_inside(prefix, other) for other in models if other)
    ]


def innermost_models(estimator: Any) -> list[Any]:
    """The parts that predict, and hold no other that does."""
    models = _models(estimator)
    return [
        model
        for prefix, model in models.items()
        if not any(_is_inside(other, prefix) for other in models)
    ]


def find_pear(estimator: Any) -> tuple[str, Any]:
    """The one Pear estimator inside that a fit would train, and the prefix of its parameters."""
    inside = parts(estimator) if hasattr(estimator, "get_params") else {}
    found = [(prefix, part) for prefix, part in inside.items() if is_pear(part)]
    if len(found) != 1:
        raise ValueError(
            "estimator must be or hold exactly one PearClassifier or PearRegressor; "
            f"got {len(found)} in {estimator!r}."
        )
    return found[0]


def innermost(estimator: Any) -> tuple[str, Any]:
    """The model that learns from the columns in an unfitted clone, and its parameters' prefix."""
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


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def seeded(estimator: Any, seed: int) -> Any:
    """Give each unseeded part the seed. It would otherwise draw from NumPy's global generator."""
    for each in [estimator, *candidates(estimator)]:
        names = [
            name
            for name, value in each.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        each.set_params(**dict.fromkeys(names, seed))
    return estimator


def is_pear(estimator: Any) -> bool:
    """Told by a method, because the Pear classes lie in a higher layer and cannot be imported."""
    return hasattr(type(estimator), "_fit_path")


def is_model(part: Any) -> bool:
    """A stack shows `predict` only once it is fitted, and a model of a user's may lack tags."""
    if isinstance(part, type):
        return False
    has_tags = hasattr(part, "__sklearn_tags__")
    return hasattr(part, "predict") or (has_tags and (is_classifier(part) or is_regressor(part)))


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _models(estimator: Any) -> dict[str, Any]:
    return {prefix: part for prefix, part in parts(estimator).items() if is_model(part)}


def _is_inside(prefix: str, outer: str) -> bool:
    return prefix.startswith(outer) and prefix != outer
