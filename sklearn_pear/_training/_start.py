"""All of a fit that comes before the first step: the network, the teacher and the rows."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._checks import derive_seed, make_seed
from sklearn_pear._devices import resolve_device
from sklearn_pear._tables._constraints import read_signs
from sklearn_pear._tables._containers import check_dense_size, column_labels, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Role
from sklearn_pear._tables._schema import Schema
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._architectures import ARCHITECTURES, Shape, training_dtype
from sklearn_pear._training._batches import Rows, count_batches
from sklearn_pear._training._data import Data, choose_held_out, encode
from sklearn_pear._training._fitted import FittedModel, Progress
from sklearn_pear._training._lesson import teach
from sklearn_pear._training._recipes import Recipe
from sklearn_pear._training._settings import Settings
from sklearn_pear.nn._tasks import Task

# The curves' knots come from at most this many rows, or cells.
SAMPLE_ROWS, SAMPLE_CELLS = 30_000, 4_000_000
# The independent random streams of a fit.
Stream = IntEnum(
    "Stream", ["BACKGROUND", "KNOTS", "WEIGHTS", "STEPS", "HOLD_OUT", "TEACHER"], start=0
)


@dataclass(frozen=True)
class Job:
    """What an estimator asks for."""

    task: Task
    data: Data
    validation: Data | None = None  # the user's own
    earlier: FittedModel | None = None  # the model to go on from; it is not changed
    partial: bool = False


@dataclass(frozen=True)
class Start:
    """Nothing here depends on lambda, so a search uses it for every candidate."""

    model: FittedModel
    rows: Rows
    seed: int  # of the steps
    loss_scale: float = 1.0
    unexplained: float = 1.0
    epochs_done: int = 0


def make_start(settings: Settings, recipe: Recipe, job: Job, holds_out: bool) -> Start:
    device = resolve_device(settings.device)
    model, data = (
        _go_on(job.earlier, settings, job.data) if job.earlier else _new(settings, recipe, job)
    )
    n_before = job.partial * model.progress.n_rows
    n_rows, weight = n_before + len(data.targets), data.mean_loss_weight
    before = np.nan_to_num(model.progress.mean_weight, nan=weight)  # format 1 did not keep it
    mean_weight = float(weight + (before - weight) * n_before / n_rows)
    model = replace(model, progress=replace(model.progress, n_rows=n_rows, mean_weight=mean_weight))
    own = job.validation and replace(
        job.validation, matrix=dense(model.inputs.read(job.validation.table, "X_val"))
    )
    validation, seed = own, model.progress.seed
    if holds_out and not own:
        held_out = choose_held_out(data, job.task.picks_one, derive_seed(seed, Stream.HOLD_OUT))
        if held_out.any():
            data, validation = (data.part(np.flatnonzero(each)) for each in (~held_out, held_out))
    dtype = training_dtype(model.module)

    def on_device(values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=dtype if values.dtype.kind == "f" else torch.long).to(
            device
        )

    def rows_of(part: Data) -> Rows:
        X = encode(model.inputs, part.matrix, dtype).to(device)
        return Rows(X, on_device(part.targets), part.loss_weights)

    rows = rows_of(data)
    rows.validation = rows_of(validation) if validation else None
    n_mixed = recipe.mixed_rows * recipe.max_epochs * count_batches(len(rows), recipe.batch_size)
    # A class that a stream's first chunk lacks would start too far down to recover.
    lacks_class = (
        job.partial and job.task.picks_one and len(np.unique(data.targets)) < job.task.n_outputs
    )
    starts_linear = recipe.linear_start and not job.earlier and not lacks_class
    teacher_seed = derive_seed(seed, Stream.TEACHER)
    if lesson := teach(model, recipe.teacher, data, own, n_mixed, starts_linear, teacher_seed):
        rows.taught = on_device(lesson.real_targets)
        rows.mixed = (
            encode(model.inputs, lesson.mixed, dtype).to(device),
            on_device(lesson.mixed_targets),
        )
    return Start(
        model, rows, steps_seed(model), weight / mean_weight, lesson.unexplained if lesson else 1.0
    )


def steps_seed(model: FittedModel) -> int:
    """Each continuation draws new batches."""
    return derive_seed(derive_seed(model.progress.seed, Stream.STEPS), len(model.progress.history))


def _go_on(earlier: FittedModel, settings: Settings, data: Data) -> tuple[FittedModel, Data]:
    matrix, inputs = dense(earlier.inputs.read(data.table)), earlier.inputs
    inputs.warn_of_drift(matrix, goes_flat=getattr(earlier.module, "is_curved", False))
    if len(inputs.background) > settings.background_size:
        seed = derive_seed(earlier.progress.seed, Stream.BACKGROUND)
        kept = sample_rows(len(inputs.background), settings.background_size, seed)
        inputs = replace(inputs, background=inputs.background[kept])
    return replace(earlier, inputs=inputs, module=earlier.copy_module()), replace(
        data, matrix=matrix
    )


def _new(settings: Settings, recipe: Recipe, job: Job) -> tuple[FittedModel, Data]:
    data, task, seed = job.data, job.task, make_seed(settings.random_state)
    signs = read_signs(settings.monotonic_cst, column_labels(data.table))
    if signs.any() and task.picks_one and task.n_outputs > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression; got {task.n_outputs} classes."
        )
    schema = Schema.infer(data.table, settings.categorical_features, data.weights, signs != 0)
    if (n_inputs := int(np.maximum(schema.n_levels, 1).sum())) > 2 * len(signs):
        check_dense_size((len(data.targets), n_inputs), "inputs after one-hot encoding")
    matrix, seeds = dense(schema.read(data.table)), [derive_seed(seed, each) for each in Stream]
    inputs = Inputs.fit(
        schema,
        matrix,
        data.weights,
        recipe.scaling,
        settings.background_size,
        seeds[Stream.BACKGROUND],
    )
    layout = inputs.encoder.layout
    size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(layout.column)))
    chosen = sample_rows(len(matrix), size, seeds[Stream.KNOTS], data.weights)
    by_input = signs[layout.column] * (layout.role == Role.VALUE) if signs.any() else None
    shape = Shape(
        inputs.encoder.transform(matrix[chosen]), len(matrix), inputs.statistics, by_input
    )
    architecture = ARCHITECTURES["built-in" if settings.module is None else "own"]
    module = architecture.build(settings.module, recipe, shape, task, seeds[Stream.WEIGHTS])
    model = FittedModel(inputs, task, architecture, module, settings.to_keep(), Progress(seed))
    return model, replace(data, matrix=matrix)
