"""Runs the GPU tests, then times a fit, a search and SHAP on a device against the CPU."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from sklearn.datasets import make_classification

from sklearn_pear import PearClassifier, explain
from sklearn_pear.model_selection import ConsensusSearchCV

TESTS = Path(__file__).resolve().parents[2] / "tests" / "estimators" / "test_devices.py"


def timings(device: str, n_rows: int) -> list[float]:
    """Each piece of work returns NumPy values, so the device has finished when it returns."""
    X, y = make_classification(n_rows, 20, n_informative=10, random_state=0)
    model = PearClassifier(device=device, random_state=0)
    model.fit(X[:200], y[:200])  # starts the device
    found = []
    for work in (
        lambda: model.fit(X, y),
        lambda: ConsensusSearchCV(model).fit(X, y),
        lambda: explain(model, X[:500], "shap"),
    ):
        start = time.perf_counter()
        work()
        found.append(time.perf_counter() - start)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=15_000)
    args = parser.parse_args()
    try:  # without the device, the tests would only be skipped
        PearClassifier(0, device=args.device, max_epochs=1).fit([[0], [1]], [0, 1])
    except ValueError as error:
        raise SystemExit(str(error)) from None
    # One of them opens a model from the GPU in a process that sees none.
    subprocess.run([sys.executable, "-m", "pytest", "-q", str(TESTS)], check=True)
    print(f"| seconds | cpu | {args.device} |\n|---|---|---|")
    names = ("a default fit", "a search over lambda", "SHAP for 500 rows")
    both = (timings(device, args.rows) for device in ("cpu", args.device))
    for name, on_cpu, on_device in zip(names, *both, strict=True):
        print(f"| {name} | {on_cpu:.1f} | {on_device:.1f} |")


if __name__ == "__main__":
    main()
