"""Test loss, agreement and kept effects on everyday tables. Run it again to resume."""

from itertools import product
from typing import Any

from common import make_job_parser, print_frame, run_jobs
from everyday import SUITE, is_at_hand, split
from trials import PLAIN, make_model, print_trials, run_trials

from sklearn_pear.inspection import stability

SIX = ("credit_data", "attrition", "mlc_churn", "Pima.te", "SaratogaHouses", "NMES1988")
SEVEN = ("credit_data", "loanapp", "SaratogaHouses", "Bank", "mlc_churn", "concrete", "bike")


def suite_stability(_: Any, table: str, model: str) -> dict[str, Any]:
    X, _, y, _ = split(table, 0)
    return dict(stability(make_model(table, model, 0), X, y, max_samples=40, random_state=0))


def main() -> None:
    args = make_job_parser(__doc__).parse_args()
    results = run_trials(SUITE, ["defaults", "defaults, free"], args)
    print_trials("The suite", results, ["score", "kept", "Grad-IntGrad pairs"])

    results = run_trials(SIX, ["defaults", "LIME-SHAP", "LIME-SHAP, free"], args)
    print_trials("Six tables", results, ["kept"])

    seven = [table for table in SEVEN if is_at_hand(table, args.data)]
    results = run_trials(seven, ["defaults", "LIME-SHAP", "LIME-SHAP, top"], args)
    print_trials("Seven tables", results, ["kept", "LIME-SHAP first"])

    cases = product(SIX, ["boosting", PLAIN, "defaults"])
    stable = run_jobs(suite_stability, [{"table": t, "model": m} for t, m in cases], args)
    print_frame("Stability", stable.groupby("model", sort=False)[["score", "first_reason"]].mean())


if __name__ == "__main__":
    main()
