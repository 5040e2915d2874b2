"""Scores the agreement that an estimator trains."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn_pear._explaining._subject import NoGradient
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._registry import METRICS
from sklearn_pear.model_selection._scorers import make_agreement_scorer


@dataclass(frozen=True)
class TrainedPair:
    """Scores in the user's columns or, where no gradient reaches those, on the last step's own."""

    on_input: Any
    on_network: Any

    @classmethod
    def of(cls, pear: Any, metric: Any, seed: int) -> Self:
        options = {
            "explainers": pear.explainers,
            "output": getattr(pear, "explained_output", "prediction"),
            "random_state": seed,
            **({"metric": metric} if metric else _trained_metric(pear)),
        }
        on_input = make_agreement_scorer(space="input", **options)
        on_network = make_agreement_scorer(space="network", **options)
        return cls(on_input, on_network)

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        try:
            return self.on_input(model, X, y, sample_weight)
        except NoGradient:
            return self.on_network(model, X, y, sample_weight)


def is_metric(agreement: Any) -> bool:
    """A metric or its name, and not a scorer."""
    return not callable(agreement) or agreement in METRICS.values()


def trained_metric_name(pear: Any) -> str:
    return "first_reason_agreement" if pear.consensus_focus == "top" else "pairwise_rank_agreement"


def _trained_metric(pear: Any) -> dict[str, Any]:
    kinds = {explainer.kind for explainer in resolve_explainers(pear.explainers).values()}
    if pear.consensus_focus == "top" and len(kinds) > 1:
        # A slope and a contribution are trained on magnitudes, so the sign must not count.
        return {"metric": "rank_agreement", "k": 1}
    return {"metric": trained_metric_name(pear)}
