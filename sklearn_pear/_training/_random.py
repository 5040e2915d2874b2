"""Keeps a user's module and callbacks from changing torch's global state."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_pear._typing import Params

_GLOBAL_LOCK = threading.Lock()
_IMPORT_LOCK = threading.Lock()
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


class PrivateRandomness(TorchDispatchMode):
    """Hands a seeded generator to each random operation, such as initialisation or dropout.

    A dispatch mode belongs to its thread, so unlike `fork_rng` it is safe on Dask's workers.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        load_torch_compiler()
        self.seed = seed
        self.generators: dict[torch.device, torch.Generator] = {}

    @property
    def was_needed(self) -> bool:
        return bool(self.generators)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Params | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
        device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
        if func is torch.ops.aten.native_dropout.default and args[2] is not False:
            # The fused GPU dropout takes no generator.
            keep = torch.empty_like(args[0]).bernoulli_(1 - args[1], generator=self._on(device))
            return args[0] * keep / (1 - args[1]), keep.bool()
        if any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values())):
            return func(*args, **kwargs)
        seeded = _overload_with_generator(func)
        if seeded is not None:
            return seeded(*args, **{**kwargs, "generator": self._on(device)})
        if _argument(func, args, kwargs, "dropout_p") == 0 or device.type == "meta":
            return func(*args, **kwargs)
        with _as_global(self._on(device)):
            return func(*args, **kwargs)

    def _on(self, device: torch.device) -> torch.Generator:
        if device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators[device]


@contextmanager
def _as_global(generator: torch.Generator) -> Iterator[None]:
    """For one operation that takes no generator, such as CUDA's fused attention with dropout."""
    device = generator.device
    get_state: Callable[[], torch.Tensor] = torch.get_rng_state
    set_state: Callable[[torch.Tensor], None] = torch.set_rng_state
    if device.type != "cpu":
        backend = getattr(torch, device.type)
        get_state = partial(backend.get_rng_state, device=device)
        set_state = partial(backend.set_rng_state, device=device)
    with _GLOBAL_LOCK:
        users = get_state()
        try:
            set_state(generator.get_state())
            yield
            generator.set_state(get_state())
        finally:
            set_state(users)


def _argument(func: OpOverload, args: Sequence[Any], kwargs: Params, name: str) -> Any:
    """None where the operation has no such argument."""
    for position, argument in enumerate(func._schema.arguments):
        if argument.name == name:
            if position < len(args):
                return args[position]
            return kwargs.get(name, argument.default_value)
    return None


def _overload_with_generator(func: OpOverload) -> OpOverload | None:
    """The form of this operation that also takes a generator, if torch has one."""

    def names(overload: OpOverload) -> set[str]:
        return {argument.name for argument in overload._schema.arguments}

    wanted = names(func) | {"generator"}
    others = (getattr(func.overloadpacket, name) for name in func.overloadpacket.overloads())
    return next((overload for overload in (func, *others) if names(overload) == wanted), None)


def load_torch_compiler() -> None:
    """A checkpoint or a dispatch mode would import it, and leave a warning filter behind."""
    with _IMPORT_LOCK:  # the import fails from two threads at once
        _import_dynamo()


@cache
def _import_dynamo() -> None:
    was_set = _CACHE_VARIABLE in os.environ
    with warnings.catch_warnings():
        import_module("torch._dynamo")
    if not was_set:
        os.environ.pop(_CACHE_VARIABLE, None)
