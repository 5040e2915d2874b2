"""How right the reasons are, where the truth is known. Run it again to resume."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import fitted_once, make_job_parser, print_frame, run_jobs
from measures import effect_sizes, first_reasons, is_riskiest, kept_and_grown, risk
from rivals import RIVALS
from truths import N_BACKGROUND, STRONG, TRUTHS, case_with_true_values

from sklearn_pear import PearClassifier, PearRegressor, explain

NETWORKS = {
    "lambda 0": {"consensus_lambda": 0},
    "defaults": {},
    "top": {"consensus_focus": "top"},
}
MODELS = ["truth", "boosting", "CatBoost", "EBM", *NETWORKS]


def make_network(table: str, seed: int, **options: Any) -> Any:
    task, _ = TRUTHS[table]
    if task == "classes":
        return PearClassifier(random_state=seed, **options)
    loss = "poisson" if task == "counts" else "squared_error"
    return PearRegressor(loss=loss, random_state=seed, **options)


def judge(model: Any, table: str, seed: int) -> dict[str, float]:
    """Every model is explained on the same rows, against the same background."""
    truth, X, _, rows, true_values = case_with_true_values(table, seed)
    shap = explain(model, rows, background=X[:N_BACKGROUND]).values
    riskiest = is_riskiest(risk(truth, rows, outcome=1))
    lime = explain(model, rows[riskiest], "lime", background=X).values
    by_truth, by_shap, by_lime = map(first_reasons, (true_values[riskiest], shap[riskiest], lime))
    return {
        "error": float(np.linalg.norm(shap - true_values) / np.linalg.norm(true_values)),
        "SHAP is right": float(np.mean(by_shap == by_truth)),
        "they agree": float(np.mean(by_shap == by_lime)),
        "another row": float(np.mean(np.roll(by_shap, 1) == by_lime)),
        "both are right": float(np.mean((by_shap == by_truth) & (by_lime == by_truth))),
        "to idle columns": float(np.abs(shap[:, truth.is_idle_]).sum() / np.abs(shap).sum()),
        **kept_and_grown(effect_sizes(shap), effect_sizes(true_values)),
    }


def known_truth(_: Any, table: str, seed: int, model: str) -> dict[str, float]:
    fitted, X, y, *_ = case_with_true_values(table, seed)
    if model in NETWORKS:
        fitted = make_network(table, seed, **NETWORKS[model]).fit(X, y)
    elif model in RIVALS:
        rival = RIVALS[model](TRUTHS[table][0], seed)
        fitted = fitted_once(f"truth-{table}-{model}-{seed}", rival, X, y)
    return judge(fitted, table, seed)


def print_means(title: str, results: pd.DataFrame) -> None:
    print_frame(title, results.drop(columns=["table", "seed"]).groupby("model", sort=False).mean())


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    cases = product(range(args.seeds), TRUTHS, args.models)
    jobs = [{"table": table, "seed": seed, "model": model} for seed, table, model in cases]
    results = run_jobs(known_truth, jobs, args)
    print_frame("Error by table", results.pivot_table("error", "table", "model", sort=False))
    is_strong = results.table.map(lambda table: TRUTHS[table][1] == STRONG)
    print_means("Weak interactions", results[~is_strong])
    print_means("Strong interactions", results[is_strong])
    print_means("All tables", results)


if __name__ == "__main__":
    main()
