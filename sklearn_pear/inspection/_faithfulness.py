"""Do the top features move the output more than the others?"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from sklearn.utils import Bunch

from sklearn_pear._checks import Seed, check_count, derive_seed, make_seed
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.metrics._agreement import resolve_k


def faithfulness(
    estimator: Any,
    X: Any,
    explainer: Any = "shap",
    *,
    k: int | None = None,
    n_repeats: int = 20,
    target: Any = None,
    output: str = "probability",
    background: Any = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Measure how far the output moves when the top k features change, against the others.

    In each row, the k features of largest magnitude take their values from a background row,
    and the absolute change of the output is recorded. Then all the other features do instead.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`explain` takes.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The rows to explain.
    explainer : str or Explainer, default="shap"
        The explainer that picks the top features. Ties are broken at random.
    k : int, default=None
        How many top features count. None is ``min(5, ceil(features / 2))``.
    n_repeats : int, default=20
        The most background rows to use.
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
    Bunch
        ``top`` and ``others`` are the two mean changes. ``score`` is ``top / (top + others)``:
        1 if only the top features matter, and 0 for a model whose output never moves.

    See Also
    --------
    junk_feature_rate : Checks that columns of noise get no credit.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import faithfulness
    >>> result = faithfulness(model, X[::10])
    >>> result.top > result.others
    True
    """
    method = resolve_explainer(explainer)
    seed = make_seed(random_state)
    check_count("n_repeats", n_repeats)
    subject = prepare(estimator, X, output, background, space)
    explained = (
        (each, subject.explain(method, each, seed, verbose).values)
        for each in subject.all_targets(target)
    )
    return faithfulness_of(
        subject, explained, resolve_k(k, len(subject.feature_names)), n_repeats, seed
    )


def faithfulness_of(
    subject: ExplanationSubject,
    explained: Iterable[tuple[np.ndarray, np.ndarray]],
    k: int,
    n_repeats: int,
    seed: int,
) -> Bunch:
    """`explained` holds targets, each with its attributions."""
    background = subject.reference.background
    background = background[subject.reference.tensor(sample_rows(len(background), n_repeats, seed))]
    rng = np.random.default_rng(derive_seed(seed, 1))
    changes = []
    for targets, values in explained:
        order = np.lexsort((rng.random(values.shape), -np.abs(values)), axis=1)
        is_top = order.argsort(axis=1) < k
        changes.append([_change(subject, targets, mask, background) for mask in (is_top, ~is_top)])
    top, others = np.mean(changes, axis=0).tolist()
    return Bunch(top=top, others=others, score=top / (top + others) if top + others else 0.0)


@torch.no_grad()
def _change(
    subject: ExplanationSubject, targets: np.ndarray, swap: np.ndarray, background: torch.Tensor
) -> float:
    reference = subject.reference
    total = 0.0
    for index, X, function in subject.batches(targets):
        columns = reference.tensor(swap[index][:, subject.columns[reference.layout.column]])
        function = function.for_differences(X)
        original = function(X)
        total += sum(
            float((function(d.where(columns, X)) - original).abs().sum()) for d in background
        )
    return total / (subject.n_rows * len(background))
