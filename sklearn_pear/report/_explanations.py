"""The sections on one model's explanations: its reasons, their agreement and their disputes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sklearn_pear._checks import derive_seed
from sklearn_pear._explaining._balancing import sample_background
from sklearn_pear._explaining._subject import ExplanationSubject
from sklearn_pear._tables._containers import dense, take_rows
from sklearn_pear._tables._statistics import sample_rows
from sklearn_pear._typing import Label, State
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._number_bins import number_bins
from sklearn_pear.explainers._registry import resolve_explainers
from sklearn_pear.explainers._shap import Shap
from sklearn_pear.inspection._agreement_matrix import PAPER_SIX, matrix_of
from sklearn_pear.inspection._disputes import (
    Contributions,
    ReasonComparison,
    compare_reasons,
    reasons_agree,
)
from sklearn_pear.inspection._effects import MISSING
from sklearn_pear.inspection._split_reasons import find_split_reasons
from sklearn_pear.metrics import first_reason_agreement, pairwise_rank_agreement
from sklearn_pear.metrics._agreement import METRICS, Metric, top_reasons
from sklearn_pear.report._study import Candidate, Study

NO_REASON = "(no reason)"
SAMPLING = {"smoothgrad", "lime", "shap"}  # the explainers whose values depend on the seed
# A column matters from this share of all columns' sizes. Smaller ones change no figure.
MATTERS = 0.03
# The real packages are slow, so a wide table gets fewer rows, and shap gets fewer orders on it.
PACKAGE_ROWS = (10, 200)
PACKAGE_CELLS = 3000  # for a comparison of models
FEW_PACKAGE_CELLS = 275  # for a check of one model's figures
PACKAGE_EXACT_COLUMNS = 6
PACKAGE_STEPS = 80  # per row and background row
# As many disputed rows, and largest columns of each, as a reviewer reads.
N_SHOWN_ROWS = 3
N_SHOWN_COLUMNS = 4
ROUNDING = 1e-9  # of a column's range


def first_reasons(contributions: np.ndarray) -> np.ndarray:
    """Per row, the column of the largest contribution, or -1 where none is positive."""
    return top_reasons(contributions, 1)[:, 0]


def same_first_reason(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(first_reason_agreement(a, b, average=False))


def first_reason_shares(study: Study, rows: np.ndarray, most: int) -> tuple[State, State]:
    """By name, the share of the rows with each of the commonest first reasons, and its interval."""
    names = np.array([*study.names, NO_REASON], dtype=object)
    wordings = pd.Series(names[first_reasons(study.model.shap(rows))])
    shares = wordings.value_counts().iloc[:most] / len(rows)
    units = study.counted(rows)
    return dict(shares), {name: units.share_interval(wordings == name) for name in shares.index}


def _of_next_row(values: np.ndarray) -> np.ndarray:
    """Agreement with another row's values shows how much of a ranking all rows share."""
    return np.roll(values, 1, axis=0)


