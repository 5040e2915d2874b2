"""How an estimator reads the user's columns, through any steps of a Pipeline."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_pear._estimators._base import BasePear, fitted_model, has_our_fit
from sklearn_pear._tables._containers import from_records
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._inference import EMPTY
from sklearn_pear._tables._inputs import ColumnReader, Inputs
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._typing import Model, Table, TableLike
from sklearn_pear._wrappers._unwrap import (
    Chain,
    Scaler,
    Step,
    Transformer,
    flatten,
    is_affine_scaler,
    is_identity,
    is_unchanged,
    members,
    unwrap,
)


@dataclass(frozen=True)
class _Source:
    """Where an output comes from, and what the user's zero and a missing value have become."""

    column: int
    role: Role = Role.VALUE
    origin: float = 0.0
    fill: float = np.nan
    encoding: int = 0  # tells one one-hot encoding of a column from another


# An entry is None if it is not a rescaled or one-hot copy of one of the user's columns.
Sources = list[_Source | None]
Columns = Sources | None  # None after a step that cannot be followed


def inputs_of(model: Step) -> Inputs | None:
    """What a Pear estimator, or a baseline that reads tables as it does, knows of its columns."""
    if network := fitted_model(model):
        return network.inputs
    inputs = getattr(model, "inputs_", None)
    return inputs if isinstance(inputs, Inputs) else None


class ColumnUses:
    """What an estimator does with each of the user's columns, found by following its steps."""

    def __init__(self, chain: Chain, table: Table) -> None:
        self.obstacle: str | None = None  # the first step that a gradient cannot pass
        self.categorical: set[int] = set()  # the columns that a step treats as categories
        self._transformed: set[int] = set()  # those whose values a step reads
        self._empty: set[int] = set()
        self._readers: dict[int, ColumnReader] = {}
        final = self._follow(chain, _first_sources(chain, table))
        self._final = [each for each in final or () if each]  # of the final model's columns
        # The columns that reach Pear models as they are, and nothing else.
        self.readers = {j: each for j, each in self._readers.items() if j not in self._transformed}
        # Those that reach only Pear models, all of which found them empty in training.
        self.ignored = frozenset(self._empty - self._readers.keys() - self._transformed)

    def layout_of(self, encoder: Encoder) -> Layout:
        """That of the final network's inputs, in the user's columns. There must be no obstacle."""
        own = encoder.layout
        behind = [self._final[j] for j in own.column]
        role = np.where(own.role == Role.VALUE, [each.role for each in behind], own.role)
        centre = encoder.centre[own.column]
        scale = encoder.scale[own.column]
        origin = (np.array([each.origin for each in behind]) - centre) / scale
        fill = (np.array([each.fill for each in behind]) - centre) / scale
        fill = np.where(np.isnan(fill), own.fill, fill)
        return Layout(np.array([each.column for each in behind]), role, origin, fill)

    def has_unlike_encodings(self, encoder: Encoder) -> bool:
        """Whether a column reaches the final network as levels, and in another form too."""
        own = encoder.layout
        layout = self.layout_of(encoder)
        by_steps = [self._final[j].encoding for j in own.column]
        encodings = np.where(own.role == Role.LEVEL, own.column, by_steps)
        for column in np.unique(layout.column[layout.role == Role.LEVEL]):
            inputs = layout.column == column
            if (layout.role[inputs] != Role.LEVEL).any() or len(set(encodings[inputs])) > 1:
                return True
        return False

    def _follow(self, chain: Chain, columns: Columns) -> Columns:
        """Follow them into the final model and any inside it. Return those that it gets."""
        columns = self._through_all(chain.steps, columns)
        if not columns:
            return columns
        self._mark_categorical_of(chain.final, columns)
        inner = members(chain.final)
        if not inner:
            self._add_readers(chain.final, columns)
        for member, chosen in inner:
            own = columns if chosen is None else [columns[j] for j in chosen]
            member_chain = unwrap(member)
            if len(own) == getattr(member_chain.first, "n_features_in_", None):
                self._follow(member_chain, own)
            else:
                self._mark_transformed(own)
        return columns

    def _add_readers(self, model: Model, columns: Sources) -> None:
        inputs = inputs_of(model)
        if inputs is None or (isinstance(model, BasePear) and not has_our_fit(model)):
            self._mark_transformed(columns)
            return
        for position, source in enumerate(columns):
            if source and inputs.schema.kind(position) == EMPTY:
                self._empty.add(source.column)
            elif source:
                self._readers.setdefault(source.column, ColumnReader(inputs, position))

    def _through_all(self, steps: list[Transformer], columns: Columns) -> Columns:
        for step in steps:
            columns = self._through(step, columns)
        return columns

    def _mark_categorical(self, columns: Columns) -> None:
        self.categorical |= {each.column for each in columns or () if each and not each.role}

    def _mark_transformed(self, columns: Columns) -> None:
        self._transformed |= {each.column for each in columns or () if each}

    def _mark_categorical_of(self, model: Step, columns: Columns) -> None:
        """LIME must not draw values between the numeric codes of a category."""
        mask = getattr(model, "is_categorical_", None)
        if inputs := inputs_of(model):
            mask = [levels is not None for levels in inputs.schema.categories]
        if columns is not None and mask is not None:
            self._mark_categorical([columns[j] for j in np.flatnonzero(mask)])

    def _through(self, step: Transformer, columns: Columns) -> Columns:
        """The sources of a step's outputs, from those of its inputs."""
        if columns is None or is_identity(step):
            return columns
        if type(step) is ColumnTransformer or type(step) is FeatureUnion:
            return self._side_by_side(step, columns)
        if isinstance(step, SelectorMixin) and is_unchanged(
            step, SelectorMixin, "transform", "_transform"
        ):
            return [columns[j] for j in step.get_support(indices=True)]
        self._mark_transformed(columns)
        if is_affine_scaler(step):
            return _scaled(step, columns)
        if type(step) is SimpleImputer and pd.isna(step.missing_values):
            return _imputed(step, columns)
        if type(step) is MissingIndicator and pd.isna(step.missing_values):
            return _flags(step, columns)
        if type(step) is OneHotEncoder:
            self._mark_categorical(columns)
            return _one_hot(step, columns)
        self.obstacle = self.obstacle or f"the step {type(step).__name__}"
        if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            self._mark_categorical(columns)
        if isinstance(step, ColumnTransformer | FeatureUnion):
            self._side_by_side(step, columns)  # a subclass: only for the categories inside
        self._mark_categorical_of(step, columns)
        return None

    def _side_by_side(self, step: ColumnTransformer | FeatureUnion, columns: Sources) -> Columns:
        if isinstance(step, FeatureUnion):
            parts = [(name, each, columns) for name, each in step.transformer_list]
        else:
            parts = [
                (name, each, [columns[j] for j in selected_columns(step, chosen, len(columns))])
                for name, each, chosen in step.transformers_
            ]
        joined: Sources = []
        for name, transformer, inputs in parts:
            is_used = inputs and transformer != "drop"
            outputs = self._through_all(flatten([transformer]), inputs) if is_used else []
            weight = (step.transformer_weights or {}).get(name, 1)
            if weight != 1:
                self._mark_transformed(inputs)
            if weight <= 0:
                self.obstacle = self.obstacle or f"the transformer weight {weight}"
            if outputs is None:
                if isinstance(step, FeatureUnion):
                    return None
                block = step.output_indices_[name]
                outputs = [None] * (block.stop - block.start)
            joined += [_weighted(each, weight) for each in outputs]
        return joined


