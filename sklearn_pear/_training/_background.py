"""When a fit makes its background: once for the consensus term, and again for the trained model."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from sklearn_pear._checks import derive_seed
from sklearn_pear._tables._background import is_first_population, make_background
from sklearn_pear._tables._copula import Population
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._job import Job, Stream
from sklearn_pear._training._random import PrivateRandomness


def with_first_background(job: Job, size: int) -> Job:
    """Training that goes on keeps the one that it has, or as much of it as is still wanted."""
    seed = derive_seed(job.seed, Stream.BACKGROUND)
    rows = job.inputs.background
    if not job.earlier:
        rows = make_background(job.inputs, _population(job), size, seed)
    elif len(rows) > size:
        rows = rows[sample_rows(len(rows), size, seed)]
    return replace(job, inputs=replace(job.inputs, background=rows))


def with_best_background(model: FittedModel, job: Job) -> FittedModel:
    """One whose predictions are like the training rows', unless those are not the first fit's."""
    population = _population(job)
    if job.earlier and (job.is_stream or not is_first_population(model.inputs, population)):
        return model

    def predict(matrix: np.ndarray) -> np.ndarray:
        return model.task.serve(model.matrix_scores(matrix))

    seed = derive_seed(job.seed, Stream.BACKGROUND)
    size = model.settings.background_size
    with PrivateRandomness(seed) if model.architecture.may_be_random else nullcontext():
        rows = make_background(model.inputs, population, size, seed, predict)
    return replace(model, inputs=replace(model.inputs, background=rows, background_is_real=False))


def _population(job: Job) -> Population:
    data = job.data
    return Population(data.matrix, job.task.soften(data.targets), data.weights, data.groups)
