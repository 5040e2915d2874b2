"""The network that a fit starts from: a new built-in one, the user's module, or an earlier one."""

from copy import deepcopy

import numpy as np
import torch
from scipy.linalg import helmert
from torch import Tensor, nn

from sklearn_pear._checks import is_auto
from sklearn_pear._teaching._additive import Additive
from sklearn_pear._training._data import Stream, TrainingData
from sklearn_pear._training._fitted import copy_module, training_dtype
from sklearn_pear._training._main_effects import choose_knots, fit_main_effects
from sklearn_pear._training._random import PrivateRandomness
from sklearn_pear._training._settings import OwnModule
from sklearn_pear._training._teacher import Teacher
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._knots import extra_shapes
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._tasks import Task

N_LAYERS = 3
DEEP_GAIN = 1300  # with a teacher, one fewer does as well until its gain squared times n is this
WIDTHS = (64, 128)  # the root of the rows with a teacher, and otherwise the upper limit
PAPER_LAYERS = (100, 100, 100)
# The most relevant inputs get extra curves. More of them would slow a wide table for no gain.
MOST_INPUTS_WITH_EXTRAS = 16
# Each component of a main effect is a curve to evaluate, so very many classes share these.
MOST_COMPONENTS = 10
LARGEST_INPUT = float(np.finfo(np.float32).max)


def build_network(data: TrainingData, teacher: Teacher) -> nn.Module:
    if data.earlier:
        return copy_module(data.earlier.module)
    if not data.settings.is_built_in:
        return _own_module(data)
    settings = data.settings
    additive = teacher.additive if settings.starts_additive else None
    hidden = _hidden_sizes(data, teacher)
    curves = None
    loadings = None
    if settings.has_curves:
        loadings = _loadings(data, additive)
        # On the labels alone, the freedom of extra curves is spent on noise.
        has_extras = data.teacher is not None and bool(hidden)
        curves = _curves(data, teacher, loadings, has_extras)
    sizes = [len(data.inputs.encoder.mean), *hidden, data.task.n_outputs]
    has_linear_path = not settings.is_paper
    network = Network(
        sizes, settings.activation, has_linear_path, curves, loadings, data.input_signs
    )
    network.reset(torch.Generator().manual_seed(data.seed(Stream.WEIGHTS)))
    bounds = network.bounds(data.task.directions)
    for name, (low, high) in bounds.items():
        weight = network.get_parameter(name).detach()
        side = (low + high).nan_to_num().sign()
        # Weights of one sign add up where others cancel, so they start smaller.
        weight.copy_(torch.where(side == 0, weight, side * weight.abs() / 3))
    if additive and np.abs(data.encoded_sample).max() < LARGEST_INPUT:  # else the net refuses it
        _start_as(additive, network, data)
    for name, (low, high) in bounds.items():
        network.get_parameter(name).detach().clamp_(low, high)
    if additive:
        fit_main_effects(network, data, teacher)
    return network


def _hidden_sizes(data: TrainingData, teacher: Teacher) -> tuple[int, ...]:
    sizes = data.settings.hidden_layer_sizes
    if not is_auto(sizes):
        return tuple(map(int, np.atleast_1d(sizes)))
    if data.settings.is_paper:
        return PAPER_LAYERS
    if data.teacher is None:
        return (WIDTHS[1],) * N_LAYERS
    width = np.clip(len(data.all_rows.targets) ** 0.5, *WIDTHS)
    is_deep = teacher.gain**2 * len(data.all_rows.targets) > DEEP_GAIN
    return (8 * round(width / 8),) * (N_LAYERS if is_deep else N_LAYERS - 1)


def _loadings(data: TrainingData, additive: Additive | None) -> np.ndarray:
    """Orthonormal directions (components, outputs) in which a main effect moves the scores."""
    n_outputs = data.task.n_outputs
    if not data.task.is_classifier:
        return np.eye(n_outputs)
    # Adding the same to every class changes nothing, so the Helmert contrasts span all that counts.
    contrasts = -helmert(n_outputs)
    if additive is None or len(contrasts) <= MOST_COMPONENTS:
        return contrasts[:MOST_COMPONENTS]
    scores = additive.scores(data.sample.matrix) @ contrasts.T
    _, principal = np.linalg.eigh(np.cov(scores.T, bias=True))
    return principal.T[-MOST_COMPONENTS:] @ contrasts


