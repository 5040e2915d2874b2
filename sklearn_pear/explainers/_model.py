"""A model as the explainers see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

# The derivative of an output with respect to the scores, or a function of the scores that gives it.
OutputGradient = Tensor | Callable[[Tensor], Tensor]


LARGEST_EXPONENT = 60  # within float32


class StagedModel:
    """A map of each input by itself to one or more units, then a head.

    All but the head is an optional shortcut.
    """

    is_curved = False  # whether `embed` changes anything

    def __call__(self, X: Tensor) -> Tensor:
        return self.head(self.embed(X))

    def embed(self, X: Tensor) -> Tensor:
        return X

    def slopes(self, X: Tensor) -> Tensor:
        """The derivative of each unit in its own input."""
        return X.new_ones(X.shape)

    def to_units(self, by_input: Tensor) -> Tensor:
        """Along the last axis, give each unit the entry of its input."""
        return by_input

    def to_inputs(self, by_unit: Tensor) -> Tensor:
        """Along the last axis, add up the units of each input."""
        return by_unit

    def head(self, embedded: Tensor) -> Tensor:
        """Map embedded rows to scores (rows, n_outputs)."""
        raise NotImplementedError

    def input_gradient(self, X: Tensor, seed: OutputGradient, embedded: bool) -> Tensor | None:
        """Pull `seed` back to X, which may be `embedded` already. None leaves it to autograd."""
        return None

    def recall(self, question: list[Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gives, which depends only on the model and on `question`."""
        return compute()


@dataclass(frozen=True)
class PlainModel(StagedModel):
    """Any function of a batch."""

    function: Callable[[Tensor], Tensor]

    def head(self, embedded: Tensor) -> Tensor:
        return self.function(embedded).reshape(len(embedded), -1)


@dataclass(frozen=True)
class Head(StagedModel):
    """Another model without its embedding."""

    whole: StagedModel

    def head(self, embedded: Tensor) -> Tensor:
        return self.whole.head(embedded)

    def input_gradient(self, X: Tensor, seed: OutputGradient, embedded: bool) -> Tensor | None:
        return self.whole.input_gradient(X, seed, embedded=True)


def as_staged(model: Callable[[Tensor], Tensor]) -> StagedModel:
    return model if isinstance(model, StagedModel) else PlainModel(model)


@dataclass(frozen=True)
class Link:
    """Between a regression's scores and the units of y.

    `shift` and `scale` are numbers, or one per output.
    """

    shift: Any = 0.0
    scale: Any = 1.0
    growth: float = 0.0  # above zero, scores first go through exp(growth * score)
    knee: float = 0.0  # above zero, scores beyond it on either side first grow exponentially

    @property
    def is_bent(self) -> bool:
        return bool(self.growth or self.knee)

    def to_units(self, scores: Any) -> Any:
        return self.bend(scores) * self.scale + self.shift

    def bend(self, scores: Any) -> Any:
        if self.growth:
            return _exp(self.growth * scores)
        if not self.knee:
            return scores
        inner = scores.clip(-self.knee, self.knee)
        beyond = (scores - inner) / self.knee
        return inner + self.knee * (_exp(beyond) - _exp(-beyond)) / 2

    def slope(self, scores: Any) -> Any:
        """The derivative of `bend`, for a link that is bent."""
        if self.growth:
            return self.growth * self.bend(scores)
        beyond = (scores - scores.clip(-self.knee, self.knee)) / self.knee
        return (_exp(beyond) + _exp(-beyond)) / 2

    def of_output(self, index: int) -> "Link":
        return Link(float(self.shift[index]), float(self.scale[index]), self.growth, self.knee)


def _exp(values: Any) -> Any:
    """For arrays and tensors alike."""
    return math.e ** values.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
