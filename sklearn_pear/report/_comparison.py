"""What was bought, and at what price: each model's figures on the same rows."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._distortions import kept_and_grown
from sklearn_pear.report._explained import first_reason_share, next_row, same_first_reason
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
        network = fitted_model(final)
        if network is None or not final.consensus_lambda:
            return {}
        # The second pair of "auto" is LIME and SHAP.
        methods = resolve_explainers(network.settings.own_explainers)
        return {} if set(methods) == {"lime", "shap"} else methods

    def figures(self, other: Contender) -> dict[str, Any]:
        """`difference` is the other's loss less the model's, and `kept` is against lambda 0."""
        truth = self.model.study.truth
        untilted = other.predictions.untilted
        return {
            "scores": truth.scores(other.predictions, self.any_is_tilted),
            "loss": truth.mean_loss(untilted),
            "difference": truth.difference(untilted, self.model.predictions.untilted),
            **self._agreement(other),
            **_reasons_agree(other),
            **kept_and_grown(other, self.plain),
        }

    def _agreement(self, other: Contender) -> dict[str, float | None]:
        """On a sample of all rows."""
        if not _has_pairs(other):
            return {"pairs": None, "first_reason": None, "trained_pairs": None}
        rows = other.study.random
        return {
            "pairs": _pairs(other, rows).mean(),
            "first_reason": _agrees(other, rows).mean(),
            "trained_pairs": self._trained_pairs(other, rows),
        }

    def _trained_pairs(self, other: Contender, rows: np.ndarray) -> float | None:
        methods = self.trained_explainers.values()
        is_network = not other.explained.subject.no_gradient
        needs_network = any(_needs_network(method) for method in methods)
        if not methods or (needs_network and not is_network):
            return None
        found = [other.explained.values(method, rows) for method in methods]
        return float(np.mean([pairwise_rank_agreement(a, b) for a, b in combinations(found, 2)]))

    def gains(self) -> dict[str, dict[str, float]]:
        """How far LIME and SHAP agree better than at lambda 0, with 95% intervals."""
        if self.plain is None or not _has_pairs(self.model):
            return {}
        study = self.model.study
        both = self.model, self.plain
        estimates = {}
        if all(len(each.risky) for each in both):
            estimates["reasons_agree"] = [
                study.counted(each.risky).estimate(_agrees(each, each.risky)) for each in both
            ]
        units = study.counted(study.random)
        estimates["pairs"] = [units.estimate(_pairs(each, study.random)) for each in both]
        # A few rows that all gain alike would look certain.
        least_errors = {
            "reasons_agree": 1 / units.count,
            "pairs": 1 / units.count / math.comb(len(study.names), 2),
        }
        gains = {}
        for name, (after, before) in estimates.items():
            gain = after - before
            low, high = gain.interval(least_errors[name]) or (-1, 1)
            gains[name] = {"mean": gain.value, "low": low, "high": high}
        return gains

    def against(self, other: Contender) -> dict[str, Any]:
        """A model of the user's: its figures, and what would change for the rows."""
        model = self.model

        def same_first(rows: np.ndarray) -> float | None:
            return first_reason_share(model.shap(rows), other.shap(rows)) if len(rows) else None

        has_cut_off = model.cut_off is not None
        changed = None
        if has_cut_off:
            changed = np.mean(other.is_risky != model.is_risky)
        elif model.predictions.labels is not None:
            changed = np.mean(other.predictions.labels != model.predictions.labels)
        return {
            **self.figures(other),
            "decisions_changed": changed,
            "threshold": other.threshold,
            "above_threshold": other.is_risky.mean() if has_cut_off else None,
            "same_first_reason": same_first(model.study.random),
            "same_first_reason_above": same_first(model.risky) if has_cut_off else None,
        }


def _reasons_agree(model: Contender) -> dict[str, Any]:
    """Of the model's own rows above its cut-off, or else of its riskiest ones."""
    rows = model.risky
    if not len(rows):
        return {"reasons_agree": None, "first_reasons": None}
    explained = model.explained

    def summary(lime: np.ndarray, shap: np.ndarray) -> dict[str, Any]:
        agrees = same_first_reason(lime, shap)
        return {
            "agree": agrees.mean(),
            "interval": model.study.counted(rows[: len(agrees)]).share_interval(agrees),
            "another_row": first_reason_share(lime, next_row(shap)),
            "n_rows": len(agrees),
        }

    own = summary(explained.lime(rows), explained.shap(rows))
    packages = summary(*explained.by_packages(rows))
    return {"reasons_agree": own["agree"], "first_reasons": {"own": own, "packages": packages}}


def _has_pairs(model: Contender) -> bool:
    return len(model.explained.subject.feature_names) > 1


def _pairs(model: Contender, rows: np.ndarray) -> np.ndarray:
    explained = model.explained
    return pairwise_rank_agreement(explained.lime(rows), explained.shap(rows), average=False)


def _agrees(model: Contender, rows: np.ndarray) -> np.ndarray:
    return same_first_reason(model.explained.lime(rows), model.explained.shap(rows))


def _needs_network(method: Explainer) -> bool:
    """A user's explainer may take gradients too."""
    is_ours = type(method).__module__.startswith("sklearn_pear.")
    return isinstance(method, GradientExplainer) or not is_ours
