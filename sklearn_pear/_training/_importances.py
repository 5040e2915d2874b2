"""`feature_importances_`: each column's share of the mean absolute SHAP value.

SHAP values are estimated by expected gradients, whose cost does not grow with the number of
columns. The mean over the rows is estimated by importance sampling: a row with an extreme
prediction or a rare value is more likely to be drawn, and counts for that much less.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._expected_gradients import expected_gradients
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import StagedModel, as_staged
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.nn._tasks import Task

N_ROWS = 256  # a share is then good to about 0.01
N_GRADIENTS = 2048  # for all rows and outputs together
MIN_PATHS = 4  # gradients for one row and output; with fewer, noise passes for importance
MOST_CLASSES = 10  # with more, only each row's predicted class is explained
FEWEST_SAVED_ROWS = 20  # a smaller background gives way to rows drawn from the quartiles
# Gradients that miss this share of the output's changes are blind to part of a user's module.
MOST_MISSED = 0.25
PERMUTED_ROWS = 8  # the background for such a module, each row of which costs two passes a column


def draw_rows(
    inputs: Inputs, matrix: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """A few encoded rows, and the weights with which they stand for all rows of `matrix`."""
    if weights is None:
        weights = np.ones(len(matrix))
    if len(matrix) <= N_ROWS:
        return inputs.encoder.transform(matrix), weights
    distances = np.abs(predictions - np.average(predictions, axis=0, weights=weights))
    extremeness = _shares(distances).sum(axis=1)
    # A squared z-score gives each input the same total, however few rows it is on in.
    rarity = np.zeros(len(matrix))
    statistics = inputs.statistics
    columns = inputs.encoder.inputs(matrix)
    for column, mean, std in zip(columns, statistics["mean"], statistics["std"], strict=True):
        rarity += np.nan_to_num((column - mean) / (std or np.inf)) ** 2
    chances = _shares(weights) + _shares(weights * extremeness) + _shares(weights * rarity)
    rows, counts = np.unique(sample_rows(len(matrix), N_ROWS, 0, chances), return_counts=True)
    return inputs.encoder.transform(matrix[rows]), counts * weights[rows] / chances[rows]


def saved_rows(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Like `draw_rows`, for a model whose training rows are not at hand."""
    rows = inputs.background[:N_ROWS]
    if len(rows) < FEWEST_SAVED_ROWS:
        cells = Cells(Reference.of(inputs), zero_tied_minimum=False)
        rows = cells.values(*cells.draw(N_ROWS, torch.Generator().manual_seed(0))).numpy()
    return rows, np.ones(len(rows))


@torch.no_grad()
def column_importances(
    module: torch.nn.Module, task: Task, reference: Reference, weights: np.ndarray
) -> np.ndarray:
    """The reference's background rows are explained against each other. All 0 for a constant."""
    model = as_staged(module)
    X = reference.background
    weights = _shares(weights)
    targets = _targets(model, task, X)
    n_paths = max(MIN_PATHS, N_GRADIENTS // (N_ROWS * len(targets)))
    sizes = []
    for target in targets:
        function = task.function(model, target, "probability").for_differences(X)
        values = _shap_values(function, reference, reference.tensor(weights), n_paths)
        sizes.append(weights @ values.abs().cpu().double().numpy())
    if not task.is_classifier:
        sizes = [_shares(each) for each in sizes]  # each output has units of its own
    return _shares(np.sum(sizes, axis=0))


def _targets(model: StagedModel, task: Task, X: Tensor) -> list[Tensor]:
    """For each pass over the rows of X, the class or output that it explains in each."""
    if task.is_classifier and task.n_outputs > MOST_CLASSES:
        return [model(X).argmax(dim=1)]
    is_binary = task.is_classifier and task.n_outputs == 2
    outputs = [1] if is_binary else range(task.n_outputs)
    return [torch.full((len(X),), output, device=X.device) for output in outputs]


def _shap_values(
    function: ExplainedFunction, reference: Reference, weights: Tensor, n_paths: int
) -> Tensor:
    """(rows, columns). A user's module may round its inputs, or have no gradient in them."""
    X = reference.background
    generator = torch.Generator().manual_seed(0)
    if isinstance(function.model, torch.nn.Module):  # the built-in network
        return _by_gradients(function, reference, weights, n_paths, generator)
    with suppress(RuntimeError):
        values = _by_gradients(function, reference, weights, n_paths, generator)
        changes = function(X) - function(X[None]) @ weights
        if weights @ (values.sum(dim=1) - changes).abs() <= MOST_MISSED * weights @ changes.abs():
            return values
    chosen = sample_rows(len(X), PERMUTED_ROWS, 0, weights.cpu().double().numpy())
    few = replace(reference, background_rows=reference.background_rows[chosen])
    values = Shap(method="permutation", n_samples=1).attribute(function, X, few, generator)
    # Against all of the rows, each column's values would have a mean of zero.
    return values - weights @ values


def _by_gradients(
    function: ExplainedFunction,
    reference: Reference,
    weights: Tensor,
    n_paths: int,
    generator: torch.Generator,
) -> Tensor:
    """The score's values, times the link's secant slope to each background row (as in DeepLIFT)."""
    model = function.model
    units = model.embed(reference.background)
    before_link = function.before_link()
    scores = model.head(units)
    rises = function.select(scores[:, None]) - function.select(scores[None])
    runs = before_link.select(scores[:, None]) - before_link.select(scores[None])
    # Between equal scores there is no secant, and the row's mean slope is taken instead.
    is_apart = runs.abs() > torch.finfo(runs.dtype).eps ** 0.5
    secants = (rises / runs).where(is_apart, 0)
    typical = (secants @ weights / (is_apart.to(weights) @ weights)).nan_to_num()
    slopes = weights * secants.where(is_apart, typical[:, None])
    mean_slopes = slopes.sum(dim=1, keepdim=True)
    chances = (slopes / mean_slopes).nan_to_num()
    uniform = torch.rand((2, len(units), n_paths), generator=generator).to(units)
    by_unit = expected_gradients(before_link, units, units, chances, uniform)
    return reference.sum_by_feature(model.to_inputs(by_unit)) * mean_slopes


def _shares(sizes: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    totals = sizes.sum(axis=0)
    return sizes / np.where(totals > 0, totals, 1)
