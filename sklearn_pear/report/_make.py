"""The function that makes a report."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length
from tqdm import tqdm

from sklearn_pear._checks import Seed, check_count, make_seed
from sklearn_pear._tables._containers import from_records
from sklearn_pear.report._findings import find
from sklearn_pear.report._report import Report
from sklearn_pear.report._study import N_REFITS, Study


def make_report(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    train: tuple[Any, Any] | None = None,
    target: Any = None,
    background: Any = None,
    max_samples: int = 200,
    include_rows: bool = True,
    title: str = "Model report",
    random_state: Seed = 0,
    verbose: bool = True,
) -> Report:
    """Measure a fitted model for a reviewer: its scores, its explanations and their agreement.

    Parameters
    ----------
    estimator : fitted estimator
        Any model that :func:`~sklearn_pear.explain` takes. It is not changed.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        Rows that the model was not trained on.
    y : array-like
        Their target.
    train : tuple of (X_train, y_train), default=None
        The training rows. They add the parts that need refits: a linear model, boosting and the
        same model at lambda 0; a check for invented and reversed effects; and stability.
    target : label, default=None
        The class or regression output to report on. None is ``classes_[1]`` or the first output.
        With more than two classes, None explains each row's predicted class, and draws the effects
        on the class that is predicted most.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None samples the training rows, or else X.
    max_samples : int, default=200
        The most rows to explain. A wide table gets fewer.
    include_rows : bool, default=True
        Show the most disputed rows. False leaves every single row out of the report.
    title : str, default="Model report"
        The heading of the page.
    random_state : int, default=0
        Seeds the sampling and the refits.
    verbose : bool, default=True
        Show a progress bar.

    Returns
    -------
    Report
        Call its ``to_html`` or ``to_dict``, or show it in a notebook.

    See Also
    --------
    sklearn_pear.inspection.numeric_view : Lets the reviewer run shap and lime themselves.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_pear import PearClassifier
    >>> from sklearn_pear.report import make_report
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X[::2], y[::2])
    >>> report = make_report(model, X[1::2], y[1::2], max_samples=10, verbose=False)
    >>> report.to_dict()["task"]["scores"]["accuracy"] > 0.9
    True
    """
    check_count("max_samples", max_samples, 2)
    if train is not None and not (isinstance(train, tuple | list) and len(train) == 2):
        raise ValueError(f"train must be the pair (X_train, y_train); got {type(train).__name__}.")
    if np.ndim(target):
        raise ValueError(f"target must be one label for all rows; got {target!r}.")
    seed, X, y = make_seed(random_state), from_records(X), np.asarray(y)
    check_consistent_length(X, y)
    if len(y) < 2:
        raise ValueError(f"A report needs at least 2 rows; got {len(y)}.")
    pool = next(each for each in (background, train and train[0], X) if each is not None)
    study = Study.of(
        estimator, X, y[:, 0] if y.shape[1:] == (1,) else y, target, pool, max_samples, seed
    )
    n_steps = 3 + len(study.methods) + (N_REFITS + len(study.rivals(train)) if train else 0)
    with tqdm(total=n_steps, unit="step", disable=not verbose) as bar:
        summary = study.measure(train, include_rows, bar)
    summary["about"] |= {
        "title": str(title),
        "background": "given" if background is not None else "training" if train else "scored",
    }
    return Report({"findings": find(summary), **summary})
