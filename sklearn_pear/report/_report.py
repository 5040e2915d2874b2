"""A finished report, which only renders what was measured."""

import html
import json
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn_pear._pickling import PublicName
from sklearn_pear.report._page import render


class Report:
    """The result of :func:`make_report`. A notebook shows it as a page.

    Parameters
    ----------
    summary : dict
        The figures, as `to_dict` returns them.
    """

    def __init__(self, summary: dict[str, Any]) -> None:
        self._summary = json.loads(json.dumps(summary, default=lambda value: value.tolist()))

    def to_dict(self) -> dict[str, Any]:
        """Give every figure and sentence as plain data.

        Returns
        -------
        dict
            Ready for ``json.dump``. The names of models and segments are text. Its keys are these.

            - ``findings``: problems, then cautions, then what is fine.
            - ``task``: scores, each class's calibration, and actual against expected by tenth.
            - ``trade``, ``compare``: this model beside the others, given `train` or `compare`.
            - ``reasons``: the rows above a `threshold`, their reasons and their calibration.
            - ``segments``: the main figures for each of the `segments`.
            - ``agreement``, ``disputed_columns``, ``disputed``: how far explainers agree, why they
              differ, and over which columns and rows.
            - ``columns``, ``faithfulness``: each column's importance and effect.
            - ``refits``: given `train`, the effects that changed, and what other seeds move.
            - ``about``: parameters, lambdas, seeds and versions.
        """
        return deepcopy(self._summary)

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """Render one page that needs no network and no scripts.

        Parameters
        ----------
        path : str or Path, default=None
            A file to write the page to.

        Returns
        -------
        str
            The page.
        """
        page = render(self._summary)
        if path is not None:
            Path(path).write_text(page, encoding="utf-8")
        return page

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'

    def __repr__(self) -> str:
        return "\n".join(f"{each['level']}: {each['text']}" for each in self._summary["findings"])

    def __reduce__(self) -> tuple[Any, ...]:
        return PublicName("sklearn_pear.report", "Report"), (self._summary,)
