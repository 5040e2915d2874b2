"""Runs the GPU tests, then times fits, a search and the explainers on a device against the CPU."""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import torch
from common import print_frame
from sklearn.datasets import make_classification

from sklearn_pear import PearClassifier, explain, paper
from sklearn_pear._estimators import _base
from sklearn_pear._training import _fit
from sklearn_pear.model_selection import ConsensusSearchCV

TESTS = Path(__file__).resolve().parents[2] / "tests" / "estimators"
# The functions that a default fit calls in turn, each with its stage.
STAGES = [
    (_base, "read_training_data", "reading"),
    (_fit, "fit_teacher", "teacher"),
    (_fit, "fit_task", "first phase"),
    (_fit.Linearisation, "of", "second phase"),
    (_fit, "train_agreement", "second phase"),
    (_fit, "finish", "finishing"),
]
PAPER_ROWS = 5000
PAPER_EPOCHS = 10
EXPLAINED_ROWS = 2000


def make_table(n_rows: int) -> Any:
    return make_classification(n_rows, 20, n_informative=10, random_state=0)


def timings(device: str, sizes: list[int]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)

    def timed(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        torch.zeros(1, device=device).item()  # waits for the device
        seconds[name] += time.perf_counter() - start
        return result

    model = PearClassifier(device=device, random_state=0)
    model.fit(*make_table(500))  # starts the device
    for n_rows in sizes:
        with ExitStack() as stack:
            for owner, name, stage in STAGES:
                wrapped = partial(timed, f"{n_rows:,} rows: {stage}", getattr(owner, name))
                stack.enter_context(mock.patch.object(owner, name, wrapped))
            timed(f"{n_rows:,} rows: the whole fit", model.fit, *make_table(n_rows))
    recipe = paper.make_classifier(0.5, max_epochs=PAPER_EPOCHS, device=device, random_state=0)
    timed(f"the paper's recipe, {PAPER_ROWS:,} rows", recipe.fit, *make_table(PAPER_ROWS))
    X, y = make_table(sizes[0])
    search = timed(f"a search, {len(X):,} rows", ConsensusSearchCV(model).fit, X, y)
    rows = X[:EXPLAINED_ROWS]
    for name in ("shap", "lime", "intgrad"):
        timed(f"{name}, {len(rows):,} rows", explain, search.best_estimator_, rows, name)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 100_000])
    args = parser.parse_args()
    try:  # without the device, the tests would only be skipped
        PearClassifier(0, device=args.device, max_epochs=1).fit([[0], [1]], [0, 1])
    except ValueError as error:
        raise SystemExit(str(error)) from None
    if args.device != "cpu":
        files = [str(TESTS / name) for name in ("test_devices.py", "test_replay.py")]
        subprocess.run([sys.executable, "-m", "pytest", "-q", *files], check=True)
    devices = dict.fromkeys(["cpu", args.device])
    results = pd.DataFrame({device: timings(device, args.rows) for device in devices})
    print_frame("Seconds", results.assign(gain=results["cpu"] / results[args.device]))


if __name__ == "__main__":
    main()
