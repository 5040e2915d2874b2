"""Turns the results of a search or a curve into the points and names that a display draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from sklearn_pear._estimators._base import BasePear
from sklearn_pear._wrappers._parts import last_step
from sklearn_pear.model_selection._choice import Choice
from sklearn_pear.model_selection._question import default_metric_name
from sklearn_pear.model_selection._search import ConsensusSearchCV
from sklearn_pear.model_selection._sweep import SCORES
from sklearn_pear.model_selection._tradeoff import PEAR

MAX_CURVES = 6
COLUMNS = ["model", "consensus_lambda", "task", "agreement"]


def search_points(search: Any, task: str, agreement: str) -> pd.DataFrame:
    """One row per candidate and fold."""
    results = search.cv_results_
    rows = []
    for index, params in enumerate(results["params"]):
        curve, value = _describe(search.estimator, params)
        for fold in range(search.n_splits_):
            scores = [results[f"split{fold}_test_{name}"][index] for name in (task, agreement)]
            rows.append((curve, value, *scores, fold))
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "fold"])
    is_pear = frame["consensus_lambda"].notna()
    curves = frame[is_pear].groupby("model")["consensus_lambda"].nunique()
    if len(curves) > MAX_CURVES or (len(curves) > 2 and curves.max() == 1):
        frame["candidate"] = frame.index // search.n_splits_
        frame.loc[is_pear, "model"] = "candidates"
    return frame


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means and standard errors. A failed fold makes a mean NaN, unless it failed for all."""
    keys = [key for key in ("model", "consensus_lambda", "candidate") if key in results]
    results = results.reset_index(drop=True)
    points = results.groupby(keys, dropna=False, sort=False)
    means = points[list(SCORES)].mean()
    for name in SCORES:
        has_failed = results[name].isna()
        if "fold" in results:
            has_failed &= ~has_failed.groupby(results["fold"]).transform("all")
        failures = np.bincount(points.ngroup(), has_failed)
        means.loc[failures > 0, name] = np.nan
    errors = points[list(SCORES)].sem().fillna(0).add_suffix("_error")
    return pd.concat([means, errors], axis=1).reset_index()


def chosen_point(results: pd.DataFrame, tolerance: float) -> tuple[float, float]:
    """The mean scores of the lambda that a search would choose from a curve's results."""
    curve = results[results["model"] == PEAR]
    by_fold = curve.groupby(["consensus_lambda", "fold"])[list(SCORES)].mean().unstack()
    scores = {name: by_fold[name].to_numpy() for name in SCORES}
    n_failed = np.isnan(scores["task"]).sum(axis=1)
    chosen = by_fold.iloc[Choice(scores, by_fold.index.tolist(), tolerance, n_failed).index]
    return chosen["task"].mean(), chosen["agreement"].mean()


def in_words(metric_name: str) -> str:
    if metric_name == "first_reason_agreement":  # its value may push either way, unlike a reason
        return "agreement on the largest value"
    return metric_name.replace("_", " ")


def axis_name(search: Any, name: str) -> str:
    """A score with a generic name is called after its scorer."""
    if name not in SCORES:
        return name
    found = name_of(_scorer_behind(search, name)) or name
    return in_words(found) if name == "agreement" else found


def name_of(scorer: Any) -> str | None:
    if isinstance(scorer, str):
        return scorer
    function = getattr(scorer, "_score_func", scorer)
    return getattr(function, "__name__", None) or getattr(scorer, "metric_name", None)


def _scorer_behind(search: Any, name: str) -> Any:
    if isinstance(search, ConsensusSearchCV):
        if name == "agreement":
            return search.agreement or default_metric_name(last_step(search.estimator))
        return search.scoring or search.scorer_
    if isinstance(search.scoring, Mapping):
        return search.scoring[name]
    if name == "agreement":
        return None
    scorer = getattr(search.scoring, "_tasks", {}).get(name, search.scoring)
    if scorer is None:
        return "accuracy" if is_classifier(search.estimator) else "R2"
    return scorer


def _describe(estimator: Any, params: dict[str, Any]) -> tuple[str, float]:
    """A candidate's curve and its lambda."""
    candidate = clone(estimator).set_params(**clone(params, safe=False))
    parts = [candidate, *candidate.get_params().values()]
    models = [part for part in parts if isinstance(part, BasePear)]
    others = [
        _describe_param(key, value)
        for key, value in params.items()
        if not key.endswith("consensus_lambda") and not isinstance(value, BasePear)
    ]
    if not models:
        return ", ".join(others), np.nan
    return ", ".join(others) or PEAR, float(models[0].consensus_lambda)


def _describe_param(key: str, value: Any) -> str:
    if hasattr(value, "fit"):
        return repr(value)
    if isinstance(value, np.generic):
        value = value.item()
    text = f"{value:.3g}" if isinstance(value, float) else repr(value)
    return f"{key.rpartition('__')[2]}={text}"
