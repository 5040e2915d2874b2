"""All of a fit between the recipe and the first step: the network, the teacher and the tensors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_pear import _tuning
from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import resolve_device
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._teaching._lesson import TeacherInputs, TeacherOutputs, teach
from sklearn_pear._teaching._objective import Objective
from sklearn_pear._training._architectures import training_dtype
from sklearn_pear._training._batches import TensorRows, count_batches
from sklearn_pear._training._fitted import ARCHITECTURES, FittedModel, Progress
from sklearn_pear._training._job import Job, Stream
from sklearn_pear._training._recipe import Recipe
from sklearn_pear._training._resolve import resolve_teacher
from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear._training._shape import Shape
from sklearn_pear._training._tensors import Tensors
from sklearn_pear.nn._monotone import signs_by_input

# The curves' knots come from at most this many rows, or cells.
SAMPLE_ROWS = 30_000
SAMPLE_CELLS = 4_000_000


@dataclass(frozen=True)
class TrainingStart:
    """Nothing here depends on lambda, so a search uses it for every candidate."""

    model: FittedModel
    data: EncodedRows  # without the validation rows
    tensors: Tensors
    rows: TensorRows
    lesson: TeacherOutputs
    seed: int  # of the steps
    loss_scale: float = 1.0
    epochs_done: int = 0


def make_start(settings: Settings, recipe: Recipe, job: Job, holds_out: bool) -> TrainingStart:
    teacher = resolve_teacher(settings, job.is_stream)
    shape = _shape(job, is_taught=teacher is not None)
    model = _first_model(settings, recipe, job, shape)
    data, validation = job.split if holds_out else (job.data, job.validation)
    tensors = Tensors(model.inputs, training_dtype(model.module), resolve_device(settings.device))
    rows = tensors.rows(data, validation)
    starts_additive = _starts_additive(recipe, job)
    lesson = _learn_lesson(recipe, teacher, job, data, shape, starts_additive)
    if starts_additive and lesson.additive:
        model = replace(
            model, module=model.architecture.start(model.module, lesson.additive, shape)
        )
    if lesson.answers:
        tensors.add_answers(rows, lesson.answers)
    loss_scale = job.data.mean_loss_weight / model.progress.mean_weight
    return TrainingStart(model, data, tensors, rows, lesson, steps_seed(model), loss_scale)


def steps_seed(model: FittedModel) -> int:
    """Each continuation draws new batches."""
    seed = derive_seed(model.progress.seed, Stream.STEPS)
    return derive_seed(seed, len(model.progress.history))


def _first_model(settings: Settings, recipe: Recipe, job: Job, shape: Shape) -> FittedModel:
    if job.earlier:
        architecture = job.earlier.architecture
        module = job.earlier.copy_module()
        progress = job.earlier.progress
    else:
        architecture = ARCHITECTURES["built-in" if settings.is_built_in else "own"]
        seed = derive_seed(job.seed, Stream.WEIGHTS)
        module = architecture.build(settings.module, recipe.network, shape, job.task, seed)
        progress = Progress(job.seed)
    progress = _count_rows(progress, job)
    kept = settings.to_keep()
    return FittedModel(job.inputs, job.task, architecture, module, kept, recipe, progress)


def _shape(job: Job, is_taught: bool) -> Shape:
    data = job.data
    encoder = job.inputs.encoder
    n_rows = len(data.matrix)
    size = min(SAMPLE_ROWS, max(1000, SAMPLE_CELLS // len(encoder.mean)))
    chosen = sample_rows(n_rows, size, derive_seed(job.seed, Stream.KNOTS), data.weights)
    n_segments = int(np.clip(n_rows // _tuning.ROWS_PER_SEGMENT, *_tuning.N_SEGMENTS))
    if is_taught:  # on the labels alone, so many would be spent on noise
        n_segments = max(n_segments, _tuning.N_RAMPS)
    return Shape(
        n_segments=n_segments,
        sample=encoder.transform(data.matrix[chosen]),
        targets=job.task.soften(data.targets[chosen]),
        n_rows=n_rows,
        statistics=job.inputs.statistics,
        signs=signs_by_input(job.signs, encoder.layout),
    )


def _count_rows(progress: Progress, job: Job) -> Progress:
    n_rows = job.n_earlier_rows + len(job.data.targets)
    weight = job.data.mean_loss_weight
    mean_weight = float(weight + (progress.mean_weight - weight) * job.n_earlier_rows / n_rows)
    return replace(
        progress,
        n_rows=n_rows,
        mean_weight=mean_weight,
        had_weights=progress.had_weights or job.had_weights,
        had_groups=progress.had_groups or job.data.groups is not None,
        had_validation=progress.had_validation or job.validation is not None,
        came_in_steps=job.is_stream or job.earlier is not None,
    )


def _starts_additive(recipe: Recipe, job: Job) -> bool:
    task = job.task
    if job.is_stream and task.picks_one and len(np.unique(job.data.targets)) < task.n_outputs:
        # A class that the first chunk lacks would start too far down to recover.
        return False
    return recipe.network.additive_start and not job.earlier


def _learn_lesson(
    recipe: Recipe, teacher: Any, job: Job, data: EncodedRows, shape: Shape, starts_additive: bool
) -> TeacherOutputs:
    schedule = recipe.schedule
    n_steps = schedule.max_epochs * count_batches(len(data.targets), schedule.batch_size)
    basis = None
    if starts_additive or is_auto(teacher):
        basis = shape.basis(job.inputs, Objective(job.task).n_scores)
    course = TeacherInputs(
        task=job.task,
        signs=job.signs,
        data=data,
        validation=job.validation,
        basis=basis,
        n_inputs=shape.sample.shape[1],
        n_mixed=schedule.mixed_rows * n_steps,
    )
    return teach(course, teacher, derive_seed(job.seed, Stream.TEACHER))
