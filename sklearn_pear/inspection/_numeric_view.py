"""A model as a function of a float array, for the shap, lime and captum packages."""

from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from sklearn_pear._explaining._codec import Codec
from sklearn_pear._explaining._probing import merge_alike_levels, snap_codes
from sklearn_pear._explaining._reading import check_can_predict
from sklearn_pear._explaining._subject import feature_names
from sklearn_pear._tables._inputs import synthetic_rows
from sklearn_pear._tables._statistics import moments
from sklearn_pear._typing import Label, Model, TableLike
from sklearn_pear._wrappers._unwrap import unwrap
from sklearn_pear.inspection._view_module import ViewModule


def numeric_view(estimator: Model, X: TableLike) -> "NumericView":
    """Give a model as a function of one float per column, which shap and lime can call.

    Every prediction still comes from the estimator's own methods, on a table like X.

    Parameters
    ----------
    estimator : fitted estimator
        Any scikit-learn model, such as a Pear estimator, a Pipeline or a search.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        Rows to compare with, such as the training rows. A Pear model says what each column is. For
        any other model, the dtypes of X do.

    Returns
    -------
    NumericView
        The encoded rows, the functions, and what lime needs to know of the columns.

    See Also
    --------
    sklearn_pear.explain : Runs the same packages as "shap_package" and "lime_package".

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_pear import PearRegressor
    >>> from sklearn_pear.inspection import numeric_view
    >>> X = pd.DataFrame({"city": 5 * ["Oslo", "Lima"], "age": 5 * [30, 40]})
    >>> view = numeric_view(PearRegressor(0, max_epochs=1).fit(X, 5 * [1, 2]), X)
    >>> view.data[:2].tolist(), view.categorical_names
    ([[0.0, 30.0], [1.0, 40.0]], {0: ['Oslo', 'Lima']})
    """
    return NumericView(estimator, X)


