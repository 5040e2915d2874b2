"""This model beside the others: its refits, lambda 0, the rivals and the user's own models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator

from sklearn_pear._refitting._clones import at_lambda_zero, why_not_repeatable, without_searches
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._wrappers._unwrap import seeded
from sklearn_pear.inspection import refit_on_halves
from sklearn_pear.inspection._bands import Band
from sklearn_pear.inspection._refits import Refits, compare_refits, refits_keep
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._explanations import (
    FEW_PACKAGE_CELLS,
    MATTERS,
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


# The limits below only choose which changed effects are large enough to list. A change becomes a
# finding if it is also larger than the effect's variation between refits.
# A column's share of all importance has jumped if it is three times as large and 5 points larger,
# or twice as large and 10 points larger. On a wide table, 1.5 mean shares replace the 5 points.
JUMP = 3
JUMP_SHARE = 0.05
JUMP_IN_MEAN_SHARES = 1.5
LARGE_JUMP_SHARE = 0.1
JUMP_IN_SIZE = 1.5  # the effect itself must grow too, since a share also grows when others fall
# A change counts from this share of the output's spread: about one point of a probability.
NOTICEABLE = 0.04
FAR = 4  # times that
# An effect is reversed if it is so in this many more of the rows, and by far in the worst of them,
# or if the mean curves have this correlation.
REVERSED_ROWS = 0.12
MIRRORED = -0.7
WIDE_SPAN = 0.25  # of the output's spread; a mean curve that spans less is mostly noise
# What is left of an effect that has faded. Other kinds of model differ more by themselves.
FADED = 0.5
FADED_AGAINST_RIVALS = 0.25
GROWN = 1.7
LEAST_ROWS_FOR_SHAP = 30  # with fewer, a column's size is taken from its partial dependence


@dataclass(frozen=True)
class Comparison:
    model: Candidate
    given: dict[str, Candidate]  # the user's `compare`
    rivals: dict[str, Candidate]
    lambda_zero: Candidate | None  # None where the model has no consensus term
    halves: Sequence[BaseEstimator] = ()  # refits on halves of the training rows

    @classmethod
    def fit(cls, study: Study, compare: dict[str, Any], advance: Callable[[], Any]) -> "Comparison":
        own = study.model  # its cut-off is checked before the long fits
        given = {name: study.candidate(model, True) for name, model in compare.items()}
        estimator = study.estimator
        train = study.train
        if train is None:
            return cls(own, given, {}, None)

        def candidate(model: Any) -> Candidate:
            return study.candidate(model, keeps_own_cut_off=study.threshold is None)

        rivals = {
            RIVAL_NAMES[kind]: candidate(train.fit(seeded(rival, study.seed)))
            for kind, rival in make_rivals(estimator, study.seed, tuned=True).items()
        }
        advance()
        if why_not_repeatable(estimator):
            # Its refits would put the difference in training down to lambda, or to the rows.
            return cls(own, given, rivals, None)
        plain = at_lambda_zero(estimator)
        lambda_zero = None if plain is None else candidate(train.fit(seeded(plain, study.seed)))
        advance()
        chosen = without_searches(estimator)
        refits = refit_on_halves(
            chosen, train.X, train.y, n_fits=N_REFITS, random_state=study.seed, **train.metadata
        )
        advance()
        return cls(own, given, rivals, lambda_zero, refits)

    @cached_property
    def refits(self) -> list[Candidate]:
        study = self.model.study
        return [study.candidate(each, study.threshold is None) for each in self.halves]

    @property
    def alternatives(self) -> dict[str, Candidate]:
        return ({LAMBDA_ZERO: self.lambda_zero} if self.lambda_zero else {}) | self.rivals

    def decision_section(self) -> dict[str, Any]:
        """Each difference is this model's figure less the other's."""
        lambda_zero = self.lambda_zero and self._differences(self.lambda_zero)
        compare = {name: self._differences(other) for name, other in self.given.items()}
        return {
            "lambda_zero": lambda_zero,
            "compare": compare,
            "sure_reasons": self._sure_reasons(),
        }

    def _differences(self, other: Candidate) -> dict[str, Any]:
        study = self.model.study
        loss = study.targets.loss_difference(self.model.corrected, other.corrected)
        found = {"loss": loss | {"verdict": _verdict(-loss["high"], -loss["low"])}}
        ours, theirs = self._own_agreement(self.model), self._own_agreement(other)
        by_packages = self._by_packages.get(id(self.model)), self._by_packages.get(id(other))
        return found | {
            "reasons_agree": _gain(ours, theirs, "first"),
            "leading_reasons_agree": _gain(ours, theirs, "leading"),
            "packages_agree": _gain(*by_packages, "first"),
        }

    def _own_agreement(self, model: Candidate) -> ReasonAgreement | None:
        """On the model's own rows at risk. None where those are too few to be shown."""
        is_rival = any(model is each for each in self.rivals.values())
        rows = model.risky_sample(OTHER_CELLS if is_rival else DECISION_CELLS)
        return ReasonAgreement.of(model, rows) if len(rows) else None

    @cached_property
    def _by_packages(self) -> dict[int, ReasonAgreement]:
        """By the `id` of each model of the decision. All get the same of this model's risky rows.

        Those that the other models put at risk too come first, since they favour none.
        """
        models = [self.model, *filter(None, [self.lambda_zero]), *self.given.values()]
        rows = self.model.risky_sample()
        if not len(rows):
            return {}
        n_not_at_risk = sum(~each.is_risky[rows] for each in models)
        rows = rows[np.argsort(n_not_at_risk, kind="stable")]
        cells = PACKAGE_CELLS if len(models) > 1 else 2 * FEW_PACKAGE_CELLS
        rows = rows_for_packages(self.model.study, rows, cells)
        return {id(each): ReasonAgreement.of(each, rows, packages=True) for each in models}

    def _sure_reasons(self) -> dict[str, Any] | None:
        """The share of the risky rows whose ``confidence_1`` in `reason_codes` is high."""
        rows = self.model.risky_sample(OTHER_CELLS)
        if not self.refits or not len(rows):
            return None
        own, *by_refit = (each.shap(rows) for each in (self.model, *self.refits))
        keeps = refits_keep(own, by_refit, 1)[..., 0]
        is_sure = keeps.mean(axis=0) >= SURE
        found = is_sure.mean()
        ends = np.array(self.model.study.counted(rows).share_interval(is_sure))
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
        targets = other.study.targets
        scores = targets.scores(other.outputs, other.labels)
        everyone = [self.model, *self.alternatives.values(), *self.given.values()]
        if all(each.corrected is each.outputs for each in everyone):
            return scores
        return {"log loss without class weights": targets.mean_loss(other.corrected), **scores}

    def figures(self, other: Candidate) -> dict[str, Any]:
        """`difference` is the other's loss less the model's, and `kept` is against lambda 0."""
        study = other.study
        rows = study.sample
        figures = {
            "scores": self.scores(other),
            "loss": study.targets.mean_loss(other.corrected),
            "difference": study.targets.loss_difference(other.corrected, self.model.corrected),
            **dict.fromkeys(["pairs", "first_reason", "reasons_agree", "first_reasons"]),
            **kept_and_grown(other, self.lambda_zero),
        }
        if len(other.columns) > 1:
            # A column that the model does not take would add pairs on which nobody can differ.
            lime, shap = (each(rows)[:, other.columns] for each in (other.lime, other.shap))
            figures["pairs"] = pairwise_rank_agreement(lime, shap)
            figures["first_reason"] = same_first_reason(lime, shap).mean()
        if own := self._own_agreement(other):
            packages = self._by_packages.get(id(other))
            figures["reasons_agree"] = own.first.mean()
            figures["first_reasons"] = {
                "own": own.figures(),
                "packages": packages and packages.figures(),
            }
        return figures

    def if_replaced(self, other: Candidate) -> dict[str, Any]:
        """What would change for the rows if this model took the other's place."""
        model = self.model

        def same_first(rows: np.ndarray) -> float | None:
            return (
                same_first_reason(model.shap(rows), other.shap(rows)).mean() if len(rows) else None
            )

        has_cut_off = model.cut_off is not None
        changed = None
        if has_cut_off:
            changed = np.mean(other.is_risky != model.is_risky)
        elif model.labels is not None:
            changed = np.mean(other.labels != model.labels)
        return {
            "decisions_changed": changed,
            "threshold": other.threshold,
            "above_threshold": other.is_risky.mean() if has_cut_off else None,
            "same_first_reason": same_first(model.study.sample),
            "same_first_reason_above": same_first(model.risky_sample()) if has_cut_off else None,
        }

    def refits_section(self) -> dict[str, Any]:
        model = self.model
        by_refit = [each.effects for each in self.refits]
        band = Band(model.model, model.effects, self.halves, by_refit) if by_refit else None
        rivals = changes_against(model, list(self.rivals.values()), band)
        changes = [rivals | {"against": "a linear model and boosting"}]
        own: dict[str, Any] = {"faded": [], "grown": []}
        if self.lambda_zero:
            own = changes_against(model, [self.lambda_zero], band)
            changes.insert(0, own | {"against": LAMBDA_ZERO})
        return {
            "scores": {name: self.scores(each) for name, each in self.alternatives.items()},
            "changes": changes,
            "faded": own["faded"],
            "grown": own["grown"],
            "stability": self._stability() if self.refits else None,
            "is_ordered": isinstance(self.halves, Refits) and self.halves.is_ordered,
            "unlike": why_not_repeatable(self.model.study.estimator),
        }

    def _stability(self) -> dict[str, Any]:
        """The figures of `stability`, and how far a row's prediction differs between two refits."""
        values = [each.shap(self.model.examined) for each in self.refits]
        has_pairs = len(self.model.study.names) > 1
        found = compare_refits(values, pairwise_rank_agreement if has_pairs else lambda a, b: 1.0)
        risks = [each.risk for each in self.refits]
        moves = np.abs([a - b for a, b in combinations(risks, 2)])
        predictions = {
            "mean": moves.mean(),
            "large": np.quantile(moves, 0.95),
            "of_spread": np.sqrt(np.mean(moves**2)) / (np.std(risks) or 1),
        }
        return {"n_fits": len(self.refits), **found, "predictions": predictions}


