"""The memory and time that onnxruntime needs on one thread, for a large batch and for one row."""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd

from sklearn_pear import PearRegressor
from sklearn_pear.export import onnx_inputs, to_onnx

# It runs in a new process, because a peak of memory never comes down.
SERVER = """
import pickle, time, timeit
import numpy as np, onnxruntime, psutil

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
with open("rows.pkl", "rb") as file:
    feed, expected = pickle.load(file)
before = psutil.Process().memory_info().rss
start = time.perf_counter()
(found,) = session.run(None, feed)
seconds = time.perf_counter() - start
# onnxruntime's arena keeps all that the run has needed.
grown = (psutil.Process().memory_info().rss - before) / 1e6
row = {name: values[:1] for name, values in feed.items()}
one_row = timeit.timeit(lambda: session.run(None, row), number=1000)
print(f"{grown:.0f} | {seconds:.2f} | {one_row:.2f} | {np.abs(found - expected).max():.0e}")
"""


def measure(X: pd.DataFrame, folder: Path) -> str:
    training = X[:20_000]
    y = np.random.default_rng(0).normal(size=len(training))
    model = PearRegressor(0, teacher=None, max_epochs=1, random_state=0).fit(training, y)
    graph = to_onnx(model)
    onnx.save(graph, folder / "model.onnx")
    (folder / "rows.pkl").write_bytes(pickle.dumps((onnx_inputs(graph, X), model.predict(X))))
    return subprocess.check_output([sys.executable, "-c", SERVER], cwd=folder, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    n_rows = parser.parse_args().rows
    rng = np.random.default_rng(0)
    tables = {
        "30 categorical": pd.DataFrame(rng.integers(0, 5, (n_rows, 30))).astype("category"),
        "30 numeric": pd.DataFrame(rng.normal(size=(n_rows, 30))),
    }
    print(f"| columns | MB for {n_rows:,} rows | seconds | ms for one row | largest difference |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for title, X in tables.items():
            print(f"| {title} | {measure(X, Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
