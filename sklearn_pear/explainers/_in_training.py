"""Runs several explainers on one training batch, sharing passes through the network."""

from collections.abc import Callable

import torch
from torch import Tensor

from sklearn_pear.explainers._base import Explainer, is_built_in, run_explainer
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer, attribute_together
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._stand_ins import attribute_by_stand_ins, has_stand_in


def attribute_in_training(
    explainers: dict[str, Explainer],
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator_on: Callable[[torch.device], torch.Generator],
    takes_stand_ins: bool,
) -> dict[str, Tensor]:
    arguments = function, X, reference, generator_on(X.device)
    values: dict[str, Tensor] = {}
    gradients = {
        label: explainer
        for label, explainer in explainers.items()
        if isinstance(explainer, GradientExplainer) and is_built_in(explainer)
    }
    if gradients:
        found = attribute_together(list(gradients.values()), *arguments)
        values.update(zip(gradients, found, strict=True))
    replaced = {label: each for label, each in explainers.items() if has_stand_in(each)}
    if replaced and takes_stand_ins:
        found = attribute_by_stand_ins(list(replaced.values()), *arguments)
        values.update(zip(replaced, found, strict=True))
    for label, explainer in explainers.items():
        if label not in values:
            # A user's explainer is promised a generator on the CPU.
            device = X.device if is_built_in(explainer) else torch.device("cpu")
            values[label] = run_explainer(explainer, function, X, reference, generator_on(device))
    return values
