"""Which way a fit trains, and what each "auto" stands for in its consensus term."""

from dataclasses import replace
from typing import Any

from sklearn_pear._checks import is_auto
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._first_phase import (
    BETA2,
    EPOCH_BATCHES,
    _clip,
    _falling_steps,
    first_phase,
    paper_schedule,
    starts_as_teacher,
)
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._settings import FIRST_PAIR, SECOND_PAIR, Settings
from sklearn_pear._training._teacher import Teacher
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.explainers._responses import has_response
from sklearn_pear.nn._consensus import RANK_FLOOR, TOP_WEIGHT, ExplainerGroup, LossOptions

# The second phase, where it trains a correction.
CORRECTION_EPOCHS = 15  # passes over its few fixed batches
CORRECTION_RATE = 0.1  # as a share of each column's effect
CORRECTION_ROWS = 256  # of a batch
GRADIENT_ROWS = 128  # of those; the gradients' share of the term is small
# By focus, the weights of: Grad and IntGrad, the order of LIME and SHAP, and their first reasons.
CORRECTION_WEIGHTS = {"auto": (0.5, 1.4, 0.8), "all": (0.5, 1.8, 0.0), "top": (0.3, 0.7, 2.4)}
# By focus, how firmly each column keeps the size of its effect. First reasons often agree only once
# a disputed column has shrunk.
SIZE_WEIGHTS = {"auto": 5.0, "all": 5.0, "top": 3.0}

# The consensus term in a whole network, where it is in proportion to the held-out loss.
TYPICAL_LOSS = 0.3  # where no teacher has measured that
SLOPE_STRENGTH = 0.9  # for gradients alone, which agree at little cost
STRENGTH = 2.4
NETWORK_WEIGHTS = {"auto": (0.33, 0.54, 0.13), "all": (0.38, 0.62, 0.0), "top": (0.22, 0.1, 0.68)}
NETWORK_ROWS = 48  # explained in a step by each default pair
LOWEST_RANK_FLOOR = 1e-4
RANK_KNEE = 0.01  # the root keeps the term pulling when the ranks nearly agree
# The share of the steps over which lambda rises. From random weights, as in a user's module, a high
# lambda would collapse the fit if it came at once.
LAMBDA_RAMP = 0.05
OWN_MODULE_LAMBDA_RAMP = 1 / 3

# Past these, LIME's samples tell too little of each column, so "auto" trains the gradients alone.
MOST_COLUMNS_FOR_BOTH_PAIRS = 300
MOST_INPUTS_FOR_BOTH_PAIRS = 3000


def resolve_recipe(data: TrainingData, teacher: Teacher) -> Recipe:
    settings = data.settings
    if settings.is_paper:
        return _paper_recipe(data)
    explainers = _trained_explainers(data)
    corrects = _trains_a_correction(data, explainers)
    loss = (
        _correction_loss(data, explainers) if corrects else _network_loss(data, explainers, teacher)
    )
    full = first_phase(data, teacher)
    first = replace(full, max_epochs=1, is_idle=True) if starts_as_teacher(data, teacher) else full
    if not settings.consensus_lambda:
        return Recipe(loss, first)
    if corrects:
        return Recipe(loss, first, _correction_phase(), corrects=True)
    if data.teacher is not None and settings.learns and not data.is_stream:
        return Recipe(loss, first, _whole_network_phase(data, full))
    ramp = LAMBDA_RAMP if settings.is_built_in else OWN_MODULE_LAMBDA_RAMP
    ramp = 0.0 if data.is_stream else ramp
    # While lambda still rises, an epoch is not yet the model that was asked for.
    n_unkept = int(ramp * first.max_epochs) if first.early_stopping else 0
    return Recipe(loss, replace(first, has_consensus=True, lambda_ramp=ramp, n_unkept=n_unkept))


def _trained_explainers(data: TrainingData) -> list[Any]:
    """Groups of explainers. Those within a group are trained to agree with each other."""
    if not is_auto(data.settings.explainers):
        return [data.settings.explainers]
    is_narrow = len(data.signs) <= MOST_COLUMNS_FOR_BOTH_PAIRS
    if is_narrow and len(data.inputs.encoder.mean) <= MOST_INPUTS_FOR_BOTH_PAIRS:
        return [FIRST_PAIR, SECOND_PAIR]
    return [FIRST_PAIR]


