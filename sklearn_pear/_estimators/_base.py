"""What the classifier and the regressor share: fitting, serving and saving."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from sklearn_pear._checks import check_weights, derive_seed, make_seed
from sklearn_pear._estimators import _state
from sklearn_pear._estimators._batches import Rows
from sklearn_pear._estimators._devices import resolve_device
from sklearn_pear._estimators._inputs import Inputs
from sklearn_pear._estimators._linear_start import start_from_linear_model
from sklearn_pear._estimators._modules import adopt_module, build_network, training_dtype
from sklearn_pear._estimators._net import ConsensusNet
from sklearn_pear._estimators._params import check_params, describe_structure
from sklearn_pear._estimators._recipes import Recipe, resolve_recipe
from sklearn_pear._estimators._training import (
    attach_callbacks,
    make_net,
    needs_validation,
    validation_last,
)
from sklearn_pear._public import default_params
from sklearn_pear._tables._containers import as_table, dense, take_rows
from sklearn_pear._tables._schema import Schema
from sklearn_pear.explainers._statistics import sample_rows
from sklearn_pear.nn._loss import MIN_FEATURES, warn_too_few_features
from sklearn_pear.nn._network import Network

# The curves' knots come from at most this many rows, or cells.
SAMPLE_ROWS, SAMPLE_CELLS = 30_000, 4_000_000
SERVING_ROWS = 1024


class BasePear(BaseEstimator, ABC):
    """A subclass says what a target is; everything else is here."""

    net_: ConsensusNet
    _inputs: Inputs
    # Plain data about the fit: its seed, row count and structure, and the target's scaling.
    _facts: dict[str, Any]

    @abstractmethod
    def _read_target(self, y: Any) -> np.ndarray:
        """Validate y by itself."""

    @abstractmethod
    def _encode_target(
        self, y: np.ndarray, weights: np.ndarray | None, first: bool, classes: Any
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The targets and row weights of the loss. The first fit also learns the encoding."""

    @property
    @abstractmethod
    def _n_outputs(self) -> int: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the network. If this fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (rows, features)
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
        return self._fit_or_restore(X, y, sample_weight, partial=False)

    def _fit_or_restore(
        self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any = None
    ) -> Self:
        # A fit replaces attributes and never changes one in place, so this is a full snapshot.
        before = dict(vars(self))
        try:
            with torch.inference_mode(False), torch.enable_grad():
                self._fit(X, y, sample_weight, partial, classes)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, partial: bool, classes: Any) -> None:
        params = self.get_params(deep=False)
        check_params(params)
        if params["consensus_lambda"] == 1:
            warnings.warn(
                "consensus_lambda=1 ignores the labels: the model will not learn to predict.",
                UserWarning,
                stacklevel=4,
            )
        device = resolve_device(params["device"])
        first = not (self.__sklearn_is_fitted__() and (partial or params["warm_start"]))
        table, y, weights = self._read_training_data(X, y, sample_weight, first)
        n_rows = len(y)
        recipe = resolve_recipe(params, n_rows)
        if first:
            seed = make_seed(params["random_state"])
            self._facts = {"seed": seed, "structure": describe_structure(params)}
            schema = Schema.infer(table, params["categorical_features"])
            matrix = dense(schema.read(table))
        else:
            self._check_structure(params)
            matrix = dense(self._inputs.read(table))
            self._inputs.warn_if_constants_vary(matrix)
        targets, loss_weights = self._encode_target(y, weights, first, classes)
        if first:
            size, seed = params["background_size"], self._seed(0)
            self._inputs = Inputs.fit(schema, matrix, weights, recipe.scaling, size, seed)
            module = self._new_module(params, recipe, matrix, weights)
            if recipe.linear_start and isinstance(module, Network):
                encoded = self._inputs.encoder.transform(matrix)
                start_from_linear_model(module, encoded, targets, loss_weights)
            progress: dict[str, Any] = {"history": [], "moments": {}}
        else:
            module = _state.load_module(_state.dump_module(self.net_.module_))
            progress = _state.dump_progress(self.net_)
        n_varying = len(self._inputs.reference().varying)
        if params["consensus_lambda"] > 0 and n_varying < MIN_FEATURES:
            warn_too_few_features(n_varying)

        seen = self._facts.get("n_rows", 0) if partial else 0
        self._facts = {**self._facts, "n_rows": seen + n_rows}
        if partial:
            recipe = recipe.for_one_pass(resolve_recipe(params, seen + n_rows))
        net = self._make_net(params, recipe, module, device, progress)
        self._train(net, recipe, matrix, targets, loss_weights)
        self._adopt(net)

    def _read_training_data(
        self, X: Any, y: Any, sample_weight: Any, first: bool
    ) -> tuple[Any, np.ndarray, np.ndarray | None]:
        table = as_table(X)
        validate_data(self, table, y, reset=first, skip_check_array=True)
        y = _as_array(y)
        check_consistent_length(table, y)
        weights = check_weights(sample_weight, len(y))
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            table, y = take_rows(table, kept), y[kept]
            weights = check_weights(weights[kept], len(kept))
        _refuse_missing_targets(y, table)
        return table, self._read_target(y), weights

    def _check_structure(self, params: dict[str, Any]) -> None:
        for name, value in describe_structure(params).items():
            if value != (before := self._facts["structure"].get(name, value)):
                raise ValueError(
                    f"Training cannot go on after {name} changed from {before!r} to {value!r}. "
                    "Call fit with warm_start=False."
                )

    def _seed(self, purpose: int) -> int:
        return derive_seed(self._facts["seed"], purpose)

    def _new_module(
        self, params: dict[str, Any], recipe: Recipe, matrix: np.ndarray, weights: np.ndarray | None
    ) -> nn.Module:
        encoder = self._inputs.encoder
        size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(encoder.mean)))
        sample = encoder.transform(matrix[sample_rows(len(matrix), size, self._seed(1), weights)])
        n_outputs, seed = self._n_outputs, self._seed(2)
        if params["module"] is not None:
            return adopt_module(params["module"], sample, n_outputs, is_classifier(self), seed)
        return build_network(recipe, params["activation"], sample, len(matrix), n_outputs, seed)

    def _make_net(
        self,
        params: dict[str, Any],
        recipe: Recipe,
        module: nn.Module,
        device: torch.device,
        progress: dict[str, Any],
    ) -> ConsensusNet:
        n_classes = self._n_outputs if is_classifier(self) else None
        # Each continuation draws new batches.
        seed = derive_seed(self._seed(3), len(progress["history"]))
        net = make_net(params, recipe, module, self._inputs.reference(), n_classes, device, seed)
        _state.load_progress(net, progress)
        return net

    def _train(
        self,
        net: ConsensusNet,
        recipe: Recipe,
        matrix: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
    ) -> None:
        params = self.get_params(deep=False)
        callbacks, order = list(params["callbacks"] or ()), np.arange(len(matrix))
        if recipe.early_stopping or needs_validation(callbacks):
            labels = targets if is_classifier(self) else None
            order, net.n_validation_rows = validation_last(len(matrix), labels, self._seed(4))
            if not net.n_validation_rows and params["early_stopping"] == "auto" and not callbacks:
                recipe = replace(recipe, early_stopping=False)
            elif not net.n_validation_rows:
                raise ValueError(
                    f"Got {len(matrix)} rows, too few to hold out a tenth for validation. Set "
                    "early_stopping=False, and let callbacks monitor the training rows."
                )
        dtype = training_dtype(net.module_)

        def on_device(values: np.ndarray) -> Tensor:
            wanted = dtype if values.dtype.kind == "f" else torch.long
            return torch.from_numpy(values[order]).to(net.device, wanted)

        X = self._inputs.training_tensor(matrix, order, dtype).to(net.device)
        rows = Rows(X, on_device(targets), None if weights is None else on_device(weights))
        n_training_rows = len(rows) - net.n_validation_rows
        attach_callbacks(net, recipe, callbacks, n_training_rows, bool(params["verbose"]))
        net.partial_fit(rows)
        net.n_validation_rows = 0
        for epoch in net.history:
            epoch["batches"] = []

    def _adopt(self, net: ConsensusNet) -> None:
        self.net_, self.history_, self.n_iter_ = net, net.history, len(net.history)

    def _read(self, X: Any) -> Any:
        check_is_fitted(self)
        table = as_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        return self._inputs.read(table)

    def _serving_format(self) -> tuple[torch.dtype, torch.device]:
        """float64 where possible, so that a row's result does not depend on its batch."""
        module = self.net_.module_
        device = next(module.parameters()).device
        exact = isinstance(module, Network) and device.type != "mps"
        return torch.float64 if exact else training_dtype(module), device

    def _scores(self, X: Any) -> np.ndarray:
        """The network's outputs, (rows, n_outputs), a chunk at a time."""
        matrix, encoder = self._read(X), self._inputs.encoder
        dtype, device = self._serving_format()
        scores = np.empty((matrix.shape[0], self._n_outputs))
        with torch.no_grad():
            for rows in encoder.chunks(len(scores)):
                encoded = torch.from_numpy(encoder.transform(matrix[rows])).to(device, dtype)
                outputs = torch.cat([self.net_.module_(x) for x in encoded.split(SERVING_ROWS)])
                scores[rows] = outputs.reshape(len(encoded), -1).cpu().double().numpy()
        if not np.isfinite(scores).all():
            row = int(np.isfinite(scores).all(axis=1).argmin())
            raise ValueError(
                f"The network's output for row {row} is {scores[row]}. The row's values are "
                f"probably too large for {dtype}."
            )
        return scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        state = {"format_version": _state.FORMAT_VERSION, "attributes": attributes, "fit": None}
        if self.__sklearn_is_fitted__():
            for name in ("net_", "history_", "n_iter_", "_inputs", "_facts"):
                del attributes[name]
            state["fit"] = {
                "facts": self._facts,
                "inputs": _state.dump_inputs(self._inputs),
                "module": _state.dump_module(self.net_.module_),
                "progress": _state.dump_progress(self.net_),
            }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _state.migrate(state)
        self.__dict__.update(default_params(type(self)), **state["attributes"])
        if (fit := state["fit"]) is None:
            return
        self._facts, self._inputs = fit["facts"], _state.load_inputs(fit["inputs"])
        params = self.get_params(deep=False)
        try:
            device = resolve_device(params["device"])
        except ValueError:
            device = torch.device("cpu")
        try:
            check_params(params)
        except ValueError:
            # Parameters spoilt by set_params after the fit must not lock the model away.
            params = {**params, **default_params(type(self))}
        recipe = resolve_recipe(params, self._facts["n_rows"])
        module = _state.load_module(fit["module"])
        self._adopt(self._make_net(params, recipe, module, device, fit["progress"]))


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
