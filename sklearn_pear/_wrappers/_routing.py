"""Gets weights and groups to the model inside any wrapper, with metadata routing on or off.

`metadata` holds the weights and groups, which go to each model that takes them and has not said
no. `params` holds other arguments of `fit`, named as scikit-learn wants them.
"""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from inspect import Parameter, signature
from numbers import Integral
from typing import Any

from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline

from sklearn_pear._wrappers._parts import innermost_models, is_pear, last_step, parts
from sklearn_pear._wrappers._requests import (
    Metadata,
    close_open_requests,
    declines,
    requested,
    routes_of,
    routing_is_on,
)

DEFAULT_FOLDS = 5  # what scikit-learn takes cv=None for


def fit_with(estimator: Any, X: Any, y: Any, metadata: Metadata, params: Metadata) -> Any:
    if not needs_routing(estimator, metadata, params):
        return estimator.fit(X, y, **direct_arguments(estimator, metadata, params))
    _warn_of_lost_weights(estimator, metadata)
    # Where the user has routing off, no request stands for `params`.
    unrouted = {} if routing_is_on() else params
    with config_context(enable_metadata_routing=True), _folds_by_group(estimator, metadata):
        close_open_requests(estimator, metadata, params)
        arguments = requested(estimator, "fit", {**metadata, **params})
        return estimator.fit(X, y, **{**arguments, **unrouted})


def needs_routing(estimator: Any, metadata: Metadata, params: Metadata) -> bool:
    """Most wrappers pass metadata on only by routing. A Pipeline can go by its steps' names."""
    if routing_is_on() and isinstance(estimator, Pipeline):
        return bool(metadata or params)
    if not metadata:
        return False
    model = last_step(estimator)
    if not _names_in_fit(model, "groups") and routes_of(model):
        return True
    # An earlier step may have folds of its own, as a TargetEncoder has.
    can_route = not params and bool(routes_of(estimator))
    return can_route and "groups" in metadata and bool(_parts_with_folds(estimator))


def direct_arguments(estimator: Any, metadata: Metadata, params: Metadata) -> Metadata:
    """The arguments of `fit` for a model, bare or at the end of a Pipeline."""
    model = last_step(estimator)
    _warn_of_lost_weights(estimator, metadata)
    taken = {name: values for name, values in metadata.items() if _takes(model, name)}
    if not routing_is_on():
        prefix = _prefix_of_last_step(estimator)
        return {prefix + name: values for name, values in taken.items()} | params
    if not taken and not params:
        return {}
    wanted = {name: taken[name] for name in taken if not declines(model, "fit", name, params)}
    return wanted | requested(model, "fit", {**taken, **params})


def taken_by(estimator: Any, names: Collection[str]) -> list[str]:
    """Those of "sample_weight" and "groups" that `fit_with` can deliver.

    Weights must reach every model inside. Groups serve wherever there is a split.
    """
    takes_groups = any(_takes(part, "groups") for part in parts(estimator).values())
    is_taken = {
        "sample_weight": not _models_without_weights(estimator),
        "groups": takes_groups or bool(_parts_with_folds(estimator)),
    }
    return [name for name in names if is_taken[name]]


def make_splitter(n_folds: int, stratify: bool, has_groups: bool, seed: int) -> Any:
    if has_groups:
        kind = StratifiedGroupKFold if stratify else GroupKFold
    else:
        kind = StratifiedKFold if stratify else KFold
    return kind(n_folds, shuffle=True, random_state=seed)


def is_number_of_folds(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


@contextmanager
def _folds_by_group(estimator: Any, metadata: Metadata) -> Iterator[None]:
    """A number of folds in a search or a calibrator would ignore the groups."""
    found = _parts_with_folds(estimator) if "groups" in metadata else []
    numbers = [(part, part.cv) for part in found if is_number_of_folds(part.cv)]
    for part, cv in numbers:
        part.set_params(cv=make_splitter(cv or DEFAULT_FOLDS, is_classifier(part), True, 0))
    try:
        yield
    finally:
        # A clone of the fitted model may later be fitted without groups.
        for part, cv in numbers:
            part.set_params(cv=cv)


def _parts_with_folds(estimator: Any) -> list[Any]:
    return [
        part
        for part in parts(estimator).values()
        if hasattr(part, "cv") and not _names_in_fit(part, "groups")
        if "splitter" in routes_of(part)
    ]


def _takes(model: Any, name: str) -> bool:
    if _names_in_fit(model, name):
        return True
    # A subclass that overrides fit usually passes its **params on.
    kinds = [each.kind for each in signature(model.fit).parameters.values()]
    return is_pear(model) and Parameter.VAR_KEYWORD in kinds


def _names_in_fit(model: Any, name: str) -> bool:
    return name in signature(model.fit).parameters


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
