"""Gets weights and groups to the model inside any wrapper, with metadata routing on or off.

`metadata` holds the weights and groups, which go to each model that takes them and has not said
no. `params` holds other arguments of `fit`, named as scikit-learn wants them. Plain arguments
serve wherever they arrive. Routing is the last resort, since it needs every request to be set.
"""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from copy import copy
from inspect import Parameter, signature
from numbers import Integral
from typing import Any, TypeVar

import pandas as pd
from sklearn import config_context, ensemble, get_config
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    RandomizedSearchCV,
    StratifiedGroupKFold,
    StratifiedKFold,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from sklearn_pear._typing import Estimator
from sklearn_pear._wrappers._unwrap import (
    candidates,
    held_models,
    innermost_models,
    is_model,
    is_pear,
    last_step,
    parts,
)

Metadata = dict[str, Any]
EstimatorT = TypeVar("EstimatorT", bound=Estimator)

DEFAULT_FOLDS = 5  # what scikit-learn takes cv=None for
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
    """Fit the estimator in place. Pass a clone, since its metadata requests may be changed."""
    metadata = _without_lost_weights(estimator, metadata)
    with _folds_by_group(estimator, X, y, metadata.get("groups")):
        arguments = _plain_arguments(estimator, metadata, params)
        if arguments is None:
            return _fit_routed(estimator, X, y, metadata, params)
        # A model with folds of its own would otherwise ask what its scorer wants.
        keeps_routing = routing_is_on() and (bool(params) or not _routes_of(estimator))
        with config_context(enable_metadata_routing=keeps_routing):
            return estimator.fit(X, y, **arguments)


def arguments_to_share(estimator: Any, metadata: Metadata, params: Metadata) -> Metadata | None:
    """The arguments for `fit_steps_once`, or None where that would differ from `fit_with`."""
    if "groups" in metadata and _with_folds(estimator):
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
        "groups": _any_takes(estimator, "groups") or bool(_with_folds(estimator)),
    }
    return [name for name in names if is_taken[name]]


def _plain_arguments(estimator: Any, metadata: Metadata, params: Metadata) -> Metadata | None:
    """The arguments of `fit`, or None where only routing gets them to their place."""
    if not metadata and not params:
        return {}
    if "groups" in metadata and _inner_parts_with_folds(estimator):
        return None
    model = last_step(estimator)
    is_wrapper = bool(_routes_of(model) and held_models(model))
    if routing_is_on():
        if is_wrapper or model is not estimator or (params and _routes_of(model)):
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
    if not (has_fit_parameter(wrapper, name) or isinstance(wrapper, _HANDS_ON[name])):
        return False
    inside = [*held_models(wrapper), *filter(is_model, candidates(wrapper))]
    return all(has_fit_parameter(model, name) and _hands_on(model, name) for model in inside)


def _fit_routed(estimator: Any, X: Any, y: Any, metadata: Metadata, params: Metadata) -> Any:
    # Where the user has routing off, no request stands for `params`.
    unrouted = {} if routing_is_on() else params
    with config_context(enable_metadata_routing=True):
        _complete_requests(estimator, metadata, params)
        arguments = requested(estimator, "fit", {**metadata, **params})
        return estimator.fit(X, y, **{**arguments, **unrouted})


def _takes(model: Any, name: str) -> bool:
    if has_fit_parameter(model, name):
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
    found = []
    for each in [estimator, *filter(is_model, candidates(estimator))]:
        model = last_step(each)
        found += innermost_models(model) if _routes_of(model) else [model]
    return [model for model in found if not _takes(model, "sample_weight")]


def _without_lost_weights(estimator: Any, metadata: Metadata) -> Metadata:
    """Warn of a model that takes no weights, and withhold them where they would make it fail."""
    if "sample_weight" not in metadata or not (models := _models_without_weights(estimator)):
        return metadata
    # A search passes the same arguments to all of its candidates.
    is_search = any(map(is_model, candidates(estimator)))
    fitted = "the whole search" if is_search else "it"
    warnings.warn(
        f"{type(models[0]).__name__} takes no sample_weight, so {fitted} is fitted without the "
        "weights.",
        UserWarning,
        stacklevel=5,
    )
    return {name: metadata[name] for name in metadata if not is_search or name != "sample_weight"}


