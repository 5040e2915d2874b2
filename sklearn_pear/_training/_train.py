"""Training, from the user's rows to a fitted model for each of several lambdas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sklearn_pear._devices import check_trainable, resolve_device
from sklearn_pear._outcome import Outcome, resolve_outcome
from sklearn_pear._tables._column_arguments import column_positions
from sklearn_pear._tables._rarity import warn_of_rare_classes
from sklearn_pear._teaching._lesson import Ask
from sklearn_pear._teaching._mixing import mix
from sklearn_pear._threads import LARGE_STEP, LARGE_TABLE, one_thread, threads_for
from sklearn_pear._training._anchor import Anchor
from sklearn_pear._training._background import with_best_background, with_first_background
from sklearn_pear._training._callbacks import (
    DivergenceCheck,
    KeepBest,
    ProgressBar,
    StopWhenStale,
    WeightAverage,
)
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._job import Job
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._resolve import FitConditions, resolve_recipe, wants_early_stopping
from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear._training._start import TrainingStart, make_start
from sklearn_pear._training._torch_imports import load_torch_compiler
from sklearn_pear._training._totals import with_totals_and_signs
from sklearn_pear._training._user_callbacks import Resume, UserCallbacks
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.nn._loss import MIN_COLUMNS, warn_too_few_columns

Trained = tuple[FittedModel, ConsensusNet]


def check_trainable_width(settings: Settings, n_columns: int) -> None:
    for explainer in resolve_explainers(settings.own_explainers).values():
        explainer._check_width(n_columns)


def train_path(settings: Settings, lambdas: Sequence[float], job: Job) -> Iterator[Trained]:
    """Each result is what a fit by itself gives, but the work that they share runs once."""
    load_torch_compiler()
    if job.task.picks_one and not job.is_stream:
        warn_of_rare_classes(job.data.targets, job.data.groups)
    job = with_first_background(job, settings.background_size)
    starts: dict[bool, TrainingStart] = {}  # a fit that ignores the labels has a start of its own
    anchors: dict[bool, Anchor] = {}
    for value in lambdas:
        candidate = replace(settings, consensus_lambda=_trainable_lambda(value, job))
        learns = candidate.learns
        own = UserCallbacks.copy_of(settings.callbacks, job.task)
        conditions = _conditions(candidate, job, own)
        if learns not in starts:
            holds_out = conditions.stops_early or own.need_validation
            recipe = resolve_recipe(candidate, conditions)
            with threads_for(job.data.matrix.size, LARGE_TABLE):
                starts[learns] = make_start(candidate, recipe, job, holds_out)
        lesson = starts[learns].lesson
        conditions = replace(conditions, teacher_loss=lesson.loss, intricacy=lesson.intricacy)
        start = _with_recipe(starts[learns], candidate, conditions)
        # The user's callbacks must see every epoch of every fit.
        if len(lambdas) > 1 and not own.entries:
            start = starts[learns] = _after_plain_epochs(candidate, start)
        anchor = None
        if start.model.recipe.term.is_anchored and candidate.consensus_lambda > 0:
            anchor = anchors[learns] = anchors.get(learns) or _anchor(candidate, conditions, start)
        model, net = _run(candidate, start, own, anchor=anchor)
        yield with_best_background(with_totals_and_signs(model, job), job), net


def _trainable_lambda(value: float, job: Job) -> float:
    n_varying = len(Reference.of(job.inputs).varying)
    if value > 0 and n_varying < MIN_COLUMNS:
        warn_too_few_columns(n_varying)
        return 0
    return value


def _conditions(settings: Settings, job: Job, own: UserCallbacks) -> FitConditions:
    n_rows = len(job.data.targets)
    stops_early = wants_early_stopping(settings, job.is_stream, job.validation is not None)
    if (stops_early or own.need_validation) and job.split[1] is None:
        if own.need_validation or not is_auto(settings.early_stopping):
            raise ValueError(
                f"Got {n_rows} rows, too few to hold out a tenth for validation. Pass "
                "X_val, or set early_stopping=False and let callbacks monitor the training rows."
            )
        stops_early = False
    return FitConditions(
        n_rows=n_rows,
        n_earlier_rows=job.n_earlier_rows,
        is_stream=job.is_stream,
        goes_on=job.earlier is not None,
        stops_early=stops_early,
        callbacks_may_stop=own.may_stop,
        callbacks_set_the_rate=own.set_the_rate,
        named_columns=_named_columns(settings, job),
        n_columns=len(job.labels),
        n_inputs=len(job.inputs.encoder.mean),
        outcome=_outcome(settings, job),
    )


def _named_columns(settings: Settings, job: Job) -> tuple[int, ...]:
    if not settings.names_columns:
        return ()
    return tuple(sorted(column_positions("keep_effects", settings.keep_effects, job.labels)))


def _outcome(settings: Settings, job: Job) -> Outcome:
    if job.n_earlier_rows and job.earlier and is_auto(settings.reasons_for):
        # The rarer class must not change from chunk to chunk.
        term = job.earlier.recipe.term
        return Outcome(term.outcome_position, term.outcome_sign)
    classes = job.task.labels if job.task.picks_one else None
    return resolve_outcome(settings.reasons_for, classes, job.data.targets, job.data.weights)


def _with_recipe(
    start: TrainingStart, settings: Settings, conditions: FitConditions
) -> TrainingStart:
    recipe = resolve_recipe(settings, conditions)
    return replace(start, model=replace(start.model, settings=settings.to_keep(), recipe=recipe))


def _anchor(settings: Settings, conditions: FitConditions, start: TrainingStart) -> Anchor:
    ask = start.lesson.ask or _ask_twin(settings, conditions, start)
    with one_thread():
        return Anchor.to(ask, start.model.task, start.data, start.tensors, _plan(start))


def _ask_twin(settings: Settings, conditions: FitConditions, start: TrainingStart) -> Ask:
    """Without a teacher, named columns are held to the same fit at lambda 0."""
    plain = replace(settings, consensus_lambda=0, verbose=0)
    conditions = replace(conditions, callbacks_set_the_rate=False)
    twin, _ = _run(plain, _with_recipe(start, plain, conditions), UserCallbacks([]))
    return lambda sources: twin.task.expected(twin.matrix_scores(mix(start.data.matrix, sources)))


def _plan(start: TrainingStart) -> TrainingPlan:
    recipe = start.model.recipe
    return TrainingPlan(
        schedule=recipe.schedule,
        term=recipe.term,
        n_training_rows=len(start.rows),
        seed=start.seed,
        first_epoch=start.epochs_done,
        loss_scale=start.loss_scale,
        has_built_in_teacher=start.lesson.loss is not None,
    )


def _after_plain_epochs(settings: Settings, start: TrainingStart) -> TrainingStart:
    n_epochs = _plan(start).plain_epochs
    if n_epochs <= start.epochs_done:
        return start
    model, _ = _run(settings, start, UserCallbacks([]), n_epochs)
    return replace(start, model=model, epochs_done=n_epochs)


def _run(
    settings: Settings,
    start: TrainingStart,
    own: UserCallbacks,
    n_epochs: int | None = None,
    anchor: Anchor | None = None,
) -> Trained:
    plan = _plan(start)
    model = replace(start.model, module=start.model.copy_module())
    callbacks = _callbacks(plan, own, settings.verbose)
    device = resolve_device(settings.device)
    check_trainable(model.module, device, is_explained=settings.consensus_lambda > 0)
    net = make_net(model, plan, device, callbacks)
    n_rows = min(plan.schedule.batch_size, len(start.rows)) + plan.schedule.mixed_rows
    with threads_for(n_rows * model.n_weights, LARGE_STEP):
        net.partial_fit(start.rows, epochs=n_epochs, anchor=anchor)
    return replace(model, progress=net.progress_after(model.progress)), net


def _callbacks(plan: TrainingPlan, own: UserCallbacks, verbose: bool | int) -> list[Any]:
    callbacks: list[Any] = [DivergenceCheck()]
    if own.entries:
        callbacks.append(Resume())
    if plan.schedule.early_stopping:
        callbacks.append(KeepBest())
    callbacks.extend(own.entries)
    if verbose:
        callbacks.append(ProgressBar())
    if plan.averaged_steps:
        callbacks.append(WeightAverage(plan.averaged_steps))
    if plan.schedule.early_stopping:
        callbacks.append(StopWhenStale())
    return callbacks
