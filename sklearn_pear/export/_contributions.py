"""The SHAP values of `explain` as nodes of a graph.

A point that mixes a row with a background row is never built. The first layer's sums at it are the
background row's, plus the change in the term of each column that comes from the row.
"""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import comb
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV

from sklearn_pear._checks import derive_seed
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._reference_rows import is_resampled, saved_background
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._typing import Label, Model
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._numerics import draw_uniform
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import CHEAP_EXACT_BUDGET, DEFAULT_BUDGET
from sklearn_pear.export._graph import Graph
from sklearn_pear.export._network import NetworkNodes
from sklearn_pear.export._outputs import labels_of, serve

SEED = 0  # the default of `explain`
GROUP_POINTS = 512  # the activations of this many stay in the CPU's cache
MAX_TERMS = 2**25  # the numbers that a server holds for one network's background
_AFTER_A_SAMPLER = (
    "a sampler in the Pipeline chose the training rows, so the saved background is not your "
    "population. Fit without the sampler, and set a cut-off instead."
)
_NO_BACKGROUND = (
    "the calibrated model has no saved background. Fit its Pear estimator with the default "
    "background_size."
)


class Target:
    """What the contributions explain, and against which rows."""

    def __init__(self, estimator: Model, models: list[FittedModel], target: Label) -> None:
        """Refuses to let a server cite the reasons for the opposite of the model's outcome."""
        labels = labels_of(estimator).tolist()
        classifies = is_classifier(estimator)
        options = labels if classifies else ["high", "low", *labels]
        if target is not None and (np.asarray(target).ndim or target not in options):
            raise ValueError(f"target must be one of {options}; got {target!r}.")
        label, sign = resolve_direction(estimator, target, None)
        is_default = sign == 1 and (label is None or (len(labels) == 2 and label == labels[1]))
        if target is None and not is_default:
            outcome = label if classifies else "low"
            raise ValueError(
                f"This model's reasons are for {outcome!r}, which is not what explain takes by "
                f"default. Say what the contributions explain, such as target={outcome!r}."
            )
        self.label = label  # a class or an output, or None for the default of `explain`
        self.position = None if label is None else labels.index(label)
        self.sign = sign  # -1 where a low prediction is the outcome
        self.backgrounds = _backgrounds(estimator, models)


def _backgrounds(estimator: Model, models: list[FittedModel]) -> list[np.ndarray]:
    """The rows that `explain` compares with, as each of the models encodes them."""
    first = models[0].inputs
    chain = unwrap(estimator)
    if is_resampled(chain):
        raise ValueError(f"Cannot export contributions: {_AFTER_A_SAMPLER}")
    if isinstance(chain.final, CalibratedClassifierCV):
        saved = saved_background(chain, first.background_table())
        if saved is None:
            cause = _AFTER_A_SAMPLER if len(first.background) else _NO_BACKGROUND
            raise ValueError(f"Cannot export contributions: {cause}")
        inputs = [model.inputs for model in models]
        encoded = [each.encoder.transform(each.read_quietly(saved)) for each in inputs]
    else:
        encoded = [Reference.of(first).background.numpy()]
    n_rows = len(encoded[0])
    n_columns = len(first.schema.labels)
    n_units = max(model.module.sizes[1] for model in models)
    if n_rows * n_columns * n_units > MAX_TERMS:
        raise ValueError(
            f"Cannot export contributions for {n_rows} background rows, {n_columns} columns and "
            f"{n_units} units in the first layer: the limit of their product is {MAX_TERMS:,}. "
            "Fit the model with a smaller background_size."
        )
    if len(first.background) and first.background_is_real:
        warnings.warn(
            f"The graph holds {len(first.background)} real training rows, which an earlier version "
            "saved as this model's background. Before you share it, fit the model again, which "
            "saves synthetic rows, or export it without contributions.",
            stacklevel=4,
        )
    return encoded


class _Subsets:
    """Exact values. From a background row, each subset of the columns changes to the row's."""

    def __init__(self, n_columns: int) -> None:
        self.n_points = 2**n_columns
        self.members = np.arange(self.n_points)[:, None] >> np.arange(n_columns) & 1
        n_others = self.members.sum(axis=1, keepdims=True) - self.members
        weights = 1 / (n_columns * comb(n_columns - 1, n_others))
        self.weights = np.where(self.members, weights, -weights).T

    def mix(self, graph: Graph, start: str, changes: str) -> str:
        """The sums at each point, from those at the start and each column's change to them."""
        return graph("Add", start, graph("MatMul", self.members.astype(np.float64), changes))

    def gains(self, graph: Graph, outputs: str) -> str:
        """What each step of the walks adds to the output, from the outputs at their points."""
        # Measured from the row's own output, so that a flat model gets exact zeros.
        return graph("MatMul", self.weights, graph("Sub", outputs, graph.columns(outputs, [-1])))


class _Permutations:
    """Antithetic permutations. The columns change one by one, from each row to the other."""

    def __init__(self, n_columns: int) -> None:
        self.n_points = 2 * n_columns

    def mix(self, graph: Graph, start: str, changes: str) -> str:
        so_far = graph("CumSum", changes, 1)
        end = graph("Add", start, graph.columns(so_far, [-1]))
        return graph("Concat", graph("Add", start, so_far), graph("Sub", end, so_far), axis=1)

    def gains(self, graph: Graph, outputs: str) -> str:
        n = self.n_points // 2
        differences = graph("Sub", graph.span(outputs, 0, n), graph.span(outputs, n, 2 * n))
        at_start = graph("Neg", graph.columns(differences, [-1]))
        before = graph("Concat", at_start, graph.span(differences, 0, n - 1), axis=1)
        return graph("Mul", graph("Sub", differences, before), 0.5)