class NumericView:
    """The result of :func:`numeric_view`.

    A number stays itself, a date is the days since 1970, and a category is a code. The codes of an
    ordered category follow its order. Categories that a Pear model cannot tell apart, such as the
    rare ones, share one code. A missing category has a code too. A missing number is a placeholder,
    because lime fails on NaN: a value just above the column's median that no real row has.

    Parameters
    ----------
    estimator, X : see :func:`numeric_view`

    Attributes
    ----------
    data : ndarray of shape (rows, columns)
        X, encoded. It has no NaN.
    feature_names : list of str
        The columns' names.
    categorical_features : list of int
        The positions of the categorical columns.
    categorical_names : dict
        By position, the text of each code.
    gap_values : ndarray of shape (columns,)
        The value that stands for a missing number in each column.
    """

    def __init__(self, estimator: Model, X: TableLike) -> None:
        check_can_predict(estimator)
        self._estimator = estimator
        chain = unwrap(estimator)
        self._codec = codec = Codec.of(chain, X, all_levels=True)
        predict = partial(self._outputs, codec)
        if predict(codec.matrix[:1]).dtype.kind == "f":
            snap_codes(codec, predict)
        merge_alike_levels(codec, chain, predict)
        matrix = codec.background
        self.gap_values = np.array([_missing_placeholder(column) for column in matrix.T])
        self.data = np.where(np.isnan(matrix), self.gap_values, matrix)
        self.feature_names = feature_names(codec.table)
        self.categorical_features = list(codec.values)
        self.categorical_names = _names_of_codes(codec)

    def encode(self, table: TableLike) -> np.ndarray:
        """Encode more rows as `data` is.

        Parameters
        ----------
        table : table like X
            Any rows that the estimator can predict. A new category gets the next code, which is
            added to `categorical_names`, unless a Pear model reads it as one of its rare ones.

        Returns
        -------
        ndarray of shape (rows, columns)
            Without NaN.
        """
        columns = self._codec.columns_of(table)
        codec = self._codec.with_levels_of(columns)
        if codec is not self._codec:
            with synthetic_rows():
                self._outputs(codec, codec.encode(columns))  # the estimator may refuse a new level
            self._adopt(codec)
        matrix = codec.encode(columns)
        return np.where(np.isnan(matrix), self.gap_values, matrix)

    def decode(self, array: ArrayLike) -> TableLike:
        """Turn encoded rows back into the user's values.

        Parameters
        ----------
        array : array-like of shape (rows, columns)
            Rows like those of `data`.

        Returns
        -------
        table like X
            With NaN for missing values again. Categories that share a code come back as one.
        """
        array = np.atleast_2d(np.asarray(array, dtype=np.float64))
        if array.shape[1:] != self.data.shape[1:]:
            raise ValueError(
                f"The rows must have {self.data.shape[1]} columns; got shape {array.shape}."
            )
        return self._codec.decode(np.where(array == self.gap_values, np.nan, array))

    def predict(self, array: ArrayLike) -> np.ndarray:
        """Give the estimator's `predict` of the decoded rows.

        Parameters
        ----------
        array : see :meth:`decode`
        """
        return self._estimator.predict(self.decode(array))

    @available_if(lambda view: hasattr(view._estimator, "predict_proba"))
    def predict_proba(self, array: ArrayLike) -> np.ndarray:
        """Give the estimator's `predict_proba` of the decoded rows.

        Parameters
        ----------
        array : see :meth:`decode`
        """
        return self._outputs_of(self.decode(array))

    @cached_property
    def module(self) -> ViewModule | None:
        """A torch module from rows like `data` to probabilities or predictions.

        It is None unless gradients reach a Pear network through all of the estimator's steps.
        """
        return ViewModule.of(self._estimator, self._codec, self.gap_values)

    def _outputs(self, codec: Codec, points: np.ndarray) -> np.ndarray:
        return np.asarray(self._outputs_of(codec.decode(points)))

    def _outputs_of(self, table: TableLike) -> np.ndarray:
        """Probabilities where there are any, and else predictions."""
        return getattr(self._estimator, "predict_proba", self._estimator.predict)(table)

    def _adopt(self, codec: Codec) -> None:
        """In place, since lime or captum may hold the names or the module already."""
        merge_alike_levels(codec, unwrap(self._estimator), partial(self._outputs, codec))
        self._codec = codec
        for j, names in _names_of_codes(codec).items():
            self.categorical_names[j][:] = names
        if module := vars(self).get("module"):
            vars(module).update(vars(ViewModule.of(self._estimator, codec, self.gap_values)))


def _names_of_codes(codec: Codec) -> dict[int, list[str]]:
    """A code that stands for several levels says so."""
    by_column = {}
    for j, values in codec.values.items():
        reader = codec.readers.get(j)
        names = [_name_of(value, reader is not None) for value in values]
        for code, count in enumerate(np.bincount(codec.merged.get(j, [0]))):
            if reader and reader.rare_value is not None and names[code] == str(reader.rare_value):
                names[code] = "(rare)"
            elif count > 1:
                names[code] += f" or {count - 1} like it"
        by_column[j] = names
    return by_column


def _name_of(value: Label, is_blank_missing: bool) -> str:
    if pd.isna(value) or (is_blank_missing and not str(value).strip()):
        return "(missing)"
    return str(value)


def _missing_placeholder(column: np.ndarray) -> float:
    """Near the median, so that it disturbs lime's bins least, and exact in float32 too."""
    seen = np.unique(column[~np.isnan(column)])
    if not len(seen):
        return float(np.float32(np.pi / 1000))
    middle = np.quantile(column[~np.isnan(column)], 0.5, method="lower")
    # shap takes values within 1e-5 of each other for equal, and would never swap the two.
    step = max(np.pi / 1000 * moments(seen, None)[1], np.pi / 1e5 * abs(middle), np.pi / 1e7)
    for value in (middle + step * np.arange(1, 200)).astype(np.float32):
        if not np.isclose(seen, value, rtol=2e-5, atol=2e-8).any():
            return float(value)
    return float(np.float32(seen[-1] + step))
