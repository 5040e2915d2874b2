"""How many planted faults do the report's rules find, and how often do they accuse a sound model?

Run it again to resume. With --time, it instead times a report with every option on 5,000 rows.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import SUITE, linear, pear, read, split
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from threadpoolctl import threadpool_limits

from sklearn_pear._tables._inputs import made_up_rows
from sklearn_pear.report import make_report
from sklearn_pear.report._distortions import fades, fades_against_rivals, jumps, reversals
from sklearn_pear.report._make import report_of
from sklearn_pear.report._refits import Refits
from sklearn_pear.report._request import ReportRequest
from sklearn_pear.report._scores import Predictions
from sklearn_pear.report._segments import miscalibrated_segments
from sklearn_pear.report._served import ServedModel
from sklearn_pear.report._study import Contender, Study

EXPLAINED_ROWS = 30
BACKGROUND_ROWS = 20
N_CANDIDATES = 5  # the most important columns, of which one is erased or reversed
N_SEGMENTS = 4
INVENTED_SIZE = 0.4  # in standard deviations of the model's score
SEGMENT_SHIFT = 1.0  # in log-odds; a regressor's is half of its root mean squared error
FAULTS = ["erased", "cut to a third", "reversed", "invented", "miscalibrated"]
TIMED_TABLE = "lending_club"
TIMED_ROWS = 5000

Scores = Callable[[pd.DataFrame], np.ndarray]


class Planted(BaseEstimator):
    """Takes the columns that `model` takes, and answers with other scores."""

    def __init__(self, model: Any, scores: Scores) -> None:
        self.model = model
        self.scores = scores

    def fit(self, X: Any = None, y: Any = None) -> "Planted":
        self.feature_names_in_ = self.model.feature_names_in_
        self.n_features_in_ = self.model.n_features_in_
        return self


class PlantedRegressor(RegressorMixin, Planted):
    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.scores(X)[:, 0]


class PlantedClassifier(ClassifierMixin, Planted):
    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return softmax(self.scores(X), axis=1)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.scores(X).argmax(axis=1)]


def scores_of(model: Any, X: pd.DataFrame) -> np.ndarray:
    """Log-probabilities or predictions, (rows, outputs)."""
    if is_classifier(model):
        return np.log(model.predict_proba(X).clip(1e-12))
    return model.predict(X)[:, None]


def scaled(sound: Scores, column: pd.Series, factor: float) -> Scores:
    """The column's effect, against its typical value, is multiplied by `factor`."""
    typical = column.mode()[0] if column.dtype == "category" else column.quantile(0.5, "nearest")

    def scores(X: pd.DataFrame) -> np.ndarray:
        constant = pd.Series(typical, X.index, column.dtype)
        without = sound(X.assign(**{column.name: constant}))
        return without + factor * (sound(X) - without) if factor else without

    return scores


def invented(sound: Scores, column: pd.Series, step: np.ndarray) -> Scores:
    """Rows in one half of the column gain `step`, and the others lose it."""

    def is_high(values: pd.Series) -> pd.Series:
        if column.dtype == "category":
            return values == column.mode()[0]
        return values > column.median()

    return lambda X: sound(X) + np.outer(np.where(is_high(X[column.name]), 1, -1), step)


def can_be_halved(column: pd.Series) -> bool:
    is_high = column == column.mode()[0] if column.dtype == "category" else column > column.median()
    return 0.25 <= is_high.mean() <= 0.75


def by_importance(model: Any, X: pd.DataFrame, rng: np.random.Generator) -> list[str]:
    """The columns by how far shuffling one moves the output, the largest first."""
    served = ServedModel(model)
    own = served.outputs(X)
    moves = {}
    for name in X:
        shuffled = X.assign(**{name: X[name].array[rng.permutation(len(X))]})
        moves[name] = np.abs(served.outputs(shuffled) - own).mean()
    return sorted(moves, key=moves.get, reverse=True)


def either_fades(model: Contender, references: list[Contender]) -> list[dict[str, Any]]:
    if len(references) == 1:
        return fades(model, references[0])
    return fades_against_rivals(model, references)


def with_one_curve(study: Study, column: str) -> Study:
    """The other columns' curves take most of the time, and do not bear on this one's verdict."""
    grids = zip(study.names, study.probe.grids, strict=True)
    kept = [grid if name == column else grid[:0] for name, grid in grids]
    return replace(study, probe=replace(study.probe, grids=kept))


