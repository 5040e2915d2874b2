"""A quick estimate of SHAP's values by expected gradients (Erion et al., arXiv 1906.10670).

It works on the score before the link, in which a network is nearly additive, and applies the link
afterwards.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_pear.explainers._function import ExplainedFunction


@torch.no_grad()
def log_secants(function: ExplainedFunction, own: Tensor, background: Tensor) -> Tensor:
    """The logarithm of the link's mean slope between two embedded rows, (rows, background).

    For a sigmoid that slope is sinh(g) / (4 g cosh(a / 2) cosh(b / 2)), where g = (a - b) / 2.
    In logarithms it does not round to zero for a confident row.
    """
    is_sigmoid = function.output == "probability"
    rate = 1.0 if is_sigmoid else function.link.growth
    if not rate:
        return own.new_zeros(len(own), len(background))
    head = function.before_link()
    scores = head.model(torch.cat([own, background]))
    ends = rate * head.select(scores[: len(own), None])
    starts = rate * head.select(scores[None, len(own) :])
    gaps = (ends - starts).abs().clamp(min=1e-3)
    logs = (gaps + starts + ends) / 2 + (rate * -(-gaps).expm1() / gaps).log()
    return logs - softplus(starts) - softplus(ends) if is_sigmoid else logs


def expected_gradients(
    head: ExplainedFunction, own: Tensor, background: Tensor, chances: Tensor, uniform: Tensor
) -> Tensor:
    """SHAP values by unit, from gradients on straight lines from background rows to each row.

    That is the Shapley value wherever the head is linear in each column by itself. `chances`
    (rows, background) weigh the background rows, and `uniform` (2, rows, paths) holds the draws.
    """
    choice, jitter = uniform
    n_paths = choice.shape[1]
    chosen = torch.searchsorted(chances.cumsum(dim=1), choice).clamp(max=len(background) - 1)
    starts = background.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
    steps = (torch.arange(n_paths, device=own.device) + jitter) / n_paths
    runs = own[:, None] - starts
    slopes = head.gradient(torch.addcmul(starts, steps[..., None], runs))
    # A leave-one-out control variate, which removes most of the noise from sampling the background.
    other_slopes = (slopes.sum(dim=1, keepdim=True) - slopes) / (n_paths - 1)
    deviations = starts - (chances @ background)[:, None]
    return (slopes * runs + other_slopes * deviations).mean(dim=1)
