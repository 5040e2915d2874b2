"""
Six explainers, before and after
================================

Two pairs are trained to agree. The matrix also shows what that does for the pairs that were not
trained, and its diagonal how much disagreement is only sampling noise.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from sklearn_pear import PearRegressor
from sklearn_pear.inspection import AgreementMatrixDisplay

X, y = make_friedman1(3000, n_features=7, noise=1, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
plain = PearRegressor(consensus_lambda=0, random_state=0).fit(X_train, y_train)
pear = PearRegressor(consensus_lambda=0.5, random_state=0).fit(X_train, y_train)
print(f"R2: {plain.score(X_test, y_test):.3f} before, {pear.score(X_test, y_test):.3f} after")

AgreementMatrixDisplay.from_estimator(pear, X_test[:200], before=plain)
plt.show()
