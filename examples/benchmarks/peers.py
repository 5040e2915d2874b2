"""Speed on California on one thread, against pear-xai and the real packages."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import load, make_parser
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier, explain, paper
from sklearn_pear.inspection import agreement_matrix


def real_lime(model: Any, training: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    """The lime package on predict_proba, with its defaults but every feature."""
    from lime.lime_tabular import LimeTabularExplainer

    explainer = LimeTabularExplainer(training, random_state=seed)
    values = np.zeros(rows.shape)
    for row, found in zip(rows, values, strict=True):
        result = explainer.explain_instance(row, model.predict_proba, num_features=len(row))
        for feature, value in result.local_exp[1]:
            found[feature] = value
    return values


def real_shap(model: Any, background: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The shap package's exact values on predict_proba."""
    import shap

    explainer = shap.ExactExplainer(lambda X: model.predict_proba(X)[:, 1], background)
    return explainer(rows, silent=True).values


def seconds(work: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    return timed(work, *args, **kwargs)[0]


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*args, **kwargs)
    return time.perf_counter() - start, result


def report(work: str, ours: float, other: str, theirs: float) -> None:
    ratio = (
        f"{theirs / ours:.1f} times as fast"
        if ours < theirs
        else f"{ours / theirs:.2f} times as long"
    )
    print(f"| {work} | {ours:.3f} | {other} | {theirs:.3f} | {ratio} |", flush=True)


def relative_error(found: np.ndarray, expected: np.ndarray) -> str:
    by_row = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    overall = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    return f"{overall:.1%} overall, {by_row.mean():.1%} per row"


def against_pear_xai(data: list[Any], peer: Callable[[str], float], args: Any) -> None:
    X, X_test, y, y_test = data
    times = []
    for seed in range(args.rounds):  # in turn, so that a slow spell of the machine hits both
        theirs = peer("epoch")
        recipe = paper.make_classifier(0.5, max_epochs=2, random_state=seed).fit(X, y)
        times.append([theirs, np.mean(recipe.history_[:, "dur"])])
    theirs, ours = np.median(times, axis=0)
    report("an epoch of the paper's recipe", ours, "pear-xai", theirs)
    if args.only == "epoch":
        return
    question = {"explainers": paper.make_explainers(), "target": y_test[:500], "output": "logit"}
    ours = seconds(agreement_matrix, recipe, X_test[:500], **question)
    report("the paper's six-explainer matrix, 500 rows", ours, "pear-xai", peer("matrix"))


def default_fit(X: np.ndarray, y: np.ndarray) -> PearClassifier:
    plain = seconds(PearClassifier(0, random_state=0).fit, X, y)
    ours, model = timed(PearClassifier(random_state=0).fit, X, y)
    report("a default fit", ours, "the same at lambda 0", plain)
    return model


def explainers(model: PearClassifier, X: np.ndarray, rows: np.ndarray) -> None:
    background = np.random.default_rng(0).choice(X, 100, replace=False)
    real_shap(model, background, rows[:2])  # shap compiles on first use
    theirs, exact = timed(real_shap, model, background, rows)
    ours, sampled = timed(explain, model, rows, "shap", background=background)
    report(f"`Shap`, {len(rows)} rows", ours, "shap's `ExactExplainer`", theirs)
    theirs, first = timed(real_lime, model, X, rows, 0)
    ours, pooled = timed(explain, model, rows, "lime")
    report(f"`Lime`, {len(rows)} rows", ours, "the lime package", theirs)
    print(f"\nShap against exact: {relative_error(sampled.values, exact)}")
    for seed in range(3):
        pooled = explain(model, rows, "lime", random_state=seed)
        print(f"Lime (seed {seed}) against the package: {relative_error(pooled.values, first)}")
    print(f"The package against itself: {relative_error(real_lime(model, X, rows, 1), first)}")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("pear_xai", help="where `pip install --no-deps --target` put pear-xai")
    parser.add_argument("--only", choices=["epoch"], help="stop after the paper's epoch")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    data = load(args.data, "California")
    worker = Path(__file__).with_name("pear_xai_worker.py")
    command = [sys.executable, str(worker), args.pear_xai]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    print("| work | seconds | against | seconds | ratio |\n|---|---|---|---|---|")
    with subprocess.Popen(command, text=True, **pipes) as process:

        def peer(job: str) -> float:
            print(job, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"pear-xai failed. To see why: echo {job} | {' '.join(command)}")
            return float(answer)

        against_pear_xai(data, peer, args)
    if args.only == "epoch":
        return
    X, X_test, y, _ = data
    model = default_fit(X, y)
    explainers(model, X, X_test[:200])


if __name__ == "__main__":
    main()
