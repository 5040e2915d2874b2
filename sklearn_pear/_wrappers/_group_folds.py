"""Keeps groups whole in the folds of a search, a calibrator or any other part with a `cv`."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)
from sklearn.pipeline import Pipeline

from sklearn_pear._wrappers._parts import names_in_fit, parts
from sklearn_pear._wrappers._requests import requested_names, routes_of

DEFAULT_FOLDS = 5  # what scikit-learn takes cv=None for


def make_splitter(n_folds: int, stratify: bool, has_groups: bool, seed: int) -> Any:
    if has_groups:
        kind = StratifiedGroupKFold if stratify else GroupKFold
    else:
        kind = StratifiedKFold if stratify else KFold
    return kind(n_folds, shuffle=True, random_state=seed)


def is_number_of_folds(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def with_folds(estimator: Any) -> dict[str, Any]:
    """The parts that split their rows and are not told of groups by `fit`, by their prefix."""
    return {
        prefix: part
        for prefix, part in parts(estimator).items()
        if hasattr(part, "cv") and not names_in_fit(part, "groups")
        if "splitter" in routes_of(part) and not isinstance(part, FrozenEstimator)
    }


def inner_parts_with_folds(estimator: Any) -> dict[str, Any]:
    """Those that may get only some of the rows, so that the groups must be routed to them."""
    outer = _sees_all_rows(estimator)
    return {
        prefix: part
        for prefix, part in with_folds(estimator).items()
        if prefix not in outer and _tells_its_splitter(part)
    }


@contextmanager
def folds_by_group(estimator: Any, X: Any, y: Any, groups: Any) -> Iterator[None]:
    """A part that sees all the rows is given its folds, and any other a splitter of groups."""
    if groups is None:
        yield
        return
    outer = _sees_all_rows(estimator)
    inner = inner_parts_with_folds(estimator)
    before = {}
    during = {}
    for prefix, part in with_folds(estimator).items():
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


def _tells_its_splitter(part: Any) -> bool:
    """A calibrator of one model hands groups to its splitter only if the model asks for them."""
    if not isinstance(part, CalibratedClassifierCV):
        return True
    is_frozen = isinstance(part.estimator, FrozenEstimator)
    if part.ensemble is True or (part.ensemble == "auto" and not is_frozen):
        return True
    inside = [] if part.estimator is None else parts(part.estimator).values()
    return any(names_in_fit(each, "groups") for each in inside)
