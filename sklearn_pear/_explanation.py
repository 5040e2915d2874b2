"""The result of `explain`."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sklearn_pear._tables._containers import column_of
from sklearn_pear._tables._inference import holds_numbers, read_numbers
from sklearn_pear._tables._text import literal
from sklearn_pear._tables._times import time_kind, to_days
from sklearn_pear._typing import Label

if TYPE_CHECKING:
    import shap

PRINTED_ROWS = 3
PRINTED_COLUMNS = 4  # as many reasons as a letter gives
LONGEST_TEXT = 40
OUTPUT_WORDS = {"log_odds": "log-odds", "log": "logarithm of the prediction"}


@dataclass(frozen=True, eq=False)
class Explanation:
    """One attribution per row and per column of the user's table.

    It prints its first rows, each with its prediction and its largest attributions.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        The attributions. For ``target="all"``, a last axis holds the classes or outputs.
    feature_names : list
        The columns' labels, or ``x0, x1, ...`` for an array.
    kind : {"slope", "contribution"}
        A slope is the change of the output per training standard deviation. A contribution is a
        share of the output's distance from its base value.
    data : DataFrame or ndarray
        The rows that were explained.
    target : ndarray of shape (rows,)
        The class label, or the index of the regression output, explained in each row. For
        ``target="all"``, the labels along the last axis instead.
    output : {"probability", "log_odds", "logit", "prediction", "log"}
        What was explained. "prediction" is a regressor's, in the units of y. "log" is its
        logarithm, so that the exponentials of the contributions are factors.
    base_values : ndarray of shape (rows,) or None
        Where contributions start. For SHAP it is the mean output on the background, and for
        IntGrad the output at the training mean. Other methods do not add up to the output by
        themselves, so it is the output minus the row's contributions. None for slopes. For
        ``target="all"`` it has the same last axis as `values`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_pear import explain
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> explain(Ridge().fit(X, y), X[:2], background=X[:50]).to_frame().shape
    (2, 10)
    """

    values: np.ndarray
    feature_names: list[Label]
    kind: str
    data: pd.DataFrame | np.ndarray
    target: np.ndarray
    output: str
    base_values: np.ndarray | None

    @cached_property
    def _ordinals(self) -> dict[int, np.ndarray]:
        """Filled by `explain`: the cells of some columns as numbers, in the model's own order."""
        return {}

    def to_frame(self) -> pd.DataFrame:
        """Give the attributions as a frame.

        Returns
        -------
        DataFrame
            With the index and the column labels of the explained rows. For ``target="all"``, the
            class or output is a first level above those, so ``frame[label]`` is that of one.
            Where the rows are explained for different classes, the columns' name says so, and
            ``frame.groupby(explanation.target)`` parts them.
        """
        index = None
        columns: list[Label] | pd.Index = self.feature_names
        if isinstance(self.data, pd.DataFrame):
            index = self.data.index
            if list(self.data.columns) == columns:
                columns = self.data.columns
        if self.values.ndim == 2:
            frame = pd.DataFrame(self.values, index, columns, copy=True)
            if len(set(self.target)) > 1 and frame.columns.names == [None]:
                frame.columns = frame.columns.rename("each row's class is in .target")
            return frame
        frames = [pd.DataFrame(each, index, columns) for each in np.moveaxis(self.values, 2, 0)]
        return pd.concat(frames, axis=1, keys=self.target.tolist(), names=["target"])

    def to_shap(self) -> "shap.Explanation":
        """Give the contributions to shap's own plots, such as waterfall and beeswarm.

        Returns
        -------
        shap.Explanation
            Text is in its ``display_data``, and has codes in its ``data``, since some plots take
            only numbers. The codes of dates, durations and ordered categories keep their order.
            Dollar signs are escaped where matplotlib would read them as mathematics.

            For ``target="all"``, its ``output_names`` label the last axis with text, so
            ``[:, :, "high"]`` picks one class. Where the rows are explained for different classes,
            its ``instance_names`` give each row's class, and a warning says so.
        """
        if self.kind != "contribution":
            raise ValueError(
                "shap's plots add values up, so they need contributions; got slopes. Explain with "
                "'shap', 'lime', 'grad_x_input' or 'intgrad_x_input'."
            )
        import shap

        frame = pd.DataFrame(self.data)
        names = []
        numbers = np.empty(frame.shape)
        shown = np.empty(frame.shape, dtype=object)
        for j, name in enumerate(self.feature_names):
            column = column_of(frame, j)
            if column.dtype.kind in "biuf":
                shown[:, j] = numbers[:, j] = column.to_numpy(dtype=np.float64, na_value=np.nan)
                names.append(literal(name))
            else:
                # The waterfall joins a value and its name, so their dollar signs can pair up.
                texts = [str(value) for value in column]
                joined = any("$" in text for text in texts)
                shown[:, j] = [literal(text, always=True) for text in texts]
                numbers[:, j] = self._ordinals[j] if j in self._ordinals else _to_numbers(column)
                names.append(literal(name, always=joined))
        is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return shap.Explanation(
            self.values.copy(),
            base_values=self.base_values,
            data=numbers,
            display_data=None if is_numeric else shown,
            feature_names=names,
            **self._target_names(),
        )

    def _target_names(self) -> dict[str, str | list[str]]:
        targets = [str(label) for label in self.target]
        if self.values.ndim == 3:
            return {"output_names": targets}
        distinct = sorted(set(targets))
        if len(distinct) == 1:
            return {}
        warnings.warn(
            f"These rows are explained for different targets, {distinct}, which instance_names "
            "gives by row. A plot of several rows would mix them; for that, explain with one "
            "target, or with target='all'.",
            stacklevel=3,
        )
        # shap can slice output_names only along a last axis.
        return {"output_names": " or ".join(distinct), "instance_names": targets}

    def __repr__(self) -> str:
        n_rows = len(self.values)
        shape = " x ".join(map(str, self.values.shape))
        lines = [f"Explanation: {self.kind}s to the {self._output_words}, {shape}"]
        places = np.ndindex(n_rows, *self.values.shape[2:])
        for place in islice(places, PRINTED_ROWS):
            lines += self._describe(*place)
        if self.values.size > PRINTED_ROWS * self.values.shape[1]:
            lines.append("The rest is in to_frame().")
        return "\n".join(lines)

    @property
    def _output_words(self) -> str:
        return OUTPUT_WORDS.get(self.output, self.output)

    def _describe(self, row: int, *output: int) -> list[str]:
        """One row's lines. For ``target="all"``, `output` is the place along the last axis."""
        values = self.values[row].T[output]
        if isinstance(self.data, pd.DataFrame):
            name, cells = self.data.index[row], self.data.iloc[[row]].to_numpy(dtype=object)[0]
        else:
            name, cells = row, self.data[row]
        what = f"the {self._output_words}"
        target = self.target[output[0] if output else row]
        if self.output not in ("prediction", "log"):
            what += f" of class {_as_text(target)}"
        elif self.target.any():
            what += f" of output {target}"
        if self.base_values is None:
            what = f"how {what} changes per standard deviation"
        else:
            base = self.base_values[row, *output]
            what += f" is {_as_figure(base + values.sum())}, from a base of {_as_figure(base)}"

        order = np.argsort(-np.abs(values), kind="stable")
        largest, rest = order[:PRINTED_COLUMNS], order[PRINTED_COLUMNS:]
        entries = [
            (values[j], f"{_as_text(self.feature_names[j])} = {_as_text(cells[j])}")
            for j in largest
        ]
        if len(rest) and self.base_values is not None:
            entries.append((values[rest].sum(), f"all other columns ({len(rest)})"))
        lines = [f"{_as_figure(value, '+'):>12}  {text}" for value, text in entries]
        return [f"Row {_as_text(name)}: {what}", *lines]


def _as_figure(value: float, sign: str = "") -> str:
    """Four digits, but a large amount in full."""
    return f"{value:{sign}z,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:{sign}z.4g}"


def _as_text(cell: Label) -> str:
    """On one short line, and without the control characters that a terminal would obey."""
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "(missing)"
    if isinstance(cell, float | np.floating):
        return f"{cell:.7g}"
    text = str(cell).removesuffix(" 00:00:00")
    text = text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def category_ranks(column: pd.Series) -> np.ndarray | None:
    """Each cell's place in an ordered category, and NaN if missing. None for another dtype."""
    if column.dtype.name != "category" or not column.cat.ordered:
        return None
    return np.where(column.isna(), np.nan, column.cat.codes)


def _to_numbers(column: pd.Series) -> np.ndarray:
    """Numbers in the order of the values, or else in alphabetical order. Missing is NaN."""
    if (ranks := category_ranks(column)) is not None:
        return ranks
    if column.dtype.name == "category":
        column = column.astype(object)
    if holds_numbers(column):
        return read_numbers(column.name, column)
    if kind := time_kind(column):
        return to_days(column.name, column, kind)
    codes = np.unique([str(value) for value in column], return_inverse=True)[1]
    return np.where(column.isna(), np.nan, codes)
