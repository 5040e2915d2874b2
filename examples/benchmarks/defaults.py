"""Takes each part of the default recipe out in turn. Run it again to resume.

It scores validation rows, split from the training rows, and replaces private names to do so.
"""

import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import make_job_parser, print_frame, run_jobs
from everyday import split
from measures import contribution_agreement, effect_sizes, kept, loss, slope_agreement
from sklearn.model_selection import train_test_split
from trials import PLAIN, make_model

from sklearn_pear import explain
from sklearn_pear._training._resolve import resolve_recipe

TABLES = ["credit_data", "loanapp", "attrition", "hpc_data", "concrete", "SaratogaHouses"]
AS_IT_IS = "as it is"
OTHER_SEED = "another seed"
# By name: how a model differs from the defaults.
SPECIAL = {
    "no teacher": {"teacher": None},
    "lambda 0.9": {"consensus_lambda": 0.9},
    "five epochs": {"max_epochs": 5},
}
EXPLAINED_ROWS = 60


def with_recipe(part: str, **changes: Any) -> dict[str, Any]:
    def resolve(*arguments: Any) -> Any:
        recipe = resolve_recipe(*arguments)
        return replace(recipe, **{part: replace(getattr(recipe, part), **changes)})

    return {"_training._train.resolve_recipe": resolve}


# By model, and then by variant: the private names that it replaces.
VARIANTS: dict[str, dict[str, dict[str, Any]]] = {
    "defaults": {
        OTHER_SEED: {},
        "no curves": with_recipe("network", curves=False, extra_curves=False),
        "no extra curves": with_recipe("network", extra_curves=False),
        "extra curves start at full height": {"_tuning.EXTRA_HEIGHT": 1.0},
        "curves start without ranks": {"_tuning.RANK_SHARE": 0.0},
        "four segments": {"_tuning.N_SEGMENTS": (4, 4)},
        "no linear start": with_recipe("network", linear_start=False),
        "two layers": {"_tuning.N_LAYERS": 2},
        "always 128 units": {"_tuning.WIDTH": (128, 128)},
        "half the steps": {"_tuning.STEPS_PER_CUBE_ROOT": 27},
        "a rate of 0.004": {"_tuning.TAUGHT_RATE": (4e-3, 4e-3)},
        "no warm-up": {"_tuning.WARM_UP_SHARE": 1e-9},
        "Adam's usual beta2": {"_tuning.BETA2": 0.999},
        "no weight decay": {"_tuning.TAUGHT_DECAY": 0.0},
        "no decay of curves": {"_tuning.CURVE_DECAY": 0.0},
        "the term from the start": {"_tuning.PLAIN_SHARE": 0.0},
        "no rise of lambda": {"_tuning.TAUGHT_RAMP": 0.0},
        "the term on every step": with_recipe("term", alternates=False),
        "no root of the rank term": {"_tuning.RANK_KNEE": None},
        "no floor under the ranks": {"_tuning.RANK_FLOOR": 0.0},
        "no scale by rows": {"_tuning.SCALE": (1.0, 1.0)},
        "no scale for a strong signal": {"_tuning.UNEXPLAINED_POWER": 0.0},
        "no scale for a weak signal": {"_tuning.EXPLAINED_POWER": 0.0},
        "sizes not held": {"nn._loss.hold_sizes": lambda pair, _: pair},
    },
    "LIME-SHAP": {
        "no anchor": {"_tuning.ANCHOR": 0.0},
    },
    "LIME-SHAP, top": {
        "no anchor": {"_tuning.TOP_ANCHOR": 0.0},
    },
    "lambda 0.9": {
        "no rise of lambda": {"_tuning.TAUGHT_RAMP": 0.0},
        "no floor under the ranks": {"_tuning.RANK_FLOOR": 0.0},
    },
    "five epochs": {
        "no linear start": with_recipe("network", linear_start=False),
        "no warm-up": {"_tuning.WARM_UP_SHARE": 1e-9},
    },
    "no teacher": {
        "no linear start": with_recipe("network", linear_start=False),
        "no warm-up": {"_tuning.WARM_UP_SHARE": 1e-9},
        "no averaged weights": {"_tuning.AVERAGED_EPOCHS": 0.0},
        "no weight decay": {"_tuning.DECAY_ROWS": 0},
    },
}


def without(_: Any, table: str, model: str, variant: str, seed: int) -> dict[str, Any]:
    X, _, y, _ = split(table, seed)
    X, X_val, y, y_val = train_test_split(X, y, test_size=0.2, random_state=seed)
    if model in SPECIAL:
        estimator = make_model(table, "defaults", seed).set_params(**SPECIAL[model])
    else:
        estimator = make_model(table, model, seed)
    if variant == OTHER_SEED:
        estimator.set_params(random_state=seed + 100)
    with ExitStack() as stack:
        for name, value in VARIANTS.get(model, {}).get(variant, {}).items():
            stack.enter_context(patch(f"sklearn_pear.{name}", value))
        start = time.process_time()
        estimator.fit(X, y)
        seconds = time.process_time() - start
    rows = X_val[:EXPLAINED_ROWS]
    shap = explain(estimator, rows, "shap").values
    if model.startswith("LIME-SHAP"):
        found = contribution_agreement(estimator, rows, shap)
    else:
        found = slope_agreement(estimator, X_val)
    return {
        **{name.split(" ", 1)[1]: value for name, value in found.items()},
        "loss": loss(estimator, X_val, y_val),
        "seconds": seconds,
        "sizes": effect_sizes(shap),
    }


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """The loss and the time are over those of the defaults as they are."""
    cases = pd.MultiIndex.from_frame(found[["table", "seed"]])
    unchanged = found[found["variant"] == AS_IT_IS].set_index(["model", "table", "seed"])
    unchanged = unchanged.sort_index()
    plain_sizes = unchanged.loc[PLAIN, "sizes"].reindex(cases)
    default = unchanged.loc["defaults"].reindex(cases)
    found = found.assign(
        kept=list(map(kept, found["sizes"], plain_sizes)),
        loss=found["loss"] / default["loss"].to_numpy(),
        time=found["seconds"] / default["seconds"].to_numpy(),
    )
    by_table = found.groupby(["model", "variant", "table"], sort=False).mean(numeric_only=True)
    by_variant = by_table.groupby(["model", "variant"], sort=False)
    result = by_variant[["loss", "pairs", "first", "kept"]].mean()
    result["worst loss"] = by_variant["loss"].max()
    result["worst kept"] = by_variant["kept"].min()
    result["time"] = by_variant["time"].agg(np.median)
    return result


def main() -> None:
    parser = make_job_parser(__doc__, needs_data=False)
    parser.set_defaults(seeds=1)
    args = parser.parse_args()
    variants = [(PLAIN, AS_IT_IS)]
    for model, by_name in VARIANTS.items():
        variants += [(model, variant) for variant in [AS_IT_IS, *by_name]]
    jobs = [
        {"table": table, "model": model, "variant": variant, "seed": seed}
        for (model, variant), table, seed in product(variants, TABLES, range(args.seeds))
    ]
    print_frame("Each part taken out", summary(run_jobs(without, jobs, args)))


if __name__ == "__main__":
    main()
