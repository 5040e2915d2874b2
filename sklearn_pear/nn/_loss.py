"""The PEAR training loss."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_pear._checks import check_count, check_number, check_option, make_seed
from sklearn_pear._devices import TensorLike, as_tensor
from sklearn_pear._outcome import Outcome
from sklearn_pear._typing import Seed
from sklearn_pear.explainers._base import is_built_in, run_explainer
from sklearn_pear.explainers._function import CLASS_OUTPUTS, ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer, attribute_together
from sklearn_pear.explainers._model import as_staged
from sklearn_pear.explainers._numerics import draw_order
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.explainers._registry import Explainers, resolve_explainers
from sklearn_pear.nn._consensus import (
    TOP_WEIGHT,
    ExplainerGroup,
    LossOptions,
    count_riskiest,
    hold_sizes,
    nearness_to,
    reason_disagreement,
)
from sklearn_pear.nn._disagreement import disagreement
from sklearn_pear.nn._tasks import Classification, Regression, Task

MIN_COLUMNS = 3  # the correlation of two columns is always 1 or -1
# The soft rank's strength is this over the number of columns, since more columns lie closer.
RANK_SOFTNESS = 1.25
CPU = torch.device("cpu")


class ConsensusLoss(nn.Module):
    """``(1 - lambda) * task loss + lambda * consensus``, for any torch module.

    For two explainers that give a row the attributions a and b, the consensus term is
    ``mu * (1 - spearman(|a|, |b|)) / 2 + (1 - mu) * (1 - pearson(a, b)) / 2``, averaged over rows
    and over pairs of explainers. A slope paired with a contribution is compared by magnitude in
    both terms. The ranks are soft ones, of the logarithms of a row's magnitudes over their mean, so
    the output's units do not matter, and magnitudes far below 3% of that mean count as tied. The
    task loss is cross-entropy for integer targets, else squared error.

    Parameters
    ----------
    consensus_lambda : float, default=0.5
        The weight of the consensus term, in [0, 1]. At 0 nothing is explained.
    consensus_mu : float, default=0.5
        The weight of Spearman against Pearson, in [0, 1].
    explainers : sequence of str or Explainer, default=("grad", "intgrad")
        Two or more differentiable explainers.
    keep_effects : bool or list of int, default=False
        True leaves the value of the loss as it is, but its gradient gains nothing by shrinking or
        inflating a column across the batch. Columns at the positions in a list also get no
        gradient from the term at all.
    consensus_focus : {"all", "top"}, default="all"
        "top" spends half of the term on whether the two name the same leading reasons, up to four
        and the first most of all. They are the largest pushes towards the predicted class, or
        upwards, in the third of the rows that come nearest.
    explained_output : {"log_odds", "probability", "logit"}, default="log_odds"
        What is explained of a classifier's predicted class. A regression output is taken as it is.
    reference : array-like of shape (rows, inputs), default=None
        Training rows, in the module's units, which give the explainers their mean, spread and
        background. None takes them from each batch, which is slower and noisier.
    max_rows : int, default=None
        Explain only this many random rows of each batch. None explains all.
    random_state : int, default=None
        Seeds the explainers' sampling. torch's global generator is never used.

    Attributes
    ----------
    terms_ : tuple of two Tensors
        The task loss and the consensus term of the latest call, detached. The second is NaN
        where it was not computed.

    Examples
    --------
    >>> import torch
    >>> from sklearn_pear.nn import ConsensusLoss
    >>> X, y = torch.eye(4), torch.tensor([0, 1, 0, 1])
    >>> net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    >>> criterion = ConsensusLoss(0.5, reference=X, random_state=0)
    >>> criterion(net(X), y, module=net, X=X).backward()
    """

    def __init__(
        self,
        consensus_lambda: float = 0.5,
        *,
        consensus_mu: float = 0.5,
        explainers: Explainers = ("grad", "intgrad"),
        keep_effects: bool | Sequence[int] | np.ndarray = False,
        consensus_focus: str = "all",
        explained_output: str = "log_odds",
        reference: TensorLike | Reference | None = None,
        max_rows: int | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__()
        check_number("consensus_lambda", consensus_lambda, high=1)
        check_number("consensus_mu", consensus_mu, high=1)
        _check_keep_effects(keep_effects)
        check_option("consensus_focus", consensus_focus, ("all", "top"))
        check_option("explained_output", explained_output, CLASS_OUTPUTS)
        check_count("max_rows", max_rows, also=[None])
        self.consensus_lambda = float(consensus_lambda)
        self.consensus_mu = float(consensus_mu)
        self.explainers = resolve_explainers(explainers)
        self.keep_effects = keep_effects
        self.consensus_focus = consensus_focus
        self.explained_output = explained_output
        self.max_rows = max_rows
        for label, explainer in self.explainers.items():
            if not explainer.differentiable:
                raise _untrainable(label)
        if reference is not None and not isinstance(reference, Reference):
            reference = _reference_from(reference)
        self._reference: Reference | None = reference
        self._seed = make_seed(random_state)
        self._generators: dict[torch.device, torch.Generator] = {}
        self._verified = False
        self._row_factor = 1
        self._options = LossOptions()
        self._task: Task | None = None  # None goes by the target's dtype
        self._outcome = Outcome()
        self._lambda_share = 1.0  # a fit's schedule moves this between 0 and 1

    def _for_fit(self, options: LossOptions, task: Task | None, outcome: Outcome) -> Self:
        self._options = options
        self._task = task
        self._outcome = outcome
        return self

    def forward(
        self,
        output: Tensor,
        target: Tensor,
        *,
        module: nn.Module,
        X: Tensor,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Compute the loss of a batch.

        Parameters
        ----------
        output : Tensor of shape (rows, n_outputs)
            ``module(X)``: one logit per class, or the predicted values.
        target : Tensor of shape (rows,) or (rows, n_outputs)
            Integer class indices, or floating-point values.
        module : torch.nn.Module
            The network. It is explained in evaluation mode, so without dropout.
        X : Tensor of shape (rows, inputs)
            The batch.
        sample_weight : Tensor of shape (rows,), default=None
            Makes both terms weighted means.

        Returns
        -------
        Tensor
            The scalar loss.
        """
        weights = None if sample_weight is None else as_tensor(sample_weight).to(output)
        if weights is not None and weights.shape != (len(X),):
            raise ValueError(
                f"sample_weight must have shape ({len(X)},); got {tuple(weights.shape)}."
            )
        task = self._task or _task_of(output, target)
        task_loss, terms = self._terms(task, module, X, output, target, weights)
        self.terms_ = task_loss.detach(), task_loss.new_full((), torch.nan)
        weight = self._weight
        if weight == 0:
            return task_loss
        if not terms:
            return (1 - weight) * task_loss
        consensus = self._options.scale * sum(terms[1:], terms[0])
        self.terms_ = task_loss.detach(), consensus.detach()
        return torch.lerp(task_loss, consensus, weight)

    @property
    def _weight(self) -> float:
        return self.consensus_lambda * self._lambda_share

    def _terms(
        self,
        task: Task,
        module: Any,
        X: Any,
        output: Tensor,
        target: Tensor,
        weights: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The task loss, and the consensus term of each group of explainers."""
        task_loss = _mean(task.losses(output, target), weights)
        if self._weight == 0:
            return task_loss, []
        reference = self._reference_like(X)
        if X.ndim != 2 or X.shape[1] != len(reference.layout.column):
            raise ValueError(
                f"X must have shape (rows, {len(reference.layout.column)}), like the reference; "
                f"got {tuple(X.shape)}."
            )
        if len(reference.varying) < MIN_COLUMNS:
            warn_too_few_columns(len(reference.varying))
            return task_loss, []
        holds_sizes = np.ndim(self.keep_effects) == 1 or bool(self.keep_effects)
        terms = []
        with evaluation_mode(module):
            for group in self._groups:
                rows, explained = self._choose(group, task, output.detach(), target)
                function = task.function(as_staged(module), explained, group.output, training=True)
                values = self._attribute(group, function, X.index_select(0, rows), reference)
                if not self._verified and torch.is_grad_enabled():
                    self._verify(values, module)
                if np.ndim(self.keep_effects) == 1:
                    is_listed = self._is_listed(reference)
                    values = {
                        key: each.detach().where(is_listed, each) for key, each in values.items()
                    }
                own_weights = None if weights is None else weights[rows]
                terms.append(self._term(group, values, reference, own_weights, holds_sizes))
        self._verified |= torch.is_grad_enabled()
        return task_loss, terms

    def _attribute(
        self, group: ExplainerGroup, function: ExplainedFunction, X: Tensor, reference: Reference
    ) -> dict[str, Tensor]:
        """The group's attributions. Its gradient methods share one pass through the network."""
        explainers = {label: self.explainers[label] for label in group.labels}
        values: dict[str, Tensor] = {}
        gradients = {
            label: explainer
            for label, explainer in explainers.items()
            if isinstance(explainer, GradientExplainer) and is_built_in(explainer)
        }
        if gradients:
            generator = self._generator(X.device)
            found = attribute_together(list(gradients.values()), function, X, reference, generator)
            values.update(zip(gradients, found, strict=True))
        for label, explainer in explainers.items():
            if label not in values:
                # A user's explainer is promised a generator on the CPU.
                generator = self._generator(X.device if is_built_in(explainer) else CPU)
                values[label] = run_explainer(explainer, function, X, reference, generator)
        return values

    @property
    def _groups(self) -> tuple[ExplainerGroup, ...]:
        if self._options.groups:
            return self._options.groups
        top = TOP_WEIGHT if self.consensus_focus == "top" else 0.0
        labels = tuple(self.explainers)
        return (ExplainerGroup(labels, self.explained_output, self.max_rows, 1 - top, top),)

    @contextmanager
    def _validating(self) -> Iterator[None]:
        """More rows, and the same noise each time, so that epochs can be compared."""
        streams = self._generators
        self._generators = {}
        self._row_factor = 2
        try:
            yield
        finally:
            self._generators = streams
            self._row_factor = 1

    def _generator(self, device: torch.device) -> torch.Generator:
        device = device if device.type in ("cuda", "mps") else CPU
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]

    def _reference_like(self, X: Tensor) -> Reference:
        """The reference in the dtype and on the device of X. Without one, X itself serves."""
        reference = self._reference or _reference_from(X)
        if (reference.dtype, reference.device) != (X.dtype, X.device):
            reference = replace(reference, dtype=X.dtype, device=X.device)
        if self._reference is not None:
            self._reference = reference
        return reference

    def _choose(
        self, group: ExplainerGroup, task: Task, output: Tensor, target: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The rows to explain, and the class or output of each.

        Where leading reasons count, the rows are sorted so that the riskiest come first.
        """
        per_row = 1 if task.is_classifier else task.n_outputs
        picks = torch.arange(len(output) * per_row, device=output.device)
        n_picks = self._row_factor * (group.max_rows or len(picks))
        if n_picks < len(picks):
            picks = draw_order(len(picks), self._generator(output.device))[:n_picks]
        picks = picks.to(output.device)
        if group.reason_weight:
            nearness = nearness_to(self._outcome, output, task.is_classifier)
            picks = picks[nearness[picks].argsort(descending=True)]
        if not task.is_classifier:
            return picks // per_row, picks % per_row
        favoured = target if self._options.explained_class == "true" else output
        labels = (favoured.argmax(dim=1) if favoured.ndim == 2 else favoured.long())[picks]
        if group.reason_weight and self._outcome.position is not None:
            labels[: count_riskiest(len(picks))].fill_(self._outcome.position)
        return picks, labels

    def _term(
        self,
        group: ExplainerGroup,
        values: dict[str, Tensor],
        reference: Reference,
        weights: Tensor | None = None,
        holds_sizes: bool = False,
    ) -> Tensor:
        """A group's mean disagreement, from its attributions of the rows that `_choose` gave."""
        options = self._options
        strength = options.rank_strength or RANK_SOFTNESS / len(reference.varying)
        by_order = []
        by_reasons = []
        for a, b in combinations(group.labels, 2):
            pair = torch.stack([values[a], values[b]])
            kinds = {self.explainers[a].kind, self.explainers[b].kind}
            if len(reference.varying) < reference.n_columns:
                pair = pair.index_select(2, reference.varying_tensor)
            if len(kinds) > 1:
                pair = pair.abs()
            held = hold_sizes(pair, weights) if holds_sizes else pair
            by_order.append(
                disagreement(
                    held, self.consensus_mu, strength, options.rank_floor, options.rank_knee
                )
            )
            if group.reason_weight:
                # Sizes are left free here, since reasons hardly move without them.
                riskiest = pair[:, : count_riskiest(pair.shape[1])]
                # A slope points towards no outcome, so its magnitude is compared.
                towards = riskiest.abs() if "slope" in kinds else self._outcome.sign * riskiest
                by_reasons.append(reason_disagreement(towards))
        term = group.order_weight * _mean(_over_pairs(by_order), weights)
        if not by_reasons:
            return term
        by_row = _over_pairs(by_reasons)
        riskiest_weights = None if weights is None else weights[: len(by_row)]
        return term + group.reason_weight * _mean(by_row, riskiest_weights)

    def _is_listed(self, reference: Reference) -> Any:
        """For each column, whether `keep_effects` lists it."""
        listed = np.asarray(self.keep_effects).tolist()
        if max(listed, default=0) >= reference.n_columns:
            raise ValueError(
                f"keep_effects has the positions {listed}, but X has {reference.n_columns} columns."
            )
        is_listed = np.isin(np.arange(reference.n_columns), listed)
        return reference.cached(f"listed {listed}", lambda: reference.tensor(is_listed))

    def _verify(self, values: dict[str, Tensor], module: nn.Module) -> None:
        """Refuse an explainer with no path to the weights, even if it claims `requires_grad`."""
        weights = [weight for weight in module.parameters() if weight.requires_grad]
        for label, value in values.items():
            gradients = (
                torch.autograd.grad(value.sum(), weights, retain_graph=True, allow_unused=True)
                if value.requires_grad and weights
                else ()
            )
            if weights and all(gradient is None for gradient in gradients):
                raise _untrainable(label)


def warn_too_few_columns(n_columns: int) -> None:
    warnings.warn(
        f"The consensus term needs at least {MIN_COLUMNS} features that vary; got {n_columns}. "
        "Only the task loss is trained. Set consensus_lambda=0 to silence this.",
        stacklevel=3,
    )


def _check_keep_effects(value: Any) -> None:
    if np.ndim(value) != 1:
        check_option("keep_effects", value, (True, False))
        return
    for position in value:
        check_count("Each position in keep_effects", position, minimum=0)


def _untrainable(label: str) -> ValueError:
    return ValueError(
        f"The explainer {label!r} carries no gradient to the weights, so it cannot be trained. "
        "Use a differentiable one, such as 'shap' or 'lime', and keep this one for scoring."
    )


def _reference_from(rows: TensorLike) -> Reference:
    array = np.asarray(rows.detach().cpu() if isinstance(rows, Tensor) else rows, dtype=np.float64)
    if array.ndim != 2 or not array.size or not np.isfinite(array).all():
        raise ValueError(
            f"The rows must be a (rows, columns) table without NaN or infinity; got shape "
            f"{array.shape} with {np.sum(~np.isfinite(array))} such values."
        )
    return Reference.from_rows(array)


def _task_of(output: Tensor, target: Tensor) -> Task:
    """In a plain torch loop, only the target's dtype says what the task is."""
    n_outputs = output.shape[1] if output.ndim == 2 else 1
    if target.is_floating_point():
        return Regression.plain(n_outputs)
    return Classification(np.arange(n_outputs))


def _over_pairs(terms: list[Tensor]) -> Tensor:
    return terms[0] if len(terms) == 1 else torch.stack(terms).mean(dim=0)


def _mean(values: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return values.mean()
    return (values * weights).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Dropout left on would give each explainer a different network."""
    parts = [part for part in module.modules() if part.training]
    for part in parts:
        part.training = False
    try:
        yield
    finally:
        for part in parts:
            part.training = True
