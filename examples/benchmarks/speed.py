"""Speed on California, against pear-xai and the real packages. Run nothing beside it."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import background_rows, load, make_parser, real_lime, real_shap
from threadpoolctl import threadpool_limits

from sklearn_pear import PearClassifier, explain, make_agreement_scorer, paper
from sklearn_pear.inspection import agreement_matrix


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


def training(data: list[Any], peer: Callable[[str], float], rounds: int) -> PearClassifier:
    X, X_test, y, y_test = data
    times = []
    for seed in range(rounds):  # alternating, so that a slow spell of the machine hits both
        theirs = peer("epoch")
        recipe = paper.make_classifier(0.5, max_epochs=3, random_state=seed).fit(X, y)
        plain, default = (PearClassifier(value, random_state=seed) for value in (0, 0.5))
        fits = [seconds(model.fit, X, y) for model in (plain, default)]
        times.append([theirs, *fits, np.mean(recipe.history_[:, "dur"])])
    theirs, plain_fit, default_fit, epoch = np.median(times, axis=0)
    report("an epoch of the paper's recipe", epoch, "pear-xai", theirs)
    report("a default fit", default_fit, "50 times pear-xai's epoch", 50 * theirs)
    report("a default fit", default_fit, "the same at lambda 0", plain_fit)

    question = {"explainers": paper.make_explainers(), "target": y_test[:500], "output": "logit"}
    ours = [seconds(agreement_matrix, recipe, X_test[:500], **question)]
    theirs = peer("matrix")
    ours += [seconds(agreement_matrix, recipe, X_test[:500], **question) for _ in range(2)]
    report("the paper's matrix on 500 rows", float(np.median(ours)), "pear-xai", theirs)
    return default


def serving(model: PearClassifier, X: np.ndarray, y: np.ndarray) -> None:
    rows = np.resize(X, (100_000, X.shape[1]))
    tensor = torch.tensor(model._model.inputs.encoder.transform(rows), dtype=torch.float32)
    module = model.net_.module_
    works = (
        lambda: model.predict_proba(rows),
        lambda: module(tensor),
        lambda: [module(piece) for piece in tensor.split(1024)],
    )
    with torch.no_grad():
        ours, whole, pieces = np.median(
            [[seconds(work) for work in works] for _ in range(7)], axis=0
        )
    report("`predict_proba` on 100,000 rows", ours, "a bare float32 forward pass", whole)
    report("`predict_proba` on 100,000 rows", ours, "that pass in pieces of 1,024", pieces)
    cut = len(X) * 4 // 5
    fit, fold = timed(PearClassifier(random_state=0).fit, X[:cut], y[:cut])
    report(
        "default scoring of a fold", seconds(make_agreement_scorer(), fold, X[cut:]), "its fit", fit
    )


def explainers(model: PearClassifier, X: np.ndarray, rows: np.ndarray) -> None:
    background = background_rows(X, 0)
    real_shap(model, background, rows[:2])  # shap compiles on first use
    theirs, exact = timed(real_shap, model, background, rows)
    ours, sampled = timed(explain, model, rows, "shap", background=background)
    report("`Shap` on 500 rows", ours, "shap's `ExactExplainer`", theirs)
    theirs, first = timed(real_lime, model, X, rows, 0)
    ours, pooled = timed(explain, model, rows, "lime")
    report("`Lime` on 500 rows", ours, "the lime package", theirs)
    print(f"\nShap against exact: {relative_error(sampled.values, exact)}")
    for seed in range(3):
        pooled = explain(model, rows, "lime", random_state=seed)
        print(f"Lime (seed {seed}) against the package: {relative_error(pooled.values, first)}")
    print(f"The package against itself: {relative_error(real_lime(model, X, rows, 1), first)}")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("pear_xai", help="where `pip install --no-deps --target` put pear-xai")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    threadpool_limits(args.threads)
    data = load(args.data, "California")
    worker = Path(__file__).with_name("pear_xai_worker.py")
    command = [sys.executable, str(worker), args.pear_xai, str(args.threads)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    print("| work | seconds | against | seconds | ratio |\n|---|---|---|---|---|")
    with subprocess.Popen(command, text=True, **pipes) as process:

        def peer(job: str) -> float:
            print(job, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise SystemExit(f"pear-xai failed. To see why: echo {job} | {' '.join(command)}")
            return float(answer)

        model = training(data, peer, args.rounds)
    serving(model, data[0], data[2])
    explainers(model, data[0], data[1][:500])


if __name__ == "__main__":
    main()
