"""Each step takes a saved state of its format, and returns one of the next."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from sklearn_pear._training._settings import Settings

State = dict[str, Any]


def _from_format_1(state: State, defaults: State) -> State:
    """Format 1 kept no settings of the fit, so the estimator's parameters stand in."""
    attributes, fit = dict(state["attributes"]), state["fit"]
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
        task = {"shift": facts["y_mean"], "scale": facts["y_scale"]}
    model = {
        "inputs": fit["inputs"],
        "task": task,
        "architecture": "own" if "own" in fit["module"] else "built-in",
        "module": fit["module"],
        "settings": {**vars(settings.to_keep()), **facts["structure"]},
        "progress": {"seed": facts["seed"], "n_rows": facts["n_rows"], **fit["progress"]},
    }
    return {"attributes": attributes, "fit": model}


MIGRATIONS: dict[int, Callable[[State, State], State]] = {1: _from_format_1}
