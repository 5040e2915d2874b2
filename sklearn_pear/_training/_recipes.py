"""Every default that was chosen by measurement, and the paper's values beside them."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from sklearn_pear._training._settings import Settings, is_auto
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.nn._disagreement import RANK_FLOOR

VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 10_000
PATIENCE = 6  # epochs
CURVE_DECAY = 0.3
# Below this a validation set is noise, and the rows are better spent on training.
SMALL_TABLE = 2000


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
    activation: str = "relu"
    curves: bool = False
    linear_path: bool = False
    linear_start: bool = False
    beta2: float = 0.999
    final_rate: float | None = None  # the rate rises briefly, then falls to this share of lr
    ramp: float = 0.0  # the share of the steps over which lambda rises from zero
    averaged_epochs: float = 0.0  # the horizon of the weight average, under early stopping
    explained_class: str = "predicted"
    rank_strength: float | None = None
    normalize: bool = True
    rank_floor: float = RANK_FLOOR
    max_rows: int | None = None

    def for_one_pass(self, all_rows: "Recipe") -> "Recipe":
        """For a chunk of a stream: a constant rate, and the decay that suits the rows so far."""
        return replace(
            self,
            max_epochs=1,
            weight_decay=all_rows.weight_decay,
            early_stopping=False,
            final_rate=None,
            ramp=0.0,
        )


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
    return replace(recipe, **chosen)


def _default(settings: Settings, n_rows: int) -> Recipe:
    built_in, is_small = settings.module is None, n_rows < SMALL_TABLE
    curves = built_in and is_auto(settings.scaling)
    batch_size = _or(settings.batch_size, min(256, max(32, n_rows // 16)))
    lr = _or(settings.lr, 5e-3)
    stops_early = _or(settings.early_stopping, not is_small)
    steps = math.ceil(n_rows / batch_size)
    # More rows bear more epochs. In all, at least about 300 steps and at most about 20,000; and
    # where early stopping guards against too many, about 1,250 if 40 epochs allow.
    epochs = max(25, n_rows // 600, 1250 // steps if stops_early else 0)
    epochs = max(min(epochs, 40, max(5, 20_000 // steps)), min(100, 300 // steps))
    # Decay pulls the network towards its linear path, the harder the fewer the rows.
    decay = min((2500 if is_small else 5000) / n_rows, 30.0 if curves else 1.0, 0.15 / lr)
    # Past lambda 0.75 a network hides its minor columns under the floor, so the floor sinks.
    floor = max(1e-4, RANK_FLOOR * min(1, 4 * (1 - settings.consensus_lambda)) ** 3)
    explainers = resolve_explainers(settings.explainers).values()
    return Recipe(
        hidden_layer_sizes=(128, 128, 128),
        max_epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        weight_decay=decay if built_in else 0.01,
        early_stopping=stops_early,
        scaling="median" if curves else "standard",
        curves=curves,
        linear_path=built_in,
        linear_start=curves and is_small and settings.consensus_lambda < 1,
        beta2=0.95,
        final_rate=0.1 if stops_early and built_in else 0.0,
        ramp=1 / 3,
        averaged_epochs=2.0 if built_in else 0.0,
        rank_floor=floor,
        max_rows=min(explainer._training_rows for explainer in explainers),
    )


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
