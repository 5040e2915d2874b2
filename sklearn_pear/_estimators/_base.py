"""What the classifier and the regressor share: reading the arguments of a fit, and saving."""

import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History

from sklearn_pear._checks import check_weights
from sklearn_pear._estimators import _state
from sklearn_pear._public import default_params, reduce_by_name
from sklearn_pear._tables._containers import as_table, take_rows
from sklearn_pear._training._devices import resolve_device
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._recipes import resolve_recipe
from sklearn_pear._training._settings import Settings
from sklearn_pear._training._train import Data, make_plan, train
from sklearn_pear.nn._tasks import Task


class BasePear(BaseEstimator, ABC):
    """A subclass says what a target is; everything else is here."""

    _model: FittedModel

    @abstractmethod
    def _read_target(self, y: Any) -> np.ndarray:
        """Validate y by itself."""

    @abstractmethod
    def _new_task(self, y: np.ndarray, weights: np.ndarray | None, classes: Any) -> Task: ...

    def _loss_weights(self, task: Task, targets: np.ndarray, weights: Any) -> np.ndarray | None:
        return weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network. If this fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            A pandas or polars frame may hold text, categories, booleans and missing values.
        y : array-like of shape (rows,), or (rows, outputs) for the regressor
            The target.
        sample_weight : array-like of shape (rows,), default=None
            Weighs both terms of the loss, the scaling and the background. A row of weight
            zero is dropped.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, partial=False)

    def _fit(self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any = None) -> Self:
        settings = Settings.of(self)
        settings.check()
        if settings.consensus_lambda == 1:
            warnings.warn(
                "consensus_lambda=1 ignores the labels: the model will not learn to predict.",
                UserWarning,
                stacklevel=3,
            )
        goes_on = self.__sklearn_is_fitted__() and (partial or settings.warm_start)
        earlier = self._model if goes_on else None
        # The columns are noted on a blank estimator, so that a failed fit changes nothing here.
        table, seen = as_table(X), self if earlier else self.__new__(type(self))
        validate_data(seen, table, y, reset=earlier is None, skip_check_array=True)
        if earlier:
            settings.check_structure(earlier.settings)
        table, y, weights = _weighted_rows(table, y, sample_weight)
        y = self._read_target(y)
        task = earlier.task if earlier else self._new_task(y, weights, classes)
        targets = task.encode(y)
        data = Data(table, task, targets, weights, self._loss_weights(task, targets, weights))
        with torch.inference_mode(False), torch.enable_grad():
            model, net = train(settings, data, earlier, partial)
        kept = {key: value for key, value in vars(self).items() if key != "feature_names_in_"}
        self.__dict__ = {**kept, **vars(seen), **_attributes_of(model), "net_": net}
        return self

    @cached_property
    def net_(self) -> ConsensusNet:
        """A loaded model builds its net on first use, since serving needs no optimiser."""
        check_is_fitted(self)
        model, n_rows = self._model, self._model.progress.n_rows
        plan = make_plan(model, resolve_recipe(model.settings, n_rows), n_rows)
        return make_net(model, plan, model.serving_format()[1])

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = as_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        return self._model.scores(table)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __reduce_ex__(self, protocol: Any) -> Any:
        return reduce_by_name(self, "sklearn_pear") or super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_model", "net_", "history_", "n_iter_", "classes_")
        return {
            "format_version": _state.FORMAT_VERSION,
            "attributes": {key: value for key, value in vars(self).items() if key not in derived},
            "fit": _state.dump_model(self._model) if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = default_params(type(self))
        state = _state.migrate(state, defaults)
        self.__dict__.update(defaults, **state["attributes"])
        if state["fit"] is not None:
            self.__dict__.update(_attributes_of(_state.load_model(state["fit"])))
            with suppress(ValueError):  # without its device, a model opens on the CPU
                self._model.module.to(resolve_device(self.device))


def fitted_model(estimator: Any) -> FittedModel | None:
    """The model of a fitted Pear estimator, and None for anything else."""
    return getattr(estimator, "_model", None) if isinstance(estimator, BasePear) else None


def _attributes_of(model: FittedModel) -> dict[str, Any]:
    history = History(model.progress.history)
    classes = {"classes_": model.task.labels} if model.task.picks_one else {}
    return {"_model": model, "history_": history, "n_iter_": len(history), **classes}


def _weighted_rows(table: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, Any]:
    """The rows whose weight is above zero."""
    y = _as_array(y)
    check_consistent_length(table, y)
    weights = check_weights(sample_weight, len(y))
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        table, y = take_rows(table, kept), y[kept]
        weights = check_weights(weights[kept], len(kept))
    _refuse_missing_targets(y, table)
    return table, y, weights


def _as_array(y: Any) -> np.ndarray:
    if hasattr(y, "toarray"):
        raise ValueError("y must be dense; got a sparse matrix. Call y.toarray().")
    array = np.asarray(y)
    if array.ndim == 0:
        raise ValueError(f"y must have one entry per row; got {y!r}.")
    # NumPy would turn a NaN in a list of text into the label "nan".
    is_text_list = isinstance(y, list | tuple) and array.dtype.kind == "U"
    return np.asarray(y, dtype=object) if is_text_list and pd.isna(list(y)).any() else array


def _refuse_missing_targets(y: np.ndarray, table: Any) -> None:
    missing = np.flatnonzero(pd.isna(y).reshape(len(y), -1).any(axis=1))
    if len(missing):
        row = int(missing[0])
        is_empty = isinstance(table, pd.DataFrame) and table.iloc[row].isna().all()
        cure = "The row is empty: call frame.dropna(how='all')." if is_empty else "Drop these rows."
        if len(missing) == len(y):
            cure = "That is every row: is y the empty column after a separator that ends each line?"
        raise ValueError(
            f"y contains NaN or another missing value in {len(missing)} rows; the first is "
            f"{y[row]} in row {row}. {cure}"
        )
