"""The first part of a fit, which needs no recipe: the table is read, and rows are held out."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_pear import _tuning
from sklearn_pear._checks import derive_seed, make_seed
from sklearn_pear._rows import EncodedRows
from sklearn_pear._rows._dealing import hold_out_groups
from sklearn_pear._tables._constraints import read_signs
from sklearn_pear._tables._containers import column_labels, dense
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._learning import learn_table, read_again
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._job import Job, Stream
from sklearn_pear._training._resolve import resolve_scaling
from sklearn_pear._training._settings import Settings

# A row that carries this share of all the weight is too precious to hold out.
PRECIOUS_SHARE = 0.05


@dataclass(frozen=True)
class Reading:
    job: Job  # whose rows now have their matrices
    inputs: Inputs
    signs: np.ndarray  # the monotonic constraint of each column
    seed: int

    @classmethod
    def of(cls, settings: Settings, job: Job) -> "Reading":
        reading = _go_on(job.earlier, settings, job) if job.earlier else _new(settings, job)
        if job.validation is None:
            return reading
        matrix = dense(reading.inputs.read(job.validation.table, "X_val"))
        validation = replace(job.validation, matrix=matrix)
        return replace(reading, job=replace(reading.job, validation=validation))

    @cached_property
    def split(self) -> tuple[EncodedRows, EncodedRows | None]:
        """Training and validation rows, for a fit that wants both. There may be too few."""
        data = self.job.data
        if self.job.validation:
            return data, self.job.validation
        seed = derive_seed(self.seed, Stream.HOLD_OUT)
        held_out = _choose_held_out(data, self.job.task.picks_one, seed)
        if not held_out.any():
            return data, None
        return data.part(np.flatnonzero(~held_out)), data.part(np.flatnonzero(held_out))


def _new(settings: Settings, job: Job) -> Reading:
    data = job.data
    task = job.task
    seed = make_seed(settings.random_state)
    signs = read_signs(settings.monotonic_cst, column_labels(data.table))
    if signs.any() and task.picks_one and task.n_outputs > 2:
        raise ValueError(
            f"monotonic_cst needs two classes or a regression; got {task.n_outputs} classes."
        )
    schema, matrix = learn_table(
        data.table,
        settings.categorical_features,
        data.weights,
        signs != 0,
        task.soften(data.targets),
        data.groups,
        derive_seed(seed, Stream.LEVELS),
    )
    inputs = Inputs.fit(
        schema,
        matrix,
        data.weights,
        resolve_scaling(settings),
        settings.background_size,
        derive_seed(seed, Stream.BACKGROUND),
    )
    return Reading(replace(job, data=replace(data, matrix=matrix)), inputs, signs, seed)


def _go_on(earlier: FittedModel, settings: Settings, job: Job) -> Reading:
    inputs = earlier.inputs
    seed = earlier.progress.seed
    data = job.data
    matrix = read_again(
        inputs,
        data.table,
        data.weights,
        job.task.soften(data.targets),
        data.groups,
        derive_seed(seed, Stream.LEVELS),
    )
    inputs.warn_of_drift(matrix, goes_flat=getattr(earlier.module, "is_curved", False))
    n_kept = len(inputs.background)
    if n_kept > settings.background_size:
        kept = sample_rows(n_kept, settings.background_size, derive_seed(seed, Stream.BACKGROUND))
        inputs = replace(inputs, background=inputs.background[kept])
    data = replace(data, matrix=matrix)
    return Reading(replace(job, data=data), inputs, earlier.signs, seed)


def _choose_held_out(data: EncodedRows, stratified: bool, seed: int) -> np.ndarray:
    """Each class gives its share, rounded down, so a rare class keeps all of its rows."""
    n_rows = len(data.targets)
    weights = data.loss_weights
    rng = np.random.default_rng(seed)
    share = min(_tuning.VALIDATION_SHARE, _tuning.MAX_VALIDATION_ROWS / n_rows)
    strata = data.targets if stratified else np.zeros(n_rows, dtype=int)
    if data.groups is not None:
        return hold_out_groups(strata, data.groups, weights, share, rng)
    order = rng.permutation(n_rows)
    if weights is not None:
        is_usable = (weights > 0) & (weights < PRECIOUS_SHARE * weights.sum())
        order = order[is_usable[order]]
    held_out = np.zeros(n_rows, dtype=bool)
    for stratum, count in enumerate(np.bincount(strata[order])):
        members = order[strata[order] == stratum]
        held_out[members[: int(share * count)]] = True
    return held_out
