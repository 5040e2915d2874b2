"""Which of the two ways a fit trains, and what each "auto" stands for in its consensus term.

By default the first phase fits the task, and the second trains factors on its main effects. Where
that is not possible or not wanted, the whole network trains on the consensus loss, as in the paper.
The numbers were chosen on validation rows, split from the training rows of everyday tables.
"""

import math
from dataclasses import replace

import numpy as np

from sklearn_pear._checks import is_auto
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._first_phase import (
    BETA2,
    first_phase,
    paper_schedule,
    starts_as_teacher,
)
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._settings import FIRST_PAIR, SECOND_PAIR
from sklearn_pear._training._teacher import Teacher
from sklearn_pear.explainers._registry import Explainers, resolve_explainers
from sklearn_pear.explainers._responses import has_response
from sklearn_pear.nn._consensus import RANK_FLOOR, ExplainerGroup, LossOptions

# By focus, the weights of: Grad and IntGrad, the order of LIME and SHAP, and their leading reasons.
Weights = dict[str, tuple[float, float, float]]

RANK_KNEE = 0.01  # the root keeps the term pulling when the ranks nearly agree
# Past these, LIME's samples tell too little of each column, so "auto" trains the gradients alone.
MOST_COLUMNS_FOR_BOTH_PAIRS = 300
MOST_INPUTS_FOR_BOTH_PAIRS = 3000

# The second phase.
CORRECTION_WEIGHTS = {"auto": (0.08, 0.45, 0.5), "all": (0.12, 0.7, 0.0), "top": (0.05, 0.1, 2.2)}
CORRECTION_EPOCHS = 8  # passes over its few fixed batches
CORRECTION_RATE = 0.075  # a higher one gains no agreement, and makes seeds differ more
CORRECTION_ROWS = 512  # of a batch
GRADIENT_ROWS = 64  # of those; the gradients' share of the term is small

# The whole network. Its term is in proportion to the held-out loss, so that agreement costs the
# same share of that on every table.
NETWORK_WEIGHTS = {"auto": (0.33, 0.54, 0.13), "all": (0.38, 0.62, 0.0), "top": (0.22, 0.1, 0.68)}
STRENGTH = 2.4
TYPICAL_LOSS = 0.3  # where no teacher has measured it
LEAST_STEPS = 200  # a network that starts as its teacher needs few for the task, but the term does
# The rows that the default LIME and SHAP explain in a step, times the columns. Their time grows
# with the square of the columns, so a wide table gets fewer rows.
EXPLAINED_CELLS = 800
EXPLAINED_ROWS = (4, 32)
LOWEST_RANK_FLOOR = 1e-4
# The share of the steps over which lambda rises. From random weights, as in a user's module, a high
# lambda would collapse the fit if it came at once.
LAMBDA_RAMP = 0.05
OWN_MODULE_LAMBDA_RAMP = 1 / 3


def resolve_recipe(data: TrainingData, teacher: Teacher) -> Recipe:
    settings = data.settings
    if settings.is_paper:
        return Recipe(_paper_loss(data), paper_schedule(data))
    rescales = _can_rescale(data)
    loss = _correction_loss(data) if rescales else _network_loss(data, teacher)
    first = first_phase(data, teacher)
    if settings.consensus_lambda and not rescales:
        return Recipe(loss, _with_consensus(data, first))
    if starts_as_teacher(data, teacher):
        first = replace(first, max_epochs=1, is_idle=True)
    return Recipe(loss, first, _second_phase() if settings.consensus_lambda else None)


def _can_rescale(data: TrainingData) -> bool:
    settings = data.settings
    if data.is_stream or not (settings.has_curves and settings.keeps_effects and settings.learns):
        return False
    return all(map(has_response, resolve_explainers(settings.own_explainers).values()))


