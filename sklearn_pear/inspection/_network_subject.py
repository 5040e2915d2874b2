"""Explains a Pear network directly, and groups its inputs by the user's columns."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor

from sklearn_pear._tables._containers import as_table
from sklearn_pear.explainers._reference import Layout, Reference, Role
from sklearn_pear.explainers._statistics import describe
from sklearn_pear.inspection._background import Background
from sklearn_pear.inspection._subject import Subject, feature_names
from sklearn_pear.inspection._tracing import Source
from sklearn_pear.inspection._unwrap import Chain
from sklearn_pear.nn._network import Network


def regroup(model: Any, sources: list[Source]) -> tuple[Layout, np.ndarray] | None:
    """The network's columns by user column, or None if one is encoded in two unlike ways."""
    encoder = model._inputs.encoder
    own = encoder.layout
    behind = [sources[j] for j in own.feature]
    features, feature = np.unique([each.feature for each in behind], return_inverse=True)
    role = np.where(own.role == Role.VALUE, [each.role for each in behind], own.role)
    encodings = np.where(own.role == Role.LEVEL, own.feature, [each.encoding for each in behind])
    for index in np.unique(feature[role == Role.LEVEL]):
        is_level = (feature == index) & (role == Role.LEVEL)
        if len(set(encodings[is_level])) > 1 or (~is_level & (feature == index)).any():
            return None
    centre, scale = encoder.centre[own.feature], encoder.scale[own.feature]
    origin, fill = (np.array([(each.origin, each.fill) for each in behind]).T - centre) / scale
    return Layout(feature, role, origin, np.where(np.isnan(fill), own.fill, fill)), features


def network_subject(
    chain: Chain,
    X: Any,
    grouping: tuple[Layout, np.ndarray],
    output: str,
    background: Background | None,
) -> Subject:
    model, (layout, features) = chain.final, grouping
    dtype, device = model._serving_format()
    encoder = model._inputs.encoder
    matrix = model._read(chain.transform(X))
    reference = replace(model._inputs.reference(), layout=layout, dtype=dtype, device=device)
    if layout.role.any() and not np.array_equal(layout.role, encoder.layout.role):
        reference = _without_imputed_values(reference)
    if background is not None:
        encoded = encoder.transform(model._read(chain.transform(background.rows)))
        missing = reference.is_missing(reference.tensor(encoded)).cpu().numpy()
        population = describe(np.where(missing & (layout.role == Role.VALUE), np.nan, encoded).T)
        reference = replace(reference, population=population, rows=background.sample(encoded))

    module, n_outputs = model.net_.module_, model._n_outputs

    def scores(points: Tensor) -> Tensor:
        return module(points).reshape(len(points), n_outputs)

    scale, shift = np.ones(n_outputs), np.zeros(n_outputs)
    if not is_classifier(model):
        shift, scale = np.array(model._facts["y_mean"]), np.array(model._facts["y_scale"])
        shift, moved = chain.to_served_units(np.stack([shift, shift + scale]))
        scale = moved - shift if chain.target_steps else scale
    table = as_table(X)
    return Subject(
        data=table,
        feature_names=feature_names(table),
        encode=lambda rows: torch.from_numpy(encoder.transform(matrix[rows])).to(device, dtype),
        model=module if isinstance(module, Network) else scores,
        reference=reference,
        features=features,
        output=output,
        classes=getattr(model, "classes_", None),
        scale=scale,
        shift=shift,
        points_per_call=1024 if device.type == "cpu" else 2**16,
    )


def _without_imputed_values(reference: Reference) -> Reference:
    """Take the rows that an imputer filled and flagged out of the saved quartile shares."""
    layout, training = reference.layout, reference.training
    shares = training["bin_share"].copy()
    for flag in np.flatnonzero(layout.role == Role.MISSING):
        low, high = training["edges"][flag, [0, -1]]
        filled = (training["mean"][flag] - low) / ((high - low) or np.inf)
        for column in np.flatnonzero(
            (layout.feature == layout.feature[flag]) & ~layout.role.astype(bool)
        ):
            if not training["missing_share"][column]:
                cell = np.searchsorted(training["edges"][column, 1:-1], layout.fill[column] - 1e-12)
                shares[column, cell] = max(shares[column, cell] - filled, 0)
    return replace(reference, population={**training, "bin_share": shares})
