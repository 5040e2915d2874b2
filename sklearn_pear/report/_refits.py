"""The models that a report fits, and how the user's model differs from them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from sklearn_pear._checks import derive_seed
from sklearn_pear._refitting._clones import (
    at_lambda_zero,
    unfitted_copy,
    why_not_repeatable,
    without_searches,
)
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._rows import Rows
from sklearn_pear._wrappers._parts import seeded
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._distortions import fades, fades_against_rivals, growths, jumps, reversals
from sklearn_pear.report._explained import first_reason_share
from sklearn_pear.report._served import ServedModel
from sklearn_pear.report._study import Contender, Study

PLAIN = "the same model at lambda 0"
BOTH_RIVALS = "a linear model and boosting"
RIVAL_NAMES = {"linear": "a linear model", "gradient boosting": "gradient boosting"}
N_RESEEDED = 2
N_FITS = 1 + len(RIVAL_NAMES) + N_RESEEDED


@dataclass(frozen=True)
class Refits:
    plain: Contender | None  # None where the model has no consensus term, or no twin
    rivals: dict[str, Contender]
    reseeded: list[Contender]

    @classmethod
    def fit(cls, study: Study, train: Rows, advance: Callable[[int], Any]) -> "Refits":
        estimator = study.request.estimator
        seed = study.request.seed

        def fitted(model: Any) -> Contender:
            served = ServedModel(train.fit(seeded(model, seed)))
            contender = study.contender(served, keeps_own_cut_off=study.request.threshold is None)
            advance(1)
            return contender

        unfitted = make_rivals(estimator, seed, tuned=True)
        rivals = {RIVAL_NAMES[name]: fitted(rival) for name, rival in unfitted.items()}
        if why_not_repeatable(estimator):
            # Such twins would put the difference in training down to the term, or to the seed.
            advance(1 + N_RESEEDED)
            return cls(None, rivals, [])
        plain = None
        if (twin := at_lambda_zero(estimator)) is not None:
            plain = fitted(twin)
        else:
            advance(1)
        seeds = [derive_seed(seed, 100 + number) for number in range(N_RESEEDED)]
        reseeded = [fitted(unfitted_copy(without_searches(estimator), each)) for each in seeds]
        return cls(plain, rivals, reseeded)

    @property
    def alternatives(self) -> dict[str, Contender]:
        return self.rivals if self.plain is None else {PLAIN: self.plain, **self.rivals}

    def distortions(self, model: Contender) -> dict[str, Any]:
        changes = []
        faded = []
        grown = []
        if self.plain is not None:
            faded = fades(model, self.plain)
            grown = growths(model, self.plain)
            changes.append(_changes(model, [self.plain]) | {"against": PLAIN, "faded": faded})
        rivals = list(self.rivals.values())
        lacking = fades_against_rivals(model, rivals)
        changes.append(_changes(model, rivals) | {"against": BOTH_RIVALS, "faded": lacking})
        return {"changes": changes, "faded": faded, "grown": grown}

    def stability(self, model: Contender) -> dict[str, Any] | None:
        if not self.reseeded:
            return None
        study = model.study
        fits = [model, *self.reseeded]
        pairs = list(combinations([each.shap(study.random) for each in fits], 2))
        score = 1.0
        if len(study.names) > 1:
            score = float(np.mean([pairwise_rank_agreement(a, b) for a, b in pairs]))
        return {
            "n_fits": len(fits),
            "score": score,
            "first_reason": np.mean([first_reason_share(a, b) for a, b in pairs]),
            "predictions": _moves(fits),
        }


def _moves(fits: list[Contender]) -> dict[str, float]:
    """How far a row's prediction differs between two fits: on average, and in one row of twenty.

    `of_spread` is the root mean square of those moves over the predictions' standard deviation.
    """
    study = fits[0].study
    rows = np.arange(len(study.targets))
    outputs = [each.predictions.outputs[rows, study.targets] for each in fits]
    moves = np.abs([a - b for a, b in combinations(outputs, 2)])
    return {
        "mean": moves.mean(),
        "large": np.quantile(moves, 0.95),
        "of_spread": np.sqrt(np.mean(moves**2)) / (np.std(outputs) or 1),
    }


def _changes(model: Contender, references: list[Contender]) -> dict[str, Any]:
    return {"jumps": jumps(model, references), "reversals": reversals(model, references)}