class _Walks:
    """A walk leads from a background row to the explained row, in its own order of the columns."""

    scheme: _Subsets | _Permutations

    def __init__(self, n_columns: int, n_background: int) -> None:
        """The walks are those that `Shap` takes by default."""
        if n_columns == 1 or 2**n_columns * n_background <= CHEAP_EXACT_BUDGET:
            self.scheme = _Subsets(n_columns)
            steps = np.tile(np.arange(n_columns), (n_background, 1))
        else:
            self.scheme = _Permutations(n_columns)
            n_rounds = max(1, round(DEFAULT_BUDGET / (self.scheme.n_points * n_background)))
            generator = torch.Generator().manual_seed(derive_seed(SEED, 0))
            draws = draw_uniform((n_rounds * n_background, n_columns), generator)
            steps = draws.argsort(dim=1).numpy()
        # The groups must be of one size.
        largest = max(1, GROUP_POINTS // self.scheme.n_points)
        size = max(each for each in range(1, largest + 1) if len(steps) % each == 0)
        # (groups, walks in a group): each walk's background row, and each column's place in it.
        self.starts = np.arange(len(steps)).reshape(-1, size) % n_background
        self.steps = steps.reshape(-1, size, n_columns)

    def sums(self, graph: Graph, own: str, others: str, orders: str) -> str:
        """At a group's points, from the terms of the row and of the group's background rows."""
        start = graph("ReduceSum", others, [1])
        changes = graph("Flatten", graph("Sub", own, others), axis=2)
        mixed = self.scheme.mix(graph, start, graph("Gather", changes, orders))
        return graph("Flatten", mixed, axis=2)

    def mean_gains(self, graph: Graph, outputs_at: Callable[[str, str], str]) -> str:
        """(columns, outputs). `outputs_at` takes a group's starts and orders, for `sums`."""
        _, size, n_columns = self.steps.shape

        def total_of_group(starts: str, orders: str, steps: str) -> str:
            outputs = graph("Reshape", outputs_at(starts, orders), [size, self.scheme.n_points, -1])
            by_step = graph("Flatten", self.scheme.gains(graph, outputs), axis=2)
            return graph("ReduceSum", graph("Gather", by_step, steps), [0], keepdims=0)

        # Both index a group's walks laid end to end.
        offsets = n_columns * np.arange(size)[:, None]
        orders = self.steps.argsort(axis=2) + offsets
        totals = graph.scan(total_of_group, self.starts, orders, self.steps + offsets)
        total = graph("ReduceSum", totals, [0], keepdims=0)
        return graph("Div", total, float(self.starts.size))


def add_contributions(
    estimator: Model, networks: list[NetworkNodes], served: str, target: Target
) -> str:
    """The values, (rows, columns, explained outputs). `served` names the rows' predictions.

    The graph takes one row and a few of its points at a time, so a batch's size costs no memory.
    """
    graph = networks[0].graph
    n_columns = len(networks[0].columns)
    classifies = is_classifier(estimator)
    backgrounds = target.backgrounds
    walks = _Walks(n_columns, len(backgrounds[0]))
    saved = [each.fixed_terms(rows) for each, rows in zip(networks, backgrounds, strict=True)]

    def of_row(*rows: str) -> str:
        """Takes one row of each of `by_row`."""
        terms = [network.terms(row) for network, row in zip(networks, rows, strict=False)]
        pick = graph("Transpose", rows[-1]) if classifies else None

        def outputs_at(starts: str, orders: str) -> str:
            scores = []
            for network, own, background in zip(networks, terms, saved, strict=True):
                others = graph("Gather", background, starts)
                scores.append(network.head(walks.sums(graph, own, others, orders)))
            outputs, _ = serve(graph, estimator, scores)
            return graph("MatMul", outputs, pick) if pick else outputs

        return walks.mean_gains(graph, outputs_at)

    by_row = [each.matrix for each in networks]
    if classifies:
        by_row.append(_pick_class(graph, served, len(labels_of(estimator)), target.position))
    values = graph.row_by_row(of_row, *by_row)
    if not classifies and target.position is not None:
        values = graph("Gather", values, [target.position], axis=2)
    if target.sign < 0:
        values = graph("Neg", values)
    # Rounding must not make a reason of a column that the model ignores.
    varying = np.concatenate([Reference.of(network.inputs).varying for network in networks])
    return graph("Where", np.isin(np.arange(n_columns), varying)[:, None], values, 0.0)


def _pick_class(graph: Graph, probabilities: str, n_classes: int, position: int | None) -> str:
    """Weights (rows, classes) that give the explained class's probability, up to a constant.

    A likely class is taken as minus the others, which stays exact where its own rounds to 1.
    """
    chosen: str | np.ndarray = np.eye(n_classes)[-1 if position is None else position]
    if n_classes > 2 and position is None:
        predicted = graph("ArgMax", probabilities, axis=1, keepdims=0)
        chosen = graph("Gather", np.eye(n_classes), predicted)
    own = graph("ReduceSum", graph("Mul", probabilities, chosen), [1])
    is_likely = graph("Greater", own, 0.5)
    return graph("Sub", chosen, graph.cast(is_likely, np.float64))
