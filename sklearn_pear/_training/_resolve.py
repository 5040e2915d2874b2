"""What each "auto" stands for. No value jumps with the rows, so that a fold predicts the refit."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from sklearn_pear import _tuning
from sklearn_pear._outcome import Outcome
from sklearn_pear._teaching._folds import MAX_ROWS
from sklearn_pear._training._batches import count_batches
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
    n_columns: int = 0
    n_inputs: int = 0
    outcome: Outcome = field(default_factory=Outcome)
    # These are known once the built-in teacher is fitted.
    teacher_loss: float | None = None  # on held-out rows
    intricacy: float = 1.0  # how much the network has to learn beyond its additive start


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


def resolve_recipe(settings: Settings, conditions: FitConditions) -> Recipe:
    is_taught = resolve_teacher(settings, conditions.is_stream) is not None
    if settings.is_paper:
        return _paper(settings, conditions, is_taught)
    return Recipe(
        _network(settings, conditions.n_rows, is_taught),
        _schedule(settings, conditions, is_taught),
        _term(settings, conditions, is_taught),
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


def _schedule(settings: Settings, conditions: FitConditions, is_taught: bool) -> Schedule:
    n_rows = conditions.n_rows
    batch_size = _batch_size(settings, n_rows, _default_batch_size(n_rows, is_taught))
    max_epochs = _or(settings.max_epochs, sum(_count_epochs(settings, conditions, is_taught)))
    samples_rows = is_taught and is_auto(settings.max_epochs) and not conditions.is_stream
    is_averaged = conditions.stops_early and settings.is_built_in
    final_rate: float | None = _tuning.STOPPING_FINAL_RATE if is_averaged else 0.0
    if conditions.is_stream or conditions.callbacks_set_the_rate:
        final_rate = None
    # A chunk of a stream gets the decay that suits all the rows so far.
    decay = _weight_decay(settings, n_rows + conditions.n_earlier_rows, is_taught)
    curve_decay = _tuning.CURVE_DECAY
    if is_taught:
        curve_decay = min(curve_decay, _tuning.CURVE_DECAY_ROWS / n_rows)
    return Schedule(
        max_epochs=1 if conditions.is_stream else int(max_epochs),
        batch_size=batch_size,
        lr=_rate(settings, n_rows, is_taught),
        weight_decay=float(_or(settings.weight_decay, decay)),
        curve_decay=curve_decay,
        beta2=_tuning.BETA2,
        mixed_rows=_mixed_rows(batch_size, is_taught),
        most_batches=_tuning.EPOCH_BATCHES if samples_rows else None,
        final_rate=final_rate,
        early_stopping=conditions.stops_early,
        averaged_epochs=_tuning.AVERAGED_EPOCHS if is_averaged else 0.0,
    )


def _default_batch_size(n_rows: int, is_taught: bool) -> int:
    smallest, largest = _tuning.TAUGHT_BATCH
    size = n_rows // _tuning.BATCHES_PER_EPOCH
    if is_taught:
        size = max(min(size, largest), n_rows // _tuning.MOST_BATCHES)
    return _clip(size, smallest, _tuning.LARGEST_BATCH)


def _count_epochs(
    settings: Settings, conditions: FitConditions, is_taught: bool
) -> tuple[int, int]:
    """The plain epochs, in which the network learns what its start misses, and the later ones."""
    n_rows = conditions.n_rows
    batch_size = _batch_size(settings, n_rows, _default_batch_size(n_rows, is_taught))
    per_epoch = count_batches(n_rows, batch_size)
    if not is_taught:
        for_small = min(_tuning.STEPS_PER_ROW * n_rows, _tuning.LABEL_STEPS)
        n_steps = _clip(max(for_small, n_rows / _tuning.ROWS_PER_STEP), *_tuning.N_STEPS)
        return 0, _clip(round(n_steps / per_epoch), *_tuning.N_EPOCHS)
    per_epoch = min(per_epoch, _tuning.EPOCH_BATCHES)
    later = _clip(_tuning.LATER_STEPS_PER_CUBE_ROOT * n_rows ** (1 / 3), *_tuning.LATER_STEPS)
    plain = _tuning.PLAIN_STEPS_PER_ROOT * min(n_rows, MAX_ROWS) ** 0.5
    if _has_curves(settings):
        plain *= conditions.intricacy
    most = _tuning.N_EPOCHS[1] // 2
    return min(round(plain / per_epoch), most), _clip(round(later / per_epoch), 1, most)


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


def _term(settings: Settings, conditions: FitConditions, is_taught: bool) -> Term:
    # Training that may end at any epoch cannot leave the term until late.
    may_end = conditions.stops_early or conditions.callbacks_may_stop
    is_whole_fit = not (may_end or conditions.is_stream or conditions.goes_on)
    comes_late = is_taught and settings.learns and is_whole_fit
    # Past lambda 0.75 a network hides its minor columns under the floor, so the floor sinks.
    floor = _tuning.RANK_FLOOR * min(1, 4 * (1 - settings.consensus_lambda)) ** 3
    explainers = resolve_explainers(settings.own_explainers).values()
    has_both_pairs = is_auto(settings.explainers) and _affords_second_pair(conditions)
    mix = "contributions"
    if has_both_pairs:
        mix = "both pairs"
    elif all(each.kind == "slope" for each in explainers):
        mix = "slopes"
    anchor = _tuning.TOP_ANCHOR if settings.consensus_focus == "top" else _tuning.ANCHOR[mix]
    plain, later = _count_epochs(settings, conditions, is_taught)
    return Term(
        plain_share=plain / (plain + later) if comes_late else 0.0,
        ramp=_ramp(settings, conditions, is_taught),
        rate_share=_tuning.LATER_RATE if has_both_pairs and settings.consensus_lambda else 1.0,
        scale=_scale(settings, conditions, mix) if is_taught or has_both_pairs else 1.0,
        rank_floor=max(_tuning.LOWEST_RANK_FLOOR, floor),
        rank_knee=_tuning.RANK_KNEE if is_taught else None,
        shortcuts=has_both_pairs or (is_taught and settings.is_built_in),
        max_rows=min(explainer._training_rows for explainer in explainers),
        keeps_effects=settings.keeps_effects,
        named_columns=conditions.named_columns,
        anchor=anchor if is_taught and settings.keeps_effects else 0.0,
        anchor_floor=_tuning.ANCHOR_FLOOR[mix],
        has_both_pairs=has_both_pairs,
        outcome_position=conditions.outcome.position,
        outcome_sign=conditions.outcome.sign,
    )


def _affords_second_pair(conditions: FitConditions) -> bool:
    is_narrow = conditions.n_columns <= _tuning.MOST_COLUMNS_FOR_BOTH_PAIRS
    return is_narrow and conditions.n_inputs <= _tuning.MOST_INPUTS_FOR_BOTH_PAIRS


def _scale(settings: Settings, conditions: FitConditions, mix: str) -> float:
    """In proportion to the loss, so that agreement costs the same share of it on every table."""
    loss = _tuning.TYPICAL_LOSS if conditions.teacher_loss is None else conditions.teacher_loss
    return loss * (_tuning.STRENGTH[mix] if settings.keeps_effects else _tuning.FREE_STRENGTH)


def _ramp(settings: Settings, conditions: FitConditions, is_taught: bool) -> float:
    if conditions.is_stream or not settings.consensus_lambda:
        return 0.0
    if not settings.is_built_in:
        # From random weights, a high lambda would collapse the fit if it came at once.
        return _tuning.OWN_MODULE_RAMP
    return _tuning.TAUGHT_RAMP if is_taught else _tuning.LABEL_RAMP


def _paper(settings: Settings, conditions: FitConditions, is_taught: bool) -> Recipe:
    """The values of Schwarzschild et al."""
    max_epochs = _or(settings.max_epochs, 30 if settings.consensus_lambda <= 0.25 else 50)
    batch_size = _batch_size(settings, conditions.n_rows, 64)
    network = NetworkRecipe(_sizes(settings, (100, 100, 100)), settings.activation)
    schedule = Schedule(
        max_epochs=1 if conditions.is_stream else int(max_epochs),
        batch_size=batch_size,
        lr=float(_or(settings.lr, 5e-4)),
        weight_decay=float(_or(settings.weight_decay, 2e-4)),
        mixed_rows=_mixed_rows(batch_size, is_taught),
        early_stopping=conditions.stops_early,
    )
    term = Term(
        explained_class="true",
        rank_strength=0.2,
        normalize=False,
        keeps_effects=settings.keeps_effects,
        named_columns=conditions.named_columns,
        anchor_floor=_tuning.ANCHOR_FLOOR["slopes"],
        outcome_position=conditions.outcome.position,
        outcome_sign=conditions.outcome.sign,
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
