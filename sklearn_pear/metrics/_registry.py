"""Metrics by name."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

from sklearn_pear._checks import check_count, check_option
from sklearn_pear.metrics import _agreement

Metric = Callable[..., Any]

METRICS: dict[str, Metric] = {
    "feature_agreement": _agreement.feature_agreement,
    "rank_agreement": _agreement.rank_agreement,
    "sign_agreement": _agreement.sign_agreement,
    "signed_rank_agreement": _agreement.signed_rank_agreement,
    "rank_correlation": _agreement.rank_correlation,
    "pairwise_rank_agreement": _agreement.pairwise_rank_agreement,
    "first_reason_agreement": _agreement.first_reason_agreement,
}
# These compare reasons, which point towards an outcome. The others compare sizes and signs.
REASON_METRICS = ("first_reason_agreement", "reason_agreement")


def builtin_name(metric: Any) -> str:
    """The name of one of our metrics, given as a function or by name, and empty for any other."""
    if isinstance(metric, str):
        return metric
    return next((name for name, function in METRICS.items() if function is metric), "")


def takes_k(metric: Metric) -> bool:
    return "k" in signature(metric).parameters


def resolve_metric(metric: str | Metric, k: int | None) -> Metric:
    """The metric as a function of two explanations."""
    if not callable(metric):
        known = {**METRICS, "reason_agreement": _agreement.reason_agreement}
        check_option("metric", metric, known)
        metric = known[metric]
    if k is None:
        return metric
    check_count("k", k, also=[None])
    if not takes_k(metric):
        name = getattr(metric, "__name__", metric)
        raise ValueError(f"{name} takes no k; got k={k!r}.")
    return partial(metric, k=k)
