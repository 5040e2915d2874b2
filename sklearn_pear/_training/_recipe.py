"""What each "auto" stands for in a fit's schedules and its consensus term.

No value jumps with the number of rows n, so that a fold of a search predicts the refit. The numbers
were chosen on validation rows, split from the training rows of everyday tables. A pair is a lower
and an upper limit.
"""

from dataclasses import replace
from typing import Any

from sklearn_pear._checks import is_auto
from sklearn_pear._teaching._folds import MAX_ROWS
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._build import MOST_COMPONENTS
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._settings import FIRST_PAIR, SECOND_PAIR, Settings
from sklearn_pear._training._teacher import Teacher
from sklearn_pear._training._user_callbacks import set_the_rate
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.explainers._responses import has_response
from sklearn_pear.nn._consensus import RANK_FLOOR, TOP_WEIGHT, ExplainerGroup, LossOptions

# The first phase.
BATCHES_PER_EPOCH = 16  # so that a small table still gets enough steps
BATCH_SIZES = (32, 256)
N_EPOCHS = (5, 150)  # a tiny table would otherwise pass over its rows hundreds of times
BETA2 = 0.95  # Adam's memory of the gradients' size is short, like the run
MOST_SHRINKAGE = 0.15  # the rate times the weight decay; more would wipe out each step
CURVE_DECAY = 0.3  # pulls the curves back to their first shapes

# The first phase with a teacher.
DISTILLED_BATCH = 64  # real rows, unless a pass would then take over MOST_BATCHES
MOST_BATCHES = 100
EPOCH_BATCHES = 150  # a longer pass is cut, or a large table's steps could only be whole passes
MIXED_PER_BATCH = 160  # at least; they teach the network what lies between the real rows
LEAST_GAIN = 0.003  # where boosting removes less of the loss, the network stays additive
# Where boosting gains in full, the rate holds for this many steps times the fourth root of n.
STEADY_STEPS = 80
STEPS_PER_CUBE_ROOT = 16  # of n, over which the rate then falls to zero
FALLING_STEPS = (160, 260)
LEAST_FALLING = 0.4  # the share of those that a nearly additive table gets
RATE_TIMES_ROOT = 0.6  # of n; a longer run does better at a lower rate
DISTILLED_RATES = (3e-3, 1e-2)
DISTILLED_DECAY = 0.3  # soft targets have little noise, so a light decay will do
CURVE_DECAY_ROWS = 2000  # the curves' decay is at most this over n, since many rows can shape them

# The first phase on the labels alone, which early stopping usually ends.
LABEL_RATE = 5e-3
STEPS_PER_ROW = 0.6  # up to LABEL_STEPS
LABEL_STEPS = 1250
ROWS_PER_STEP = 6  # where that gives more, on a large table
N_STEPS = (300, 20_000)
DECAY_ROWS = 4000  # the decay is this over n: it pulls a small table's network towards additive
MOST_DECAY = 30.0
MOST_DECAY_WITHOUT_CURVES = 1.0  # there the layers must also bend each column
OWN_MODULE_DECAY = 0.01  # AdamW's default
STOPPING_FINAL_RATE = 0.1  # with early stopping, an average of the weights removes the noise
AVERAGED_EPOCHS = 2.0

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
    full = _first_phase(data, teacher)
    first = replace(full, max_epochs=1, is_idle=True) if _starts_as_teacher(data, teacher) else full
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


def _starts_as_teacher(data: TrainingData, teacher: Teacher) -> bool:
    """Whether the first phase has nothing to learn, and the user has asked for no training."""
    settings = data.settings
    task = data.task
    if teacher.gain >= LEAST_GAIN or data.earlier or not settings.has_curves:
        return False
    is_exact = task.quantile is None and not data.signs.any()
    is_exact &= not task.is_classifier or task.n_outputs <= MOST_COMPONENTS + 1
    sets_steps = not (is_auto(settings.max_epochs) and is_auto(settings.lr))
    return is_exact and not sets_steps and not set_the_rate(settings.callbacks)


