"""A model as a function of a float array, for the shap, lime and captum packages."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from sklearn_pear._explaining._reading import check_can_predict, codec_for
from sklearn_pear._explaining._served_subject import snap_codes
from sklearn_pear._explaining._subject import feature_names
from sklearn_pear._tables._statistics import moments
from sklearn_pear.inspection._view_module import ViewModule


def numeric_view(estimator: Any, X: Any) -> "NumericView":
    """Give a model as a function of one float per column, which shap and lime can call.

    Every prediction still comes from the estimator's own methods, on a table like X.

    Parameters
    ----------
    estimator : fitted estimator
        Any scikit-learn model, such as a Pear estimator, a Pipeline or a search.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        Rows to compare with, such as the training rows. A Pear model says what each column is, and
        which categories it has. For any other model, X must show every category.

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
    >>> X = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "age": [30, 40, 50]})
    >>> view = numeric_view(PearRegressor(0, max_epochs=1).fit(X, [1, 2, 3]), X)
    >>> view.data[:2].tolist(), view.categorical_names
    ([[0.0, 30.0], [1.0, 40.0]], {0: ['Oslo', 'Lima']})
    """
    return NumericView(estimator, X)


class NumericView:
    """The result of :func:`numeric_view`.

    A number stays itself, a date is the days since 1970, and a category is a code. The codes of an
    ordered category follow its order. A missing category has a code too. A missing number is a
    stand-in value, because lime fails on NaN: one that lies just above the column's median and
    that no real row has.

    Parameters
    ----------
    estimator : fitted estimator
        As in :func:`numeric_view`.
    X : DataFrame, array-like or sparse matrix of shape (rows, columns)
        As in :func:`numeric_view`.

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

    def __init__(self, estimator: Any, X: Any) -> None:
        check_can_predict(estimator)
        self._estimator = estimator
        self._codec = codec_for(estimator, X, all_levels=True)
        table = self._codec.table
        predict = getattr(estimator, "predict_proba", estimator.predict)
        if np.asarray(predict(self._codec.decode(self._codec.matrix[:1]))).dtype.kind == "f":
            snap_codes(self._codec, lambda points: np.asarray(predict(self._codec.decode(points))))
        matrix = self._codec.matrix[: table.shape[0]]
        self.gap_values = np.array([_gap_value(column) for column in matrix.T])
        self.data = np.where(np.isnan(matrix), self.gap_values, matrix)
        self.feature_names = feature_names(table)
        self.categorical_features = list(self._codec.values)
        self.categorical_names = {
            j: [_name_of(value, j in self._codec.readers) for value in values]
            for j, values in self._codec.values.items()
        }

    def encode(self, table: Any) -> np.ndarray:
        """Encode more rows as `data` is.

        Parameters
        ----------
        table : table like X
            Its categories must have occurred in X, or be known to a Pear model. Where that model
            hid rare ones, any other gets the one code that stands for them.

        Returns
        -------
        ndarray of shape (rows, columns)
            Without NaN.
        """
        matrix = self._codec.encode(table)
        return np.where(np.isnan(matrix), self.gap_values, matrix)

    def decode(self, array: Any) -> Any:
        """Turn encoded rows back into the user's values.

        Parameters
        ----------
        array : array-like of shape (rows, columns)
            Rows like those of `data`.

        Returns
        -------
        table like X
            With its gaps missing again.
        """
        array = np.atleast_2d(np.asarray(array, dtype=np.float64))
        if array.shape[1:] != self.data.shape[1:]:
            raise ValueError(
                f"The rows must have {self.data.shape[1]} columns; got shape {array.shape}."
            )
        return self._codec.decode(np.where(array == self.gap_values, np.nan, array))

    def predict(self, array: Any) -> np.ndarray:
        """Call the estimator's `predict` on the decoded rows.

        Parameters
        ----------
        array : array-like of shape (rows, columns)
            Rows like those of `data`.

        Returns
        -------
        ndarray
            What the estimator returns.
        """
        return self._estimator.predict(self.decode(array))

    @available_if(lambda view: hasattr(view._estimator, "predict_proba"))
    def predict_proba(self, array: Any) -> np.ndarray:
        """Call the estimator's `predict_proba` on the decoded rows.

        Parameters
        ----------
        array : array-like of shape (rows, columns)
            Rows like those of `data`.

        Returns
        -------
        ndarray of shape (rows, classes)
            What the estimator returns.
        """
        return self._estimator.predict_proba(self.decode(array))

    @cached_property
    def module(self) -> ViewModule | None:
        """A torch module from rows like `data` to probabilities or predictions.

        It is None unless gradients reach a Pear network through all of the estimator's steps.
        """
        return ViewModule.of(self._estimator, self._codec, self.gap_values)


def _name_of(value: Any, is_blank_missing: bool) -> str:
    if pd.isna(value) or (is_blank_missing and not str(value).strip()):
        return "(missing)"
    return str(value)


def _gap_value(column: np.ndarray) -> float:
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
