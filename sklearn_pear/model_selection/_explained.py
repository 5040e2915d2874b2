"""Explains the rows that a scorer asks about once, and measures agreement on that."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import SIDES, Outcome, is_side, riskiest_rows
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import copy_of, count_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.inspection._disputes import Pushes, compare_reasons
from sklearn_pear.metrics._registry import Metric


@dataclass(frozen=True)
class ExplainedTarget:
    """Each explainer's answer for some rows, towards one class or output."""

    subject: ExplanationSubject
    targets: np.ndarray
    explanations: list[Explanation]
    weights: np.ndarray | None


@dataclass(frozen=True)
class ScoredExplanations:
    """One set of explanations, from which every metric is computed."""

    explainers: list[Explainer]
    by_target: list[ExplainedTarget]
    sign: int  # -1 where the reasons are for a low output
    seed: int

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        sample_weight: Any,
        explainers: list[Explainer],
        options: dict[str, Any],
    ) -> "ScoredExplanations":
        """`options` are the keyword arguments of `make_agreement_scorer`."""
        seed = options["random_state"]
        rows = Rows.of(X, np.arange(count_rows(X)), sample_weight).without_zero_weights()
        rows = replace(rows, weights=rows.relative_weights)
        background = options["background"]
        if background is None:
            background = Background.sampled_from(rows.X, seed, rows.weights)

        def prepare_sample(among: Rows) -> tuple[ExplanationSubject, Any]:
            sample = among.take(sample_rows(len(among), options["max_samples"] or len(among), seed))
            subject = prepare(estimator, sample.X, options["output"], background, options["space"])
            subject.check_width(explainers)
            return subject, sample.weights

        target = options["target"]
        sign = 1
        if is_side(target) and not is_classifier(estimator):
            sign = SIDES[target]
            target = None
        subject, weights = prepare_sample(rows)
        by_target = []
        for entry, targets in enumerate(subject.all_targets(target)):
            if options["riskiest"] is not None:
                index = None if target is None and _picks_by_row(subject) else targets[0]
                nearness = _nearness(estimator, rows.X, index, sign)
                riskiest = riskiest_rows(nearness, options["riskiest"], rows.weights)
                subject, weights = prepare_sample(rows.take(riskiest))
                targets = subject.all_targets(target)[entry]
            found = [subject.explain(method, targets, seed) for method in explainers]
            by_target.append(ExplainedTarget(subject, targets, found, weights))
        return cls(explainers, by_target, sign, seed)

    def mean_over_pairs(self, metric: Metric) -> float:
        by_pair = []
        for each in self.by_target:
            for a, b in combinations(each.explanations, 2):
                if each.weights is None:
                    by_pair.append(metric(a, b))
                else:
                    by_pair.append(np.average(metric(a, b, average=False), weights=each.weights))
        return float(np.mean(by_pair))

    def share_of_agreed_reasons(self, k: int | None) -> float:
        """A row counts only if all the explainers agree on it, as in `reason_codes`."""
        shares = []
        for each in self.by_target:
            first, *others = (
                self._pushes(each, explainer, explanation)
                for explainer, explanation in zip(self.explainers, each.explanations, strict=True)
            )
            agreed = np.all([compare_reasons(first, other, k).agreed for other in others], axis=0)
            # A dead network explains nothing, and must not win a search.
            is_explained = np.any([found.values.any(axis=1) for found in each.explanations], axis=0)
            shares.append(np.average(agreed & is_explained, weights=each.weights))
        return float(np.mean(shares))

    def _pushes(self, each: ExplainedTarget, explainer: Explainer, found: Explanation) -> Pushes:
        pushes = Pushes.of(each.subject, explainer, found, each.targets, self.seed)
        return replace(pushes, values=self.sign * pushes.values)


def _picks_by_row(subject: ExplanationSubject) -> bool:
    """Without a target, each row of more than two classes is explained for its predicted one."""
    return subject.task.is_classifier and subject.task.n_outputs > 2


def _nearness(estimator: Any, X: Any, index: int | None, sign: int) -> np.ndarray:
    if is_classifier(estimator):
        return Outcome(index).nearness(np.asarray(estimator.predict_proba(copy_of(X))))
    outputs = np.asarray(estimator.predict(copy_of(X))).reshape(count_rows(X), -1)
    return Outcome(sign=sign).nearness(outputs[:, index, None])
