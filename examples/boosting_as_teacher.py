"""
Boosting in, a network out
==========================

A fitted model teaches the network. The network then predicts nearly the same, and its explainers
agree more.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from sklearn_pear import PearClassifier, make_agreement_scorer

X, amount = make_friedman1(5000, n_features=8, noise=2, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, amount > 14, random_state=0)
boosting = HistGradientBoostingClassifier(early_stopping=True, random_state=0).fit(X_train, y_train)

network = PearClassifier(teacher=FrozenEstimator(boosting), random_state=0).fit(X_train, y_train)

agreement = make_agreement_scorer(max_samples=50)
for name, model in {"boosting": boosting, "network": network}.items():
    loss = log_loss(y_test, model.predict_proba(X_test))
    print(f"{name}: log loss {loss:.3f}, LIME-SHAP agreement {agreement(model, X_test):.3f}")
is_same = boosting.predict(X_test) == network.predict(X_test)
print(f"same label: {is_same.mean():.1%} of the rows")

plt.scatter(boosting.predict_proba(X_test)[:, 1], network.predict_proba(X_test)[:, 1], s=4)
plt.xlabel("probability from boosting")
plt.ylabel("probability from the network")
plt.show()