def _gain(
    ours: ReasonAgreement | None, theirs: ReasonAgreement | None, reasons: str
) -> dict[str, object] | None:
    """The difference in the share of rows whose "first" or "leading" `reasons` agree."""
    if ours is None or theirs is None:
        return None
    first, second = (each.units.estimate(getattr(each, reasons)) for each in (ours, theirs))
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


def changes_against(
    model: Candidate, references: list[Candidate], band: Band | None
) -> dict[str, list[dict[str, Any]]]:
    """`references` is lambda 0 alone, or the rivals. A change must show against each of them."""
    if len(references) == 1:
        faded, grown = _resized(model, references[0])
    else:
        focus = model.study.targets.focus
        own, *others = (each.effects.sizes[:, focus] for each in (model, *references))
        kept = np.max([_ratios(own, each) for each in others], axis=0)
        faded = {j: {"kept": kept[j]} for j in np.argsort(kept) if kept[j] < FADED_AGAINST_RIVALS}
        grown = {}
    for j, change in [*faded.items(), *grown.items()]:
        change["before"] = references[-1].effects.span(j, model.study.targets.focus)
        change["after"] = model.effects.span(j, model.study.targets.focus)
    jumps = _jumps(model, references)
    kinds = {"jumps": jumps, "reversals": _reversals(model, references)}
    return {
        kind: [
            {
                "column": model.study.names[j],
                "is_significant": _is_beyond_chance(model, references, band, j),
                **change,
            }
            for j, change in by_column.items()
        ]
        for kind, by_column in (kinds | {"faded": faded, "grown": grown}).items()
    }


