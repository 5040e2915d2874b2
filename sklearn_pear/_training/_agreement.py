"""The second phase of a fit, which trains the explainers to agree.

Usually the hidden layers are frozen, and a `Correction` is trained on explanations that are
linearised once. Where an explainer has no linear response, or effects need not be kept, the whole
network trains on the consensus loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._threads import one_thread
from sklearn_pear._training._batches import Batch, TensorRows
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._fitted import copy_module, network_scores
from sklearn_pear._training._net import AdamW, ConsensusNet, make_criterion
from sklearn_pear._training._schedule import Recipe, Schedule
from sklearn_pear._training._teacher import Teacher, training_rows
from sklearn_pear.explainers import Lime, Shap
from sklearn_pear.explainers._model import Link, StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._responses import Response, response_of
from sklearn_pear.nn._additive_part import AdditivePart
from sklearn_pear.nn._consensus import ExplainerGroup
from sklearn_pear.nn._correction import (
    Correction,
    EffectGrid,
    LinearisedBatch,
    LinearisedExplanations,
)
from sklearn_pear.nn._loss import ConsensusLoss
from sklearn_pear.nn._network import Network

# Each batch has its own rows, background and LIME samples, so that none of them can be fitted.
N_BATCHES = 4
GRID_ROWS = 20_000  # enough to weigh a rare level
LEAST_LOSS = 1e-4  # a table without noise would otherwise allow no step at all
# If the whole correction makes the real network agree less, these fractions of it are tried.
FRACTIONS = (1.0, 0.5, 0.25)


def train_agreement(
    net: ConsensusNet,
    data: TrainingData,
    teacher: Teacher,
    recipe: Recipe,
    linearisation: "Linearisation | None" = None,
) -> None:
    """Nets that share their first phase can share its `linearisation` too."""
    schedule = recipe.second_phase
    if schedule is None:
        return
    if not recipe.corrects:
        net.run(training_rows(data, teacher, net), schedule)
        return
    linearisation = linearisation or Linearisation.of(net, data, teacher, recipe)
    correction = Correction(linearisation.grid, linearisation.divergence, recipe.loss)
    batches = []
    for real_rows, linearised in linearisation.batches:
        batch = Batch(real_rows)
        batch.for_loss = replace(linearised, correction=correction), linearised.scores
        batches.append(batch)
    X, y = (torch.cat(tensors) for tensors in zip(*batches, strict=True))
    validation = net.tensor_rows(data.validation) if data.validation else None
    rows = TensorRows(X, y, validation=validation)
    rows.fixed_batches = batches
    net.run(rows, schedule, TrainCorrection(correction, linearisation, schedule))


@dataclass(frozen=True)
class Linearisation:
    """What the second phase computes once from the first phase's network. Lambda plays no part."""

    additive: AdditivePart
    grid: EffectGrid
    divergence: Callable[[Tensor, Tensor], Tensor]  # by row, the excess loss of new scores
    batches: list[tuple[tuple[Tensor, Tensor], LinearisedBatch]]  # each with its X and y
    test: "_Sample"  # is never trained on
    test_terms: list[float]  # before any correction

    @classmethod
    @one_thread()
    @torch.no_grad()
    def of(cls, net: ConsensusNet, data: TrainingData, teacher: Teacher, recipe: Recipe) -> Self:
        network = copy_module(net.module_).to(net.device)
        assert isinstance(network, Network) and recipe.second_phase is not None
        criterion = make_criterion(data, recipe, derive_seed(net.seed, 9))
        draws = []
        for number in range(N_BATCHES + 1):
            seed = derive_seed(net.seed, 10 + number)
            size = recipe.second_phase.batch_size
            chosen = sample_rows(len(data.training.matrix), size, seed, data.training.loss_weights)
            X = net.input_tensor(data.training.matrix[chosen])
            draws.append((X, net.target_tensor(data.training.targets[chosen]), seed))
        additive = AdditivePart(network, torch.cat([X for X, *_ in draws[1:]]))
        test, *samples = (_Sample.of(additive.whole, criterion, data, *each) for each in draws)

        loss = teacher.loss
        if loss is None:
            rows = data.validation if data.stops_early and data.validation else data.sample
            scores = network_scores(network, data.inputs.encoder, rows.matrix)
            loss = data.task.mean_loss(scores, rows.targets, rows.loss_weights)
        return cls(
            additive=additive,
            grid=_effect_grid(net, data, additive, samples[0]),
            divergence=partial(data.task.excess_losses, best_loss=max(loss, LEAST_LOSS)),
            batches=[((each.X, each.y), each.linearise(additive)) for each in samples],
            test=test,
            test_terms=test.terms(additive.whole),
        )


