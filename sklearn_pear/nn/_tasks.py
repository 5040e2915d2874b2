"""What a network is trained to predict: the loss of a row, and the link to the user's target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression, RidgeCV
from torch import Tensor
from torch.nn.functional import cross_entropy

from sklearn_pear._tables._statistics import moments
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import Link, StagedModel


class Task(ABC):
    # Whether a row has one answer among the outputs, or each output is an answer of its own.
    picks_one: bool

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
    def serve(self, scores: np.ndarray) -> np.ndarray:
        """The inverse of the link: probabilities, or values in the units of y."""

    @abstractmethod
    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        """The loss of each row."""

    @abstractmethod
    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        """What an explainer explains."""

    @abstractmethod
    def linear_start(self, X: np.ndarray, target: np.ndarray, weights: Any) -> Any:
        """The slopes (outputs, inputs) and intercepts of a linear model; None if it has none."""


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """Cross-entropy against class indices (rows,) or probabilities (rows, classes)."""

    classes: np.ndarray
    picks_one = True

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
        return cross_entropy(
            scores, target if target.ndim == 2 else target.long(), reduction="none"
        )

    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        return ExplainedFunction(model, target, self.n_outputs, output, **options)

    def linear_start(self, X: np.ndarray, target: np.ndarray, weights: Any) -> Any:
        if len(np.unique(target)) < self.n_outputs:
            return None
        model = LogisticRegression(max_iter=2000).fit(X, target, weights)
        if self.n_outputs > 2:
            return model.coef_, model.intercept_
        return [np.concatenate([-half, half]) / 2 for half in (model.coef_, model.intercept_)]


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """Squared error on the standardised target (rows, outputs)."""

    link: Link
    picks_one = False

    @classmethod
    def plain(cls, n_outputs: int) -> "Regression":
        return cls(Link(np.zeros(n_outputs), np.ones(n_outputs)))

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray | None) -> "Regression":
        return cls(Link(*np.array([moments(values, weights) for values in y.T]).T))

    @property
    def labels(self) -> np.ndarray:
        return np.arange(len(self.link.scale))

    def encode(self, y: np.ndarray) -> np.ndarray:
        shift, scale = self.link.shift, self.link.scale
        if y.shape[1] != self.n_outputs:
            raise ValueError(f"y must keep its {self.n_outputs} outputs; got {y.shape[1]}.")
        if (y[:, scale == 0] != shift[scale == 0]).any():
            raise ValueError(
                "y was constant in the first fit, which fixed its scale at zero, but varies now. "
                "Start again from rows that show its variation."
            )
        return (y - shift) / np.where(scale > 0, scale, 1)

    def serve(self, scores: np.ndarray) -> np.ndarray:
        return self.link.to_units(scores)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        if len(scores) != len(target) or scores.numel() != target.numel():
            need = "Floating-point targets need one output per value (classes are integers)"
            raise _bad_shapes(need, scores, target)
        errors = scores - target.to(scores.dtype).view_as(scores)
        return errors.square().view(len(scores), -1).mean(1)

    def function(
        self, model: StagedModel, target: Tensor, output: str, **options: Any
    ) -> ExplainedFunction:
        """Outside training, `target` must be the same output in every row."""
        link = Link() if options.get("training") else self.link.of_output(int(target[0]))
        return ExplainedFunction(model, target, self.n_outputs, "prediction", link=link, **options)

    def linear_start(self, X: np.ndarray, target: np.ndarray, weights: Any) -> Any:
        model = RidgeCV(np.geomspace(0.1, 1000, 9)).fit(X, target, weights)
        return np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)


def _bad_shapes(need: str, scores: Tensor, target: Tensor) -> ValueError:
    return ValueError(f"{need}; got output {tuple(scores.shape)} and target {tuple(target.shape)}.")
