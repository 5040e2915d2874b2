"""Differentiable ranks (Blondel et al., arXiv 2002.08871)."""

from typing import Any

import torch
from torch import Tensor

from sklearn_pear._checks import check_number
from sklearn_pear.nn._isotonic import block_starts


def soft_rank(values: Tensor, strength: float = 1.0) -> Tensor:
    """Differentiable ascending ranks along the last axis.

    The result is the exact L2 projection of ``values / strength`` onto the permutahedron: a sort
    and an isotonic regression, for all rows at once, on any device.

    Parameters
    ----------
    values : Tensor of shape (..., n)
        The values to rank.
    strength : float, default=1.0
        Values closer together than about `strength` share their ranks. Towards 0 the ranks
        become the hard ranks 1 to n, and their gradient vanishes.

    Returns
    -------
    Tensor of shape (..., n)
        The soft ranks. A row that holds NaN is NaN throughout.

    Examples
    --------
    >>> import torch
    >>> from sklearn_pear.nn import soft_rank
    >>> soft_rank(torch.tensor([5.0, 1.0, 1.5]))
    tensor([3.0000, 1.2500, 1.7500])
    """
    check_number("strength", strength, positive=True)
    values = torch.as_tensor(values)
    if values.ndim == 0:
        raise ValueError("values must have at least one axis to rank along; got a scalar.")
    if not values.is_floating_point():
        values = values.to(torch.get_default_dtype())
    if values.numel() == 0:
        return values.clone()
    return _SoftRank.apply(values.reshape(-1, values.shape[-1]), strength).view(values.shape)


def _project(values: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """The soft ranks of (rows, n) values, and the block in which each value is pooled."""
    n = values.shape[1]
    ordered, order = values.sort(dim=1)
    # A gap of n never pools, so wider gaps can shrink to n. That keeps huge values exact.
    gaps = (ordered.diff(dim=1, prepend=ordered[:, :1]) / strength).clamp_(max=n).nan_to_num_()
    # The value minus its hard rank, up to a constant.
    surplus = (gaps - 1).cumsum(dim=1)
    blocks = block_starts(surplus).cumsum(dim=1) - 1
    ranks = _centre_blocks(surplus, blocks) + torch.arange(1, n + 1, device=values.device)
    ranks = ranks.masked_fill_(ordered[:, -1:].isnan(), torch.nan)
    return ranks.scatter(1, order, ranks), blocks.scatter(1, order, blocks)


def _centre_blocks(values: Tensor, blocks: Tensor) -> Tensor:
    """Subtract each block's mean. This is also the soft rank's Jacobian, times the strength."""
    zeros = torch.zeros_like(values)
    totals = zeros.scatter_add(1, blocks, values)
    sizes = zeros.scatter_add(1, blocks, torch.ones_like(values))
    return values - (totals / sizes.clamp(min=1)).gather(1, blocks)


class _SoftRank(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, strength: float) -> Tensor:
        working = values.detach().to(torch.promote_types(values.dtype, torch.float32))
        ranks, ctx.blocks = _project(working, strength)
        ctx.strength = strength
        return ranks.to(values.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _centre_blocks(upstream, ctx.blocks) / ctx.strength, None
