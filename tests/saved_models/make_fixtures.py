"""Writes small models in the current saved format, with their rows and what they gave for them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from own_module import Residual
from random_pool import one_random_pool
from sklearn.model_selection import GridSearchCV

from sklearn_pear import PearClassifier, PearRegressor, explain, make_agreement_scorer
from sklearn_pear._estimators._migrations import FORMAT_VERSION
from sklearn_pear.explainers import IntGrad, Shap
from sklearn_pear.metrics import rank_correlation
from sklearn_pear.model_selection import ConsensusSearchCV, best_agreement_within


def long_tail(rng, options):
    """Pooled codes, a constraint on ordered grades, a named column and the focus on the top."""
    codes = np.arange(6000) % 1100
    grades = pd.Categorical.from_codes(rng.integers(3, size=6000), ["C", "B", "A"], ordered=True)
    table = pd.DataFrame(
        {
            "code": [f"P{code}" for code in codes],
            "grade": grades,
            "size": rng.normal(size=6000).round(3),
        }
    )
    y = rng.normal(size=1100)[codes] + grades.codes + table["size"].to_numpy()
    model = PearRegressor(
        explainers=("lime_centered", "shap"),
        monotonic_cst={"grade": 1},
        keep_effects=["size"],
        consensus_focus="top",
        **options,
    )
    return model, table, y


def rare_values(rng, options):
    """In the first rows: rare grades, a hidden level, padded text, and one missing number."""
    grades = np.r_[0, 4, rng.integers(1, 4, 118)]
    table = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(grades, list("EDCBA"), ordered=True),
            "job": ["chief", *rng.choice(["nurse", "nurse ", "clerk"], 119)],
            "size": np.r_[np.nan, rng.normal(size=119).round(3)],
        }
    )
    return PearRegressor(**options), table, grades + rng.normal(size=120)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 4)).round(3)
    frame = pd.DataFrame(
        {
            "size": np.where(X[:, 1] > 1, np.nan, X[:, 0]),
            "colour": rng.choice(np.array(["red", "green", None]), 120),
            "open": X[:, 2] > 0,
            "count": rng.poisson(3, 120),
            "constant": 1.0,
        }
    )
    small = {"hidden_layer_sizes": (6, 5), "background_size": 8, "max_epochs": 3, "random_state": 0}
    pair = {"explainers": ("grad", IntGrad(n_train_steps=3)), "scaling": "minmax"}
    scorer = make_agreement_scorer(rank_correlation, explainers=("grad", IntGrad(n_steps=8)))
    search = GridSearchCV(
        PearClassifier(**small),
        {"consensus_lambda": [0, 0.5]},
        scoring={"accuracy": "accuracy", "agreement": scorer},
        refit=best_agreement_within(0.05, task="accuracy", agreement="agreement"),
        cv=2,
    )
    cases = {
        "classifier": (PearClassifier(**small, **pair), X, np.digitize(X[:, 0], [-0.5, 0.5])),
        "regressor": (PearRegressor(**small), X, 100 * X[:, :2] ** 2),
        "mixed_frame": (PearClassifier(**small), frame, np.where(X[:, 0] > 0, "yes", "no")),
        "own_module": (PearClassifier(module=Residual, **small), X, X[:, 0] > 0),
        "search": (search, X, X[:, 0] > X[:, 1]),
    }
    dated = frame.assign(
        day=pd.date_range("2020-01-01", periods=120),
        shop=[f"shop {number}" for number in rng.geometric(0.1, 120)],
        empty=np.nan,
    )
    counts = PearRegressor(loss="poisson", monotonic_cst={"count": 1, "size": -1}, **small)
    upper = ConsensusSearchCV(PearRegressor(loss="quantile", quantile=0.9, **small), lambdas=[0.5])
    cases |= {
        "constrained_counts": (counts, dated, rng.poisson(frame["count"])),
        "quantile_search": (upper, X, X[:, 0] + X[:, 1]),
    }
    cases |= {
        "tweedie": (PearRegressor(loss="tweedie", power=1.3, **small), X, X[:, 0].clip(0)),
        "quantile_with_zeros": (
            PearRegressor(loss="quantile", quantile=0.7, **small),
            X,
            np.where(X[:, 1] > 1.5, 1e6, X[:, 0].clip(0)),
        ),
        "long_tail": long_tail(rng, small),
        "rare_values": rare_values(rng, small),
    }
    for name, (model, table, y) in cases.items():
        if (folder / f"{name}.pkl").exists():
            continue  # a released fixture is never rewritten
        model.fit(table, y)
        rows = table[:20]
        is_frame = isinstance(table, pd.DataFrame)
        target = 1 if name == "regressor" else None
        final = getattr(model, "best_estimator_", model)
        expected = {
            "n_iter": final.n_iter_,
            "importances": final.feature_importances_.tolist(),
            "rows": json.loads(rows.to_json(orient="records", date_format="iso"))
            if is_frame
            else rows.tolist(),
            "y": y[:20].tolist(),
            "target": target,
            "predict": model.predict(rows).tolist(),
            "grad": explain(model, rows, "grad", target=target).values.tolist(),
            "shap": explain(model, rows, Shap(method="exact"), target=target).values.tolist(),
        }
        if hasattr(model, "predict_proba"):
            expected["predict_proba"] = model.predict_proba(rows).tolist()
        if name == "search":
            expected["agreement"] = scorer(model, rows)
        with one_random_pool():
            expected["lime"] = explain(model, rows, "lime", target=target).values.tolist()
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model, protocol=4))
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")
