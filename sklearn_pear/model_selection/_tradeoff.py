"""Cross-validates the trade-off between the task score and agreement."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv, cross_validate
from tqdm import tqdm

from sklearn_pear._checks import Seed, make_seed
from sklearn_pear._refitting._rivals import make_baselines
from sklearn_pear.model_selection._folds import Sweep, check_lambdas, find_pear
from sklearn_pear.model_selection._scorers import make_agreement_scorer

PEAR = "pear"


def tradeoff_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    lambdas: Sequence[float] = (0, 0.25, 0.5, 0.75),
    scoring: Any = None,
    agreement: Any = "pairwise_rank_agreement",
    baselines: bool | Mapping[str, Any] = True,
    cv: Any = 5,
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
        The task's scorer. None is accuracy or R2.
    agreement : str or callable, default="pairwise_rank_agreement"
        A metric's name, measured between LIME and SHAP; or a scorer from
        :func:`make_agreement_scorer`.
    baselines : bool or dict, default=True
        True puts a linear model, and then gradient boosting, in the Pear estimator's place. A
        dict gives whole models of your own by name. They have no gradients, so a scorer on
        gradient explainers leaves their agreement NaN, with a warning.
    cv : int, splitter or iterable, default=5
        As in ``cross_validate``.
    groups : array-like of shape (rows,), default=None
        For a splitter that needs them.
    n_jobs : int, default=None
        Folds to run in parallel.
    random_state : int, default=0
        Seeds the default scorer and baselines. The estimator keeps its own seed.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    DataFrame
        One row per model and fold: ``model`` ("pear" or a baseline's name), ``consensus_lambda``
        (NaN for a baseline), ``fold``, ``task``, ``agreement`` and ``fit_time``.

    See Also
    --------
    ConsensusSearchCV : Also chooses a lambda and refits.
    TradeoffDisplay : Draws the result.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.model_selection import tradeoff_curve
    >>> X, y = load_iris(return_X_y=True)
    >>> curve = tradeoff_curve(PearClassifier(random_state=0), X, y, lambdas=[0.5], cv=2)
    >>> curve["model"].unique().tolist()
    ['pear', 'linear', 'gradient boosting']
    """
    lambdas, seed = check_lambdas(lambdas), make_seed(random_state)
    prefix, model = find_pear(estimator)
    if isinstance(agreement, str):
        agreement = make_agreement_scorer(agreement, random_state=seed)
    if not isinstance(baselines, Mapping):
        baselines = {
            name: clone(estimator).set_params(**{prefix[:-2]: baseline}) if prefix else baseline
            for name, baseline in (make_baselines(model, y, seed) if baselines else {}).items()
        }
    if PEAR in baselines:
        raise ValueError(f"A baseline cannot be named {PEAR!r}; that is the curve's own name.")
    folds = list(check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups))
    with tqdm(
        total=len(folds) * (len(lambdas) + len(baselines)), unit="fit", disable=not verbose
    ) as bar:
        sweep = Sweep(estimator, lambdas, check_scoring(estimator, scoring), agreement)
        frames = [sweep.run(X, y, None, folds, n_jobs, bar).assign(model=PEAR)]
        for name, baseline in baselines.items():
            scorers = {"task": check_scoring(baseline, scoring), "agreement": agreement}
            result = cross_validate(baseline, X, y, scoring=scorers, cv=folds, n_jobs=n_jobs)
            columns = {"model": name, "consensus_lambda": np.nan, "fold": range(len(folds))}
            scores = {score: result[f"test_{score}"] for score in scorers}
            frames.append(pd.DataFrame({**columns, **scores, "fit_time": result["fit_time"]}))
            bar.update(len(folds))
    order = ["model", "consensus_lambda", "fold", "task", "agreement", "fit_time"]
    return pd.concat(frames, ignore_index=True)[order]
