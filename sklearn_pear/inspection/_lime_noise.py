"""How far LIME's value for a rare level may be off by chance."""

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

# A cell is rare if both its share and the number of LIME's samples in it are below these.
RARE_SHARE = 0.05
ENOUGH_SAMPLES = 250
# A model's outputs are skewed, so the mean of a few of them strays further than a normal one.
STANDARD_ERRORS = 4
SPREAD_SAMPLES = 500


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
            errors = _errors(function, X, cells, smaller_side * n_samples, generator)
            if explainer.centered:
                errors = errors * (1 - shares)
            margins[np.ix_(index, subject.columns)] = (errors * is_rare).cpu().numpy()
    has_rare_cell = ((cells.shares > 0) & (cells.shares < limit)).any()
    return margins if has_rare_cell or margins.any() else None


def _errors(
    function: ExplainedFunction, X: Tensor, cells: Cells, counts: Tensor, generator: torch.Generator
) -> Tensor:
    """The margin of a mean of `counts` outputs, which the row's own output joins."""
    function = function.for_differences(X)
    points = cells.values(*cells.draw(SPREAD_SAMPLES, generator))
    outputs = function(points[None])
    spread = outputs.std(dim=1, keepdim=True)
    own_distance = (function(X) - outputs.mean(dim=1)).abs()[:, None]
    return STANDARD_ERRORS * spread / (counts + 1).sqrt() + own_distance / (counts + 1)
