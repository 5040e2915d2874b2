"""Every explainer against every other."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from sklearn_pear._checks import Seed, derive_seed, make_seed
from sklearn_pear._wrappers._prepare import prepare
from sklearn_pear.explainers._gradients import Grad, GradXInput, IntGrad
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._registry import resolve_metric

PAPER_SIX = ("grad", "intgrad", "smoothgrad", "grad_x_input", "lime", "shap")
_NO_SAMPLING = (Grad, GradXInput, IntGrad)


def agreement_matrix(
    estimator: Any,
    X: Any,
    *,
    explainers: Any = None,
    metric: Any = "pairwise_rank_agreement",
    k: int | None = None,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """Measure the agreement of each pair of explainers.

    The diagonal is each explainer against itself under another seed. It shows how much of the
    disagreement is only sampling noise.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`explain` takes.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The rows to explain.
    explainers : sequence or dict of str or Explainer, default=None
        A dict's keys become the labels. None is Grad, IntGrad, SmoothGrad, Grad*Input, LIME and
        SHAP; or only the last two for a model without gradients.
    metric : str or callable, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    target : label or array-like of shape (rows,), default=None
        As in :func:`~sklearn_pear.explain`. None averages over a regressor's outputs.
    output : {"probability", "log_odds", "logit"}, default="probability"
        What is explained of a classifier.
    background : table like X, default=None
        As in :func:`~sklearn_pear.explain`.
    space : {"input", "network"}, default="input"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the sampling.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    DataFrame
        Square and labelled. Its ``attrs["kinds"]`` maps each label to "slope" or "contribution".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import agreement_matrix
    >>> agreement_matrix(model, X[:10], explainers=["grad", "intgrad", "lime"]).shape
    (3, 3)
    """
    score, seed = resolve_metric(metric, k), make_seed(random_state)
    subject = prepare(estimator, X, output, background, space)
    if explainers is None:
        explainers = PAPER_SIX[-2:] if subject.no_gradient else PAPER_SIX
    methods = resolve_explainers(explainers, minimum=1)
    all_targets = subject.all_targets(target)
    scores = np.zeros((len(methods), len(methods)))
    with tqdm(total=len(methods) * len(all_targets), unit="explainer", disable=not verbose) as bar:
        for targets in all_targets:
            first, second = [], []
            for method in methods.values():
                first.append(subject.explain(method, targets, seed))
                second.append(
                    first[-1]
                    if type(method) in _NO_SAMPLING
                    else subject.explain(method, targets, derive_seed(seed, 1))
                )
                bar.update()
            for i, j in combinations_with_replacement(range(len(methods)), 2):
                scores[i, j] += score(first[i], second[j] if i == j else first[j])
                scores[j, i] = scores[i, j]
    matrix = pd.DataFrame(scores / len(all_targets), index=list(methods), columns=list(methods))
    matrix.attrs["kinds"] = {label: method.kind for label, method in methods.items()}
    matrix.attrs["metric"] = getattr(metric, "__name__", str(metric))
    return matrix
