"""Which device a name stands for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def resolve_device(device: Any) -> torch.device:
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


def cpu_by_default() -> AbstractContextManager[Any]:
    """Keeps the user's default device away from our own tensors, in this thread alone."""
    return nullcontext() if torch.empty(0).device.type == "cpu" else torch.device("cpu")


def _count(kind: str) -> int:
    backend = getattr(torch, kind, None)
    if backend is None or not hasattr(backend, "is_available") or not backend.is_available():
        return 0
    return backend.device_count()
