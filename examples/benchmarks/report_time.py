"""Times a report with every option on 5,000 rows, on one thread."""

import time

import numpy as np
from everyday import pear, read
from rivals import linear
from threadpoolctl import threadpool_limits

from sklearn_pear.report import make_report

TABLE = "lending_club"
N_SCORED = 5000


@threadpool_limits.wrap(1)
def main() -> None:
    X, y = read(TABLE)
    rng = np.random.default_rng(0)
    scored, trained = np.split(rng.permutation(len(X)), [N_SCORED])
    weights = rng.uniform(0.5, 2, len(X))
    groups = np.arange(len(X)) // 2
    train = X.iloc[trained], y.iloc[trained], weights[trained]
    model = pear(TABLE, 0.5, 0).fit(*train)
    in_use = linear("classes", 0).fit(*train[:2])

    start = time.perf_counter()
    report = make_report(
        model,
        X.iloc[scored],
        y.iloc[scored],
        sample_weight=weights[scored],
        groups=groups[scored],
        train=train,
        compare={"in use": in_use},
        threshold=0.1,
        target="bad",
        segments="verification_status",
        include_rows=True,
    )
    report.to_html()
    seconds = time.perf_counter() - start
    print(report)
    print(f"{seconds:.0f} s for {N_SCORED:,} rows of {X.shape[1]} columns, on one thread")


if __name__ == "__main__":
    main()
