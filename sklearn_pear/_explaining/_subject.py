"""A fitted estimator and some rows, in the form that the explainers take."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explanation import Explanation
from sklearn_pear._tables._containers import column_of, take_rows
from sklearn_pear._tables._inputs import ColumnReader
from sklearn_pear.explainers._base import Explainer, is_built_in, run_explainer
from sklearn_pear.explainers._function import BLOCK_ELEMENTS, ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._model import Link, Perceptron, StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Task

ROWS_PER_CHUNK = 512  # bounds memory, and is one step of the progress bar


class NoGradient(ValueError):
    """A gradient explainer met a model that can only be asked for predictions."""


@dataclass(frozen=True)
class ExplanationSubject:
    data: Any  # the user's rows
    labels: list[Any]  # of its columns, as the user gave them
    encode: Callable[[slice | np.ndarray], Tensor]  # some of those rows, as the model reads them
    model: StagedModel
    reference: Reference
    columns: np.ndarray  # the position in `data` of each of the reference's columns
    output: str
    task: Task  # in the units that are served
    points_per_call: int
    perceptron: Perceptron | None = None  # of the built-in network, on the CPU
    has_users_background: bool = False  # as opposed to the one that a model saved
    no_gradient: str | None = None  # the error for a gradient explainer
    is_imputed: bool = False  # whether the saved quartiles count imputed cells as values
    lacks_background: bool = False  # whether the saved background describes resampled rows
    readers: Mapping[int, ColumnReader] = field(default_factory=dict)  # by position in `data`

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    @cached_property
    def feature_names(self) -> list[str]:
        return feature_names(self.data)

    def take(self, positions: np.ndarray) -> "ExplanationSubject":
        """The same model, with some of the rows."""
        data = take_rows(self.data, positions)
        return replace(self, data=data, encode=lambda rows: self.encode(positions[rows]))

    def against(self, positions: np.ndarray) -> "ExplanationSubject":
        """The same model and rows, with some of the background's rows for SHAP."""
        chosen = self.reference.background_rows[positions]
        return replace(self, reference=self.reference.with_background(chosen))

    def check_width(self, explainers: Iterable[Explainer]) -> None:
        """So that one explainer's limit is not met only after the others have run."""
        for explainer in explainers:
            explainer._check_width(self.reference.n_columns)

    def means_all(self, target: Any) -> bool:
        """A class that is itself called "all" is only that class."""
        return isinstance(target, str) and target == "all" and "all" not in list(self.task.labels)

    def targets(self, target: Any) -> np.ndarray:
        """The index of the class or output to explain in each row."""
        options = self.task.labels.tolist()
        if target is None:
            if not self.task.is_classifier and len(options) > 1:
                raise ValueError(
                    f"target must pick one of the outputs {options}, or be 'all'; got None."
                )
            if len(options) > 2:
                return self._predicted()
            return np.full(self.n_rows, len(options) - 1)
        labels = np.asarray(target, dtype=object)
        if labels.shape not in ((), (self.n_rows,)):
            raise ValueError(
                f"target must be one label or one per row ({self.n_rows}); got {labels.shape}."
            )
        known = {label: index for index, label in enumerate(options)}
        for label in labels.flat:
            if label not in known:
                raise ValueError(f"target must be one of {options}; got {label!r}.")
        return np.broadcast_to([known[label] for label in labels.flat], self.n_rows).copy()

    def all_targets(self, target: Any) -> list[np.ndarray]:
        """Like `targets`, but each class or output for "all", and for a regressor also for None."""
        if self.means_all(target) or (not self.task.is_classifier and target is None):
            return [np.full(self.n_rows, index) for index in range(self.task.n_outputs)]
        return [self.targets(target)]

    def function(self, targets: np.ndarray) -> ExplainedFunction:
        """A regressor's `targets` must all be the same output."""
        target = self.reference.tensor(targets)
        function = self.task.function(
            self.model,
            target,
            self.output,
            points_per_call=self.points_per_call,
            perceptron=self.perceptron,
            may_sample_background=self.has_users_background,
        )
        if self.output != "log":
            return function
        # The logarithm of scale * exp(growth * score) is a straight line in the score.
        link = function.link
        return replace(function, link=Link(shift=float(np.log(link.scale)), scale=link.growth))

    def all_outputs(self, embedded: Tensor) -> Tensor:
        """Every class or output, (points, outputs), at points that the model has embedded."""
        pieces = embedded.split(self.points_per_call)
        scores = torch.cat([self.model.head(piece) for piece in pieces])
        functions = [self.function(np.array([index])) for index in range(self.task.n_outputs)]
        return torch.cat([function.select(scores[None]) for function in functions]).T

    def mean_on_background(self) -> np.ndarray:
        """The mean of each class's probability, or of each output."""
        with torch.no_grad(), cpu_by_default():
            pieces = self.reference.background.split(self.points_per_call)
            scores = torch.cat([self.model(piece) for piece in pieces])
        return self.task.serve(scores.cpu().double().numpy()).mean(axis=0)

    def batches(
        self, targets: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Tensor, ExplainedFunction]]:
        """Chunks of rows: their positions, their encoded values, and the function to explain."""
        size = min(ROWS_PER_CHUNK, max(1, BLOCK_ELEMENTS // len(self.reference.layout.column)))
        groups = np.zeros_like(targets) if self.task.is_classifier else targets
        for start in range(0, self.n_rows, size):
            rows = slice(start, start + size)
            X = self.encode(rows)
            for group in np.unique(groups[rows]):
                part = np.flatnonzero(groups[rows] == group)
                index = start + part
                yield index, X[self.reference.tensor(part)], self.function(targets[index])

    def explain(
        self, explainer: Explainer, targets: np.ndarray, seed: int, verbose: bool = False
    ) -> Explanation:
        if self.no_gradient and isinstance(explainer, GradientExplainer):
            raise NoGradient(self.no_gradient)
        if self.lacks_background and not isinstance(explainer, GradientExplainer):
            raise ValueError(
                "A sampler in the Pipeline chose the training rows, so the saved background is not "
                "your population. Pass background=, such as 100 rows from before the sampler."
            )
        if self.is_imputed and isinstance(explainer, Lime):
            warnings.warn(
                "The saved quartiles count the imputer's fills as values, so LIME's bins are not "
                "those of your data. Pass the training rows as background=.",
                UserWarning,
                stacklevel=3,
            )
        values = np.zeros((self.n_rows, len(self.feature_names)))
        base_values = np.zeros(self.n_rows) if explainer.kind == "contribution" else None
        with (
            tqdm(total=self.n_rows, unit="row", disable=not verbose) as bar,
            torch.no_grad(),
            cpu_by_default(),
        ):
            for index, X, function in self.batches(targets):
                # Each chunk starts from the same seed, so a row's batch does not matter.
                generator = torch.Generator().manual_seed(derive_seed(seed, 0))
                found = self._run(explainer, function, X, generator) * self._can_matter(X)
                values[np.ix_(index, self.columns)] = found.cpu().numpy()
                if base_values is not None:
                    base = explainer._base_values(function, X, self.reference, found)
                    base_values[index] = base.cpu().numpy()
                bar.update(len(index))
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).all(axis=1).argmin())
            raise ValueError(f"{explainer!r} gave NaN or infinity for row {row}.")
        labels = self.task.labels[targets]
        data = self.data.copy() if isinstance(self.data, pd.DataFrame) else _dense_copy(self.data)
        # Adding zero turns -0.0 into 0.0.
        explanation = Explanation(
            values + 0.0, list(self.labels), explainer.kind, data, labels, self.output, base_values
        )
        explanation._ordinals.update(self._ordinals)
        return explanation

    def explain_all(self, explainer: Explainer, seed: int, verbose: bool = False) -> Explanation:
        """Every class or output, along a last axis."""
        parts = [
            self.explain(explainer, np.full(self.n_rows, index), seed, verbose)
            for index in range(self.task.n_outputs)
        ]
        bases = [part.base_values for part in parts if part.base_values is not None]
        explanation = replace(
            parts[0],
            values=np.stack([part.values for part in parts], axis=-1),
            target=self.task.labels.copy(),
            base_values=np.column_stack(bases) if bases else None,
        )
        explanation._ordinals.update(self._ordinals)
        return explanation

    @cached_property
    def _ordinals(self) -> dict[int, np.ndarray]:
        """Numbers for the columns that hold none, but in which the model knows an order."""
        if not isinstance(self.data, pd.DataFrame):
            return {}
        holds_numbers = [dtype.kind in "biuf" for dtype in self.data.dtypes]
        found = {}
        for j, reader in self.readers.items():
            ordinals = None if holds_numbers[j] else reader.ordinals(column_of(self.data, j))
            if ordinals is not None:
                found[j] = ordinals
        return found

    def _run(
        self,
        explainer: Explainer,
        function: ExplainedFunction,
        X: Tensor,
        generator: torch.Generator,
    ) -> Tensor:
        if is_built_in(explainer):
            return run_explainer(explainer, function, X, self.reference, generator)
        # One row at a time would be slow, and a whole chunk might not fit in memory.
        state = generator.get_state()
        values = []
        for rows, part in function.blocks(BLOCK_ELEMENTS // 64):
            generator.set_state(state)
            values.append(run_explainer(explainer, part, X[rows], self.reference, generator))
        return torch.cat(values)

    def _can_matter(self, X: Tensor) -> Tensor:
        """False where a column is constant in the reference and the row has that value."""
        varies = np.isin(np.arange(self.reference.n_columns), self.reference.varying)
        departs = self.reference.sum_by_feature((self.reference.mean != X).to(X.dtype)) > 0
        return self.reference.tensor(varies) | departs

    def _predicted(self) -> np.ndarray:
        with torch.no_grad():
            batches = self.batches(np.zeros(self.n_rows, dtype=int))
            best = [self.model(X).argmax(dim=1) for _, X, _ in batches]
        return torch.cat(best).cpu().numpy()


def _dense_copy(data: Any) -> np.ndarray:
    return data.toarray() if hasattr(data, "toarray") else np.array(data)


def labels_of(X: Any, table: Any) -> list[Any]:
    """`table` is X as a table, which for an array of objects is a frame too."""
    return list(X.columns) if isinstance(X, pd.DataFrame) else feature_names(table)


def feature_names(table: Any) -> list[str]:
    """The columns' labels as text."""
    if isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex):
        return [str(label) for label in table.columns]
    return [f"x{j}" for j in range(table.shape[1])]
