"""A quick estimate of SHAP's values by expected gradients (Erion et al., arXiv 1906.10670).

It works on the score before the link, in which a network is nearly additive, and applies the link
afterwards.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._model import Head, Link


@dataclass(frozen=True)
class BeforeLink:
    """An explained output as a link of a score: a sigmoid, an exponential or nothing."""

    function: ExplainedFunction  # gives the score
    is_sigmoid: bool
    growth: float

    @classmethod
    def of(cls, function: ExplainedFunction) -> "BeforeLink":
        is_sigmoid = function.output == "probability"
        output = "log_odds" if is_sigmoid else function.output
        head = replace(function, model=Head(function.model), output=output, link=Link())
        return cls(head, is_sigmoid, function.link.growth)

    @property
    def is_straight(self) -> bool:
        return not (self.is_sigmoid or self.growth)

    @torch.no_grad()
    def log_secants(self, own: Tensor, background: Tensor) -> Tensor:
        """The logarithm of the link's mean slope between two scores, (rows, background).

        For a sigmoid that slope is sinh(g) / (4 g cosh(a / 2) cosh(b / 2)), where g = (a - b) / 2.
        In logarithms it does not round to zero for a confident row.
        """
        if self.is_straight:
            return own.new_zeros(len(own), len(background))
        scores = self.function.model(torch.cat([own, background]))
        rate = 1.0 if self.is_sigmoid else self.growth
        ends = rate * self.function.select(scores[: len(own), None])
        starts = rate * self.function.select(scores[None, len(own) :])
        gaps = (ends - starts).abs().clamp(min=1e-3)
        logs = (gaps + starts + ends) / 2 + (rate * -(-gaps).expm1() / gaps).log()
        return logs - softplus(starts) - softplus(ends) if self.is_sigmoid else logs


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
