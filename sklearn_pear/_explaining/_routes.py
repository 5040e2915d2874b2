"""The two routes to a model: straight into a Pear network, or through its own `predict`.

The first is exact, has gradients, and groups the network's inputs by the user's columns. The second
works for any model, on one number for each of the user's columns.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor
from torch.nn.functional import pad

from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._reading import Source, merge_alike_levels
from sklearn_pear._explaining._reference_rows import Background
from sklearn_pear._explaining._subject import ExplanationSubject, NoGradient, labels_of
from sklearn_pear._tables._containers import as_table
from sklearn_pear._tables._inputs import Inputs, synthetic_rows
from sklearn_pear._tables._layout import Layout, Role
from sklearn_pear._tables._statistics import Statistics, describe
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._wrappers._unwrap import Chain
from sklearn_pear.explainers._function import BLOCK_ELEMENTS
from sklearn_pear.explainers._model import Link, Perceptron, PlainModel, as_staged
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._network import ACTIVATIONS, Network
from sklearn_pear.nn._tasks import Classification, Regression

# Trees return probabilities of exactly 0, whose log-odds would be infinite.
SMALLEST_FOR_LOG_ODDS = 1e-15
PROBED_ROWS = 64  # on which a model shows whether it takes fractions
_REFUSALS = (ValueError, TypeError, LookupError, Warning)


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
        is_missing = missing & (layout.role == Role.VALUE)
        population = describe(np.where(is_missing, np.nan, encoded).T)
        reference = replace(reference, population=population, background_rows=encoded)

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
    weights = [layer.get_parameter("weight").detach().to(dtype) for layer in module.layers]
    biases = [layer.get_parameter("bias").detach().to(dtype)[:, None] for layer in module.layers]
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
        hidden = list(module.layers)[:-1]
        ceilings = [layer.get_buffer("ceiling").to(dtype)[:, None] for layer in hidden]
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


def served_subject(
    estimator: Any,
    inside: Chain | None,
    codec: Codec,
    output: str,
    no_gradient: str,
) -> ExplanationSubject:
    """A Pear classifier at the end of `inside` is asked for its logits, which lose nothing."""
    classes = None
    if is_classifier(estimator):
        _check_one_label(estimator, codec)
        classes = np.asarray(estimator.classes_)
    network = fitted_model(inside.final) if inside and classes is not None else None
    if classes is not None and not network:
        _check_probabilities(estimator, output)

    def predict(points: np.ndarray) -> np.ndarray:
        rows = codec.decode(points)
        if network and inside:
            return network.scores(inside.final_table(rows))
        if classes is None:
            found = np.asarray(estimator.predict(rows), dtype=np.float64).reshape(len(points), -1)
            return _logarithm(found, estimator) if output == "log" else found
        floor = SMALLEST_FOR_LOG_ODDS if output == "log_odds" else np.finfo(np.float64).tiny
        return np.log(np.maximum(estimator.predict_proba(rows), floor, dtype=np.float64))

    def scores(points: Tensor) -> Tensor:
        if points.requires_grad:
            raise NoGradient(no_gradient)
        with synthetic_rows():
            return torch.tensor(predict(points.numpy()), device="cpu")

    # These rows are real, so the model may warn of them.
    n_outputs = predict(_some_background(codec)).shape[1]
    snap_codes(codec, predict)
    merge_alike_levels(codec, estimator, predict)
    encoded = torch.from_numpy(codec.matrix[codec.n_background :])
    link = Link(np.zeros(n_outputs), np.ones(n_outputs), growth=float(output == "log"))
    return ExplanationSubject(
        data=codec.table,
        labels=labels_of(codec.original, codec.table),
        encode=lambda rows: encoded[rows],
        model=PlainModel(scores),
        reference=_reference(codec),
        columns=np.arange(encoded.shape[1]),
        output=output,
        task=Regression(link) if classes is None else Classification(classes),
        points_per_call=min(2**15, max(1, BLOCK_ELEMENTS // encoded.shape[1])),
        no_gradient=no_gradient,
        readers=codec.readers,
    )


@synthetic_rows()
def snap_codes(codec: Codec, predict: Callable[[np.ndarray], np.ndarray]) -> None:
    """LIME draws fractions, which a model that looks whole numbers up cannot take."""
    if not (columns := codec.whole_columns()):
        return
    rows = _some_background(codec)
    moved = rows + 1e-7 * np.isin(np.arange(rows.shape[1]), columns)
    expected = predict(rows)
    try:
        takes_fractions = np.allclose(predict(moved), expected, atol=1e-4 * expected.std())
    except _REFUSALS:
        takes_fractions = False
    if takes_fractions:
        return
    codec.snap(columns)
    for j in columns:  # LIME also draws 0 in place of a common minimum
        try:
            predict(np.where(np.arange(rows.shape[1]) == j, 0, rows[:1]))
        except _REFUSALS:
            codec.without_zero.add(j)


def _some_background(codec: Codec) -> np.ndarray:
    return codec.matrix[: min(codec.n_background, PROBED_ROWS)]


def _reference(codec: Codec) -> Reference:
    rows = codec.matrix[: codec.n_background]
    layout = Layout.plain(rows.shape[1])
    statistics = describe(rows.T)
    width = max((int(rows[:, j].max()) + 1 for j in codec.values), default=0)
    statistics["code_share"] = np.zeros((rows.shape[1], width))
    for j in codec.values:
        layout.role[j] = Role.CODE
        counts = np.bincount(rows[:, j].astype(int), minlength=width)
        statistics["code_share"][j] = counts / len(rows)
    return Reference(layout, statistics, statistics, rows)


def _logarithm(predictions: np.ndarray, estimator: Any) -> np.ndarray:
    if (predictions <= 0).any():
        raise ValueError(
            f"output='log' needs predictions above zero, but {type(estimator).__name__} gave "
            f"{predictions.min():g}. Use output='prediction', or a model with a log link."
        )
    return np.log(predictions)


@synthetic_rows()
def _check_one_label(estimator: Any, codec: Codec) -> None:
    """The classes of a multilabel model may look like any others, but its prediction does not."""
    if np.size(estimator.predict(codec.decode(codec.matrix[:1]))) > 1:
        raise ValueError(
            f"{type(estimator).__name__} predicts several labels per row; explain one label's "
            "model, such as one of its estimators_."
        )


def _check_probabilities(estimator: Any, output: str) -> None:
    name = type(estimator).__name__
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"{name} has no predict_proba to explain. Wrap it in CalibratedClassifierCV."
        )
    if output == "logit":
        raise ValueError(
            f"output='logit' is a Pear network's raw score, which {name} does not serve. "
            "Use output='log_odds' or 'probability'."
        )