def _curves(data: TrainingData, teacher: Teacher, loadings: np.ndarray, has_extras: bool) -> Curves:
    """The first shapes of the learned curves, and the additive model's main effects."""
    knots = teacher.knots
    assert knots is not None
    additive = teacher.additive if data.settings.starts_additive else None
    chosen = choose_knots(data, teacher)
    columns = list(knots.points)
    start = [np.interp(chosen[each], knots.points[each], knots.heights[each]) for each in columns]
    parents = []
    signs = data.input_signs
    for position in sorted(knots.by_relevance[: MOST_INPUTS_WITH_EXTRAS if has_extras else 0]):
        must_rise = signs is not None and signs[position] != 0
        for heights in extra_shapes(len(knots.points[position]), must_rise):
            parents.append(columns.index(position))
            start.append(np.interp(chosen[position], knots.points[position], heights))
    points = _padded(list(chosen.values()))
    effects = np.zeros((len(columns), len(loadings), points.shape[1]))
    for row, position in enumerate(columns if additive else []):
        assert additive is not None
        by_score = additive.effect(position, points[row].astype(np.float64))
        effects[row] = loadings @ additive.objective.by_output(by_score).T
        if signs is not None and signs[position]:
            # Layers with signed weights cannot take anything away from a main effect. So the first
            # curve gets its shape, and the linear path can learn how much of it to add.
            shape = signs[position] * effects[row, 0, : len(start[row])]
            if np.ptp(shape):
                start[row] = np.maximum.accumulate((shape - shape.mean()) / shape.std())
            effects[row] = 0
    statistics = data.inputs.statistics
    spans = np.ptp(statistics["edges"], axis=1)
    return Curves(
        columns=np.array(columns, dtype=int),
        knots=points,
        parents=np.array(parents, dtype=int),
        start=_padded(start),
        effects=effects,
        centre=statistics["mean"],
        gain=1 / np.where(spans > 0, spans, np.inf),
    )


def _padded(rows: list[np.ndarray]) -> np.ndarray:
    """Spare knots repeat the last one, and their segments are never reached."""
    width = max(map(len, rows), default=2)
    padded = [np.pad(row, (0, width - len(row)), "edge") for row in rows]
    return np.reshape(padded, (len(rows), width))


@torch.no_grad()
def _start_as(additive: Additive, network: Network, data: TrainingData) -> None:
    """Make a new network equal the additive model, so that its layers learn only what that misses.

    What the main effects' curves do not hold already goes into the linear path, by least squares.
    """
    assert network.linear_path is not None
    edges = data.inputs.statistics["edges"]
    # The ends make sure that a rare level is on in some row.
    sample = np.vstack([data.encoded_sample[:2000], edges[:, 0], edges[:, -1]])
    units = network.embed(torch.from_numpy(sample)).numpy()
    by_output = additive.objective.by_output
    curved = [] if network.curves is None else network.curves.columns.tolist()
    bias = by_output(additive.intercept[None])[0].copy()
    for position, unit in enumerate(units.T[: sample.shape[1]]):
        rest = by_output(additive.effect(position, sample[:, position]))
        if position in curved and not data.signs[data.inputs.encoder.layout.column[position]]:
            loadings = network.loadings.double().numpy()
            rest = rest - rest @ loadings.T @ loadings
        centred = unit - unit.mean()
        slopes = centred @ rest / (centred @ centred) if np.ptp(unit) else np.zeros(len(bias))
        network.linear_path[:, position] = torch.from_numpy(slopes)
        bias += rest.mean(axis=0) - unit.mean() * slopes
    last = network.layers[-1]
    last.get_parameter("weight").zero_()
    last.get_parameter("bias").copy_(torch.from_numpy(bias))


def _own_module(data: TrainingData) -> nn.Module:
    """A checked copy of the user's module."""
    task = data.task
    sample = data.encoded_sample[:16]
    with PrivateRandomness(data.seed(Stream.WEIGHTS)):
        own = _make(data.settings.module, sample.shape[1], task.n_outputs)
        X = torch.tensor(sample, dtype=training_dtype(own))
        try:
            with torch.enable_grad():
                output = own(X)
        except RuntimeError as error:
            raise ValueError(
                f"module failed on a batch of shape {tuple(X.shape)}: {error}. Categories and "
                "missing values add inputs; a callable (n_inputs, n_outputs) is told how many."
            ) from error
    _check_shape(output, len(X), task)
    if task.is_classifier:
        _check_logits(output)
    return own


def _make(module: OwnModule, n_inputs: int, n_outputs: int) -> nn.Module:
    if not isinstance(module, nn.Module):
        module = module(n_inputs, n_outputs)
    if not isinstance(module, nn.Module):
        raise ValueError(f"module must return a torch.nn.Module; got {type(module).__name__}.")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise ValueError(f"module has no trainable parameters; got {module!r}.")
    # Even a callable may hand out the same instance each time.
    return deepcopy(module).cpu().eval()


def _check_shape(output: Tensor, n_rows: int, task: Task) -> None:
    shapes: list[tuple[int, ...]] = [(n_rows, task.n_outputs)]
    if task.n_outputs == 1:
        shapes.append((n_rows,))
    if not isinstance(output, Tensor) or output.shape not in shapes:
        received = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        meaning = "one logit per class" if task.is_classifier else "one value per output"
        raise ValueError(
            f"module must return {meaning}, shape {shapes[0]} for {n_rows} rows; got {received}."
        )


def _check_logits(output: Tensor) -> None:
    sums_to_one = (output >= 0).all() and (output.sum(dim=1) - 1).abs().max() < 1e-5
    ends_in_sigmoid = output.grad_fn is not None and output.grad_fn.name().startswith("Sigmoid")
    if sums_to_one or ends_in_sigmoid:
        raise ValueError(
            f"module returns probabilities, such as {output[0].tolist()}, but must return logits. "
            "Remove its final softmax or sigmoid."
        )
