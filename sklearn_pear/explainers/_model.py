"""A model as the explainers see it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

# The derivative of an output with respect to the scores, or a function of the scores that gives it.
OutputGradient = Tensor | Callable[[Tensor], Tensor]
Array = TypeVar("Array", np.ndarray, Tensor)

POINTS_PER_PIECE = 2048  # the activations of this many points stay in the CPU's cache
LARGEST_EXPONENT = 60  # within float32
DEEPEST = 1e4  # caps the depth below a floor, in widths, or rounding could cross the floor


class StagedModel:
    """A model in two stages: `embed` maps each input by itself to units, and `head` gives scores.

    Only `head` must be written. The other methods let the explainers skip work.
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

    def path_by_unit(self, dtype: torch.dtype) -> Tensor | None:
        """The part of the head that is linear in the units, (outputs, units), if it is known."""
        return None

    def head(self, embedded: Tensor) -> Tensor:
        """Map embedded rows to scores (rows, n_outputs)."""
        raise NotImplementedError

    def input_gradient(self, X: Tensor, seed: OutputGradient, embedded: bool) -> Tensor | None:
        """Backpropagate `seed` to X, which may be `embedded` already. None asks for autograd."""
        return None

    def cached(self, key: list[Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gives, which must depend only on the model and on `key`."""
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


@dataclass(frozen=True)
class Perceptron:
    """The head of the built-in network as plain matrices, for points that mix two rows.

    The first layer is linear in the units. So its sums at such a point are those of the one row's
    kept columns plus those of the other row's remaining columns, and the point is never built.
    """

    # From the units to the sums: those of the first layer, and then the linear part of the scores.
    weight: Tensor
    bias: Tensor  # (sums, 1)
    # For each later layer: the activation before it, its weight and its bias. The list is empty
    # where the hidden layers add nothing to the scores.
    layers: list[tuple[Callable[[Tensor], Tensor], Tensor, Tensor]]

    def mixed_scores(
        self, rows: Tensor, others: Tensor, keep: Tensor, column: Tensor
    ) -> Iterator[Tensor]:
        """For each of `rows` (rows, units), the scores (points, outputs) of its mixtures.

        A point takes the columns in `keep` (points, columns) from the row, and the rest from its
        own row of `others` (points, units). `column` gives each unit's column.
        """
        # Points run along the last axis, where the products are a third faster.
        n_pieces = math.ceil(len(keep) / POINTS_PER_PIECE)
        rests = (others * ~keep.index_select(1, column)).tensor_split(n_pieces)
        rest_sums = [torch.addmm(self.bias, self.weight, rest.T) for rest in rests]
        masks = [mask.T.to(rows.dtype).contiguous() for mask in keep.tensor_split(n_pieces)]
        zeros = rows.new_zeros(len(self.weight), keep.shape[1])
        for row in rows:
            by_column = zeros.index_add(1, column, self.weight * row)
            pieces = zip(rest_sums, masks, strict=True)
            scores = [self._scores(torch.addmm(sums, by_column, mask)) for sums, mask in pieces]
            yield torch.cat(scores, dim=1).T

    def _scores(self, sums: Tensor) -> Tensor:
        if not self.layers:
            return sums
        width = self.layers[0][1].shape[1]
        hidden = sums[:width]
        for activation, weight, bias in self.layers:
            hidden = (weight @ activation(hidden)).add_(bias)
        return hidden.add_(sums[width:])


def as_staged(model: Callable[[Tensor], Tensor]) -> StagedModel:
    return model if isinstance(model, StagedModel) else PlainModel(model)


@dataclass(frozen=True)
class Link:
    """Maps a regression's scores to the units of y, as the inverse link of a GLM does.

    `shift`, `scale` and `floor` are numbers, or one per output.
    """

    shift: Any = 0.0
    scale: Any = 1.0
    # Above zero, scores first go through exp(growth * score). Pickled views store this name.
    growth: float = 0.0
    knee: float = 0.0  # above zero, scores beyond it on either side first grow exponentially
    # Values below floor + floor_width approach the floor along a hyperbola. Clipping them would
    # tie those rows and make their slopes zero.
    floor: Any = -math.inf
    floor_width: float = 0.0  # 0 where no output has a floor

    @property
    def is_bent(self) -> bool:
        return bool(self.growth or self.knee or self.floor_width)

    def to_units(self, scores: Array) -> Array:
        return self.bend(scores) * self.scale + self.shift

    def bend(self, scores: Array) -> Array:
        values = self.unfloored(scores)
        if not self.floor_width:
            return values
        edge = self._edge(values)
        depth = self._depth(values)
        return values.clip(min=edge) - self.floor_width * depth / (1 + depth)

    def unfloored(self, scores: Array) -> Array:
        if self.growth:
            return _exp(self.growth * scores)
        if not self.knee:
            return scores
        inner = scores.clip(-self.knee, self.knee)
        beyond = (scores - inner) / self.knee
        return inner + self.knee * (_exp(beyond) - _exp(-beyond)) / 2

    def slope(self, scores: Array) -> Array:
        """The derivative of `bend`, for a link that is bent."""
        if self.growth:
            return self.growth * self.bend(scores)
        slope: Any = 1.0
        if self.knee:
            beyond = (scores - scores.clip(-self.knee, self.knee)) / self.knee
            slope = (_exp(beyond) + _exp(-beyond)) / 2
        if self.floor_width:
            slope = slope / (1 + self._depth(self.unfloored(scores))) ** 2
        return slope

    def of_output(self, index: int) -> "Link":
        return replace(
            self,
            shift=float(self.shift[index]),
            scale=float(self.scale[index]),
            floor=float(self.floor[index]) if self.floor_width else -math.inf,
        )

    def _edge(self, like: Array) -> Any:
        edge = self.floor + self.floor_width
        return like.new_tensor(edge) if isinstance(like, Tensor) and np.ndim(edge) else edge

    def _depth(self, values: Array) -> Array:
        """How many widths the values lie below where the floor sets in."""
        return ((self._edge(values) - values) / self.floor_width).clip(0, DEEPEST)


def _exp(values: Array) -> Array:
    return math.e ** values.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
