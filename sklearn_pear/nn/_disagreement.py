"""The consensus term for one pair of attributions: its definition, and a faster equal."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_pear.nn._soft_rank import centre_blocks, project, soft_rank

# Below this a row counts as all zero: dividing by it would overflow the gradient.
DEAD_ROW = 1e-20
# Keeps the correlation of a constant row at 0. Rows are of order 1 by then.
FLAT_ROW = 1e-8


def plain_disagreement(pair: Tensor, mu: float, strength: float, normalize: bool) -> Tensor:
    """From attributions (2, rows, features) to the consensus term of each row."""
    unit = pair / _size(pair)
    ranks = soft_rank((unit if normalize else pair).abs(), strength)
    return (mu * (1 - _pearson(ranks)) + (1 - mu) * (1 - _pearson(unit))) / 2


def disagreement(pair: Tensor, mu: float, strength: float, normalize: bool) -> Tensor:
    """`plain_disagreement` with its gradient written out, in far fewer operations."""
    return _Disagreement.apply(pair, mu, strength, normalize)


def _size(pair: Tensor) -> Tensor:
    """Each row's mean magnitude."""
    size = pair.abs().mean(dim=2, keepdim=True)
    return torch.where(size <= DEAD_ROW, torch.inf, size)


def _pearson(pair: Tensor) -> Tensor:
    centred = pair - pair.mean(dim=2, keepdim=True)
    a, b = centred * (centred.square().sum(dim=2, keepdim=True) + FLAT_ROW).rsqrt()
    return (a * b).sum(dim=1)


class _Disagreement(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pair: Tensor, mu: float, strength: float, normalize: bool) -> Tensor:
        pair = pair.detach()
        d = pair.shape[2]
        size = _size(pair)
        unit = pair / size
        magnitudes = (unit if normalize else pair).abs()
        ranks, blocks = project(magnitudes.view(-1, d), strength)

        # Both correlations at once: (term, side, rows, features).
        both = torch.stack([ranks.view_as(pair), unit])
        both -= both.mean(dim=3, keepdim=True)
        inverse_norm = both.square().sum(dim=3, keepdim=True).add_(FLAT_ROW).rsqrt_()
        both *= inverse_norm
        other = both.flip(1)
        correlation = (both * other).sum(dim=3, keepdim=True)
        by_rank, by_unit = other.addcmul_(correlation, both, value=-1).mul_(inverse_norm)

        by_magnitude = centre_blocks(by_rank.view(-1, d), blocks).view_as(pair)
        by_magnitude *= -mu / (2 * strength)
        by_unit *= (mu - 1) / 2
        sign = pair.sign()
        if normalize:
            by_unit.addcmul_(by_magnitude, sign)
        gradient = by_unit.addcmul_((by_unit * unit).mean(dim=2, keepdim=True), sign, value=-1)
        gradient /= size
        ctx.gradient = gradient if normalize else gradient.addcmul_(by_magnitude, sign)
        spearman, pearson = correlation[:, 0, :, 0]
        return (1 - torch.lerp(pearson, spearman, mu)) / 2

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.gradient * upstream[:, None], None, None, None
