"""Brings the saved state of a model up to the current format.

A step maps plain data to plain data. It imports nothing from this package and spells out its own
values, so that no later change of the code or of a default can lock away or alter an old model.
A released step is never edited.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import helmert

State = dict[str, Any]

FORMAT_VERSION = 6


def migrate_model(state: State) -> State:
    version = state.get("format_version")
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version!r}, but this sklearn_pear reads formats up "
            f"to {FORMAT_VERSION}. Upgrade sklearn_pear to open a newer format."
        )
    for step in range(version, FORMAT_VERSION):
        state = _STEPS[step](state)
    return state


def _with_parameters(state: State, shared: State, of_regressor: State) -> State:
    """Give new parameters the values under which the estimator does what it did without them."""
    is_regressor = "class_weight" not in state["attributes"]
    attributes = {**shared, **(of_regressor if is_regressor else {}), **state["attributes"]}
    fit = state["fit"]
    if fit is not None:
        fit = {**fit, "settings": {**shared, **of_regressor, **fit["settings"]}}
    return {"attributes": attributes, "fit": fit}


def _mean_weight(fit: State) -> float:
    """Formats 2 and 3 hold NaN for a model that was first saved in format 1."""
    return float(np.nan_to_num(fit["progress"]["mean_weight"], nan=1.0))


# Format 1

_SETTINGS_OF_FORMAT_1 = {
    "consensus_lambda": 0.5,
    "consensus_mu": 0.5,
    "explainers": ("grad", "intgrad"),
    "explained_output": "logit",
    "background_size": 100,
    "max_epochs": "auto",
    "batch_size": "auto",
    "lr": "auto",
    "weight_decay": "auto",
    "early_stopping": "auto",
    "class_weight": None,
    "device": "cpu",
    "warm_start": False,
    "verbose": 0,
}


def _from_format_1(state: State) -> State:
    """It had no teacher, no constraints and one regression loss."""
    attributes = {key: value for key, value in state["attributes"].items() if key != "classes_"}
    fit = state["fit"] and _fit_from_format_1(state["fit"], state["attributes"])
    return _with_parameters(
        {"attributes": attributes, "fit": fit},
        shared={"teacher": None, "monotonic_cst": None},
        of_regressor={"loss": "squared_error", "quantile": None},
    )


def _fit_from_format_1(fit: State, attributes: State) -> State:
    facts = fit["facts"]
    if "classes_" in attributes:
        task = {"classes": attributes["classes_"]}
    else:
        task = {"shift": facts["y_mean"], "scale": facts["y_scale"], "growth": 0.0}
        task |= {"loss": "squared_error", "quantile": None, "unit": 1.0}
    labels = fit["inputs"]["labels"]
    is_empty = fit["inputs"]["encoder"]["empty"]
    # Only the settings that shape the network were kept. The others are taken from the parameters.
    settings = {name: attributes.get(name, value) for name, value in _SETTINGS_OF_FORMAT_1.items()}
    return {
        "inputs": {
            **fit["inputs"],
            "rare": {},
            "unfilled": {},
            "kinds": {j: "empty" for j in range(len(labels)) if is_empty[j]},
            "from_frame": labels != list(range(len(labels))),
        },
        "task": task,
        "architecture": "own" if "own" in fit["module"] else "built-in",
        # Inputs without a curve never went flat.
        "module": {"signs": None, "reach": math.inf, **fit["module"]},
        "settings": {**settings, **facts["structure"], "callbacks": None, "random_state": None},
        "progress": {
            "seed": facts["seed"],
            "n_rows": facts["n_rows"],
            "mean_weight": 1.0,
            **fit["progress"],
        },
    }


# Format 2


def _from_format_2(state: State) -> State:
    """It had one curve per input, one pool of rare levels, and a term that could erase effects."""
    state = _with_parameters(
        state,
        shared={"keep_effects": False, "consensus_focus": "all"},
        of_regressor={"power": 1.5},
    )
    return {**state, "fit": state["fit"] and _fit_from_format_2(state["fit"])}


def _fit_from_format_2(fit: State) -> State:
    task = fit["task"]
    if "classes" not in task:
        task = {**task, "power": None, "knee": 0.0}
    module = dict(fit["module"])
    if module.get("curves") is not None:
        module["curves"] = {**module["curves"], "parents": np.zeros(0, dtype=int)}
    # The only trace of sample weights is their mean, which class weights also change.
    shows_weights = not math.isclose(_mean_weight(fit), 1)
    had_weights = shows_weights and fit["settings"]["class_weight"] is None
    return {
        **fit,
        "inputs": {**fit["inputs"], "pools": {}, "orders": {}, "ranked": [], "zones": {}},
        "task": task,
        "module": module,
        "recipe": _recipe_of_format_2(fit),
        "progress": {**fit["progress"], "had_weights": had_weights, "had_groups": False},
    }


def _recipe_of_format_2(fit: State) -> State:
    """None was saved. Only `net_` reads that of a finished fit, so typical values will do."""
    settings = fit["settings"]
    module = fit["module"]
    is_paper = settings["recipe"] == "paper"

    def setting(name: str, in_paper: float, by_default: float) -> Any:
        if isinstance(settings[name], Real) and settings[name] >= 0:
            return settings[name]
        return in_paper if is_paper else by_default

    network = {
        "hidden_layer_sizes": tuple(len(bias) for _, bias in module.get("layers", [])[:-1]),
        "activation": settings["activation"],
        "curves": module.get("curves") is not None,
        "extra_curves": False,
        "linear_path": module.get("linear_path") is not None,
        "linear_start": module.get("linear_path") is not None,
    }
    schedule = {
        "max_epochs": max(1, len(fit["progress"]["history"])),
        "batch_size": setting("batch_size", 64, 128),
        "lr": setting("lr", 5e-4, 5e-3),
        "weight_decay": setting("weight_decay", 2e-4, 0.3),
        "curve_decay": 0.0 if is_paper else 0.3,
        "beta2": 0.999 if is_paper else 0.95,
        "mixed_rows": 0,
        "final_rate": None if is_paper else 0.0,
        "early_stopping": False,
        "averaged_epochs": 0.0,
    }
    term = {
        "plain_share": 0.0,
        "ramp": 0.0,
        "alternates": False,
        "scale": 1.0,
        "explained_class": "true" if is_paper else "predicted",
        "rank_strength": 0.2 if is_paper else None,
        "normalize": not is_paper,
        "rank_floor": 0.03,
        "rank_knee": None,
        "shortcuts": False,
        "max_rows": None if is_paper else 64,
        "keeps_effects": False,
        "spares_weak_signal": False,
        "named_columns": (),
        "anchor": 0.0,
    }
    return {"network": network, "schedule": schedule, "term": term}


# Format 3


def _from_format_3(state: State) -> State:
    state = _with_parameters(state, shared={"reasons_for": "auto"}, of_regressor={})
    return {**state, "fit": state["fit"] and _fit_from_format_3(state["fit"])}


def _fit_from_format_3(fit: State) -> State:
    task = fit["task"]
    if "classes" not in task:
        task = {**task, "floor": [-math.inf] * len(task["shift"]), "floor_width": 0.0}
    return {
        **fit,
        "inputs": {**fit["inputs"], "hidden": {}, "centres": {}, "background_is_real": True},
        "task": task,
        "progress": {**fit["progress"], "mean_weight": _mean_weight(fit), **_traces_of_calls(fit)},
    }


def _traces_of_calls(fit: State) -> State:
    """Format 3 noted no stream, warm start or validation rows, but its schedule shows most."""
    settings = fit["settings"]
    schedule = fit["recipe"]["schedule"]
    was_stream = schedule["max_epochs"] == 1 and settings["max_epochs"] != 1
    went_on = len(fit["progress"]["history"]) > schedule["max_epochs"]
    # Left to itself, only a fit without a teacher, outside the paper's recipe, stopped early.
    never_stops = schedule["mixed_rows"] > 0 or settings["recipe"] == "paper"
    stopped_unasked = schedule["early_stopping"] and settings["early_stopping"] == "auto"
    return {
        "came_in_steps": was_stream or went_on,
        "had_validation": stopped_unasked and never_stops,
    }


# Format 4

# By focus, its weights of the gradients, the order of LIME and SHAP, and their first reasons.
_WEIGHTS_OF_FORMAT_4 = {
    "auto": (0.33, 0.54, 0.13),
    "all": (0.38, 0.62, 0.0),
    "top": (0.22, 0.1, 0.68),
}


def _from_format_4(state: State) -> State:
    """It trained in one run, and its network had no main effects apart from its curves."""
    return {**state, "fit": state["fit"] and _fit_from_format_4(state["fit"])}


def _fit_from_format_4(fit: State) -> State:
    term = fit["recipe"]["term"]
    outcome = {"position": term.get("outcome_position"), "sign": term.get("outcome_sign", 1)}
    if outcome["position"] is None and len(fit["task"].get("classes", ())) == 2:
        outcome["position"] = 1  # older formats explained the second class
    module = fit["module"]
    moments = dict(fit["progress"]["moments"])
    if "own" not in module:
        module = _network_from_format_4(module, is_classifier="classes" in fit["task"])
        if "linear_path" in moments:
            width = module["linear_path"].shape[1]
            moments["linear_path"] = {
                key: _widened(values, width) if np.ndim(values) else values
                for key, values in moments["linear_path"].items()
            }
    return {
        **fit,
        "inputs": _inputs_from_format_4(fit["inputs"]),
        "module": module,
        "outcome": outcome,
        "importances": None,  # estimated on first use, from the background
        "recipe": _recipe_from_format_4(fit),
        "progress": {**fit["progress"], "moments": moments},
    }


def _inputs_from_format_4(inputs: State) -> State:
    encoder = inputs["encoder"]
    background = np.array(inputs["background"])
    widths = np.maximum(encoder["n_levels"], 1) + encoder["flagged"]
    for flag in (np.cumsum(widths) - 1)[encoder["flagged"] & (encoder["n_levels"] == 0)]:
        background[background[:, flag] == 1, flag - 1] = np.nan
    unfilled = {
        (number, flag): _with_bins_for_tied_maxima(statistics, np.zeros((0, 1)))
        for (number, flag), statistics in inputs["unfilled"].items()
    }
    return {
        **inputs,
        "statistics": _with_bins_for_tied_maxima(inputs["statistics"], background),
        "unfilled": unfilled,
        "merged": {},
        "padded": {},
        "rarely_missing": [],
    }


def _with_bins_for_tied_maxima(statistics: State, sample: np.ndarray) -> State:
    """Up to format 3, an input with over three quarters of its rows at its maximum had one bin.

    If a share p of the rows lies below the maximum, by d on average, the whole bin's mean lies
    p * d below it, and likewise for squared distances. That gives the moments of the lower values.
    For a flag it also gives p, which is otherwise estimated from the `sample`.
    """
    found = {name: np.array(values) for name, values in statistics.items()}
    for position, (low, first_quartile, *_, top) in enumerate(found["edges"]):
        if not low < first_quartile == top or found["bin_share"][position, -1]:
            continue
        distance = top - found["bin_mean"][position, 0]
        squared_distance = found["bin_std"][position, 0] ** 2 + distance**2
        least_share = distance**2 / squared_distance
        if math.isclose(squared_distance / distance, top - low, rel_tol=1e-6):
            share, mean, std = least_share, low, 0.0
        else:
            values = sample[:, position]
            is_below = values[~np.isnan(values)] < top
            # With none in the sample, the lower values are taken to be evenly spread.
            share = is_below.mean() if is_below.any() else 4 / 3 * least_share
            share = max(least_share, min(share, 0.25))
            mean = top - distance / share
            std = math.sqrt(max(squared_distance / share - (distance / share) ** 2, 0))
        found["bin_share"][position] = (
            found["bin_share"][position, 0] * np.r_[share, 0, 0, 1 - share]
        )
        found["bin_mean"][position] = mean, 0, 0, top
        found["bin_std"][position] = std, 0, 0, 0
    return found


def _network_from_format_4(module: State, is_classifier: bool) -> State:
    """The main effects are zero, and the linear path reads the other units with zero weights."""
    n_units = module["layers"][0][0].shape[1]
    n_outputs = len(module["layers"][-1][1])
    path = module["linear_path"]
    curves = module["curves"]
    loadings = None
    if curves is not None:
        loadings = -helmert(n_outputs)[:10] if is_classifier else np.eye(n_outputs)
        loadings = loadings.astype(np.float32)
        n_curved, n_knots = curves["knots"].shape
        curves = {**curves, "effects": np.zeros((n_curved, len(loadings), n_knots), np.float32)}
        if path is None:
            path = np.zeros((n_outputs, 0), np.float32)
    path = None if path is None else _widened(path, n_units)
    return {**module, "curves": curves, "loadings": loadings, "linear_path": path}


def _widened(weights: np.ndarray, width: int) -> np.ndarray:
    return np.pad(weights, [(0, 0), (0, width - weights.shape[1])])


def _recipe_from_format_4(fit: State) -> State:
    term = fit["recipe"]["term"]
    settings = fit["settings"]
    groups = []
    if term.get("has_both_pairs"):
        gradients, order, first_reasons = _WEIGHTS_OF_FORMAT_4[settings["consensus_focus"]]
        for labels, output, weights in [
            (("grad", "intgrad"), "log_odds", (gradients, 0.0)),
            (("lime", "shap"), "probability", (order, first_reasons)),
        ]:
            if settings["explained_output"] != "auto":
                output = settings["explained_output"]
            group = {"labels": labels, "output": output, "max_rows": 48}
            groups.append({**group, "order_weight": weights[0], "first_reason_weight": weights[1]})
    loss = {
        "groups": groups,
        "scale": term["scale"],
        "listed_columns": term["named_columns"],
        "explained_class": term["explained_class"],
        "rank_strength": term["rank_strength"],
        "rank_floor": term["rank_floor"] if term["normalize"] else None,
        "rank_knee": term["rank_knee"],
        "approximates": term["shortcuts"],
    }
    first_phase = {**fit["recipe"]["schedule"], "has_consensus": True}
    return {"loss": loss, "first_phase": first_phase, "second_phase": None, "corrects": False}


# Format 5


def _from_format_5(state: State) -> State:
    """Only its recipe differs: a whole network could have a second phase, and used shortcuts."""
    fit = state["fit"]
    return {**state, "fit": fit and {**fit, "recipe": _recipe_from_format_5(fit["recipe"])}}


def _recipe_from_format_5(recipe: State) -> State:
    gone = ("approximates", "size_weight", "first_reason_weight")
    groups = [
        {key: value for key, value in group.items() if key not in gone}
        | {"reason_weight": group["first_reason_weight"]}
        for group in recipe["loss"]["groups"]
    ]
    loss = {key: value for key, value in recipe["loss"].items() if key not in gone}
    first_phase = recipe["first_phase"]
    second_phase = recipe["second_phase"]
    if second_phase and not recipe["corrects"]:
        first_phase = {**first_phase, "has_consensus": True}
        second_phase = None
    loss = {**loss, "groups": groups}
    return {"loss": loss, "first_phase": first_phase, "second_phase": second_phase}


# By the format that each step reads.
_STEPS: dict[int, Callable[[State], State]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
    4: _from_format_4,
    5: _from_format_5,
}
