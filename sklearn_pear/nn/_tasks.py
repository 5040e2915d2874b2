"""What a network is trained to predict: the loss of a row, and the link to the user's target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax
from torch import Tensor
from torch.nn.functional import cross_entropy

from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import Array, Link, StagedModel
from sklearn_pear.nn._regression_losses import RegressionLoss, SquaredError

# The share that a starting point gives to a class without rows.
ABSENT_SHARE = 1e-6


class Task(ABC):
    """Scores are the network's outputs. A soft target is what it should serve, once encoded."""

    # Whether a row has one answer among the outputs, or each output is an answer of its own.
    is_classifier: bool

    @property
    @abstractmethod
    def labels(self) -> np.ndarray:
        """What the user calls each output."""

    @property
    def n_outputs(self) -> int:
        return len(self.labels)

    @abstractmethod
    def encode(self, y: np.ndarray) -> np.ndarray:
        """The user's target as the loss takes it."""

    @abstractmethod
    def decode(self, targets: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""

    @abstractmethod
    def serve(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of the link: probabilities, or values in the units of y."""

    @abstractmethod
    def soften(self, targets: np.ndarray) -> np.ndarray:
        """Encoded targets as soft ones, (rows, outputs)."""

    @abstractmethod
    def expected(self, scores: np.ndarray) -> np.ndarray:
        """The soft targets for which these scores are best."""

    @abstractmethod
    def start(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The best scores, (outputs,), of a model that reads no column."""

    @abstractmethod
    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of each row."""

    @abstractmethod
    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        """What an explainer explains."""

    @abstractmethod
    def excess_losses(self, scores: Tensor, best_scores: Tensor, best_losses: Tensor) -> Tensor:
        """By row, the share by which `scores` are expected to raise the loss of the best ones.

        `best_losses` are the mean losses of those on new rows, as `losses_by_output` gives them.
        """

    def losses_by_output(self, scores: Tensor, target: Tensor) -> Tensor:
        """(rows, outputs), whose mean in each row is its loss. A classifier has one output here."""
        return self.losses(scores, target)[:, None]

    def smoothed(self) -> "Task":
        """With a loss that has no kink."""
        return self

    def mean_loss(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
    ) -> float:
        losses = self.losses(torch.from_numpy(scores), torch.from_numpy(targets))
        return float(np.average(losses.numpy(), weights=weights))

    @property
    def directions(self) -> np.ndarray:
        """The way each score moves when the prediction rises."""
        return np.array([-1, 1]) if self.is_classifier else np.ones(self.n_outputs, dtype=int)

    @property
    def quantile(self) -> float | None:
        """None where the best prediction is a mean."""
        return None

    @property
    def has_log_link(self) -> bool:
        """Such a target is a count or an amount, in which a few rows hold much of the total."""
        return False


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """Cross-entropy against class indices (rows,) or probabilities (rows, classes)."""

    classes: np.ndarray
    is_classifier = True

    @property
    def labels(self) -> np.ndarray:
        return self.classes

    def encode(self, y: np.ndarray) -> np.ndarray:
        positions, labels = pd.factorize(y)
        known = {label: index for index, label in enumerate(self.classes.tolist())}
        indices = np.array([known.get(label, -1) for label in labels.tolist()])[positions]
        if (indices < 0).any():
            raise ValueError(
                f"y has the labels {np.unique(y[indices < 0]).tolist()}, which are not among the "
                f"classes {self.classes.tolist()}."
            )
        return indices

    def serve(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(scores, axis=1))

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        shapes = scores.shape[:1], scores.shape
        if scores.ndim != 2 or scores.shape[1] < 2 or target.shape not in shapes:
            raise _bad_shapes("Integer targets (rows,) need one logit per class", scores, target)
        if target.ndim == 1:
            target = target.long()
        return cross_entropy(scores, target, reduction="none")

    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        return ExplainedFunction(model, target, self.n_outputs, output, **options)

    def excess_losses(self, scores: Tensor, best_scores: Tensor, best_losses: Tensor) -> Tensor:
        """The Kullback-Leibler divergence, over the loss."""
        best = best_scores.log_softmax(dim=1)
        return (best.exp() * (best - scores.log_softmax(dim=1))).sum(dim=1) / best_losses

    def decode(self, targets: np.ndarray) -> np.ndarray:
        return self.classes[targets]

    def soften(self, targets: np.ndarray) -> np.ndarray:
        if targets.ndim == 2:
            return targets
        return (targets[:, None] == np.arange(self.n_outputs)).astype(np.float64)

    def expected(self, scores: np.ndarray) -> np.ndarray:
        return self.serve(scores)

    def start(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        scores = np.log(np.average(self.soften(targets), 0, weights) + ABSENT_SHARE)
        return scores - scores.mean()


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """A loss on the scaled target (rows, outputs)."""

    link: Link
    loss: RegressionLoss = field(default_factory=SquaredError)
    unit: float = 1.0  # about the loss of a model that reads no column
    is_classifier = False

    @classmethod
    def plain(cls, n_outputs: int) -> "Regression":
        return cls(Link(np.zeros(n_outputs), np.ones(n_outputs)))

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray | None, loss: RegressionLoss) -> "Regression":
        loss.check(y)
        link, unit = loss.scale(y, weights)
        return cls(link, loss, unit)

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.link.scale))

    def encode(self, y: np.ndarray) -> np.ndarray:
        shift = self.link.shift
        scale = self.link.scale
        if y.shape[1] != self.n_outputs:
            raise ValueError(f"y must keep its {self.n_outputs} outputs; got {y.shape[1]}.")
        if not np.allclose(y[:, scale == 0], shift[scale == 0], rtol=1e-9, atol=0):
            raise ValueError(
                "y was constant in the first fit, which fixed its scale at zero, but varies now. "
                "Start again from rows that show its variation."
            )
        self.loss.check(y)
        return self.scaled(y)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """From the units of y to those of the targets, without the checks of `encode`."""
        link = self.link
        plain = (values - link.shift) / np.where(link.scale > 0, link.scale, np.inf)
        if not link.knee:
            return plain
        inner = plain.clip(-link.knee, link.knee)
        return inner + link.knee * np.arcsinh((plain - inner) / link.knee)

    def serve(self, scores: np.ndarray) -> np.ndarray:
        return self.link.to_units(scores)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return self.losses_by_output(scores, target).mean(dim=1)

    def losses_by_output(self, scores: Tensor, target: Tensor) -> Tensor:
        if len(scores) != len(target) or scores.numel() != target.numel():
            need = "Floating-point targets need one output per value (classes are integers)"
            raise _bad_shapes(need, scores, target)
        losses = self.loss(scores, target.to(scores.dtype).view_as(scores), self.link.growth)
        losses = losses.reshape(len(scores), -1)
        return losses if self.unit == 1 else losses / self.unit

    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        """Outside training, `target` must be the same output in every row."""
        if options.get("training"):
            # Without a knee, past which a few far rows would outweigh all the others.
            link = Link(growth=self.link.growth)
        else:
            link = self.link.of_output(int(target[0]))
        return ExplainedFunction(model, target, self.n_outputs, "prediction", link=link, **options)

    def excess_losses(self, scores: Tensor, best_scores: Tensor, best_losses: Tensor) -> Tensor:
        """In the units of y, so for a squared error or a deviance it is the share of their root."""
        if self.quantile is not None:
            # For normal errors of spread s, the scaled pinball loss is s, and a shift of d adds
            # d ** 2 / (2 s) to it.
            return ((scores - best_scores) / best_losses).square().mean(dim=1) / 2
        losses = self.losses_by_output(scores, self.expected(best_scores))
        return (losses / best_losses).mean(dim=1) / 2

    def decode(self, targets: np.ndarray) -> np.ndarray:
        plain = self.link.unfloored(targets) if self.link.knee else targets
        values = plain * self.link.scale + self.link.shift
        return values[:, 0] if self.n_outputs == 1 else values

    def soften(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def expected(self, scores: Array) -> Array:
        return self.link.bend(scores) if self.link.growth else scores

    def start(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        if self.quantile is not None:
            return np.quantile(targets, self.quantile, 0, weights=weights, method="inverted_cdf")
        return self.scores_for(np.average(targets, 0, weights))

    def smoothed(self) -> Task:
        return replace(self, loss=self.loss.smoothed())

    def scores_for(self, expected: np.ndarray) -> np.ndarray:
        """The inverse of `expected`."""
        growth = self.link.growth
        return np.log(np.maximum(expected, ABSENT_SHARE)) / growth if growth else expected

    @property
    def quantile(self) -> float | None:
        return self.loss.quantile

    @property
    def has_log_link(self) -> bool:
        return bool(self.link.growth)


def _bad_shapes(need: str, scores: Tensor, target: Tensor) -> ValueError:
    return ValueError(f"{need}; got output {tuple(scores.shape)} and target {tuple(target.shape)}.")
