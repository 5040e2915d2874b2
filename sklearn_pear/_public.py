"""Keeps pickles of the public classes independent of private code."""

import sys
from inspect import Parameter, signature
from typing import Any


def publish(package: str) -> None:
    """Make the names in a package's `__all__` pickle under that package.

    A saved model then still opens after the private file that defines a class has moved.
    """
    module = sys.modules[package]
    for name in module.__all__:
        member = getattr(module, name)
        is_definition = hasattr(member, "__qualname__")
        if is_definition and member.__module__.startswith(f"{package}._"):
            member.__module__ = package


def default_params(cls: type) -> dict[str, Any]:
    """What a parameter that is newer than a pickle is set to."""
    parameters = signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not Parameter.empty}
