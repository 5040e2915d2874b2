"""The time and memory that onnxruntime needs on one thread, for one row and for a large batch."""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from sklearn_pear import PearClassifier, explain
from sklearn_pear.export import onnx_inputs, to_onnx

N_COLUMNS = 20
COMPARED_ROWS = 10
# It runs in a new process, because a peak of memory never comes down.
SERVER = """
import pickle, statistics, time, timeit
import numpy as np, onnxruntime

def megabytes():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession("model.onnx", options)
with open("rows.pkl", "rb") as file:
    feed, expected = pickle.load(file)
before = megabytes()
row = {name: values[:1] for name, values in feed.items()}
one_row = statistics.median(timeit.repeat(lambda: session.run(None, row), number=1, repeat=30))
start = time.perf_counter()
found = session.run(None, feed)[-1]
seconds = time.perf_counter() - start
difference = np.abs(found[: len(expected)] - expected).max()
grown = megabytes() - before
print(f"{1000 * one_row:.2f} | {len(found):,} | {seconds:.1f} | {grown:.0f} | {difference:.0e}")
"""


def make_table(n_rows: int, n_categorical: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, N_COLUMNS)))
    y = X[0] - X[1] * X[19] + rng.logistic(size=n_rows) > 0
    for j in range(n_categorical):
        X[j] = pd.qcut(X[j], 5, labels=list("abcde")).astype(str)
    return X, y.to_numpy()


def measure(model: object, X: pd.DataFrame, contributions: bool) -> str:
    graph = to_onnx(model, contributions=contributions, target=True if contributions else None)
    some = X[:COMPARED_ROWS]
    expected = explain(model, some).values if contributions else model.predict_proba(some)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, Path(folder, "model.onnx"))
        Path(folder, "rows.pkl").write_bytes(pickle.dumps((onnx_inputs(graph, X), expected)))
        figures = subprocess.check_output([sys.executable, "-c", SERVER], cwd=folder, text=True)
    return f"{graph.ByteSize() / 1e6:.1f} | {figures.strip()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} It needs Linux.")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--explained-rows", type=int, default=500)
    args = parser.parse_args()
    titles = ["model", "contributions", "MB of file", "ms for one row", "rows in the batch"]
    titles += ["seconds", "MB added by the runs", "largest difference"]
    print("|", " | ".join(titles), "|")
    print("|---" * len(titles) + "|")
    # The default network is 64 units wide up to about 4,000 rows, and 128 from about 16,000.
    for width, n_categorical, is_calibrated in [(64, 0, False), (128, 0, False), (128, 10, True)]:
        X, y = make_table(args.rows, n_categorical)
        model = PearClassifier(0, teacher=None, max_epochs=1, random_state=0)
        model.set_params(hidden_layer_sizes=(width,) * 3).fit(X[:5000], y[:5000])
        title = f"{width} units, {n_categorical} of {N_COLUMNS} columns text"
        if is_calibrated:
            model = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[-1000:], y[-1000:])
            title += ", calibrated"
        print(f"| {title} | no | {measure(model, X, False)} |")
        print(f"| {title} | yes | {measure(model, X[: args.explained_rows], True)} |", flush=True)


if __name__ == "__main__":
    main()
