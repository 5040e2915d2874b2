"""Each step takes a saved state of its format, and returns one of the next."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_pear._estimators._saved_inputs import inputs_from_format_2
from sklearn_pear._training._resolve import FitConditions, resolve_recipe
from sklearn_pear._training._settings import Settings

State = dict[str, Any]


def _from_format_1(state: State, defaults: State) -> State:
    """Format 1 kept no settings of the fit, so the estimator's parameters stand in."""
    attributes = dict(state["attributes"])
    fit = state["fit"]
    if fit is None:
        return state
    facts = fit["facts"]
    settings = Settings.of(SimpleNamespace(**{**defaults, **attributes}))
    try:
        settings.check()
    except ValueError:
        # Parameters spoilt by set_params after the fit must not lock the model away.
        settings = Settings.of(SimpleNamespace(**defaults))
    if "classes_" in attributes:
        task = {"classes": attributes.pop("classes_")}
    else:
        task = {"shift": facts["y_mean"], "scale": facts["y_scale"], "growth": 0.0}
        task |= {"loss": "squared_error", "quantile": None, "unit": 1.0}
    labels = fit["inputs"]["labels"]
    is_empty = fit["inputs"]["encoder"]["empty"]
    empty = {j: "empty" for j in range(len(labels)) if is_empty[j]}
    model = {
        "inputs": {
            **fit["inputs"],
            "rare": {},
            "unfilled": {},
            "kinds": empty,
            "from_frame": labels != list(range(len(labels))),
        },
        "task": task,
        "architecture": "own" if "own" in fit["module"] else "built-in",
        # Inputs without a curve never went flat.
        "module": {"signs": None, "reach": math.inf, **fit["module"]},
        "settings": {**vars(settings.to_keep()), **facts["structure"]},
        "progress": {
            "seed": facts["seed"],
            "n_rows": facts["n_rows"],
            "mean_weight": math.nan,
            **fit["progress"],
        },
    }
    return {"attributes": attributes, "fit": model}


def _from_format_2(state: State, defaults: State) -> State:
    """Format 2 had one curve per input, a term that could erase effects, and no saved recipe."""
    fit = state["fit"]
    if fit is None:
        return state
    settings = Settings(**{**fit["settings"], "keep_effects": False})
    # Only `net_` reads the recipe of a finished fit, so today's for the same settings stands in.
    teacher = state["attributes"].get("teacher")
    situation = FitConditions(fit["progress"]["n_rows"])
    recipe = resolve_recipe(replace(settings, teacher=teacher), situation)
    recipe = replace(recipe, network=replace(recipe.network, extra_curves=False))
    task = fit["task"]
    if "classes" not in task:
        task = {**task, "power": None, "knee": 0.0}
    module = dict(fit["module"])
    if module.get("curves") is not None:
        module["curves"] = {**module["curves"], "parents": np.zeros(0, dtype=int)}
    model = {
        **fit,
        "inputs": inputs_from_format_2(fit["inputs"]),
        "task": task,
        "progress": _progress_from_format_2(fit["progress"], settings),
        "module": module,
        "settings": dict(vars(settings)),
        "recipe": asdict(recipe),
    }
    return {**state, "fit": model}


def _progress_from_format_2(progress: State, settings: Settings) -> State:
    """The only trace of sample weights is their mean, which class weights also change."""
    mean_weight = progress["mean_weight"]
    shows_weights = not math.isnan(mean_weight) and not math.isclose(mean_weight, 1)
    had_weights = shows_weights and settings.class_weight is None
    return {**progress, "had_weights": had_weights, "had_groups": False}


MIGRATIONS: dict[int, Callable[[State, State], State]] = {1: _from_format_1, 2: _from_format_2}
