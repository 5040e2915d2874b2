"""Does a refit under another seed give the same explanations?"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from tqdm import trange

from sklearn_pear._checks import Seed, check_count, derive_seed, make_seed
from sklearn_pear._explaining._background import Background
from sklearn_pear._explaining._outputs import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explanation import Explanation
from sklearn_pear._refitting._twins import fresh_twin, warn_of_forgotten
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import take_rows
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._reasons import top_reasons
from sklearn_pear.metrics._registry import Metric, resolve_metric


def stability(
    estimator: Any,
    X: Any,
    y: Any,
    explainer: Any = "shap",
    *,
    sample_weight: Any = None,
    groups: Any = None,
    n_fits: int = 3,
    metric: Any = "pairwise_rank_agreement",
    k: int | None = None,
    max_samples: int = 200,
    target: Any = None,
    output: str = "probability",
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Measure how far one explainer agrees with itself across refits under other seeds.

    Clones are fitted on the same three quarters of the rows, and rows of the last quarter are
    explained. The explainer's seed and background stay the same, so only the model differs. A model
    whose fit is not random is therefore perfectly stable.

    Parameters
    ----------
    estimator : estimator
        Any model that :func:`~sklearn_pear.explain` takes. It need not be fitted, and is not
        changed. Each ``random_state`` inside it is replaced, and a frozen model is fitted anew.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The data.
    y : array-like
        The target.
    explainer : str or Explainer, default="shap"
        The explainer.
    sample_weight : array-like of shape (rows,), default=None
        Weights for each fit and the background. Pass them if the model is fitted with weights.
    groups : array-like of shape (rows,), default=None
        The rows of a group stay together in the split, and in each fit's own splits.
    n_fits : int, default=3
        How many fits to compare.
    metric : str or callable, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name.
    k : int, default=None
        How many top features count, for a metric that takes it.
    max_samples : int, default=200
        The most rows to explain.
    target : label, default=None
        As in :func:`reason_codes`. With many classes, None is the class that the first fit
        predicts. "all" averages over the classes or outputs, and so does None for a regressor.
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        As in :func:`~sklearn_pear.explain`.
    random_state : int, default=0
        Seeds the split, the fits and the explainer.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Bunch
        ``score`` is the metric, as a mean over pairs of fits. ``first_reason`` is the share of rows
        in which two fits name the same first reason, which is the column that pushes the row most
        towards `target`. It is NaN for an explainer of slopes, since a slope is no push.

    See Also
    --------
    agreement_matrix : Compares different explainers on one fit.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import ExtraTreesRegressor
    >>> from sklearn_pear.inspection import stability
    >>> X, y = load_diabetes(return_X_y=True)
    >>> 0.5 < stability(ExtraTreesRegressor(20), X, y, max_samples=10).score < 1
    True
    """
    method = resolve_explainer(explainer)
    score = resolve_metric(metric, k)
    seed = make_seed(random_state)
    check_count("n_fits", n_fits, 2)
    check_count("max_samples", max_samples)
    check_limits(estimator, X, [method])
    rows = Rows.of(X, y, sample_weight, groups).without_zero_weights()
    warn_of_forgotten(estimator, rows, "Pass them to stability.")
    train, test = rows.split(is_classifier(estimator), derive_seed(seed, 2))
    background = Background.sampled_from(train.X, seed, train.weights)
    explained = take_rows(test.X, slice(max_samples))
    fits = []
    all_targets = None
    sign = 1
    for number in trange(n_fits, unit="fit", disable=not verbose):
        model = train.fit(fresh_twin(estimator, derive_seed(seed, 100 + number)))
        subject = prepare(model, explained, output, background, "input")
        if all_targets is None:
            target, sign = resolve_direction(model, target)
            all_targets = subject.all_targets(target)
        fits.append([subject.explain(method, each, seed) for each in all_targets])
    return compare_fits(fits, score, sign)


def compare_fits(fits: Sequence[Sequence[Explanation]], score: Metric, sign: int = 1) -> Bunch:
    """Each fit has one explanation per output. A contribution times `sign` is a push."""
    pairs = [pair for both in combinations(fits, 2) for pair in zip(*both, strict=True)]
    same_first = [
        top_reasons(sign * a.values, 1) == top_reasons(sign * b.values, 1) for a, b in pairs
    ]
    return Bunch(
        score=float(np.mean([score(a, b) for a, b in pairs])),
        first_reason=np.nan if fits[0][0].kind == "slope" else float(np.mean(same_first)),
    )
