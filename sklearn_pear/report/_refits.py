"""The models that a report fits, and how the user's model differs from them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from sklearn_pear._checks import derive_seed
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._refitting._twins import chosen_model, fresh_twin, plain_twin
from sklearn_pear._rows import Rows
from sklearn_pear._wrappers._parts import seeded
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.report._distortions import fades, fades_against_rivals, jumps, reversals
from sklearn_pear.report._explained import first_reasons
from sklearn_pear.report._served import ServedModel
from sklearn_pear.report._study import Contender, Study

PLAIN = "the same model at lambda 0"
BOTH_RIVALS = "a linear model and boosting"
RIVAL_NAMES = {"linear": "a linear model", "gradient boosting": "gradient boosting"}
N_RESEEDED = 2
N_FITS = 1 + len(RIVAL_NAMES) + N_RESEEDED


@dataclass(frozen=True)
class Refits:
    plain: Contender | None  # None where the model has no consensus term
    rivals: dict[str, Contender]
    reseeded: list[Contender]

    @classmethod
    def fit(cls, study: Study, train: Rows, advance: Callable[[], Any]) -> "Refits":
        estimator = study.request.estimator
        seed = study.request.seed

        def fitted(model: Any) -> Contender:
            contender = Contender(study, ServedModel(train.fit(seeded(model, seed))))
            advance()
            return contender

        plain = None
        if (twin := plain_twin(estimator)) is not None:
            plain = fitted(twin)
        else:
            advance()
        unfitted = make_rivals(estimator, seed, tuned=True)
        rivals = {RIVAL_NAMES[name]: fitted(rival) for name, rival in unfitted.items()}
        seeds = [derive_seed(seed, 100 + number) for number in range(N_RESEEDED)]
        reseeded = [fitted(fresh_twin(chosen_model(estimator), each)) for each in seeds]
        return cls(plain, rivals, reseeded)

    @property
    def alternatives(self) -> dict[str, Contender]:
        return self.rivals if self.plain is None else {PLAIN: self.plain, **self.rivals}

    def distortions(self, model: Contender) -> dict[str, Any]:
        changes = []
        faded = []
        if self.plain is not None:
            faded = fades(model, self.plain)
            changes.append(_changes(model, [self.plain]) | {"against": PLAIN, "faded": faded})
        rivals = list(self.rivals.values())
        lacking = fades_against_rivals(model, rivals)
        changes.append(_changes(model, rivals) | {"against": BOTH_RIVALS, "faded": lacking})
        return {"changes": changes, "faded": faded}

    def stability(self, model: Contender) -> dict[str, Any]:
        sample = model.study.sample
        fits = [each.shap(sample.n_decided)[: sample.n_random] for each in (model, *self.reseeded)]
        pairs = list(combinations(fits, 2))
        score = 1.0
        if len(model.study.names) > 1:
            score = float(np.mean([pairwise_rank_agreement(a, b) for a, b in pairs]))
        same_first = np.mean([first_reasons(a) == first_reasons(b) for a, b in pairs])
        return {"n_fits": len(fits), "score": score, "first_reason": same_first}


def _changes(model: Contender, references: list[Contender]) -> dict[str, Any]:
    return {"jumps": jumps(model, references), "reversals": reversals(model, references)}
