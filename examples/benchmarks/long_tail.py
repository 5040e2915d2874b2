"""A column with a long tail of codes: loss against boosting, and what the column costs.

One fit also learns from the codes that fewer than five rows share, which gives the price of hiding
them. No option does that, so it sets a private constant.

Run nothing beside it. The levels' frequencies fall as 1 / rank, and each has an effect of its own.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from speed import long_tail_table, peak_megabytes
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier, PearRegressor
from sklearn_pear._tables import _rarity

BOOSTING = "boosting behind a TargetEncoder"
WITHOUT = "Pear without the column"
WITH = "Pear"
UNHIDDEN = "Pear, if it kept rare codes"


def make_model(task: str, name: str) -> Any:
    is_regression = task == "regression"
    if name != BOOSTING:
        return (PearRegressor if is_regression else PearClassifier)(random_state=0)
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    encoder = make_column_transformer((TargetEncoder(), ["code"]), remainder="passthrough")
    return make_pipeline(encoder, kind(max_iter=500, early_stopping=True, random_state=0))


def measure(task: str, name: str, n_rows: int, n_levels: int) -> tuple[float, float, float]:
    """Test loss, CPU seconds of the fit, and its peak memory above the imports."""
    warnings.filterwarnings("ignore", "In X")  # test rows may have new levels
    after_imports = peak_megabytes()
    X, y = long_tail_table(task, n_rows, n_levels)
    if name == WITHOUT:
        X = X.drop(columns="code")
    if name == UNHIDDEN:
        _rarity.MIN_PEOPLE = 1
    with threadpool_limits(1):
        start = time.process_time()
        model = make_model(task, name).fit(X[:n_rows], y[:n_rows])
        seconds = time.process_time() - start
        memory = peak_megabytes() - after_imports
        if task == "regression":
            loss = mean_squared_error(y[n_rows:], model.predict(X[n_rows:]))
        else:
            loss = log_loss(y[n_rows:], model.predict_proba(X[n_rows:]))
    return loss, seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--levels", type=int, default=20_000)
    parser.add_argument("--task", choices=["regression", "classification"], default="regression")
    args = parser.parse_args()
    X, _ = long_tail_table(args.task, args.rows, args.levels)
    code = X.code[: args.rows]
    is_rare = code.map(code.value_counts()) < _rarity.MIN_PEOPLE
    print(f"{is_rare.mean():.0%} of the training rows have a rare code.\n")
    print("| model | test loss | over boosting's | seconds | peak above imports, MB |")
    print("|---|---|---|---|---|")
    losses = {}
    # A new process for each fit, because a peak never comes down.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in (BOOSTING, WITHOUT, WITH, UNHIDDEN):
            job = pool.submit(measure, args.task, name, args.rows, args.levels)
            losses[name], seconds, memory = job.result()
            ratio = losses[name] / losses[BOOSTING]
            figures = f"{losses[name]:.3f} | {ratio:.3f} | {seconds:.0f} | {memory:.0f}"
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
