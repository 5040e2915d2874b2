"""Which device a name stands for, what cannot run there, and how its results are made to repeat."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

import torch
from numpy.typing import ArrayLike

from sklearn_pear._borrowing import SharedContext

Device: TypeAlias = str | torch.device
TensorLike: TypeAlias = ArrayLike | torch.Tensor


def resolve_device(device: Device) -> torch.device:
    if isinstance(device, str) and device == "auto":
        return torch.device(next((kind for kind in ("cuda", "mps") if _count(kind)), "cpu"))
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'auto'; got {device!r}."
        ) from error
    if resolved.type != "cpu" and (resolved.index or 0) >= _count(resolved.type):
        raise ValueError(
            f"device={device!r} is not available on this machine. Use device='cpu', or 'auto' to "
            "take a GPU where there is one."
        )
    return resolved


def check_trainable(module: torch.nn.Module, device: torch.device, is_explained: bool) -> None:
    """Refuse before the first step what would crash, or ignore the seed, on this device."""
    if device.type != "cuda" or not torch.backends.cudnn.enabled:
        return
    for layer in module.modules():
        if isinstance(layer, torch.nn.RNNBase) and (is_explained or layer.dropout):
            raise ValueError(
                f"The module has a {type(layer).__name__}. cuDNN's version of it cannot be trained "
                "on explanations, and its dropout ignores random_state. Set "
                "torch.backends.cudnn.enabled = False before the fit, or use device='cpu'."
            )


def cpu_by_default() -> nullcontext[None] | torch.device:
    """Keeps the user's default device away from our own tensors, in this thread alone."""
    return nullcontext() if torch.empty(0).device.type == "cpu" else torch.device("cpu")


def as_tensor(values: TensorLike) -> torch.Tensor:
    """A tensor stays where it is. `torch.as_tensor` would move it to the default device."""
    return values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device="cpu")


def repeatable(device: torch.device) -> AbstractContextManager[None]:
    """CUDA's fastest sums add their terms in any order, and training magnifies that difference."""
    return _DETERMINISTIC if device.type == "cuda" else nullcontext()


@contextmanager
def _deterministic_mode() -> Iterator[None]:
    """In its "warn" form, a user's operation that has no deterministic kernel still runs."""
    original = torch.get_deterministic_debug_mode()
    # Unlike use_deterministic_algorithms, this does not import torch's compiler.
    torch.set_deterministic_debug_mode(original or "warn")
    yield
    torch.set_deterministic_debug_mode(original)


_DETERMINISTIC = SharedContext(_deterministic_mode)


def _count(kind: str) -> int:
    backend = getattr(torch, kind, None)
    if backend is None or not hasattr(backend, "is_available") or not backend.is_available():
        return 0
    return backend.device_count()
