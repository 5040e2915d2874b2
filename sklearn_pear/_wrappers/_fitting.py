"""Gets weights and groups to the model inside any wrapper, with metadata routing on or off.

`metadata` holds the weights and groups, which go to each model that takes them and has not said
no. `params` holds other arguments of `fit`, named as scikit-learn wants them. Plain arguments
serve wherever they arrive. Routing is the last resort, since it needs every request to be set.
"""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import Parameter, signature
from itertools import takewhile
from numbers import Integral
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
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

from sklearn_pear._typing import Estimator, Model, Params, TableLike
from sklearn_pear._wrappers._unwrap import (
    candidates,
    held_models,
    innermost_models,
    is_model,
    is_pear,
    last_step,
    parts,
)

Scorer: TypeAlias = Callable[..., float]
SomeModel = TypeVar("SomeModel", bound=Model)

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


class Splitter(Protocol):
    def split(self, *args: Any, **params: Any) -> Iterable[tuple[np.ndarray, np.ndarray]]: ...


def fit_with(
    estimator: SomeModel, X: TableLike, y: ArrayLike, metadata: Params, params: Params
) -> SomeModel:
    """Fit the estimator in place. Pass a clone, since its metadata requests may be changed."""
    metadata = _without_lost_weights(estimator, metadata)
    with _folds_by_group(estimator, X, y, metadata.get("groups")):
        arguments = _plain_arguments(estimator, metadata, params)
        if arguments is None:
            # Where the user has routing off, no request stands for `params`.
            unrouted = {} if routing_is_on() else params
            with config_context(enable_metadata_routing=True):
                _complete_requests(estimator, metadata, params)
                arguments = requested(estimator, "fit", metadata | params)
                return estimator.fit(X, y, **arguments | unrouted)
        # A model with folds of its own would otherwise ask what its scorer wants.
        keeps_routing = routing_is_on() and (bool(params) or not _routes_of(estimator))
        with config_context(enable_metadata_routing=keeps_routing):
            return estimator.fit(X, y, **arguments)


def _plain_arguments(estimator: Model, metadata: Params, params: Params) -> Params | None:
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


def _hands_on(wrapper: Estimator, name: str) -> bool:
    """Whether a plain argument reaches every model inside."""
    if not (has_fit_parameter(wrapper, name) or isinstance(wrapper, _HANDS_ON[name])):
        return False
    inside = [*held_models(wrapper), *filter(is_model, candidates(wrapper))]
    return all(has_fit_parameter(model, name) and _hands_on(model, name) for model in inside)


def _takes(model: Estimator, name: str) -> bool:
    if has_fit_parameter(model, name):
        return True
    # A subclass that overrides fit usually passes its **params on.
    kinds = [each.kind for each in signature(model.fit).parameters.values()]
    return is_pear(model) and Parameter.VAR_KEYWORD in kinds


def _any_takes(estimator: Estimator, name: str) -> bool:
    return any(_takes(part, name) for part in parts(estimator).values())


def _prefix_of_last_step(estimator: Estimator) -> str:
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_prefix_of_last_step(step)}"


def models_without_weights(estimator: Model) -> list[Model]:
    """The models inside that `fit_with` cannot give weights to."""
    found = []
    for each in [estimator, *filter(is_model, candidates(estimator))]:
        model = last_step(each)
        found += innermost_models(model) if _routes_of(model) else [model]
    return [model for model in found if not _takes(model, "sample_weight")]


def _without_lost_weights(estimator: Model, metadata: Params) -> Params:
    """Warn of a model that takes no weights, and withhold them where they would make it fail."""
    if "sample_weight" not in metadata or not (models := models_without_weights(estimator)):
        return metadata
    # A search passes the same arguments to all of its candidates.
    is_search = any(map(is_model, candidates(estimator)))
    fitted = "the whole search" if is_search else "it"
    warnings.warn(
        f"{type(models[0]).__name__} takes no sample_weight, so {fitted} is fitted without the "
        "weights.",
        stacklevel=5,
    )
    return {name: metadata[name] for name in metadata if not is_search or name != "sample_weight"}


# Groups stay whole in the folds of a search, a calibrator or any other part with a `cv`.


def make_splitter(n_folds: int, stratify: bool, has_groups: bool, seed: int) -> Splitter:
    """The scikit-learn splitter that a user's number of folds stands for, everywhere."""
    if has_groups:
        kind = StratifiedGroupKFold if stratify else GroupKFold
        return kind(n_folds, shuffle=True, random_state=seed)
    return (StratifiedKFold if stratify else KFold)(n_folds, shuffle=True, random_state=seed)


def count_folds(cv: Any) -> int | None:
    """None for a `cv` that is not a number of folds. scikit-learn takes ``cv=None`` for 5."""
    if cv is None:
        return 5
    return int(cv) if isinstance(cv, Integral) else None


def _with_folds(estimator: Estimator) -> list[Any]:
    """The parts that split their rows by a `cv`, and are not told of groups by `fit`."""
    return [
        part
        for part in parts(estimator).values()
        if hasattr(part, "cv") and not has_fit_parameter(part, "groups")
        if "splitter" in _routes_of(part) and not isinstance(part, FrozenEstimator)
    ]


def _inner_parts_with_folds(estimator: Estimator) -> list[Estimator]:
    """The parts with folds that may get only some of the rows, and so need the groups routed."""
    inner = [part for part in _with_folds(estimator) if not _sees_all_rows(part, estimator)]
    return [part for part in inner if _passes_groups_to_splitter(part)]


