"""Brings the saved state of a scorer or a search up to date, so that it keeps its meaning.

Before format 5 neither had a version, and `target=None` did not follow the model's outcome.
"""

import math

from sklearn.base import is_classifier

from sklearn_pear._typing import State

# What a metric's name meant before format 5, as today's metric and its k.
RENAMED_METRICS = {"first_reason_agreement": ("signed_rank_agreement", 1)}


def migrate_scorer(state: State) -> State:
    if "format_version" in state:
        return state
    return {**state, "follows_outcome": False, "falls_back_on_network": False}


def migrate_measures(state: State) -> State:
    """Up to format 5, a flag stood for the old meanings. Now each measure spells its own out."""
    if state.get("follows_outcome", True):
        return state
    measures = {
        key: (*RENAMED_METRICS.get(name, (name, k)), False)
        for key, (name, k, _) in state["measures"].items()
    }
    return {**state, "measures": measures}


def migrate_search(state: State) -> State:
    """A search from before format 3 kept no scorer. Its default one was accuracy or R2."""
    state = {"format_version": 4, "error_score": math.nan, **state}
    if "cv_results_" not in state or "scorer_" in state:
        return state
    default = {"loss": "cross_entropy" if is_classifier(state["estimator"]) else "squared_error"}
    return {
        **state,
        "scorer_": default if state["scoring"] is None else state["scoring"],
        "best_score_": float(state["cv_results_"]["mean_test_task"][state["best_index_"]]),
        "refit_time_": math.nan,
    }
