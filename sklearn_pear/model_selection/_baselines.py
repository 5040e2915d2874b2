"""A linear model and gradient boosting that take the same raw tables as a Pear estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from sklearn_pear._tables._containers import as_table, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema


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


def make_baselines(model: Any, y: Any, seed: int) -> dict[str, Any]:
    """Stand-ins for the Pear estimator `model`, to put in its place in a Pipeline."""
    if is_classifier(model):
        linear = LogisticRegression(max_iter=1000, class_weight=model.class_weight)
        boosting = HistGradientBoostingClassifier(
            class_weight=model.class_weight, random_state=seed
        )
    else:
        linear, boosting = Ridge(), HistGradientBoostingRegressor(random_state=seed)
        if pd.DataFrame(np.asarray(y)).shape[1] > 1:
            boosting = MultiOutputRegressor(boosting)
    return {
        name: make_pipeline(TableEncoder(model.categorical_features), baseline)
        for name, baseline in {"linear": linear, "gradient boosting": boosting}.items()
    }
