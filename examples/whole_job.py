"""
A whole job on a mixed table
============================

Tune lambda within an accuracy budget, confirm with the real shap and lime packages, give reason
codes, write a report, then save and load. The loan table is simulated.
"""

import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
from sklearn.model_selection import train_test_split

from sklearn_pear import PearClassifier, explain, make_agreement_scorer
from sklearn_pear.inspection import reason_codes
from sklearn_pear.model_selection import ConsensusSearchCV
from sklearn_pear.report import make_report

rng, n = np.random.default_rng(0), 1200
X = pd.DataFrame(
    {
        "income": rng.lognormal(10.5, 0.5, n).round(),
        "loan": rng.lognormal(9, 0.7, n).round(),
        "years in job": rng.exponential(6, n).round(1),
        "late payments": rng.poisson(0.8, n),
        "home": rng.choice(["rent", "own", "mortgage"], n),
        "guarantor": rng.random(n) < 0.3,
    }
)
risk = 2 * np.log(4 * X.loan / X.income) + X["late payments"] * (1 + (X.home == "rent"))
risk -= X["years in job"] / 6 + 2 * X.guarantor
y = np.where(risk + rng.logistic(0, 0.5, n) > 0, "default", "repaid")
X.loc[rng.random(n) < 0.1, "years in job"] = np.nan
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# %%
# The frame goes straight in. The budget is two points of accuracy.

search = ConsensusSearchCV(
    PearClassifier(explainers=("lime", "shap"), explained_output="probability"),
    lambdas=[0, 0.25, 0.5],
    tolerance=0.02,
    cv=2,
).fit(X_train, y_train)
model = search.best_estimator_

# %%
# Confirm on held-out rows with the real packages, beside a plain network.

reviewer = make_agreement_scorer(explainers=("lime_package", "shap_package"), max_samples=50)
for each in (PearClassifier(0, random_state=0).fit(X_train, y_train), model):
    accuracy, agreement = each.score(X_test, y_test), reviewer(each, X_test)
    print(f"lambda {each.consensus_lambda}: accuracy {accuracy:.3f}, agreement {agreement:.3f}")

# %%
# Give two reasons for each refusal. Where LIME and SHAP differ, a person should look.

refused = X_test[model.predict(X_test) == "default"]
codes = reason_codes(model, refused, k=2, target="default")
print(codes.head().to_string())
print(f"{(~codes.agreed).sum()} of {len(codes)} refusals go to review")

# %%
# Write the reviewer's report, save and load the model, and draw with shap's own plot.

report = make_report(model, X_test, y_test, target="default", max_samples=30, verbose=False)
print(*(finding["text"] for finding in report.to_dict()["findings"]), sep="\n")

with tempfile.TemporaryDirectory() as folder:
    report.to_html(Path(folder) / "report.html")
    joblib.dump(model, Path(folder) / "model.joblib")
    loaded = joblib.load(Path(folder) / "model.joblib")
np.testing.assert_array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))

shap.plots.waterfall(explain(loaded, refused[:1], target="default").to_shap()[0], show=False)
plt.tight_layout()
plt.show()
