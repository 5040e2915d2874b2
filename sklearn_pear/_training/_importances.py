"""How much each column matters to a fitted model, without any rows but those that it keeps."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._devices import cpu_by_default
from sklearn_pear._threads import one_thread
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._model import as_staged
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.nn._tasks import Task

N_ROWS = 100
FEWEST_ROWS = 20  # a smaller background gives way to drawn rows
MOST_CLASSES = 10  # with more, only each row's predicted class is explained


@torch.no_grad()
def column_importances(module: Any, task: Task, reference: Reference) -> np.ndarray:
    """Shares of the mean absolute SHAP value over the background's rows. All 0 for a constant."""
    with cpu_by_default(), one_thread():
        generator = torch.Generator().manual_seed(0)
        rows = reference.background_rows[:N_ROWS]
        if len(rows) < FEWEST_ROWS:
            cells = Cells(reference, zero_tied_minimum=False)
            rows = cells.values(*cells.draw(N_ROWS, generator)).cpu().numpy()
        reference = replace(reference, background_rows=rows)
        X = reference.background
        sizes = []
        for target in _targets(module, task, X):
            function = task.function(as_staged(module), target, "probability")
            values = Shap().attribute(function, X, reference, generator)
            sizes.append(values.abs().mean(dim=0).cpu().double().numpy())
    if not task.is_classifier:
        sizes = [_shares(each) for each in sizes]  # each output has units of its own
    return _shares(np.sum(sizes, axis=0))


def _targets(module: Any, task: Task, X: Tensor) -> list[Tensor]:
    if task.is_classifier and task.n_outputs > MOST_CLASSES:
        return [module(X).argmax(dim=1)]
    is_binary = task.is_classifier and task.n_outputs == 2
    outputs = [1] if is_binary else range(task.n_outputs)
    return [torch.full((len(X),), output, device=X.device) for output in outputs]


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / (sizes.sum() or 1)
