"""The saved form of a fitted estimator: a format version and plain CPU data.

The format is spelled out here key by key, so that renaming a private class or attribute cannot
change it. To change it, raise FORMAT_VERSION and add a step to MIGRATIONS.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from sklearn_pear._estimators._migrations import MIGRATIONS
from sklearn_pear._tables._encoder import Encoder
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._schema import Schema
from sklearn_pear._training._architectures import ARCHITECTURES
from sklearn_pear._training._fitted import FittedModel, Progress
from sklearn_pear._training._settings import Settings
from sklearn_pear.explainers._model import Link
from sklearn_pear.nn._regression_losses import make_regression_loss
from sklearn_pear.nn._tasks import Classification, Regression, Task

FORMAT_VERSION = 2

_SCHEMA_KEYS = ("labels", "categories", "rare", "kinds", "from_frame")
_ENCODER_KEYS = ("n_levels", "flagged", "constant", "empty", "centre", "scale", "mean")
_PROGRESS_KEYS = ("seed", "n_rows", "mean_weight", "history", "moments")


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
    inputs, task, progress = model.inputs, model.task, model.progress
    return {
        "inputs": {
            **{key: getattr(inputs.schema, key) for key in _SCHEMA_KEYS},
            "encoder": {key: getattr(inputs.encoder, key) for key in _ENCODER_KEYS},
            "statistics": inputs.statistics,
            "background": inputs.background,
            "unfilled": inputs.unfilled,
        },
        "task": _dump_task(task),
        "architecture": model.architecture.name,
        "module": model.architecture.dump(model.module),
        "settings": dict(vars(model.settings)),
        "progress": {key: getattr(progress, key) for key in _PROGRESS_KEYS},
    }


def load_model(state: dict[str, Any]) -> FittedModel:
    saved, architecture = state["inputs"], ARCHITECTURES[state["architecture"]]
    # np.array copies, so that a model opened as a memory map does not depend on its file.
    inputs = Inputs(
        Schema(*(saved[key] for key in _SCHEMA_KEYS)),
        Encoder(*(np.array(saved["encoder"][key]) for key in _ENCODER_KEYS)),
        {key: np.array(values) for key, values in saved["statistics"].items()},
        np.array(saved["background"]),
        deepcopy(saved["unfilled"]),
    )
    progress = Progress(*deepcopy([state["progress"][key] for key in _PROGRESS_KEYS]))
    module, settings = architecture.load(state["module"]).eval(), Settings(**state["settings"])
    return FittedModel(inputs, _load_task(state["task"]), architecture, module, settings, progress)


def _dump_task(task: Task) -> dict[str, Any]:
    if isinstance(task, Regression):
        link = task.link
        scaling = {
            "shift": link.shift.tolist(),
            "scale": link.scale.tolist(),
            "growth": link.growth,
        }
        return {**scaling, "loss": task.loss.name, "quantile": task.quantile, "unit": task.unit}
    return {"classes": task.labels}


def _load_task(state: dict[str, Any]) -> Task:
    if "classes" in state:
        return Classification(np.array(state["classes"]))
    link = Link(np.array(state["shift"]), np.array(state["scale"]), state["growth"])
    return Regression(link, make_regression_loss(state["loss"], state["quantile"]), state["unit"])
