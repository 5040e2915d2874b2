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
from sklearn_pear.inspection._package_faults import package_faults
from sklearn_pear.metrics._agreement import pairwise_rank_agreement
from sklearn_pear.metrics._registry import METRICS
from sklearn_pear.report._disputed import Disputes
from sklearn_pear.report._distortions import MATTERS
from sklearn_pear.report._explained import first_reason_share, next_row, same_first_reason
from sklearn_pear.report._study import Study, background_pool

OWN = "LIME and SHAP"
PACKAGES = "the lime and shap packages"
_SAMPLING = ("smoothgrad", "lime", "shap")


def agreement_section(study: Study, disputes: Disputes) -> dict[str, Any]:
    """Of a sample of all rows, but the sources of disagreement are those of the `disputes`."""
    explained = study.model.explained
    rows = study.random
    methods = resolve_explainers(PAPER_SIX[-2:] if explained.subject.no_gradient else PAPER_SIX)
    first = {label: explained.values(method, rows) for label, method in methods.items()}
    second = dict(first)
    for label in set(methods) & set(_SAMPLING):
        second[label] = explained.values(methods[label], rows, derive_seed(explained.seed, 1))
    twice = {label: (first[label], second[label]) for label in methods}
    matrix = matrix_of(twice, pairwise_rank_agreement)

    lime = first["lime"]
    shap = first["shap"]
    pairs = {OWN: (lime, shap), PACKAGES: explained.by_packages(rows)}
    figures = {name: _with_intervals(study, a, b, True) for name, (a, b) in pairs.items()}
    if "grad" in first:
        figures["Grad and IntGrad"] = _with_intervals(study, first["grad"], first["intgrad"], False)
    moved = _under_another_background(study, {"lime": Lime(), "shap": Shap()})
    return {
        "pairs": figures,
        "matrix": matrix.to_dict(),
        "between_rows": pairwise_rank_agreement(lime, next_row(shap)),
        "first_reason_between_rows": first_reason_share(lime, next_row(shap)),
        "agreed_reasons": Disputes.of(study, rows).main.agreed.mean(),
        "meaning": {
            label: {
                "itself": matrix.loc[label, label],
                "another_row": pairwise_rank_agreement(values, next_row(values)),
                "another_background": moved.get(label),
            }
            for label, values in first.items()
        },
        "sources": _sources(study, disputes),
        "package_faults": _package_faults(study),
    }


def _package_faults(study: Study) -> dict[str, list[str]]:
    faults = package_faults(study.subject)
    names = np.array(study.names, dtype=object)
    # A column that hardly matters changes no figure.
    sizes = study.model.effects.sizes[:, study.truth.focus]
    matters = sizes > MATTERS * sizes.sum()
    return {
        "blind": names[faults.blind & matters].tolist(),
        "misplaced": names[faults.misplaced & matters].tolist(),
    }


def _under_another_background(study: Study, methods: dict[str, Explainer]) -> dict[str, float]:
    seed = study.request.seed + 1
    pool, weights = background_pool(study.request)
    half = sample_rows(count_rows(pool), (count_rows(pool) + 1) // 2, seed)
    weights = None if weights is None else weights[half]
    background = Background.sampled_from(take_rows(pool, half), seed, weights)
    other = study.explained(study.model.served, background)
    return {
        label: pairwise_rank_agreement(
            study.model.explained.values(method, study.random), other.values(method, study.random)
        )
        for label, method in methods.items()
    }


def _sources(study: Study, disputes: Disputes) -> dict[str, dict[str, float]]:
    """LIME and SHAP each twice, from other samples. SHAP's background rows are a sample too."""
    explained = study.model.explained
    rows = disputes.rows
    seeds = [explained.seed, derive_seed(explained.seed, 1)]
    resampled = study.explained(study.model.served, replace(study.background, seed=seeds[1]))
    shap = [disputes.shap, resampled.values(Shap(), rows, derive_seed(seeds[1], 1))]
    lime = [explained.values(Lime(), rows, seed) for seed in seeds]
    centred = []
    for seed in seeds:
        values = explained.values(Lime(centered=True), rows, seed)
        # Where LIME's bins hide a column, or its samples hardly meet a level, no model can help.
        is_blind = (values == 0) | disputes.main.within_noise
        centred.append(np.where(is_blind, disputes.shap, values))
    return {
        "first_reason": split_disagreement(first_reason_share, lime, centred, shap),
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


def _with_intervals(study: Study, a: np.ndarray, b: np.ndarray, are_pushes: bool) -> dict[str, Any]:
    """Each metric's mean, with a 95% interval. Slopes give no first reason."""
    units = study.counted(study.random[: len(a)])

    def summary(by_row: np.ndarray, lowest: float = 0) -> dict[str, float]:
        ends = units.share_interval((by_row - lowest) / (1 - lowest))
        low, high = lowest + (1 - lowest) * np.array(ends)
        return {"mean": by_row.mean(), "low": low, "high": high}

    metrics = {
        name: summary(metric(a, b, average=False), -1 if name == "rank_correlation" else 0)
        for name, metric in METRICS.items()
    }
    first_reason = summary(same_first_reason(a, b)) if are_pushes else None
    return {"n_rows": len(a), "metrics": metrics, "first_reason": first_reason}
