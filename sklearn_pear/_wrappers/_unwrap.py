"""Looks inside scikit-learn's wrappers.

There are two views. `children` gives the models that a wrapper has fitted and predicts with.
`parts` gives the estimators among its parameters, which its next fit would train.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import getattr_static
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar, get_args

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.validation import validate_data

from sklearn_pear._tables._containers import as_table, copy_of
from sklearn_pear._typing import Estimator, Label, Model, Table, TableLike


class Classifier(Model, Protocol):
    """A fitted one. Without probabilities, it raises AttributeError for `predict_proba`."""

    classes_: np.ndarray

    def predict_proba(self, X: TableLike) -> np.ndarray: ...


class Transformer(Estimator, Protocol):
    def transform(self, X: TableLike) -> TableLike: ...


Step: TypeAlias = Estimator | str | None  # of a Pipeline, which also takes "passthrough"
Scaler: TypeAlias = StandardScaler | MinMaxScaler | MaxAbsScaler | RobustScaler
ThresholdWrapper: TypeAlias = FixedThresholdClassifier | TunedThresholdClassifierCV
SomeEstimator = TypeVar("SomeEstimator", bound=Estimator)


def classifies(model: Estimator) -> TypeGuard[Classifier]:
    return is_classifier(model)


# Fitted wrappers


def children(estimator: Estimator) -> list[Model]:
    """The models directly inside a wrapper: the fitted ones, or else those that it was given."""
    if isinstance(estimator, FrozenEstimator):
        return [estimator.estimator]
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if is_search(estimator):
        found = [getattr(estimator, "best_estimator_", None)]
    elif isinstance(estimator, ThresholdWrapper):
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


def fitted_models(estimator: Model) -> list[Model]:
    """The innermost models, which hold no other."""
    return [model for child in children(estimator) for model in fitted_models(child)] or [estimator]


def members(model: Estimator) -> list[tuple[Model, np.ndarray | None]]:
    """The fitted models inside a calibrator or an ensemble, each with the columns that it gets."""
    if calibrated := getattr(model, "calibrated_classifiers_", None):
        return [(each.estimator, None) for each in calibrated]
    inner = getattr(model, "estimators_", None)
    inner = inner if isinstance(inner, list) else []
    columns = getattr(model, "estimators_features_", [None] * len(inner))
    return list(zip(inner, columns, strict=True))


def fitted_part(wrapper: Estimator, name: str) -> Model:
    """The fitted counterpart of one of a wrapper's parameters, or else that parameter."""
    holds_one = CalibratedClassifierCV | TransformedTargetRegressor | ThresholdWrapper
    if isinstance(wrapper, holds_one) and name in ("estimator", "regressor"):
        return children(wrapper)[0]
    fitted: Mapping[str, Model] = getattr(wrapper, "named_estimators_", {})
    return fitted.get(name, wrapper.get_params()[name])


def is_search(estimator: Estimator) -> bool:
    if isinstance(estimator, FrozenEstimator):  # it shows the attributes of what it holds
        return is_search(estimator.estimator)
    if isinstance(estimator, ThresholdWrapper):
        return False
    has_candidates = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return has_candidates or hasattr(estimator, "best_estimator_")


def is_fitted_search(estimator: Estimator) -> bool:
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
    def of(cls, wrapper: ThresholdWrapper) -> "Threshold":
        (model,) = filter(classifies, children(wrapper))
        method = wrapper.response_method
        is_on_scores = method == "decision_function" or not hasattr(model, "predict_proba")
        if isinstance(wrapper, FixedThresholdClassifier):
            value = wrapper.threshold
        else:
            value = wrapper.best_threshold_
        if value == "auto":
            value = 0.0 if is_on_scores else 0.5
        label = positive_label(wrapper)
        position = 1 if label is None else np.asarray(model.classes_).tolist().index(label)
        return cls(position, float(value), is_on_scores)


def positive_label(wrapper: ThresholdWrapper) -> Label:
    """The class that a threshold wrapper's cut-off is for. None stands for the second."""
    if isinstance(wrapper, FixedThresholdClassifier):
        return wrapper.pos_label
    return wrapper._curve_scorer._get_pos_label()


# The path from the user's columns to the model


@dataclass(frozen=True)
class Chain:
    """A served model as: transformers, a final estimator, then a map of its output."""

    wrappers: list[Model]  # all that was looked through to reach `final`, outermost first
    final: Model

    @property
    def estimator(self) -> Model:
        """The whole, as the user gave it."""
        return self.wrappers[0] if self.wrappers else self.final

    @cached_property
    def steps(self) -> list[Transformer]:
        pipelines = [each for each in self.wrappers if isinstance(each, Pipeline)]
        return flatten([step for each in pipelines for _, step in each.steps[:-1]])

    @property
    def target_steps(self) -> list[Transformer]:
        """Those that change a regression's target, outermost first."""
        found = [each for each in self.wrappers if isinstance(each, TransformedTargetRegressor)]
        return [each.transformer_ for each in found if not is_identity(each.transformer_)]

    @property
    def first(self) -> Estimator:
        """The step that reads the user's columns."""
        return next((step for step in self.steps if not is_identity(step)), self.final)

    def transform(self, X: TableLike) -> TableLike:
        X = copy_of(X) if self.steps else X
        for step in self.steps:
            X = step.transform(X)
        return X

    def final_table(self, X: TableLike) -> Table:
        """What the last step gets, checked against the columns that it was fitted on."""
        table = as_table(self.transform(X))
        validate_data(self.final, table, reset=False, skip_check_array=True)
        return table


