"""The last step of a fit: predictions get the training rows' total, and keep the target's sign.

Training misses the total by a little, through its noise, the teacher and the consensus term. Both
remedies rise with the score, so they keep every monotonic constraint and the order of the rows.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from scipy.special import log_softmax, softmax

from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import as_table
from sklearn_pear._threads import one_thread
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._job import Job
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._tasks import Regression

FLOOR_SHARE = 0.01  # predictions bend below this share of the target's mean, or of its spread
PROBE_ROWS = 8


@one_thread()
def with_totals_and_signs(model: FittedModel, job: Job) -> FittedModel:
    """A classifier's module is changed in place, so that its net still holds the served one."""
    if model.settings.is_paper:
        return model
    # A stream's earlier rows are gone, and one chunk's total is mostly noise.
    has_all_rows = not job.n_earlier_rows
    task = model.task
    if not isinstance(task, Regression):
        if has_all_rows:
            _match_classes(model, job)
        return model
    y = _given_rows(job).y
    weights = job.data.weights
    means = np.average(y, axis=0, weights=weights)
    link = _with_floor(task.link, y, means, is_new=job.earlier is None)
    if has_all_rows and task.quantile is None:
        link = _match_means(link, _served_scores(model, job), means, weights)
    return replace(model, task=replace(task, link=link))


def _given_rows(job: Job) -> Rows:
    assert job.data.given is not None
    return job.data.given


def _served_scores(model: FittedModel, job: Job) -> np.ndarray:
    matrix = job.data.matrix
    if model.inputs.schema.pools:
        # Training read a rare level without the row's own target, which `predict` cannot do.
        matrix = model.inputs.read_quietly(as_table(_given_rows(job).X))
    return model.matrix_scores(matrix)


def _with_floor(link: Link, y: np.ndarray, means: np.ndarray, is_new: bool) -> Link:
    """Training that goes on can only lose a floor, since it does not know the earlier rows."""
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
        if height > link.floor_width:  # else these rows are nearly all zero, unlike the first fit's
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


def _match_classes(model: FittedModel, job: Job) -> None:
    """Class weights count, since they ask for a model of rows that are weighted so."""
    data = job.data
    weights = np.ones(len(data.targets)) if data.loss_weights is None else data.loss_weights
    weights = weights / weights.sum()
    scores = _served_scores(model, job)
    shares = np.bincount(data.targets, weights, minlength=scores.shape[1])
    # A class without rows would sink without end, so it keeps the share that it has.
    kept = np.where(shares > 0, 0, weights @ softmax(scores, axis=1))
    wanted = kept + shares * (1 - kept.sum())
    _add_to_bias(model, data.matrix[:PROBE_ROWS], _class_offsets(scores, wanted, weights))


def _class_offsets(scores: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The intercepts of the least log loss, in units that make a rare class as easy as any."""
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
def _add_to_bias(model: FittedModel, probes: np.ndarray, offsets: np.ndarray) -> None:
    """The bias is found by trying, since a user's module may keep it anywhere, or have none."""
    expected = model.matrix_scores(probes) + offsets
    for weight in reversed(list(model.module.parameters())):
        if not weight.requires_grad or weight.numel() != len(offsets):
            continue
        before = weight.clone()
        weight += torch.from_numpy(offsets).to(weight.dtype).to(weight.device).view_as(weight)
        tolerance = np.abs(offsets).max() / 100 + 10 * torch.finfo(weight.dtype).eps
        if np.allclose(model.matrix_scores(probes), expected, atol=tolerance):
            return
        weight.copy_(before)
