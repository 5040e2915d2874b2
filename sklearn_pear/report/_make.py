"""The function that makes a report."""

from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from sklearn_pear._checks import Seed, make_seed
from sklearn_pear._tables._inputs import made_up_rows
from sklearn_pear.report._refits import N_FITS, Refits
from sklearn_pear.report._report import Report
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._served import ServedModel
from sklearn_pear.report._study import Study
from sklearn_pear.report._summary import N_STEPS, summarise
from sklearn_pear.report._verdicts._rules import find


def make_report(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    train: tuple[Any, ...] | None = None,
    compare: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    segments: Any = None,
    target: Any = None,
    background: Any = None,
    max_samples: int = 200,
    include_rows: bool = False,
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
    groups : array-like of shape (rows,), default=None
        One label per row, such as a customer. Every interval and test then takes a group's rows
        as varying together, and what must be shared by five rows must be shared by five groups.
    train : tuple, default=None
        ``(X_train, y_train)``, ``(X_train, y_train, sample_weight)`` or ``(X_train, y_train,
        sample_weight, groups)``, as the model was fitted. They add the parts that need refits: a
        linear model, boosting and the same model at lambda 0; a check for erased, reversed,
        grown and invented effects; and stability.
    compare : dict, default=None
        Other fitted models by name, such as the one in use. Each may take only some columns of a
        frame. One inside a threshold wrapper decides by its own cut-off.
    threshold : float, default=None
        The cut-off on the target class's probability, or on a regressor's prediction. It adds a
        part on the rows at or above it, or at or below it where the target is "low". None takes a
        threshold wrapper's own.
    segments : column name or array-like of shape (rows,), default=None
        One label per row, such as a region or a quarter. It adds each segment's figures, and
        flags those that differ by more than chance. The labels need not be a column of X.
    target : label, default=None
        The class or regression output to report on, or "high" or "low" for a regressor. None is
        the outcome that the model's ``reasons_for`` names, or else the class of a threshold
        wrapper's cut-off. Of two classes it is otherwise the rarer one, but ``classes_[1]`` with a
        `threshold` or for a model of another library. Of outputs it is the first. With more than
        two classes, the default explains each row's predicted class, and draws the effects on the
        class that is predicted most.
    background : table like X, default=None
        The rows that LIME and SHAP compare with. None samples the training rows, or else X.
    max_samples : int, default=200
        The most rows to explain: of all rows, of each model's riskiest, and of each segment. A
        wide table gets fewer, and the real packages get at most 40.
    include_rows : bool, default=False
        True shows the most disputed rows, and the figures of segments however small. False
        shows no row, and no value or segment that fewer than five rows share.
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

    Notes
    -----
    The findings follow rules of thumb. Effects are compared with the same model at lambda 0, and
    with the two rivals where those agree.

    - An effect was invented (a problem) if its share of all importance is three times as large and
      5 points larger (less on a wide table), or twice as large and 10 points larger. The effect
      itself must have grown by half.
    - It is reversed (a problem) if it runs against a clear direction in 12% more of the rows, or
      if the two mean curves mirror each other.
    - It has faded (a caution) if half of its size or mean effect at lambda 0 is lost, or if it has
      under a quarter of what both rivals find. It is inflated (a caution) from 1.7 times as much.
    - The model predicts worse if it gives up over a tenth of what the best model gains over a
      constant, or if its loss is a quarter larger. Giving up over a quarter is a problem, unless
      that may be chance.
    - It is biased or poorly calibrated (a problem) if a gap is more than chance at the 0.1% level,
      and exceeds 3 points of probability, a quarter of a rare outcome's share, a fifth of a
      regression's typical error or a tenth of an amount. All segments share a level of 1%, and one
      of a few dozen rows is too small to show a moderate gap. Class weights are taken out, and a
      quantile is held to the share of targets that it should cover.
    - The explainers agree if they name the same first reason in 75% of the riskiest rows. Over all
      rows, they should agree on 80% of the pairs, and on all main reasons in half of the rows.
    - The consensus term is fine if, beyond chance, LIME and SHAP gain 5 points in those first
      reasons or 2 in pairs, at a small price.
    - Refits are steady if they keep 80% of the first reasons, and move the predictions by under a
      quarter of their standard deviation.

    Intervals are Student's, stretched towards a long tail, or Wilson's for shares. Both rest on the
    spread between groups, or between weighted rows. A few dozen groups make them rough.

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
        groups=groups,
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
        summary = summarise(study, refits, bar.update)
    summary["about"]["title"] = str(title)
    figures = Report(summary).to_dict()
    return Report({"findings": find(figures), **figures})
