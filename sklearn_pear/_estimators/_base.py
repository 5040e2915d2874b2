"""What the classifier and the regressor share: reading the arguments of a fit, and saving."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History

from sklearn_pear._devices import Device, cpu_by_default, repeatable, resolve_device
from sklearn_pear._estimators import _state
from sklearn_pear._estimators._migrations import FORMAT_VERSION, migrate_model
from sklearn_pear._pickling import Reduced, default_params, reduce_by_name
from sklearn_pear._rows import Rows
from sklearn_pear._rows._containers import PerRow
from sklearn_pear._tables._containers import (
    as_table,
    check_dense_size,
    copy_of,
    is_polars,
    is_sparse,
)
from sklearn_pear._tables._spreadsheets import check_header
from sklearn_pear._threads import LARGE_TABLE, threads_for
from sklearn_pear._training._data import TrainingData, read_training_data
from sklearn_pear._training._fit import Trained, fit_model, fit_models
from sklearn_pear._training._fitted import FittedModel, copy_module
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._settings import Settings
from sklearn_pear._training._user_callbacks import Entries, with_params
from sklearn_pear._typing import Estimator, Params, State, Table, TableLike
from sklearn_pear.nn._tasks import Task

_COLUMN_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


class BasePear(BaseEstimator, ABC):
    """A subclass reads the target and makes the task; everything else is here."""

    _model: FittedModel
    callbacks: Entries
    device: Device
    teacher: Estimator | str | None
    consensus_lambda: float
    # With metadata routing, `groups` is requested by default, as it is by a group splitter.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    @abstractmethod
    def _read_target(self, y: np.ndarray) -> np.ndarray:
        """Validate y by itself."""

    @abstractmethod
    def _new_task(
        self, y: np.ndarray, weights: np.ndarray | None, classes: ArrayLike | None
    ) -> Task: ...

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: PerRow = None,
        *,
        groups: PerRow = None,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: PerRow = None,
    ) -> Self:
        """Train the network. If this fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, columns)
            A pandas or polars frame may hold text, categories, booleans, dates and missing values.
        y : array-like of shape (rows,), or (rows, outputs) for the regressor
            The target.
        sample_weight : array-like of shape (rows,), default=None
            Weighs the loss, the teacher, the scaling and the background. A row of weight zero is
            dropped.
        groups : array-like of shape (rows,), default=None
            A label for rows that belong together, such as those of one customer. The teacher's
            folds and any validation rows keep a group whole, so the model is made for new groups.
        X_val : table like X, default=None
            Rows that decide when the network and the built-in teacher stop, and are never trained
            on. Use them where rows are ordered in time, so that a random split leaks.
        y_val : array-like, default=None
            Their target.
        sample_weight_val : array-like, default=None
            Their weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._fit(X, y, sample_weight=sample_weight, groups=groups, **validation)

    def _fit(self, X: TableLike, y: ArrayLike, **arguments: Any) -> Self:
        data, columns = self._read_data(X, y, **arguments)
        if self.consensus_lambda == 1:
            warnings.warn(
                "consensus_lambda=1 ignores the labels: the model will not learn to predict.",
                stacklevel=3,
            )
        with _training_mode(data.settings):
            trained = fit_model(data)
        return self._adopt(trained, columns)

    def _fit_path(
        self, lambdas: Sequence[float], X: TableLike, y: ArrayLike, **fit_params: Any
    ) -> Iterator[Self]:
        """Yield a fitted clone for each lambda, and do the work that they share only once."""
        signature(self.fit).bind(X, y, **fit_params)  # refuses what fit would refuse
        # Callbacks must see every epoch of every fit.
        can_share = has_our_fit(self) and not self.callbacks
        # Lambda 1 has no teacher and no first phase.
        shared = [value for value in lambdas if can_share and value < 1]
        if shared:
            reader = clone(self).set_params(consensus_lambda=max(shared))
            data, columns = reader._read_data(X, y, **fit_params)
            path = fit_models(data, shared)
        for value in lambdas:
            model = clone(self).set_params(consensus_lambda=value)
            if value not in shared:
                yield model.fit(copy_of(X), y, **fit_params)
                continue
            # Entered anew for each model, so that the caller's code in between is not affected.
            with _training_mode(data.settings):
                trained = next(path)
            yield model._adopt(trained, columns)

    def _read_data(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        sample_weight: PerRow = None,
        groups: PerRow = None,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: PerRow = None,
        is_stream: bool = False,
        classes: ArrayLike | None = None,
    ) -> tuple[TrainingData, Params]:
        """The training data, and the attributes that scikit-learn's validation sets."""
        settings = Settings.of(self)
        settings.check()
        is_warm_start = self.__sklearn_is_fitted__() and (is_stream or settings.warm_start)
        earlier = self._model if is_warm_start else None
        # The columns are noted on a blank estimator, so that a failed fit changes nothing here.
        seen = self if earlier else self._blank()
        table = _table_for(seen, X)
        validate_data(seen, table, y, reset=earlier is None, skip_check_array=True)
        if earlier:
            settings.check_structure(earlier.settings)
        rows = read_rows(X, table, y, sample_weight, self._read_target, groups)
        if settings.consensus_lambda:
            settings.check_width(table.shape[1])
        weights = rows.relative_weights
        task = earlier.task if earlier else self._new_task(rows.y, weights, classes)
        validation = None
        if X_val is not None or y_val is not None or sample_weight_val is not None:
            validation = seen._read_validation(task, X_val, y_val, sample_weight_val)
        had_weights = weights is not None or len(rows) < table.shape[0]
        with threads_for(len(rows) * table.shape[1], LARGE_TABLE):
            data = read_training_data(
                settings, task, rows, validation, earlier, is_stream, had_weights
            )
        columns = {key: value for key, value in vars(seen).items() if key in _COLUMN_ATTRIBUTES}
        return data, columns

    def _blank(self) -> Self:
        blank = self.__new__(type(self))
        for name, value in vars(self).items():
            if not name.endswith("_") and name != "_model":
                setattr(blank, name, value)
        return blank

    def _read_validation(
        self, task: Task, X: TableLike | None, y: ArrayLike | None, sample_weight: PerRow
    ) -> Rows:
        if X is None or y is None:
            name = "X_val" if X is None else "y_val"
            raise ValueError(f"Validation rows need both X_val and y_val; got {name}=None.")
        try:
            table = _table_for(self, X)
            validate_data(self, table, reset=False, skip_check_array=True)
            rows = read_rows(X, table, y, sample_weight, self._read_target)
            task.encode(rows.y)  # refuses a target that the task cannot have
        except ValueError as error:
            raise ValueError(f"In X_val, y_val and sample_weight_val: {error}") from error
        return rows

    def _adopt(self, trained: Trained, columns: Params) -> Self:
        """Take on a finished fit in one assignment, so that Ctrl-C cannot leave half of it."""
        model, net = trained
        kept = {key: value for key, value in vars(self).items() if key not in _COLUMN_ATTRIBUTES}
        self.__dict__ = {**kept, **columns, **_attributes_of(model), "net_": net}
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A new `device` also moves a fitted model there.

        Parameters
        ----------
        **params
            As in scikit-learn. ``callbacks__name__param`` reaches one of the callbacks.

        Returns
        -------
        self
            This estimator.
        """
        prefix = "callbacks__"
        nested = {
            key.removeprefix(prefix): params.pop(key)
            for key in list(params)
            if key.startswith(prefix)
        }
        if "device" in params and self.__sklearn_is_fitted__():
            with cpu_by_default():
                module = copy_module(self._model.module).eval().to(resolve_device(params["device"]))
            self._model = replace(self._model, module=module)
            self.__dict__.pop("net_", None)
        super().set_params(**params)
        if nested:
            self.callbacks = with_params(self.callbacks, nested)
        return self

    @cached_property
    def net_(self) -> ConsensusNet:
        """A loaded model builds its net on first use, since serving needs no optimiser."""
        check_is_fitted(self)
        with cpu_by_default():
            return make_net(self._model.module, self._model, self._model.recipe)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the mean absolute SHAP value in the training rows."""
        check_is_fitted(self)
        return self._model.feature_importances.copy()

    def __dir__(self) -> list[str]:
        """A notebook reads every attribute that is listed, and must not build `net_` by that."""
        names = object.__dir__(self)
        return [
            name for name in names if name in vars(self) or (name != "net_" and hasattr(self, name))
        ]

    def _scores(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        table = _table_for(self, X)
        names = getattr(self, "feature_names_in_", None)
        # scikit-learn's check takes longer than a prediction for one row.
        if (
            names is None
            or not isinstance(table, pd.DataFrame)
            or table.columns.tolist() != names.tolist()
        ):
            validate_data(self, table, reset=False, skip_check_array=True)
        return self._model.scores(table)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | Reduced:
        return reduce_by_name(self, "sklearn_pear") or super().__reduce_ex__(protocol)

    def __getstate__(self) -> State:
        derived = ("_model", "net_", "history_", "n_iter_", "classes_")
        attributes = {key: value for key, value in vars(self).items() if key not in derived}
        if isinstance(attributes.get("module"), torch.nn.Module):
            # A pickle with tensors on a GPU does not open without one.
            attributes["module"] = copy_module(attributes["module"])
        return {
            "format_version": FORMAT_VERSION,
            "attributes": attributes,
            "fit": _state.dump_model(self._model) if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: State) -> None:
        state = migrate_model(state)
        # The defaults serve a subclass that has gained a parameter of its own.
        self.__dict__.update(default_params(type(self)), **state["attributes"])
        if state["fit"] is not None:
            with cpu_by_default():
                self.__dict__.update(_attributes_of(_state.load_model(state["fit"])))
            with suppress(ValueError):  # without its device, a model opens on the CPU
                self._model.module.to(resolve_device(self.device))


def fitted_model(estimator: Any) -> FittedModel | None:
    """The model of a fitted Pear estimator, and None for anything else."""
    return getattr(estimator, "_model", None) if isinstance(estimator, BasePear) else None


def has_our_fit(estimator: Estimator) -> bool:
    """A subclass with a `fit` of its own may do anything there, such as changing the table."""
    return type(estimator).fit is BasePear.fit


@contextmanager
def _training_mode(settings: Settings) -> Iterator[None]:
    """A fit needs gradients and its own choice of device, whatever the caller has set."""
    is_seeded = settings.random_state is not None
    kernels = repeatable(resolve_device(settings.device)) if is_seeded else nullcontext()
    with torch.inference_mode(False), torch.enable_grad(), cpu_by_default(), kernels:
        yield


def _table_for(estimator: BasePear, X: TableLike) -> Table:
    """X as a table. Records get the columns of the fit, if there was one."""
    model = fitted_model(estimator)
    names = getattr(estimator, "feature_names_in_", None)
    if model is None:
        return as_table(X, names)
    if names is None:
        names = model.inputs.schema.labels
    return as_table(X, names, model.inputs.required)


def _attributes_of(model: FittedModel) -> Params:
    history = History(model.progress.history)
    classes = {"classes_": model.task.labels} if model.task.is_classifier else {}
    return {"_model": model, "history_": history, "n_iter_": len(history), **classes}


def read_rows(
    X: TableLike,
    table: Table,
    y: ArrayLike,
    sample_weight: PerRow,
    read_target: Callable[[np.ndarray], np.ndarray],
    groups: PerRow = None,
) -> Rows:
    """The rows whose weight is above zero. A polars frame stays one, for the user's teacher."""
    if is_sparse(table):
        check_dense_size(table.shape)
    check_header(table, warn=False)  # first, since a title above the header also spoils y
    given = Rows.of(X if is_polars(X) else table, y, sample_weight, groups)
    _refuse_missing_targets(given, table)
    rows = given.without_zero_weights()
    if rows.groups is not None and rows.n_units == 1:
        warnings.warn(
            f"groups puts every row in the one group {rows.groups[:1].tolist()[0]!r}, which "
            "cannot be held out, so the fit splits by rows.",
            stacklevel=5,
        )
        rows = replace(rows, groups=None)
    return replace(rows, y=read_target(rows.y))


def _refuse_missing_targets(rows: Rows, table: Table) -> None:
    is_missing = pd.isna(rows.y).reshape(len(rows), -1).any(axis=1)
    missing = np.flatnonzero(is_missing & rows.has_weight)
    if not len(missing):
        return
    row = int(missing[0])
    cure = "Drop these rows."
    if is_missing.all():
        cure = "That is every row: is y the empty column after a separator that ends each line?"
    elif isinstance(table, pd.DataFrame) and table.iloc[row].isna().all():
        cure = "The row is empty: call frame.dropna(how='all')."
    elif missing.tolist() == [0]:
        cure = "If that is a row of units, read the file with skiprows=[1]. Else drop it."
    raise ValueError(
        f"y contains NaN or another missing value in {len(missing)} rows; the first is "
        f"{rows.y[row]} in row {row}. {cure}"
    )
