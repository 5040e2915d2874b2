"""Wall time with no thread settings against one thread, idle and beside a busy process."""

from contextlib import nullcontext

import numpy as np
from common import make_parser
from timing import Worker, busy_process

WIDE = {"hidden_layer_sizes": [512, 512], "teacher": None, "max_epochs": 6, "batch_size": 256}
# By title: the worker's job, and how many rounds give the median.
WORK = {
    "a default fit, 569 x 10": (["small_fit"], 3),
    "a default fit, credit_data": (["suite_fit", "credit_data"], 1),
    "6 epochs of a network of 512 x 512": (["random_fit", 10_000, 20, WIDE], 1),
    "SHAP, 1,000 rows of adult": (["shap", 1000], 1),
    "predict_proba, 100,000 rows of adult": (["predict", 100_000, 1], 3),
    "predict_proba, one row": (["predict", 1, 300], 3),
    "reason_codes, one row": (["reasons"], 1),
    "a default fit, 100,000 x 100": (["random_fit", 100_000, 100, {}], 1),
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", default="", help="run the rows whose title has this text")
    parser.add_argument("--skip", default=None, help="leave out the rows whose title has this text")
    args = parser.parse_args()
    print("| seconds | one thread | no settings | ratio | beside a busy process | ratio |")
    print("|---" * 6 + "|")
    with Worker(args.data, one_thread=True) as single, Worker(args.data, False) as free:
        for worker in (single, free):
            worker.ask("predict", 1, 1)  # fits the model that is served
        turns = [(single, nullcontext), (free, nullcontext), (free, busy_process)]
        for title, (job, n_rounds) in WORK.items():
            if args.only not in title or (args.skip and args.skip in title):
                continue
            rounds = []
            for _ in range(n_rounds):  # in turn, so that a slow spell of the machine hits all
                times = []
                for worker, beside in turns:
                    with beside():
                        times.append(worker.ask(*job)["wall"])
                rounds.append(times)
            one, idle, busy = np.median(rounds, axis=0)
            cells = f"{one:.3g} | {idle:.3g} | {idle / one:.2f} | {busy:.3g} | {busy / one:.2f}"
            print(f"| {title} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
