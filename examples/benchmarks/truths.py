"""Draws labels for a real table's columns from a known risk, whose reasons are then known too.

A third of the columns have no effect. The others fall in size by a fifth each, and the largest
three interact. A jump, a wave, a narrow bump and every interaction lie outside the additive
teacher's basis of ramps.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from everyday import read
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import train_test_split

from sklearn_pear import explain

WEAK = 0.15
STRONG = 0.6
# By table: the task, and the size of each interaction against the largest column's.
TRUTHS = {
    "credit_data": ("classes", WEAK),
    "mlc_churn": ("classes", STRONG),
    "attrition": ("classes", WEAK),
    "lending_club": ("classes", STRONG),
    "loanapp": ("classes", WEAK),
    "Chile": ("classes", STRONG),
    "SaratogaHouses": ("amounts", WEAK),
    "concrete": ("amounts", STRONG),
    "cells": ("amounts", STRONG),
    "NMES1988": ("counts", WEAK),
    "Computers": ("counts", STRONG),
    "hpc_data": ("counts", WEAK),
}
MOST_ROWS = 4000
MOST_COLUMNS = 15
N_EXPLAINED = 100
N_BACKGROUND = 50
SHAPES = ("line", "rank", "smooth step", "bend", "jump", "wave", "bump")
FARTHEST = 3  # standard deviations, at which an effect is cut off


@dataclass(frozen=True)
class Shape:
    """The effect of one column, before it is scaled."""

    name: str
    known: Any  # the sorted numbers, or the levels
    draws: np.ndarray  # uniform; the last one is the effect of a missing value

    @classmethod
    def draw(cls, column: pd.Series, rng: np.random.Generator) -> "Shape":
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = column.cat.categories
            return cls("levels", levels, rng.random(len(levels) + 1))
        name = rng.choice(SHAPES) if column.nunique() > 5 else "line"
        return cls(str(name), np.sort(column.dropna().to_numpy(float)), rng.random(2))

    def __call__(self, column: pd.Series) -> np.ndarray:
        if self.name == "levels":
            return self.draws[self.known.get_indexer(column)]
        values = column.to_numpy(float)
        return np.where(np.isnan(values), self.draws[-1], self._of_numbers(values))

    def _of_numbers(self, values: np.ndarray) -> np.ndarray:
        distinct, counts = np.unique(self.known, return_counts=True)
        rank = np.interp(values, distinct, (counts.cumsum() - counts / 2) / counts.sum())
        past = rank - (0.3 + 0.4 * self.draws[0])
        standard = (values - self.known.mean()) / self.known.std()
        by_name = {
            "line": lambda: 0.5 + standard.clip(-FARTHEST, FARTHEST) / 4,
            "rank": lambda: rank,
            "smooth step": lambda: expit(12 * past),
            "bend": lambda: 2 * np.abs(past),
            "jump": lambda: 1.0 * (past > 0),
            "wave": lambda: 0.5 + np.sin(3 * np.pi * past) / 2,
            "bump": lambda: np.exp(-np.square(past / 0.08)) / 2 + rank / 2,
        }
        return by_name[self.name]()


class Truth(BaseEstimator):
    """`fit` draws the risk, and reads no label."""

    def __init__(self, task: str, interaction: float, seed: int) -> None:
        self.task = task
        self.interaction = interaction
        self.seed = seed

    def fit(self, X: pd.DataFrame, y: Any = None) -> Any:
        rng = np.random.default_rng(self.seed)
        self.feature_names_in_ = X.columns.to_numpy(dtype=object)
        self.n_features_in_ = X.shape[1]
        names = rng.permutation(X.columns)[: X.shape[1] - X.shape[1] // 3]
        self.shapes_ = {name: Shape.draw(X[name], rng) for name in names}
        self.is_idle_ = ~X.columns.isin(names)
        self.sizes_ = 0.8 ** np.arange(len(names)) * rng.choice([-1, 1], len(names))
        self.pair_sizes_ = self.interaction * rng.choice([-1, 1], 3)
        raw = self._raw_effects(X)
        self.centres_ = raw.mean(axis=0)
        self.units_ = np.where(raw.std(axis=0) > 0, raw.std(axis=0), 1)
        total = self._total(X)
        self.mean_ = total.mean()
        self.spread_ = total.std()
        return self

    def standard_risk(self, X: pd.DataFrame) -> np.ndarray:
        return (self._total(X) - self.mean_) / self.spread_

    def _raw_effects(self, X: pd.DataFrame) -> np.ndarray:
        return np.column_stack([shape(X[name]) for name, shape in self.shapes_.items()])

    def _total(self, X: pd.DataFrame) -> np.ndarray:
        effects = ((self._raw_effects(X) - self.centres_) / self.units_).clip(-FARTHEST, FARTHEST)
        products = [effects[:, a] * effects[:, b] for a, b in combinations(range(3), 2)]
        return effects @ self.sizes_ + self.pair_sizes_ @ products


class TrueClassifier(ClassifierMixin, Truth):
    classes_ = np.array([0, 1])

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        risk = expit(1.8 * self.standard_risk(X) - 1.3)
        return np.column_stack([1 - risk, risk])

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)

    def draw_labels(self, X: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(1, self.predict_proba(X)[:, 1])


class TrueRegressor(RegressorMixin, Truth):
    def predict(self, X: pd.DataFrame) -> np.ndarray:
        risk = self.standard_risk(X)
        return np.exp(0.6 * risk) if self.task == "counts" else risk

    def draw_labels(self, X: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        mean = self.predict(X)
        return rng.poisson(mean) if self.task == "counts" else rng.normal(mean)


def draw_case(table: str, seed: int) -> list[Any]:
    """The truth, X_train, X_test, y_train and y_test. Each seed draws another risk."""
    task, interaction = TRUTHS[table]
    rng = np.random.default_rng([seed, list(TRUTHS).index(table)])
    X, _ = read(table)
    X = X.loc[:, X.nunique() > 1]
    X = X.sample(min(MOST_COLUMNS, X.shape[1]), axis=1, random_state=rng)
    X = X.sample(min(MOST_ROWS, len(X)), random_state=rng)
    kind = TrueClassifier if task == "classes" else TrueRegressor
    truth = kind(task, interaction, int(rng.integers(2**31))).fit(X)
    return [truth, *train_test_split(X, truth.draw_labels(X, rng), random_state=seed)]


@cache
def case_with_true_values(table: str, seed: int) -> list[Any]:
    """The truth, the training rows and labels, some test rows, and their true SHAP values."""
    truth, X, X_test, y, _ = draw_case(table, seed)
    rows = X_test[:N_EXPLAINED]
    return [truth, X, y, rows, explain(truth, rows, background=X[:N_BACKGROUND]).values]
