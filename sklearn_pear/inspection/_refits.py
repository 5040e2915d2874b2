"""Refits on random halves of the rows, which show what is an accident of the sample.

This is half-sampling. A fit on a random half differs from the fit on all rows about as much as that
one would from a fit on new rows. Unlike a bootstrap it repeats no row, so none can sit on both
sides of a model's inner folds.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from sklearn_pear._checks import Seed, check_count, derive_seed, make_seed
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._explaining._prepare import prepare, resolve_direction
from sklearn_pear._refitting._clones import adapt_to_subset, unfitted_copy, warn_if_unlike
from sklearn_pear._rows import Rows, repeated_rows
from sklearn_pear._rows._dealing import deal
from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._wrappers._unwrap import fitted_models
from sklearn_pear.explainers._registry import resolve_explainer
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._agreement import Metric, resolve_metric, top_reasons


def refit_on_halves(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_fits: int = 10,
    sample_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> list[Any]:
    """Fit clones of an estimator on random complementary halves of its training rows.

    What most of the refits agree on is no accident of the sample. They share the model's bias, so
    they can all be wrong in the same way.

    Parameters
    ----------
    estimator : estimator
        Any estimator. It need not be fitted, and is not changed. Each ``random_state`` inside it is
        replaced, a frozen model is fitted anew, and a search is repeated.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The training rows.
    y : array-like
        Their target. Each class is split evenly.
    n_fits : int, default=10
        How many clones to fit. The first two share the rows between them, as do the next two.
    sample_weight : array-like of shape (rows,), default=None
        Weights for each fit. Pass them if the model is fitted with weights.
    groups : array-like of shape (rows,), default=None
        The rows of a group stay in one half, and together in each fit's own splits. Copies of one
        row stay in one half too.
    n_jobs : int, default=None
        How many fits run in parallel. None means 1, and -1 all processors.
    random_state : int, default=0
        Seeds the halves and the fits.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    list of fitted estimators
        For the `refits` of :func:`reason_codes` and of :meth:`EffectsDisplay.from_estimator`.

    See Also
    --------
    stability : Sums up how far such refits agree.

    Notes
    -----
    Both halves get a class that only one row or group has, and a group that holds too many of the
    rows to be left out. scikit-learn's encoders are set to accept the levels that their half lacks.
    A warning is passed on once if every fit gives it, and otherwise not at all.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_pear.inspection import refit_on_halves
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> len(refit_on_halves(Ridge(), X, y))
    10
    """
    check_count("n_fits", n_fits, 2)
    seed = make_seed(random_state)
    check_limits(estimator, X, [])
    rows = Rows.of(X, y, sample_weight, groups).without_zero_weights()
    warn_if_unlike(estimator, rows, "Pass those that it was fitted with.")
    halves = _halves(rows, is_classifier(estimator), n_fits, derive_seed(seed, 2))
    jobs = (
        delayed(_fit)(unfitted_copy(estimator, derive_seed(seed, 100 + number)), rows.take(half))
        for number, half in enumerate(halves)
    )
    # Workers that are threads change the warning filters of the process, and this restores them.
    with warnings.catch_warnings():
        results = Parallel(n_jobs, return_as="generator")(jobs)
        refits, warned = zip(
            *tqdm(results, total=n_fits, unit="fit", disable=not verbose), strict=True
        )
    # What only some halves warn of is an effect of the halving, and not the user's concern.
    for text, category in warned[0].items():
        if all(text in each for each in warned):
            warnings.warn(text, category, stacklevel=2)
    return list(refits)


def _halves(rows: Rows, stratify: bool, n_halves: int, seed: int) -> list[np.ndarray]:
    """The positions of each half's rows. A row that `deal` gives to no fold is in both."""
    strata = np.zeros(len(rows), dtype=int)
    if stratify and rows.y.size == len(rows):
        strata = pd.factorize(rows.y.ravel(), use_na_sentinel=False)[0]
    groups = repeated_rows(rows.X, rows.y) if rows.groups is None else rows.group_codes
    rng = np.random.default_rng(seed)
    halves: list[np.ndarray] = []
    while len(halves) < n_halves:
        fold = deal(strata, groups, 2, rng)
        if not ((fold == 0).any() and (fold == 1).any()):
            raise ValueError(
                "The rows cannot be halved so that each half has every class and no group is "
                f"split; got {rows.n_units} {'rows' if rows.groups is None else 'groups'}."
            )
        halves += [np.flatnonzero(fold != 1), np.flatnonzero(fold != 0)]
    return halves[:n_halves]


def _fit(unfitted: Any, rows: Rows) -> tuple[Any, dict[str, type[Warning]]]:
    """The fitted model, and the text and category of each warning that its fit gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = rows.fit(adapt_to_subset(unfitted, rows.y))
    return model, {str(each.message): each.category for each in caught}


@contextmanager
def ignoring_unseen_values() -> Iterator[None]:
    """A refit would warn of each level, missing value and extreme that its half lacked."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield


def check_refits(refits: Any) -> None:
    if refits is not None and not (isinstance(refits, list | tuple) and len(refits) >= 2):
        got = f"{len(refits)}" if isinstance(refits, list | tuple) else type(refits).__name__
        raise ValueError(
            "refits must be a list of at least 2 fitted models, as from refit_on_halves; "
            f"got {got}."
        )


