"""Cross-validates the trade-off between the task score and agreement."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from sklearn_pear._checks import make_seed
from sklearn_pear._refitting._rivals import make_rivals
from sklearn_pear._typing import Seed
from sklearn_pear._wrappers._unwrap import find_pear, seeded
from sklearn_pear.model_selection._cross_validation import (
    Sweep,
    Trials,
    as_rows,
    check_lambdas,
    check_sizes,
    count_columns,
    fit_lambdas,
    fit_models,
    quiet_clone,
    read_folds,
    warn_once,
)
from sklearn_pear.model_selection._objectives import (
    LossScore,
    RoutedScorer,
    agreement_scorer,
    is_metric,
    outcome_as_target,
    task_scorer,
)
from sklearn_pear.model_selection._scorers import AgreementScorer

PEAR = "pear"


def tradeoff_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    lambdas: Sequence[float] = (0, 0.25, 0.5, 0.75),
    scoring: Any = None,
    agreement: Any = None,
    baselines: bool | Mapping[str, Any] = True,
    cv: Any = 3,
    sample_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """Cross-validate a range of lambdas, with baselines on the same folds and scorers.

    Parameters
    ----------
    estimator : estimator
        A Pear estimator, bare or inside a Pipeline or another wrapper.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        The data.
    y : array-like
        The target.
    lambdas : sequence of float, default=(0, 0.25, 0.5, 0.75)
        The values of `consensus_lambda`.
    scoring : str or callable, default=None
        The task's scorer. None follows the estimator's loss, as in :class:`ConsensusSearchCV`.
    agreement : str or callable, default=None
        A metric's name, or a scorer from :func:`make_agreement_scorer`. The default and the
        explainers follow the estimator, exactly as in :class:`ConsensusSearchCV`.
    baselines : bool or dict, default=True
        True puts a linear model, and then gradient boosting, in the Pear estimator's place. A
        dict gives whole models of your own by name. Their reasons are for the estimator's outcome.
        They have no gradients, so gradient explainers leave their agreement NaN, with a warning.
        To compare with them then, pass a scorer on LIME and SHAP as `agreement`.
    cv : int, splitter or iterable, default=3
        A number gives the folds of :class:`ConsensusSearchCV`: it shuffles the rows, stratifies
        classes and keeps `groups` together.
    sample_weight : array-like of shape (rows,), default=None
        Goes to every fit and to both scorers. A row of weight zero is dropped.
    groups : array-like of shape (rows,), default=None
        Rows of one group stay together, in the folds and in each model's own splits.
    n_jobs : int, default=None
        Folds to run in parallel.
    random_state : int, default=0
        Seeds the folds, the default scorer, the baselines and any unseeded part of the estimator.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    DataFrame
        One row per model and fold: ``model`` ("pear" or a baseline's name), ``consensus_lambda``
        (NaN for a baseline), ``fold``, ``task``, ``agreement`` and ``fit_time``. A fit or a
        scorer that fails leaves NaN, with a warning.

    See Also
    --------
    ConsensusSearchCV : Also chooses a lambda and refits.
    TradeoffDisplay : Draws the result.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.model_selection import tradeoff_curve
    >>> X, y = load_diabetes(return_X_y=True)
    >>> curve = tradeoff_curve(PearRegressor(random_state=0), X, y, lambdas=[0.5], cv=2)
    >>> curve["model"].unique().tolist()
    ['pear', 'linear', 'gradient boosting']
    """
    return cross_validate_curve(**locals())[0]


def cross_validate_curve(
    estimator: Any,
    X: Any,
    y: Any,
    lambdas: Sequence[float],
    scoring: Any,
    agreement: Any,
    baselines: bool | Mapping[str, Any],
    cv: Any,
    sample_weight: Any,
    groups: Any,
    n_jobs: int | None,
    random_state: Seed,
    verbose: bool,
) -> tuple[pd.DataFrame, Trials]:
    """The results of `tradeoff_curve`, and the trials from which a lambda can be chosen."""
    lambdas = check_lambdas(lambdas)
    seed = make_seed(random_state)
    estimator = seeded(quiet_clone(estimator), seed)
    _, pear = find_pear(estimator)
    scoring = task_scorer(estimator, scoring)
    task = RoutedScorer(scoring, pear if isinstance(scoring, LossScore) else scoring)
    folds = read_folds(estimator, as_rows(X, y, sample_weight, groups, {}), cv, seed)
    requester = task.requester if is_metric(agreement) else agreement
    if is_metric(agreement):
        agreement = agreement_scorer(pear, agreement, count_columns(folds.rows.X), seed)
    check_sizes(estimator, folds.rows, agreement)

    if not isinstance(baselines, Mapping):
        baselines = make_rivals(estimator, seed) if baselines else {}
    if PEAR in baselines:
        raise ValueError(f"A baseline cannot be named {PEAR!r}; that is the curve's own name.")
    fit = partial(fit_lambdas, estimator)
    sweeps = {PEAR: Sweep(lambdas, fit, task, RoutedScorer(agreement, requester))}
    if baselines and isinstance(agreement, AgreementScorer):
        agreement = agreement.for_outcome(outcome_as_target(pear, folds.rows))
    for name, baseline in baselines.items():
        sweeps[name] = Sweep([baseline], fit_models, task, RoutedScorer(agreement, requester))

    trials = {}
    frames = []
    notices = []
    n_fits = len(folds) * (len(lambdas) + len(baselines))
    with tqdm(total=n_fits, unit="fit", disable=not verbose) as bar:
        for name, sweep in sweeps.items():
            trials[name] = sweep.run(folds, n_jobs, bar)
            frames.append(_as_frame(name, lambdas if name == PEAR else [np.nan], trials[name]))
            notices += [*trials[name].notices, trials[name].failure_notices(np.nan)]
    warn_once(notices, stacklevel=4)
    return pd.concat(frames, ignore_index=True), trials[PEAR]


def _as_frame(name: str, lambdas: list[float], trials: Trials) -> pd.DataFrame:
    n_folds = len(trials.by_fold)
    columns = {
        "model": name,
        "consensus_lambda": np.repeat(np.array(lambdas, dtype=np.float64), n_folds),
        "fold": np.tile(np.arange(n_folds), len(lambdas)),
    }
    measured = {key: trials.table(key).ravel() for key in ("task", "agreement", "fit_time")}
    return pd.DataFrame(columns | measured)
