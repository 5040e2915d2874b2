"""A linear model and gradient boosting that take the same raw tables as a Pear estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV, TweedieRegressor
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._tables._containers import as_table, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear.nn._regression_losses import LOSSES


class TableEncoder(TransformerMixin, BaseEstimator):
    """The estimators' own standard scaling, one-hot levels and missing-value flags."""

    def __init__(self, categorical_features: Any = "auto") -> None:
        self.categorical_features = categorical_features

    def fit(self, X: Any, y: Any = None) -> "TableEncoder":
        table = as_table(X)
        schema = Schema.infer(table, self.categorical_features)
        self.inputs_ = Inputs.fit(schema, dense(schema.read(table)), None, "standard", 0, 0)
        self.is_categorical_ = self.inputs_.encoder.n_levels > 0
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self.inputs_.encoder.transform(self.inputs_.schema.read(as_table(X)))


def make_baselines(model: Any, y: Any, seed: int, tuned: bool = False) -> dict[str, Any]:
    """Stand-ins for `model`, to put in its place in a Pipeline.

    `tuned` cross-validates the linear model's penalty, and lets boosting stop early.
    """
    options: dict[str, Any] = {"random_state": seed}
    if is_classifier(model):
        weights = getattr(model, "class_weight", None)
        linear = LogisticRegression(max_iter=1000, class_weight=weights)
        if tuned and pd.Series(np.ravel(y)).value_counts().min() >= 10:
            linear = GridSearchCV(
                linear,
                {"C": np.logspace(-3, 1, 5)},
                scoring="neg_log_loss",
                cv=StratifiedKFold(3, shuffle=True, random_state=seed),
            )
            options |= {"max_iter": 500, "early_stopping": True}
        boosting = HistGradientBoostingClassifier(class_weight=weights, **options)
    else:
        loss, linear = loss_of(model), RidgeCV(np.logspace(-2, 4, 13)) if tuned else Ridge()
        if loss["loss"] in ("poisson", "gamma"):
            linear = TweedieRegressor(
                power=1 + (loss["loss"] == "gamma"), alpha=0.01, max_iter=1000
            )
        options |= {"max_iter": 500, "early_stopping": True} if tuned else {}
        boosting = HistGradientBoostingRegressor(**loss, **options)
        if pd.DataFrame(np.asarray(y)).shape[1] > 1:
            linear, boosting = MultiOutputRegressor(linear), MultiOutputRegressor(boosting)
    named = model.get_params()["categorical_features"] if isinstance(model, BasePear) else "auto"
    return {
        name: make_pipeline(TableEncoder(named), baseline)
        for name, baseline in {"linear": linear, "gradient boosting": boosting}.items()
    }


def loss_of(regressor: Any) -> dict[str, Any]:
    """Its loss and quantile, where it has them under the names that boosting uses."""
    loss, quantile = getattr(regressor, "loss", None), getattr(regressor, "quantile", None)
    if not isinstance(loss, str) or loss not in LOSSES or (loss == "quantile" and not quantile):
        return {"loss": "squared_error", "quantile": None}
    return {"loss": loss, "quantile": quantile}