def reason_confidence(reasons: np.ndarray, refit_reasons: Sequence[np.ndarray]) -> np.ndarray:
    """The share of the refits that have a row's i-th reason among their first i; NaN without one.

    All arrays hold the positions of columns, as (rows, k), with -1 where there is no reason.
    """
    theirs = np.array(refit_reasons)  # (refits, rows, k)
    shares = [
        (theirs[..., : i + 1] == reasons[:, i, None]).any(axis=2).mean(axis=0)
        for i in range(reasons.shape[1])
    ]
    return np.where(reasons >= 0, np.column_stack(shares), np.nan)


def refit_margin(values: np.ndarray, confidence: float) -> np.ndarray:
    """Half the width of Student's interval for a figure, from its `values` in each refit.

    The halves' standard deviation is the standard error of the fit on all rows. Two complementary
    halves lie on opposite sides of that fit, so each pair gives one degree of freedom.
    """
    return stats.t.ppf((1 + confidence) / 2, len(values) // 2) * np.std(values, axis=0)


def stability(
    estimator: Any,
    X: Any,
    y: Any,
    explainer: Any = "shap",
    *,
    sample_weight: Any = None,
    groups: Any = None,
    n_fits: int = 10,
    metric: Any = "pairwise_rank_agreement",
    k: int | None = None,
    max_samples: int = 200,
    target: Any = None,
    output: str = "probability",
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Measure how far explanations stay the same when the model is fitted on other rows.

    The models of :func:`refit_on_halves` each explain the same sample of X, with the same seed and
    background. So only the model differs.

    Parameters
    ----------
    estimator : estimator
        Any model that :func:`~sklearn_pear.explain` takes. It need not be fitted, and is not
        changed.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The data.
    y : array-like
        The target.
    explainer : str or Explainer, default="shap"
        The explainer.
    sample_weight : array-like of shape (rows,), default=None
        Weights for each fit and the background. Pass them if the model is fitted with weights.
    groups : array-like of shape (rows,), default=None
        The rows of a group stay in one half, and together in each fit's own splits.
    n_fits : int, default=10
        How many refits to compare.
    metric : str or callable, default="pairwise_rank_agreement"
        One of :mod:`sklearn_pear.metrics`, or its name.
    k : int, default=None
        How many top features count, for a metric that takes it.
    max_samples : int, default=200
        The most rows to explain.
    target : label, default=None
        As in :func:`reason_codes`. None is the model's outcome; where that is each row's predicted
        class, the first refit predicts it. "all" averages over the classes or outputs, and so does
        None for a regressor.
    output : {"probability", "log_odds", "logit", "prediction", "log"}, default="probability"
        As in :func:`~sklearn_pear.explain`.
    n_jobs : int, default=None
        How many fits run in parallel.
    random_state : int, default=0
        Seeds the halves, the fits and the explainer.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    Bunch
        ``score`` is the metric, as a mean over pairs of refits. ``first_reason`` is how often two
        refits name the same first reason for a row, where either names one. It is 0 if none ever
        does, and NaN for an explainer of slopes, since a slope is no reason.

    See Also
    --------
    reason_codes : Says for each row how many refits keep its reasons.
    agreement_matrix : Compares different explainers on one fit.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import ExtraTreesRegressor
    >>> from sklearn_pear.inspection import stability
    >>> X, y = load_diabetes(return_X_y=True)
    >>> 0.5 < stability(ExtraTreesRegressor(20), X, y, n_fits=2, max_samples=10).score < 1
    True
    """
    method = resolve_explainer(explainer)
    score = resolve_metric(metric, k)
    seed = make_seed(random_state)
    check_count("max_samples", max_samples)
    check_limits(estimator, X, [method])
    refits = refit_on_halves(
        estimator,
        X,
        y,
        n_fits=n_fits,
        sample_weight=sample_weight,
        groups=groups,
        n_jobs=n_jobs,
        random_state=seed,
        verbose=verbose,
    )
    rows = Rows.of(X, y, sample_weight).without_zero_weights()
    explained = take_rows(rows.X, sample_rows(len(rows), max_samples, seed))
    # A half may have another rarer class than all rows have, so a fitted model decides itself.
    has_outcome = any(fitted_model(each) for each in fitted_models(estimator))
    with ignoring_unseen_values():
        background = sample_background(refits[0], rows, seed, output)
        subjects = [prepare(refit, explained, output, background, "input") for refit in refits]
        target, sign = resolve_direction(
            estimator if has_outcome else refits[0], target, subjects[0]
        )
        by_output = []
        for targets in subjects[0].all_targets(target):
            found = [subject.explain(method, targets, seed) for subject in subjects]
            signed = [replace(each, values=sign * each.values) for each in found]
            by_output.append(compare_refits(signed, score))
    means = pd.DataFrame(by_output).mean().to_dict()
    return Bunch(**means | {"first_reason": np.nan} if method.kind == "slope" else means)


def compare_refits(values: Sequence[Any], score: Metric) -> dict[str, float]:
    """The result of `stability`, from each refit's `Explanation` or array, signed as reasons."""
    firsts = [top_reasons(getattr(each, "values", each), 1) for each in values]
    n_same = sum(np.sum((a == b) & (a >= 0)) for a, b in combinations(firsts, 2))
    n_named = sum(np.sum((a >= 0) | (b >= 0)) for a, b in combinations(firsts, 2))
    return {
        "score": float(np.mean([score(a, b) for a, b in combinations(values, 2)])),
        "first_reason": float(n_same / max(n_named, 1)),
    }
