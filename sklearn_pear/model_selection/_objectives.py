"""The two scores of a search or a curve: their defaults, and how they get the rows' metadata."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, check_scoring

from sklearn_pear._checks import is_auto
from sklearn_pear._outcome import resolve_outcome
from sklearn_pear._rows import Rows
from sklearn_pear._rows._containers import weights_by_class
from sklearn_pear._tables._containers import copy_of
from sklearn_pear._wrappers._fitting import (
    declines,
    requested,
    routing_is_on,
    weights_for,
)
from sklearn_pear._wrappers._unwrap import find_pear
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._lime import MAX_COLUMNS
from sklearn_pear.explainers._registry import as_contributions, resolve_explainers
from sklearn_pear.metrics._agreement import REASON_METRICS, builtin_name
from sklearn_pear.model_selection._explained import Score
from sklearn_pear.model_selection._scorers import AgreementScorer, make_agreement_scorer
from sklearn_pear.nn._regression_losses import RegressionLoss, make_regression_loss


@dataclass(frozen=True)
class RoutedScorer:
    """A scorer that is given the weights and other metadata of the rows that it scores."""

    scorer: Any
    # Whose requests count under routing. A scorer that the user never saw has none of its own.
    requester: Any

    def __call__(self, model: Any, rows: Rows) -> Score:
        arguments = {}
        wants_weights = rows.weights is not None
        if routing_is_on():
            arguments = requested(self.requester, "score", rows.metadata | rows.params)
            if declines(self.requester, "score", "sample_weight", rows.params):
                wants_weights = False
        if self.requester is not self.scorer:
            arguments = {name: arguments[name] for name in arguments.keys() & {"sample_weight"}}
        if wants_weights and "sample_weight" not in arguments:
            arguments |= weights_for(self.scorer, rows.weights)
        if isinstance(self.scorer, AgreementScorer):
            return self.scorer.with_influence(model, copy_of(rows.X), rows.y, **arguments)
        return Score(float(self.scorer(model, copy_of(rows.X), rows.y, **arguments)))


@dataclass(frozen=True)
class LossScore:
    """The score that goes with a loss: accuracy, R2, or D2, the share of the loss explained.

    Each is 1 at best, whatever the units of y, so one tolerance suits them all.
    """

    loss: str = "squared_error"
    level: float | None = None  # the quantile, or the Tweedie power
    class_weight: Any = None

    @classmethod
    def of(cls, pear: Any) -> Self:
        if is_classifier(pear):
            return cls("cross_entropy", class_weight=pear.class_weight)
        loss = make_regression_loss(pear.loss, pear.quantile, pear.power)
        return cls(loss.name, loss.quantile or loss.power)

    @property
    def _regression_loss(self) -> RegressionLoss:
        return make_regression_loss(self.loss, quantile=self.level, power=self.level)

    @property
    def metric_name(self) -> str:
        if self.loss != "cross_entropy":
            return self._regression_loss.score_name
        return "accuracy" if self.class_weight is None else "class-weighted accuracy"

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = model.predict(X)
        if self.loss == "cross_entropy":
            weights = self._with_class_weights(np.ravel(y), sample_weight)
            return float(accuracy_score(y, predicted, sample_weight=weights))
        return self._regression_loss.score(y, predicted, sample_weight)

    def _with_class_weights(self, y: np.ndarray, weights: Any) -> Any:
        if self.class_weight is None:
            return weights
        weights = np.ones(len(y)) if weights is None else np.asarray(weights)
        codes, labels = pd.factorize(y)
        by_class = weights_by_class(self.class_weight, labels, codes, weights)
        return weights * by_class[codes]


def task_scorer(estimator: Any, scoring: Any) -> Any:
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one scorer or its name; got {scoring!r}.")
    if scoring is not None:
        return check_scoring(estimator, scoring)
    _, pear = find_pear(estimator)
    return LossScore.of(pear)


def is_metric(agreement: Any) -> bool:
    """Whether it is None, a metric or a metric's name, and not a scorer."""
    return not callable(agreement) or bool(builtin_name(agreement))


def default_metric(pear: Any) -> str:
    return "first_reason_agreement" if pear.consensus_focus == "top" else "pairwise_rank_agreement"


def agreement_scorer(
    pear: Any, metric: Any, n_columns: int, seed: int, k: int | None = None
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
    output = pear.explained_output if is_classifier(pear) else "prediction"
    if is_auto(output):
        output = "log_odds" if has_gradients else "probability"
    scorer = make_agreement_scorer(
        metric, explainers=explainers, k=k, output=output, random_state=seed
    )
    assert isinstance(scorer, AgreementScorer)
    scorer._falls_back_on_network = has_gradients
    return scorer


def outcome_as_target(pear: Any, rows: Rows) -> Any:
    """The outcome that a fit on these rows would store, as a scorer's `target`."""
    if not is_classifier(pear):
        return "high" if resolve_outcome(pear.reasons_for).sign > 0 else "low"
    classes, labels = np.unique(np.ravel(rows.y), return_inverse=True)
    position = resolve_outcome(pear.reasons_for, classes, labels, rows.weights).position
    return None if position is None else classes.tolist()[position]


def _trained_explainers(pear: Any, n_columns: int) -> dict[str, Any]:
    if not is_auto(pear.explainers):
        return resolve_explainers(pear.explainers)
    # With "auto", a table that is too wide for LIME is trained on gradients.
    gradients_only = pear.recipe == "paper" or n_columns > MAX_COLUMNS
    return resolve_explainers(("grad", "intgrad") if gradients_only else ("lime", "shap"))
