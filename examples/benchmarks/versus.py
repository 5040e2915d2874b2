"""CPU time on one thread against another checkout, to catch a slowdown. It needs two free cores."""

from pathlib import Path

import numpy as np
from common import make_parser
from everyday import SUITE
from timing import Worker

# By title: the worker's jobs, whose times are summed.
WORK = {
    "a search on LIME and SHAP, Bank": [["search", "Bank"]],
    "a default fit, summed over the suite": [["suite_fit", table] for table in SUITE],
    "predict_proba, one row of adult": [["predict", 1, 500]],
    "reason_codes, one row of adult": [["reasons"]],
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("other", type=Path, help="a checkout of the commit to compare with")
    parser.add_argument("--only", default="", help="run the rows whose title has this text")
    args = parser.parse_args()
    print("| work | seconds there | seconds here | times as long |\n|---|---|---|---|")
    with Worker(args.data, True, args.other) as there, Worker(args.data, True) as here:
        for title, jobs in WORK.items():
            if args.only not in title:
                continue
            totals = np.zeros(2)
            for job in jobs:  # at the same time, so that a slow spell of the machine hits both
                there.start(*job)
                here.start(*job)
                totals += [there.result()["cpu"], here.result()["cpu"]]
            theirs, ours = totals
            print(f"| {title} | {theirs:.3g} | {ours:.3g} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
