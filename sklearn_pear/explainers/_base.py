"""The base class of every explainer."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import SupportsIndex

import torch
from sklearn.base import BaseEstimator
from torch import Generator, Tensor

from sklearn_pear._devices import repeatable
from sklearn_pear._pickling import Reduced, default_params, reduce_by_name
from sklearn_pear._threads import LARGE_EXPLANATION, threads_for
from sklearn_pear._typing import State
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._reference import Reference


class Explainer(BaseEstimator, ABC):
    """Base class for an explainer of your own: set `kind` and write `attribute`.

    As with an estimator, ``__init__`` only stores its arguments, which `get_params` returns.

    Attributes
    ----------
    kind : {"slope", "contribution"}
        What the attributions mean.
    differentiable : bool
        Whether the attributions carry a gradient to the weights, so that they can be trained.

    Examples
    --------
    >>> from sklearn_pear.explainers import Explainer
    >>> class Occlusion(Explainer):
    ...     kind = "contribution"
    ...     def attribute(self, function, X, reference, generator):
    ...         # (rows, columns, inputs): each column in turn moves to its mean.
    ...         points = reference.mean.where(reference.membership, X[:, None])
    ...         return function(X)[:, None] - function(points)
    """

    kind: str = "contribution"
    differentiable: bool = True
    # How many rows of a batch the default recipe explains with this explainer.
    _training_rows = 64

    @abstractmethod
    def attribute(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, generator: Generator
    ) -> Tensor:
        """Compute the attributions of a batch.

        Parameters
        ----------
        function : callable
            The explained output. It maps points of shape (rows, inputs) to (rows,), and
            (rows, points, inputs) to (rows, points), each row for its own target class.
            ``function.gradient(points)`` is its input gradient, itself differentiable in the
            weights. ``function.training`` is true inside the loss, where a small budget will do.
        X : Tensor of shape (rows, inputs)
            The batch as the network sees it. A categorical column spans several inputs.
        reference : object
            The training data in the same units: ``mean`` and ``std`` (inputs,), ``background``
            (rows, inputs), ``membership`` (columns, inputs; boolean) and
            ``sum_by_feature(values)``, which adds up the inputs of each column.
        generator : torch.Generator
            The only source of randomness to use. It is on the CPU: draw there, then ``.to(X)``.
            Draws shared by all rows make a row's values independent of its batch.

        Returns
        -------
        Tensor of shape (rows, columns)
            One value per column. One value per input is summed by column.
        """

    def _check_params(self) -> None:
        """Raise for a setting that cannot work."""

    def _check_width(self, n_columns: int) -> None:
        """Raise if a table is too wide. A fit asks before it does any work."""

    def _base_values(
        self, function: ExplainedFunction, X: Tensor, reference: Reference, values: Tensor
    ) -> Tensor:
        """The output from which contributions start."""
        return function(X) - values.sum(dim=1)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | Reduced:
        return reduce_by_name(self, "sklearn_pear.explainers") or super().__reduce_ex__(protocol)

    def __setstate__(self, state: State) -> None:
        self.__dict__.update(default_params(type(self)), **state)

    def __getstate__(self) -> State:
        return dict(vars(self))


def run_explainer(
    explainer: Explainer,
    function: ExplainedFunction,
    X: Tensor,
    reference: Reference,
    generator: Generator,
) -> Tensor:
    """Call `attribute`, check what it returns, and give that one value per column."""
    with ExitStack() as stack:
        if not function.training:  # a fit has made these choices itself
            stack.enter_context(threads_for(len(X), LARGE_EXPLANATION))
            stack.enter_context(repeatable(X.device))
        if is_built_in(explainer):
            return explainer.attribute(function, X, reference, generator)
        keep_graph = torch.is_grad_enabled()
        # A user's explainer may call autograd itself, or change X in place.
        with torch.enable_grad():
            values = explainer.attribute(function, X.clone(), reference, generator)
    expected = (len(X), reference.n_columns)
    if not isinstance(values, Tensor) or values.shape not in (expected, X.shape):
        received = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(
            f"{type(explainer).__name__}.attribute must return a tensor of shape {expected}; "
            f"got {received}."
        )
    values = (values if keep_graph else values.detach()).to(X)
    return values if values.shape == expected else reference.sum_by_feature(values)


def is_built_in(explainer: Explainer) -> bool:
    return type(explainer).attribute.__module__.startswith("sklearn_pear.explainers.")
