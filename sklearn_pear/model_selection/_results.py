"""Sums up the trials of a sweep: their scores, and what failed."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from sklearn_pear.model_selection._held_warnings import Notice
from sklearn_pear.model_selection._sweep import SCORES, Trials


def as_cv_results(trials: Trials, lambdas: list[float], prefix: str) -> dict[str, Any]:
    key = f"{prefix}consensus_lambda"
    results: dict[str, Any] = {"params": [{key: value} for value in lambdas]}
    results[f"param_{key}"] = np.array(lambdas, dtype=np.float64)
    for name in ("fit_time", "score_time"):
        results[f"mean_{name}"] = trials.table(name).mean(axis=1)
        results[f"std_{name}"] = trials.table(name).std(axis=1)
    for name in SCORES:
        scores = trials.table(name).astype(np.float64)
        for fold, values in enumerate(scores.T):
            results[f"split{fold}_test_{name}"] = values
        scores = _scored_folds(scores)
        with np.errstate(invalid="ignore"):  # error_score may be infinite
            means = scores.mean(axis=1)
            results[f"std_test_{name}"] = scores.std(axis=1)
        results[f"mean_test_{name}"] = means
        order = np.where(np.isnan(means), np.inf, -means)
        results[f"rank_test_{name}"] = rankdata(order, "min").astype(np.int32)
    return results


def failure_notices(trials: Trials, error_score: Any) -> list[Notice]:
    n_trials = trials.table("task").size
    notices = []
    if errors := trials.errors("fit"):
        text = (
            f"{len(errors)} of {n_trials} fits failed, and their scores are {error_score}. The "
            f"first error was {errors[0]}"
        )
        notices.append(Notice(text, FitFailedWarning))
    for name, title in {"task": "The task score", "agreement": "Agreement"}.items():
        if errors := trials.errors(name):
            value = "NaN" if np.isnan(error_score) else error_score
            text = (
                f"{title} is {value} because scoring failed for {len(errors)} of {n_trials} fits. "
                f"The first error was {errors[0]}"
            )
            notices.append(Notice(text))
    return notices


def _scored_folds(scores: np.ndarray) -> np.ndarray:
    """Without the folds on which no candidate has a score, since those tell none apart."""
    is_scored = ~np.isnan(scores).all(axis=0)
    return scores[:, is_scored] if is_scored.any() else scores
