"""The built-in network: additive main effects, plus a multilayer perceptron for interactions."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear, pad

from sklearn_pear._typing import State
from sklearn_pear.explainers._lime import N_POOLS
from sklearn_pear.explainers._model import OutputGradient, StagedModel
from sklearn_pear.nn._curves import Curves
from sklearn_pear.nn._monotone import Bounds, ceilings, layer_bounds, rise_bounds, weight_bounds

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "identity": lambda hidden: hidden,
}
_CURVE_KEYS = ("columns", "knots", "parents", "start", "effects", "centre", "gain")


class Network(nn.Module, StagedModel):
    """scores = main effects + linear path(units) + layers(units).

    `Curves` turns each input into units, of which the last are the main effects. Each main effect
    has one or more components, and `loadings` says what a component adds to each score. Without
    curves the units are the inputs, and the paper's network has the layers alone.

    It computes in the dtype of its input: float32 in training, and float64 when it is served.
    """

    loadings: Tensor  # (components, outputs), with orthonormal rows

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        has_linear_path: bool = False,
        curves: Curves | None = None,
        loadings: np.ndarray | None = None,
        signs: np.ndarray | None = None,
    ) -> None:
        """`sizes` runs from the inputs to the outputs. `signs` are the inputs' constraints."""
        super().__init__()
        self.sizes = list(sizes)
        self.activation = activation
        self.curves = curves
        self.signs = signs
        self.is_curved = curves is not None
        self.is_capped = signs is not None and activation == "relu"
        # The layers and the linear path read these first units, and so not the main effects.
        self.n_read = sizes[0] + (0 if curves is None else len(curves.parents))
        self.layers = nn.ModuleList(_Layer(*shape) for shape in pairwise([self.n_read, *sizes[1:]]))
        if self.is_capped:
            for index, size in enumerate(sizes[1:-1]):
                self.layers[index].register_buffer("ceiling", ceilings(size), persistent=False)
        self.linear_path = None
        if has_linear_path:
            self.linear_path = nn.Parameter(
                torch.zeros(sizes[-1], self.n_read, dtype=torch.float32)
            )
        if curves is not None:
            self.register_buffer("loadings", torch.tensor(loadings, dtype=torch.float32))

    def dump(self) -> State:
        """The network as plain data, which is part of the saved format."""
        state: State = {
            "activation": self.activation,
            "layers": [list(map(to_array, layer.parameters())) for layer in self.layers],
            "signs": self.signs,
            "linear_path": None if self.linear_path is None else to_array(self.linear_path),
            "curves": None,
            "loadings": None,
            "reach": None,
        }
        if self.curves is not None:
            keys = (*_CURVE_KEYS, "rises")
            state["curves"] = {key: to_array(getattr(self.curves, key)) for key in keys}
            state["loadings"] = to_array(self.loadings)
            state["reach"] = self.curves.reach
        return state

    @classmethod
    def load(cls, state: State) -> "Network":
        """The inverse of `dump`, on the CPU."""
        arrays = {}
        sizes = [state["layers"][0][0].shape[1]]
        for index, (weight, bias) in enumerate(state["layers"]):
            arrays[f"layers.{index}.weight"] = weight
            arrays[f"layers.{index}.bias"] = bias
            sizes.append(len(bias))
        curves = None
        if state["curves"] is not None:
            fixed = {key: state["curves"][key] for key in _CURVE_KEYS}
            curves = Curves(**fixed, reach=state["reach"])
            sizes[0] = len(curves.centre)
            arrays |= {f"curves.{key}": values for key, values in state["curves"].items()}
            arrays["loadings"] = state["loadings"]
        has_linear_path = state["linear_path"] is not None
        if has_linear_path:
            arrays["linear_path"] = state["linear_path"]
        signs = None if state["signs"] is None else np.array(state["signs"])
        network = cls(sizes, state["activation"], has_linear_path, curves, state["loadings"], signs)
        network.load_state_dict({key: torch.tensor(values) for key, values in arrays.items()})
        return network

    def reset(self, generator: torch.Generator) -> None:
        """Draw the weights as `torch.nn.Linear` would, but not from the global generator."""
        # The logistic is so flat that small weights would leave it linear.
        gain = 6 if self.activation == "logistic" and self.linear_path is not None else 1
        for weight, bias in self._weights(torch.float32):
            bound = gain * weight.shape[1] ** -0.5
            for parameter in (weight, bias):
                nn.init.uniform_(parameter, -bound, bound, generator=generator)

    def bounds(self, directions: np.ndarray) -> dict[str, Bounds]:
        """By name, the range in which a parameter keeps the monotonic constraints.

        `directions` is -1 or 1 for each score: the way that it moves when the prediction rises.
        """
        if self.signs is None:
            return {}
        by_unit = to_array(self.to_units(torch.as_tensor(self.signs, device=self.device)))
        read = by_unit[: self.n_read]
        by_layer = layer_bounds(read, self.sizes[1:-1], directions)
        bounds = {f"layers.{index}.weight": each for index, each in enumerate(by_layer)}
        if self.linear_path is not None:
            bounds["linear_path"] = weight_bounds(read, directions)
        if self.curves is not None:
            learned = to_array(self.curves.curve_units)[: len(self.curves.start)]
            bounds["curves.rises"] = rise_bounds(by_unit[learned], self.curves.start.cpu())
        return bounds

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def uses_layers(self) -> bool:
        """False while the network is still the additive model that it started as."""
        return bool(self.layers[-1].get_parameter("weight").any())

    def set_main_effects(self, effects: Tensor, loadings: Tensor) -> None:
        assert self.curves is not None
        self.curves.set_effects(effects)
        self.loadings = loadings.to(self.loadings)

    def forward(self, X: Tensor) -> Tensor:
        return self.head(self.embed(X))

    def later_layers(self, sums: Tensor) -> Tensor:
        """What the layers add to the scores, from the first layer's sums, which it overwrites."""
        later = self._weights(sums.dtype)[1:]
        for (weight, bias), ceiling in zip(later, self._ceilings(sums.dtype), strict=True):
            sums = linear(self._activate(sums, ceiling), weight, bias)
        return sums

    def mean_of_layers(self, X: Tensor) -> Tensor:
        sums = linear(self.embed(X)[:, : self.n_read], *self.layers[0](X.dtype))
        return self.later_layers(sums).mean(dim=0)

    def embed(self, X: Tensor) -> Tensor:
        return X if self.curves is None else self.curves(X)

    def slopes(self, X: Tensor) -> Tensor:
        slopes = None if self.curves is None else self.curves.evaluate(X, with_slopes=True)[1]
        return super().slopes(X) if slopes is None else slopes

    def to_units(self, by_input: Tensor) -> Tensor:
        if self.curves is None:
            return by_input
        return by_input.index_select(-1, self.curves.sources)

    def to_inputs(self, by_unit: Tensor) -> Tensor:
        if self.curves is None:
            return by_unit
        totals = by_unit.new_zeros(*by_unit.shape[:-1], self.sizes[0])
        return totals.index_add(-1, self.curves.sources, by_unit)

    def path_by_unit(self, dtype: torch.dtype) -> Tensor | None:
        """The weights (outputs, units) of the linear path and of the main effects."""
        if self.linear_path is None:
            return None
        if self.curves is None:
            return self.linear_path.to(dtype)
        of_effects = self.loadings.T.repeat(1, len(self.curves.columns))
        return torch.cat([self.linear_path, of_effects], dim=1).to(dtype)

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
            gradient = torch.addmm(pad(gradient, (0, X.shape[1] - self.n_read)), seed, path)
        return gradient if slopes is None else self.to_inputs(gradient * slopes)

    def cached(self, key: list[Tensor], compute: Callable[[], Tensor]) -> Tensor:
        """Keeps the last results. The weights are part of the key, since `net_` can change them."""
        if torch.is_grad_enabled() or not self.layers[0].weight.is_cpu:
            return compute()
        key = [*key, *self.parameters(), *self.buffers()]
        kept = vars(self).get("_last_results", [])
        for old_key, result in kept:
            if len(old_key) == len(key) and all(map(torch.equal, old_key, key)):
                return result
        result = compute()
        vars(self)["_last_results"] = [([each.clone() for each in key], result), *kept][:N_POOLS]
        return result

    def _weights(self, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
        return [layer(dtype) for layer in self.layers]

    def _activations(self, embedded: Tensor, inner: list[tuple[Tensor, Tensor]]) -> list[Tensor]:
        """The units that the layers read, and then the output of each hidden layer."""
        hidden = [embedded if self.curves is None else embedded[:, : self.n_read]]
        for (weight, bias), ceiling in zip(inner, self._ceilings(embedded.dtype), strict=True):
            hidden.append(self._activate(linear(hidden[-1], weight, bias), ceiling))
        return hidden

    def _activate(self, sums: Tensor, ceiling: Tensor | None) -> Tensor:
        active = ACTIVATIONS[self.activation](sums)
        return active if ceiling is None else active.clamp(max=ceiling)

    def _ceilings(self, dtype: torch.dtype) -> list[Tensor | None]:
        if not self.is_capped:
            return [None] * (len(self.sizes) - 2)
        return [layer.get_buffer("ceiling").to(dtype) for layer in list(self.layers)[:-1]]

    def _scores(self, embedded: Tensor, hidden: Tensor, last: tuple[Tensor, Tensor]) -> Tensor:
        scores = linear(hidden, *last)
        path = self.path_by_unit(embedded.dtype)
        return scores if path is None else torch.addmm(scores, embedded, path.T)


def to_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # NumPy has none
        tensor = tensor.float()
    return tensor.numpy().copy()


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
