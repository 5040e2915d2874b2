"""Reads and completes the requests of scikit-learn's metadata routing."""

import warnings
from collections.abc import Collection
from inspect import Parameter, signature
from typing import Any

from sklearn import get_config
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from sklearn_pear._wrappers._unwrap import candidates, is_model, parts

Metadata = dict[str, Any]


def routing_is_on() -> bool:
    return get_config()["enable_metadata_routing"]


def routes_of(wrapper: Any) -> set[str]:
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
    if own is None:
        return {}
    return dict(getattr(own.router, method).requests)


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


def close_open_requests(estimator: Any, names: Collection[str], params: Collection[str]) -> None:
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
    if not hasattr(part, "scoring") or "scorer" not in routes_of(part):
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
