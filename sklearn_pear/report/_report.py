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
            Ready for ``json.dump``. Its keys are ``findings``, ``task``, ``trade``, ``compare``,
            ``reasons``, ``segments``, ``agreement``, ``columns``, ``disputed_columns``,
            ``disputed``, ``faithfulness``, ``refits`` and ``about``. The names of models and
            segments are text.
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
