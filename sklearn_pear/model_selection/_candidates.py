"""Fits one model per lambda, and does once what they have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_pear._checks import check_number
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._wrappers._fitting import arguments_to_share, fit_steps_once
from sklearn_pear._wrappers._parts import find_pear, is_pear, last_step


def check_lambdas(lambdas: Any) -> list[float]:
    if np.ndim(lambdas) != 1 or not len(lambdas):
        raise ValueError(f"lambdas must be a sequence of at least one number; got {lambdas!r}.")
    for value in lambdas:
        check_number("Each of lambdas", value, high=1)
    return list(lambdas)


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
    arguments = arguments_to_share(estimator, rows.metadata, rows.params)
    # Any other wrapper fits clones of its own.
    if arguments is not None and is_pear(last_step(estimator)):

        def fit_path(pear: Any, X: Any, y: Any, **given: Any) -> Iterator[Any]:
            return pear._fit_path(lambdas, X, y, **given)

        yield from fit_steps_once(clone(estimator), copy_of(rows.X), rows.y, arguments, fit_path)
        return
    for value in lambdas:
        yield rows.fit(with_lambda(estimator, value))


def fit_models(models: Sequence[Any], rows: Rows) -> Iterator[Any]:
    for model in models:
        yield rows.fit(clone(model))