def _correction_loss(data: TrainingData) -> LossOptions:
    *others, last = _groups(data, CORRECTION_WEIGHTS)
    groups = [replace(group, max_rows=GRADIENT_ROWS) for group in others]
    groups.append(replace(last, max_rows=CORRECTION_ROWS))
    return LossOptions(tuple(groups), listed_columns=data.listed_columns, rank_knee=RANK_KNEE)


def _network_loss(data: TrainingData, teacher: Teacher) -> LossOptions:
    # At a high lambda, weak attributions shrink below the floor and tie, so it is lowered.
    floor = RANK_FLOOR * min(1, 4 * (1 - data.settings.consensus_lambda)) ** 3
    groups = _groups(data, NETWORK_WEIGHTS)
    if len(groups) > 1:
        n_rows = int(np.clip(EXPLAINED_CELLS / len(data.signs), *EXPLAINED_ROWS))
        groups[1] = replace(groups[1], max_rows=n_rows)
    return LossOptions(
        groups=tuple(groups),
        scale=STRENGTH * (TYPICAL_LOSS if teacher.loss is None else teacher.loss),
        listed_columns=data.listed_columns,
        rank_floor=max(LOWEST_RANK_FLOOR, floor),
        rank_knee=RANK_KNEE,
    )


def _paper_loss(data: TrainingData) -> LossOptions:
    """The values of Schwarzschild et al."""
    return LossOptions(
        listed_columns=data.listed_columns,
        explained_class="true",
        rank_strength=0.2,
        rank_floor=None,
    )


def _groups(data: TrainingData, weights: Weights) -> list[ExplainerGroup]:
    """The explainers within a group are trained to agree with each other."""
    settings = data.settings
    focus = settings.consensus_focus
    is_narrow = len(data.signs) <= MOST_COLUMNS_FOR_BOTH_PAIRS
    is_narrow &= len(data.inputs.encoder.mean) <= MOST_INPUTS_FOR_BOTH_PAIRS
    if is_auto(settings.explainers) and is_narrow:
        gradients, order, reasons = weights[focus]
        return [_group(data, FIRST_PAIR, gradients), _group(data, SECOND_PAIR, order, reasons)]
    gradients, order, reasons = weights["all" if is_auto(focus) else focus]
    return [_group(data, settings.own_explainers, gradients + order, reasons)]


def _group(data: TrainingData, explainers: Explainers, *weights: float) -> ExplainerGroup:
    """`weights` are those of the columns' order and, if there is one, of the leading reasons."""
    found = resolve_explainers(explainers)
    n_rows = min(each._training_rows for each in found.values())
    return ExplainerGroup(tuple(found), data.settings.output_for(explainers), n_rows, *weights)


def _second_phase() -> Schedule:
    return Schedule(
        max_epochs=CORRECTION_EPOCHS,
        batch_size=CORRECTION_ROWS,
        lr=CORRECTION_RATE,
        weight_decay=0.0,
        beta2=BETA2,
        final_rate=0.0,
        has_consensus=True,
        is_second=True,
    )


def _with_consensus(data: TrainingData, schedule: Schedule) -> Schedule:
    """The first phase of a whole network, which is then the only one."""
    if data.is_stream:
        return replace(schedule, has_consensus=True)
    n_epochs = schedule.max_epochs
    if data.teacher is not None and is_auto(data.settings.max_epochs):
        n_rows = len(data.training.targets)
        per_epoch = count_batches(n_rows, schedule.batch_size, schedule.most_batches)
        n_epochs = max(n_epochs, math.ceil(LEAST_STEPS / per_epoch))
    ramp = LAMBDA_RAMP if data.settings.is_built_in else OWN_MODULE_LAMBDA_RAMP
    return replace(
        schedule,
        max_epochs=n_epochs,
        has_consensus=True,
        lambda_ramp=ramp,
        # While lambda still rises, an epoch is not yet the model that was asked for.
        n_unkept=int(ramp * n_epochs) if schedule.early_stopping else 0,
    )
