"""The figures that come from comparing explanations of one model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_pear._checks import derive_seed
from sklearn_pear._explaining._background import Background
from sklearn_pear._tables._containers import count_rows, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._agreement_matrix import PAPER_SIX, matrix_of
from sklearn_pear.metrics._agreement import first_reason_agreement, pairwise_rank_agreement
from sklearn_pear.metrics._registry import METRICS
from sklearn_pear.report._disputed import Disputes
from sklearn_pear.report._study import Study, background_pool

N_RESAMPLES = 1000
# The packages are slow.
PACKAGE_ROWS = 40
PACKAGE_EXACT_COLUMNS = 8
OWN = "LIME and SHAP"
PACKAGES = "the lime and shap packages"
_SAMPLING = ("smoothgrad", "lime", "shap")


def agreement_section(study: Study, disputes: Disputes) -> dict[str, Any]:
    explained = study.model.explained
    n_rows = study.sample.n_random
    seed = study.request.seed
    methods = resolve_explainers(PAPER_SIX[-2:] if explained.subject.no_gradient else PAPER_SIX)
    first = {label: explained.values(method, n_rows) for label, method in methods.items()}
    second = dict(first)
    for label in set(methods) & set(_SAMPLING):
        second[label] = explained.values(methods[label], n_rows, derive_seed(seed, 1))
    twice = {label: (first[label], second[label]) for label in methods}
    matrix = matrix_of(twice, pairwise_rank_agreement)

    pairs = {OWN: (first["lime"], first["shap"]), PACKAGES: _by_packages(study)}
    if "grad" in first:
        pairs["Grad and IntGrad"] = first["grad"], first["intgrad"]
    moved = _under_another_background(study, {"lime": Lime(), "shap": Shap()})
    return {
        "pairs": {name: _with_intervals(a, b, seed) for name, (a, b) in pairs.items()},
        "matrix": matrix.to_dict(),
        "between_rows": _between_rows(first["lime"], first["shap"]),
        "first_reason_between_rows": _between_rows(*pairs[OWN], first_reason_agreement),
        "agreed_reasons": disputes.main.agreed[:n_rows].mean(),
        "meaning": {
            label: {
                "itself": matrix.loc[label, label],
                "another_row": _between_rows(values, values),
                "another_background": moved.get(label),
            }
            for label, values in first.items()
        },
        "sources": _sources(study),
    }


def _by_packages(study: Study) -> tuple[np.ndarray, np.ndarray]:
    explained = study.model.explained
    n_rows = min(study.sample.n_random, PACKAGE_ROWS)
    method = "exact" if len(study.names) <= PACKAGE_EXACT_COLUMNS else "permutation"
    lime = explained.values(Lime(backend="lime"), n_rows)
    shap = explained.values(Shap(backend="shap", method=method), n_rows)
    return lime, shap


def _under_another_background(study: Study, methods: dict[str, Explainer]) -> dict[str, float]:
    seed = study.request.seed + 1
    pool, weights = background_pool(study.request)
    half = sample_rows(count_rows(pool), (count_rows(pool) + 1) // 2, seed)
    weights = None if weights is None else weights[half]
    background = Background.sampled_from(take_rows(pool, half), seed, weights)
    other = study.explained(study.model.served, background)
    n_rows = study.sample.n_random
    return {
        label: pairwise_rank_agreement(
            study.model.explained.values(method, n_rows), other.values(method, n_rows)
        )
        for label, method in methods.items()
    }


def _sources(study: Study) -> dict[str, dict[str, float]]:
    """LIME and SHAP each twice, from other samples. SHAP's background rows are a sample too."""
    explained = study.model.explained
    n_rows = study.sample.n_random
    seeds = [study.request.seed, derive_seed(study.request.seed, 1)]
    resampled = study.explained(study.model.served, replace(study.background, seed=seeds[1]))
    shap = [explained.shap(n_rows), resampled.values(Shap(), n_rows, derive_seed(seeds[1], 1))]
    lime = [explained.values(Lime(), n_rows, seed) for seed in seeds]
    centred = [explained.values(Lime(centered=True), n_rows, seed) for seed in seeds]
    return {
        "first_reason": split_disagreement(first_reason_agreement, lime, centred, shap),
        "pairs": split_disagreement(pairwise_rank_agreement, lime, centred, shap),
    }


def split_disagreement(
    metric: Callable[..., float],
    lime: list[np.ndarray],
    centred: list[np.ndarray],
    shap: list[np.ndarray],
) -> dict[str, float]:
    """Three parts that add up to the disagreement. Each list holds two independent runs.

    Two explainers that measured the same thing would still differ about as much as each differs
    from itself: that is the noise. What centred LIME and SHAP differ by beyond their own noise is
    the model's part, and the rest is what centring removes.
    """

    def noise_with_shap(runs: list[np.ndarray]) -> float:
        return 1 - (metric(*runs) + metric(*shap)) / 2

    total = 1 - metric(lime[0], shap[0])
    noise = min(noise_with_shap(lime), total)
    when_centred = 1 - np.mean([metric(a, b) for a in centred for b in shap])
    model = float(np.clip(when_centred - noise_with_shap(centred), 0, total - noise))
    return {"total": total, "noise": noise, "definitions": total - noise - model, "model": model}


def _with_intervals(a: np.ndarray, b: np.ndarray, seed: int) -> dict[str, Any]:
    """Each metric's mean, with a 95% bootstrap interval over the rows."""
    resamples = np.random.default_rng(seed).integers(len(a), size=(N_RESAMPLES, len(a)))
    found = {}
    for name, metric in METRICS.items():
        by_row = metric(a, b, average=False)
        low, high = np.quantile(by_row[resamples].mean(axis=1), [0.025, 0.975])
        found[name] = {"mean": by_row.mean(), "low": low, "high": high}
    return {"n_rows": len(a), "metrics": found}


def _between_rows(
    a: np.ndarray, b: np.ndarray, metric: Callable[..., float] = pairwise_rank_agreement
) -> float:
    """Each row against the next, which shows how much of the ranking all rows share."""
    return metric(a, np.roll(b, 1, axis=0))
