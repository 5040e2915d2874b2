"""Explainers by name."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeAlias

from sklearn.base import clone

from sklearn_pear._checks import check_option
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._gradients import Grad, GradXInput, IntGrad, SmoothGrad
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._shap import Shap

ExplainerLike: TypeAlias = str | Explainer
Explainers: TypeAlias = ExplainerLike | Iterable[ExplainerLike] | Mapping[str, ExplainerLike]

EXPLAINERS: dict[str, Callable[[], Explainer]] = {
    "grad": Grad,
    "smoothgrad": SmoothGrad,
    "intgrad": IntGrad,
    "grad_x_input": GradXInput,
    "intgrad_x_input": partial(IntGrad, multiply_by_inputs=True),
    "shap": Shap,
    "lime": Lime,
    "shap_package": partial(Shap, backend="shap"),
    "lime_package": partial(Lime, backend="lime"),
    "lime_centered": partial(Lime, centered=True),
}


def resolve_explainer(explainer: ExplainerLike) -> Explainer:
    if isinstance(explainer, str) and explainer in EXPLAINERS:
        return EXPLAINERS[explainer]()
    if not isinstance(explainer, Explainer):
        raise ValueError(
            f"An explainer must be one of {list(EXPLAINERS)} or an Explainer instance; "
            f"got {explainer!r}."
        )
    check_option(f"{type(explainer).__name__}.kind", explainer.kind, ("slope", "contribution"))
    explainer._check_params()
    return explainer


def resolve_explainers(explainers: Explainers, minimum: int = 2) -> dict[str, Explainer]:
    """Names, objects or a dict of them, as objects under distinct labels."""
    if isinstance(explainers, Mapping):
        resolved = {label: resolve_explainer(each) for label, each in explainers.items()}
    elif isinstance(explainers, str) or not isinstance(explainers, Iterable):
        only = resolve_explainer(explainers)
        resolved = {name_of(only): only}
    else:
        resolved = {}
        seen = Counter[str]()
        for each in map(resolve_explainer, explainers):
            name = name_of(each)
            seen[name] += 1
            resolved[name if seen[name] == 1 else f"{name}_{seen[name]}"] = each
    if len(resolved) < minimum:
        raise ValueError(f"explainers must hold at least {minimum} explainers; got {explainers!r}.")
    return resolved


def as_contributions(explainer: Explainer) -> Explainer:
    """A slope names no reason, but it does once it is multiplied by the row's own values."""
    if type(explainer) is Grad:
        return GradXInput()
    if type(explainer) is IntGrad:
        return clone(explainer).set_params(multiply_by_inputs=True)
    return explainer


def name_of(explainer: Explainer) -> str:
    """The name of the method, whatever its budget."""
    if type(explainer) is Lime and explainer.centered:
        return "lime_centered" if explainer.differentiable else "lime_centered_package"
    for name, make in EXPLAINERS.items():
        if _method(make()) == _method(explainer):
            return name
    return type(explainer).__name__


def _method(explainer: Explainer) -> tuple[type, str, bool]:
    return type(explainer), explainer.kind, explainer.differentiable
