"""Gets weights and groups to the model inside any wrapper, with metadata routing on or off.

`metadata` holds the weights and groups, which go to each model that takes them and has not said
no. `params` holds other arguments of `fit`, named as scikit-learn wants them. Plain arguments
serve wherever they arrive. Routing is the last resort, since it needs every request closed.
"""

import warnings
from collections.abc import Callable, Collection, Iterator
from copy import copy
from inspect import Parameter, signature
from typing import Any

from sklearn import config_context, ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from sklearn_pear._wrappers._group_folds import folds_by_group, inner_parts_with_folds, with_folds
from sklearn_pear._wrappers._parts import (
    held_models,
    innermost_models,
    is_pear,
    last_step,
    names_in_fit,
    parts,
)
from sklearn_pear._wrappers._requests import (
    Metadata,
    close_open_requests,
    declines,
    requested,
    routes_of,
    routing_is_on,
)

# With routing off, these hand the argument on to their models, though `fit` does not name it.
_HANDS_ON = {
    "sample_weight": (
        GridSearchCV,
        RandomizedSearchCV,
        TransformedTargetRegressor,
        ensemble.StackingClassifier,
        ensemble.StackingRegressor,
        ensemble.VotingClassifier,
        ensemble.VotingRegressor,
    ),
    "groups": (CalibratedClassifierCV, TransformedTargetRegressor),
}


def fit_with(estimator: Any, X: Any, y: Any, metadata: Metadata, params: Metadata) -> Any:
    """Fit a clone or a twin, whose metadata requests may be changed to that end."""
    _warn_of_lost_weights(estimator, metadata)
    with folds_by_group(estimator, X, y, metadata.get("groups")):
        arguments = _plain_arguments(estimator, metadata, params)
        if arguments is None:
            return _fit_routed(estimator, X, y, metadata, params)
        # A model with folds of its own would otherwise ask what its scorer wants.
        keeps_routing = routing_is_on() and (bool(params) or not routes_of(estimator))
        with config_context(enable_metadata_routing=keeps_routing):
            return estimator.fit(X, y, **arguments)


def arguments_to_share(estimator: Any, metadata: Metadata, params: Metadata) -> Metadata | None:
    """The arguments for `fit_steps_once`, or None where that would differ from `fit_with`."""
    if "groups" in metadata and with_folds(estimator):
        return None
    step = estimator
    while isinstance(step, Pipeline):
        transformed = tuple(step.transform_input or ())
        if type(step) is not Pipeline or any(name.endswith(transformed) for name in params):
            return None
        step = step.steps[-1][1]
    return _plain_arguments(estimator, metadata, params)


def fit_steps_once(
    estimator: Any, X: Any, y: Any, arguments: Metadata, fit_last: Callable[..., Iterator[Any]]
) -> Iterator[Any]:
    """Each model that ``fit_last(model, X, y, **arguments)`` yields, behind the same steps."""
    if not isinstance(estimator, Pipeline):
        yield from fit_last(estimator, X, y, **arguments)
        return
    name, last = estimator.steps[-1]
    prefix = f"{name}__"
    for_steps = {key: value for key, value in arguments.items() if not key.startswith(prefix)}
    for_last = {
        key.removeprefix(prefix): value for key, value in arguments.items() if key not in for_steps
    }
    estimator.steps[-1] = (name, "passthrough")
    X = estimator.fit_transform(X, y, **for_steps)
    for step in fit_steps_once(last, X, y, for_last, fit_last):
        fitted = copy(estimator)
        fitted.steps = [*estimator.steps[:-1], (name, step)]
        yield fitted


def taken_by(estimator: Any, names: Collection[str]) -> list[str]:
    """Those of "sample_weight" and "groups" that `fit_with` can deliver.

    Weights must reach every model inside. Groups serve wherever there is a split.
    """
    is_taken = {
        "sample_weight": not _models_without_weights(estimator),
        "groups": _any_takes(estimator, "groups") or bool(with_folds(estimator)),
    }
    return [name for name in names if is_taken[name]]


def _plain_arguments(estimator: Any, metadata: Metadata, params: Metadata) -> Metadata | None:
    """The arguments of `fit`, or None where only routing gets them to their place."""
    if not metadata and not params:
        return {}
    if "groups" in metadata and inner_parts_with_folds(estimator):
        return None
    model = last_step(estimator)
    is_wrapper = bool(routes_of(model) and held_models(model))
    if routing_is_on():
        if is_wrapper or model is not estimator or (params and routes_of(model)):
            return None
        taken = {name: values for name, values in metadata.items() if _takes(model, name)}
        wanted = {name: taken[name] for name in taken if not declines(model, "fit", name, params)}
        return wanted | requested(model, "fit", {**taken, **params}) if params else wanted
    if not is_wrapper:
        names = [name for name in metadata if _takes(model, name)]
    else:
        names = [name for name in metadata if _any_takes(model, name)]
        if not all(_hands_on(model, name) for name in names):
            return None
    prefix = _prefix_of_last_step(estimator)
    return {prefix + name: metadata[name] for name in names} | params


def _hands_on(wrapper: Any, name: str) -> bool:
    """Whether a plain argument reaches every model inside."""
    if not (names_in_fit(wrapper, name) or isinstance(wrapper, _HANDS_ON[name])):
        return False
    return all(
        names_in_fit(model, name) and _hands_on(model, name) for model in held_models(wrapper)
    )


def _fit_routed(estimator: Any, X: Any, y: Any, metadata: Metadata, params: Metadata) -> Any:
    # Where the user has routing off, no request stands for `params`.
    unrouted = {} if routing_is_on() else params
    with config_context(enable_metadata_routing=True):
        close_open_requests(estimator, metadata, params)
        arguments = requested(estimator, "fit", {**metadata, **params})
        return estimator.fit(X, y, **{**arguments, **unrouted})


def _takes(model: Any, name: str) -> bool:
    if names_in_fit(model, name):
        return True
    # A subclass that overrides fit usually passes its **params on.
    kinds = [each.kind for each in signature(model.fit).parameters.values()]
    return is_pear(model) and Parameter.VAR_KEYWORD in kinds


def _any_takes(estimator: Any, name: str) -> bool:
    return any(_takes(part, name) for part in parts(estimator).values())


def _prefix_of_last_step(estimator: Any) -> str:
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_prefix_of_last_step(step)}"


def _models_without_weights(estimator: Any) -> list[Any]:
    model = last_step(estimator)
    models = innermost_models(model) if routes_of(model) else [model]
    return [each for each in models if not _takes(each, "sample_weight")]


def _warn_of_lost_weights(estimator: Any, metadata: Metadata) -> None:
    if "sample_weight" in metadata and (models := _models_without_weights(estimator)):
        warnings.warn(
            f"{type(models[0]).__name__} takes no sample_weight, so it is fitted without the "
            "weights.",
            UserWarning,
            stacklevel=5,
        )
