"""What the second phase computes once from the first phase's network. Lambda plays no part.

It runs on the CPU whatever the device, since its steps are too small for a GPU to gain.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._rows import EncodedRows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._threads import one_thread
from sklearn_pear._training._batches import Batch
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._fitted import network_scores
from sklearn_pear._training._last_check import LastCheck
from sklearn_pear._training._net import ConsensusNet, make_criterion
from sklearn_pear._training._schedule import Recipe
from sklearn_pear._training._teacher import Teacher
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._responses import response_of
from sklearn_pear.nn._consensus import ExplainerGroup
from sklearn_pear.nn._correction import Divergence, LinearisedExplanations, LinearisedRows
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import Network
from sklearn_pear.nn._partial_dependence import make_grids
from sklearn_pear.nn._rescaling import Bands

# Each batch has its own rows, background and LIME samples, so that none of them can be fitted.
N_BATCHES = 6
BACKGROUND_ROWS = 1024  # the noise of a smaller background is what makes two seeds differ most
# A batch's rows times the bands, which bounds the memory on a very wide table.
BATCH_CELLS = 2**19
LEAST_BATCH_ROWS = 32
VALIDATION_BATCHES = 4  # validation decides nothing in this phase, so more rows are sampled down
# Main effects are means over as many rows as this many pairs of a row and a grid's point allow.
DEPENDENCE_PAIRS = 250_000
DEPENDENCE_ROWS = (100, 2000)
# The last check's rows times the columns, since the real explainers are slow on a wide table.
CHECKED_CELLS = 1000
CHECKED_ROWS = (24, 96)
MOST_CHECKED_SHARE = 0.2
LEAST_LOSS = 1e-8  # a table without noise would otherwise allow no step at all


@dataclass(frozen=True)
class Linearisation:
    bands: Bands
    divergence: Divergence
    batches: list[Batch]  # each has linearised rows, and the first phase's scores as their target
    validation: list[Batch] | None  # linearised rows and their labels
    check: LastCheck

    @classmethod
    @one_thread()
    @torch.no_grad()
    def of(cls, net: ConsensusNet, data: TrainingData, teacher: Teacher, recipe: Recipe) -> Self:
        assert recipe.second_phase is not None
        network = Network.load(net.module_.dump())
        rng = np.random.default_rng(derive_seed(net.seed, 3))
        criterion = make_criterion(data, recipe, _seed(rng))
        bands = _cut_main_effects(network, data, rng)
        lineariser = _Lineariser(data, criterion, bands, bands.additive())
        n_bands = bands.variances.numel() * bands.projections.shape[-1]
        size = int(np.clip(BATCH_CELLS / n_bands, LEAST_BATCH_ROWS, recipe.second_phase.batch_size))
        checked, drawn = _split_rows(data, size, rng)
        batches = [lineariser.training_batch(_inputs(data, rows), rng) for rows in drawn]
        validation = None
        if held_out := data.validation:
            rows = _sample(held_out, VALIDATION_BATCHES * size, held_out.loss_weights, rng)
            linearised = lineariser.scores(_inputs(data, rows))
            validation = [Batch((linearised, torch.from_numpy(rows.targets)))]
        best_losses = _best_losses(network, data, teacher)
        divergence = partial(data.task.excess_losses, best_losses=best_losses)
        X = _inputs(data, checked)
        check = LastCheck(criterion, data.task, divergence, network, X, _background(data, rng))
        return cls(bands, divergence, batches, validation, check)


@dataclass(frozen=True)
class _Lineariser:
    """Turns encoded rows into the input of a `Correction`."""

    data: TrainingData
    criterion: ConsensusLoss
    bands: Bands
    additive: Network  # the main effects alone

    def scores(self, X: Tensor) -> LinearisedRows:
        scores = self.bands.network(X)
        by_band = self.bands.by_column(self.bands.embed(X))
        return LinearisedRows(scores, scores - self.additive(X), by_band)

    def training_batch(self, X: Tensor, rng: np.random.Generator) -> Batch:
        linearised = self.scores(X)
        reference = self.criterion._reference_like(X).with_background(_background(self.data, rng))
        groups = [
            self._explanations(group, X, linearised.scores, reference)
            for group in self.criterion._groups
        ]
        return Batch((replace(linearised, groups=groups), linearised.scores))

    def _explanations(
        self, group: ExplainerGroup, X: Tensor, scores: Tensor, reference: Reference
    ) -> LinearisedExplanations:
        """What the group's explainers give some rows of X, and how the factors change that."""
        bands = self.bands
        task = self.data.task
        picks, explained = self.criterion._choose(group, task, scores, scores)
        network = bands.network if bands.network.uses_layers else self.additive
        function = task.function(network, explained, group.output, training=True)
        function = replace(function, training=False)
        generator = self.criterion._generator(X.device)
        values = []
        additive_values = []
        jacobians = []
        for label in group.labels:
            explainer = self.criterion.explainers[label]
            response = response_of(explainer, function, X[picks], reference, generator)
            values.append(response.values(network))
            is_additive = network is self.additive
            additive_values.append(values[-1] if is_additive else response.values(self.additive))
            by_unit, by_score = response.jacobian(bands)
            by_band = bands.by_column(by_unit) * (by_score @ bands.loadings.T)[:, None, :, None]
            jacobians.append(by_band.sum(dim=2) if bands.is_tied else by_band.flatten(2))
        stacked = torch.stack(values)
        interactions = stacked - torch.stack(additive_values)
        outputs = X.new_ones(1, len(picks))
        if not task.is_classifier:
            outputs = (explained == torch.arange(task.n_outputs)[:, None]).to(X)
        return LinearisedExplanations(stacked, interactions, torch.stack(jacobians), outputs)


