"""A linear model and gradient boosting with a model's loss, weights and constraints.

They take the same raw tables as a Pear estimator.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._refitting._clones import without_searches
from sklearn_pear._refitting._losses import LogLoss, Loss, loss_of
from sklearn_pear._rows import PerRow, Rows
from sklearn_pear._rows._containers import ClassWeight, weights_by_class
from sklearn_pear._tables._column_arguments import read_signs
from sklearn_pear._tables._containers import as_table, column_labels
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._learning import learn_table
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Model, Params, TableLike
from sklearn_pear._wrappers._unwrap import innermost

Boosting = HistGradientBoostingClassifier | HistGradientBoostingRegressor

KINDS = ("linear", "gradient boosting")
PENALTIES = np.logspace(-1, 3, 5)  # against the summed loss, like scikit-learn's 1 / C
N_FOLDS = 3  # enough to choose between penalties that are a factor of ten apart
LEAST_ROWS_TO_TUNE = 10  # in each class, so that every fold holds a few
MOST_QUANTILE_ROWS = 5000  # the linear program's time grows faster than its rows
# Boosting takes scikit-learn's default number of rounds, and stops early from its default number
# of rows. Tuned boosting always stops early, so it may go on for longer.
ROUNDS = 100
ALWAYS_STOPS_FROM = 10_000
MOST_ROUNDS = 500
TIE_BREAKER = 1e-6  # of the target's spread: far too little to change a quantile


def make_rivals(estimator: Model, seed: int, tuned: bool = False) -> dict[str, Model]:
    """Unfitted rivals by kind, behind the same steps and wrappers as the model in `estimator`.

    `tuned` cross-validates the linear model's penalty, and lets boosting stop early.
    """
    prefix, model = innermost(without_searches(estimator, for_rival=True))
    kind = RivalClassifier if is_classifier(model) else RivalRegressor
    own = model.get_params() if isinstance(model, BasePear) else {}
    options: Params = {
        "loss": loss_of(model),
        "class_weight": getattr(model, "class_weight", None),
        "monotonic_cst": getattr(model, "monotonic_cst", None),
        "categorical_features": own.get("categorical_features", "auto"),
        "tuned": tuned,
        "random_state": seed,
    }
    rivals: dict[str, Model] = {name: kind(name, **options) for name in KINDS}
    if not prefix:
        return rivals
    place = prefix.removesuffix("__")
    return {
        name: without_searches(estimator, for_rival=True).set_params(**{place: rival})
        for name, rival in rivals.items()
    }


@dataclass(eq=False, repr=False)
class _Rival(BaseEstimator):
    """Reads a table with the estimators' own scaling, one-hot levels and missing-value flags."""

    kind: str
    loss: Loss
    class_weight: ClassWeight
    monotonic_cst: Any
    categorical_features: Any
    tuned: bool
    random_state: int

    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: PerRow = None, groups: PerRow = None
    ) -> Self:
        rows = Rows.of(as_table(X), y, sample_weight, groups).without_zero_weights()
        by_column = read_signs(self.monotonic_cst, column_labels(rows.X))
        weights = rows.weights
        if is_classifier(self):
            self.classes_, labels = np.unique(rows.y.ravel(), return_inverse=True)
            targets = np.eye(len(self.classes_))[labels]
            outputs = [labels]
            if self.class_weight is not None:
                # As sample weights, since boosting looks a class up by its position.
                by_class = weights_by_class(self.class_weight, self.classes_, labels, weights)
                weights = by_class[labels] * (1 if weights is None else weights)
        else:
            targets = rows.y.astype(np.float64).reshape(len(rows), -1)
            outputs = list(targets.T)
        schema, matrix = learn_table(
            rows.X,
            self.categorical_features,
            rows.weights,
            by_column != 0,
            targets,
            rows.group_codes,
            self.random_state,
        )
        self.inputs_ = Inputs.fit(schema, matrix, rows.weights, "standard")
        self.is_categorical_ = self.inputs_.encoder.n_levels > 0
        self.n_features_in_ = rows.X.shape[1]

        layout = self.inputs_.encoder.layout
        signs = by_column[layout.column] * (layout.role == Role.VALUE)
        encoded = self.inputs_.encoder.transform(matrix)
        weights = None if weights is None else weights / weights.mean()
        fit = fit_linear if self.kind == "linear" else fit_boosting
        self.fits_ = []
        for output in outputs:
            one = Rows(encoded, output, weights, rows.groups)
            self.fits_.append(fit(Problem(one, self.loss, signs, self.random_state), self.tuned))
        return self

    def _encode(self, X: TableLike) -> np.ndarray:
        return self.inputs_.encoder.transform(self.inputs_.read_quietly(as_table(X)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class RivalClassifier(ClassifierMixin, _Rival):
    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self.fits_[0].outputs(self._encode(X))

    def predict(self, X: TableLike) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class RivalRegressor(RegressorMixin, _Rival):
    def predict(self, X: TableLike) -> np.ndarray:
        encoded = self._encode(X)
        found = np.column_stack([fit.outputs(encoded) for fit in self.fits_])
        return found if len(self.fits_) > 1 else found[:, 0]


@dataclass(frozen=True)
class Problem:
    """Encoded rows with one output to fit. Classes are counted from 0, and weights average 1."""

    rows: Rows
    loss: Loss
    signs: np.ndarray  # the monotonic constraint of each input
    seed: int

    @property
    def classifies(self) -> bool:
        return self.loss.name == "log_loss"

    @property
    def can_be_split(self) -> bool:
        rows = self.rows
        if not self.classifies:
            return rows.n_units >= LEAST_ROWS_TO_TUNE
        parts = [rows.take(np.flatnonzero(rows.y == label)) for label in np.unique(rows.y)]
        return min(part.n_units for part in parts) >= LEAST_ROWS_TO_TUNE

    def mean_loss(self, rows: Rows, found: np.ndarray) -> float:
        return float(np.average(self.loss.by_row(rows.y, found), weights=rows.weights))


@dataclass(frozen=True)
class Fit:
    """A fitted model, the inputs that it reads, and the unit of its predictions."""

    model: Model
    inputs: np.ndarray  # 0 for an input that is left out, else 1
    unit: float = 1.0

    def outputs(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(X * self.inputs)
        return self.unit * self.model.predict(X * self.inputs)


def fit_linear(problem: Problem, tuned: bool) -> Fit:
    rows = problem.rows
    if problem.loss.quantile is not None:
        chosen = sample_rows(len(rows), MOST_QUANTILE_ROWS, problem.seed)
        return _linear_within_signs(replace(problem, rows=rows.take(chosen)), 1.0)
    if not (tuned and problem.can_be_split):
        return _linear_within_signs(problem, 1.0)
    losses = np.zeros(len(PENALTIES))
    for train, test in rows.folds(N_FOLDS, problem.classifies, problem.seed):
        part = replace(problem, rows=rows.take(train))
        held_out = rows.take(test)
        for index, penalty in enumerate(PENALTIES):
            found = _linear_within_signs(part, penalty).outputs(held_out.X)
            losses[index] += problem.mean_loss(held_out, found)
    return _linear_within_signs(problem, PENALTIES[losses.argmin()])


def _linear_within_signs(problem: Problem, penalty: float) -> Fit:
    """Leave out each input whose slope breaks its constraint, the worst first, and fit again."""
    rows = problem.rows
    inputs = np.ones(len(problem.signs))
    unit = 1.0
    if problem.loss.power is not None or problem.loss.quantile is not None:
        # A deviance's penalty, and a solver's tolerance, would depend on the scale of y.
        unit = float(np.average(np.abs(rows.y), weights=rows.weights)) or 1.0
    y = rows.y if problem.classifies else rows.y / unit
    while True:
        model = _fit_line(problem.loss, replace(rows, X=rows.X * inputs, y=y), penalty)
        agreement = np.atleast_2d(model.coef_)[0] * problem.signs * inputs
        if agreement.min() >= 0:
            return Fit(model, inputs, unit)
        inputs[agreement.argmin()] = 0


def _fit_line(loss: Loss, rows: Rows, penalty: float) -> Any:
    if not isinstance(loss, LogLoss):
        return loss.linear_model(penalty, len(rows)).fit(rows.X, rows.y, rows.weights)
    # Lighter rows mean a stronger penalty, whose own parameter differs between versions.
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return LogisticRegression(max_iter=1000).fit(rows.X, rows.y, weights / penalty)


def fit_boosting(problem: Problem, tuned: bool) -> Fit:
    rows = problem.rows
    loss = problem.loss
    if loss.quantile is not None:
        # Where many rows tie with the starting quantile, boosting would never move from it.
        noise = np.random.default_rng(problem.seed).normal(size=len(rows))
        rows = replace(rows, y=rows.y + TIE_BREAKER * _spread(rows.y) * noise)
    stops = (tuned or len(rows) > ALWAYS_STOPS_FROM) and problem.can_be_split
    options = {
        "max_iter": MOST_ROUNDS if tuned and stops else ROUNDS,
        # Boosting's own validation rows would share groups with its training rows.
        "early_stopping": stops and rows.groups is None,
        "monotonic_cst": problem.signs if problem.signs.any() else None,
        "random_state": problem.seed,
    }
    model: Boosting = HistGradientBoostingClassifier(**options)
    if not problem.classifies:
        model = HistGradientBoostingRegressor(loss.boosting_name, quantile=loss.quantile, **options)
    if stops and rows.groups is not None:
        model.set_params(max_iter=_best_rounds(model, problem, rows))
    return Fit(model.fit(rows.X, rows.y, rows.weights), np.ones(len(problem.signs)))


def _spread(y: np.ndarray) -> float:
    """The median absolute deviation of the values that are not tied with the median."""
    distances = np.abs(y - np.median(y))
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def _best_rounds(model: Boosting, problem: Problem, rows: Rows) -> int:
    """The number of rounds with the least loss on held-out groups."""
    train, held_out = rows.split(problem.classifies, problem.seed)
    model.fit(train.X, train.y, train.weights)
    stages = getattr(model, "staged_predict_proba", model.staged_predict)
    losses = [problem.mean_loss(held_out, found) for found in stages(held_out.X)]
    return int(np.argmin(losses)) + 1
