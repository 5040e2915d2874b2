"""What each "auto" stands for. No value jumps with the rows, so that a fold predicts the refit."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn_pear import _tuning
from sklearn_pear._training._recipe import NetworkRecipe, Recipe, Schedule, Term
from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear.explainers._registry import resolve_explainers


@dataclass(frozen=True)
class FitConditions:
    """All that a recipe depends on, apart from the settings."""

    n_rows: int
    n_earlier_rows: int = 0  # of a stream
    is_stream: bool = False
    goes_on: bool = False  # from an earlier fit
    stops_early: bool = False
    callbacks_may_stop: bool = False
    callbacks_set_the_rate: bool = False
    named_columns: tuple[int, ...] = ()  # in keep_effects


def resolve_scaling(settings: Settings) -> str | None:
    if not is_auto(settings.scaling):
        return settings.scaling
    if settings.is_paper:
        return "minmax"
    return "median" if settings.is_built_in else "standard"


def resolve_teacher(settings: Settings, is_stream: bool) -> Any:
    """None, the user's estimator, or "auto" for the built-in teacher."""
    if not is_auto(settings.teacher):
        return settings.teacher
    if is_stream or settings.is_paper or not settings.is_built_in or not settings.learns:
        return None
    return "auto"


def wants_early_stopping(settings: Settings, is_stream: bool, has_validation: bool) -> bool:
    """A teacher's answers cannot be overfitted, so no rows are held out for them."""
    if is_stream:
        return False
    if not is_auto(settings.early_stopping):
        return bool(settings.early_stopping)
    if has_validation:
        return True
    return not settings.is_paper and resolve_teacher(settings, is_stream) is None


def resolve_recipe(settings: Settings, situation: FitConditions) -> Recipe:
    is_taught = resolve_teacher(settings, situation.is_stream) is not None
    if settings.is_paper:
        return _paper(settings, situation, is_taught)
    return Recipe(
        _network(settings, situation.n_rows, is_taught),
        _schedule(settings, situation, is_taught),
        _term(settings, situation, is_taught),
    )


def _network(settings: Settings, n_rows: int, is_taught: bool) -> NetworkRecipe:
    width = _tuning.WIDTH[1]
    if is_taught:
        width = 8 * round(_clip(n_rows**0.5, *_tuning.WIDTH) / 8)
    sizes = _sizes(settings, (width,) * _tuning.N_LAYERS)
    return NetworkRecipe(
        hidden_layer_sizes=sizes,
        activation=settings.activation,
        curves=_has_curves(settings),
        # On labels alone, the freedom of extra curves is spent on noise.
        extra_curves=_has_curves(settings) and is_taught and bool(sizes),
        linear_path=settings.is_built_in,
        additive_start=settings.is_built_in and settings.learns,
    )


def _schedule(settings: Settings, situation: FitConditions, is_taught: bool) -> Schedule:
    n_rows = situation.n_rows
    batch_size = _batch_size(settings, n_rows, _default_batch_size(n_rows, is_taught))
    n_epochs = round(_n_steps(n_rows, is_taught) / math.ceil(n_rows / batch_size))
    max_epochs = _or(settings.max_epochs, _clip(n_epochs, *_tuning.N_EPOCHS))
    is_averaged = situation.stops_early and settings.is_built_in
    final_rate: float | None = _tuning.STOPPING_FINAL_RATE if is_averaged else 0.0
    if situation.is_stream or situation.callbacks_set_the_rate:
        final_rate = None
    # A chunk of a stream gets the decay that suits all the rows so far.
    decay = _weight_decay(settings, n_rows + situation.n_earlier_rows, is_taught)
    curve_decay = _tuning.CURVE_DECAY
    if is_taught:
        curve_decay = min(curve_decay, _tuning.CURVE_DECAY_ROWS / n_rows)
    return Schedule(
        max_epochs=1 if situation.is_stream else int(max_epochs),
        batch_size=batch_size,
        lr=_rate(settings, n_rows, is_taught),
        weight_decay=float(_or(settings.weight_decay, decay)),
        curve_decay=curve_decay,
        beta2=_tuning.BETA2,
        mixed_rows=_mixed_rows(batch_size, is_taught),
        final_rate=final_rate,
        early_stopping=situation.stops_early,
        averaged_epochs=_tuning.AVERAGED_EPOCHS if is_averaged else 0.0,
    )


