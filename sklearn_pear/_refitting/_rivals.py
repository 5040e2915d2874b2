"""A linear model and gradient boosting with a model's loss, weights and constraints.

They take the same raw tables as a Pear estimator.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._refitting._losses import Loss, loss_of
from sklearn_pear._refitting._rival_fits import Fit, Problem, fit_boosting, fit_linear
from sklearn_pear._refitting._twins import frame_for_rivals
from sklearn_pear._rows import Rows
from sklearn_pear._rows._class_weights import weights_by_class
from sklearn_pear._tables._column_arguments import read_signs
from sklearn_pear._tables._containers import as_table, column_labels
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._learning import learn_table
from sklearn_pear._wrappers._unwrap import innermost

FITTERS = {"linear": fit_linear, "gradient boosting": fit_boosting}


def make_baselines(model: Any, y: Any, seed: int, tuned: bool = False) -> dict[str, Any]:
    """Stand-ins for `model` itself, whose `fit` takes `sample_weight` and `groups`.

    `tuned` cross-validates the linear model's penalty, and lets boosting stop early.
    """
    kind = RivalClassifier if is_classifier(model) else RivalRegressor
    is_ours = isinstance(model, BasePear)
    options: dict[str, Any] = {
        "loss": loss_of(model),
        "class_weight": getattr(model, "class_weight", None),
        "monotonic_cst": getattr(model, "monotonic_cst", None),
        "categorical_features": model.categorical_features if is_ours else "auto",
        "tuned": tuned,
        "random_state": seed,
    }
    return {name: kind(name, **options) for name in FITTERS}


def make_rivals(estimator: Any, seed: int, tuned: bool = False) -> dict[str, Any]:
    """Twins of `estimator` with a baseline inside, behind the same steps and wrappers."""
    prefix, model = innermost(frame_for_rivals(estimator))
    baselines = make_baselines(model, None, seed, tuned)
    if not prefix:
        return baselines
    place = prefix.removesuffix("__")
    return {
        name: frame_for_rivals(estimator).set_params(**{place: baseline})
        for name, baseline in baselines.items()
    }


class _Rival(BaseEstimator):
    """Reads a table with the estimators' own scaling, one-hot levels and missing-value flags."""

    def __init__(
        self,
        kind: str,
        *,
        loss: Loss,
        class_weight: Any,
        monotonic_cst: Any,
        categorical_features: Any,
        tuned: bool,
        random_state: int,
    ) -> None:
        self.kind = kind
        self.loss = loss
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.tuned = tuned
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        rows = Rows.of(as_table(X), y, sample_weight, groups).without_zero_weights()
        table = rows.X
        by_column = read_signs(self.monotonic_cst, column_labels(table))
        by_output = self._rows_by_output(rows)
        schema, matrix = learn_table(
            table,
            self.categorical_features,
            rows.weights,
            by_column != 0,
            self._as_columns(rows.y),
            rows.group_codes,
            self.random_state,
        )
        self.inputs_ = Inputs.fit(schema, matrix, rows.weights, "standard")
        self.is_categorical_ = self.inputs_.encoder.n_levels > 0
        self.n_features_in_ = table.shape[1]

        layout = self.inputs_.encoder.layout
        signs = by_column[layout.column] * (layout.role == Role.VALUE)
        self.fits_: list[Fit] = []
        encoded = self.inputs_.encoder.transform(matrix)
        for part in by_output:
            weights = None if part.weights is None else part.weights / part.weights.mean()
            ready = replace(part, X=encoded, weights=weights)
            problem = Problem(ready, self.loss, signs, self.random_state)
            self.fits_.append(FITTERS[self.kind](problem, self.tuned))
        return self

    def _rows_by_output(self, rows: Rows) -> list[Rows]:
        raise NotImplementedError

    def _as_columns(self, y: np.ndarray) -> np.ndarray:
        if is_classifier(self):
            return 1.0 * (y.reshape(-1, 1) == np.unique(y))
        return y.astype(np.float64).reshape(len(y), -1)

    def _encode(self, X: Any) -> np.ndarray:
        return self.inputs_.encoder.transform(self.inputs_.read_quietly(as_table(X)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class RivalClassifier(ClassifierMixin, _Rival):
    def _rows_by_output(self, rows: Rows) -> list[Rows]:
        self.classes_, labels = np.unique(rows.y.ravel(), return_inverse=True)
        weights = rows.weights
        if self.class_weight is not None:
            # As sample weights, since boosting looks a class up by its position.
            by_class = weights_by_class(self.class_weight, self.classes_, labels, weights)
            weights = by_class[labels] * (1 if weights is None else weights)
        return [replace(rows, y=labels, weights=weights)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.fits_[0].outputs(self._encode(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class RivalRegressor(RegressorMixin, _Rival):
    def _rows_by_output(self, rows: Rows) -> list[Rows]:
        return [replace(rows, y=y) for y in self._as_columns(rows.y).T]

    def predict(self, X: Any) -> np.ndarray:
        encoded = self._encode(X)
        found = np.column_stack([fit.outputs(encoded) for fit in self.fits_])
        return found if len(self.fits_) > 1 else found[:, 0]
