"""Gets weights and groups to the model inside any wrapper, with metadata routing on or off."""

import warnings
from inspect import Parameter, signature
from numbers import Integral
from typing import Any

from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._wrappers._unwrap import last_step, parts

DEFAULT_FOLDS = 5  # what scikit-learn takes cv=None for


def fit_with(
    estimator: Any, X: Any, y: Any, metadata: dict[str, Any], params: dict[str, Any]
) -> Any:
    """`metadata` goes to each model that takes it, and `params` to `fit` as they are."""
    if not metadata:
        return estimator.fit(X, y, **params)
    if "groups" in metadata:
        _keep_groups_together(estimator)
    if _needs_routing(estimator):
        with config_context(enable_metadata_routing=True):
            taken = _request(estimator, list(metadata))
            _warn_of_lost_weights(estimator, metadata, taken)
            return estimator.fit(X, y, **{name: metadata[name] for name in taken}, **params)
    taken = [name for name in metadata if _takes(last_step(estimator), name)]
    _warn_of_lost_weights(estimator, metadata, taken)
    prefix = _prefix_of_last_step(estimator)
    return estimator.fit(X, y, **{prefix + name: metadata[name] for name in taken}, **params)


def make_splitter(n_folds: int, stratify: bool, has_groups: bool, seed: int) -> Any:
    if has_groups:
        kind = StratifiedGroupKFold if stratify else GroupKFold
    else:
        kind = StratifiedKFold if stratify else KFold
    return kind(n_folds, shuffle=True, random_state=seed)


def _needs_routing(estimator: Any) -> bool:
    """Most wrappers pass metadata on only by routing. A Pipeline can also go by its steps' names."""
    if isinstance(estimator, Pipeline) and get_config()["enable_metadata_routing"]:
        return True
    model = last_step(estimator)
    return not _names_in_fit(model, "groups") and bool(_routes(model))


def _routes(estimator: Any) -> set[str]:
    """The names of what a wrapper passes metadata on to."""
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # AdaBoost takes weights, but only directly
        return set()
    return {name for name, _ in routing} if isinstance(routing, MetadataRouter) else set()


def _keep_groups_together(estimator: Any) -> None:
    """A number of folds in a search or a calibrator would ignore the groups."""
    for part in parts(estimator).values():
        if "splitter" not in _routes(part) or _names_in_fit(part, "groups"):
            continue
        if part.cv is None or isinstance(part.cv, Integral):
            n_folds = part.cv or DEFAULT_FOLDS
            part.set_params(cv=make_splitter(n_folds, is_classifier(part), True, 0))


def _request(estimator: Any, names: list[str]) -> list[str]:
    """Settle each request that the user left open: models take the metadata, and steps do not."""
    for part in parts(estimator).values():
        predicts = hasattr(part, "predict")
        for method in ("fit", "score"):
            setter = getattr(part, f"set_{method}_request", None)
            if setter is None:
                continue
            for name, request in _own_requests(part, method).items():
                if name in names and not isinstance(request, bool):
                    is_alias = isinstance(request, str)
                    setter(**{name: predicts or is_alias})
        _request_in_scorer(part, names)
    return sorted(get_routing_for_object(estimator).consumes("fit", names))


def _own_requests(part: Any, method: str) -> dict[str, Any]:
    routing = get_routing_for_object(part)
    if isinstance(routing, MetadataRouter):
        own = dict(iter(routing)).get("$self_request")
        return dict(getattr(own.router, method).requests) if own else {}
    return dict(getattr(routing, method).requests)


def _request_in_scorer(part: Any, names: list[str]) -> None:
    """A scorer that is given by name has no request, and routing would refuse it the weights."""
    scoring = getattr(part, "scoring", None)
    if "sample_weight" in names and isinstance(scoring, str) and "scorer" in _routes(part):
        scorer = get_scorer(scoring)
        is_weighted = "sample_weight" in scorer.get_metadata_routing().score.requests
        if is_weighted:
            part.set_params(scoring=scorer.set_score_request(sample_weight=True))


def _takes(model: Any, name: str) -> bool:
    if _names_in_fit(model, name):
        return True
    # A subclass that overrides fit usually passes its **params on.
    kinds = [each.kind for each in signature(model.fit).parameters.values()]
    passes_on = isinstance(model, BasePear) and Parameter.VAR_KEYWORD in kinds
    return passes_on and _names_in_fit(BasePear, name)


def _names_in_fit(model: Any, name: str) -> bool:
    return name in signature(model.fit).parameters


def _prefix_of_last_step(estimator: Any) -> str:
    if not isinstance(estimator, Pipeline):
        return ""
    name, step = estimator.steps[-1]
    return f"{name}__{_prefix_of_last_step(step)}"


def _warn_of_lost_weights(estimator: Any, metadata: dict[str, Any], taken: list[str]) -> None:
    if "sample_weight" in metadata and "sample_weight" not in taken:
        warnings.warn(
            f"{type(last_step(estimator)).__name__} takes no sample_weight, so it is fitted "
            "without the weights.",
            UserWarning,
            stacklevel=5,
        )
