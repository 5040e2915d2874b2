"""One run of training, from the user's rows to a fitted model."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from skorch.callbacks import LRScheduler
from torch import Tensor

from sklearn_pear._checks import derive_seed, make_seed
from sklearn_pear._tables._containers import dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._architectures import ARCHITECTURES, training_dtype
from sklearn_pear._training._batches import Rows
from sklearn_pear._training._callbacks import DivergenceCheck, KeepBest, ProgressBar, WeightAverage
from sklearn_pear._training._devices import resolve_device
from sklearn_pear._training._fitted import FittedModel, Progress
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._recipes import (
    MAX_VALIDATION_ROWS,
    PATIENCE,
    VALIDATION_SHARE,
    Recipe,
    resolve_recipe,
)
from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear._training._torch_imports import load_torch_compiler
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._loss import MIN_COLUMNS, warn_too_few_columns
from sklearn_pear.nn._tasks import Task

# The curves' knots come from at most this many rows, or cells.
SAMPLE_ROWS, SAMPLE_CELLS = 30_000, 4_000_000

# The independent random streams of a fit.
Stream = IntEnum("Stream", ["BACKGROUND", "KNOTS", "WEIGHTS", "STEPS", "HOLD_OUT"], start=0)


@dataclass(frozen=True)
class Data:
    table: Any
    task: Task
    targets: np.ndarray  # encoded by the task
    weights: np.ndarray | None
    loss_weights: np.ndarray | None  # the same, times the class weights


def train(
    settings: Settings, data: Data, earlier: FittedModel | None, partial: bool
) -> tuple[FittedModel, ConsensusNet]:
    """`earlier` is the model to go on from. It is not changed."""
    load_torch_compiler()
    device, n_rows = resolve_device(settings.device), len(data.targets)
    recipe = resolve_recipe(settings, n_rows)
    if earlier is None:
        model, matrix = _new_model(settings, recipe, data)
    else:
        matrix = dense(earlier.inputs.read(data.table))
        earlier.inputs.warn_if_constants_vary(matrix)
        model = replace(earlier, module=earlier.copy_module())
    n_varying = len(Reference.of(model.inputs).varying)
    if settings.consensus_lambda > 0 and n_varying < MIN_COLUMNS:
        warn_too_few_columns(n_varying)
        settings = replace(settings, consensus_lambda=0)
    progress = replace(model.progress, n_rows=n_rows + partial * model.progress.n_rows)
    model = replace(model, settings=settings.to_keep(), progress=progress)
    if partial:
        recipe = recipe.for_one_pass(resolve_recipe(settings, progress.n_rows))

    own, order, n_held_out = list(settings.callbacks or ()), np.arange(n_rows), 0
    if recipe.early_stopping or _needs_validation(own):
        labels = data.targets if data.task.picks_one else None
        order, n_held_out = validation_last(n_rows, labels, _seed(model, Stream.HOLD_OUT))
        if not n_held_out and (own or not is_auto(settings.early_stopping)):
            raise ValueError(
                f"Got {n_rows} rows, too few to hold out a tenth for validation. Set "
                "early_stopping=False, and let callbacks monitor the training rows."
            )
    has_scheduler = any(isinstance(callback, LRScheduler) for callback in _unnamed(own))
    recipe = replace(
        recipe,
        early_stopping=bool(recipe.early_stopping and n_held_out),
        final_rate=None if has_scheduler else recipe.final_rate,
        ramp=recipe.ramp if settings.consensus_lambda else 0.0,
    )
    plan = make_plan(model, recipe, n_rows - n_held_out)
    net = make_net(model, plan, device, _callbacks(plan, own, bool(settings.verbose)))
    net.partial_fit(_rows(model, data, matrix, order, n_held_out, device))
    return replace(model, progress=net.progress_after(progress)), net


def make_plan(model: FittedModel, recipe: Recipe, n_training_rows: int) -> TrainingPlan:
    # Each continuation draws new batches.
    seed = derive_seed(_seed(model, Stream.STEPS), len(model.progress.history))
    return TrainingPlan(recipe, n_training_rows, seed)


def _seed(model: FittedModel, stream: Stream) -> int:
    return derive_seed(model.progress.seed, stream)


def _new_model(settings: Settings, recipe: Recipe, data: Data) -> tuple[FittedModel, np.ndarray]:
    seed, schema = (
        make_seed(settings.random_state),
        Schema.infer(data.table, settings.categorical_features),
    )
    matrix, seeds = dense(schema.read(data.table)), [derive_seed(seed, each) for each in Stream]
    inputs = Inputs.fit(
        schema,
        matrix,
        data.weights,
        recipe.scaling,
        settings.background_size,
        seeds[Stream.BACKGROUND],
    )
    size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(inputs.encoder.mean)))
    chosen = sample_rows(len(matrix), size, seeds[Stream.KNOTS], data.weights)
    sample = inputs.encoder.transform(matrix[chosen])
    architecture = ARCHITECTURES["built-in" if settings.module is None else "own"]
    module = architecture.build(
        settings.module, recipe, sample, len(matrix), data.task, seeds[Stream.WEIGHTS]
    )
    if recipe.linear_start and module.linear_path is not None and len(matrix) >= 3:
        _start_linear(module, inputs.encoder.transform(matrix), data)
    return FittedModel(inputs, data.task, architecture, module, settings, Progress(seed)), matrix


@torch.no_grad()
def _start_linear(network: Any, X: np.ndarray, data: Data) -> None:
    """With few rows, so few steps and strong decay, the linear path could not get there itself."""
    X, targets, weights = (
        network.embed(torch.from_numpy(X)).numpy(),
        data.targets,
        data.loss_weights,
    )
    if weights is not None:
        kept = weights > 0
        X, targets, weights = X[kept], targets[kept], weights[kept] / weights[kept].mean()
    if start := data.task.linear_start(X, targets, weights):
        network.start_linear(*start)


def _rows(
    model: FittedModel,
    data: Data,
    matrix: np.ndarray,
    order: np.ndarray,
    n_held_out: int,
    device: torch.device,
) -> Rows:
    dtype = training_dtype(model.module)

    def on_device(values: np.ndarray) -> Tensor:
        wanted = dtype if values.dtype.kind == "f" else torch.long
        return torch.from_numpy(values[order]).to(device, wanted)

    X = _encode(model.inputs, matrix, order, dtype).to(device)
    weights = None if data.loss_weights is None else on_device(data.loss_weights)
    return Rows(X, on_device(data.targets), weights, n_held_out)


def _encode(inputs: Inputs, matrix: np.ndarray, order: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Encode the rows in `order`, a chunk at a time, so that only the result is held."""
    encoded = torch.empty(len(order), len(inputs.encoder.mean), dtype=dtype)
    for rows in inputs.encoder.chunks(len(order)):
        encoded[rows] = torch.from_numpy(inputs.encoder.transform(matrix[order[rows]]))
        if not encoded[rows].isfinite().all():
            row, position = (~encoded[rows].isfinite()).nonzero()[0].tolist()
            j = inputs.encoder.layout.column[position]
            value = matrix[order[rows][row], j]
            raise ValueError(
                f"Column {inputs.schema.labels[j]!r} has the value {value}, "
                f"which is too large for {dtype}. Use scaling='auto', or rescale the column."
            )
    return encoded


