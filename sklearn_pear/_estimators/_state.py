"""The saved form of a fitted estimator: a format version and plain CPU data.

No private class is pickled, so files and classes may move. The fields of the settings and of the
recipe are part of the format. To change it, raise FORMAT_VERSION and add a step to MIGRATIONS.
"""

from copy import deepcopy
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from sklearn_pear._estimators._migrations import MIGRATIONS
from sklearn_pear._estimators._saved_inputs import dump_inputs, load_inputs
from sklearn_pear._training._fitted import ARCHITECTURES, FittedModel, Progress
from sklearn_pear._training._recipe import NetworkRecipe, Recipe, Schedule, Term
from sklearn_pear._training._settings import Settings
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Classification, Regression, Task

FORMAT_VERSION = 3


def migrate(state: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    version = state.get("format_version")
    if not isinstance(version, int) or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version!r}, but this sklearn_pear reads formats up "
            f"to {FORMAT_VERSION}. Upgrade sklearn_pear to open a newer format."
        )
    for step in range(version, FORMAT_VERSION):
        state = MIGRATIONS[step](state, defaults)
    return state


def dump_model(model: FittedModel) -> dict[str, Any]:
    return {
        "inputs": dump_inputs(model.inputs),
        "task": _dump_task(model.task),
        "architecture": model.architecture.name,
        "module": model.architecture.dump(model.module),
        "settings": dict(vars(model.settings)),
        "recipe": asdict(model.recipe),
        "progress": {each.name: getattr(model.progress, each.name) for each in fields(Progress)},
    }


def load_model(state: dict[str, Any]) -> FittedModel:
    architecture = ARCHITECTURES[state["architecture"]]
    return FittedModel(
        inputs=load_inputs(state["inputs"]),
        task=_load_task(state["task"]),
        architecture=architecture,
        module=architecture.load(state["module"]).eval(),
        settings=Settings(**state["settings"]),
        recipe=_load_recipe(state["recipe"]),
        progress=Progress(**deepcopy(state["progress"])),
    )


def _load_recipe(state: dict[str, Any]) -> Recipe:
    network = NetworkRecipe(**state["network"])
    return Recipe(network, Schedule(**state["schedule"]), Term(**state["term"]))


def _dump_task(task: Task) -> dict[str, Any]:
    if isinstance(task, Regression):
        link = task.link
        scaling = {
            "shift": link.shift.tolist(),
            "scale": link.scale.tolist(),
            "growth": link.growth,
            "knee": link.knee,
        }
        loss = {"loss": task.loss.name, "quantile": task.quantile, "power": task.loss.power}
        return {**scaling, **loss, "unit": task.unit}
    return {"classes": task.labels}


def _load_task(state: dict[str, Any]) -> Task:
    if "classes" in state:
        return Classification(np.array(state["classes"]))
    link = Link(np.array(state["shift"]), np.array(state["scale"]), state["growth"], state["knee"])
    loss = make_regression_loss(state["loss"], state["quantile"], state["power"])
    return Regression(link, loss, state["unit"])