def _trains_a_correction(data: TrainingData, explainers: list[Any]) -> bool:
    settings = data.settings
    if data.is_stream or not (settings.has_curves and settings.keeps_effects and settings.learns):
        return False
    found = resolve_explainers(explainers[-1]).values()
    return all(map(has_response, found)) and any(isinstance(each, Lime | Shap) for each in found)


def _correction_loss(data: TrainingData, explainers: list[Any]) -> LossOptions:
    settings = data.settings
    focus = settings.consensus_focus
    is_named = not is_auto(settings.explainers)
    gradients, order, first_reasons = CORRECTION_WEIGHTS[
        "all" if is_named and is_auto(focus) else focus
    ]
    if is_named:  # the one group then has the weight of both
        order += gradients
    groups = [_group(settings, each, GRADIENT_ROWS, gradients) for each in explainers[:-1]]
    groups.append(_group(settings, explainers[-1], CORRECTION_ROWS, order, first_reasons))
    return LossOptions(
        groups=tuple(groups),
        listed_columns=data.listed_columns,
        size_weight=SIZE_WEIGHTS[focus],
        rank_knee=RANK_KNEE,
    )


def _network_loss(data: TrainingData, explainers: list[Any], teacher: Teacher) -> LossOptions:
    settings = data.settings
    has_both_pairs = len(explainers) == 2
    has_teacher = data.teacher is not None
    found = resolve_explainers(explainers[-1]).values()
    if has_both_pairs:
        gradients, order, first_reasons = NETWORK_WEIGHTS[settings.consensus_focus]
        groups = [
            _group(settings, FIRST_PAIR, NETWORK_ROWS, gradients),
            _group(settings, SECOND_PAIR, NETWORK_ROWS, order, first_reasons),
        ]
    else:
        top = TOP_WEIGHT if settings.consensus_focus == "top" else 0.0
        n_rows = min(each._training_rows for each in found)
        groups = [_group(settings, explainers[0], n_rows, 1 - top, top)]
    # In proportion to the loss, so that agreement costs the same share of it on every table.
    is_gentle = settings.keeps_effects and all(each.kind == "slope" for each in found)
    scale = SLOPE_STRENGTH if is_gentle else STRENGTH
    scale *= TYPICAL_LOSS if teacher.loss is None else teacher.loss
    # Past lambda 0.75 a network hides its minor columns under the floor, so the floor sinks.
    floor = RANK_FLOOR * min(1, 4 * (1 - settings.consensus_lambda)) ** 3
    return LossOptions(
        groups=tuple(groups),
        scale=scale if has_teacher or has_both_pairs else 1.0,
        listed_columns=data.listed_columns,
        rank_floor=max(LOWEST_RANK_FLOOR, floor),
        rank_knee=RANK_KNEE if has_teacher else None,
        approximates=has_both_pairs or (has_teacher and settings.is_built_in),
    )


def _group(settings: Settings, explainers: Any, n_rows: int, *weights: float) -> ExplainerGroup:
    labels = tuple(resolve_explainers(explainers))
    return ExplainerGroup(labels, settings.output_for(explainers), n_rows, *weights)


def _correction_phase() -> Schedule:
    return Schedule(
        max_epochs=CORRECTION_EPOCHS,
        batch_size=CORRECTION_ROWS,
        lr=CORRECTION_RATE,
        weight_decay=0.0,
        beta2=BETA2,
        final_rate=0.0,
        has_consensus=True,
        n_unkept=CORRECTION_EPOCHS - 1,
        is_second=True,
    )


def _whole_network_phase(data: TrainingData, first: Schedule) -> Schedule:
    n_rows = len(data.training.targets)
    per_epoch = count_batches(n_rows, first.batch_size, EPOCH_BATCHES)
    n_epochs = _clip(round(_falling_steps(n_rows) / per_epoch), 1, first.max_epochs)
    return replace(
        first,
        max_epochs=n_epochs,
        most_batches=EPOCH_BATCHES,
        lr=first.lr / 2,  # at the full rate, the term's noise would undo the first phase
        final_rate=0.0,
        steady_share=0.0,
        early_stopping=False,
        averaged_epochs=0.0,
        has_consensus=True,
        lambda_ramp=LAMBDA_RAMP,
        n_unkept=n_epochs - 1,
        is_second=True,
    )


def _paper_recipe(data: TrainingData) -> Recipe:
    """The values of Schwarzschild et al."""
    loss = LossOptions(
        listed_columns=data.listed_columns,
        explained_class="true",
        rank_strength=0.2,
        rank_floor=None,
    )
    return Recipe(loss, paper_schedule(data))
