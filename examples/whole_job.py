"""
From a raw lending table to refusal letters
===========================================

A lender wants to refuse applications that are likely to default, and must give reasons for each
refusal. This script splits by time and customer, fits a constrained model, calibrates it, sets a
cut-off and writes the reviewer's report. It then exports an ONNX graph that gives both the decision
and its reasons.

The table is simulated. The last step needs the ``onnx`` extra.
"""

import importlib.util
import io
import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_pear import PearClassifier
from sklearn_pear.export import onnx_inputs, to_onnx
from sklearn_pear.inspection import reason_codes, refit_on_halves
from sklearn_pear.report import make_report


def simulate_export(n_loans=2400, n_customers=1600):
    """A CSV file as a loan system writes it. A customer may have several loans."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "customer": [f"C{number:05}" for number in range(n_customers)],
            "region": rng.choice(["north", "south", "west"], n_customers),
            "home": rng.choice(["rent", "own", "mortgage"], n_customers),
            "income": rng.lognormal(10.5, 0.5, n_customers).round(-2),
            "years in job": rng.exponential(6, n_customers).round(1),
            "hidden risk": rng.normal(0, 0.5, n_customers),
        }
    )
    loans = customers.sample(n_loans, replace=True, random_state=0)
    days = pd.to_timedelta(rng.integers(0, 3 * 365, n_loans), "D")
    loans["applied"] = (pd.Timestamp("2021-01-01") + days).strftime("%d/%m/%Y")
    loans["amount"] = rng.lognormal(9, 0.6, n_loans).round(-2)
    loans["debt"] = rng.lognormal(8.5, 0.8, n_loans).round() * (rng.random(n_loans) < 0.6)
    loans["late payments"] = rng.poisson(0.7, n_loans)

    risk = 1.5 * np.log((loans["amount"] + loans["debt"]) / loans["income"])
    risk += loans["late payments"] * np.where(loans["home"] == "rent", 1.2, 0.5)
    risk += loans.pop("hidden risk") - loans["years in job"] / 10
    has_defaulted = risk + rng.logistic(size=n_loans) > 0
    loans["status"] = np.where(has_defaulted, "default", "repaid")
    loans["recovered"] = (has_defaulted * loans["amount"] * rng.random(n_loans)).round()
    loans["years in job"] = loans["years in job"].mask(rng.random(n_loans) < 0.1)
    return io.StringIO(loans.to_csv(index=False))


loans = pd.read_csv(simulate_export())
loans["applied"] = pd.to_datetime(loans["applied"], format="%d/%m/%Y")
print(loans.head(3).to_string())
loans["defaulted"] = loans["status"] == "default"

# %%
# Columns and periods
# -------------------
# The model may see only what is known on the day of the application, so ``recovered`` stays out.
# So does the region, which the reviewer will use to compare segments. The oldest loans train the
# model, the next ones calibrate it, and the latest are kept for the reviewer.

columns = ["income", "amount", "debt", "late payments", "years in job", "home"]
train = loans[loans["applied"] < "2022-08-01"]
calibration = loans[loans["applied"].between("2022-08-01", "2023-03-31")]
test = loans[loans["applied"] >= "2023-04-01"]

# %%
# The model
# ---------
# More debt must never lower the risk, and more income must never raise it. All else is left at its
# default. ``groups`` keeps a customer's loans together in every split inside the fit.

constraints = {"amount": 1, "debt": 1, "late payments": 1, "income": -1}
network = PearClassifier(monotonic_cst=constraints, random_state=0)
network.fit(train[columns], train["defaulted"], groups=train["customer"])

# %%
# Calibration and a cut-off
# -------------------------
# A default costs twice what a repaid loan earns, so a loan is worth making below a risk of one in
# three. That rule needs calibrated probabilities.

CUT_OFF = 1 / 3
calibrated = CalibratedClassifierCV(FrozenEstimator(network))
calibrated.fit(calibration[columns], calibration["defaulted"])
model = FixedThresholdClassifier(FrozenEstimator(calibrated), threshold=CUT_OFF)
model.fit(calibration[columns], calibration["defaulted"])

applicants = test[columns]
is_refused = model.predict(applicants)
print(f"{is_refused.mean():.0%} of {len(applicants)} applications are refused")

# %%
# Reason codes
# ------------
# An adverse action letter names up to two reasons, each with at least a tenth of all that raised
# the risk. A person should look where LIME and SHAP name different ones, or where refits on halves
# of the training rows do not keep the first.

WORDINGS = {
    "Amounts owed are too high": ["amount", "debt"],
    "Income is too low": ["income"],
    "Payments were late": ["late payments"],
    "Time in the job": ["years in job"],
    "Housing situation": ["home"],
}
refused = applicants[is_refused][:40]
refits = refit_on_halves(model, train[columns], train["defaulted"], groups=train["customer"])
codes = reason_codes(model, refused, k=2, groups=WORDINGS, min_share=0.1, refits=refits)
print(codes[["reason_1", "confidence_1", "reason_2", "agreed"]].head().to_string())
is_clear = codes["agreed"] & (codes["confidence_1"] >= 0.9)
print(f"{(~is_clear).sum()} of the first {len(codes)} refusals go to review")

# %%
# The review
# ----------
# The report is on the model as it will be served, at its own cut-off, by region, and beside the
# scorecard that is in use. The training rows, with no weights and with their groups, let it refit
# the model, to look for effects that were erased or reversed. It also runs the real packages.

scored_today = ["income", "amount", "late payments"]
scorecard = make_pipeline(StandardScaler(), LogisticRegression())
scorecard.fit(train[scored_today], train["defaulted"])

report = make_report(
    model,
    applicants,
    test["defaulted"],
    groups=test["customer"],
    train=(train[columns], train["defaulted"], None, train["customer"]),
    compare={"scorecard in use": scorecard},
    segments=test["region"],
    max_samples=20,
    title="Default risk",
    verbose=False,
)
print(report)

# %%
# The constraint holds after calibration too, for each applicant.

debts = np.linspace(0, 30_000, 40)
curves = [model.predict_proba(applicants[:30].assign(debt=debt))[:, 1] for debt in debts]
plt.plot(debts, curves, color="C0", alpha=0.4)
plt.axhline(CUT_OFF, color="black", linestyle="--", label="cut-off")
plt.xlabel("debt")
plt.ylabel("risk of default")
plt.legend()
plt.show()

# %%
# The sign-off
# ------------
# Nothing is exported while the report names a problem. The saved model must then take the decisions
# that were reviewed.

problems = [each["text"] for each in report.to_dict()["findings"]]
if problems:
    raise RuntimeError(f"The model is not signed off: {problems}")

folder = Path(tempfile.mkdtemp(prefix="pear-lending-"))
report.to_html(folder / "report.html")
joblib.dump(model, folder / "model.joblib")
loaded = joblib.load(folder / "model.joblib")
np.testing.assert_array_equal(loaded.predict(applicants), is_refused)

print("signed off:", *sorted(folder.iterdir()), sep="\n")

# %%
# Decisions and reasons from the graph
# ------------------------------------
# The server needs only onnxruntime and NumPy. Its decisions and its reasons are those above.


def letter(contributions):
    """The reasons for one refusal, from its row of the graph's output."""
    by_column = dict(zip(columns, contributions, strict=True))
    totals = {text: sum(by_column[name] for name in names) for text, names in WORDINGS.items()}
    upwards = {text: total for text, total in totals.items() if total > 0}
    strongest = sorted(upwards, key=upwards.get, reverse=True)[:2]
    return [text for text in strongest if upwards[text] >= 0.1 * sum(upwards.values())]


if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
    import onnxruntime

    graph = to_onnx(model, contributions=True)
    (folder / "model.onnx").write_bytes(graph.SerializeToString())
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    labels, _, contributions = session.run(None, onnx_inputs(graph, applicants[:200]))
    np.testing.assert_array_equal(labels, is_refused[:200])

    letters = [letter(row) for row in contributions[labels]]
    for served, (_, reviewed) in zip(letters, codes.iterrows(), strict=False):
        np.testing.assert_equal(served, reviewed[["reason_1", "reason_2"]].dropna().tolist())
    print(f"reasons from {folder / 'model.onnx'}:")
    for loan, reasons in zip(refused.index[:5], letters, strict=False):
        print(f"application {loan} is refused:", "; ".join(reasons))
else:
    print('There is no ONNX file, since that needs the extra: pip install ".[onnx]"')
