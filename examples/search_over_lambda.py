"""
A grid search over lambda
=========================

`GridSearchCV` scores each lambda on accuracy and on agreement. The ring marks the most agreeing
model whose accuracy is within one point of the best.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV

from sklearn_pear import PearClassifier, pairwise_rank_agreement_scorer
from sklearn_pear.model_selection import TradeoffDisplay, best_agreement_within

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
grid = GridSearchCV(
    PearClassifier(random_state=0),
    {"consensus_lambda": [0, 0.25, 0.5, 0.9]},
    scoring={"accuracy": "accuracy", "agreement": pairwise_rank_agreement_scorer},
    refit=best_agreement_within(0.01, task="accuracy", agreement="agreement"),
    cv=3,
)
grid.fit(X.filter(like="mean"), y)
TradeoffDisplay.from_search(grid, task="accuracy")
plt.show()
