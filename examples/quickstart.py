"""
Quickstart: from a table to a report
====================================

The search fits the default model at three lambdas, and picks the one whose LIME and SHAP agree most
within 0.02 of the best R2, or accuracy. The script then explains one held-out row, and saves a plot
and a report.

To use a CSV file of your own whose last column is the target: ``python quickstart.py FILE``.
From Excel, save it as "CSV UTF-8 (Comma delimited)".
A numeric target with fractions, or with more than 20 values, makes it a regression.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay
from sklearn_pear.report import make_report

DIABETES_NAMES = {
    "bp": "blood pressure",
    "s1": "cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s4": "cholesterol / HDL",
    "s5": "log triglycerides",
    "s6": "blood sugar",
}

if len(sys.argv) > 1:
    try:
        table = pd.read_csv(sys.argv[1])
    except UnicodeDecodeError:
        sys.exit('The file is not in UTF-8. In Excel, save it as "CSV UTF-8 (Comma delimited)".')
    X = table.iloc[:, :-1]
    y = table.iloc[:, -1]
else:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X = X.rename(columns=DIABETES_NAMES)
    print("The target is how far a patient's diabetes has progressed after a year.")

if y.dtype.kind in "iuf" and (y.nunique() > 20 or (y % 1).any()):
    score_name = "R2"
    model = PearRegressor(random_state=0)
else:
    score_name = "accuracy"
    model = PearClassifier(random_state=0)

X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# %%
# Choose lambda. The search warns where its choice is in doubt, as it often is on a small table.

search = ConsensusSearchCV(model, lambdas=[0, 0.25, 0.5], tolerance=0.02, random_state=0, verbose=1)
with warnings.catch_warnings(record=True) as notes:
    search.fit(X_train, y_train)


def describe(name, index):
    mean = search.cv_results_[f"mean_test_{name}"][index]
    error = search.cv_results_[f"std_test_{name}"][index] / (search.n_splits_ - 1) ** 0.5
    return f"{mean:.3f} ± {error:.3f}"


print(f"lambda  {score_name:13}  agreement       (mean ± standard error over folds)")
for index, value in enumerate(search.lambdas):
    print(f"{value:<6}  {describe('task', index)}  {describe('agreement', index)}")
print("chosen lambda:", search.best_lambda_)
for note in notes:
    print("Note:", note.message)
print(f"{score_name} on held-out rows: {search.score(X_test, y_test):.3f}")

# %%
# Explain the first held-out row with both explainers.

row = X_test[:1]
shap = explain(search, row, "shap")
lime = explain(search, row, "lime")
reasons = pd.DataFrame({"value": row.iloc[0], "SHAP": shap.values[0], "LIME": lime.values[0]})
reasons = reasons.sort_values("SHAP", key=abs, ascending=False).head()

prediction = search.predict(row)[0]
if shap.output == "probability":
    print(f"\nThe first held-out row is predicted as {prediction}.")
    print(f"These columns move its probability of {shap.target[0]} most:")
else:
    print(f"\nThe first held-out row is predicted as {prediction:.4g}.")
    print("These columns move that prediction most:")
print(reasons.to_string(float_format="{:.3f}".format))

# %%
# Save the trade-off as a picture, and a report for a reviewer.

folder = Path(tempfile.mkdtemp(prefix="pear-quickstart-"))
TradeoffDisplay.from_search(search).figure_.savefig(folder / "tradeoff.png", dpi=150)
report = make_report(search, X_test, y_test, max_samples=50, verbose=False)
report.to_html(folder / "report.html")
print("\nplot:  ", folder / "tradeoff.png")
print("report:", folder / "report.html")
