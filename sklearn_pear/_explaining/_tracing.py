"""Follows each of the user's columns through a Pipeline's steps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._wrappers._unwrap import (
    is_affine_scaler,
    is_identity,
    is_plain_pipeline,
    is_unchanged,
)

_CATEGORY_ENCODERS = (
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.TargetEncoder,
)


@dataclass(frozen=True)
class Source:
    """Where an output comes from, and what the user's zero and a missing value have become."""

    column: int
    role: Role = Role.VALUE
    origin: float = 0.0
    fill: float = np.nan
    encoding: int = 0  # tells one one-hot encoding of a column from another


# An entry is None if it is not a rescaled or one-hot copy of one of the user's columns. The whole
# list is None after a step that cannot be followed.
Columns = list[Source | None] | None


def inputs_of(model: Any) -> Inputs | None:
    """What a Pear estimator, or a baseline that reads tables as it does, knows of its columns."""
    if network := fitted_model(model):
        return network.inputs
    inputs = getattr(model, "inputs_", None)
    return inputs if isinstance(inputs, Inputs) else None


@dataclass
class Tracer:
    obstacle: str | None = None  # the first step that a gradient cannot pass
    categorical: set[int] = field(default_factory=set)  # user columns that a step treats so
    transformed: set[int] = field(default_factory=set)  # those whose values a step reads

    def through_all(self, steps: list[Any], columns: Columns) -> Columns:
        for step in steps:
            columns = self.through(step, columns)
        return columns

    def mark_categorical(self, columns: Columns) -> None:
        self.categorical |= {each.column for each in columns or () if each and not each.role}

    def mark_transformed(self, columns: Columns) -> None:
        self.transformed |= {each.column for each in columns or () if each}

    def mark_categorical_of(self, model: Any, columns: Columns) -> None:
        """LIME must not draw values between the numeric codes of a category."""
        mask = getattr(model, "is_categorical_", None)
        if inputs := inputs_of(model):
            mask = [levels is not None for levels in inputs.schema.categories]
        if columns is not None and mask is not None:
            self.mark_categorical([columns[j] for j in np.flatnonzero(mask)])

    def through(self, step: Any, columns: Columns) -> Columns:
        if columns is None or is_identity(step):
            return columns
        if isinstance(step, str) and step == "drop":
            return []
        if type(step) is FrozenEstimator:
            return self.through(step.estimator, columns)
        if is_plain_pipeline(step):
            return self.through_all([each for _, each in step.steps], columns)
        if type(step) in (ColumnTransformer, FeatureUnion):
            return self._side_by_side(step, columns)
        if isinstance(step, SelectorMixin) and is_unchanged(
            step, SelectorMixin, "transform", "_transform"
        ):
            return [columns[j] for j in step.get_support(indices=True)]
        self.mark_transformed(columns)
        if is_affine_scaler(step):
            return _scaled(step, columns)
        if type(step) is SimpleImputer and pd.isna(step.missing_values):
            return _imputed(step, columns)
        if type(step) is MissingIndicator and pd.isna(step.missing_values):
            return _flags(step, columns)
        if type(step) is preprocessing.OneHotEncoder:
            self.mark_categorical(columns)
            return _one_hot(step, columns)
        self.obstacle = self.obstacle or f"the step {type(step).__name__}"
        if isinstance(step, _CATEGORY_ENCODERS):
            self.mark_categorical(columns)
        if isinstance(step, ColumnTransformer | FeatureUnion):
            self._side_by_side(step, columns)  # a subclass: only for the categories inside
        self.mark_categorical_of(step, columns)
        return None

    def _side_by_side(self, step: Any, columns: list[Source | None]) -> Columns:
        if isinstance(step, FeatureUnion):
            parts = [(name, each, columns) for name, each in step.transformer_list]
        else:
            parts = [
                (name, each, [columns[j] for j in selected_columns(step, selection)])
                for name, each, selection in step.transformers_
            ]
        joined: list[Source | None] = []
        for name, transformer, inputs in parts:
            outputs = self.through(transformer, inputs) if inputs else []
            weight = (step.transformer_weights or {}).get(name, 1)
            if weight != 1:
                self.mark_transformed(inputs)
            if weight <= 0:
                self.obstacle = self.obstacle or f"the transformer weight {weight}"
            if outputs is None:
                if isinstance(step, FeatureUnion):
                    return None
                block = step.output_indices_[name]
                outputs = [None] * (block.stop - block.start)
            joined += [_weighted(each, weight) for each in outputs]
        return joined


def selected_columns(step: Any, selection: Any) -> list[int]:
    positions = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
    else:
        selection = np.atleast_1d(selection).tolist()
        by_name = any(isinstance(entry, str) for entry in selection)
    return list(positions.loc[selection] if by_name else positions.iloc[selection])


def _weighted(source: Source | None, weight: float) -> Source | None:
    if source is None:
        return None
    return replace(source, origin=source.origin * weight, fill=source.fill * weight)


def _scaled(step: Any, columns: list[Source | None]) -> Columns:
    marks = [(each.origin, each.fill) if each else (0, 0) for each in columns]
    rows = np.array(marks, dtype=float).T
    names = getattr(step, "feature_names_in_", None)
    table = rows if names is None else pd.DataFrame(rows, columns=names)
    origins, fills = np.asarray(step.transform(table))
    return [
        replace(each, origin=origin, fill=fill) if each else None
        for each, origin, fill in zip(columns, origins, fills, strict=True)
    ]


def _imputed(step: Any, columns: list[Source | None]) -> Columns:
    filled: list[Source | None] = []
    for each, statistic in zip(columns, step.statistics_, strict=True):
        if pd.isna(statistic) and not step.keep_empty_features:
            continue
        if each and np.isnan(each.fill) and not isinstance(statistic, str):
            filled.append(replace(each, fill=float(statistic)))
        else:
            filled.append(each)
    if step.indicator_ is not None:
        filled += _flags(step.indicator_, columns)
    return filled


def _flags(indicator: Any, columns: list[Source | None]) -> list[Source | None]:
    chosen = (columns[j] for j in indicator.features_)
    return [Source(each.column, Role.MISSING) if each else None for each in chosen]


def _one_hot(step: Any, columns: list[Source | None]) -> Columns:
    infrequent = getattr(step, "infrequent_categories_", [None] * len(columns))
    levels: list[Source | None] = []
    for j, each in enumerate(columns):
        width = len(step.categories_[j])
        if infrequent[j] is not None:
            width -= len(infrequent[j]) - 1
        if step.drop_idx_ is not None and step.drop_idx_[j] is not None:
            width -= 1
        level = Source(each.column, Role.LEVEL, encoding=id(step) + j) if each else None
        levels += [level] * width
    return levels
