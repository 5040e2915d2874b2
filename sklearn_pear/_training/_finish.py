"""The last step of a fit: matching totals, the synthetic background, and the importances.

After training, the predictions add up to slightly more or less than the target does. A shift or a
factor corrects that, and a target that is never negative gets a floor. Both are increasing
functions of the score, so they keep every monotonic constraint and the order of the rows.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.optimize import brentq, minimize
from scipy.special import log_softmax, softmax
from torch import nn

from sklearn_pear._tables._background import Population, is_first_population, make_background
from sklearn_pear._tables._containers import as_table
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._threads import one_thread
from sklearn_pear._training._data import BACKGROUND_ROWS, Stream, TrainingData
from sklearn_pear._training._fitted import FittedModel, importances_on, network_scores
from sklearn_pear._training._importances import draw_rows, saved_rows
from sklearn_pear._training._net import ConsensusNet, make_criterion
from sklearn_pear._training._random import PrivateRandomness
from sklearn_pear._training._schedule import Recipe
from sklearn_pear._training._stages import show_stage
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Regression, Task

FLOOR_SHARE = 0.01  # the floor starts to act at this share of the target's mean or spread
PROBE_ROWS = 8  # on which a changed bias is checked
# SHAP's base value may miss the mean prediction by this share of the mean absolute deviation. A
# hundred rows cannot hold a driver that one row in 300 has, so then the background is made larger.
BASE_TOLERANCE = 0.1
BACKGROUND_GROWTH = (1, 3, 10)  # the factors that are tried in turn; SHAP slows down as much


@one_thread()
def finish(net: ConsensusNet, data: TrainingData, recipe: Recipe) -> FittedModel:
    module = net.module_
    seed = data.seed(Stream.BACKGROUND)
    randomness = nullcontext() if isinstance(module, Network) else PrivateRandomness(seed)
    with show_stage("totals, background and importances", data.settings.verbose), randomness:
        scores = _served_scores(module, data)
        task = match_totals(module, data, scores)
        predictions = task.serve(scores)
        inputs = _with_background(module, task, data, predictions, seed)
        importances = importances_on(module, task, inputs, *_typical_rows(data, predictions))
    model = FittedModel(
        inputs=inputs,
        task=task,
        module=module,
        outcome=data.outcome,
        settings=data.settings.to_keep(),
        recipe=recipe,
        progress=net.progress_after(data.progress),
        importances=importances,
    )
    # The criterion of the fit holds real rows as its background.
    net.criterion = net.criterion_ = make_criterion(model, recipe, net.criterion_._seed)
    return model


def match_totals(module: nn.Module, data: TrainingData, scores: np.ndarray) -> Task:
    """A regression gets a new link. A classifier's bias, and the rows' scores, change in place."""
    task = data.task
    if data.settings.is_paper:
        return task
    # A stream's earlier rows are gone, and one chunk's total is mostly noise.
    has_all_rows = not data.has_earlier_chunks
    if not isinstance(task, Regression):
        if has_all_rows:
            scores += _match_classes(module, data, scores)
        return task
    rows = data.all_rows
    assert rows.given is not None
    means = np.average(rows.given.y, axis=0, weights=rows.weights)
    link = _with_floor(task.link, rows.given.y, means, is_new=data.earlier is None)
    if has_all_rows and task.quantile is None:
        link = _match_means(link, scores, means, rows.weights)
    return replace(task, link=link)


def _with_background(
    module: nn.Module, task: Task, data: TrainingData, predictions: np.ndarray, seed: int
) -> Inputs:
    """A warm start on other rows than the first fit's keeps the background that it has."""
    inputs = data.inputs
    rows = data.all_rows
    size = data.settings.background_size
    population = Population(rows.matrix, task.soften(rows.targets), rows.weights, rows.groups)
    if data.earlier and (data.is_stream or not is_first_population(inputs, population)):
        earlier_size = data.earlier.settings.background_size
        n_kept = len(inputs.background) if size == earlier_size else size
        kept = sample_rows(len(inputs.background), n_kept, seed)
        return replace(inputs, background=inputs.background[kept])

    def predict(matrix: np.ndarray) -> np.ndarray:
        return task.serve(network_scores(module, inputs.encoder, matrix))

    mean = np.average(predictions, axis=0, weights=rows.weights)
    spread = np.average(abs(predictions - mean), axis=0, weights=rows.weights)
    for factor in BACKGROUND_GROWTH:
        background = make_background(inputs, population, factor * size, seed, predict)
        if size != BACKGROUND_ROWS or len(background) < factor * size:
            break  # the user chose another size, or the table has no more rows
        base_value = predict(inputs.encoder.restore(background)).mean(axis=0)
        if abs(base_value - mean).sum() <= BASE_TOLERANCE * spread.sum() + 1e-12 * abs(mean).sum():
            break
    return replace(inputs, background=background, background_is_real=False)


