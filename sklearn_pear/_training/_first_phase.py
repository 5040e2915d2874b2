"""What each "auto" stands for in the schedule of the first phase, which fits the task.

No value jumps with the number of rows n, so that a fold of a search predicts the refit. The numbers
were chosen on validation rows, split from the training rows of everyday tables. A pair is a lower
and an upper limit.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from sklearn_pear._checks import is_auto
from sklearn_pear._training._batches import count_batches
from sklearn_pear._training._build import MOST_COMPONENTS
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._schedule import Schedule
from sklearn_pear._training._teacher import Teacher
from sklearn_pear._training._user_callbacks import have_scheduler

Number = TypeVar("Number", int, float)

BATCHES_PER_EPOCH = 16  # so that a small table still gets enough steps
BATCH_SIZES = (32, 256)
N_EPOCHS = (5, 150)  # a tiny table would otherwise pass over its rows hundreds of times
BETA2 = 0.95  # Adam's memory of the gradients' size is short, like the run
MOST_SHRINKAGE = 0.15  # the rate times the weight decay; more would wipe out each step
CURVE_DECAY = 0.3  # pulls the curves back to their first shapes

# The first phase with a teacher.
DISTILLED_BATCH = 64  # real rows, unless a pass would then take over MOST_BATCHES
MOST_BATCHES = 100
# A large table's batch is about the root of n, up to a limit, since a large batch costs less for
# each row and can use threads. The factor rises with boosting's gain, which is the more to learn.
BATCH_PER_ROOT = (0.6, 1.3)
LARGEST_BATCH = 1024
EPOCH_BATCHES = 150  # a longer pass is cut, or a large table's steps could only be whole passes
MIXED_PER_BATCH = 160  # at least; they teach the network what lies between the real rows
LEAST_GAIN = 0.003  # where boosting removes less of the loss, the network stays additive
# Where boosting gains in full, the rate holds for this many steps times the fourth root of n.
STEADY_STEPS = 80
STEPS_PER_CUBE_ROOT = 16  # of n, over which the rate then falls to zero
FALLING_STEPS = (160, 260)
LEAST_FALLING = 0.4  # the share of those that a nearly additive table gets
RATE_TIMES_ROOT = 0.6  # of n; a longer run does better at a lower rate
DISTILLED_RATES = (5e-3, 1e-2)
DISTILLED_DECAY = 0.3  # soft targets have little noise, so a light decay will do
# The decays are at most these over n, since many rows can shape the layers and the curves.
WEIGHT_DECAY_ROWS = 6000
CURVE_DECAY_ROWS = 2000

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


def starts_as_teacher(data: TrainingData, teacher: Teacher) -> bool:
    """Whether the first phase has nothing to learn, and the user has asked for no training."""
    settings = data.settings
    task = data.task
    if teacher.gain >= LEAST_GAIN or data.earlier or not settings.has_curves:
        return False
    is_exact = task.quantile is None and not data.signs.any()
    is_exact &= not task.is_classifier or task.n_outputs <= MOST_COMPONENTS + 1
    sets_steps = not (is_auto(settings.max_epochs) and is_auto(settings.lr))
    return is_exact and not sets_steps and not have_scheduler(settings.callbacks)


def first_phase(data: TrainingData, teacher: Teacher) -> Schedule:
    settings = data.settings
    auto = _on_labels(data) if data.teacher is None else _distilled(data, teacher)
    lr = float(_unless_auto(settings.lr, auto.lr))
    decay = (
        min(auto.weight_decay, MOST_SHRINKAGE / lr) if settings.is_built_in else OWN_MODULE_DECAY
    )
    is_averaged = data.stops_early and settings.is_built_in
    final_rate: float | None = STOPPING_FINAL_RATE if is_averaged else 0.0
    if data.is_stream or have_scheduler(settings.callbacks):
        final_rate = None
    most_batches = BATCHES_PER_EPOCH if starts_as_teacher(data, teacher) else auto.most_batches
    sets_epochs = is_auto(settings.max_epochs) and not data.is_stream
    return replace(
        auto,
        max_epochs=1 if data.is_stream else int(_unless_auto(settings.max_epochs, auto.max_epochs)),
        most_batches=most_batches if sets_epochs else None,
        lr=lr,
        weight_decay=float(_unless_auto(settings.weight_decay, decay)),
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
    per_root = np.interp(teacher.relative_gain, [0, 1], BATCH_PER_ROOT)
    large = min(n_rows // MOST_BATCHES, per_root * n_rows**0.5)
    size = max(min(n_rows // BATCHES_PER_EPOCH, DISTILLED_BATCH), large)
    batch_size = _batch_size(data, _clip(size, BATCH_SIZES[0], LARGEST_BATCH))
    capacity = teacher.capacity_factor
    per_epoch = count_batches(n_rows, batch_size, EPOCH_BATCHES)
    n_steady = STEADY_STEPS * n_rows**0.25 * capacity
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
        lr=_clip(RATE_TIMES_ROOT / (n_rows * capacity) ** 0.5, *DISTILLED_RATES),
        steady_share=n_steady / n_steps,
        weight_decay=min(DISTILLED_DECAY, WEIGHT_DECAY_ROWS / n_rows) / capacity,
        curve_decay=min(CURVE_DECAY, CURVE_DECAY_ROWS / n_rows) / capacity,
    )


def paper_schedule(data: TrainingData) -> Schedule:
    """The values of Schwarzschild et al."""
    settings = data.settings
    max_epochs = _unless_auto(settings.max_epochs, 30 if settings.consensus_lambda <= 0.25 else 50)
    batch_size = _batch_size(data, 64)
    return Schedule(
        max_epochs=1 if data.is_stream else int(max_epochs),
        batch_size=batch_size,
        mixed_rows=0 if data.teacher is None else _mixed_rows(batch_size),
        lr=float(_unless_auto(settings.lr, 5e-4)),
        weight_decay=float(_unless_auto(settings.weight_decay, 2e-4)),
        early_stopping=data.stops_early,
        has_consensus=True,
    )


def _falling_steps(n_rows: int) -> float:
    return _clip(STEPS_PER_CUBE_ROOT * n_rows ** (1 / 3), *FALLING_STEPS)


def _batch_size(data: TrainingData, default: int) -> int:
    size = int(_unless_auto(data.settings.batch_size, default))
    return len(data.all_rows.targets) if size == -1 else size


def _mixed_rows(batch_size: int) -> int:
    return max(MIXED_PER_BATCH, batch_size // 4)


def _clip(value: Number, low: Number, high: Number) -> Number:
    return min(high, max(low, value))


def _unless_auto(value: Number | str, default: Number) -> Number:
    return default if isinstance(value, str) else value