def _callbacks(plan: TrainingPlan, own: list[Any], verbose: bool) -> list[Any]:
    callbacks = [DivergenceCheck(), *own]
    if verbose:
        callbacks.append(ProgressBar())
    if plan.recipe.early_stopping:
        callbacks.append(KeepBest(PATIENCE, plan.grace_epochs))
    if plan.averaged_steps:
        callbacks.append(WeightAverage(plan.averaged_steps))
    return callbacks


def _needs_validation(callbacks: list[Any]) -> bool:
    """Whether one of the user's callbacks reads validation rows."""
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or getattr(callback, "on_train", True) is False
        for callback in _unnamed(callbacks)
    )


def validation_last(n_rows: int, labels: np.ndarray | None, seed: int) -> tuple[np.ndarray, int]:
    """An order of the rows that ends with the validation rows, and their number.

    Each class gives its share, rounded down, so a rare class keeps all of its rows for training.
    """
    order = np.random.default_rng(seed).permutation(n_rows)
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / n_rows)
    if labels is None:
        return order, int(share * n_rows)
    shuffled, held_out = labels[order], np.zeros(n_rows, dtype=bool)
    for label, count in enumerate(np.bincount(labels)):
        held_out[np.flatnonzero(shuffled == label)[: int(share * count)]] = True
    return np.concatenate([order[~held_out], order[held_out]]), int(held_out.sum())


def _unnamed(callbacks: list[Any]) -> list[Any]:
    return [entry[1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
