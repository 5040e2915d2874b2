"""The saved form of a fitted estimator: plain CPU data, so that files and classes may move.

A change of this form needs a step in `_migrations.py`. The settings and the recipe are more
lenient: a saved field that no longer exists is dropped, and one that was not saved takes its
class's default, which must therefore mean "as before".
"""

from copy import deepcopy
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from sklearn_pear._outcome import Outcome
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear._training._fitted import FittedModel, Progress, copy_module
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._settings import Settings
from sklearn_pear._typing import State
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._consensus import ExplainerGroup, LossOptions
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Classification, Regression, Task

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Data = TypeVar("Data", bound="DataclassInstance")


def dump_model(model: FittedModel) -> State:
    module = model.module
    return {
        "inputs": _dump_inputs(model.inputs),
        "task": _dump_task(model.task),
        "module": module.dump() if isinstance(module, Network) else {"own": copy_module(module)},
        "outcome": asdict(model.outcome),
        "settings": dict(vars(model.settings)),
        "recipe": asdict(model.recipe),
        "progress": _dump_fields(model.progress),
        "importances": model.importances,
    }


def load_model(state: State) -> FittedModel:
    saved = state["module"]
    module = saved["own"] if "own" in saved else Network.load(saved)
    return FittedModel(
        inputs=_load_inputs(state["inputs"]),
        task=_load_task(state["task"]),
        module=module.eval(),
        outcome=Outcome(**state["outcome"]),
        settings=_load_fields(Settings, state["settings"]),
        recipe=_load_recipe(state["recipe"]),
        progress=Progress(**deepcopy(state["progress"])),
        importances=None if state["importances"] is None else np.array(state["importances"]),
    )


def _dump_fields(value: "DataclassInstance") -> State:
    return {each.name: getattr(value, each.name) for each in fields(value)}


def _load_fields(kind: type[Data], saved: State) -> Data:
    return kind(**{each.name: saved[each.name] for each in fields(kind) if each.name in saved})


def _load_recipe(saved: State) -> Recipe:
    groups = tuple(_load_fields(ExplainerGroup, each) for each in saved["loss"]["groups"])
    second_phase = saved["second_phase"]
    return Recipe(
        loss=_load_fields(LossOptions, {**saved["loss"], "groups": groups}),
        first_phase=_load_fields(Schedule, saved["first_phase"]),
        second_phase=second_phase and _load_fields(Schedule, second_phase),
    )


def _dump_inputs(inputs: Inputs) -> State:
    return {
        **_dump_fields(inputs.schema),
        "encoder": _dump_fields(inputs.encoder),
        "statistics": inputs.statistics,
        "background": inputs.background,
        "unfilled": inputs.unfilled,
        "background_is_real": inputs.background_is_real,
    }


def _load_inputs(saved: State) -> Inputs:
    # np.array copies, so that a model opened as a memory map does not depend on its file.
    return Inputs(
        _load_fields(Schema, saved),
        Encoder(**{key: np.array(values) for key, values in saved["encoder"].items()}),
        {key: np.array(values) for key, values in saved["statistics"].items()},
        np.array(saved["background"]),
        deepcopy(saved["unfilled"]),
        saved["background_is_real"],
    )


def _dump_task(task: Task) -> State:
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


def _load_task(state: State) -> Task:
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