def _typical_rows(data: TrainingData, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows that stand for the training data. The background stands for earlier chunks."""
    rows = data.all_rows
    encoded, weights = draw_rows(data.inputs, rows.matrix, predictions, rows.weights)
    if not data.has_earlier_chunks:
        return encoded, weights
    earlier, _ = saved_rows(data.inputs)
    n_earlier = data.progress.n_rows - len(rows.matrix)
    weights = weights * len(rows.matrix) / weights.sum()
    earlier_weights = np.full(len(earlier), n_earlier / len(earlier))
    return np.vstack([encoded, earlier]), np.concatenate([weights, earlier_weights])


def _served_scores(module: nn.Module, data: TrainingData) -> np.ndarray:
    rows = data.all_rows
    matrix = rows.matrix
    schema = data.inputs.schema
    if schema.pools or schema.hidden or schema.rarely_missing:
        # Training gave rare levels other codes than `predict` does.
        assert rows.given is not None
        matrix = data.inputs.read_quietly(as_table(rows.given.X))
    # A table of categories may have a million rows, and only a thousand different ones.
    hashes = pd.util.hash_pandas_object(pd.DataFrame(matrix, copy=False), index=False)
    is_first = ~hashes.duplicated().to_numpy()
    distinct = matrix if is_first.all() else matrix[is_first]
    return network_scores(module, data.inputs.encoder, distinct)[pd.factorize(hashes)[0]]


def _with_floor(link: Link, y: np.ndarray, means: np.ndarray, is_new: bool) -> Link:
    """A warm start can remove a floor but not add one, since earlier targets may be negative."""
    is_floored = (y >= 0).all(axis=0) & (link.scale > 0) & (not link.growth)
    if not is_new:
        is_floored &= np.isfinite(link.floor)
    if not is_floored.any():
        return replace(link, floor=np.full(len(means), -np.inf), floor_width=0.0)
    scale = np.where(is_floored, link.scale, 1)
    width = link.floor_width
    if is_new:
        width = FLOOR_SHARE * float((means / scale)[is_floored].min(initial=1))
    floor = np.where(is_floored, -link.shift / scale, -np.inf)
    return replace(link, floor=floor, floor_width=width)


def _match_means(
    link: Link, scores: np.ndarray, means: np.ndarray, weights: np.ndarray | None
) -> Link:
    bent = np.average(link.unfloored(scores), axis=0, weights=weights)
    if link.growth:
        return replace(link, scale=np.where(means > 0, means / bent, link.scale))
    shift = means - bent * link.scale
    floor = link.floor.copy()
    for output in np.flatnonzero(np.isfinite(floor)):
        scale = link.scale[output]
        height = means[output] / scale
        if height > link.floor_width:  # false only for a warm start on nearly all zeros
            floor[output] = _floor_below(scores[:, output], height, link.floor_width, weights)
        shift[output] = -floor[output] * scale
    return replace(link, shift=shift, floor=floor)


def _floor_below(
    scores: np.ndarray, height: float, width: float, weights: np.ndarray | None
) -> float:
    """The floor that the floored scores exceed by `height` on average."""

    def excess(floor: float) -> float:
        floored = Link(floor=floor, floor_width=width).bend(scores)
        return np.average(floored, weights=weights) - floor - height

    return brentq(excess, scores.min() - 2 * height, scores.max())


def _match_classes(module: nn.Module, data: TrainingData, scores: np.ndarray) -> np.ndarray:
    """Gives what it added to the scores. Class weights count, as if the rows were weighted so."""
    rows = data.all_rows
    weights = np.ones(len(rows.targets)) if rows.loss_weights is None else rows.loss_weights
    weights = weights / weights.sum()
    shares = np.bincount(rows.targets, weights, minlength=scores.shape[1])
    # The best offset for a class without rows is minus infinity, so it keeps its predicted share.
    kept = np.where(shares > 0, 0, weights @ softmax(scores, axis=1))
    wanted = kept + shares * (1 - kept.sum())
    return _add_to_bias(module, data, _class_offsets(scores, wanted, weights))


def _class_offsets(scores: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The offsets of the scores under which the mean probabilities are the `wanted` ones.

    They minimise the log loss. Dividing by the root of each share conditions that problem well.
    """
    units = np.sqrt(wanted.clip(min=1e-12))

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(scores + steps / units, axis=1)
        loss = -weights @ log_probabilities @ wanted
        return loss, (weights @ np.exp(log_probabilities) - wanted) / units

    options = {"gtol": 1e-7, "ftol": 0, "maxiter": 100}
    start = np.zeros(len(wanted))
    return (
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x / units
    )


@torch.no_grad()
def _add_to_bias(module: nn.Module, data: TrainingData, offsets: np.ndarray) -> np.ndarray:
    """The bias is found by trying, since a user's module may keep it anywhere, or have none."""
    probe = partial(network_scores, module, data.inputs.encoder, data.all_rows.matrix[:PROBE_ROWS])
    expected = probe() + offsets
    for weight in reversed(list(module.parameters())):
        if not weight.requires_grad or weight.numel() != len(offsets):
            continue
        before = weight.clone()
        weight.add_(torch.from_numpy(offsets).to(weight.dtype).to(weight.device).view_as(weight))
        tolerance = np.abs(offsets).max() / 100 + 10 * torch.finfo(weight.dtype).eps
        if np.allclose(probe(), expected, atol=tolerance):
            return offsets
        weight.copy_(before)
    return np.zeros_like(offsets)
