"""Wall time with no thread settings against one thread, idle and beside a busy process."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier, explain


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def median_seconds(work: Callable[[], object], n_rounds: int) -> np.ndarray:
    """The three conditions take turns, so that a slow spell of the machine hits them all."""
    conditions = [lambda: threadpool_limits(1), nullcontext, busy_process]
    seconds = np.zeros((n_rounds, len(conditions)))
    for turn, index in np.ndindex(seconds.shape):
        with conditions[index]():
            start = time.perf_counter()
            work()
            seconds[turn, index] = time.perf_counter() - start
    return np.median(seconds, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    X = np.random.default_rng(0).standard_normal((100_000, 8))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    model = PearClassifier(random_state=0).fit(X[:1000], y[:1000])
    work = {
        "a default fit, 1,000 x 8": lambda: model.fit(X[:1000], y[:1000]),
        "predict_proba, 100,000 rows": lambda: model.predict_proba(X),
        "SHAP, 1,000 rows": lambda: explain(model, X[:1000]),
    }
    print(f"{cpu_count()} cores\n")
    print("| seconds | one thread | no settings | ratio | beside a busy process | ratio |")
    print("|---" * 6 + "|")
    for title, job in work.items():
        one, idle, busy = median_seconds(job, args.rounds)
        cells = f"{one:.3g} | {idle:.3g} | {idle / one:.2f} | {busy:.3g} | {busy / one:.2f}"
        print(f"| {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
