"""Explains a Pear network directly, and groups its inputs by the user's columns."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._subject import ExplanationSubject, labels_of
from sklearn_pear._explaining._tracing import Source
from sklearn_pear._tables._containers import as_table
from sklearn_pear._tables._inputs import Inputs
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._statistics import Statistics, describe
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._wrappers._unwrap import Chain
from sklearn_pear.explainers._model import Perceptron, as_staged
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._network import ACTIVATIONS, Network
from sklearn_pear.nn._tasks import Regression


def regroup(model: FittedModel, sources: list[Source]) -> tuple[Layout, np.ndarray] | None:
    """The network's inputs by the user's column, or None if one is encoded in two unlike ways."""
    encoder = model.inputs.encoder
    own = encoder.layout
    behind = [sources[j] for j in own.column]
    columns, column = np.unique([each.column for each in behind], return_inverse=True)
    role = np.where(own.role == Role.VALUE, [each.role for each in behind], own.role)
    encodings = np.where(own.role == Role.LEVEL, own.column, [each.encoding for each in behind])
    for index in np.unique(column[role == Role.LEVEL]):
        is_level = (column == index) & (role == Role.LEVEL)
        if len(set(encodings[is_level])) > 1 or (~is_level & (column == index)).any():
            return None
    centre = encoder.centre[own.column]
    scale = encoder.scale[own.column]
    origin = (np.array([each.origin for each in behind]) - centre) / scale
    fill = (np.array([each.fill for each in behind]) - centre) / scale
    fill = np.where(np.isnan(fill), own.fill, fill)
    return Layout(column, role, origin, fill), columns


def network_subject(
    model: FittedModel,
    chain: Chain,
    X: Any,
    grouping: tuple[Layout, np.ndarray],
    output: str,
    background: Background | None,
) -> ExplanationSubject:
    layout, columns = grouping
    dtype, device = model.serving_format()
    encoder = model.inputs.encoder
    matrix = model.inputs.read(chain.final_table(X))
    reference = replace(Reference.of(model.inputs), layout=layout, dtype=dtype, device=device)
    flags = np.flatnonzero((layout.role == Role.MISSING) & (encoder.layout.role == Role.VALUE))
    population, counts_fills = _without_fills(model.inputs, layout, flags)
    reference = replace(reference, population=population)
    if background is not None:
        encoded = encoder.transform(model.inputs.read(chain.final_table(background.rows)))
        missing = reference.is_missing(reference.tensor(encoded)).cpu().numpy()
        is_gap = missing & (layout.role == Role.VALUE)
        population = describe(np.where(is_gap, np.nan, encoded).T)
        reference = replace(
            reference, population=population, background_rows=background.sample(encoded)
        )

    task = model.task
    if chain.target_steps and isinstance(task, Regression):
        link = task.link
        shift, moved = chain.to_served_units(np.array([link.shift, link.shift + link.scale]))
        task = Regression(replace(link, shift=shift, scale=moved - shift))
    table = as_table(X)
    return ExplanationSubject(
        data=table,
        labels=labels_of(X, table),
        encode=lambda rows: torch.from_numpy(encoder.transform(matrix[rows])).to(device, dtype),
        model=as_staged(model.module),
        reference=reference,
        columns=columns,
        output=output,
        task=task,
        points_per_call=1024 if device.type == "cpu" else 2**16,
        perceptron=_perceptron(model.module, dtype) if device.type == "cpu" else None,
        is_imputed=counts_fills and background is None,
    )


@torch.no_grad()
def _perceptron(module: Any, dtype: torch.dtype) -> Perceptron | None:
    """None for a user's own module."""
    if not isinstance(module, Network):
        return None
    weights = [layer.weight.detach().to(dtype) for layer in module.layers]
    biases = [layer.bias.detach().to(dtype)[:, None] for layer in module.layers]
    path = module.path_by_unit(dtype)
    path = weights[0].new_zeros(module.sizes[-1], module.n_read) if path is None else path.detach()
    # The first layer does not read the last units, which are the main effects.
    first = pad(weights[0], (0, path.shape[1] - module.n_read))
    if len(weights) == 1:
        return Perceptron(path + first, biases[0], [])
    if not weights[-1].any():
        return Perceptron(path, biases[-1], [])
    activations = [ACTIVATIONS[module.activation]] * (len(weights) - 1)
    if module.is_capped:  # a ReLU with a ceiling
        ceilings = [layer.ceiling.to(dtype)[:, None] for layer in list(module.layers)[:-1]]
        activations = [
            partial(torch.clamp_, min=torch.zeros_like(top), max=top) for top in ceilings
        ]
    layers = list(zip(activations, weights[1:], biases[1:], strict=True))
    return Perceptron(torch.cat([first, path]), pad(biases[0], (0, 0, 0, len(path))), layers)


def _without_fills(inputs: Inputs, layout: Layout, flags: np.ndarray) -> tuple[Statistics, bool]:
    """The saved quartiles without the values that an imputer filled, and whether some remain."""
    population = {key: values.copy() for key, values in inputs.statistics.items()}
    remain = False
    for flag in flags[population["std"][flags] > 0].tolist():
        is_number = (layout.column == layout.column[flag]) & (layout.role == Role.VALUE)
        for number in np.flatnonzero(is_number & (population["missing_share"] == 0)).tolist():
            for key, values in inputs.unfilled.get((number, flag), {}).items():
                population[key][number] = values[0]
            remain |= (number, flag) not in inputs.unfilled
    return population, remain
