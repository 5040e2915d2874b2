"""The SHAP values of `explain` as nodes of a graph.

A point that mixes a row with a background row is never built. The first layer's sums at it are the
background row's, plus the change in the term of each column that comes from the row.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import comb
from sklearn.calibration import CalibratedClassifierCV

from sklearn_pear._checks import derive_seed
from sklearn_pear._explaining._prepare import resolve_direction
from sklearn_pear._explaining._reference_rows import is_resampled, saved_background
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._numerics import draw_uniform
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._shap import CHEAP_EXACT_BUDGET, DEFAULT_BUDGET
from sklearn_pear.export._graph import Graph, integers
from sklearn_pear.export._network import NetworkNodes
from sklearn_pear.export._outputs import serve
from sklearn_pear.export._parts import NetworkPart, Part, classes_of, networks_of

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


@dataclass(frozen=True)
class Target:
    """What the contributions explain."""

    label: Any  # a class or an output, or None for the default of `explain`
    position: int | None  # of the label
    sign: int  # -1 where a low prediction is the outcome

    @classmethod
    def of(cls, estimator: Any, part: Part, target: Any) -> "Target":
        """Refuses to let a server cite the reasons for the opposite of the model's outcome."""
        labels = classes_of(part).tolist()
        classifies = networks_of(part)[0].model.task.is_classifier
        options = labels if classifies else ["high", "low", *labels]
        if target is not None and (np.ndim(target) or target not in options):
            raise ValueError(f"target must be one of {options}; got {target!r}.")
        label, sign = resolve_direction(estimator, target, None)
        is_default = sign == 1 and (label is None or (len(labels) == 2 and label == labels[1]))
        if target is None and not is_default:
            outcome = label if classifies else "low"
            raise ValueError(
                f"This model's reasons are for {outcome!r}, which is not what explain takes by "
                f"default. Say what the contributions explain, such as target={outcome!r}."
            )
        return cls(label, None if label is None else labels.index(label), sign)


def backgrounds_of(estimator: Any, part: Part) -> dict[NetworkPart, np.ndarray]:
    """The rows that `explain` compares with, as each network encodes them."""
    networks = networks_of(part)
    first = networks[0].model.inputs
    chain = unwrap(estimator)
    if is_resampled(chain):
        raise ValueError(f"Cannot export contributions: {_AFTER_A_SAMPLER}")
    if isinstance(chain.final, CalibratedClassifierCV):
        saved = saved_background(chain, first.background_table())
        if saved is None:
            cause = _AFTER_A_SAMPLER if len(first.background) else _NO_BACKGROUND
            raise ValueError(f"Cannot export contributions: {cause}")
        encoded = {}
        for network in networks:
            inputs = network.model.inputs
            encoded[network] = inputs.encoder.transform(inputs.read_quietly(saved.rows))
    else:
        encoded = {networks[0]: Reference.of(first).background.numpy()}
    for network, rows in encoded.items():
        _check_size(network, len(rows))
    if len(first.background) and first.background_is_real:
        warnings.warn(
            f"The graph holds {len(first.background)} real training rows, which an earlier version "
            "saved as this model's background. Before you share it, fit the model again, which "
            "saves synthetic rows, or export it without contributions.",
            UserWarning,
            stacklevel=3,
        )
    return encoded


def _check_size(network: NetworkPart, n_rows: int) -> None:
    n_columns = len(network.model.inputs.schema.labels)
    n_units = len(network.layers[0].bias)
    if n_rows * n_columns * n_units > MAX_TERMS:
        raise ValueError(
            f"Cannot export contributions for {n_rows} background rows, {n_columns} columns and "
            f"{n_units} units in the first layer: the limit of their product is {MAX_TERMS:,}. "
            "Fit the model with a smaller background_size."
        )


@dataclass(frozen=True)
class _Subsets:
    """Exact values. From a background row, each subset of the columns changes to the row's."""

    n_columns: int

    @property
    def n_points(self) -> int:
        return int(2**self.n_columns)

    def mix(self, graph: Graph, start: str, changes: str) -> str:
        return graph("Add", start, graph("MatMul", self._members().astype(np.float64), changes))

    def gains(self, graph: Graph, outputs: str) -> str:
        members = self._members()
        n_others = members.sum(axis=1, keepdims=True) - members
        weights = 1 / (self.n_columns * comb(self.n_columns - 1, n_others))
        # Measured from the row's own output, so that a flat model gets exact zeros.
        outputs = graph("Sub", outputs, graph.columns(outputs, [-1]))
        return graph("MatMul", np.where(members, weights, -weights).T, outputs)

    def _members(self) -> np.ndarray:
        return np.arange(self.n_points)[:, None] >> np.arange(self.n_columns) & 1


@dataclass(frozen=True)
class _Permutations:
    """Antithetic permutations. The columns change one by one, from each row to the other."""

    n_columns: int

    @property
    def n_points(self) -> int:
        return 2 * self.n_columns

    def mix(self, graph: Graph, start: str, changes: str) -> str:
        so_far = graph("CumSum", changes, np.int64(1))
        end = graph("Add", start, graph.columns(so_far, [-1]))
        return graph("Concat", graph("Add", start, so_far), graph("Sub", end, so_far), axis=1)

    def gains(self, graph: Graph, outputs: str) -> str:
        n = self.n_columns
        differences = graph("Sub", graph.span(outputs, 0, n), graph.span(outputs, n, 2 * n))
        at_start = graph("Neg", graph.columns(differences, [-1]))
        before = graph("Concat", at_start, graph.span(differences, 0, n - 1), axis=1)
        return graph("Mul", graph("Sub", differences, before), np.float64(0.5))


