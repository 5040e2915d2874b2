"""The two scores of a search or a curve: their defaults, and how they get the rows' metadata."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, check_scoring

from sklearn_pear._checks import is_auto
from sklearn_pear._estimators._classifier import PearClassifier
from sklearn_pear._estimators._regressor import PearRegressor
from sklearn_pear._outcome import resolve_outcome
from sklearn_pear._rows import PerRow, Rows
from sklearn_pear._rows._containers import ClassWeight, weights_by_class
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._typing import Label, Model, TableLike
from sklearn_pear._wrappers._fitting import Scorer, declines, requested, routing_is_on, weights_for
from sklearn_pear._wrappers._unwrap import find_pear
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._lime import MAX_COLUMNS
from sklearn_pear.explainers._registry import as_contributions, resolve_explainers
from sklearn_pear.metrics._agreement import REASON_METRICS, builtin_name
from sklearn_pear.model_selection._explained import Score
from sklearn_pear.model_selection._scorers import AgreementScorer, Scoring, make_agreement_scorer
from sklearn_pear.nn._regression_losses import RegressionLoss, make_regression_loss

Pear: TypeAlias = PearClassifier | PearRegressor


@dataclass(frozen=True)
class RoutedScorer:
    """A scorer that is given the weights and other metadata of the rows that it scores."""

    scorer: Scorer
    # Whose requests count under routing. A scorer that the user never saw has none of its own.
    requester: Scorer | Model

    @classmethod
    def of_task(cls, scorer: Scorer, pear: Model) -> Self:
        """As in ``GridSearchCV``, the estimator's `score` makes the default scorer's requests."""
        return cls(scorer, pear if isinstance(scorer, LossScore) else scorer)

    def __call__(self, model: Model, rows: Rows) -> Score:
        arguments = {}
        if routing_is_on():
            arguments = requested(self.requester, "score", rows.metadata | rows.params)
        if self.requester is not self.scorer:
            arguments = {name: arguments[name] for name in arguments.keys() & {"sample_weight"}}
        has_declined = declines(self.requester, "score", "sample_weight", rows.params)
        if not has_declined and "sample_weight" not in arguments:
            arguments |= weights_for(self.scorer, rows.weights)
        if isinstance(self.scorer, AgreementScorer):
            return self.scorer.with_influence(model, copy_of(rows.X), **arguments)
        return Score(float(self.scorer(model, copy_of(rows.X), rows.y, **arguments)))


@dataclass(frozen=True)
class LossScore:
    """The score that goes with a loss: accuracy, R2, or D2, the share of the loss explained.

    Each is 1 at best, whatever the units of y, so one tolerance suits them all.
    """

    loss: str = "squared_error"
    level: float | None = None  # the quantile, or the Tweedie power
    class_weight: ClassWeight = None

    @property
    def _regression_loss(self) -> RegressionLoss:
        return make_regression_loss(self.loss, quantile=self.level, power=self.level)

    @property
    def metric_name(self) -> str:
        if self.loss != "cross_entropy":
            return self._regression_loss.score_name
        return "accuracy" if self.class_weight is None else "class-weighted accuracy"

    def __call__(
        self, model: Model, X: TableLike, y: ArrayLike, sample_weight: PerRow = None
    ) -> float:
        predicted = model.predict(X)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if self.loss != "cross_entropy":
            return self._regression_loss.score(y, predicted, weights)
        if self.class_weight is not None:
            codes, labels = pd.factorize(np.ravel(y))
            weights = np.ones(len(codes)) if weights is None else weights
            weights = weights * weights_by_class(self.class_weight, labels, codes, weights)[codes]
        return float(accuracy_score(y, predicted, sample_weight=weights))


def task_scorer(estimator: Model, scoring: Scoring) -> Scorer:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    if scoring is not None:
        return check_scoring(estimator, scoring)
    _, pear = find_pear(estimator)
    if isinstance(pear, PearClassifier):
        return LossScore("cross_entropy", class_weight=pear.class_weight)
    loss = make_regression_loss(pear.loss, pear.quantile, pear.power)
    return LossScore(loss.name, loss.quantile or loss.power)


def default_metric(pear: Pear) -> str:
    return "first_reason_agreement" if pear.consensus_focus == "top" else "pairwise_rank_agreement"


def agreement_scorer(
    pear: Pear, metric: Scoring, n_columns: int, seed: int, k: int | None = None
) -> AgreementScorer:
    """The metric between LIME and SHAP, unless the estimator was told to train other explainers.

    For a default estimator and seed, this is the ready scorer.
    """
    metric = metric or default_metric(pear)
    explainers = _trained_explainers(pear, n_columns)
    if builtin_name(metric) in REASON_METRICS:
        explainers = {label: as_contributions(each) for label, each in explainers.items()}
        if any(each.kind == "slope" for each in explainers.values()):
            explainers = resolve_explainers(("lime", "shap"))
    has_gradients = any(isinstance(each, GradientExplainer) for each in explainers.values())
    output = pear.explained_output if isinstance(pear, PearClassifier) else "prediction"
    if is_auto(output):
        output = "log_odds" if has_gradients else "probability"
    scorer = make_agreement_scorer(
        metric, explainers=explainers, k=k, output=output, random_state=seed
    )
    assert isinstance(scorer, AgreementScorer)
    scorer.falls_back_on_network = has_gradients
    return scorer


def outcome_as_target(pear: Pear, rows: Rows) -> Label:
    """The outcome that a fit on these rows would store, as a scorer's `target`."""
    if not isinstance(pear, PearClassifier):
        return "high" if resolve_outcome(pear.reasons_for).sign > 0 else "low"
    classes, labels = np.unique(np.ravel(rows.y), return_inverse=True)
    position = resolve_outcome(pear.reasons_for, classes, labels, rows.weights).position
    return None if position is None else classes.tolist()[position]


def _trained_explainers(pear: Pear, n_columns: int) -> dict[str, Explainer]:
    if not is_auto(pear.explainers):
        return resolve_explainers(pear.explainers)
    # With "auto", a table that is too wide for LIME is trained on gradients.
    gradients_only = pear.recipe == "paper" or n_columns > MAX_COLUMNS
    return resolve_explainers(("grad", "intgrad") if gradients_only else ("lime", "shap"))
