"""The models that a user would pick instead. A task is "classes", "amounts" or "counts"."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def linear(task: str, seed: int) -> Any:
    """With a cross-validated penalty."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), remainder=levels
    )
    if task != "classes":
        return make_pipeline(columns, RidgeCV(np.logspace(-3, 4, 15)))
    grid = {"C": np.logspace(-4, 2, 10)}
    model = GridSearchCV(LogisticRegression(max_iter=2000), grid, scoring="neg_log_loss")
    return make_pipeline(columns, model)


def boosting(task: str, seed: int) -> Any:
    options = {"max_iter": 500, "early_stopping": True, "random_state": seed}
    if task == "classes":
        return HistGradientBoostingClassifier(**options)
    loss = "poisson" if task == "counts" else "squared_error"
    return HistGradientBoostingRegressor(loss, **options)


def ebm(task: str, seed: int) -> Any:
    """Two bags in place of 14, which would take seven times as long."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    options = {"outer_bags": 2, "n_jobs": 1, "random_state": seed}
    if task == "classes":
        return ExplainableBoostingClassifier(**options)
    objective = "poisson_deviance" if task == "counts" else "rmse"
    return ExplainableBoostingRegressor(objective=objective, **options)


def tuned_lightgbm(X: pd.DataFrame, y: pd.Series, has_classes: bool, seed: int) -> Any:
    """Fitted with 127 leaves, for as long as a held-out tenth of the rows gains."""
    import lightgbm

    estimator = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    model = estimator(n_estimators=2000, num_leaves=127, n_jobs=1, random_state=seed, verbose=-1)
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.1, random_state=seed)
    stop = lightgbm.early_stopping(20, verbose=False)
    return model.fit(X, y, eval_X=X_val, eval_y=y_val, callbacks=[stop])


def catboost(task: str, seed: int) -> Any:
    return (CatClassifier if task == "classes" else CatRegressor)(task, seed)


class CatBoost(BaseEstimator):
    """CatBoost's defaults. It takes no missing category, so it gets each level's number."""

    def __init__(self, task: str, seed: int) -> None:
        self.task = task
        self.seed = seed

    def fit(self, X: pd.DataFrame, y: Any) -> Any:
        import catboost

        self.levels_ = {name: X[name].cat.categories for name in X.select_dtypes("category")}
        self.feature_names_in_ = X.columns.to_numpy(dtype=object)
        self.n_features_in_ = X.shape[1]
        options = {"random_seed": self.seed, "thread_count": 1, "allow_writing_files": False}
        if self.task == "classes":
            self.classes_, y = np.unique(y, return_inverse=True)
            model = catboost.CatBoostClassifier(**options)
        else:
            loss = "Poisson" if self.task == "counts" else "RMSE"
            model = catboost.CatBoostRegressor(loss_function=loss, **options)
        self.model_ = model.fit(self._coded(X), y, cat_features=list(self.levels_), verbose=False)
        return self

    def _coded(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.assign(**{name: each.get_indexer(X[name]) for name, each in self.levels_.items()})


class CatClassifier(ClassifierMixin, CatBoost):
    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(self._coded(X), thread_count=1)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class CatRegressor(RegressorMixin, CatBoost):
    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(self._coded(X), thread_count=1)


RIVALS = {"linear": linear, "boosting": boosting, "CatBoost": catboost, "EBM": ebm}
