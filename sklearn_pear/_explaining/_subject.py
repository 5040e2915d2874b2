"""A fitted estimator and some rows, in the form that the explainers take."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from sklearn_pear._checks import derive_seed
from sklearn_pear._devices import cpu_by_default
from sklearn_pear._explanation import Explanation
from sklearn_pear._outcome import Target
from sklearn_pear._tables._containers import as_table, column_of, dense, take_rows
from sklearn_pear._tables._inputs import ColumnReader
from sklearn_pear._typing import Label, Table, TableLike
from sklearn_pear.explainers._base import Explainer, is_built_in, run_explainer
from sklearn_pear.explainers._function import BLOCK_ELEMENTS, ExplainedFunction
from sklearn_pear.explainers._gradients import GradientExplainer
from sklearn_pear.explainers._lime import Lime
from sklearn_pear.explainers._model import Link, StagedModel
from sklearn_pear.explainers._reference import Reference
from sklearn_pear.nn._tasks import Task

ROWS_PER_CHUNK = 512  # bounds memory, and is one step of the progress bar


class NoGradient(ValueError):
    """A gradient explainer met a model that can only be asked for predictions."""


class NoBackground(ValueError):
    """A model saved no background that can be used, and none was given."""


@dataclass(frozen=True)
class ExplanationSubject:
    """What either route gives. Any number of explainers can then run on it."""

    X: TableLike  # the user's rows
    encode: Callable[[slice | np.ndarray], Tensor]  # some of those rows, as the model reads them
    task: Task  # in the units that are served
    output: str
    function_for: Callable[[Tensor, str], ExplainedFunction]  # from each row's target, and `output`
    reference: Reference
    columns: np.ndarray  # the position in X of each of the reference's columns
    readers: Mapping[int, ColumnReader]  # by position in X
    # Raised for a gradient explainer, raised for any other, or shown for LIME.
    objection: NoGradient | NoBackground | UserWarning | None

    @cached_property
    def data(self) -> Table:
        return as_table(self.X)

    @cached_property
    def labels(self) -> list[Label]:
        return labels_of(self.X, self.data)

    @property
    def model(self) -> StagedModel:
        return self._by_output[0].model

    @property
    def has_gradients(self) -> bool:
        return not isinstance(self.objection, NoGradient)

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    @cached_property
    def feature_names(self) -> list[str]:
        return feature_names(self.data)

    def take(self, positions: np.ndarray) -> "ExplanationSubject":
        """The same model, with some of the rows."""
        X = take_rows(self.X, positions)
        return replace(self, X=X, encode=lambda rows: self.encode(positions[rows]))

    def against(self, positions: np.ndarray) -> "ExplanationSubject":
        """The same model and rows, with some of the background's rows for SHAP."""
        chosen = self.reference.background_rows[positions]
        return replace(self, reference=self.reference.with_background(chosen))

    def check_width(self, explainers: Iterable[Explainer]) -> None:
        """So that one explainer's limit is not met only after the others have run."""
        for explainer in explainers:
            explainer._check_width(self.reference.n_columns)

    def means_all(self, target: Target) -> bool:
        """A class that is itself called "all" is only that class."""
        return isinstance(target, str) and target == "all" and "all" not in list(self.task.labels)

    def targets(self, target: Target) -> np.ndarray:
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

    def all_targets(self, target: Target) -> list[np.ndarray]:
        """Like `targets`, but each class or output for "all", and for a regressor also for None."""
        if self.means_all(target) or (not self.task.is_classifier and target is None):
            return [np.full(self.n_rows, index) for index in range(self.task.n_outputs)]
        return [self.targets(target)]

    def function(self, targets: np.ndarray) -> ExplainedFunction:
        """A regressor's `targets` must all be the same output."""
        function = self.function_for(self.reference.tensor(targets), self.output)
        if self.output != "log":
            return function
        # The logarithm of scale * exp(growth * score) is a straight line in the score.
        link = function.link
        return replace(function, link=Link(shift=float(np.log(link.scale)), scale=link.growth))

    def all_outputs(self, embedded: Tensor) -> Tensor:
        """Every class or output, (points, outputs), at points that the model has embedded."""
        pieces = embedded.split(self._by_output[0].points_per_call)
        scores = torch.cat([self.model.head(piece) for piece in pieces])
        return torch.cat([function.select(scores[None]) for function in self._by_output]).T

    def mean_on_background(self) -> np.ndarray:
        """The mean of each class's probability, or of each output."""
        with torch.no_grad(), cpu_by_default():
            pieces = self.reference.background.split(self._by_output[0].points_per_call)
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

    def check(self, explainer: Explainer) -> None:
        """Raise or warn, if the objection concerns this explainer."""
        needs_gradient = isinstance(explainer, GradientExplainer)
        if isinstance(self.objection, NoGradient) and needs_gradient:
            raise self.objection
        if isinstance(self.objection, NoBackground) and not needs_gradient:
            raise self.objection
        if isinstance(self.objection, UserWarning) and isinstance(explainer, Lime):
            warnings.warn(self.objection, stacklevel=4)

    def explain(
        self, explainer: Explainer, targets: np.ndarray, seed: int, verbose: bool = False
    ) -> Explanation:
        """Run the explainer on each chunk of rows, and put its values in the user's columns."""
        self.check(explainer)
        values = np.zeros((self.n_rows, len(self.feature_names)))
        base_values = np.zeros(self.n_rows) if explainer.kind == "contribution" else None
        with (
            tqdm(total=self.n_rows, unit="row", disable=not verbose) as bar,
            torch.no_grad(),
            cpu_by_default(),
        ):
            for index, X, function in self.batches(targets):
                found = self._run(explainer, function, X, seed) * self._can_matter(X)
                values[np.ix_(index, self.columns)] = found.cpu().numpy()
                if base_values is not None:
                    base = explainer._base_values(function, X, self.reference, found)
                    base_values[index] = base.cpu().numpy()
                bar.update(len(index))
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).all(axis=1).argmin())
            raise ValueError(f"{explainer!r} gave NaN or infinity for row {row}.")
        labels = self.task.labels[targets]
        data = dense(self.data).copy()
        # Adding zero turns -0.0 into 0.0.
        explanation = Explanation(
            values + 0.0, list(self.labels), explainer.kind, data, labels, self.output, base_values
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

    @cached_property
    def _by_output(self) -> list[ExplainedFunction]:
        return [self.function(np.array([index])) for index in range(self.task.n_outputs)]

    def _run(
        self, explainer: Explainer, function: ExplainedFunction, X: Tensor, seed: int
    ) -> Tensor:
        # Each call starts from the same seed, so a row's batch does not matter.
        generator = torch.Generator().manual_seed(derive_seed(seed, 0))
        if is_built_in(explainer):
            return run_explainer(explainer, function, X, self.reference, generator)
        # One row at a time would be slow, and a whole chunk might not fit in memory.
        values = []
        for rows, part in function.blocks(BLOCK_ELEMENTS // 64):
            generator.manual_seed(derive_seed(seed, 0))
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


def labels_of(X: TableLike, table: Table) -> list[Label]:
    """`table` is X as a table, which for an array of objects is a frame too."""
    return list(X.columns if isinstance(X, pd.DataFrame) else feature_names(table))


def feature_names(table: Table) -> list[str]:
    """The columns' labels as text."""
    if isinstance(table, pd.DataFrame) and not isinstance(table.columns, pd.RangeIndex):
        return [str(label) for label in table.columns]
    return [f"x{j}" for j in range(table.shape[1])]
