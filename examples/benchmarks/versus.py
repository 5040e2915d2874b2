"""CPU time on one thread, side by side with an earlier commit. Run nothing beside it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import make_parser
from everyday import SUITE

HERE = Path(__file__).resolve().parent
# By title: the worker's job, its arguments in turn, and how often to repeat them.
WORK = {
    "a default fit, summed over the suite": ("suite_fit", list(SUITE), 1),
    "a default fit, California": ("fit", ["default"], 3),
    "a fit on LIME and SHAP, California": ("fit", ["lime-shap"], 1),
    "a search on LIME and SHAP, Bank": ("search", ["Bank"], 1),
    "a search on LIME and SHAP, California": ("search", ["California"], 1),
    "the quickstart, with its imports": ("quickstart", [""], 1),
    "predict_proba for one row of adult": ("serve", ["predict_proba"], 3),
    "onnxruntime, against that predict_proba": ("serve", ["onnxruntime"], 3),
    "reason_codes for one row of adult": ("serve", ["reason_codes"], 3),
    "a default fit, 10,000 x 20": ("grow", ["10000x20"], 1),
    "a default fit, 100,000 x 20": ("grow", ["100000x20"], 1),
    "a default fit, 10,000 x 200": ("grow", ["10000x200"], 1),
}


def start(checkout: Path, data: Path) -> subprocess.Popen[str]:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    return subprocess.Popen(
        [sys.executable, str(HERE / "versus_worker.py"), str(data)],
        env={**os.environ, **threads, "PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(worker: subprocess.Popen[str], job: str, argument: str) -> tuple[float, str]:
    print(json.dumps([job, argument]), file=worker.stdin, flush=True)
    return tuple(json.loads(worker.stdout.readline()))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier commit")
    parser.add_argument("--only", default="", help="run the rows whose title has this text")
    args = parser.parse_args()
    print("| work | seconds before | seconds now | times as fast | result before | result now |")
    print("|---" * 6 + "|")
    with start(args.earlier, args.data) as before, start(HERE.parent.parent, args.data) as now:
        for title, (job, arguments, rounds) in WORK.items():
            if args.only not in title:
                continue
            # Alternating, so that a slow spell of the machine hits both.
            found = [[ask(w, job, each) for w in (before, now)] for each in arguments * rounds]
            theirs, ours = np.sum([[cell[0] for cell in row] for row in found], axis=0) / rounds
            notes = " | ".join(cell[1] for cell in found[-1])
            row = f"| {title} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.2f} | {notes} |"
            print(row, flush=True)


if __name__ == "__main__":
    main()
