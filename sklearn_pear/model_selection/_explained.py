"""Measures agreement on explanations that have been computed once."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._explanation import Explanation
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.inspection._disputes import Pushes, compare_reasons
from sklearn_pear.metrics._registry import Metric


@dataclass(frozen=True)
class ScoredExplanations:
    """One set of explanations, from which every metric is computed."""

    subject: ExplanationSubject
    explainers: list[Explainer]
    targets: list[np.ndarray]  # one entry, or one for each output of a regressor
    explanations: list[list[Explanation]]  # by entry of `targets`, then by explainer
    weights: np.ndarray | None
    seed: int

    def mean_over_pairs(self, metric: Metric) -> float:
        pairs = [pair for found in self.explanations for pair in combinations(found, 2)]
        if self.weights is None:
            return float(np.mean([metric(a, b) for a, b in pairs]))
        by_pair = [np.average(metric(a, b, average=False), weights=self.weights) for a, b in pairs]
        return float(np.mean(by_pair))

    def share_of_agreed_reasons(self, k: int | None) -> float:
        """A row counts only if all the explainers agree on it, as in `reason_codes`."""
        by_target = []
        for targets, found in zip(self.targets, self.explanations, strict=True):
            first, *others = (
                Pushes.of(self.subject, explainer, explanation, targets, self.seed)
                for explainer, explanation in zip(self.explainers, found, strict=True)
            )
            agreed = [compare_reasons(first, other, k).agreed for other in others]
            by_target.append(np.all(agreed, axis=0))
        return float(np.average(np.mean(by_target, axis=0), weights=self.weights))
