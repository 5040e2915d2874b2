"""Holds back the warnings of many fits, so that each reaches the user once."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# Two warnings that end in this many same words differ only in what they quote from their fold.
_LAST_WORDS = 6


class Notice(NamedTuple):
    text: str
    category: type[Warning] = UserWarning

    @property
    def kind(self) -> tuple[type[Warning] | str, ...]:
        words = re.findall(r"[^\W\d]+", self.text)
        return self.category, *words[-_LAST_WORDS:]


@contextmanager
def holding_warnings() -> Iterator[list[Notice]]:
    """The list is filled on leaving. The user's filters stay in force."""
    notices: list[Notice] = []
    # catch_warnings changes global state, which overlapping threads would fail to restore.
    if threading.current_thread() is not threading.main_thread():
        yield notices
        return
    with warnings.catch_warnings(record=True) as caught:
        yield notices
    notices.extend(Notice(str(each.message), each.category) for each in caught)


def warn_once(batches: Iterable[list[Notice]], stacklevel: int = 3) -> None:
    """Warn at the user's call, and skip each kind that an earlier batch has had."""
    kinds: set[tuple[type[Warning] | str, ...]] = set()
    for batch in batches:
        news = [notice for notice in dict.fromkeys(batch) if notice.kind not in kinds]
        kinds.update(notice.kind for notice in news)
        for notice in news:
            warnings.warn(notice.text, notice.category, stacklevel=stacklevel)