def _default_batch_size(n_rows: int, is_taught: bool) -> int:
    smallest, largest = _tuning.TAUGHT_BATCH
    size = n_rows // _tuning.BATCHES_PER_EPOCH
    if is_taught:
        size = max(min(size, largest), n_rows // _tuning.MOST_BATCHES)
    return _clip(size, smallest, _tuning.LARGEST_BATCH)


def _n_steps(n_rows: int, is_taught: bool) -> float:
    for_large = n_rows / _tuning.ROWS_PER_STEP
    if is_taught:
        for_small = _tuning.STEPS_PER_CUBE_ROOT * n_rows ** (1 / 3)
        for_large -= _tuning.STEPS_SAVED
    else:
        for_small = min(_tuning.STEPS_PER_ROW * n_rows, _tuning.LABEL_STEPS)
    return _clip(max(for_small, for_large), *_tuning.N_STEPS)


def _rate(settings: Settings, n_rows: int, is_taught: bool) -> float:
    rate = _tuning.LABEL_RATE
    if is_taught:
        rate = _clip(_tuning.RATE_TIMES_ROOT / n_rows**0.5, *_tuning.TAUGHT_RATE)
    return float(_or(settings.lr, rate))


def _weight_decay(settings: Settings, n_rows: int, is_taught: bool) -> float:
    """Decay pulls the network towards its linear path, the harder the fewer the rows."""
    if not settings.is_built_in:
        return _tuning.OWN_MODULE_DECAY
    if is_taught:
        decay = _tuning.TAUGHT_DECAY
    elif _has_curves(settings):
        decay = min(_tuning.DECAY_ROWS / n_rows, _tuning.MOST_DECAY)
    else:
        decay = min(_tuning.DECAY_ROWS / n_rows, _tuning.MOST_DECAY_WITHOUT_CURVES)
    return min(decay, _tuning.MOST_SHRINKAGE / _rate(settings, n_rows, is_taught))


def _term(settings: Settings, situation: FitConditions, is_taught: bool) -> Term:
    # Training that may end at any epoch cannot leave the term until late.
    may_end = situation.stops_early or situation.callbacks_may_stop
    is_whole_fit = not (may_end or situation.is_stream or situation.goes_on)
    comes_late = is_taught and settings.learns and is_whole_fit
    # Past lambda 0.75 a network hides its minor columns under the floor, so the floor sinks.
    floor = _tuning.RANK_FLOOR * min(1, 4 * (1 - settings.consensus_lambda)) ** 3
    explainers = resolve_explainers(settings.explainers).values()
    are_slopes = all(each.kind == "slope" for each in explainers)
    return Term(
        plain_share=_tuning.PLAIN_SHARE if comes_late else 0.0,
        ramp=_ramp(settings, situation, is_taught),
        alternates=is_taught and settings.is_built_in and settings.learns,
        scale=_scale(settings, situation, are_slopes) if is_taught else 1.0,
        rank_floor=max(_tuning.LOWEST_RANK_FLOOR, floor),
        rank_knee=_tuning.RANK_KNEE if is_taught else None,
        shortcuts=is_taught and settings.is_built_in,
        max_rows=min(explainer._training_rows for explainer in explainers),
        keeps_effects=settings.keeps_effects,
        spares_weak_signal=settings.keeps_effects and is_taught and is_auto(settings.teacher),
        named_columns=situation.named_columns,
        anchor=_anchor(settings, are_slopes) if comes_late else 0.0,
    )


def _scale(settings: Settings, situation: FitConditions, are_slopes: bool) -> float:
    # More rows are more evidence, against which the term should weigh less.
    n_rows = situation.n_rows + situation.n_earlier_rows
    scale = _clip((_tuning.SCALE_ROWS / n_rows) ** 0.5, *_tuning.SCALE)
    if not settings.keeps_effects:
        return scale
    scale *= _tuning.SLOPE_SCALE if are_slopes else _tuning.CONTRIBUTION_SCALE
    if not is_auto(settings.teacher):
        scale *= _tuning.UNKNOWN_SIGNAL_SCALE
    return scale


def _anchor(settings: Settings, are_slopes: bool) -> float:
    if not settings.keeps_effects:
        return 0.0
    if settings.consensus_focus == "top":
        return _tuning.TOP_ANCHOR
    # A twin costs a second run of the later epochs, which slopes can do without.
    return 0.0 if are_slopes else _tuning.ANCHOR


def _ramp(settings: Settings, situation: FitConditions, is_taught: bool) -> float:
    if situation.is_stream or not settings.consensus_lambda:
        return 0.0
    if not settings.is_built_in:
        # From random weights, a high lambda would collapse the fit if it came at once.
        return _tuning.OWN_MODULE_RAMP
    return _tuning.TAUGHT_RAMP if is_taught else _tuning.LABEL_RAMP


def _paper(settings: Settings, situation: FitConditions, is_taught: bool) -> Recipe:
    """The values of Schwarzschild et al."""
    max_epochs = _or(settings.max_epochs, 30 if settings.consensus_lambda <= 0.25 else 50)
    batch_size = _batch_size(settings, situation.n_rows, 64)
    network = NetworkRecipe(_sizes(settings, (100, 100, 100)), settings.activation)
    schedule = Schedule(
        max_epochs=1 if situation.is_stream else int(max_epochs),
        batch_size=batch_size,
        lr=float(_or(settings.lr, 5e-4)),
        weight_decay=float(_or(settings.weight_decay, 2e-4)),
        mixed_rows=_mixed_rows(batch_size, is_taught),
        early_stopping=situation.stops_early,
    )
    term = Term(
        explained_class="true",
        rank_strength=0.2,
        normalize=False,
        keeps_effects=settings.keeps_effects,
        named_columns=situation.named_columns,
    )
    return Recipe(network, schedule, term)


def _has_curves(settings: Settings) -> bool:
    return settings.is_built_in and is_auto(settings.scaling)


def _sizes(settings: Settings, default: tuple[int, ...]) -> tuple[int, ...]:
    sizes = _or(settings.hidden_layer_sizes, default)
    if isinstance(sizes, Integral):
        return (int(sizes),)
    return tuple(int(size) for size in sizes)


def _batch_size(settings: Settings, n_rows: int, default: int) -> int:
    size = int(_or(settings.batch_size, default))
    return n_rows if size == -1 else size


def _mixed_rows(batch_size: int, is_taught: bool) -> int:
    return max(_tuning.MIXED_PER_BATCH, batch_size // 2) if is_taught else 0


def _clip(value: Any, low: Any, high: Any) -> Any:
    return min(high, max(low, value))


def _or(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value