def selected_columns(step: ColumnTransformer, selection: Any, n_columns: int) -> list[int]:
    """The positions that one of the fitted step's selections picks among its columns."""
    positions = pd.Series(range(n_columns), getattr(step, "feature_names_in_", None))
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
    else:
        selection = np.atleast_1d(selection).tolist()
        by_name = any(isinstance(entry, str) for entry in selection)
    return list(positions.loc[selection] if by_name else positions.iloc[selection])


def _weighted(source: _Source | None, weight: float) -> _Source | None:
    return source and replace(source, origin=source.origin * weight, fill=source.fill * weight)


def _scaled(step: Scaler, columns: Sources) -> Columns:
    marks = [(each.origin, each.fill) if each else (0, 0) for each in columns]
    rows = np.array(marks, dtype=float).T
    names = getattr(step, "feature_names_in_", None)
    table = rows if names is None else pd.DataFrame(rows, columns=names)
    origins, fills = np.asarray(step.transform(table))
    return [
        replace(each, origin=origin, fill=fill) if each else None
        for each, origin, fill in zip(columns, origins, fills, strict=True)
    ]


def _imputed(step: SimpleImputer, columns: Sources) -> Columns:
    filled: Sources = []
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


def _flags(indicator: MissingIndicator, columns: Sources) -> Sources:
    chosen = (columns[j] for j in indicator.features_)
    return [_Source(each.column, Role.MISSING) if each else None for each in chosen]


def _one_hot(step: OneHotEncoder, columns: Sources) -> Columns:
    infrequent = getattr(step, "infrequent_categories_", [None] * len(columns))
    levels: Sources = []
    for j, each in enumerate(columns):
        width = len(step.categories_[j])
        if infrequent[j] is not None:
            width -= len(infrequent[j]) - 1
        if step.drop_idx_ is not None and step.drop_idx_[j] is not None:
            width -= 1
        level = _Source(each.column, Role.LEVEL, encoding=id(step) + j) if each else None
        levels += [level] * width
    return levels


def check_can_predict(estimator: Model) -> None:
    """A fixed cut-off around a fitted model predicts without a fit of its own."""
    if isinstance(estimator, FixedThresholdClassifier) and not hasattr(estimator, "estimator_"):
        check_can_predict(estimator.estimator)
    elif not hasattr(estimator, "cv_results_"):
        check_is_fitted(estimator)


def records_as_frame(chain: Chain, X: TableLike) -> TableLike:
    """A list of dicts becomes a frame, and any other table is returned as it is."""
    inputs = inputs_of(chain.first)
    names = getattr(chain.first, "feature_names_in_", None)
    return from_records(X, names, inputs.required if inputs else ())


def _first_sources(chain: Chain, table: Table) -> Columns:
    """Where the first step finds each column of its fit. A ColumnTransformer goes by name."""
    first = chain.first
    width = table.shape[1]
    expected = getattr(first, "feature_names_in_", None)
    names = getattr(table, "columns", None)
    if expected is not None and names is not None and list(names) != list(expected):
        if first is chain.final and fitted_model(first):
            validate_data(first, table, reset=False, skip_check_array=True)
        positions = {name: j for j, name in enumerate(names)}
        if any(name in positions for name in expected):
            return [_Source(positions[name]) if name in positions else None for name in expected]
    if width != (n_expected := getattr(first, "n_features_in_", width)):
        raise ValueError(f"X has {width} features, but the model expects {n_expected}.")
    return [_Source(j) for j in range(width)]
