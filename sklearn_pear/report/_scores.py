"""How well a model predicts, and whether its predictions mean what they say."""

from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier

from sklearn_pear._tables._containers import copy_of, count_rows
from sklearn_pear.nn._tasks import Classification

N_BINS = 10


def outputs_of(model: Any, X: Any) -> np.ndarray:
    """Probabilities or predictions, (rows, outputs)."""
    predict = model.predict_proba if is_classifier(model) else model.predict
    return np.asarray(predict(copy_of(X)), dtype=np.float64).reshape(count_rows(X), -1)


def classifier_scores(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    """The first score is the loss by which models are compared."""
    found, labels = outputs_of(model, X), Classification(np.asarray(model.classes_)).encode(y)
    scores = {
        "log loss": metrics.log_loss(labels, found, labels=np.arange(found.shape[1])),
        "accuracy": np.mean(model.predict(copy_of(X)) == y),
    }
    if found.shape[1] == 2 and np.ptp(labels):
        scores["ROC AUC"] = metrics.roc_auc_score(labels, found[:, 1])
    return scores


def regressor_scores(
    found: np.ndarray, y: np.ndarray, loss: str, quantile: Any
) -> dict[str, float]:
    scores = {
        "root mean squared error": metrics.root_mean_squared_error(y, found),
        "mean absolute error": metrics.mean_absolute_error(y, found),
        "R²": metrics.r2_score(y, found),
    }
    if loss == "quantile":
        pinball = metrics.mean_pinball_loss(y, found, alpha=quantile)
        return {"pinball loss": pinball, "share covered": np.mean(y <= found)}
    if loss in ("poisson", "gamma"):
        deviance = metrics.mean_tweedie_deviance(y, found.clip(1e-12), power=1 + (loss == "gamma"))
        return {f"{loss} deviance": deviance, **scores}
    return {"mean absolute error": 0.0} | scores if loss == "absolute_error" else scores


def calibration(said: np.ndarray, seen: np.ndarray) -> dict[str, Any]:
    """Groups of rows with like predictions. `noise` is the error that chance alone would give."""
    groups = np.array_split(
        np.argsort(said, kind="stable"), int(np.clip(len(said) // 20, 1, N_BINS))
    )
    gaps = [(seen - said)[each] for each in groups]
    return {
        "predicted": [said[each].mean() for each in groups],
        "observed": [seen[each].mean() for each in groups],
        "error": np.mean([abs(each.mean()) for each in gaps]),
        "noise": np.mean([np.sqrt(2 / np.pi * np.mean(each**2) / len(each)) for each in gaps]),
    }


def task_section(
    model: Any, X: Any, y: np.ndarray, focus: int, loss: dict[str, Any]
) -> dict[str, Any]:
    """`blind_loss` is that of the best constant prediction."""
    found = outputs_of(model, X)
    if not is_classifier(model):
        said, seen = found[:, focus], y.reshape(len(y), -1)[:, focus].astype(np.float64)
        level = {"quantile": loss["quantile"], "absolute_error": 0.5}.get(loss["loss"])
        constant = np.full(len(y), seen.mean() if level is None else np.quantile(seen, level))
        return {
            "scores": regressor_scores(said, seen, **loss),
            "blind_loss": next(iter(regressor_scores(constant, seen, **loss).values())),
            "calibration": calibration(said, seen) if level is None else None,
        }
    labels = Classification(np.asarray(model.classes_)).encode(y)
    asked = np.full(len(y), focus) if found.shape[1] == 2 else found.argmax(axis=1)
    return {
        "scores": classifier_scores(model, X, y),
        "blind_loss": -np.log(np.bincount(labels)[labels] / len(y)).mean(),
        "calibration": calibration(found[np.arange(len(y)), asked], 1.0 * (labels == asked)),
    }
