"""
Quickstart: choose lambda
=========================

The search trains LIME and SHAP to agree, scores that same pair, and picks the most agreeing model
within 0.01 of the best accuracy, or R2.

To search a CSV file of your own whose last column is the target: ``python quickstart.py FILE``.
A numeric target with fractions, or with more than 20 values, makes it a regression.
"""

import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1])
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
else:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = X.filter(like="mean")  # ten of the thirty columns

pair = ("lime", "shap")
if y.dtype.kind in "iuf" and (y.nunique() > 20 or (y % 1).any()):
    score, model = "R2", PearRegressor(explainers=pair)
else:
    score, model = "accuracy", PearClassifier(explainers=pair, explained_output="probability")
search = ConsensusSearchCV(model, lambdas=[0, 0.25, 0.5, 0.75], verbose=1).fit(X, y)

results = search.cv_results_
print(f"lambda  {score:13}  LIME-SHAP agreement   (mean ± standard error over folds)")
for index, value in enumerate(search.lambdas):
    cells = [
        f"{results[f'mean_test_{name}'][index]:.3f} ± "
        f"{results[f'std_test_{name}'][index] / (search.n_splits_ - 1) ** 0.5:.3f}"
        for name in ("task", "agreement")
    ]
    print(f"{value:<6}  {'  '.join(cells)}")
print("chosen lambda:", search.best_lambda_)

display = TradeoffDisplay.from_search(search)
