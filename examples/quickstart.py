"""
Quickstart: from a table to a report
====================================

The search trains LIME and SHAP to agree, scores that same pair, and picks the most agreeing model
within 0.01 of the best accuracy, or R2. The script then explains one held-out row, and saves a plot
and a report.

To use a CSV file of your own whose last column is the target: ``python quickstart.py FILE``.
A numeric target with fractions, or with more than 20 values, makes it a regression.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from sklearn_pear import PearClassifier, PearRegressor, explain
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay
from sklearn_pear.report import make_report

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1])
    X = table.iloc[:, :-1]
    y = table.iloc[:, -1]
else:
    tumours = load_breast_cancer(as_frame=True)
    X = tumours.data.filter(like="mean")  # ten of the thirty columns
    y = tumours.target.map({0: "malignant", 1: "benign"})

if y.dtype.kind in "iuf" and (y.nunique() > 20 or (y % 1).any()):
    score_name = "R2"
    model = PearRegressor(explainers=("lime", "shap"), random_state=0)
else:
    score_name = "accuracy"
    model = PearClassifier(
        explainers=("lime", "shap"), explained_output="probability", random_state=0
    )

X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# %%
# Choose lambda. The search warns where its choice is in doubt, as it often is on a small table.

search = ConsensusSearchCV(model, lambdas=[0, 0.25, 0.5, 0.75], random_state=0, verbose=1)
with warnings.catch_warnings(record=True) as notes:
    search.fit(X_train, y_train)


def describe(name, index):
    mean = search.cv_results_[f"mean_test_{name}"][index]
    error = search.cv_results_[f"std_test_{name}"][index] / (search.n_splits_ - 1) ** 0.5
    return f"{mean:.3f} ± {error:.3f}"


print(f"lambda  {score_name:13}  LIME-SHAP agreement   (mean ± standard error over folds)")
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

print(f"\nThe first held-out row is predicted as {search.predict(row)[0]}.")
if shap.output == "probability":
    print(f"These columns move its probability of {shap.target[0]} most:")
else:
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