def _is_beyond_chance(
    model: Candidate, references: list[Candidate], band: Band | None, j: int
) -> bool:
    """Whether the references' curves lie outside the model's 95% band, in the root mean square."""
    shares = model.study.probe.grids[j].shares
    if band is None or not len(shares):
        return False

    def curves(candidate: Candidate) -> np.ndarray:
        outputs = model.calibrations
        return np.array([candidate.effects.centred(j, output).mean(axis=1) for output in outputs])

    margin = np.array([band.margin(j, output, with_bias=False) for output in model.calibrations])
    distances = [np.sum(shares * (curves(model) - curves(each)) ** 2) for each in references]
    return bool(min(distances) > np.sum(shares * margin**2))


def _jumps(model: Candidate, references: list[Candidate]) -> dict[int, dict[str, Any]]:
    after = model.effects.importance
    before = np.max([each.effects.importance for each in references], axis=0)
    least_gain = min(JUMP_SHARE, JUMP_IN_MEAN_SHARES / len(after))
    has_jumped = (after - before > least_gain) & (after > JUMP * before)
    has_jumped |= (after - before > LARGE_JUMP_SHARE) & (after > 2 * before)
    size_before = np.max([each.effects.sizes.sum(axis=1) for each in references], axis=0)
    has_jumped &= model.effects.sizes.sum(axis=1) > JUMP_IN_SIZE * size_before
    ranks = [(-each).argsort().argsort() + 1 for each in (before, after)]
    return {
        j: {
            "before": before[j],
            "after": after[j],
            "rank_before": ranks[0][j],
            "rank_after": ranks[1][j],
        }
        for j in np.flatnonzero(has_jumped).tolist()
    }


