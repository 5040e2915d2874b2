"""Refits on random halves of the rows, which show what is an accident of the sample.

This is half-sampling. A fit on a random half differs from the fit on all rows about as much as that
one would from a fit on new rows. Unlike a bootstrap it repeats no row, so none can sit on both
sides of a model's inner folds.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from sklearn_pear._checks import check_count, derive_seed, make_seed
from sklearn_pear._estimators._base import fitted_model
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Target
from sklearn_pear._refitting._clones import adapt_to_subset, unfitted_copy, warn_if_unlike
from sklearn_pear._refitting._halves import draw_halves
from sklearn_pear._refitting._residuals import Residuals
from sklearn_pear._rows import Rows
from sklearn_pear._tables._containers import take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Model, Seed, TableLike
from sklearn_pear._wrappers._unwrap import fitted_models
from sklearn_pear.explainers._registry import ExplainerLike, resolve_explainer
from sklearn_pear.inspection._limits import check_limits
from sklearn_pear.metrics._agreement import Metric, resolve_metric, top_reasons

# Ordered rows are halved in this many blocks. With fewer, there are too few different halves, and
# with more, a slow drift reaches from each block into its neighbours.
N_BLOCKS = 12
_ORDER_WARNING = (
    "The model's errors follow the order of the rows, so the rows are not independent. They may be "
    f"in order of time, or several may belong to one customer. The halves are made of {N_BLOCKS} "
    "blocks of neighbouring rows, but confidences and bands may still be too sure. Pass groups, "
    "such as the month or the customer, here and to the model's own fit."
)

Fit = tuple[Model, dict[str, type[Warning]]]


class Refits(list[Model]):
    """A list of refits that knows how precise a fit on all of their rows can be."""

    noise: np.ndarray | None = None  # as `Residuals.noise` gives it
    is_ordered = False  # whether the errors followed the order of the rows


def refit_on_halves(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    *,
    n_fits: int = 10,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> list[Model]:
    """Fit clones of an estimator on random complementary halves of its training rows.

    What most of the refits agree on is no accident of the sample. They share the model's bias, so
    they can all be wrong in the same way.

    Parameters
    ----------
    estimator : estimator
        Any estimator. It need not be fitted, and is not changed. Each ``random_state`` inside it is
        replaced, a frozen model or teacher is fitted anew, and a search is repeated.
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
    Without `groups`, the first two refits predict each other's rows. If their errors follow the
    order of the rows, the halves are made of blocks of neighbouring rows, and a warning says so.
    A fit's warning is passed on once if every fit gives it, and otherwise not at all.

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
    if expanded := rows.expand_counts():
        # A frequency table's people are halved, and not its cells. They have no order.
        rows, _ = expanded
        rows = rows.take(np.random.default_rng(derive_seed(seed, 3)).permutation(len(rows)))
    halve = partial(draw_halves, rows, stratify=is_classifier(estimator), n_halves=n_fits)

    def fit(halves: list[np.ndarray], start: int, stop: int) -> list[Fit]:
        seeds = {i: derive_seed(seed, 100 + i) for i in range(start, stop)}
        jobs = (
            delayed(_fit)(unfitted_copy(estimator, seeds[i]), rows.take(halves[i])) for i in seeds
        )
        # Workers that are threads change the warning filters, and this restores them.
        with warnings.catch_warnings():
            found = Parallel(n_jobs)(jobs)
        bar.update(len(found))
        return found

    halves = halve(rows.blocks(), seed=derive_seed(seed, 2))
    with tqdm(total=n_fits, unit="fit", disable=not verbose) as bar:
        fits = fit(halves, 0, 2)
        with ignoring_unseen_values():
            residuals = Residuals.of([model for model, _ in fits], halves[:2], rows)
        is_ordered = rows.groups is None and residuals is not None and residuals.follow_the_order()
        if is_ordered:
            warnings.warn(_ORDER_WARNING, stacklevel=2)
            halves = halve(_runs_of_rows(rows), seed=derive_seed(seed, 2))
            fits = []
            bar.reset()
        # A round at a time, since not every backend of joblib hands over results as they come.
        while len(fits) < n_fits:
            fits += fit(halves, len(fits), min(len(fits) + effective_n_jobs(n_jobs), n_fits))
    # What only some halves warn of is an effect of the halving, and not the user's concern.
    for text, category in fits[0][1].items():
        if all(text in warned for _, warned in fits):
            warnings.warn(text, category, stacklevel=2)
    refits = Refits(model for model, _ in fits)
    refits.noise = None if residuals is None else residuals.noise()
    refits.is_ordered = is_ordered
    return refits


def _runs_of_rows(rows: Rows) -> np.ndarray:
    """Labels for blocks of neighbouring rows. A copy goes with the first of its kind."""
    copies = rows.blocks()
    places = np.arange(len(rows)) if copies is None else pd.factorize(copies)[0]
    return places * N_BLOCKS // (places.max() + 1)


