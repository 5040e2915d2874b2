"""Tables, a resumable job runner and Markdown tables, for all the benchmarks."""

import argparse
import json
import pickle
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

FITS = Path(".benchmark-cache/fits")
PAPER_TABLES = {
    "Bank": "bankmarketing",
    "California": "californiahousing",
    "Electricity": "electricity",
}


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of CSV files, searched recursively")
    return parser


def make_job_parser(description: str | None, needs_data: bool = True) -> argparse.ArgumentParser:
    if needs_data:
        parser = make_parser(description)
    else:
        parser = argparse.ArgumentParser(description=description)
        parser.set_defaults(data=None)
    parser.add_argument(
        "--cache", type=Path, default=Path(".benchmark-cache"), help="finished jobs"
    )
    parser.add_argument("--figures", type=Path, default=Path(".benchmark-cache"))
    parser.add_argument("--jobs", type=int, default=2, help="processes, of one thread each")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def find(folder: Path, name: str) -> Path | None:
    return next(folder.rglob(f"{name}.csv"), None)


def load(folder: Path, table: str) -> list[Any]:
    """X_train, X_test, y_train, y_test of one of the paper's tables."""

    def read(name: str) -> pd.DataFrame:
        if (path := find(folder, name)) is None:
            raise SystemExit(f"There is no {name}.csv under {folder}.")
        return pd.read_csv(path)

    parts = [read(f"{PAPER_TABLES[table]}-{part}") for part in ("train", "test")]
    features = [part.iloc[:, :-1].to_numpy(dtype=float) for part in parts]
    return [*features, *(part.iloc[:, -1].to_numpy() for part in parts)]


def run_jobs(
    measure: Callable[..., dict[str, Any]], jobs: Iterable[dict[str, Any]], args: argparse.Namespace
) -> pd.DataFrame:
    """One row per job. A finished job is read from the cache, so a run can be resumed."""
    for folder in (args.cache, args.figures):
        folder.mkdir(parents=True, exist_ok=True)
    rows = Parallel(args.jobs)(delayed(_run)(measure, job, args.data, args.cache) for job in jobs)
    return pd.DataFrame(rows)


def _run(
    measure: Callable[..., dict[str, Any]], job: dict[str, Any], data: Path, cache: Path
) -> dict[str, Any]:
    name = re.sub(r"[^\w.]+", "-", " ".join(map(str, [measure.__name__, *job.values()])))
    path = cache / f"{name}.json"
    if not path.exists():
        torch.set_num_threads(1)
        unfinished = path.with_suffix(".part")
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "In X")  # test rows have rare and missing values
            unfinished.write_text(json.dumps({**job, **measure(data, **job)}))
        unfinished.rename(path)
    return json.loads(path.read_text())


def fitted_once(name: str, model: Any, X: Any, y: Any) -> Any:
    """A rival's fit does not depend on this library, so it outlives the cache of results."""
    path = FITS / f"{name}.pkl"
    if not path.exists():
        FITS.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(model.fit(X, y)))
    return pickle.loads(path.read_bytes())


def print_table(
    title: str, results: pd.DataFrame, by: Sequence[str], columns: Sequence[str]
) -> None:
    """Means over seeds, each with its standard error in units of the last digit."""
    print(f"\n### {title}\n\n| {' | '.join([*by, *columns])} |")
    print("|---" * (len(by) + len(columns)) + "|")
    for keys, group in results.groupby(list(by), sort=False, dropna=False):
        labels = [
            "" if pd.isna(key) else f"{key:g}" if isinstance(key, float) else key for key in keys
        ]
        cells = [_cell(group[column].dropna().to_numpy()) for column in columns]
        print(f"| {' | '.join([*labels, *cells])} |")


def print_frame(title: str, frame: pd.DataFrame) -> None:
    print(f"\n### {title}\n\n{frame.round(3).to_string(na_rep='')}", flush=True)


def _cell(values: np.ndarray) -> str:
    if not len(values):
        return ""
    error = f" ({1000 * values.std(ddof=1) / len(values) ** 0.5:.0f})" if len(values) > 1 else ""
    return f"{values.mean():.3f}{error}"
