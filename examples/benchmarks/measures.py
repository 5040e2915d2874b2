"""What the benchmarks measure of a fitted model: its loss, its agreement and its effects."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, log_loss, r2_score, root_mean_squared_error

from sklearn_pear.metrics import pairwise_rank_agreement
from sklearn_pear.metrics._agreement import reason_agreement

# A column counts in "kept" and "grown" if it has this share of all the effects.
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


def outcome_of(model: Any, y: Any) -> Any:
    """The rarer of two classes. None is each row's predicted class, or a high prediction."""
    classes, counts = np.unique(y, return_counts=True)
    return classes[counts.argmin()] if len(getattr(model, "classes_", ())) == 2 else None


def risk(model: Any, X: Any, outcome: Any) -> np.ndarray:
    if not hasattr(model, "predict_proba"):
        return model.predict(X)
    chances = model.predict_proba(X)
    return chances.max(axis=1) if outcome is None else chances[:, model.classes_ == outcome][:, 0]


def is_riskiest(risks: np.ndarray) -> np.ndarray:
    return risks >= np.quantile(risks, 2 / 3)


def first_reasons(values: np.ndarray) -> np.ndarray:
    """The column of each row's largest positive contribution, or -1 where there is none."""
    return np.where(values.max(axis=1) > 0, values.argmax(axis=1), -1)


def same_first_reason(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.mean(first_reasons(a) == first_reasons(b)))


def pairs(name: str, a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    return _with_another_row(f"{name} pairs", pairwise_rank_agreement, a, b)


def firsts(name: str, a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    return _with_another_row(f"{name} first", same_first_reason, a, b)


def threes(name: str, a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    """The share of rows with the same three leading reasons, in any order."""
    return _with_another_row(f"{name} three", partial(reason_agreement, k=3), a, b)


def _with_another_row(name: str, metric: Any, a: np.ndarray, b: np.ndarray) -> dict[str, float]:
    """The second figure is high where all rows get the same explanation."""
    return {name: metric(a, b), f"{name}, another row": metric(a, np.roll(b, 1, axis=0))}


def effect_sizes(shap: np.ndarray) -> list[float]:
    """Each column's root mean square SHAP value."""
    return np.sqrt(np.square(shap).mean(axis=0)).tolist()


def kept_and_grown(sizes: list[float], other_sizes: list[float]) -> dict[str, float]:
    """Among the columns that matter in the other model, the least and the most of their size."""
    other = np.array(other_sizes)
    # On a very wide table no column may reach the share, and then the largest counts.
    matters = other >= min(LEAST_SHARE * other.sum(), other.max())
    ratios = np.array(sizes)[matters] / other[matters]
    return {"kept": float(ratios.min()), "grown": float(ratios.max())}
