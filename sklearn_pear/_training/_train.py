"""Training, from the user's rows to a fitted model for each of several lambdas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import check_trainable, resolve_device
from sklearn_pear._tables._column_arguments import column_positions
from sklearn_pear._tables._rarity import warn_of_rare_classes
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
from sklearn_pear._training._recipe import Recipe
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
    for explainer in resolve_explainers(settings.explainers).values():
        explainer._check_width(n_columns)


def train_path(settings: Settings, lambdas: Sequence[float], job: Job) -> Iterator[Trained]:
    """Each result is what a fit by itself gives, but the work that they share runs once."""
    load_torch_compiler()
    if job.task.picks_one and not job.is_stream:
        warn_of_rare_classes(job.data.targets, job.data.groups)
    job = with_first_background(job, settings.background_size)
    starts: dict[bool, TrainingStart] = {}  # a fit that ignores the labels has a start of its own
    twins: dict[bool, FittedModel] = {}  # and so a twin and an anchor of its own
    anchors: dict[bool, Anchor] = {}
    for value in lambdas:
        candidate = replace(settings, consensus_lambda=_trainable_lambda(value, job))
        own = UserCallbacks.copy_of(settings.callbacks, job.task)
        situation = _situation(candidate, job, own)
        recipe = resolve_recipe(candidate, situation)
        start = starts.get(candidate.learns)
        if start is None:
            holds_out = situation.stops_early or own.need_validation
            with threads_for(job.data.matrix.size, LARGE_TABLE):
                start = make_start(candidate, recipe, job, holds_out)
        start = _with_recipe(start, candidate, recipe)
        is_anchored = recipe.term.is_anchored and candidate.consensus_lambda > 0
        # The user's callbacks must see every epoch of every fit.
        if (len(lambdas) > 1 or is_anchored) and not own.entries:
            start = _after_plain_epochs(candidate, start)
        starts[candidate.learns] = start
        if is_anchored and candidate.learns not in anchors:
            twin = twins.get(candidate.learns) or _twin(candidate, situation, start)
            anchors[candidate.learns] = _anchor(twin, start)
        anchor = anchors[candidate.learns] if is_anchored else None
        model, net = _run(candidate, start, own, anchor=anchor)
        if candidate.consensus_lambda == 0 and not own.entries:
            # A copy, since the next step changes the module.
            twins[candidate.learns] = replace(model, module=model.copy_module())
        yield with_best_background(with_totals_and_signs(model, job), job), net


def _trainable_lambda(value: float, job: Job) -> float:
    n_varying = len(Reference.of(job.inputs).varying)
    if value > 0 and n_varying < MIN_COLUMNS:
        warn_too_few_columns(n_varying)
        return 0
    return value


def _situation(settings: Settings, job: Job, own: UserCallbacks) -> FitConditions:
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
    )


def _named_columns(settings: Settings, job: Job) -> tuple[int, ...]:
    if not settings.names_columns:
        return ()
    labels = job.labels
    return tuple(sorted(column_positions("keep_effects", settings.keep_effects, labels)))


def _with_recipe(start: TrainingStart, settings: Settings, recipe: Recipe) -> TrainingStart:
    model = replace(start.model, settings=settings.to_keep(), recipe=recipe)
    return replace(start, model=model)


def _twin(settings: Settings, situation: FitConditions, start: TrainingStart) -> FittedModel:
    """The network that the same fit gives at lambda 0, without the user's callbacks."""
    plain = replace(settings, consensus_lambda=0, verbose=0)
    recipe = resolve_recipe(plain, replace(situation, callbacks_set_the_rate=False))
    twin, _ = _run(plain, _with_recipe(start, plain, recipe), UserCallbacks([]))
    return twin


@one_thread()
def _anchor(twin: FittedModel, start: TrainingStart) -> Anchor:
    return Anchor.to(
        twin.module,
        twin.task,
        start.rows,
        Reference.of(twin.inputs),
        start.model.recipe.term,
        derive_seed(start.seed, 3),
    )


def _plan(start: TrainingStart) -> TrainingPlan:
    recipe = start.model.recipe
    return TrainingPlan(
        schedule=recipe.schedule,
        term=recipe.term,
        n_training_rows=len(start.rows),
        seed=start.seed,
        first_epoch=start.epochs_done,
        loss_scale=start.loss_scale,
        unexplained=start.unexplained,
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
