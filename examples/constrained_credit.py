"""
A constrained credit model
==========================

More debt never lowers the risk, and more income never raises it. The latest applications decide
when training stops, and each refusal gets reasons in words. The loan table is simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_pear import PearClassifier
from sklearn_pear.inspection import reason_codes

rng, n = np.random.default_rng(0), 3000
X = pd.DataFrame(
    {
        "income": rng.lognormal(10.5, 0.5, n).round(),
        "debt": (rng.lognormal(8.5, 1, n) * (rng.random(n) < 0.6)).round(),
        "loan": rng.lognormal(9, 0.6, n).round(),
        "late payments": rng.poisson(0.7, n),
        "home": rng.choice(["rent", "own", "mortgage"], n),
    }
)
risk = 2 * np.log(2 * (X.loan + X.debt) / X.income) + X["late payments"] - (X.home == "own")
defaulted = risk + rng.logistic(0, 1, n) > 1

# The rows are in order of time.
past, recent, new = slice(2200), slice(2200, 2600), slice(2600, None)
signs = {"debt": 1, "loan": 1, "late payments": 1, "income": -1}
model = PearClassifier(monotonic_cst=signs, random_state=0)
model.fit(X[past], defaulted[past], X_val=X[recent], y_val=defaulted[recent])
print(f"accuracy on new applications: {model.score(X[new], defaulted[new]):.3f}")

# %%
# Refuse from a risk of 40%, and compare each refusal with applicants who were just accepted.

applicants = X[new]
risks = model.predict_proba(applicants)[:, 1]
codes = reason_codes(
    model,
    applicants[risks >= 0.4],
    k=2,
    target=True,
    groups={"Amounts owed are too high": ["debt", "loan"], "Income is too low": "income"},
    min_share=0.1,
    background=applicants[(risks > 0.25) & (risks < 0.4)],
)
print(codes[["reason_1", "reason_2", "disputed"]].head().to_string())

# %%
# The constraint holds for every applicant, also far beyond the debts seen in training.

debts = np.geomspace(100, 1e6, 60)
curves = [model.predict_proba(applicants[:30].assign(debt=each))[:, 1] for each in debts]
plt.semilogx(debts, curves, color="C0", alpha=0.4)
plt.xlabel("debt")
plt.ylabel("risk of default")
plt.show()
