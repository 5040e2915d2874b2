"""How far the ready scorers move with the seed and the order of the rows. Run it again to resume.

Each model is fitted once. The same 600 held-out rows are then shuffled and scored under each seed.
"""

import time
from itertools import product
from typing import Any

import numpy as np
from common import make_job_parser, print_frame, run_jobs
from everyday import pear, read, task_of
from rivals import RIVALS
from sklearn.model_selection import train_test_split

from sklearn_pear import make_agreement_scorer

TABLES = ["credit_data", "mlc_churn", "lending_club", "hpc_data", "Chile", "concrete", "Computers"]
MODELS = ["Pear", "linear"]
METRICS = {"first reason": "first_reason_agreement", "pairs": "pairwise_rank_agreement"}
N_SCORED = 600
MOST_TRAINING_ROWS = 2000


def score_noise(_: Any, table: str, model: str, n_seeds: int) -> dict[str, float]:
    X, X_test, y, _ = train_test_split(*read(table), test_size=N_SCORED, random_state=0)
    fitted = pear(table, 0.5, 0) if model == "Pear" else RIVALS[model](task_of(table), 0)
    fitted.fit(X[:MOST_TRAINING_ROWS], y[:MOST_TRAINING_ROWS])
    found = {}
    for name, metric in METRICS.items():
        scores = []
        start = time.process_time()
        for seed in range(n_seeds):
            scorer = make_agreement_scorer(metric, random_state=seed)
            scores.append(scorer(fitted, X_test.sample(frac=1, random_state=seed)))
        found[f"{name}: seconds"] = (time.process_time() - start) / n_seeds
        found[f"{name}: mean"] = float(np.mean(scores))
        found[f"{name}: deviation"] = float(np.std(scores, ddof=1))
    return found


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--models", nargs="+", choices=["Pear", *RIVALS], default=MODELS)
    parser.set_defaults(seeds=10)
    args = parser.parse_args()
    cases = product(args.models, args.tables)
    jobs = [{"table": table, "model": model, "n_seeds": args.seeds} for model, table in cases]
    results = run_jobs(score_noise, jobs, args).set_index(["model", "table"])
    results = results.drop(columns="n_seeds")
    print_frame("By table", results)
    print_frame("Over the tables", results.groupby("model").agg(["mean", "max"]).T)


if __name__ == "__main__":
    main()
