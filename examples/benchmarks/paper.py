"""Reruns the PEAR paper on its three data sets. Run it again to resume."""

import warnings
from itertools import combinations, product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import PAPER_TABLES, load, make_job_parser, print_table, run_jobs

from sklearn_pear import metrics
from sklearn_pear.inspection import (
    AgreementMatrixDisplay,
    agreement_matrix,
    junk_feature_rate,
    linearity_error,
)
from sklearn_pear.model_selection import TradeoffDisplay
from sklearn_pear.paper import make_classifier, make_explainers

PAIRWISE = "pairwise_rank_agreement"
METRICS = [name for name in metrics.__all__ if name != "first_reason_agreement"]  # the paper's six
DECAY, MU = 2e-4, 0.5


def paper_fit(
    data: Path, table: str, model: str, consensus_lambda: float, mu: float, decay: float, seed: int
) -> dict[str, Any]:
    X, X_test, y, y_test = load(data, table)
    options = {"hidden_layer_sizes": (), "lr": 0.1, "max_epochs": 10} if model == "linear" else {}
    fitted = make_classifier(
        consensus_lambda, consensus_mu=mu, weight_decay=decay, random_state=seed, **options
    ).fit(X, y)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A sign metric")  # the paper compares all pairs
        found = agreement_matrix(
            fitted,
            X_test[:500],
            explainers=make_explainers(),
            metric=METRICS,
            k=5,
            target=y_test[:500],
            output="logit",
        )
    matrices = {name: matrix.to_numpy().tolist() for name, matrix in found.items()}
    pairs = as_matrix([matrices[PAIRWISE]])
    return {
        **matrices,
        "accuracy": fitted.score(X_test, y_test),
        "Grad-IntGrad": pairs.loc["grad", "intgrad"],
        "LIME-SHAP": pairs.loc["lime", "shap"],
        "15 pairs": mean_of_pairs(pairs),
        "linearity error": linearity_error(fitted, X_test),
        "relative": linearity_error(fitted, X_test, relative=True),
    }


def paper_junk(data: Path, table: str, consensus_lambda: float, seed: int) -> dict[str, Any]:
    X, _, y, _ = load(data, table)
    model = make_classifier(consensus_lambda, random_state=seed)
    explainers = make_explainers()
    rates = junk_feature_rate(
        model, X, y, explainers, k=5, max_samples=500, output="logit", random_state=seed
    )
    return {**rates.rate, "chance": rates.chance}


def as_matrix(per_seed: Any) -> pd.DataFrame:
    names = list(make_explainers())
    return pd.DataFrame(np.mean(list(per_seed), axis=0), names, names)


def mean_of_pairs(matrix: pd.DataFrame) -> float:
    return float(np.mean([matrix.loc[pair] for pair in combinations(matrix, 2)]))


def draw_matrices(results: pd.DataFrame, metric: str, ax: Any = None) -> Any:
    before, after = (as_matrix(results[results.consensus_lambda == v][metric]) for v in (0, 0.5))
    after.attrs["metric"] = metric
    options = {"trained": ["grad", "intgrad"], "titles": ["λ = 0", "λ = 0.5"]}
    return AgreementMatrixDisplay(after, before=before, **options).plot(ax).figure_


def main() -> None:
    parser = make_job_parser(__doc__)
    parser.add_argument("--other-seeds", type=int, default=1, help="for all but Figure 4")
    args = parser.parse_args()
    settings = [("pear", value, MU, DECAY, args.seeds) for value in (0.5, 0.0)]
    settings += [("pear", value, MU, DECAY, args.other_seeds) for value in (0.75, 0.25)]
    settings += [("pear", 0.5, mu, DECAY, args.other_seeds) for mu in (0.0, 1.0)]
    settings += [("pear", 0.0, MU, decay, args.other_seeds) for decay in (0.02, 0.2, 2.0)]
    settings += [("linear", 0.0, MU, DECAY, args.other_seeds)]
    names = ("table", "model", "consensus_lambda", "mu", "decay", "seed")
    jobs = [
        dict(zip(names, (table, *setting, seed), strict=True))
        for *setting, n_seeds in settings
        for table, seed in product(PAPER_TABLES, range(n_seeds))
    ]
    results = run_jobs(paper_fit, jobs, args).sort_values(list(names))
    junk_jobs = [
        {"table": table, "consensus_lambda": value, "seed": seed}
        for table, value, seed in product(PAPER_TABLES, (0.0, 0.5), range(args.other_seeds))
    ]
    junk = run_jobs(paper_junk, junk_jobs, args)

    scores = ["accuracy", "Grad-IntGrad", "LIME-SHAP", "15 pairs"]
    curves = results[(results.mu == MU) & (results.decay == DECAY)]
    networks = results[results.model == "pear"]
    print_table("Trade-off", curves, names[:3], scores)
    print_table("Mu", networks[networks.consensus_lambda == 0.5], ["table", "mu"], scores)
    linearity = networks[(networks.mu == MU) & networks.consensus_lambda.isin([0, 0.5])]
    columns = ["accuracy", "linearity error", "relative", "15 pairs"]
    print_table("Linearity", linearity, ["table", "consensus_lambda", "decay"], columns)
    print_table("Junk", junk, ["table", "consensus_lambda"], [*make_explainers(), "chance"])
    figure_4 = curves[(curves.model == "pear") & curves.consensus_lambda.isin([0, 0.5])]
    means = {m: [mean_of_pairs(as_matrix([each])) for each in figure_4[m]] for m in METRICS}
    print_table(
        "Mean of the 15 pairs", figure_4.assign(**means), ["table", "consensus_lambda"], list(means)
    )

    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    for ax, (table, rows) in zip(axes, curves.groupby("table"), strict=True):
        rows = rows.assign(task=rows.accuracy, agreement=rows["LIME-SHAP"])
        rows["consensus_lambda"] = rows.consensus_lambda.where(rows.model == "pear")
        TradeoffDisplay(rows, task_name="accuracy", agreement_name="LIME-SHAP agreement").plot(ax)
        ax.set_title(str(table))
    figure.savefig(args.figures / "paper_tradeoff.png", dpi=80)
    for table, rows in figure_4.groupby("table"):
        figure, axes = plt.subplots(3, 4, figsize=(20, 14), layout="constrained")
        for metric, pair in zip(METRICS, axes.reshape(6, 2), strict=True):
            draw_matrices(rows, metric, pair)
        figure.savefig(args.figures / f"paper_matrices_{str(table).lower()}.png", dpi=60)
    california = draw_matrices(figure_4[figure_4.table == "California"], PAIRWISE)
    california.savefig(args.figures / "paper_figure_4.png", dpi=80)


if __name__ == "__main__":
    main()
