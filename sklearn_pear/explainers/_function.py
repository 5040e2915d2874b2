"""The one number per point that an explainer explains."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import logsigmoid

from sklearn_pear.explainers._model import Head, Link, OutputGradient, Perceptron, StagedModel

CLASS_OUTPUTS = ("log_odds", "probability", "logit")

# The most elements in one block of points. It bounds memory at any number of columns.
BLOCK_ELEMENTS = 2**21
_ATTENTION_LOCK = threading.RLock()


@dataclass(frozen=True)
class ExplainedFunction:
    """One output of a model, chosen per row of a batch."""

    model: StagedModel
    target: Tensor  # (rows,) index of the class or output
    n_outputs: int
    output: str  # one of CLASS_OUTPUTS, or "prediction"
    training: bool = False
    link: Link = field(default_factory=Link)
    points_per_call: int = 1024  # activations of this size stay in the CPU's cache
    near_one: Tensor | None = None  # (rows,) which rows are explained as p - 1
    perceptron: Perceptron | None = None  # the head of `model`, for a faster `mixed`
    may_sample_background: bool = False  # true of a table that the user passed, which may be long

    def __call__(self, points: Tensor) -> Tensor:
        if points.ndim == 2:
            return self(points[:, None])[:, 0]
        # A first axis of 1 holds points that all rows share.
        scores = self._scores(points.flatten(0, 1))
        return self.select(scores.unflatten(0, points.shape[:2]))

    def pool_scores(self, pool: Iterator[Tensor], cache_key: list[Tensor] | None) -> Tensor:
        """Scores (1, points, outputs) at chunks of shared points, cached under any `cache_key`."""

        def scores() -> Tensor:
            return torch.cat([self._scores(chunk) for chunk in pool])

        return (scores() if cache_key is None else self.model.cached(cache_key, scores))[None]

    def gradient(self, points: Tensor) -> Tensor:
        """The gradient with respect to each point, in the shape of `points`."""
        per_row = 1 if points.ndim == 2 else points.shape[1]
        flat = points.reshape(-1, points.shape[-1])
        target = self.target[:, None].expand(-1, per_row).flatten()
        if self.training:
            gradient = self._flat_gradient(flat, target)
        else:
            size = self.points_per_call
            pieces = zip(flat.split(size), target.split(size), strict=True)
            gradient = torch.cat([self._flat_gradient(*piece) for piece in pieces])
        scale = self.link.scale
        return (gradient if scale == 1 else gradient * scale).reshape(points.shape)

    def mixed(self, X: Tensor, background: Tensor, keep: Tensor, column: Tensor) -> Tensor:
        """Outputs (rows, points) where `keep` (points, columns) picks X, and background the rest.

        `column` gives the column that each input belongs to.
        """
        # Each unit depends on one input, so the rows are embedded before they are mixed.
        embedded = self.model.embed(torch.cat([X, background]))
        X, background = embedded.split([len(X), len(background)])
        column = self.model.to_units(column)
        outputs = []
        if self.perceptron is not None:
            by_row = self.perceptron.mixed_scores(X, background, keep, column)
            for _, part in self.blocks(len(keep) * self.n_outputs):
                outputs.append(part.select(torch.stack(list(islice(by_row, len(part.target))))))
            return torch.cat(outputs)
        keep = keep.index_select(1, column)
        for rows, part in self.of_units().blocks(keep.numel()):
            outputs.append(part(torch.where(keep, X[rows, None], background)))
        return torch.cat(outputs)

    def blocks(self, row_elements: int, limit: int | None = None) -> Iterator[tuple[slice, Self]]:
        """Split the batch so that no block exceeds `limit`, by default `BLOCK_ELEMENTS`."""
        size = max(1, (limit or BLOCK_ELEMENTS) // max(1, row_elements))
        for start in range(0, len(self.target), size):
            rows = slice(start, start + size)
            yield rows, self.take(rows)

    def take(self, rows: slice | Tensor) -> Self:
        near_one = None if self.near_one is None else self.near_one[rows]
        return replace(self, target=self.target[rows], near_one=near_one)

    def by_target(self) -> tuple[Self, Tensor]:
        """The function with one row for each distinct target, and which of those each row has."""
        targets, of_row = self.target.unique(return_inverse=True)
        return replace(self, target=targets, near_one=None), of_row

    def of_units(self) -> Self:
        """The same output, at points that the model has embedded already."""
        return replace(self, model=Head(self.model))

    def before_link(self) -> Self:
        """Like `of_units`, but the score, before any sigmoid or other link."""
        output = "log_odds" if self.output == "probability" else self.output
        return replace(self.of_units(), output=output, link=Link())

    def for_differences(self, X: Tensor) -> Self:
        """The same function up to a constant per row, which no attribution depends on.

        A probability over 0.5 becomes p - 1, which keeps its digits where p rounds to 1.
        """
        if self.output != "probability":
            return replace(self, link=replace(self.link, shift=0.0))
        with torch.no_grad():
            return replace(self, near_one=self(X) > 0.5)

    def select(self, scores: Tensor) -> Tensor:
        """From scores (rows or 1, points, n_outputs) to outputs (rows, points)."""
        if self.output in ("logit", "prediction"):
            return self.link.to_units(_pick(scores, self.target))
        log_odds = _log_odds(scores, self.target)
        if self.output == "log_odds":
            return log_odds
        if self.near_one is None:
            return log_odds.sigmoid()
        sign = 1 - 2 * self.near_one[:, None].to(log_odds.dtype)
        return sign * (sign * log_odds).sigmoid()

    def _scores(self, points: Tensor) -> Tensor:
        if self.training or len(points) <= self.points_per_call:
            return self.model(points)
        return torch.cat([self.model(piece) for piece in points.split(self.points_per_call)])

    def _flat_gradient(self, points: Tensor, target: Tensor) -> Tensor:
        """At points (points, inputs), each with its own target. It lacks the link's scale."""
        chosen = target[:, None] == torch.arange(self.n_outputs, device=target.device)
        seed: OutputGradient
        if self.link.is_bent:
            seed = lambda scores: chosen * self.link.slope(scores)  # noqa: E731
        elif self.output in ("logit", "prediction"):
            seed = chosen.to(points.dtype)
        elif self.output == "log_odds" and self.n_outputs == 2:
            seed = 2 * chosen.to(points.dtype) - 1
        else:
            seed = lambda scores: self._seed(scores, target, chosen)  # noqa: E731
        if (gradient := self.model.input_gradient(points, seed, embedded=False)) is not None:
            return gradient
        with torch.inference_mode(False), torch.enable_grad():
            points = points.detach().clone().requires_grad_()
            with _twice_differentiable() if self.training else nullcontext():
                scores = self.model(points)
            seed = seed(scores) if callable(seed) else seed.clone()
            return torch.autograd.grad(scores, points, seed, create_graph=self.training)[0]

    def _seed(self, scores: Tensor, target: Tensor, chosen: Tensor) -> Tensor:
        """The output's gradient in the scores, which starts backpropagation. It avoids 1 - p."""
        seed = chosen.to(scores.dtype) - scores.masked_fill(chosen, -math.inf).softmax(dim=1)
        if self.output == "log_odds":
            return seed
        log_odds = _log_odds(scores[:, None], target)
        # The floor keeps the direction of a row whose p (1 - p) is below the range of floats.
        floor = 0.9 * math.log(torch.finfo(scores.dtype).tiny)
        return seed * (logsigmoid(log_odds) + logsigmoid(-log_odds)).clamp(min=floor).exp()


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Fused attention has no double backward. The lock lets each thread undo its own switch."""
    with _ATTENTION_LOCK, sdpa_kernel(SDPBackend.MATH):
        yield


def _pick(values: Tensor, target: Tensor) -> Tensor:
    """From (rows or 1, points, outputs), the output of each row's target: (rows, points)."""
    if len(values) == 1:
        return values[0].T.index_select(0, target)
    return values.gather(2, target[:, None, None].expand(-1, values.shape[1], 1))[..., 0]


def _log_odds(scores: Tensor, target: Tensor) -> Tensor:
    if scores.shape[2] == 2:
        first, second = scores.unbind(dim=2)
        return (second - first) * (2 * target[:, None] - 1)
    classes = torch.arange(scores.shape[2], device=scores.device)
    if len(scores) == 1 and len(target) > len(classes):
        # Shared points: once per class, not once per row.
        return _log_odds(scores, classes).index_select(0, target)
    others = torch.where(target[:, None, None] == classes, -math.inf, scores)
    return _pick(scores, target) - others.logsumexp(dim=2)