def _first_phase(data: TrainingData, teacher: Teacher) -> Schedule:
    settings = data.settings
    auto = _on_labels(data) if data.teacher is None else _distilled(data, teacher)
    lr = float(_or(settings.lr, auto.lr))
    decay = (
        min(auto.weight_decay, MOST_SHRINKAGE / lr) if settings.is_built_in else OWN_MODULE_DECAY
    )
    is_averaged = data.stops_early and settings.is_built_in
    final_rate: float | None = STOPPING_FINAL_RATE if is_averaged else 0.0
    if data.is_stream or set_the_rate(settings.callbacks):
        final_rate = None
    sets_epochs = is_auto(settings.max_epochs) and not data.is_stream
    return replace(
        auto,
        max_epochs=1 if data.is_stream else int(_or(settings.max_epochs, auto.max_epochs)),
        most_batches=auto.most_batches if sets_epochs else None,
        lr=lr,
        weight_decay=float(_or(settings.weight_decay, decay)),
        beta2=BETA2,
        final_rate=final_rate,
        steady_share=0.0 if data.stops_early else auto.steady_share,
        early_stopping=data.stops_early,
        averaged_epochs=AVERAGED_EPOCHS if is_averaged else 0.0,
    )


def _on_labels(data: TrainingData) -> Schedule:
    n_rows = len(data.all_rows.targets)
    batch_size = _batch_size(data, _clip(n_rows // BATCHES_PER_EPOCH, *BATCH_SIZES))
    n_steps = _clip(max(min(STEPS_PER_ROW * n_rows, LABEL_STEPS), n_rows / ROWS_PER_STEP), *N_STEPS)
    most_decay = MOST_DECAY if data.settings.has_curves else MOST_DECAY_WITHOUT_CURVES
    return Schedule(
        max_epochs=_clip(round(n_steps / count_batches(n_rows, batch_size)), *N_EPOCHS),
        batch_size=batch_size,
        lr=LABEL_RATE,
        # A chunk of a stream gets the decay that suits all the rows so far.
        weight_decay=min(DECAY_ROWS / data.progress.n_rows, most_decay),
        curve_decay=CURVE_DECAY,
    )


def _distilled(data: TrainingData, teacher: Teacher) -> Schedule:
    n_rows = len(data.all_rows.targets)
    size = max(min(n_rows // BATCHES_PER_EPOCH, DISTILLED_BATCH), n_rows // MOST_BATCHES)
    batch_size = _batch_size(data, _clip(size, *BATCH_SIZES))
    per_epoch = count_batches(n_rows, batch_size, EPOCH_BATCHES)
    n_steady = STEADY_STEPS * min(n_rows, MAX_ROWS) ** 0.25 * teacher.detail
    n_falling = _falling_steps(n_rows)
    if data.settings.has_curves:  # the network then starts as the teacher's additive part
        n_steady *= teacher.relative_gain
        n_falling *= max(LEAST_FALLING, teacher.relative_gain)
    n_steps = n_steady + n_falling
    return Schedule(
        max_epochs=_clip(round(n_steps / per_epoch), 1, N_EPOCHS[1]),
        batch_size=batch_size,
        most_batches=EPOCH_BATCHES,
        mixed_rows=_mixed_rows(batch_size),
        lr=_clip(RATE_TIMES_ROOT / (n_rows * teacher.detail) ** 0.5, *DISTILLED_RATES),
        steady_share=n_steady / n_steps,
        weight_decay=DISTILLED_DECAY / teacher.detail,
        curve_decay=min(CURVE_DECAY, CURVE_DECAY_ROWS / n_rows) / teacher.detail,
    )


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
    settings = data.settings
    max_epochs = _or(settings.max_epochs, 30 if settings.consensus_lambda <= 0.25 else 50)
    batch_size = _batch_size(data, 64)
    schedule = Schedule(
        max_epochs=1 if data.is_stream else int(max_epochs),
        batch_size=batch_size,
        mixed_rows=0 if data.teacher is None else _mixed_rows(batch_size),
        lr=float(_or(settings.lr, 5e-4)),
        weight_decay=float(_or(settings.weight_decay, 2e-4)),
        early_stopping=data.stops_early,
        has_consensus=True,
    )
    loss = LossOptions(
        listed_columns=data.listed_columns,
        explained_class="true",
        rank_strength=0.2,
        rank_floor=None,
    )
    return Recipe(loss, schedule)


def _falling_steps(n_rows: int) -> float:
    return _clip(STEPS_PER_CUBE_ROOT * n_rows ** (1 / 3), *FALLING_STEPS)


def _batch_size(data: TrainingData, default: int) -> int:
    size = int(_or(data.settings.batch_size, default))
    return len(data.all_rows.targets) if size == -1 else size


def _mixed_rows(batch_size: int) -> int:
    return max(MIXED_PER_BATCH, batch_size // 2)


def _clip(value: Any, low: Any, high: Any) -> Any:
    return min(high, max(low, value))


def _or(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value
