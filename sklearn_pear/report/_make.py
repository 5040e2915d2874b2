"""The function that makes a report."""

from collections.abc import Callable, Mapping
from typing import Any

from tqdm import tqdm

from sklearn_pear._checks import Seed, make_seed
from sklearn_pear._tables._inputs import made_up_rows
from sklearn_pear.report._findings import find
from sklearn_pear.report._refits import N_FITS, Refits
from sklearn_pear.report._report import Report
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._served import ServedModel
from sklearn_pear.report._study import Study
from sklearn_pear.report._summary import N_STEPS, summarise


def make_report(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    train: tuple[Any, ...] | None = None,
    compare: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    segments: Any = None,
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
    sample_weight : array-like of shape (rows,), default=None
        Weighs the scores and the calibration. A row of weight zero is left out. A share of rows,
        such as that above the cut-off, counts each row once.
    train : tuple, default=None
        ``(X_train, y_train)``, ``(X_train, y_train, sample_weight)`` or ``(X_train, y_train,
        sample_weight, groups)``, as the model was fitted. They add the parts that need refits: a
        linear model, boosting and the same model at lambda 0; a check for erased, reversed and
        invented effects; and stability.
    compare : dict, default=None
        Other fitted models by name, such as the one in use. Each may take only some columns of a
        frame. One inside a threshold wrapper decides by its own cut-off.
    threshold : float, default=None
        The cut-off on the target class's probability, or on a regressor's prediction. It adds a
        part on the rows at or above it. None takes a threshold wrapper's own.
    segments : column name or array-like of shape (rows,), default=None
        One label per row, such as a region or a quarter. It adds each segment's figures, and
        flags those that differ by more than chance. The labels need not be a column of X.
    target : label, default=None
        The class or regression output to report on. None is ``classes_[1]``, the class that a
        threshold wrapper's cut-off is for, or the first output.
        With more than two classes, None explains each row's predicted class, and draws the effects
        on the class that is predicted most.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None samples the training rows, or else X.
    max_samples : int, default=200
        The most rows to explain: of all rows, of those above the cut-off, and of each segment. A
        wide table gets fewer.
    include_rows : bool, default=True
        Show the most disputed rows. False leaves every single row out of the report, and every
        value or segment that fewer than five rows share.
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
    request = ReportRequest.of(
        estimator,
        X,
        y,
        sample_weight=sample_weight,
        train=train,
        compare=compare,
        threshold=threshold,
        segments=segments,
        target=target,
        background=background,
        max_samples=max_samples,
        include_rows=bool(include_rows),
        seed=make_seed(random_state),
    )
    request.warn_of_what_is_forgotten()
    # What is odd in the user's rows is said once for each model, and not for each probe.
    for served in (ServedModel(estimator), *request.compare.values()):
        served.outputs(request.rows.X)

    n_steps = N_STEPS + len(request.compare) + (0 if request.train is None else N_FITS)
    with made_up_rows(), tqdm(total=n_steps, unit="step", disable=not verbose) as bar:
        study = Study.of(request)
        refits = None if request.train is None else Refits.fit(study, request.train, bar.update)
        return report_of(study, refits, str(title), bar.update)


def report_of(
    study: Study, refits: Refits | None, title: str, advance: Callable[[], Any]
) -> Report:
    summary = summarise(study, refits, advance)
    summary["about"]["title"] = title
    figures = Report(summary).to_dict()
    return Report({"findings": find(figures), **figures})
