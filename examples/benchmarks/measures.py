"""What the benchmarks measure of a fitted model: its score, its agreement and its effects."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, log_loss, r2_score, root_mean_squared_error

from sklearn_pear import explain
from sklearn_pear.metrics import first_reason_agreement, pairwise_rank_agreement

# A column counts in "kept" if it has this share of all the effects at lambda 0.
LEAST_SHARE = 0.03


def loss(model: Any, X: Any, y: Any) -> float:
    """Log loss, or the root of the mean squared error."""
    if hasattr(model, "predict_proba"):
        return float(log_loss(y, model.predict_proba(X), labels=model.classes_))
    return float(root_mean_squared_error(y, model.predict(X)))


def score(model: Any, X: Any, y: Any) -> float:
    """Accuracy or R2. The `score` method of a tuned linear classifier gives its log loss."""
    metric = accuracy_score if hasattr(model, "predict_proba") else r2_score
    return float(metric(y, model.predict(X)))


def agreement(name: str, a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    """For each row, and then against the other explainer's values for another row."""
    shifted = np.roll(b, 1, axis=0)
    return {
        f"{name} pairs": pairwise_rank_agreement(a, b),
        f"{name} pairs, another row": pairwise_rank_agreement(a, shifted),
        f"{name} first": first_reason_agreement(a, b),
        f"{name} first, another row": first_reason_agreement(a, shifted),
    }


def slope_agreement(model: Any, rows: Any) -> dict[str, float]:
    grad = explain(model, rows, "grad", output="log_odds")
    intgrad = explain(model, rows, "intgrad", output="log_odds")
    return agreement("Grad-IntGrad", grad.values, intgrad.values)


def contribution_agreement(model: Any, rows: Any, shap: np.ndarray) -> dict[str, float]:
    lime = explain(model, rows, "lime").values
    centred = explain(model, rows, "lime_centered").values
    centred_first = first_reason_agreement(centred, shap)
    return {**agreement("LIME-SHAP", lime, shap), "LIME-SHAP first, centred": centred_first}


def effect_sizes(shap: np.ndarray) -> list[float]:
    """Each column's root mean square SHAP value."""
    return np.sqrt(np.square(shap).mean(axis=0)).tolist()


def kept(sizes: list[float], plain_sizes: list[float]) -> float:
    """Among the columns that matter at lambda 0, the smallest share of its effect that is left."""
    plain = np.array(plain_sizes)
    # On a very wide table no column may reach the share, and the largest stands in.
    matters = plain >= min(LEAST_SHARE * plain.sum(), plain.max())
    return float((np.array(sizes)[matters] / plain[matters]).min())