def kept_and_grown(model: Candidate, lambda_zero: Candidate | None) -> dict[str, Any]:
    """Of the columns that matter at lambda 0, the least and the most of its size that one has."""
    if lambda_zero is None or not _shap_sizes(lambda_zero).any():
        return dict.fromkeys(["kept", "kept_column", "grown", "grown_column"])
    ratios = _ratios(_shap_sizes(model), _shap_sizes(lambda_zero))
    least = ratios.argmin()
    most = np.where(np.isfinite(ratios), ratios, -1).argmax()
    return {
        "kept": ratios[least],
        "kept_column": model.study.names[least],
        "grown": ratios[most],
        "grown_column": model.study.names[most],
    }


def _shap_sizes(model: Candidate) -> np.ndarray:
    return np.sqrt(np.mean(model.shap(model.study.sample) ** 2, axis=0))


def _ratios(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Infinite for a column that does not matter. On a very wide table the largest does."""
    matters = (before >= min(MATTERS * before.sum(), before.max())) & (before > 0)
    return np.divide(after, before, out=np.full(len(before), np.inf), where=matters)


def _resized(model: Candidate, lambda_zero: Candidate) -> tuple[dict[int, Any], dict[int, Any]]:
    """The columns that have faded, and that have grown, in size or in their mean curve's span."""
    study = model.study
    focus = study.targets.focus
    both = model, lambda_zero
    after, before = (_shap_sizes(each) for each in both)
    if len(study.sample) < LEAST_ROWS_FOR_SHAP:
        after, before = (each.effects.sizes[:, focus] for each in both)
    spans = np.array([[each.effects.span(j, focus) for j in range(len(after))] for each in both])
    is_wide = spans[1] > WIDE_SPAN * lambda_zero.effects.spread[focus]
    by_span = np.divide(spans[0], spans[1], out=np.ones(len(after)), where=is_wide)

    kept = _ratios(after, before)
    kept = np.where(kept < FADED, kept, by_span)
    # The size of a column that hardly matters doubles by chance.
    has_gained = (after - before > MATTERS * before.sum()) & (before > 0)
    grown = np.divide(after, before, out=np.zeros(len(before)), where=has_gained)
    grown = np.where(grown >= GROWN, grown, by_span)
    return (
        {j: {"kept": kept[j]} for j in np.argsort(kept) if kept[j] < FADED},
        {j: {"grown": grown[j]} for j in np.argsort(-grown) if grown[j] >= GROWN},
    )


def _reversals(model: Candidate, references: list[Candidate]) -> dict[int, dict[str, Any]]:
    effects = [each.effects for each in (model, *references)]
    found: dict[int, dict[str, Any]] = {}
    for j, grid in enumerate(model.study.probe.grids):
        spans = {output: effects[1].span(j, output) for output in model.calibrations}
        for output, span in spans.items():
            # Of many classes, those that a column moves little only make room for the others.
            if len(grid.points) < 2 or span < max(spans.values()) / 2:
                continue
            step = NOTICEABLE * effects[1].spread[output]
            curves = np.array([each.curves[j][..., output] / step for each in effects])
            if grid.is_category:
                # From the level that lowers the output most to the one that raises it most.
                curves = curves[:, curves[1].mean(axis=1).argsort()[[0, -1]]]
            share = _share_against_direction(curves) or _share_mirrored(curves)
            if share:
                found.setdefault(j, {"output": output, "share": share})
    return found


def _share_against_direction(curves: np.ndarray) -> float:
    """The share of the rows in which the effect runs against the references' clear direction.

    It is 0 unless the effect is reversed. `curves` has the shape (the model and then the
    references, grid points, rows), in units of a noticeable change.
    """
    are_rivals = len(curves) > 2
    curves = curves * np.sign((curves[1, -1] - curves[1, 0]).mean())
    rises = curves[:, -1] - curves[:, 0]
    # Other kinds of model may share a small effect out differently between related columns.
    if rises[1:].mean(axis=1).min() < (FAR if are_rivals else FAR / 2):
        return 0.0
    falls = (np.maximum.accumulate(curves, axis=1) - curves).max(axis=1)
    share, *shares_before = (falls > 1).mean(axis=1)
    share_before = max(shares_before)
    if are_rivals and np.mean(rises[0] < -FAR / 2) > 0.5:
        share_before = 0.0  # boosting's steps go both ways, so against it the ends decide
    was_clear = share_before <= REVERSED_ROWS
    is_common = share - share_before >= REVERSED_ROWS
    is_far = np.quantile(falls[0], 0.95) >= FAR
    return float(share) if was_clear and is_common and is_far else 0.0


def _share_mirrored(curves: np.ndarray) -> float:
    """The same for an effect that has no one direction, such as a hump or a rough slope."""
    means = curves.mean(axis=2)
    if np.ptp(means, axis=1).min() < FAR or np.corrcoef(means)[0, 1:].max() > MIRRORED:
        return 0.0
    return float(np.mean((means[1] - means[1].mean()) @ curves[0] < 0))
