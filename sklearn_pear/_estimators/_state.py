"""The saved form of a fitted estimator: plain CPU data, so that files and classes may move.

A change of this form needs a step in `_migrations.py`. The settings and the recipe are more
lenient: a saved field that no longer exists is dropped, and one that was not saved takes its
class's default, which must therefore mean "as before".
"""

from copy import deepcopy
from dataclasses import asdict, fields, is_dataclass
from typing import Any, get_type_hints

import numpy as np

from sklearn_pear._estimators._saved_inputs import dump_inputs, load_inputs
from sklearn_pear._training._fitted import ARCHITECTURES, FittedModel, Progress
from sklearn_pear._training._recipe import Recipe
from sklearn_pear._training._settings import Settings
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Classification, Regression, Task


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
        settings=_load_fields(Settings, state["settings"]),
        recipe=_load_fields(Recipe, state["recipe"]),
        progress=Progress(**deepcopy(state["progress"])),
    )


def _load_fields(kind: Any, saved: dict[str, Any]) -> Any:
    values = {}
    for name, hint in get_type_hints(kind).items():
        if name in saved:
            values[name] = _load_fields(hint, saved[name]) if is_dataclass(hint) else saved[name]
    return kind(**values)


def _dump_task(task: Task) -> dict[str, Any]:
    if isinstance(task, Regression):
        link = task.link
        scaling = {
            "shift": link.shift.tolist(),
            "scale": link.scale.tolist(),
            "growth": link.growth,
            "knee": link.knee,
            "floor": np.broadcast_to(link.floor, task.n_outputs).tolist(),
            "floor_width": link.floor_width,
        }
        loss = {"loss": task.loss.name, "quantile": task.quantile, "power": task.loss.power}
        return {**scaling, **loss, "unit": task.unit}
    return {"classes": task.labels}


def _load_task(state: dict[str, Any]) -> Task:
    if "classes" in state:
        return Classification(np.array(state["classes"]))
    link = Link(
        shift=np.array(state["shift"]),
        scale=np.array(state["scale"]),
        growth=state["growth"],
        knee=state["knee"],
        floor=np.array(state["floor"]),
        floor_width=state["floor_width"],
    )
    loss = make_regression_loss(state["loss"], state["quantile"], state["power"])
    return Regression(link, loss, state["unit"])
