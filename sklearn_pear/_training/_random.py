"""Keeps a user's module off torch's global generator."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class PrivateRandomness(TorchDispatchMode):
    """Hands a seeded generator to each random operation, such as initialisation or dropout.

    A dispatch mode belongs to its thread, so unlike `fork_rng` it is safe on Dask's workers.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    @property
    def was_needed(self) -> bool:
        return bool(self.generators)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
        device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
        if func is torch.ops.aten.native_dropout.default and args[2] is not False:
            # The fused GPU dropout takes no generator.
            keep = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self._on(device))
            return args[0] * keep / (1 - args[1]), keep.bool()
        seeded = _overload_with_generator(func)
        if seeded is None or any(isinstance(a, torch.Generator) for a in (*args, *kwargs.values())):
            return func(*args, **kwargs)
        return seeded(*args, **{**kwargs, "generator": self._on(device)})

    def _on(self, device: torch.device) -> torch.Generator:
        if device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators[device]


def _overload_with_generator(func: Any) -> Any:
    def names(overload: Any) -> set[str]:
        return {argument.name for argument in overload._schema.arguments}

    wanted = names(func) | {"generator"}
    others = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    return next((overload for overload in (func, *others) if names(overload) == wanted), None)
