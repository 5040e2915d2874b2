"""
The trade-off against other models
==================================

A linear model and gradient boosting are scored on the same folds, with the same LIME and SHAP.
If one of them lies above and to the right of the curve, use it instead.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

from sklearn_pear import PearRegressor
from sklearn_pear.model_selection import TradeoffDisplay

X, y = load_diabetes(return_X_y=True, as_frame=True)
model = PearRegressor(random_state=0)
display = TradeoffDisplay.from_estimator(model, X, y, lambdas=[0, 0.5, 0.75])
points = display.results.groupby(["model", "consensus_lambda"], dropna=False)
print(points[["task", "agreement"]].mean().round(3))
plt.show()