def unwrap(estimator: Model) -> Chain:
    wrappers = []
    while (inner := wrapped_by(estimator)) is not None:
        wrappers.append(estimator)
        estimator = inner
    return Chain(wrappers, estimator)


def wrapped_by(estimator: Estimator) -> Model | None:
    """The one model whose output a fitted wrapper passes on, or None for anything else."""
    passes_on = FrozenEstimator | Pipeline | TransformedTargetRegressor | ThresholdWrapper
    if not isinstance(estimator, passes_on) and not is_fitted_search(estimator):
        return None
    if not (inside := children(estimator)):
        raise ValueError("The search has no best_estimator_ to explain; got refit=False.")
    return inside[0]


def flatten(steps: list[Step]) -> list[Transformer]:
    """Those that transform, with each nested Pipeline and frozen step opened."""
    flat = []
    for step in steps:
        if type(step) is FrozenEstimator:
            flat += flatten([step.estimator])
        elif isinstance(step, Pipeline) and is_unchanged(step, Pipeline, "transform"):
            flat += flatten([each for _, each in step.steps])
        elif _transforms(step):  # imbalanced-learn's samplers act in fit only
            flat.append(step)
    return flat


def _transforms(step: Step) -> TypeGuard[Transformer]:
    return hasattr(step, "transform")


def is_affine_scaler(step: Step) -> TypeGuard[Scaler]:
    return type(step) in get_args(Scaler) and not getattr(step, "clip", False)


def is_unchanged(step: Step, parent: type, *methods: str) -> bool:
    """A subclass may compute anything, so it is traced as its parent only if it inherits these."""
    return all(getattr_static(step, name) is getattr_static(parent, name) for name in methods)


def is_identity(step: Step) -> bool:
    if type(step) is FunctionTransformer:
        return step.func is None
    return step is None or (isinstance(step, str) and step == "passthrough")


# The parameters of a wrapper


def parts(estimator: Estimator) -> dict[str, Estimator]:
    """The estimator and each one among its parameters, by the prefix of their own parameters.

    Two kinds are not entered. A Pear estimator handles its teacher itself, and the model in a
    FrozenEstimator is shared with the user, so it must not be changed.
    """
    found = {"": estimator}
    for name, part in estimator.get_params().items():
        if _is_estimator(part):
            found[f"{name}__"] = part
    closed = [prefix for prefix, part in found.items() if _is_closed(part)]
    return {prefix: part for prefix, part in found.items() if not _is_inside(prefix, closed)}


def candidates(estimator: Estimator) -> list[Estimator]:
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


def held_models(wrapper: Estimator) -> list[Model]:
    """The models that a wrapper fits itself, without those inside them."""
    models = {prefix: model for prefix, model in _models(wrapper).items() if prefix}
    return [model for prefix, model in models.items() if not _is_inside(prefix, models)]


def innermost_models(estimator: Estimator) -> list[Model]:
    """The parts that predict, and hold no other that does."""
    models = _models(estimator)
    holders = {prefix for prefix in models for other in models if _is_inside(other, [prefix])}
    return [model for prefix, model in models.items() if prefix not in holders]


def find_pear(estimator: Estimator) -> tuple[str, Any]:
    """The one Pear estimator inside that a fit would train, and the prefix of its parameters."""
    inside = parts(estimator) if hasattr(estimator, "get_params") else {}
    found = [(prefix, part) for prefix, part in inside.items() if is_pear(part)]
    if len(found) != 1:
        raise ValueError(
            "estimator must be or hold exactly one PearClassifier or PearRegressor; "
            f"got {len(found)} in {estimator!r}."
        )
    return found[0]


def innermost(estimator: Model) -> tuple[str, Model]:
    """The model that learns from the columns in an unfitted clone, and its parameters' prefix."""
    if isinstance(estimator, Pipeline):
        name = estimator.steps[-1][0]
    elif isinstance(estimator, TransformedTargetRegressor):
        name = "regressor"
    elif isinstance(estimator, CalibratedClassifierCV | ThresholdWrapper):
        name = "estimator"
    else:
        return "", estimator
    inner = estimator.get_params()[name]
    if inner is None:  # the wrapper's own default
        return "", estimator
    prefix, model = innermost(inner)
    return f"{name}__{prefix}", model


def last_step(estimator: Model) -> Model:
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def seeded(estimator: SomeEstimator, seed: int) -> SomeEstimator:
    """Give each unseeded part the seed. It would otherwise draw from NumPy's global generator."""
    inside: list[Estimator] = [estimator, *candidates(estimator)]
    for each in inside:
        names = [
            name
            for name, value in each.get_params().items()
            if name.split("__")[-1] == "random_state" and value is None
        ]
        each.set_params(**dict.fromkeys(names, seed))
    return estimator


def is_pear(estimator: Step) -> bool:
    """Told by a method, because the Pear classes lie in a higher layer and cannot be imported."""
    return hasattr(type(estimator), "_fit_path")


def is_model(part: Any) -> TypeGuard[Model]:
    """A stack shows `predict` only once it is fitted, and a model of a user's may lack tags."""
    if isinstance(part, type):
        return False
    has_tags = hasattr(part, "__sklearn_tags__")
    return hasattr(part, "predict") or (has_tags and (is_classifier(part) or is_regressor(part)))


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type)


def _models(estimator: Estimator) -> dict[str, Model]:
    return {prefix: part for prefix, part in parts(estimator).items() if is_model(part)}


def _is_closed(part: Estimator) -> bool:
    return is_pear(part) or isinstance(part, FrozenEstimator)


def _is_inside(prefix: str, others: Iterable[str]) -> bool:
    """Whether the part with this prefix lies inside one of the parts with the other prefixes."""
    return any(prefix.startswith(other) and prefix != other for other in others)
