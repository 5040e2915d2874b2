"""Loads the part of torch that optimisers need, without its side effects."""

import os
import threading
import warnings
from functools import cache
from importlib import import_module

_LOCK = threading.Lock()
_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"


def load_torch_compiler() -> None:
    """torch would do this by itself, but then leave a warning filter and a variable behind."""
    with _LOCK:  # the import fails from two threads at once
        _load()


@cache
def _load() -> None:
    was_set = _CACHE_VARIABLE in os.environ
    with warnings.catch_warnings():
        import_module("torch._dynamo")
    if not was_set:
        os.environ.pop(_CACHE_VARIABLE, None)
