"""The top reasons for each row, whether explainers dispute them, and how sure they are."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from tqdm import tqdm

from sklearn_pear._checks import check_number, make_seed
from sklearn_pear._explaining._direction import resolve_direction
from sklearn_pear._explaining._prepare import prepare
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Target
from sklearn_pear._typing import Label, Model, Seed, TableLike
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.explainers._base import Explainer
from sklearn_pear.explainers._registry import Explainers, resolve_explainers
from sklearn_pear.inspection._disputes import (
    Contributions,
    ReasonComparison,
    compare_reasons,
    noise_margins,
)
from sklearn_pear.inspection._refits import check_refits, ignoring_unseen_values, refits_keep
from sklearn_pear.inspection._split_reasons import find_split_reasons
from sklearn_pear.metrics._agreement import top_reasons

Groups: TypeAlias = Mapping[Any, Any]  # from a wording to a column, or to several


def reason_codes(
    estimator: Model,
    X: TableLike,
    *,
    explainers: Explainers = ("shap", "lime"),
    k: int | None = None,
    groups: Groups | None = None,
    min_share: float = 0.0,
    refits: Sequence[Model] | None = None,
    target: Target = None,
    output: str = "probability",
    background: TableLike | None = None,
    space: str = "input",
    random_state: Seed = 0,
    verbose: bool = False,
) -> pd.DataFrame:
    """List the columns that move each row most towards a class, or a high or low prediction.

    These are the reasons of an adverse action notice.

    Parameters
    ----------
    estimator, X : see :func:`~sklearn_pear.explain`
    explainers : str, Explainer or a sequence of them, default=("shap", "lime")
        Contribution explainers. The first gives the reasons, and the others check them.
    k : int, default=None
        The most reasons per row. None is 3, or the number of features if that is less.
    groups : dict, default=None
        Maps a wording to a column, or to a list of columns whose contributions add up. Any other
        column stays a reason under its own name.
    min_share : float, default=0.0
        Leave out a reason below this share of the sum of the row's contributions towards `target`.
    refits : list of fitted estimators, default=None
        The result of :func:`refit_on_halves`. It adds how sure each reason is.
    target : label, "high", "low", "all" or array-like of shape (rows,), default=None
        The class to give reasons for, or a regressor's output or direction. None is the outcome
        that a Pear model's `reasons_for` resolves to. For any other model it is the one of two
        classes that has the lower mean probability on the background, each row's predicted class
        among more, or "high". "all" repeats each row for every class or output.
    output : see :func:`~sklearn_pear.explain`
    background : table like X, default=None
        The rows to compare with, such as all applicants or those just above the cut-off. None
        takes the synthetic background that the model saved.
    space, random_state, verbose : see :func:`~sklearn_pear.explain`

    Returns
    -------
    DataFrame
        One row per row of X. For i from 1 to k, ``reason_i`` is a column's label or a wording,
        ``value_i`` the row's value in it (a dict for several columns) and ``contribution_i`` its
        contribution, which is negative for "low"; they are missing where there are fewer than i
        reasons. ``target`` says what they are reasons for: a class, or a "high" or a "low"
        prediction. Of several outputs, ``output`` says which.
        For ``output="log"``, ``factor_i`` is the exponential of the contribution.

        With `refits`, ``confidence_i`` is the share of them that have ``reason_i`` among their
        first i reasons, and still would if they differed from the model in the opposite direction.
        It shows chance and shrinkage, and not a bias that all fits share in full.

        ``agreed`` is True where every explainer names the same reasons in any order, and
        missing if there is only one explainer. Where it is False, ``disputed`` says what the
        others named instead, with each reason's place.

        LIME's value for a rare level rests on few samples. Where it differs from the other
        explainer's by no more than that noise, it is not counted as a dispute, and a last column,
        ``noise``, says so. That column is there if LIME is compared with another explainer, and
        the background or X has a level that under 5% of the background shares.

    Warns
    -----
    UserWarning
        Where columns that are missing together, or copies of one column, split a reason so that
        none of them is named. It gives the `groups` that mends this.

    See Also
    --------
    sklearn_pear.make_agreement_scorer : Scores the share of agreed rows as "reason_agreement".

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn_pear import PearClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = PearClassifier(random_state=0).fit(X, y)
    >>> from sklearn_pear.inspection import reason_codes
    >>> list(reason_codes(model, X[:5], k=1, target=0))
    ['target', 'reason_1', 'value_1', 'contribution_1', 'agreed', 'disputed']
    """
    methods = resolve_explainers(explainers, minimum=1)
    seed = make_seed(random_state)
    check_contributions(methods)
    check_number("min_share", min_share, high=1)
    check_refits(refits)
    subject = prepare(estimator, X, output, background, space)
    if refits and space == "network" and unwrap(estimator).steps:
        raise ValueError(
            "With refits, space must be 'input', since the steps of each refit make columns of "
            "their own; got 'network'."
        )
    subject.check_width(methods.values())
    names, members = _read_groups(groups, subject)
    if groups and isinstance(k, Integral) and len(names) < k <= len(subject.feature_names):
        # Empty reasons make up the number, so that grouping never makes a k invalid.
        members = members + [[]] * (k - len(names))
        names = names + [None] * (k - len(names))
    target, sign = resolve_direction(estimator, target, subject)
    positions = np.arange(subject.n_rows)
    index = getattr(subject.data, "index", None)
    if subject.means_all(target):
        targets = np.tile(np.arange(subject.task.n_outputs), subject.n_rows)
        positions = positions.repeat(subject.task.n_outputs)
        subject = subject.take(positions)
    else:
        targets = subject.targets(target)
    explanations = []
    contributions = []
    for method in tqdm(methods.values(), unit="explainer", disable=not verbose):
        explanation = subject.explain(method, targets, seed)
        explanations.append(explanation)
        margins = noise_margins(subject, method, targets, seed)
        contributions.append(Contributions(sign * explanation.values, margins).grouped(members))
    first = explanations[0]
    top = top_reasons(contributions[0].values, k, min_share)
    for split in find_split_reasons(subject, contributions[0].values, members, k):
        labels = [subject.labels[part[0]] if part else None for part in members]
        warnings.warn(split.describe(labels), stacklevel=2)

    def contributions_of(refit: Model) -> np.ndarray:
        other = prepare(refit, X, output, background, space).take(positions)
        # A refit that never saw a class gives no reason for it.
        own_targets = pd.Index(other.task.labels.tolist()).get_indexer(first.target.tolist())
        values = other.explain(next(iter(methods.values())), own_targets.clip(0), seed).values
        values = sign * values * (own_targets >= 0)[:, None]
        return Contributions(values).grouped(members).values

    confidence = None
    if refits:
        with ignoring_unseen_values():
            by_refit = list(map(contributions_of, tqdm(refits, unit="refit", disable=not verbose)))
        confidence = refits_keep(contributions[0].values, by_refit, k, min_share).mean(axis=0)

    cells = _cells(first, members)
    rows = np.arange(len(top))
    wordings = np.fromiter([*names, None], dtype=object)
    columns: dict[str, ArrayLike] = {"target": first.target}
    if not subject.task.is_classifier:
        columns["target"] = np.full(len(top), "high" if sign > 0 else "low")
        if subject.task.n_outputs > 1:
            columns["output"] = first.target
    for place, column in enumerate(top.T, start=1):
        exists = column >= 0
        columns[f"reason_{place}"] = wordings[column]
        columns[f"value_{place}"] = np.where(exists, cells[rows, column], np.array(None))
        contribution = np.where(exists, sign * contributions[0].values[rows, column], np.nan)
        columns[f"contribution_{place}"] = contribution
        if subject.output == "log":
            columns[f"factor_{place}"] = np.exp(contribution)
        if confidence is not None:
            columns[f"confidence_{place}"] = np.where(exists, confidence[:, place - 1], np.nan)

    checks = {
        label: compare_reasons(contributions[0], other, k, min_share)
        for label, other in zip(list(methods)[1:], contributions[1:], strict=True)
    }
    columns["agreed"] = pd.array([None] * len(top), dtype="boolean")
    if checks:
        columns["agreed"] = np.all([check.agreed for check in checks.values()], axis=0)
    disputes = [_dispute(checks, row, names) for row in range(len(top))]
    columns["disputed"] = np.array(disputes, dtype=object)
    if checks and any(each.margins is not None for each in contributions):
        notes = [_noise_note(checks, row, names) for row in range(len(top))]
        columns["noise"] = np.array(notes, dtype=object)
    return pd.DataFrame(columns, index=None if index is None else index[positions])


def check_contributions(methods: dict[str, Explainer]) -> None:
    if slopes := [label for label, method in methods.items() if method.kind == "slope"]:
        raise ValueError(
            f"Reason codes need contributions, but {slopes} give slopes, which do not say what "
            "moved this row. Use 'shap', 'lime', 'lime_centered', 'grad_x_input' or "
            "'intgrad_x_input'."
        )


def _read_groups(
    groups: Groups | None, subject: ExplanationSubject
) -> tuple[list[Label], list[list[int]]]:
    """Each possible reason, and the positions of its columns."""
    if groups is not None and not isinstance(groups, Mapping):
        raise ValueError(
            f"groups must map a wording to a column or a list of them; got {groups!r}."
        )
    columns = subject.labels
    # A column may also be named by its label as text.
    positions = {name: j for j, name in enumerate(subject.feature_names)}
    positions |= {str(label): j for j, label in enumerate(columns)}
    owners: dict[int, Label] = {}
    for wording, entry in (groups or {}).items():
        is_list = pd.api.types.is_list_like(entry) and str(entry) not in positions
        for name in entry if is_list else [entry]:
            if str(name) not in positions:
                raise ValueError(f"groups names {name!r}, which is not a column: {columns[:20]}.")
            if owners.setdefault(positions[str(name)], wording) != wording:
                raise ValueError(f"groups puts the column {name!r} under two wordings.")
    ungrouped = [name for j, name in enumerate(columns) if j not in owners]
    clashes = [name for name in ungrouped if name in owners.values()]
    if clashes:
        raise ValueError(f"The wordings {clashes} in groups are also columns outside any group.")
    members: dict[tuple[Label, int], list[int]] = {}
    for j, name in enumerate(columns):
        reason = (owners[j], -1) if j in owners else (name, j)
        members.setdefault(reason, []).append(j)
    return [name for name, _ in members], list(members.values())


def _cells(explanation: Explanation, members: list[list[int]]) -> np.ndarray:
    """Per row and reason, the column's value, or a dict of the values of a group's columns."""
    table = pd.DataFrame(explanation.data).to_numpy(dtype=object)
    names = explanation.feature_names
    cells = np.empty((len(table), len(members)), dtype=object)
    for index, part in enumerate(members):
        if len(part) == 1:
            cells[:, index] = table[:, part[0]]
        else:
            cells[:, index] = [{names[j]: row[j] for j in part} for row in table]
    return cells


def _dispute(checks: dict[str, ReasonComparison], row: int, names: list[Label]) -> str | None:
    """What each other explainer named instead in this row, if any did."""

    def listed(reasons: np.ndarray, absent_from: np.ndarray) -> str:
        places = [i for i, each in enumerate(reasons) if each >= 0 and each not in absent_from]
        return ", ".join(f"{names[reasons[i]]} (#{i + 1})" for i in places) or "nothing"

    disputes = []
    for label, check in checks.items():
        ours = check.first[row]
        theirs = check.second[row]
        if set(ours) != set(theirs):
            disputes.append(f"{label}: {listed(theirs, ours)} instead of {listed(ours, theirs)}")
    return "; ".join(disputes) or None


def _noise_note(checks: dict[str, ReasonComparison], row: int, names: list[Label]) -> str | None:
    excused = np.any([check.excused[row] for check in checks.values()], axis=0)
    if not excused.any():
        return None
    listed = ", ".join(str(names[j]) for j in np.flatnonzero(excused))
    return f"LIME has too few samples to judge {listed}"