def _fit(unfitted: Model, rows: Rows) -> Fit:
    """The fitted model, and the text and category of each warning that its fit gave."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = rows.fit(adapt_to_subset(unfitted, rows.y))
    return model, {str(each.message): each.category for each in caught}


def ignoring_unseen_values() -> warnings.catch_warnings:
    """A refit would warn of each level, missing value and extreme that its half lacked."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def check_refits(refits: Sequence[Model] | None) -> None:
    if refits is not None and not (isinstance(refits, list | tuple) and len(refits) >= 2):
        got = f"{len(refits)}" if isinstance(refits, list | tuple) else type(refits).__name__
        raise ValueError(
            "refits must be a list of at least 2 fitted models, as from refit_on_halves; "
            f"got {got}."
        )


def refits_keep(
    values: np.ndarray, by_refit: Sequence[np.ndarray], k: int | None, min_share: float = 0.0
) -> np.ndarray:
    """Whether each refit keeps each row's i-th reason among its first i, as (refits, rows, k).

    The arguments are contributions, (rows, columns). Halves shrink weak effects more than all rows
    do, so they lean to the strongest column, and the truth lies the other way. So a refit's mirror
    image in the model must keep the reason too, as in the basic bootstrap interval.
    """
    reasons = top_reasons(values, k, min_share)
    is_as_early = np.tri(reasons.shape[1], dtype=bool)

    def keeps(other: np.ndarray) -> np.ndarray:
        is_same = reasons[:, :, None] == top_reasons(other, k, min_share)[:, None]
        return (is_same & is_as_early).any(axis=2) & (reasons >= 0)

    return np.array([keeps(each) & keeps(2 * values - each) for each in by_refit])


def refit_margin(values: np.ndarray, confidence: float, centre: float | None = None) -> np.ndarray:
    """Half the width of Student's interval for a figure, from its `values` in each refit.

    The halves' standard deviation is the standard error of the fit on all rows. Two complementary
    halves lie on opposite sides of that fit, so each pair gives one degree of freedom. They are
    measured from its figure, `centre`, or else from their own mean.
    """
    deviations = values - (values.mean(axis=0) if centre is None else centre)
    error = np.sqrt(np.mean(deviations**2, axis=0))
    return stats.t.ppf((1 + confidence) / 2, len(values) // 2) * error


def stability(
    estimator: Model,
    X: TableLike,
    y: ArrayLike,
    explainer: ExplainerLike = "shap",
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    n_fits: int = 10,
    metric: str | Metric = "pairwise_rank_agreement",
    k: int | None = None,
    max_samples: int = 200,
    target: Target = None,
    output: str = "probability",
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> Bunch:
    """Measure how far explanations stay the same when the model is fitted on other rows.

    The models of :func:`refit_on_halves` each explain the same sample of X, with the same seed and
    background, which follows any weights. So only the model differs.

    Parameters
    ----------
    estimator : estimator
        Any model that :func:`~sklearn_pear.explain` takes. It need not be fitted, and is not
        changed.
    X, y : see :func:`refit_on_halves`
    explainer : see :func:`~sklearn_pear.explain`
    sample_weight, groups, n_fits : see :func:`refit_on_halves`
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
    output : see :func:`~sklearn_pear.explain`
    n_jobs, random_state, verbose : see :func:`refit_on_halves`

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
    decider = estimator if any(map(fitted_model, fitted_models(estimator))) else refits[0]
    with ignoring_unseen_values():
        background = sample_background(refits[0], rows, seed, output)
        subjects = [prepare(refit, explained, output, background) for refit in refits]
        target, sign = resolve_direction(decider, target, subjects[0])
        by_output = []
        for targets in subjects[0].all_targets(target):
            found = [subject.explain(method, targets, seed) for subject in subjects]
            signed = [replace(each, values=sign * each.values) for each in found]
            by_output.append(compare_refits(signed, score))
    means = pd.DataFrame(by_output).mean()
    first_reason = np.nan if method.kind == "slope" else float(means["first_reason"])
    return Bunch(score=float(means["score"]), first_reason=first_reason)


def compare_refits(values: Sequence[Explanation | np.ndarray], score: Metric) -> dict[str, float]:
    """The result of `stability`, from each refit's `Explanation` or array, signed as reasons."""
    arrays = [each.values if isinstance(each, Explanation) else each for each in values]
    firsts = [top_reasons(each, 1) for each in arrays]
    n_same = sum(np.sum((a == b) & (a >= 0)) for a, b in combinations(firsts, 2))
    n_named = sum(np.sum((a >= 0) | (b >= 0)) for a, b in combinations(firsts, 2))
    return {
        "score": float(np.mean([score(a, b) for a, b in combinations(values, 2)])),
        "first_reason": float(n_same / max(n_named, 1)),
    }
