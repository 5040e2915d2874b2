"""Scores several lambdas on each fold, and does once what they have in common."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from sklearn_pear._checks import check_number
from sklearn_pear._estimators._base import BasePear
from sklearn_pear._tables._containers import copy_of, take_rows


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


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def fit_weighted(estimator: Any, X: Any, y: Any, weights: np.ndarray | None) -> Any:
    if weights is None:
        return estimator.fit(X, y)
    prefix, pear = find_pear(estimator)
    if get_config()["enable_metadata_routing"]:
        prefix, _ = "", pear.set_fit_request(sample_weight=True)
    return estimator.fit(X, y, **{f"{prefix}sample_weight": weights})


@dataclass(frozen=True)
class Sweep:
    estimator: Any
    lambdas: Sequence[float]
    task: Callable[..., float]
    agreement: Callable[..., float]

    def run(
        self, X: Any, y: Any, weights: Any, folds: list[Any], n_jobs: int | None, bar: Any
    ) -> pd.DataFrame:
        """One row per lambda and fold, in that order."""
        is_serial = effective_n_jobs(n_jobs) == 1
        jobs = (
            delayed(self._fold)(X, y, weights, *fold, bar if is_serial else None) for fold in folds
        )
        rows = []
        parallel = Parallel(n_jobs, return_as="list" if is_serial or bar.disable else "generator")
        for fold, found in enumerate(parallel(jobs)):
            rows += [{"index": index, "fold": fold, **each} for index, each in enumerate(found)]
            bar.update(0 if is_serial else len(found))
        results = pd.DataFrame(rows).sort_values(["index", "fold"], ignore_index=True)
        # Here, because a worker's warnings do not reach the user.
        for message in results.pop("failure").dropna().unique():
            warnings.warn(f"Agreement is NaN because scoring failed: {message}", stacklevel=3)
        return results.drop(columns="index")

    def _fold(
        self, X: Any, y: Any, weights: Any, train: Any, test: Any, bar: Any
    ) -> list[dict[str, Any]]:
        training, (X_test, y_test, test_weights) = (
            [
                None if each is None else take_rows(each, np.asarray(rows))
                for each in (X, y, weights)
            ]
            for rows in (train, test)
        )
        found, start = [], time.perf_counter()
        for value, model in zip(self.lambdas, self._fits(*training), strict=True):
            fit_time, failure = time.perf_counter() - start, None
            task = _score(self.task, model, X_test, y_test, test_weights)
            try:
                agreement = _score(self.agreement, model, X_test, y_test, test_weights)
            except (ValueError, ArithmeticError) as error:
                agreement, failure = np.nan, str(error)
            scores = {"task": task, "agreement": agreement, "fit_time": fit_time}
            found.append({"consensus_lambda": float(value), **scores, "failure": failure})
            if bar is not None:
                bar.update()
            start = time.perf_counter()
        return found

    def _fits(self, X: Any, y: Any, weights: Any) -> Iterator[Any]:
        prefix = find_pear(self.estimator)[0]
        model = clone(self.estimator).set_params(**{f"{prefix}verbose": 0})
        if _has_a_path(model):
            fit_params = {} if weights is None else {"sample_weight": weights}
            yield from _fit_path(model, self.lambdas, copy_of(X), y, fit_params)
            return
        for value in self.lambdas:
            candidate = clone(model).set_params(**{f"{prefix}consensus_lambda": value})
            yield fit_weighted(candidate, copy_of(X), y, weights)


def _has_a_path(model: Any) -> bool:
    """Any other wrapper fits clones of its own, and routed metadata may go to any step."""
    if type(model) is Pipeline and not get_config()["enable_metadata_routing"]:
        return _has_a_path(model.steps[-1][1])
    return isinstance(model, BasePear)


def _fit_path(
    model: Any, lambdas: Sequence[float], X: Any, y: Any, fit_params: dict[str, Any]
) -> Iterator[Any]:
    """A Pipeline's earlier steps are fitted once."""
    if isinstance(model, BasePear):
        yield from model._fit_path(lambdas, X, y, **fit_params)
        return
    name, last = model.steps[-1]
    model.steps[-1] = (name, "passthrough")
    X = model.fit_transform(X, y)
    for step in _fit_path(last, lambdas, X, y, fit_params):
        fitted = copy(model)
        fitted.steps = [*model.steps[:-1], (name, step)]
        yield fitted


def _score(scorer: Callable[..., float], model: Any, X: Any, y: Any, weights: Any) -> float:
    if weights is None or not {"sample_weight", "kwargs"} & set(signature(scorer).parameters):
        return float(scorer(model, copy_of(X), y))
    return float(scorer(model, copy_of(X), y, sample_weight=weights))
