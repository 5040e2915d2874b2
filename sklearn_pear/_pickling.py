"""Keeps pickles of the public classes independent of private code."""

from dataclasses import dataclass
from importlib import import_module
from inspect import Parameter, signature
from pkgutil import resolve_name
from typing import Any, TypeAlias

from sklearn_pear._typing import Params

Reduced: TypeAlias = tuple[Any, ...]  # what pickle rebuilds an object from


@dataclass(frozen=True)
class PublicName:
    """Pickles as the object that it names, so that the file which defines that may move."""

    package: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(self.package), self.name)(*args, **kwargs)

    def __reduce__(self) -> Reduced:
        return resolve_name, (f"{self.package}:{self.name}",)


def public_name(member: Any, package: str) -> PublicName | None:
    """None for anything that `package` does not export, such as a user's subclass."""
    name = getattr(member, "__name__", "")
    is_public = name and getattr(import_module(package), name, None) is member
    return PublicName(package, name) if is_public else None


def reduce_by_name(instance: Any, package: str, *args: Any) -> Reduced | None:
    name = public_name(type(instance), package)
    return (name, args, instance.__getstate__()) if name else None


def default_params(cls: type) -> Params:
    """The default of each parameter, for those that an older pickle lacks."""
    ours = [each for each in cls.__mro__[::-1] if each is cls or "_pear." in each.__module__]
    parameters = [each for kind in ours for each in signature(kind).parameters.values()]
    return {each.name: each.default for each in parameters if each.default is not Parameter.empty}