def _cut_main_effects(network: Network, data: TrainingData, rng: np.random.Generator) -> Bands:
    """Measure each column's partial dependence on a sample of the rows, and cut it into bands."""
    reference = replace(Reference.of(data.inputs), dtype=torch.float32)
    grids = make_grids(network, reference, data.encoded_sample)
    n_points = sum(len(grid.points) for grid in grids)
    n_rows = int(np.clip(DEPENDENCE_PAIRS / n_points, *DEPENDENCE_ROWS))
    X = _inputs(data, _sample(data.all_rows, n_rows, data.all_rows.weights, rng))
    is_tied = data.task.is_classifier and data.task.n_outputs > 2
    return Bands(network, reference, grids, X, is_tied)


def _split_rows(
    data: TrainingData, size: int, rng: np.random.Generator
) -> tuple[EncodedRows, list[EncodedRows]]:
    """The rows of the last check, and batches of this size that are drawn from the others."""
    rows = data.training
    weights = np.ones(len(rows.matrix)) if rows.loss_weights is None else rows.loss_weights
    order = rng.permutation(np.flatnonzero(weights))
    n_checked = int(np.clip(CHECKED_CELLS / len(data.signs), *CHECKED_ROWS))
    n_checked = min(n_checked, math.ceil(MOST_CHECKED_SHARE * len(order)))
    others = order[: max(1, len(order) - n_checked)]
    n_drawn = N_BATCHES * min(size, len(others))
    drawn = rng.permutation(others[sample_rows(len(others), n_drawn, _seed(rng), weights[others])])
    return rows.take(order[-n_checked:]), [rows.take(each) for each in np.split(drawn, N_BATCHES)]


def _best_losses(network: Network, data: TrainingData, teacher: Teacher) -> Tensor:
    """Each output's loss on new rows, so that each pays for agreement with a share of its own.

    The teacher knows only their mean, which is shared out as the network's own losses are.
    """
    rows = data.validation if data.stops_early and data.validation else data.sample
    scores = network_scores(network, data.inputs.encoder, rows.matrix)
    by_row = data.task.losses_by_output(torch.from_numpy(scores), torch.from_numpy(rows.targets))
    losses = np.average(by_row.numpy(), axis=0, weights=rows.loss_weights).clip(min=LEAST_LOSS)
    if teacher.loss is not None:
        losses *= teacher.loss / losses.mean()
    return torch.tensor(losses.clip(min=LEAST_LOSS), dtype=torch.float32)


def _background(data: TrainingData, rng: np.random.Generator) -> np.ndarray:
    """Encoded real rows in a random order, so that the first few are a sample too."""
    return rng.permutation(data.draw_background(_seed(rng), BACKGROUND_ROWS))


def _sample(
    rows: EncodedRows, size: int, weights: np.ndarray | None, rng: np.random.Generator
) -> EncodedRows:
    return rows.take(sample_rows(len(rows.matrix), size, _seed(rng), weights))


def _inputs(data: TrainingData, rows: EncodedRows) -> Tensor:
    return torch.tensor(data.inputs.encoder.transform(rows.matrix), dtype=torch.float32)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))
