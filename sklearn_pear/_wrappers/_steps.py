"""The kinds of a Pipeline's steps that can be seen through."""

import inspect
from typing import Any

from sklearn import preprocessing
from sklearn.pipeline import Pipeline

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)


def is_affine_scaler(step: Any) -> bool:
    return type(step) in _SCALERS and not getattr(step, "clip", False)


def is_plain_pipeline(step: Any) -> bool:
    return isinstance(step, Pipeline) and is_unchanged(step, Pipeline, "transform")


def is_unchanged(step: Any, parent: type, *methods: str) -> bool:
    """A subclass may compute anything, so it is traced as its parent only if it inherits these."""
    return all(
        inspect.getattr_static(step, name) is inspect.getattr_static(parent, name)
        for name in methods
    )


def is_identity(step: Any) -> bool:
    if type(step) is preprocessing.FunctionTransformer:
        return step.func is None
    return step is None or (isinstance(step, str) and step == "passthrough")
