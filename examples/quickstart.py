"""
Quickstart: choose lambda in a Pipeline
=======================================

A grid search trains LIME and SHAP to agree, scores that same pair, and picks the most agreeing
model within one point of the best accuracy.

To search a CSV file of your own whose last column is the label: ``python quickstart.py FILE``.
"""

import sys

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier, make_agreement_scorer
from sklearn_pear.model_selection import TradeoffDisplay, best_agreement_within

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1])
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
else:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = X.filter(like="mean")  # ten of the thirty columns

pear = PearClassifier(explainers=("lime", "shap"), explained_output="probability", random_state=0)
search = GridSearchCV(
    Pipeline([("impute", SimpleImputer()), ("scale", StandardScaler()), ("pear", pear)]),
    {"pear__consensus_lambda": [0, 0.25, 0.5, 0.75]},
    scoring={"accuracy": "accuracy", "agreement": make_agreement_scorer("pairwise_rank_agreement")},
    refit=best_agreement_within(0.01, task="accuracy", agreement="agreement"),
    cv=StratifiedKFold(3, shuffle=True, random_state=0),
).fit(X, y)

results = search.cv_results_
print("lambda  accuracy       LIME-SHAP agreement   (mean ± standard error over folds)")
for index, value in enumerate(results["param_pear__consensus_lambda"]):
    cells = [
        f"{results[f'mean_test_{name}'][index]:.3f} ± "
        f"{results[f'std_test_{name}'][index] / (search.n_splits_ - 1) ** 0.5:.3f}"
        for name in ("accuracy", "agreement")
    ]
    print(f"{value:<6}  {'  '.join(cells)}")
print("chosen lambda:", search.best_estimator_["pear"].consensus_lambda)

display = TradeoffDisplay.from_search(search, task="accuracy", agreement="agreement")