@dataclass(frozen=True)
class _Sample:
    """Training rows, with the explainers of each group set up on them."""

    criterion: ConsensusLoss
    X: Tensor
    y: Tensor
    scores: Tensor  # of the first phase
    reference: Reference
    responses: dict[ExplainerGroup, list[Response]]

    @classmethod
    def of(
        cls,
        model: Any,
        criterion: ConsensusLoss,
        data: TrainingData,
        X: Tensor,
        y: Tensor,
        seed: int,
    ) -> Self:
        scores = model(X)
        reference = criterion._reference_like(X).with_background(data.draw_background(seed + 1))
        generator = criterion._generator(X.device)
        responses = {}
        for group in criterion._groups:
            picks, explained = criterion._choose(group, data.task, scores, y)
            function = data.task.function(model, explained, group.output, training=True)
            explainers = [criterion.explainers[label] for label in group.labels]
            arguments = replace(function, training=False), X[picks], reference, generator
            responses[group] = [response_of(each, *arguments) for each in explainers]
        return cls(criterion, X, y, scores, reference, responses)

    def terms(self, model: StagedModel) -> list[float]:
        """The consensus term of each group, for a real network."""
        terms = []
        for group, responses in self.responses.items():
            found = [response.values(model) for response in responses]
            values = dict(zip(group.labels, found, strict=True))
            terms.append(self.criterion._term(group, values, self.reference).item())
        return terms

    def linearise(self, additive: AdditivePart) -> LinearisedBatch:
        groups = []
        for group, responses in self.responses.items():
            values = additive_values = torch.stack([each.values(additive) for each in responses])
            if additive.has_interactions:
                values = torch.stack([each.values(additive.network) for each in responses])
            noise = [each.noise(own) for each, own in zip(responses, values, strict=True)]
            by_ramp, by_score = zip(*(each.to(additive.ramps) for each in responses), strict=True)
            linearised = LinearisedExplanations(
                labels=group.labels,
                values=values,
                interactions=values - additive_values,
                noise=torch.stack(noise),
                responses=torch.cat(by_ramp).T.contiguous(),
                weights=additive.network.loadings @ torch.cat(by_score).T,
            )
            groups.append(linearised)
        interactions = self.scores - additive(self.X)
        ramps = additive.ramps(self.X) - additive.ramp_means
        kinds = [type(self.criterion.explainers[label]) for label in groups[-1].labels]
        shap = groups[-1].only(kinds.index(Shap if Shap in kinds else Lime))
        return LinearisedBatch(self.scores, interactions, ramps, groups, shap)


def _effect_grid(
    net: ConsensusNet, data: TrainingData, additive: AdditivePart, sample: _Sample
) -> EffectGrid:
    reference = sample.reference
    column = reference.column[additive.ramps.source]
    points, histograms = _grid_points(data, additive)
    X = net.input_tensor(points)
    shares = net.target_tensor(histograms)
    return EffectGrid(
        column=column,
        loadings=additive.network.loadings,
        ramps=_standardised(additive.ramps(X).T[..., None], shares[column])[..., 0],
        effects=_standardised(additive.effects(X, reference), shares),
        interactions=_interaction_variances(data, additive, sample),
    )


