"""Explains the rows that a scorer selects, and measures agreement on them."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Outcome, is_side, riskiest_rows
from sklearn_pear._rows import PerRow, Rows
from sklearn_pear._tables._containers import copy_of, count_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Model, Params, TableLike
from sklearn_pear._wrappers._unwrap import classifies
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.inspection._disputes import Contributions, noise_margins, reasons_agree
from sklearn_pear.metrics._agreement import Metric


@dataclass(frozen=True)
class Explained:
    """Each explainer's explanation of the selected rows, for one class or output."""

    subject: ExplanationSubject
    rows: Rows  # their `y` holds their positions in the scored table
    targets: np.ndarray
    sign: int
    seed: int
    by_explainer: list[tuple[Explainer, Explanation]]


class Score(NamedTuple):
    """A mean over rows, with each row's influence, w * (its score - the mean) / sum(w).

    The sum of the squared influences estimates the mean's variance (the delta method). That also
    holds for the difference of two scores, whether or not they select the same rows.
    """

    value: float
    influence: np.ndarray | None = None  # for each row of the table; 0 if it was not selected


def explain_rows(
    estimator: Model,
    X: TableLike,
    sample_weight: PerRow,
    explainers: list[Explainer],
    is_for_outcome: bool,
    options: Params,
) -> list[Explained]:
    """One entry for each class or output. `options` are those of `make_agreement_scorer`."""
    seed = options["random_state"]
    rows = Rows.of(X, np.arange(count_rows(X)), sample_weight).without_zero_weights()
    rows = replace(rows, weights=rows.relative_weights)
    background = options["background"]
    if background is None:
        background = sample_background(estimator, rows, seed, options["output"], options["space"])

    def prepare_sample(among: Rows) -> tuple[ExplanationSubject, Rows]:
        sample = among.take(sample_rows(len(among), options["max_samples"] or len(among), seed))
        subject = prepare(estimator, sample.X, options["output"], background, options["space"])
        subject.check_width(explainers)
        return subject, sample

    subject, sample = prepare_sample(rows)
    target, sign = options["target"], 1
    if is_for_outcome or is_side(target):
        target, sign = resolve_direction(estimator, target, subject)
    explained = []
    for entry, targets in enumerate(subject.all_targets(target)):
        if options["riskiest"] is not None:
            # Without a target, each row of more than two classes is explained for its own.
            is_by_row = subject.task.is_classifier and subject.task.n_outputs > 2
            position = None if target is None and is_by_row else targets[0]
            nearness = _nearness(estimator, rows.X, position, sign)
            riskiest = riskiest_rows(nearness, options["riskiest"], rows.weights)
            subject, sample = prepare_sample(rows.take(riskiest))
            targets = subject.all_targets(target)[entry]
        found = [(each, subject.explain(each, targets, seed)) for each in explainers]
        explained.append(Explained(subject, sample, targets, sign, seed, found))
    return explained


def score_rows(
    explained: list[Explained], name: str, metric: Metric, k: int | None, n_rows: int
) -> Score:
    """The mean over rows, and then over classes or outputs. A user's own metric has no `name`."""
    means = []
    influence = np.zeros(n_rows)
    for each in explained:
        if name == "reason_agreement":
            scores = _agreed_reasons(each, k)
        else:
            scores = _mean_over_pairs(each, name, metric)
        weights = np.ones(len(scores)) if each.rows.weights is None else each.rows.weights
        means.append(np.average(scores, weights=weights))
        np.add.at(influence, each.rows.y, weights * (scores - means[-1]) / weights.sum())
    return Score(float(np.mean(means)), influence / len(explained))


def _mean_over_pairs(explained: Explained, name: str, metric: Metric) -> np.ndarray:
    explanations = [explanation for _, explanation in explained.by_explainer]
    if name == "first_reason_agreement":
        explanations = [replace(each, values=explained.sign * each.values) for each in explanations]
    pairs = list(combinations(explanations, 2))
    if name or explained.rows.weights is not None:
        return np.mean([metric(a, b, average=False) for a, b in pairs], axis=0)
    # Without weights, a user's own metric need not give a value for each row.
    return np.full(len(explained.rows), np.mean([metric(a, b) for a, b in pairs]))


def _agreed_reasons(explained: Explained, k: int | None) -> np.ndarray:
    """A row counts only if all the explainers agree on it, as in `reason_codes`."""
    found = []
    for explainer, explanation in explained.by_explainer:
        margins = noise_margins(explained.subject, explainer, explained.targets, explained.seed)
        found.append(Contributions(explained.sign * explanation.values, margins))
    return np.all([reasons_agree(found[0], other, k) for other in found[1:]], axis=0)


def _nearness(estimator: Model, X: TableLike, position: int | None, sign: int) -> np.ndarray:
    """How near each row's prediction comes to the class or the output at `position`."""
    if classifies(estimator):
        return Outcome(position).nearness(np.asarray(estimator.predict_proba(copy_of(X))))
    outputs = np.asarray(estimator.predict(copy_of(X))).reshape(count_rows(X), -1)
    return Outcome(sign=sign).nearness(outputs[:, position, None])