@contextmanager
def _folds_by_group(
    estimator: Estimator, X: TableLike, y: ArrayLike, groups: np.ndarray | None
) -> Iterator[None]:
    """A part that sees all the rows is given its folds, and any other a splitter of groups."""
    if groups is None:
        yield
        return
    with ExitStack() as undo:
        for part in _with_folds(estimator):
            if (splitter := _group_splitter(part.cv, is_classifier(part))) is None:
                continue
            # The folds are positions of these rows, and a clone may be fitted on others.
            undo.callback(setattr, part, "cv", part.cv)
            if _sees_all_rows(part, estimator):
                # Only a splitter of the user's own can care for the labels themselves.
                labels = groups if splitter is part.cv else pd.factorize(groups, sort=True)[0]
                part.cv = list(splitter.split(X, y, labels))
            elif _passes_groups_to_splitter(part):
                part.cv = splitter
            elif type(part) is CalibratedClassifierCV and not isinstance(
                part.estimator, FrozenEstimator
            ):
                # In place, so that it keeps its parameters and its requests.
                undo.callback(setattr, part, "__class__", CalibratedClassifierCV)
                part.__class__ = GroupCalibration
                part.cv = splitter
        yield


class GroupCalibration(CalibratedClassifierCV):
    """Makes its folds itself, since ``ensemble=False`` would keep the groups from its splitter."""

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: Any = None, **params: Any) -> Self:
        given = {"groups": params.pop("groups", None)}
        splitter = self.cv
        self.cv = list(splitter.split(X, y, **given))
        try:
            params |= requested(self.estimator, "fit", given)
            return super().fit(X, y, sample_weight, **params)
        finally:
            self.cv = splitter


def _group_splitter(cv: Any, stratify: bool) -> Splitter | None:
    """None where the user has chosen folds that take no groups."""
    if n_folds := count_folds(cv):
        return make_splitter(n_folds, stratify, True, 0)
    if isinstance(cv, float):  # the share of the rows on which a threshold is tuned
        return GroupShuffleSplit(1, test_size=cv, random_state=0)
    return cv if "groups" in requested_names(cv, "split") else None


def _sees_all_rows(part: Estimator, estimator: Estimator) -> bool:
    """Whether `part` is the estimator itself, or a Pipeline's step before any sampler."""
    steps = [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else []
    before_sampler = takewhile(lambda step: not hasattr(step, "fit_resample"), steps)
    return part is estimator or any(_sees_all_rows(part, step) for step in before_sampler)


def _passes_groups_to_splitter(part: Estimator) -> bool:
    """A calibrator of one model hands groups to its splitter only if the model asks for them."""
    if not isinstance(part, CalibratedClassifierCV) or isinstance(part, GroupCalibration):
        return True
    is_frozen = isinstance(part.estimator, FrozenEstimator)
    if part.ensemble is True or (part.ensemble == "auto" and not is_frozen):
        return True
    inside = [] if part.estimator is None else parts(part.estimator).values()
    return any(has_fit_parameter(each, "groups") for each in inside)


# The requests of scikit-learn's metadata routing


def routing_is_on() -> bool:
    return get_config()["enable_metadata_routing"]


def _routes_of(wrapper: Estimator) -> set[str]:
    """The names of what a wrapper passes metadata on to."""
    try:
        routing = get_routing_for_object(wrapper)
    except (NotImplementedError, RecursionError):
        # AdaBoost has no routing, and that of RidgeCV calls itself in scikit-learn 1.9.
        return set()
    if not isinstance(routing, MetadataRouter):
        return set()
    return {name for name, _ in routing}


def own_requests(consumer: Any, method: str) -> dict[str, bool | str | None]:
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


def requested(consumer: Any, method: str, metadata: Params) -> Params:
    """The arguments that routing gives to the method. What is left open is left out."""
    mapping = MethodMapping().add(caller=method, callee=method)
    router = MetadataRouter(owner="sklearn_pear").add(consumer=consumer, method_mapping=mapping)
    wanted = {name: metadata[name] for name in router.consumes(method, list(metadata))}
    return dict(process_routing(router, method, **wanted)["consumer"][method])


def declines(consumer: Any, method: str, name: str, params: Collection[str]) -> bool:
    """Whether routing is on and the user has said no to `name`, or passed another in its place."""
    request = own_requests(consumer, method).get(name) if routing_is_on() else None
    return request is False or request in params


def _complete_requests(
    estimator: Estimator, names: Collection[str], params: Collection[str]
) -> None:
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


def _scorer_takes_weights(scorer: Scorer) -> bool:
    # The signature of a scikit-learn scorer shows sample_weight whatever its metric takes.
    parameters = signature(getattr(scorer, "_score_func", scorer)).parameters
    takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
    return takes_any or "sample_weight" in parameters


def weights_for(scorer: Scorer, weights: ArrayLike | None) -> Params:
    """The keyword argument that gives a scorer the weights, if it takes them."""
    if weights is None:
        return {}
    if _scorer_takes_weights(scorer):
        return {"sample_weight": weights}
    name = getattr(scorer, "__name__", scorer)
    warnings.warn(
        f"The scorer {name} does not support sample_weight, so it counts all rows alike.",
        stacklevel=2,
    )
    return {}


def _weigh_scorers(part: Estimator) -> None:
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


def _weighed(scoring: str | Scorer) -> str | Scorer:
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request") or not _scorer_takes_weights(scorer):
        return scoring
    requests = own_requests(scorer, "score")
    if requests.get("sample_weight") is not None:
        return scoring
    return scorer.set_score_request(**requests | {"sample_weight": True})