def planted_effects(study: Study, refits: Refits, rng: np.random.Generator) -> dict[str, bool]:
    model = study.request.estimator
    X = study.request.rows.X
    sound = partial(scores_of, model)
    ranked = by_importance(model, X[:500], rng)
    strong = rng.choice(ranked[: min(N_CANDIDATES, len(ranked) // 2)])
    weak = next(name for name in reversed(ranked) if can_be_halved(X[name]))
    own = sound(X)
    in_focus = np.eye(own.shape[1])[study.truth.focus]
    score = own @ in_focus
    if is_classifier(model):
        score = score - np.log(np.exp(own) @ (1 - in_focus))
    step = INVENTED_SIZE * score.std() * in_focus
    cases = {
        "erased": (scaled(sound, X[strong], 0), strong, either_fades),
        "cut to a third": (scaled(sound, X[strong], 1 / 3), strong, either_fades),
        "reversed": (scaled(sound, X[strong], -1), strong, reversals),
        "invented": (invented(sound, X[weak], step), weak, jumps),
    }
    kind = PlantedClassifier if is_classifier(model) else PlantedRegressor
    found = {"strong column": str(strong), "weak column": weak}
    for fault, (scores, column, rule) in cases.items():
        planted = Contender(with_one_curve(study, column), ServedModel(kind(model, scores).fit()))
        named = rule(planted, [refits.plain]) + rule(planted, list(refits.rivals.values()))
        found[fault] = any(each["column"] == column for each in named)
    return found


def planted_segment(study: Study) -> bool:
    name, is_inside = next(iter(study.segments.items()))
    outputs = study.model.predictions.outputs
    truth = study.truth
    if truth.classes is None:
        shifted = outputs + is_inside[:, None] * truth.mean_loss(outputs) / 2
    else:
        shift = SEGMENT_SHIFT * np.outer(is_inside, np.eye(len(truth.classes))[truth.focus])
        shifted = softmax(np.log(outputs.clip(1e-12)) + shift, axis=1)
    return name in miscalibrated_segments(study, Predictions(shifted, shifted))


def decision(model: Any, X: pd.DataFrame) -> dict[str, Any]:
    """A cut-off that a fifth of the rows reach."""
    outputs = ServedModel(model).outputs(X)
    output = 1 if outputs.shape[1] == 2 else outputs.mean(axis=0).argmax()
    target = model.classes_[output] if is_classifier(model) else None
    return {"threshold": float(np.quantile(outputs[:, output], 0.8)), "target": target}


def report_rules(_: Any, table: str, seed: int) -> dict[str, Any]:
    """The planted models share the sound one's refits, which `make_report` would repeat."""
    rng = np.random.default_rng([seed, list(SUITE).index(table)])
    X, X_test, y, y_test = split(table, seed)
    model = pear(table, 0.5, seed).fit(X, y)
    request = ReportRequest.of(
        model,
        X_test,
        y_test,
        train=(X, y),
        segments=rng.permutation(len(X_test)) % N_SEGMENTS,
        background=X[:BACKGROUND_ROWS],
        max_samples=EXPLAINED_ROWS,
        seed=seed,
        **decision(model, X_test),
    )
    with made_up_rows():
        study = Study.of(request)
        refits = Refits.fit(study, request.train, lambda: None)
        sound = report_of(study, refits, table, lambda: None).to_dict()
        found = planted_effects(study, refits, rng)
    changes = sound["refits"]["changes"]
    return {
        **found,
        "miscalibrated": planted_segment(study),
        "rows": len(X_test),
        "problems": [each["text"] for each in sound["findings"] if each["level"] == "problem"],
        "faded": sorted({each["column"] for change in changes for each in change["faded"]}),
        "flagged segments": sum(bool(each["differs"]) for each in sound["segments"].values()),
    }


def time_a_report() -> None:
    X, y = read(TIMED_TABLE)
    order = np.random.default_rng(0).permutation(len(X))
    scored = order[:TIMED_ROWS]
    train = X.iloc[order[TIMED_ROWS:]], y.iloc[order[TIMED_ROWS:]]
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    with threadpool_limits(1):
        model = pear(TIMED_TABLE, 0.5, 0).fit(*train, weights[TIMED_ROWS:])
        in_use = linear(TIMED_TABLE).fit(*train)
        start = time.perf_counter()
        make_report(
            model,
            X.iloc[scored],
            y.iloc[scored],
            sample_weight=weights[:TIMED_ROWS],
            train=(*train, weights[TIMED_ROWS:]),
            compare={"in use": in_use},
            threshold=0.1,
            target="bad",
            segments="verification_status",
        ).to_html()
    seconds = time.perf_counter() - start
    print(f"{seconds:.0f} s for {TIMED_ROWS:,} rows of {X.shape[1]} columns, on one thread")


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.set_defaults(seeds=1)
    parser.add_argument("--tables", nargs="+", default=list(SUITE), choices=list(SUITE))
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    if args.time:
        time_a_report()
        return
    jobs = [{"table": table, "seed": seed} for seed in range(args.seeds) for table in args.tables]
    results = run_jobs(report_rules, jobs, args).set_index(["table", "seed"])
    print_frame("Planted faults", results[["rows", "strong column", "weak column", *FAULTS]])
    print_frame(f"Found, of {len(results)}", results[FAULTS].sum().to_frame("found"))
    alarms = results[["problems", "faded", "flagged segments"]].map(bool)
    print_frame(f"Sound models, of {len(results)}", alarms.sum().to_frame("with any"))
    for (table, _), row in results.iterrows():
        for text in row["problems"]:
            print(f"{table}: {text}")
        if row["faded"]:
            print(f"{table}: faded {row['faded']}")


if __name__ == "__main__":
    main()
