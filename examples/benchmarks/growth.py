"""How a default fit's time and memory grow on one thread. Run nothing beside it."""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier

SHAPES = [(10_000, 20), (10_000, 200)]
LARGE_SHAPES = [(100_000, 20), (1_000_000, 20), (10_000, 1000)]


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(n_rows: int, n_features: int) -> str:
    torch.set_num_threads(1)
    threadpool_limits(1)
    PearClassifier(max_epochs=1).fit(np.eye(8), np.arange(8) % 2)  # a first fit imports more
    after_imports = peak_bytes()
    X = np.random.default_rng(0).standard_normal((n_rows, n_features))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    start = time.process_time()
    model = PearClassifier(0.5, random_state=0).fit(X, y)
    seconds = time.process_time() - start
    model.predict_proba(X)
    memory = peak_bytes() - after_imports
    sizes = f"{X.nbytes / 1e6:.0f} | {memory / 1e6:.0f}"
    return f"| {n_rows:,} | {n_features:,} | {seconds:.1f} | {sizes} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="add shapes that take minutes")
    shapes = SHAPES + LARGE_SHAPES if parser.parse_args().large else SHAPES
    print("| rows | columns | CPU seconds | data, MB | peak, MB |")
    print("|---" * 5 + "|")
    # A new process for each shape, because a peak never comes down.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for shape in shapes:
            print(pool.submit(measure, *shape).result(), flush=True)
