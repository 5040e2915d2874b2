"""The built-in network: curves, then a multilayer perceptron beside a linear path."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear, pad

from sklearn_pear.explainers._model import OutputGradient, StagedModel
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._monotone import ceilings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "identity": lambda hidden: hidden,
}


class Network(nn.Module, StagedModel):
    """Computes in the dtype of its input: float32 in training, float64 when it is served."""

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        curves: Curves | None,
        path_units: int,
        signs: np.ndarray | None = None,
    ) -> None:
        """`sizes` starts with the inputs, and `signs` holds each one's monotonic constraint.

        The linear path reads the first `path_units` units. At 0 there is none.
        """
        super().__init__()
        self.sizes = list(sizes)
        self.activation = activation
        self.curves = curves
        self.signs = signs
        self.is_curved = curves is not None
        self.is_capped = signs is not None and activation == "relu"
        self.n_extra = 0 if curves is None else len(curves.parents)
        widths = [sizes[0] + self.n_extra, *sizes[1:]]
        self.layers = nn.ModuleList(_Layer(*shape) for shape in pairwise(widths))
        if self.is_capped:
            for index, size in enumerate(sizes[1:-1]):
                self.layers[index].register_buffer("ceiling", ceilings(size), persistent=False)
        self.linear_path = None
        if path_units:
            self.linear_path = nn.Parameter(torch.zeros(sizes[-1], path_units, dtype=torch.float32))

    def reset(self, generator: torch.Generator) -> None:
        """Draw the weights as `torch.nn.Linear` would, but not from the global generator."""
        # The logistic is so flat that small weights would leave it linear.
        gain = 6 if self.activation == "logistic" and self.linear_path is not None else 1
        for weight, bias in self._weights(torch.float32):
            bound = gain * weight.shape[1] ** -0.5
            for parameter in (weight, bias):
                nn.init.uniform_(parameter, -bound, bound, generator=generator)

    @torch.no_grad()
    def with_path_curves(self, curves: Curves) -> "Network":
        """A copy whose linear path also reads the new first extra curves. The layers may later."""
        n_inputs = self.sizes[0]
        n_units = n_inputs + len(curves.parents) - self.n_extra
        path_units = 0 if self.linear_path is None else n_units
        network = Network(self.sizes, self.activation, curves, path_units, self.signs)
        state = self.layers.state_dict()
        of_inputs, of_extras = state["0.weight"].split([n_inputs, self.n_extra], dim=1)
        state["0.weight"] = torch.cat([pad(of_inputs, (0, n_units - n_inputs)), of_extras], dim=1)
        network.layers.load_state_dict(state)
        return network

    @torch.no_grad()
    def start_linear(self, slopes: Any, intercepts: Any) -> None:
        """Become this linear model of the first units."""
        weight, bias = self._weights(torch.float32)[-1]
        weight.zero_()
        path = weight if self.linear_path is None else self.linear_path
        path[:, : slopes.shape[1]] = torch.as_tensor(slopes)
        bias.copy_(torch.as_tensor(intercepts))

    def forward(self, X: Tensor) -> Tensor:
        return self.head(self.embed(X))

    def embed(self, X: Tensor) -> Tensor:
        return X if self.curves is None else self.curves(X)

    def slopes(self, X: Tensor) -> Tensor:
        slopes = None if self.curves is None else self.curves.evaluate(X, with_slopes=True)[1]
        return super().slopes(X) if slopes is None else slopes

    def to_units(self, by_input: Tensor) -> Tensor:
        if self.curves is None or not self.n_extra:
            return by_input
        return by_input.index_select(-1, self.curves.sources)

    def to_inputs(self, by_unit: Tensor) -> Tensor:
        if self.curves is None or not self.n_extra:
            return by_unit
        totals = by_unit.new_zeros(*by_unit.shape[:-1], self.sizes[0])
        return totals.index_add(-1, self.curves.sources, by_unit)

    def path_by_unit(self, dtype: torch.dtype) -> Tensor | None:
        """The linear path, (outputs, units)."""
        if self.linear_path is None:
            return None
        path = self.linear_path.to(dtype)
        n_unread = self.sizes[0] + self.n_extra - path.shape[1]
        return pad(path, (0, n_unread)) if n_unread else path

    def head(self, embedded: Tensor) -> Tensor:
        *inner, last = self._weights(embedded.dtype)
        return self._scores(embedded, self._activations(embedded, inner)[-1], last)

    def input_gradient(self, X: Tensor, seed: OutputGradient, embedded: bool) -> Tensor | None:
        """A ReLU network's gradient is a chain of masked products: no double backward."""
        if self.activation != "relu":
            return None
        slopes = None
        if self.curves is not None and not embedded:
            X, slopes = self.curves.evaluate(X, with_slopes=True)
        *inner, last = self._weights(X.dtype)
        # The masks have no gradient, so only a seed that depends on the scores needs a graph.
        with torch.set_grad_enabled(torch.is_grad_enabled() and callable(seed)):
            hidden = self._activations(X, inner)
        if callable(seed):
            seed = seed(self._scores(X, hidden[-1], last))
        # Without a graph the activations are ours to overwrite.
        masks = [
            _mask(each.detach(), ceiling, overwrite=not each.requires_grad)
            for each, ceiling in zip(hidden[1:], self._ceilings(X.dtype), strict=True)
        ]
        gradient = _MaskedChain.apply(seed, masks, *(weight for weight, _ in (*inner, last)))
        path = self.path_by_unit(X.dtype)
        if path is not None:
            gradient = torch.addmm(gradient, seed, path)
        return gradient if slopes is None else self.to_inputs(gradient * slopes)

    def recall(self, question: list[Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """Keeps the last answer. The weights are part of the question: `net_` can change them."""
        if torch.is_grad_enabled() or not self.layers[0].weight.is_cpu:
            return compute()
        question = [*question, *self.parameters(), *self.buffers()]
        asked, answer = vars(self).get("_last_answer", ([], None))
        if len(asked) != len(question) or not all(map(torch.equal, asked, question)):
            answer = compute()
            vars(self)["_last_answer"] = [each.clone() for each in question], answer
        return answer

    def _weights(self, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
        return [layer(dtype) for layer in self.layers]

    def _activations(self, embedded: Tensor, inner: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        hidden = [embedded]
        for (weight, bias), ceiling in zip(inner, self._ceilings(embedded.dtype), strict=True):
            active = ACTIVATIONS[self.activation](linear(hidden[-1], weight, bias))
            hidden.append(active if ceiling is None else active.clamp(max=ceiling))
        return hidden

    def _ceilings(self, dtype: torch.dtype) -> list[Tensor | None]:
        if not self.is_capped:
            return [None] * (len(self.sizes) - 2)
        return [layer.get_buffer("ceiling").to(dtype) for layer in list(self.layers)[:-1]]

    def _scores(self, embedded: Tensor, hidden: Tensor, last: tuple[Tensor, Tensor]) -> Tensor:
        scores = linear(hidden, *last)
        path = self.path_by_unit(embedded.dtype)
        return scores if path is None else torch.addmm(scores, embedded, path.T)


def _mask(hidden: Tensor, ceiling: Tensor | None, overwrite: bool = False) -> Tensor:
    """1 where a ReLU unit passes a gradient on."""
    if ceiling is not None:
        return (ceiling - hidden).sign_().mul_(hidden.sign())
    return hidden.sign_() if overwrite else hidden.sign()


class _MaskedChain(torch.autograd.Function):
    """seed @ W_n * mask_n @ ... * mask_1 @ W_0, with masks applied in place.

    Transposing the products with the narrow first layer is faster, but MKL then rounds them
    differently on each number of threads, and a parallel search would differ from a serial one.
    """

    @staticmethod
    def forward(ctx: Any, seed: Tensor, masks: list[Tensor], *weights: Tensor) -> Tensor:
        inputs = [seed]
        for weight, mask in zip(weights[:0:-1], masks[::-1], strict=True):
            inputs.append((inputs[-1] @ weight).mul_(mask))
        ctx.masks = masks
        ctx.save_for_backward(*weights, *inputs[::-1])
        return inputs[-1] @ weights[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        n_layers = len(ctx.masks) + 1
        weights = ctx.saved_tensors[:n_layers]
        inputs = ctx.saved_tensors[n_layers:]
        upstream = upstream.contiguous()
        by_weight = [inputs[0].T @ upstream]
        for layer, mask in enumerate(ctx.masks):
            upstream = (upstream @ weights[layer].T).mul_(mask)
            by_weight.append(inputs[layer + 1].T @ upstream)
        by_seed = upstream @ weights[-1].T if ctx.needs_input_grad[0] else None
        return by_seed, None, *by_weight


class _Layer(nn.Module):
    """Holds a weight and a bias. `torch.nn.Linear` would draw them from the global generator."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_outputs, n_inputs, dtype=torch.float32))
        self.bias = nn.Parameter(torch.zeros(n_outputs, dtype=torch.float32))

    def forward(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if self.weight.dtype == dtype:
            return self.weight, self.bias
        return self.weight.to(dtype), self.bias.to(dtype)
