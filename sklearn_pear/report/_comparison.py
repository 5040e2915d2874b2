"""What was bought, and at what price: each model's figures on the same rows."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._agreement import first_reason_agreement, pairwise_rank_agreement
from sklearn_pear.report._distortions import kept
from sklearn_pear.report._explained import first_reasons
from sklearn_pear.report._study import Contender


@dataclass(frozen=True)
class ModelComparison:
    model: Contender
    plain: Contender | None
    any_is_tilted: bool  # by class weights

    @property
    def trained_explainers(self) -> dict[str, Explainer]:
        """Those that the model was trained on, unless they are LIME and SHAP anyway."""
        final = unwrap(self.model.served.model).final
        if fitted_model(final) is None or not final.consensus_lambda:
            return {}
        methods = resolve_explainers(final.explainers)
        return {} if set(methods) == {"lime", "shap"} else methods

    def figures(self, other: Contender) -> dict[str, Any]:
        """`difference` is the other's loss less the model's, and `kept` is against lambda 0."""
        truth = self.model.study.truth
        untilted = other.predictions.untilted
        least = None if self.plain is None else kept(other, self.plain)
        return {
            "scores": truth.scores(other.predictions, self.any_is_tilted),
            "loss": truth.mean_loss(untilted),
            "difference": truth.difference(untilted, self.model.predictions.untilted),
            **self._agreement(other),
            "kept": None if least is None else least[0],
            "kept_column": None if least is None else least[1],
        }

    def _agreement(self, other: Contender) -> dict[str, float | None]:
        explained = other.explained
        if len(explained.subject.feature_names) < 2:
            return {"pairs": None, "first_reason": None, "trained_pairs": None}
        n_rows = other.study.sample.n_random
        lime = explained.lime(n_rows)
        shap = explained.shap(n_rows)
        return {
            "pairs": pairwise_rank_agreement(lime, shap),
            "first_reason": first_reason_agreement(lime, shap),
            "trained_pairs": self._trained_pairs(other, n_rows),
        }

    def _trained_pairs(self, other: Contender, n_rows: int) -> float | None:
        methods = self.trained_explainers.values()
        is_network = not other.explained.subject.no_gradient
        needs_network = any(_needs_network(method) for method in methods)
        if not methods or (needs_network and not is_network):
            return None
        found = [other.explained.values(method, n_rows) for method in methods]
        return float(np.mean([pairwise_rank_agreement(a, b) for a, b in combinations(found, 2)]))

    def against(self, other: Contender) -> dict[str, Any]:
        """A model of the user's: its figures, and what would change for the rows."""
        study = self.model.study
        sample = study.sample
        reasons = [first_reasons(each.shap(sample.n_decided)) for each in (self.model, other)]
        is_same = reasons[0] == reasons[1]
        above = is_same[sample.above]
        return {
            **self.figures(other),
            **self._decisions(other),
            "same_first_reason": is_same[: sample.n_random].mean(),
            "same_first_reason_above": above.mean() if study.may_show(len(above)) else None,
        }

    def _decisions(self, other: Contender) -> dict[str, Any]:
        """A model that has a cut-off of its own decides by that."""
        study = self.model.study
        if study.threshold is None:
            ours = self.model.predictions.labels
            changed = None if ours is None else np.mean(ours != other.predictions.labels)
            return {"decisions_changed": changed, "threshold": None, "above_threshold": None}
        own = other.served.own_cut_off(study.request.rows.X)
        threshold = study.threshold if own is None else own.on(study.truth.focus)
        is_above = other.is_above(threshold)
        return {
            "decisions_changed": np.mean(is_above != self.model.is_above(study.threshold)),
            "threshold": threshold,
            "above_threshold": is_above.mean(),
        }


def _needs_network(method: Explainer) -> bool:
    """A user's explainer may take gradients too."""
    is_ours = type(method).__module__.startswith("sklearn_pear.")
    return isinstance(method, GradientExplainer) or not is_ours
