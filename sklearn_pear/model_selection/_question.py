"""The agreement that a search or a curve measures where it is given no scorer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from sklearn_pear._explaining._subject import NoGradient
from sklearn_pear._outcome import RISKIEST_SHARE, resolve_outcome
from sklearn_pear._rows import Rows
from sklearn_pear._training._settings import is_auto
from sklearn_pear.explainers._gradients import Grad, GradientExplainer, GradXInput, IntGrad
from sklearn_pear.explainers._lime import MAX_COLUMNS
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._registry import METRICS
from sklearn_pear.model_selection._scorers import make_agreement_scorer

FIRST_REASONS = "first reasons of the riskiest rows"


@dataclass(frozen=True)
class InEitherSpace:
    """Scores in the user's columns or, where no gradient reaches those, on the last step's own."""

    on_input: Any
    on_network: Any

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        try:
            return self.on_input(model, X, y, sample_weight)
        except NoGradient:
            return self.on_network(model, X, y, sample_weight)


def is_metric(agreement: Any) -> bool:
    """None, a metric or its name, and not a scorer."""
    return not callable(agreement) or agreement in METRICS.values()


def default_metric_name(pear: Any) -> str:
    return FIRST_REASONS if pear.consensus_focus == "top" else "pairwise_rank_agreement"


def lime_against_shap(pear: Any, metric: Any, rows: Rows, seed: int) -> Any:
    """For a default estimator and seed, this is the ready scorer."""
    return make_agreement_scorer(random_state=seed, **_metric_options(pear, metric, rows))


def trained_agreement(pear: Any, metric: Any, rows: Rows, seed: int) -> Any:
    """LIME against SHAP, unless the estimator was told to train others."""
    options = {"random_state": seed, **_metric_options(pear, metric, rows)}
    explainers = _trained_explainers(pear, rows)
    if options["metric"] == "reason_agreement":
        explainers = {label: _as_pushes(each) for label, each in explainers.items()}
        if any(each.kind == "slope" for each in explainers.values()):
            explainers = resolve_explainers(("lime", "shap"))
    has_gradients = any(isinstance(each, GradientExplainer) for each in explainers.values())
    output = pear.explained_output if is_classifier(pear) else "prediction"
    if is_auto(output):
        output = "log_odds" if has_gradients else "probability"
    options |= {"explainers": explainers, "output": output}
    on_input = make_agreement_scorer(**options)
    if not has_gradients:
        return on_input
    return InEitherSpace(on_input, make_agreement_scorer(space="network", **options))


def _trained_explainers(pear: Any, rows: Rows) -> dict[str, Any]:
    if not is_auto(pear.explainers):
        return resolve_explainers(pear.explainers)
    # "auto" never causes a refusal, so past LIME's limit the gradients are left.
    shape: tuple[int, ...] = getattr(rows.X, "shape", ())
    is_too_wide = len(shape) == 2 and shape[1] > MAX_COLUMNS
    gradients_only = pear.recipe == "paper" or is_too_wide
    return resolve_explainers(("grad", "intgrad") if gradients_only else ("lime", "shap"))


def _as_pushes(explainer: Any) -> Any:
    """A slope names no reason, but it does once it is multiplied by the row's own values."""
    if type(explainer) is Grad:
        return GradXInput()
    if type(explainer) is IntGrad:
        return clone(explainer).set_params(multiply_by_inputs=True)
    return explainer


def _metric_options(pear: Any, metric: Any, rows: Rows) -> dict[str, Any]:
    if metric is not None or pear.consensus_focus != "top":
        return {"metric": metric or "pairwise_rank_agreement"}
    target = _outcome_as_target(pear, rows)
    return {"metric": "reason_agreement", "k": 1, "riskiest": RISKIEST_SHARE, "target": target}


def _outcome_as_target(pear: Any, rows: Rows) -> Any:
    """Resolved on all the rows, so that every fold is asked about the same class."""
    reasons_for = pear.reasons_for
    if not is_classifier(pear):
        return "high" if resolve_outcome(reasons_for).sign > 0 else "low"
    classes, labels = np.unique(np.ravel(rows.y), return_inverse=True)
    position = resolve_outcome(reasons_for, classes, labels, rows.weights).position
    return None if position is None else classes.tolist()[position]
