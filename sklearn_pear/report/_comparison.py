"""This model beside the others: its refits, lambda 0, the rivals and the user's own models."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy import stats

from sklearn_pear._refitting._clones import at_lambda_zero, why_not_repeatable, without_searches
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._rows import Rows
from sklearn_pear._typing import Model, State
from sklearn_pear._wrappers._unwrap import seeded
from sklearn_pear.inspection import refit_on_halves
from sklearn_pear.inspection._bands import Band
from sklearn_pear.inspection._refits import Refits, compare_refits, refits_keep
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._changes import changes_against, kept_and_grown
from sklearn_pear.report._explanations import (
    FEW_PACKAGE_CELLS,
    PACKAGE_CELLS,
    ReasonAgreement,
    rows_for_packages,
    same_first_reason,
)
from sklearn_pear.report._study import DECISION_CELLS, OTHER_CELLS, Candidate, Study

LAMBDA_ZERO = "the same model at lambda 0"
RIVAL_NAMES = {"linear": "a linear model", "gradient boosting": "gradient boosting"}
N_FITTING_STEPS = 3  # of the progress bar
# A reason is sure if nine of ten refits keep it, which on shuffled labels hardly any reason does.
N_REFITS = 10
SURE = 0.9
N_RESAMPLES = 200


class Comparison:
    def __init__(self, study: Study, compare: dict[str, Model]) -> None:
        self.study = study
        self.model = study.model
        self.given = {
            name: Candidate(study, model, keeps_own_cut_off=True) for name, model in compare.items()
        }
        # `fit` adds these.
        self.rivals: dict[str, Candidate] = {}
        self.lambda_zero: Candidate | None = None  # stays None without a consensus term
        self.halves: Sequence[Model] = ()  # refits on halves of the training rows
        self.refits: list[Candidate] = []  # the same

    def fit(self, train: Rows, advance: Callable[[], bool | None]) -> None:
        study = self.study
        candidate = partial(Candidate, study, keeps_own_cut_off=study.threshold is None)
        for kind, rival in make_rivals(study.estimator, study.seed, tuned=True).items():
            self.rivals[RIVAL_NAMES[kind]] = candidate(train.fit(seeded(rival, study.seed)))
        advance()
        if why_not_repeatable(study.estimator):
            return  # its refits would put the difference in training down to lambda, or to the rows
        if (plain := at_lambda_zero(study.estimator)) is not None:
            self.lambda_zero = candidate(train.fit(seeded(plain, study.seed)))
        advance()
        chosen = without_searches(study.estimator)
        self.halves = refit_on_halves(
            chosen, train.X, train.y, n_fits=N_REFITS, random_state=study.seed, **train.metadata
        )
        self.refits = [candidate(each) for each in self.halves]
        advance()

    @property
    def alternatives(self) -> dict[str, Candidate]:
        return ({LAMBDA_ZERO: self.lambda_zero} if self.lambda_zero else {}) | self.rivals

    def decision_section(self) -> State:
        """Each difference is this model's figure less the other's."""
        return {
            "lambda_zero": self.lambda_zero and self._differences(self.lambda_zero),
            "compare": {name: self._differences(other) for name, other in self.given.items()},
            "sure_reasons": self._sure_reasons(),
        }

    def _differences(self, other: Candidate) -> State:
        loss = self.study.targets.loss_difference(self.model.corrected, other.corrected)
        ours, theirs = self._own_agreement(self.model), self._own_agreement(other)
        by_packages = self._by_packages.get(self.model), self._by_packages.get(other)
        return {
            "loss": loss | {"verdict": _verdict(-loss["high"], -loss["low"])},
            "reasons_agree": _gain(ours, theirs, "first"),
            "leading_reasons_agree": _gain(ours, theirs, "leading"),
            "packages_agree": _gain(*by_packages, "first"),
        }

    def _own_agreement(self, model: Candidate) -> ReasonAgreement | None:
        """On the model's own rows at risk. None where those are too few to be shown."""
        rows = model.risky_sample(OTHER_CELLS if model in self.rivals.values() else DECISION_CELLS)
        return ReasonAgreement(model, rows) if len(rows) else None

    @cached_property
    def _by_packages(self) -> dict[Candidate, ReasonAgreement]:
        """For each model of the decision. All get the same of this model's risky rows.

        Those that the other models put at risk too come first, since they favour none.
        """
        models = [self.model, *filter(None, [self.lambda_zero]), *self.given.values()]
        rows = self.model.risky_sample()
        if not len(rows):
            return {}
        n_not_at_risk = sum(~each.is_risky[rows] for each in models)
        rows = rows[np.argsort(n_not_at_risk, kind="stable")]
        cells = PACKAGE_CELLS if len(models) > 1 else 2 * FEW_PACKAGE_CELLS
        rows = rows_for_packages(self.study, rows, cells)
        return {each: ReasonAgreement(each, rows, packages=True) for each in models}

    def _sure_reasons(self) -> State | None:
        """The share of the risky rows whose ``confidence_1`` in `reason_codes` is high."""
        rows = self.model.risky_sample(OTHER_CELLS)
        if not self.refits or not len(rows):
            return None
        own, *by_refit = (each.shap(rows) for each in (self.model, *self.refits))
        keeps = refits_keep(own, by_refit, 1)[..., 0]
        is_sure = keeps.mean(axis=0) >= SURE
        found = is_sure.mean()
        ends = np.array(self.study.counted(rows).share_interval(is_sure))
        # Other halves would move many rows at once. Resampling the pairs of refits shows how far,
        # and the root of two allows for the same error in those other halves.
        by_pair = keeps.reshape(-1, 2, len(rows)).sum(axis=1)
        draws = np.random.default_rng(0).integers(len(by_pair), size=(N_RESAMPLES, len(by_pair)))
        shares = np.mean(by_pair[draws].sum(axis=1) / len(keeps) >= SURE, axis=1)
        by_halves = stats.norm.isf(0.025) * np.sqrt(2) * shares.std()
        interval = found + np.array([-1, 1]) * np.hypot(ends - found, by_halves)
        return {"share": found, "interval": interval.clip(0, 1), "n_rows": len(rows)}

    def scores(self, other: Candidate) -> dict[str, float]:
        """The first score is the loss by which models are compared."""
        targets = self.study.targets
        scores = targets.scores(other.outputs, other.labels)
        everyone = [self.model, *self.alternatives.values(), *self.given.values()]
        if all(each.corrected is each.outputs for each in everyone):
            return scores
        return {"log loss without class weights": targets.mean_loss(other.corrected), **scores}

    def figures(self, other: Candidate) -> State:
        """`difference` is the other's loss less the model's, and `kept` is against lambda 0."""
        study = self.study
        figures = {
            "scores": self.scores(other),
            "loss": study.targets.mean_loss(other.corrected),
            "difference": study.targets.loss_difference(other.corrected, self.model.corrected),
            **dict.fromkeys(["pairs", "first_reason", "reasons_agree", "first_reasons"]),
            **kept_and_grown(other, self.lambda_zero),
        }
        if len(other.columns) > 1:
            # A column that the model does not take would add pairs on which nobody can differ.
            lime, shap = (each(study.sample)[:, other.columns] for each in (other.lime, other.shap))
            figures["pairs"] = pairwise_rank_agreement(lime, shap)
            figures["first_reason"] = same_first_reason(lime, shap).mean()
        if own := self._own_agreement(other):
            by_packages = self._by_packages.get(other)
            packages = by_packages and by_packages.figures()
            figures["reasons_agree"] = own.first.mean()
            figures["first_reasons"] = {"own": own.figures(), "packages": packages}
        return figures

    def if_replaced(self, other: Candidate) -> State:
        """What would change for the rows if this model took the other's place."""
        model = self.model

        def same_first(rows: np.ndarray) -> float | None:
            if not len(rows):
                return None
            return same_first_reason(model.shap(rows), other.shap(rows)).mean()

        has_cut_off = self.study.cut_off is not None
        changed = None
        if has_cut_off:
            changed = np.mean(other.is_risky != model.is_risky)
        elif model.labels is not None:
            changed = np.mean(other.labels != model.labels)
        return {
            "decisions_changed": changed,
            "threshold": other.threshold,
            "above_threshold": other.is_risky.mean() if has_cut_off else None,
            "same_first_reason": same_first(self.study.sample),
            "same_first_reason_above": same_first(model.risky_sample()) if has_cut_off else None,
        }

    def refits_section(self) -> State:
        model = self.model
        by_refit = [each.effects for each in self.refits]
        band = Band(model.model, model.effects, self.halves, by_refit) if by_refit else None
        references = {LAMBDA_ZERO: [self.lambda_zero]} if self.lambda_zero else {}
        references["a linear model and boosting"] = list(self.rivals.values())
        changes = [
            changes_against(model, others, band) | {"against": name}
            for name, others in references.items()
        ]
        return {
            "scores": {name: self.scores(each) for name, each in self.alternatives.items()},
            "changes": changes,
            "faded": changes[0]["faded"] if self.lambda_zero else [],
            "grown": changes[0]["grown"] if self.lambda_zero else [],
            "stability": self._stability() if self.refits else None,
            "is_ordered": isinstance(self.halves, Refits) and self.halves.is_ordered,
            "unlike": why_not_repeatable(self.study.estimator),
        }

    def _stability(self) -> State:
        """The figures of `stability`, and how far a row's prediction differs between two refits."""
        values = [each.shap(self.model.examined) for each in self.refits]
        has_pairs = len(self.study.names) > 1
        found = compare_refits(values, pairwise_rank_agreement if has_pairs else lambda a, b: 1.0)
        risks = [each.risk for each in self.refits]
        moves = np.abs([a - b for a, b in combinations(risks, 2)])
        predictions = {
            "mean": moves.mean(),
            "large": np.quantile(moves, 0.95),
            "of_spread": np.sqrt(np.mean(moves**2)) / (np.std(risks) or 1),
        }
        return {"n_fits": len(self.refits), **found, "predictions": predictions}


def _gain(ours: ReasonAgreement | None, theirs: ReasonAgreement | None, kind: str) -> State | None:
    """The difference in the share of rows whose reasons agree. `kind` is "first" or "leading"."""
    if ours is None or theirs is None:
        return None
    first, second = (each.units.estimate(getattr(each, kind)) for each in (ours, theirs))
    gain = first - second
    # A few rows that all change alike would look certain. In McNemar's test the error is
    # sqrt(rows that change) / rows, and at least a share |gain| of the rows have changed.
    # Two more bring it near the exact test, which needs six rows that change alike.
    n_units = min(ours.units.count, theirs.units.count)
    least_error = np.sqrt((abs(gain.value) + 2 / n_units) / n_units)
    low, high = np.clip(gain.interval(least_error=least_error) or (-1, 1), -1, 1)
    return {"mean": gain.value, "low": low, "high": high, "verdict": _verdict(low, high)}


def _verdict(low: float, high: float) -> str:
    """From the interval of a gain."""
    if low > 0:
        return "better"
    return "worse" if high < 0 else "cannot tell"