def _grid_points(data: TrainingData, additive: AdditivePart) -> tuple[np.ndarray, np.ndarray]:
    """A histogram of each column: its points (points, columns), and their shares of the rows.

    A category has a point for each level, and a number two for each ramp. The last point that a
    column uses is its missing value. The shares have the shape (columns, points).
    """
    rows = data.training
    encoder = data.inputs.encoder
    chosen = sample_rows(len(rows.matrix), GRID_ROWS, 0, rows.loss_weights)
    histograms = []
    for j, values in enumerate(rows.matrix[chosen].astype(np.float64).T):
        edges = np.arange(encoder.n_levels[j]) - 0.5
        if not encoder.n_levels[j]:
            edges = (
                additive.grid_edges(int(encoder.starts[j])) * encoder.scale[j] + encoder.centre[j]
            )
        bins = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        histograms.append((np.bincount(bins, values) / counts, counts / counts.sum()))
    n_points = max(len(means) for means, _ in histograms)
    points = [np.pad(means, (0, n_points - len(means)), "edge") for means, _ in histograms]
    shares = [np.pad(own, (0, n_points - len(own))) for _, own in histograms]
    return np.column_stack(points), np.array(shares)


def _standardised(values: Tensor, shares: Tensor) -> Tensor:
    """Values (functions, points, components) whose sum of squares is each function's variance."""
    weights = shares[..., None]
    return (values - (weights * values).sum(dim=1, keepdim=True)) * weights.sqrt()


def _interaction_variances(data: TrainingData, additive: AdditivePart, sample: _Sample) -> Tensor:
    """By column, the mean square of what interactions add to its SHAP values of the scores."""
    task = data.task
    X = sample.X
    if not additive.has_interactions:
        return X.new_zeros(sample.reference.n_columns)
    if task.is_classifier:
        explained = sample.scores.argmax(dim=1)
        # For two classes, the log-odds are the root of 2 times the one component of the scores.
        factor = 0.5
    else:
        explained = torch.arange(len(X), device=X.device) % task.n_outputs
        factor = task.n_outputs
    function = task.function(additive.network, explained, "log_odds", training=True)
    function = replace(function, training=False, link=Link())
    generator = sample.criterion._generator(X.device)
    shap = response_of(Shap(), function, X, sample.reference, generator)
    return factor * (shap.values(additive.network) - shap.values(additive)).square().mean(dim=0)


class TrainCorrection(Callback):
    """Has the net's steps train the correction, and writes that into the network after each epoch.

    Validation and the user's callbacks therefore always see an ordinary network and its optimiser.
    """

    def __init__(
        self, correction: Correction, linearisation: Linearisation, schedule: Schedule
    ) -> None:
        self.correction = correction
        self.linearisation = linearisation
        self.schedule = schedule

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.network_optimizer_ = net.optimizer_
        self.optimizer_ = AdamW(
            self.correction.parameters(),
            weight_decay=0,
            betas=(0.9, self.schedule.beta2),
            fused=net.optimizer_.defaults["fused"],
        )
        low, high = self.linearisation.additive.rise_bounds()
        self.bounds_ = low / self.correction.units, high / self.correction.units
        self.step_ = 0

    def on_batch_begin(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if training:
            net.optimizer_ = self.optimizer_

    @torch.no_grad()
    def on_batch_end(self, net: Any, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        net.optimizer_ = self.network_optimizer_
        self.correction.steps.clamp_(*self.bounds_)
        self.correction.shrinkage.clamp_(0, 1)
        self.step_ += 1
        if self.step_ == self.schedule.max_epochs * N_BATCHES:
            self._write_what_agrees_more(net.module_)
        elif self.step_ % N_BATCHES == 0:
            self._write(net.module_, 1.0)

    def _write(self, network: Network, fraction: float) -> None:
        rises = fraction * self.correction.rises
        self.linearisation.additive.correct(network, rises, fraction * self.correction.shrinkage)

    def _write_what_agrees_more(self, network: Network) -> None:
        """A backtracking line search on the real network, with rows and samples of its own.

        The last group has LIME or SHAP, and must not lose what the gradients gain.
        """
        before = self.linearisation.test_terms
        for fraction in FRACTIONS:
            self._write(network, fraction)
            after = self.linearisation.test.terms(network)
            if sum(after) < sum(before) and after[-1] < before[-1]:
                return
        self._write(network, 0.0)
