"""Every default that was chosen by measurement, and the paper's values beside them."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.nn._disagreement import RANK_FLOOR


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit. Those without a default are what "auto" stands for."""

    hidden_layer_sizes: tuple[int, ...]
    max_epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    early_stopping: bool
    scaling: str | None
    teacher: Any = None  # "auto" is the built-in one
    mixed_rows: int = 0  # in each batch
    plain_share: float = 0.0  # of the epochs, before the consensus term sets in
    alternates: bool = False  # the consensus term comes on every second step, twice as strong
    activation: str = "relu"
    curves: bool = False
    curve_decay: float = 0.3
    linear_path: bool = False
    linear_start: bool = False
    beta2: float = 0.999
    final_rate: float | None = None  # the rate rises briefly, then falls to this share of lr
    ramp: float = 0.0  # the share of the later steps over which lambda rises from zero
    averaged_epochs: float = 0.0  # the horizon of the weight average, under early stopping
    explained_class: str = "predicted"
    rank_strength: float | None = None
    normalize: bool = True
    rank_floor: float = RANK_FLOOR
    rank_knee: float | None = None
    consensus_scale: float = 1.0
    shortcuts: bool = False
    max_rows: int | None = None

    def for_one_pass(self, all_rows: "Recipe") -> "Recipe":
        """For a chunk of a stream: a constant rate, and the decay that suits the rows so far."""
        return replace(
            self,
            max_epochs=1,
            weight_decay=all_rows.weight_decay,
            consensus_scale=all_rows.consensus_scale,
            early_stopping=False,
            final_rate=None,
            ramp=0.0,
            plain_share=0.0,
        )

    def for_stopping(self) -> "Recipe":
        """Training that may end at any epoch cannot leave the consensus term until late."""
        falls = self.final_rate is not None and self.early_stopping and self.averaged_epochs
        return replace(self, plain_share=0.0, final_rate=0.1 if falls else self.final_rate)


def resolve_recipe(settings: Settings, n_rows: int) -> Recipe:
    if settings.batch_size == -1:
        settings = replace(settings, batch_size=n_rows)
    recipe = _paper(settings) if settings.recipe == "paper" else _default(settings, n_rows)
    chosen = {
        field.name: getattr(settings, field.name)
        for field in fields(Recipe)
        if hasattr(settings, field.name) and not is_auto(getattr(settings, field.name))
    }
    if isinstance(sizes := chosen.get("hidden_layer_sizes"), Integral):
        chosen["hidden_layer_sizes"] = (sizes,)
    recipe = replace(recipe, **chosen)
    return replace(
        recipe, mixed_rows=0 if recipe.teacher is None else max(96, recipe.batch_size // 2)
    )


def _default(settings: Settings, n_rows: int) -> Recipe:
    """No setting jumps with the number of rows, so that a fold predicts the refit."""
    built_in, learns = settings.module is None, settings.consensus_lambda < 1
    curves, lr = built_in and is_auto(settings.scaling), _or(settings.lr, 5e-3)
    batch_size = _or(settings.batch_size, _clip(n_rows // 16, 32, 256))
    # Past lambda 0.75 a network hides its minor columns under the floor, so the floor sinks.
    floor = max(1e-4, RANK_FLOOR * min(1, 4 * (1 - settings.consensus_lambda)) ** 3)
    explainers = resolve_explainers(settings.explainers).values()
    on_labels = Recipe(
        hidden_layer_sizes=(128, 128, 128),
        max_epochs=_epochs(max(_clip(0.6 * n_rows, 300, 1250), n_rows / 6), n_rows, batch_size),
        batch_size=batch_size,
        lr=lr,
        # Decay pulls the network towards its linear path, the harder the fewer the rows.
        weight_decay=min(4000 / n_rows, 30.0 if curves else 1.0, 0.15 / lr) if built_in else 0.01,
        early_stopping=True,
        scaling="median" if curves else "standard",
        curves=curves,
        linear_path=built_in,
        linear_start=built_in and learns,
        beta2=0.95,
        final_rate=0.0,
        # From random weights, a high lambda would collapse the fit if it came at once.
        ramp=0.05 if built_in else 1 / 3,
        averaged_epochs=2.0 if built_in else 0.0,
        rank_floor=floor,
        max_rows=min(explainer._training_rows for explainer in explainers),
    )
    teacher = _or(settings.teacher, "auto" if built_in and learns else None)
    return on_labels if teacher is None else _taught(on_labels, settings, teacher, n_rows)


def _taught(recipe: Recipe, settings: Settings, teacher: Any, n_rows: int) -> Recipe:
    """A teacher's answers cannot be overfitted, so no rows are held out and the decay is light."""
    batch_size = _or(
        settings.batch_size, max(_clip(n_rows // 16, 32, 128), min(256, n_rows // 400))
    )
    lr = _or(settings.lr, _clip(0.6 / n_rows**0.5, 4e-3, 1e-2))
    n_steps = max(300, 55 * n_rows ** (1 / 3), n_rows / 6 - 1000)
    return replace(
        recipe,
        teacher=teacher,
        hidden_layer_sizes=(8 * round(_clip(n_rows**0.5, 64, 128) / 8),) * 3,
        max_epochs=_epochs(n_steps, n_rows, batch_size),
        batch_size=batch_size,
        lr=lr,
        weight_decay=min(0.3, 0.15 / lr) if recipe.linear_path else recipe.weight_decay,
        curve_decay=min(recipe.curve_decay, 2000 / n_rows),
        early_stopping=False,
        plain_share=0.45 if settings.consensus_lambda < 1 else 0.0,
        ramp=0.1 if recipe.linear_path else recipe.ramp,
        alternates=recipe.linear_path and settings.consensus_lambda < 1,
        rank_knee=0.01,
        # More rows are more evidence, against which the consensus term should weigh less.
        consensus_scale=_clip((2500 / n_rows) ** 0.5, 0.7, 1.4),
        shortcuts=recipe.linear_path,
    )


def _epochs(n_steps: float, n_rows: int, batch_size: int) -> int:
    return _clip(round(min(n_steps, 20_000) / math.ceil(n_rows / batch_size)), 5, 150)


def _clip(value: Any, low: Any, high: Any) -> Any:
    return min(high, max(low, value))


def _paper(settings: Settings) -> Recipe:
    return Recipe(
        hidden_layer_sizes=(100, 100, 100),
        max_epochs=30 if settings.consensus_lambda <= 0.25 else 50,
        batch_size=64,
        lr=5e-4,
        weight_decay=2e-4,
        early_stopping=False,
        scaling="minmax",
        explained_class="true",
        rank_strength=0.2,
        normalize=False,
    )


def _or(value: Any, default: Any) -> Any:
    return default if is_auto(value) else value