@dataclass(frozen=True)
class _Walks:
    """A walk leads from a background row to the explained row, in its own order of the columns."""

    scheme: _Subsets | _Permutations
    starts: np.ndarray  # (groups, walks in a group)
    steps: np.ndarray  # (groups, walks in a group, columns) each column's place in the order

    @classmethod
    def of_default_shap(cls, n_columns: int, n_background: int) -> "_Walks":
        scheme: _Subsets | _Permutations
        if n_columns == 1 or 2**n_columns * n_background <= CHEAP_EXACT_BUDGET:
            scheme = _Subsets(n_columns)
            steps = np.tile(np.arange(n_columns), (n_background, 1))
        else:
            scheme = _Permutations(n_columns)
            n_rounds = max(1, round(DEFAULT_BUDGET / (scheme.n_points * n_background)))
            generator = torch.Generator().manual_seed(derive_seed(SEED, 0))
            draws = draw_uniform((n_rounds * n_background, n_columns), generator)
            steps = draws.argsort(dim=1).numpy()
        # The groups must be of one size.
        largest = max(1, GROUP_POINTS // scheme.n_points)
        size = max(each for each in range(1, largest + 1) if len(steps) % each == 0)
        starts = np.arange(len(steps)) % n_background
        return cls(scheme, starts.reshape(-1, size), steps.reshape(-1, size, n_columns))

    def sums(self, graph: Graph, own: str, others: str, orders: str) -> str:
        """At a group's points, from the terms of the row and of the group's background rows."""
        start = graph("ReduceSum", others, integers([1]))
        changes = graph("Flatten", graph("Sub", own, others), axis=2)
        mixed = self.scheme.mix(graph, start, graph("Gather", changes, orders))
        return graph("Flatten", mixed, axis=2)

    def mean_gains(self, graph: Graph, outputs_at: Callable[[str, str], str]) -> str:
        """(columns, outputs). `outputs_at` takes a group's starts and orders, for `sums`."""
        _, size, n_columns = self.steps.shape

        def total_of_group(starts: str, orders: str, steps: str) -> str:
            shape = integers([size, self.scheme.n_points, -1])
            outputs = graph("Reshape", outputs_at(starts, orders), shape)
            by_step = graph("Flatten", self.scheme.gains(graph, outputs), axis=2)
            return graph("ReduceSum", graph("Gather", by_step, steps), integers([0]), keepdims=0)

        # Both index a group's walks laid end to end.
        offsets = n_columns * np.arange(size)[:, None]
        orders = integers(self.steps.argsort(axis=2) + offsets)
        steps = integers(self.steps + offsets)
        totals = graph.scan(total_of_group, integers(self.starts), orders, steps)
        total = graph("ReduceSum", totals, integers([0]), keepdims=0)
        return graph("Div", total, np.float64(self.starts.size))


def add_contributions(
    graph: Graph,
    part: Part,
    nodes: dict[NetworkPart, NetworkNodes],
    backgrounds: dict[NetworkPart, np.ndarray],
    served: str,
    target: Target,
) -> str:
    """The values, (rows, columns, explained outputs). `served` names the rows' predictions.

    The graph takes one row and a few of its points at a time, so a batch's size costs no memory.
    """
    first = networks_of(part)[0]
    n_columns = len(nodes[first].columns)
    walks = _Walks.of_default_shap(n_columns, len(backgrounds[first]))
    saved = {network: nodes[network].fixed_terms(rows) for network, rows in backgrounds.items()}

    def of_row(*rows: str) -> str:
        own = dict(zip(nodes, rows, strict=False))
        terms = {network: nodes[network].terms(row) for network, row in own.items()}
        pick = graph("Transpose", rows[-1]) if first.model.task.is_classifier else None

        def outputs_at(starts: str, orders: str) -> str:
            def scores_of(network: NetworkPart) -> str:
                others = graph("Gather", saved[network], starts)
                return nodes[network].head(walks.sums(graph, terms[network], others, orders))

            outputs, _ = serve(graph, part, scores_of)
            return graph("MatMul", outputs, pick) if pick else outputs

        return walks.mean_gains(graph, outputs_at)

    by_row = [each.matrix for each in nodes.values()]
    if first.model.task.is_classifier:
        by_row.append(_pick_class(graph, served, len(classes_of(part)), target.position))
    values = graph.row_by_row(of_row, *by_row)
    if not first.model.task.is_classifier and target.position is not None:
        values = graph("Gather", values, integers([target.position]), axis=2)
    if target.sign < 0:
        values = graph("Neg", values)
    # Rounding must not make a reason of a column that the model ignores.
    varying = np.concatenate([Reference.of(network.model.inputs).varying for network in nodes])
    return graph("Where", np.isin(np.arange(n_columns), varying)[:, None], values, np.float64(0))


def _pick_class(graph: Graph, probabilities: str, n_classes: int, position: int | None) -> str:
    """Weights (rows, classes) that give the explained class's probability, up to a constant.

    A likely class is taken as minus the others, which stays exact where its own rounds to 1.
    """
    chosen: Any = np.eye(n_classes)[-1 if position is None else position]
    if n_classes > 2 and position is None:
        predicted = graph("ArgMax", probabilities, axis=1, keepdims=0)
        chosen = graph("Gather", np.eye(n_classes), predicted)
    own = graph("ReduceSum", graph("Mul", probabilities, chosen), integers([1]))
    is_likely = graph("Greater", own, np.float64(0.5))
    return graph("Sub", chosen, graph("Cast", is_likely, to=graph.type_of(np.float64)))
