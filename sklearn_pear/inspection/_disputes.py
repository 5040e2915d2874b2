"""Whether two explainers name the same reasons, once LIME's sampling noise is set aside."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._cells import Cells
from sklearn_pear.explainers._function import ExplainedFunction
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.metrics._agreement import count_reasons, is_reason, same_reasons, top_reasons

# LIME sorts a column into cells, which are its quartiles or levels. A cell is rare if both
# its share and the number of LIME's samples in it are below these.
RARE_SHARE = 0.05
ENOUGH_SAMPLES = 250
# A model's outputs are skewed, so the mean of a few of them strays further than a normal one.
STANDARD_ERRORS = 4
SPREAD_SAMPLES = 500  # give the outputs' standard deviation to within a few percent


@dataclass(frozen=True)
class Contributions:
    """One explainer's contributions, and how far those of rare levels may be off by chance."""

    values: np.ndarray  # (rows, reasons)
    margins: np.ndarray | None = None  # the same shape; None if no level is rare

    def grouped(self, members: list[list[int]]) -> "Contributions":
        """One reason for each list of columns."""
        values = np.column_stack([self.values[:, part].sum(axis=1) for part in members])
        if self.margins is None:
            return Contributions(values)
        margins = [np.linalg.norm(self.margins[:, part], axis=1) for part in members]
        return Contributions(values, np.column_stack(margins))


@dataclass(frozen=True)
class ReasonComparison:
    """The reasons of two explainers, as (rows, k) positions padded with -1, and their noise."""

    first: np.ndarray
    second: np.ndarray
    within_noise: np.ndarray  # (rows, reasons): the two values differ by no more than chance
    excused: np.ndarray  # those of them that only one explainer named

    @property
    def agreed(self) -> np.ndarray:
        return same_reasons(self.first, self.second)


def compare_reasons(
    first: Contributions, second: Contributions, k: int | None = None, min_share: float = 0.0
) -> ReasonComparison:
    """Compare the top reasons. The verdict does not depend on which explainer comes first.

    Where a value is within its noise of the other explainer's, the less noisy of the two decides
    whether that column is a reason. Each explainer fills the remaining places by itself.
    """
    first_margins = np.zeros(1) if first.margins is None else first.margins
    second_margins = np.zeros(1) if second.margins is None else second.margins
    margins = first_margins + second_margins
    within_noise = (margins > 0) & (np.abs(first.values - second.values) <= margins)
    first_is_noisy = within_noise & (first_margins > 0)
    second_is_noisy = within_noise & (second_margins > 0)

    first_names = _named(first.values, k, min_share)
    second_names = _named(second.values, k, min_share)
    excused = within_noise & (first_names != second_names)
    # Such a column is a reason if both name it, or if the only explainer without noise does.
    settled = within_noise & first_names & second_names
    settled |= first_names & second_is_noisy & ~first_is_noisy
    settled |= second_names & first_is_noisy & ~second_is_noisy

    tops = []
    for own, other, is_noisy in [(first, second, first_is_noisy), (second, first, second_is_noisy)]:
        values = np.where(is_noisy, other.values, own.values)
        tops.append(_top_with(settled, values, within_noise, k, min_share))
    return ReasonComparison(tops[0], tops[1], within_noise, excused)


def reasons_agree(first: Contributions, second: Contributions, k: int | None = None) -> np.ndarray:
    """Per row, the score of "reason_agreement". As in every metric, a row of zeros scores 0."""
    is_explained = first.values.any(axis=1) & second.values.any(axis=1)
    return compare_reasons(first, second, k).agreed & is_explained


def _named(values: np.ndarray, k: int | None, min_share: float) -> np.ndarray:
    """Per row and column, whether it is among the top reasons."""
    top = top_reasons(values, k, min_share)
    return (top[..., None] == np.arange(values.shape[1])).any(axis=1)


def _top_with(
    settled: np.ndarray,
    values: np.ndarray,
    within_noise: np.ndarray,
    k: int | None,
    min_share: float,
) -> np.ndarray:
    """The settled reasons, and then the largest that are beyond noise, in order of size."""
    is_firm = is_reason(values, min_share) & ~within_noise
    priority = np.where(settled, np.inf, np.where(is_firm, values, -np.inf))
    chosen = np.argsort(-priority, axis=1, kind="stable")[:, : count_reasons(k, values.shape[1])]
    exists = np.take_along_axis(settled | is_firm, chosen, axis=1)
    sizes = np.where(exists, np.take_along_axis(values, chosen, axis=1), -np.inf)
    order = np.argsort(-sizes, axis=1, kind="stable")
    return np.take_along_axis(np.where(exists, chosen, -1), order, axis=1)


def noise_margins(
    subject: ExplanationSubject, explainer: Explainer, targets: np.ndarray, seed: int
) -> np.ndarray | None:
    """Per row and column, the error that too few samples can explain; 0 where there are enough.

    None if the explainer does not sample cells, or neither the background nor a row has a rare one.
    """
    if not isinstance(explainer, Lime) or explainer.method != "quartile":
        return None
    n_samples = explainer._budget()
    limit = min(RARE_SHARE, ENOUGH_SAMPLES / n_samples)
    margins = np.zeros((subject.n_rows, len(subject.feature_names)))
    with torch.no_grad(), cpu_by_default():
        cells = Cells.of(subject.reference, explainer.zero_tied_minimum)
        for index, X, function in subject.batches(targets):
            shares = cells.shares_of(cells.locate(X))
            # A level that nearly all rows have is contrasted with few samples too.
            smaller_side = torch.minimum(shares, 1 - shares).clamp(min=0)
            is_rare = (smaller_side < limit) & (shares < 1)
            if not is_rare.any():
                continue
            generator = torch.Generator().manual_seed(derive_seed(seed, 12))
            errors = _sampling_errors(function, X, cells, smaller_side * n_samples, generator)
            if explainer.centered:
                errors = errors * (1 - shares)
            margins[np.ix_(index, subject.columns)] = (errors * is_rare).cpu().numpy()
    has_rare_cell = ((cells.shares > 0) & (cells.shares < limit)).any()
    return margins if has_rare_cell or margins.any() else None


def _sampling_errors(
    function: ExplainedFunction, X: Tensor, cells: Cells, counts: Tensor, generator: torch.Generator
) -> Tensor:
    """The sampling error of a cell's mean output, over its `counts` samples and the row itself."""
    function = function.for_differences(X)
    points = cells.values(*cells.draw(SPREAD_SAMPLES, generator))
    outputs = function(points[None])
    spread = outputs.std(dim=1, keepdim=True)
    own_distance = (function(X) - outputs.mean(dim=1)).abs()[:, None]
    return STANDARD_ERRORS * spread / (counts + 1).sqrt() + own_distance / (counts + 1)
