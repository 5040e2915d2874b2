"""Differentiable ranks (Blondel et al., arXiv 2002.08871)."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from sklearn_pear._checks import check_number
from sklearn_pear._devices import as_tensor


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
    values = as_tensor(values)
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


def block_starts(values: Tensor) -> Tensor:
    """For (rows, n) values, whether each position opens a block of the isotonic regression."""
    fitted = fit_end_to_end(values) if values.device.type == "cpu" else fit_by_merging(values)
    starts = torch.ones_like(values, dtype=torch.bool)
    starts[:, 1:] = fitted[:, 1:] > fitted[:, :-1]
    return starts


def fit_end_to_end(values: Tensor) -> Tensor:
    """The fit, up to a constant per row, from one linear-time call to SciPy."""
    rows = values.numpy().astype(np.float64)
    # Each row is lifted above the one before, so that no block crosses rows.
    heights = np.ptp(rows, axis=1) + 1
    rows += (heights.cumsum() - heights - rows.min(axis=1))[:, None]
    return torch.from_numpy(isotonic_regression(rows.ravel()).x.reshape(rows.shape))


def fit_by_merging(values: Tensor) -> Tensor:
    """The fit in log2(n) rounds of tensor operations, none of which waits for the device.

    Two fitted halves merge by capping the left and lifting the right to a common level, at
    which what the left gives up equals what the right gains.
    """
    n_rows, n = values.shape
    padded = 1 << (n - 1).bit_length()
    above = values.amax(dim=1, keepdim=True) + 1
    fitted = torch.cat([values, above.expand(-1, padded - n)], dim=1)
    for half in (2**level for level in range(padded.bit_length() - 1)):
        pairs = fitted.reshape(n_rows, -1, 2, half)
        left, right = pairs.unbind(dim=2)
        # Each value is a candidate level; find those below the true one.
        level, origin = pairs.flatten(2).sort(dim=2)
        is_left = (origin < half).to(values.dtype)
        count = half + (1 - 2 * is_left).cumsum(dim=2)
        total = left.sum(dim=2, keepdim=True) + (level * (1 - 2 * is_left)).cumsum(dim=2)
        last_below = ((total > count * level).sum(dim=2, keepdim=True) - 1).clamp(min=0)
        common = total.gather(2, last_below) / count.gather(2, last_below).clamp(min=1)
        merged = torch.cat([left.minimum(common), right.maximum(common)], dim=2)
        fitted = torch.where(left[..., -1:] > right[..., :1], merged, pairs.flatten(2))
    return fitted.reshape(n_rows, padded)[:, :n]
