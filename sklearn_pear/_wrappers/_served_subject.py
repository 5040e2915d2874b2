"""Explains any model through its own predict method, in the user's columns."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.base import is_classifier
from torch import Tensor

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._tables._containers import as_table, column_labels, dense, is_polars
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._schema import holds_numbers
from sklearn_pear._tables._statistics import describe
from sklearn_pear._wrappers._background import Background
from sklearn_pear._wrappers._subject import Subject, feature_names
from sklearn_pear._wrappers._unwrap import Chain
from sklearn_pear.explainers._function import BLOCK_ELEMENTS
from sklearn_pear.explainers._model import PlainModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Classification, Regression

# Trees return probabilities of exactly 0, whose log-odds would be infinite.
SMALLEST_FOR_LOG_ODDS = 1e-15


class _Codec:
    """A table as one number per cell, and back into the container that the model expects."""

    def __init__(self, X: Any, background: Any, categorical: set[int]) -> None:
        self.original = X
        self.table, other = as_table(X), as_table(background)
        both_named = isinstance(other, pd.DataFrame) and isinstance(self.table, pd.DataFrame)
        if other.shape[1] != self.table.shape[1] or (
            both_named and column_labels(other) != column_labels(self.table)
        ):
            raise ValueError(
                f"background must have the columns of X, {column_labels(self.table)}; "
                f"got {column_labels(other)}."
            )
        self.n_background = other.shape[0]
        frames = [pd.DataFrame(dense(each)) for each in (other, self.table)]
        self.matrix = np.empty((sum(map(len, frames)), other.shape[1]))
        self.values: dict[int, pd.Series] = {}
        for j in range(other.shape[1]):
            # The background comes first, so that its codes do not depend on X.
            column = pd.concat([frame.iloc[:, j] for frame in frames], ignore_index=True)
            if j not in categorical and holds_numbers(column):
                self.matrix[:, j] = column.to_numpy(dtype=np.float64, na_value=np.nan)
            else:
                codes, _ = pd.factorize(column, use_na_sentinel=False)
                self.matrix[:, j] = codes
                self.values[j] = column.iloc[np.unique(codes, return_index=True)[1]]
        if np.isinf(self.matrix).any():
            label = column_labels(self.table)[np.isinf(self.matrix).any(axis=0).argmax()]
            raise ValueError(f"Column {label!r} of X or background contains infinity.")

    def decode(self, points: np.ndarray) -> Any:
        if not isinstance(self.table, pd.DataFrame):
            points = points.copy()
            for j, values in self.values.items():
                points[:, j] = values.to_numpy()[points[:, j].astype(np.intp)]
            return sparse.csr_matrix(points) if sparse.issparse(self.table) else points
        frame = pd.DataFrame(points)
        for j, values in self.values.items():
            frame[j] = values.take(points[:, j].astype(np.intp)).reset_index(drop=True)
        frame.columns = self.table.columns
        if is_polars(self.original):
            return self._to_polars(frame)
        return frame if isinstance(self.original, pd.DataFrame) else frame.to_numpy(dtype=object)

    def _to_polars(self, frame: pd.DataFrame) -> Any:
        columns = []
        for j, original in enumerate(self.original.get_columns()):
            column = frame.iloc[:, j]
            if j in self.values:
                cells = column.astype(object).where(column.notna(), None).tolist()
                columns.append(type(original)(original.name, cells, original.dtype, strict=False))
            else:
                columns.append(type(original)(original.name, column.to_numpy(), nan_to_null=True))
        return type(self.original)(columns)

    def reference(self, background: Background) -> Reference:
        rows = self.matrix[: self.n_background]
        layout, statistics = Layout.plain(rows.shape[1]), describe(rows.T)
        width = max((int(rows[:, j].max()) + 1 for j in self.values), default=0)
        statistics["code_share"] = np.zeros((rows.shape[1], width))
        for j in self.values:
            layout.role[j] = Role.CODE
            statistics["code_share"][j] = np.bincount(rows[:, j].astype(int), None, width) / len(
                rows
            )
        return Reference(layout, statistics, statistics, background.sample(rows))


def served_subject(
    estimator: Any,
    chain: Chain,
    X: Any,
    output: str,
    background: Background,
    categorical: set[int],
    no_gradient: str,
) -> Subject:
    codec = _Codec(X, background.rows, categorical)
    classes = np.asarray(estimator.classes_) if is_classifier(estimator) else None
    network = None if classes is None else fitted_model(chain.final)
    if classes is not None and not network:
        _check_probabilities(estimator, classes, output)

    def scores(points: Tensor) -> Tensor:
        if points.requires_grad:
            raise ValueError(no_gradient)
        rows = codec.decode(points.numpy())
        if network:
            values = network.scores(chain.final_table(rows))
        elif classes is None:
            values = np.asarray(estimator.predict(rows), dtype=np.float64).reshape(len(points), -1)
        else:
            floor = SMALLEST_FOR_LOG_ODDS if output == "log_odds" else np.finfo(np.float64).tiny
            values = np.log(np.maximum(estimator.predict_proba(rows), floor, dtype=np.float64))
        return torch.tensor(values)

    encoded = torch.from_numpy(codec.matrix[codec.n_background :])
    n_outputs = scores(encoded[:1]).shape[1]
    return Subject(
        data=codec.table,
        feature_names=feature_names(codec.table),
        encode=lambda rows: encoded[rows],
        model=PlainModel(scores),
        reference=codec.reference(background),
        columns=np.arange(encoded.shape[1]),
        output=output,
        task=Regression.plain(n_outputs) if classes is None else Classification(classes),
        points_per_call=min(2**15, max(1, BLOCK_ELEMENTS // encoded.shape[1])),
        no_gradient=no_gradient,
    )


def _check_probabilities(estimator: Any, classes: np.ndarray, output: str) -> None:
    name = type(estimator).__name__
    if classes.ndim != 1:
        raise ValueError(f"{name} predicts several labels per row; explain one label's model.")
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"{name} has no predict_proba to explain. Wrap it in CalibratedClassifierCV."
        )
    if output == "logit":
        raise ValueError(
            f"output='logit' is a Pear network's raw score, which {name} does not serve. "
            "Use output='log_odds' or 'probability'."
        )
