"""One run of training, from the user's rows to a fitted model."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn_pear._devices import resolve_device
from sklearn_pear._training._callbacks import (
    DivergenceCheck,
    KeepBest,
    ProgressBar,
    StopWhenStale,
    WeightAverage,
)
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._plan import TrainingPlan
from sklearn_pear._training._recipes import Recipe, resolve_recipe
from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear._training._start import Job, Start, make_start
from sklearn_pear._training._torch_imports import load_torch_compiler
from sklearn_pear._training._user_callbacks import Resume, UserCallbacks
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.nn._loss import MIN_COLUMNS, warn_too_few_columns


@dataclass
class Shared:
    """Carries the work that does not depend on lambda from one fit to the next of the same rows."""

    job: Job | None = None
    start: Start | None = None


def train(
    settings: Settings, job: Job, shared: Shared | None = None
) -> tuple[FittedModel, ConsensusNet]:
    load_torch_compiler()
    own = UserCallbacks.copy_of(settings.callbacks, job.task)
    recipe = _recipe(settings, job, own)
    if settings.consensus_lambda:
        for explainer in resolve_explainers(settings.explainers).values():
            explainer._check_width(job.data.table.shape[1])
    if shared and settings.consensus_lambda == 1:
        shared = None  # such a fit has no teacher
    start = (shared and shared.start) or make_start(
        settings, recipe, job, recipe.early_stopping or own.need_validation
    )
    if start.rows.validation is None:
        if own.need_validation or (recipe.early_stopping and not is_auto(settings.early_stopping)):
            raise ValueError(
                f"Got {len(start.rows)} rows, too few to hold out a tenth for validation. Pass "
                "X_val, or set early_stopping=False and let callbacks monitor the training rows."
            )
        recipe = replace(recipe, early_stopping=False)
    if recipe.early_stopping or own.may_stop or job.earlier:
        recipe = recipe.for_stopping()
    n_varying = len(Reference.of(start.model.inputs).varying)
    if settings.consensus_lambda > 0 and n_varying < MIN_COLUMNS:
        warn_too_few_columns(n_varying)
        settings = replace(settings, consensus_lambda=0)
    recipe = recipe if settings.consensus_lambda else replace(recipe, ramp=0.0)
    plan = TrainingPlan(recipe, len(start.rows), start.seed, 0, start.loss_scale, start.unexplained)
    if shared:
        if plan.plain_epochs > start.epochs_done and not own.entries:
            model = _run(settings, start, plan, own, epochs=plan.plain_epochs)[0]
            start = replace(start, model=model, epochs_done=plan.plain_epochs)
        shared.start = start
    return _run(settings, start, replace(plan, first_epoch=start.epochs_done), own)


def _recipe(settings: Settings, job: Job, own: UserCallbacks) -> Recipe:
    n_rows = len(job.data.targets)
    if job.partial and is_auto(settings.teacher):
        settings = replace(settings, teacher=None)
    if job.validation and is_auto(settings.early_stopping):
        settings = replace(settings, early_stopping=True)
    recipe = resolve_recipe(settings, n_rows)
    if job.partial:
        n_before = job.earlier.progress.n_rows if job.earlier else 0
        recipe = recipe.for_one_pass(resolve_recipe(settings, n_before + n_rows))
    return replace(recipe, final_rate=None) if own.set_the_rate else recipe


def _run(
    settings: Settings,
    start: Start,
    plan: TrainingPlan,
    own: UserCallbacks,
    epochs: int | None = None,
) -> tuple[FittedModel, ConsensusNet]:
    model = replace(start.model, module=start.model.copy_module(), settings=settings.to_keep())
    stops = plan.recipe.early_stopping
    callbacks: list[Any] = [
        DivergenceCheck(),
        own.entries and Resume(),
        stops and KeepBest(),
        *own.entries,
        settings.verbose and ProgressBar(),
        plan.averaged_steps and WeightAverage(plan.averaged_steps),
        stops and StopWhenStale(),
    ]
    net = make_net(model, plan, resolve_device(settings.device), list(filter(None, callbacks)))
    net.partial_fit(start.rows, epochs=epochs)
    return replace(model, progress=net.progress_after(model.progress)), net
