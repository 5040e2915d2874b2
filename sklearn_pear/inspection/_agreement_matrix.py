"""Every explainer against every other."""

from functools import reduce
from itertools import combinations_with_replacement, product
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from sklearn_pear._checks import Seed, derive_seed, make_seed
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear.explainers._gradients import Grad, GradXInput, IntGrad
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.metrics._registry import Metric, resolve_metric, takes_k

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
) -> Any:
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
    metric : str, callable or a list of them, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name. Several share one set of explanations.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    target : label or array-like of shape (rows,), default=None
        As in :func:`~sklearn_pear.explain`. "all" averages over the classes or outputs, and so
        does None for a regressor.
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        As in :func:`~sklearn_pear.explain`.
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
    DataFrame, or a dict of them by metric for a list
        Square and labelled. Its ``attrs["kinds"]`` maps each label to "slope" or "contribution".

    See Also
    --------
    AgreementMatrixDisplay : Draws the matrix.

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
    is_many = isinstance(metric, list | tuple)
    metrics = {
        getattr(each, "__name__", str(each)): each for each in (metric if is_many else [metric])
    }
    if not metrics:
        raise ValueError(f"metric must name at least one metric; got {metric!r}.")
    scores = {
        name: resolve_metric(
            each, None if is_many and not takes_k(resolve_metric(each, None)) else k
        )
        for name, each in metrics.items()
    }
    subject = prepare(estimator, X, output, background, space)
    seed = make_seed(random_state)
    if explainers is None:
        explainers = PAPER_SIX[-2:] if subject.no_gradient else PAPER_SIX
    methods = resolve_explainers(explainers, minimum=1)
    subject.check_width(methods.values())
    all_targets = subject.all_targets(target)
    runs: list[dict[str, Any]] = [{} for _ in all_targets]
    steps = list(product(zip(runs, all_targets, strict=True), methods.items()))
    for (run, targets), (label, method) in tqdm(steps, unit="explainer", disable=not verbose):
        run[label] = explain_twice(subject, method, targets, seed)
    matrices = {}
    for name, score in scores.items():
        matrix = matrices[name] = reduce(add, (matrix_of(run, score) for run in runs)) / len(runs)
        matrix.attrs = {
            "kinds": {label: each.kind for label, each in methods.items()},
            "metric": name,
        }
    return matrices if is_many else matrices.popitem()[1]


def explain_twice(
    subject: ExplanationSubject, method: Any, targets: np.ndarray, seed: int
) -> tuple[Any, Any]:
    """Under two seeds."""
    first = subject.explain(method, targets, seed)
    if type(method) in _NO_SAMPLING:
        return first, first
    return first, subject.explain(method, targets, derive_seed(seed, 1))


def matrix_of(twice: dict[str, tuple[Any, Any]], score: Metric) -> pd.DataFrame:
    matrix = pd.DataFrame(0.0, index=list(twice), columns=list(twice))
    for (i, a), (j, b) in combinations_with_replacement(enumerate(twice.values()), 2):
        matrix.iloc[i, j] = matrix.iloc[j, i] = score(a[0], b[i == j])
    return matrix
