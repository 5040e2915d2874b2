"""What the classifier and the regressor share: reading the arguments of a fit, and saving."""

import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.history import History

from sklearn_pear._devices import cpu_by_default, resolve_device
from sklearn_pear._estimators import _state
from sklearn_pear._estimators._arguments import naming_errors, read_rows
from sklearn_pear._public import default_params, reduce_by_name
from sklearn_pear._tables._containers import as_table
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._recipes import resolve_recipe
from sklearn_pear._training._settings import Settings
from sklearn_pear._training._start import Job, steps_seed
from sklearn_pear._training._train import Shared, train
from sklearn_pear._training._user_callbacks import with_params
from sklearn_pear.nn._tasks import Task

_OPTIONAL = ("feature_names_in_", "_shared")


class BasePear(BaseEstimator, ABC):
    """A subclass says what a target is; everything else is here."""

    _model: FittedModel
    callbacks: Any

    @abstractmethod
    def _read_target(self, y: Any) -> np.ndarray:
        """Validate y by itself."""

    @abstractmethod
    def _new_task(self, y: np.ndarray, weights: np.ndarray | None, classes: Any) -> Task: ...

    def _class_weights(self, task: Task, targets: np.ndarray, weights: Any) -> np.ndarray | None:
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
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
        X_val : table like X, default=None
            Rows that decide when the network and the built-in teacher stop, and are never trained
            on. Use them where rows are grouped or ordered in time, so that a random split leaks.
        y_val : array-like, default=None
            Their target.
        sample_weight_val : array-like, default=None
            Their weights.

        Returns
        -------
        self
            The fitted estimator.
        """
        given = [each is not None for each in (X_val, y_val, sample_weight_val)]
        if any(given) and not all(given[:2]):
            missing = "y_val" if given[0] else "X_val"
            raise ValueError(f"Validation rows need both X_val and y_val; got {missing}=None.")
        validation = (X_val, y_val, sample_weight_val) if any(given) else None
        return self._fit(X, y, sample_weight, validation=validation)

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        partial: bool = False,
        classes: Any = None,
        validation: Any = None,
    ) -> Self:
        settings = Settings.of(self)
        settings.check()
        goes_on = self.__sklearn_is_fitted__() and (partial or settings.warm_start)
        earlier = self._model if goes_on else None
        # The columns are noted on a blank estimator, so that a failed fit changes nothing here.
        seen = self if earlier else self.__new__(type(self))
        seen.__dict__.update({key: value for key, value in vars(self).items() if key[-1] != "_"})
        table = _table_for(seen, X)
        validate_data(seen, table, y, reset=earlier is None, skip_check_array=True)
        if earlier:
            settings.check_structure(earlier.settings)
        data = read_rows(X, table, y, sample_weight, self._read_target)
        task = earlier.task if earlier else self._new_task(data.y, data.weights, classes)
        targets = task.encode(data.y)
        by_class = self._class_weights(task, targets, data.weights)
        if validation:
            with naming_errors("In X_val, y_val and sample_weight_val"):
                table = _table_for(seen, validation[0])
                validate_data(seen, table, reset=False, skip_check_array=True)
                rows = read_rows(
                    validation[0], table, validation[1], validation[2], self._read_target
                )
                validation = replace(rows, targets=task.encode(rows.y), class_weights=by_class)
        job = Job(
            task,
            replace(data, targets=targets, class_weights=by_class),
            validation,
            earlier,
            partial,
        )
        return self._train(job, seen.__dict__)

    def _train(self, job: Job, columns: dict[str, Any]) -> Self:
        """`columns` holds the attributes that scikit-learn's validation set."""
        settings, shared = Settings.of(self), vars(self).get("_shared")
        if settings.consensus_lambda == 1:
            warnings.warn(
                "consensus_lambda=1 ignores the labels: the model will not learn to predict.",
                UserWarning,
                stacklevel=4,
            )
        if shared:
            shared.job = job
        with torch.inference_mode(False), torch.enable_grad(), cpu_by_default():
            model, net = train(settings, job, shared)
        attributes = {**vars(self), "feature_names_in_": None, **columns, "_shared": None}
        kept = {
            key: value
            for key, value in attributes.items()
            if key not in _OPTIONAL or value is not None
        }
        self.__dict__ = {**kept, **_attributes_of(model), "net_": net}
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
                module = self._model.copy_module().eval().to(resolve_device(params["device"]))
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
        model, n_rows = self._model, self._model.progress.n_rows
        plan = TrainingPlan(resolve_recipe(model.settings, n_rows), n_rows, steps_seed(model))
        with cpu_by_default():
            return make_net(model, plan, model.serving_format()[1])

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table, names = _table_for(self, X), getattr(self, "feature_names_in_", None)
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
            with cpu_by_default():
                self.__dict__.update(_attributes_of(_state.load_model(state["fit"])))
            with suppress(ValueError):  # without its device, a model opens on the CPU
                self._model.module.to(resolve_device(self.device))


def fitted_model(estimator: Any) -> FittedModel | None:
    """The model of a fitted Pear estimator, and None for anything else."""
    return getattr(estimator, "_model", None) if isinstance(estimator, BasePear) else None


def fit_sharing(estimator: BasePear, shared: Shared) -> None:
    """Make the estimator's next fit leave in `shared` all that does not depend on lambda."""
    estimator.__dict__["_shared"] = shared


def fit_again(fitted: BasePear, shared: Shared, consensus_lambda: float) -> BasePear:
    """What a fit of the same rows at another lambda gives."""
    other = clone(fitted).set_params(consensus_lambda=consensus_lambda)
    fit_sharing(other, shared)
    columns = {key: getattr(fitted, key, None) for key in ("n_features_in_", "feature_names_in_")}
    return other._train(cast(Job, shared.job), columns)


def _table_for(estimator: Any, X: Any) -> Any:
    return as_table(X, getattr(estimator, "feature_names_in_", None))


def _attributes_of(model: FittedModel) -> dict[str, Any]:
    history = History(model.progress.history)
    classes = {"classes_": model.task.labels} if model.task.picks_one else {}
    return {"_model": model, "history_": history, "n_iter_": len(history), **classes}