def rows_for_packages(study: Study, rows: np.ndarray, cells: int) -> np.ndarray:
    return rows[: np.clip(cells // len(study.names), *PACKAGE_ROWS)]


def by_packages(model: Candidate, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the real lime and shap give for these rows."""
    n_columns = len(model.columns)
    shap = Shap(backend="shap", method="exact")
    if n_columns > PACKAGE_EXACT_COLUMNS:
        n_orders = max(1, PACKAGE_STEPS // (2 * n_columns))
        shap = Shap(backend="shap", method="permutation", n_samples=n_orders)
    return model.contributions(Lime(backend="lime"), rows), model.contributions(shap, rows)


class ReasonAgreement:
    """Whether a LIME and a SHAP name the same reasons, in each of some rows of one model."""

    def __init__(self, model: Candidate, rows: np.ndarray, packages: bool = False) -> None:
        lime, shap = by_packages(model, rows) if packages else (model.lime(rows), model.shap(rows))
        self.units = model.study.counted(rows)
        self.first = same_first_reason(lime, shap)
        # The scores of "reason_agreement", for the reasons that a letter lists.
        self.leading = 1.0 * reasons_agree(Contributions(shap), model.with_noise(lime, rows))
        self.another_row = same_first_reason(lime, _of_next_row(shap)).mean()

    def figures(self) -> State:
        return {
            "agree": self.first.mean(),
            "interval": self.units.share_interval(self.first),
            "another_row": self.another_row,
            "leading": self.leading.mean(),
            "leading_interval": self.units.share_interval(self.leading),
            "n_rows": len(self.first),
        }


class Disputes:
    """The reasons that LIME disputes in some rows. A difference within its noise is no dispute."""

    def __init__(self, study: Study, rows: np.ndarray) -> None:
        self.study = study
        self.rows = rows
        self.shap = study.model.shap(rows)
        self.lime = study.model.lime(rows)
        both = Contributions(self.shap), study.model.with_noise(self.lime, rows)
        self.main = compare_reasons(*both)  # the reasons that reason_codes gives by default
        self.first = compare_reasons(*both, k=1)

    def by_column(self) -> list[State]:
        """In which share of the rows only one explainer names a column, the most disputed first."""
        columns = []
        for j, name in enumerate(self.study.names):
            first = _named_by_one(self.first, j)
            main = _named_by_one(self.main, j)
            if total := sum([*first.values(), *main.values()]):
                columns.append((total, {"name": name, "first": first, "main": main}))
        return [column for _, column in sorted(columns, key=lambda each: -each[0])]

    def split_reasons(self) -> list[State]:
        """The causes that are not named, because several columns share them."""
        study = self.study
        columns = [[j] for j in range(len(study.names))]
        labels = study.subject.labels
        return [
            {"columns": [study.names[j] for j in each.members], "text": each.describe(labels)}
            for each in find_split_reasons(study.subject.take(self.rows), self.shap, columns, None)
        ]

    def worst_rows(self, row_numbers: np.ndarray) -> list[State]:
        """Disputes over the first reason lead, then those over the others, then the rest."""
        both = self.shap, np.where(self.main.within_noise, self.shap, self.lime)
        shares = [each / np.abs(each).sum(axis=1, keepdims=True).clip(1e-300) for each in both]
        distance = np.abs(shares[0] - shares[1]).sum(axis=1)
        order = np.lexsort((-distance, self.main.agreed, self.first.agreed))
        largest = np.hstack([np.argsort(-np.abs(each))[:, :N_SHOWN_COLUMNS] for each in both])
        return [
            {"row": row_numbers[self.rows[place]], **self._describe(place, largest[place])}
            for place in order[:N_SHOWN_ROWS].tolist()
        ]

    def _describe(self, place: int, largest: np.ndarray) -> State:
        """One of the rows, with its reasons and its `largest` columns."""
        study = self.study
        row = self.rows[place]
        table = take_rows(study.subject.data, self.rows[[place]])
        cells = pd.DataFrame(dense(table)).to_numpy(dtype=object)[0]
        reasons = [self.main.first[place], self.main.second[place]]
        columns = [
            {
                "name": study.names[j],
                "value": _as_text(cells[j]),
                "pushes": study.direction * np.r_[self.shap[place, j], self.lime[place, j]],
                "is_noise": self.main.within_noise[place, j],
            }
            for j in pd.unique(np.concatenate([largest, *reasons]))
            if j >= 0
        ]
        return {
            "target": str(study.labels[study.explained_outputs[row]]),
            "output": study.model.risk[row],
            "reasons": [[study.names[j] for j in each if j >= 0] for each in reasons],
            "columns": columns,
        }


def _named_by_one(reasons: ReasonComparison, j: int) -> dict[str, float]:
    by_shap = (reasons.first == j).any(axis=1)
    by_lime = (reasons.second == j).any(axis=1)
    return {"only_shap": np.mean(by_shap & ~by_lime), "only_lime": np.mean(by_lime & ~by_shap)}


def _as_text(cell: Label) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return MISSING
    if isinstance(cell, float | np.floating):
        return f"{cell:.7g}"
    return str(cell).removesuffix(" 00:00:00")


def cut_off_section(disputes: Disputes, threshold: float, refits: list[Candidate]) -> State:
    """The rows that reach the cut-off. They are the rows of `disputes`, unless they are too few."""
    study = disputes.study
    model = study.model
    calibration = model.calibrations[study.focus]
    riskiest = calibration.served[np.argmax(study.direction * calibration.served)]
    n_rows = len(disputes.rows) if len(model.risky_sample()) else 0
    section: State = {
        "threshold": threshold,
        "n_rows": model.is_risky.sum(),
        "share": model.is_risky.mean(),
        "n_explained_rows": n_rows,
        "calibration": {
            "near the cut-off": calibration.figures(calibration.tenth_near(threshold)),
            "riskiest tenth": calibration.figures(calibration.tenth_near(riskiest)),
        },
        "first": {},
        "main": {},
        "intervals": {"first": {}},
        **dict.fromkeys(["disputed", "first_disputed", "within_noise", "refits"]),
    }
    if not n_rows:
        return section
    section["first"], intervals = first_reason_shares(study, disputes.rows, n_rows)
    section["intervals"]["first"] = intervals
    main = top_reasons(disputes.shap, None)
    wordings = pd.Series(np.array(study.names, dtype=object)[main[main >= 0]])
    section["main"] = dict(wordings.value_counts() / n_rows)
    units = study.counted(disputes.rows)
    for key, comparison in [("disputed", disputes.main), ("first_disputed", disputes.first)]:
        section[key] = np.mean(~comparison.agreed)
        section["intervals"][key] = units.share_interval(~comparison.agreed)
    section["within_noise"] = disputes.main.excused.any(axis=1).mean()
    if refits:
        same = [same_first_reason(disputes.shap, each.shap(disputes.rows)) for each in refits]
        kept = [each.is_risky[model.is_risky] for each in refits]
        section["refits"] = {"first_reason": np.mean(same), "decision": np.mean(kept)}
    return section


def agreement_section(study: Study, disputes: Disputes) -> State:
    """Of a sample of all rows, but the sources of disagreement are those of the `disputes`."""
    model = study.model
    rows = study.sample
    methods = resolve_explainers(PAPER_SIX if study.subject.has_gradients else PAPER_SIX[-2:])
    seeds = [study.seed, derive_seed(study.seed, 1)]
    values = {name: model.contributions(method, rows) for name, method in methods.items()}
    again = {
        name: model.contributions(methods[name], rows, seeds[1]) for name in SAMPLING & {*methods}
    }
    twice = {name: (each, again.get(name, each)) for name, each in values.items()}
    matrix = matrix_of(twice, pairwise_rank_agreement)
    packages = by_packages(model, rows_for_packages(study, rows, FEW_PACKAGE_CELLS))
    pairs = {
        "LIME and SHAP": _metrics(study, values["lime"], values["shap"]),
        "the lime and shap packages": _metrics(study, *packages),
    }
    if "grad" in values:  # slopes give no reasons
        slopes = _metrics(study, values["grad"], values["intgrad"])
        pairs["Grad and IntGrad"] = slopes | {"first_reason": None}

    size = len(study.population)
    half = study.population.take(sample_rows(size, (size + 1) // 2, seeds[1]))
    other = sample_background(model.model, half, seeds[1])
    moved = {}
    for name in ("lime", "shap"):
        against_other = model.explain(methods[name], rows, study.seed, other)
        moved[name] = pairwise_rank_agreement(values[name], against_other)
    next_shap = _of_next_row(values["shap"])
    sizes = model.effects.sizes[:, study.focus]
    matters = sizes > MATTERS * sizes.sum()
    faults = package_faults(study.subject)
    faulty = {fault: np.array(study.names)[flags & matters] for fault, flags in faults.items()}
    return {
        "pairs": pairs,
        "matrix": matrix.to_dict(),
        "between_rows": pairwise_rank_agreement(values["lime"], next_shap),
        "first_reason_between_rows": same_first_reason(values["lime"], next_shap).mean(),
        "agreed_reasons": ReasonAgreement(model, rows).leading.mean(),
        "meaning": {
            name: {
                "itself": matrix.loc[name, name],
                "another_row": pairwise_rank_agreement(each, _of_next_row(each)),
                "another_background": moved.get(name),
            }
            for name, each in values.items()
        },
        "sources": _sources(study, disputes, seeds),
        "package_faults": faulty,
    }


def package_faults(subject: ExplanationSubject) -> dict[str, np.ndarray]:
    """Flags for the user's columns in which the lime package is wrong, whatever the model does.

    It is "blind" where over three quarters of the rows are at the maximum, and gives 0. A minimum
    that a quarter of the rows have is "misplaced" unless it is 0, since the package samples 0.
    """
    layout = subject.reference.layout
    blind, misplaced = np.zeros((2, len(subject.feature_names)), dtype=bool)
    for position, bins in number_bins(subject.reference).items():
        if bins.is_discrete:
            continue  # "lime_package" declares flags and grades as categories
        column = subject.columns[layout.column[position]]
        from_zero = abs(bins.edges[0] - layout.origin[position])
        blind[column] = bins.has_tied_maximum
        misplaced[column] = bins.has_tied_minimum and from_zero > ROUNDING * np.ptp(bins.edges)
    return {"blind": blind, "misplaced": misplaced}


def _metrics(study: Study, a: np.ndarray, b: np.ndarray) -> State:
    """Each metric's mean over the first rows of the study's sample, with a 95% interval."""
    units = study.counted(study.sample[: len(a)])

    def summary(by_row: np.ndarray, lowest: float = 0) -> dict[str, float]:
        ends = units.share_interval((by_row - lowest) / (1 - lowest))
        low, high = lowest + (1 - lowest) * np.array(ends)
        return {"mean": by_row.mean(), "low": low, "high": high}

    metrics = {
        name: summary(metric(a, b, average=False), -1 if name == "rank_correlation" else 0)
        for name, metric in METRICS.items()
        if name != "first_reason_agreement"  # it stands apart, since slopes have none
    }
    return {"n_rows": len(a), "metrics": metrics, "first_reason": summary(same_first_reason(a, b))}


def _sources(study: Study, disputes: Disputes, seeds: list[int]) -> dict[str, dict[str, float]]:
    """LIME and SHAP each twice, from other samples."""
    model = study.model
    rows = disputes.rows
    shap = [model.contributions(Shap(), rows, seed) for seed in seeds]
    lime = [model.contributions(Lime(), rows, seed) for seed in seeds]
    centred = []
    for seed in seeds:
        values = model.contributions(Lime(centered=True), rows, seed)
        # Where LIME's bins hide a column, or its samples hardly meet a level, no model can help.
        is_blind = (values == 0) | disputes.main.within_noise
        centred.append(np.where(is_blind, disputes.shap, values))
    return {
        "first_reason": split_disagreement(same_first_reason, lime, centred, shap),
        "pairs": split_disagreement(pairwise_rank_agreement, lime, centred, shap),
    }


def split_disagreement(
    metric: Metric, lime: list[np.ndarray], centred: list[np.ndarray], shap: list[np.ndarray]
) -> dict[str, float]:
    """Three parts that add up to the disagreement. Each list holds two independent runs.

    Two explainers that measured the same thing would still differ about as much as each differs
    from itself: that is the noise. What centred LIME and SHAP differ by beyond their own noise is
    the model's part, and the rest is what centring removes.
    """

    def disagreement(*pairs: Sequence[np.ndarray]) -> float:
        return float(1 - np.mean([metric(a, b) for a, b in pairs]))

    total = disagreement((lime[0], shap[0]))
    noise = min(disagreement(lime, shap), total)
    when_centred = disagreement(*((a, b) for a in centred for b in shap))
    model = float(np.clip(when_centred - disagreement(centred, shap), 0, total - noise))
    return {"total": total, "noise": noise, "definitions": total - noise - model, "model": model}
