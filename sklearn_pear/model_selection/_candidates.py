"""Fits one model per lambda, and does once what they have in common."""

from collections.abc import Iterator, Sequence
from copy import copy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from sklearn_pear._checks import check_number
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._wrappers._routing import direct_arguments, needs_routing


def check_lambdas(lambdas: Any) -> list[float]:
    if np.ndim(lambdas) != 1 or not len(lambdas):
        raise ValueError(f"lambdas must be a sequence of at least one number; got {lambdas!r}.")
    for value in lambdas:
        check_number("Each of lambdas", value, high=1)
    return list(lambdas)


def find_pear(estimator: Any) -> tuple[str, Any]:
    """The Pear estimator inside, and the prefix of its parameters."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    parts = {"": estimator, **{f"{name}__": part for name, part in parameters.items()}}
    found = [
        (prefix, part)
        for prefix, part in parts.items()
        if isinstance(part, BasePear) and "teacher" not in prefix.split("__")
    ]
    if len(found) != 1:
        raise ValueError(
            "estimator must be or hold exactly one PearClassifier or PearRegressor; "
            f"got {len(found)} in {estimator!r}."
        )
    return found[0]


def quiet_clone(estimator: Any) -> Any:
    """Its own progress bar would break up that of the search."""
    model = clone(estimator)
    _, pear = find_pear(model)
    if "verbose" in pear.get_params(deep=False):
        pear.set_params(verbose=0)
    return model


def with_lambda(estimator: Any, value: float) -> Any:
    prefix, _ = find_pear(estimator)
    return clone(estimator).set_params(**{f"{prefix}consensus_lambda": value})


def fit_lambdas(estimator: Any, lambdas: Sequence[float], rows: Rows) -> Iterator[Any]:
    if _has_a_path(estimator) and not needs_routing(estimator, rows.metadata, rows.params):
        arguments = direct_arguments(estimator, rows.metadata, rows.params)
        yield from _fit_path(clone(estimator), lambdas, copy_of(rows.X), rows.y, arguments)
        return
    for value in lambdas:
        yield rows.fit(with_lambda(estimator, value))


def fit_models(models: Sequence[Any], rows: Rows) -> Iterator[Any]:
    for model in models:
        yield rows.fit(clone(model))


def _has_a_path(model: Any) -> bool:
    """Any other wrapper fits clones of its own."""
    if type(model) is Pipeline and model.transform_input is None:
        return _has_a_path(model.steps[-1][1])
    return isinstance(model, BasePear)


def _fit_path(
    model: Any, lambdas: Sequence[float], X: Any, y: Any, arguments: dict[str, Any]
) -> Iterator[Any]:
    """A Pipeline's earlier steps are fitted once."""
    if isinstance(model, BasePear):
        signature(model.fit).bind(X, y, **arguments)  # refuses what fit would refuse
        yield from model._fit_path(lambdas, X, y, **arguments)
        return
    name, last = model.steps[-1]
    prefix = f"{name}__"
    for_steps = {key: value for key, value in arguments.items() if not key.startswith(prefix)}
    for_last = {
        key.removeprefix(prefix): value for key, value in arguments.items() if key not in for_steps
    }
    model.steps[-1] = (name, "passthrough")
    X = model.fit_transform(X, y, **for_steps)
    for step in _fit_path(last, lambdas, X, y, for_last):
        fitted = copy(model)
        fitted.steps = [*model.steps[:-1], (name, step)]
        yield fitted