# Groups stay whole in the folds of a search, a calibrator or any other part with a `cv`.


def make_splitter(n_folds: int, stratify: bool, has_groups: bool, seed: int) -> Any:
    """The scikit-learn splitter that a user's number of folds stands for, everywhere."""
    if has_groups:
        kind = StratifiedGroupKFold if stratify else GroupKFold
        return kind(n_folds, shuffle=True, random_state=seed)
    return (StratifiedKFold if stratify else KFold)(n_folds, shuffle=True, random_state=seed)


def is_number_of_folds(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _with_folds(estimator: Any) -> dict[str, Any]:
    """The parts that split their rows and are not told of groups by `fit`, by their prefix."""
    return {
        prefix: part
        for prefix, part in parts(estimator).items()
        if hasattr(part, "cv") and not has_fit_parameter(part, "groups")
        if "splitter" in _routes_of(part) and not isinstance(part, FrozenEstimator)
    }


def _inner_parts_with_folds(estimator: Any) -> dict[str, Any]:
    """The parts with folds that may get only some of the rows, and so need the groups routed."""
    outer = _sees_all_rows(estimator)
    return {
        prefix: part
        for prefix, part in _with_folds(estimator).items()
        if prefix not in outer and _passes_groups_to_splitter(part)
    }


@contextmanager
def _folds_by_group(estimator: Any, X: Any, y: Any, groups: Any) -> Iterator[None]:
    """A part that sees all the rows is given its folds, and any other a splitter of groups."""
    if groups is None:
        yield
        return
    outer = _sees_all_rows(estimator)
    inner = _inner_parts_with_folds(estimator)
    before = {}
    during = {}
    for prefix, part in _with_folds(estimator).items():
        splitter = _group_splitter(part)
        if splitter is None or not (prefix in outer or prefix in inner):
            continue
        before[f"{prefix}cv"] = part.cv
        if prefix in outer:
            # Only a splitter of the user's own can care for the labels themselves.
            labels = groups if splitter is part.cv else pd.factorize(groups, sort=True)[0]
            splitter = list(splitter.split(X, y, labels))
        during[f"{prefix}cv"] = splitter
    estimator.set_params(**during)
    try:
        yield
    finally:
        # The folds are positions of these rows, and a clone may be fitted on others.
        estimator.set_params(**before)


def _group_splitter(part: Any) -> Any:
    """None where the user has chosen folds that take no groups."""
    if is_number_of_folds(part.cv):
        return make_splitter(part.cv or DEFAULT_FOLDS, is_classifier(part), True, 0)
    if isinstance(part.cv, float):  # the share of the rows on which a threshold is tuned
        return GroupShuffleSplit(1, test_size=part.cv, random_state=0)
    return part.cv if "groups" in requested_names(part.cv, "split") else None


def _sees_all_rows(estimator: Any) -> list[str]:
    """The prefixes of the estimator itself and of a Pipeline's steps up to any sampler."""
    prefixes = [""]
    for name, step in estimator.steps if isinstance(estimator, Pipeline) else ():
        if hasattr(step, "fit_resample"):
            break
        prefixes += [f"{name}__{prefix}" for prefix in _sees_all_rows(step)]
    return prefixes


def _passes_groups_to_splitter(part: Any) -> bool:
    """A calibrator of one model hands groups to its splitter only if the model asks for them."""
    if not isinstance(part, CalibratedClassifierCV):
        return True
    is_frozen = isinstance(part.estimator, FrozenEstimator)
    if part.ensemble is True or (part.ensemble == "auto" and not is_frozen):
        return True
    inside = [] if part.estimator is None else parts(part.estimator).values()
    return any(has_fit_parameter(each, "groups") for each in inside)


# The requests of scikit-learn's metadata routing


def routing_is_on() -> bool:
    return get_config()["enable_metadata_routing"]


def _routes_of(wrapper: Any) -> set[str]:
    """The names of what a wrapper passes metadata on to."""
    try:
        routing = get_routing_for_object(wrapper)
    except (NotImplementedError, RecursionError):
        # AdaBoost has no routing, and that of RidgeCV calls itself in scikit-learn 1.9.
        return set()
    if not isinstance(routing, MetadataRouter):
        return set()
    return {name for name, _ in routing}


def own_requests(consumer: Any, method: str) -> dict[str, Any]:
    """By argument: True, False, an alias, or None where the user has left it open."""
    routing = get_routing_for_object(consumer)
    if not isinstance(routing, MetadataRouter):
        return dict(getattr(routing, method).requests)
    own = dict(iter(routing)).get("$self_request")
    return {} if own is None else dict(getattr(own.router, method).requests)


def requested_names(consumer: Any, method: str) -> set[str]:
    """The names under which a caller passes what the consumer has asked for."""
    requests = own_requests(consumer, method)
    plain = {name for name, request in requests.items() if request is True}
    aliases = {request for request in requests.values() if isinstance(request, str)}
    return plain | aliases


def requested(consumer: Any, method: str, metadata: Metadata) -> Metadata:
    """The arguments that routing gives to the method. What is left open is left out."""
    mapping = MethodMapping().add(caller=method, callee=method)
    router = MetadataRouter(owner="sklearn_pear").add(consumer=consumer, method_mapping=mapping)
    wanted = {name: metadata[name] for name in router.consumes(method, list(metadata))}
    return dict(process_routing(router, method, **wanted)["consumer"][method])


def declines(consumer: Any, method: str, name: str, params: Collection[str]) -> bool:
    """Whether the user has said no to `name`, or has passed something else in its place."""
    request = own_requests(consumer, method).get(name)
    return request is False or request in params


def _complete_requests(estimator: Any, names: Collection[str], params: Collection[str]) -> None:
    """Set each request that the user left unset: models take the metadata, other steps do not."""
    estimators = [estimator, *candidates(estimator)]
    for part in [part for each in estimators for part in parts(each).values()]:
        for method in ("fit", "score"):
            setter = getattr(part, f"set_{method}_request", None)
            if setter is None:
                continue
            for name, request in own_requests(part, method).items():
                if name in names and not declines(part, method, name, params):
                    setter(**{name: request is not None or is_model(part)})
        if "sample_weight" in names:
            _weigh_scorers(part)


def _scorer_takes_weights(scorer: Any) -> bool:
    # The signature of a scikit-learn scorer shows sample_weight whatever its metric takes.
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
    return takes_any or "sample_weight" in parameters


def weights_for(scorer: Any, weights: Any) -> dict[str, Any]:
    """The keyword argument that gives a scorer the weights, if it takes them."""
    if weights is None:
        return {}
    if _scorer_takes_weights(scorer):
        return {"sample_weight": weights}
    name = getattr(scorer, "__name__", scorer)
    warnings.warn(
        f"The scorer {name} does not support sample_weight, so it counts all rows alike.",
        UserWarning,
        stacklevel=2,
    )
    return {}


def _weigh_scorers(part: Any) -> None:
    """Each scorer needs a request of its own, and one that is given by name has none."""
    if not hasattr(part, "scoring") or "scorer" not in _routes_of(part):
        return
    scoring = part.scoring
    is_default = not callable(scoring) and scoring not in get_scorer_names()
    if isinstance(part, LogisticRegressionCV) and is_default:
        scoring = "accuracy"
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        part.set_params(scoring={name: _weighed(each) for name, each in scoring.items()})
    elif scoring is not None:
        part.set_params(scoring=_weighed(scoring))


def _weighed(scoring: Any) -> Any:
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request") or not _scorer_takes_weights(scorer):
        return scoring
    requests = own_requests(scorer, "score")
    if requests.get("sample_weight") is not None:
        return scoring
    return scorer.set_score_request(**requests | {"sample_weight": True})
