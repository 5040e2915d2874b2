"""What a `class_weight` gives each class."""

from typing import Any

import numpy as np

from sklearn_pear._checks import check_number


def weights_by_class(
    class_weight: Any, classes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """The weight of each class. `labels` are positions in `classes`."""
    # Any string means "balanced", since random forests also accept "balanced_subsample".
    if isinstance(class_weight, str):
        totals = np.bincount(labels, weights, minlength=len(classes))
        return 1 / np.where(totals > 0, totals, np.inf)
    given = class_weight or {}
    return np.array([given.get(label, 1) for label in classes.tolist()], dtype=np.float64)


def check_class_weight(class_weight: Any, classes: np.ndarray) -> None:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict; got {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class; a key is only a mistake if a class also goes without one.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight has {unknown}, but the classes are {labels}.")
    for label, weight in class_weight.items():
        check_number(f"class_weight[{label!r}]", weight)
