"""Holds back the warnings of many fits, so that each reaches the user once."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# Two warnings that end in the same words differ only in what they quote from their fold.
LAST_WORDS = 6


class Notice(NamedTuple):
    text: str
    category: type[Warning] = UserWarning

    @property
    def kind(self) -> tuple[object, ...]:
        words = re.findall(r"[^\W\d]+", self.text)
        return self.category, *words[-LAST_WORDS:]


@contextmanager
def holding_warnings() -> Iterator[list[Notice]]:
    """The list is filled on leaving. The user's filters stay in force."""
    notices: list[Notice] = []
    # Recording changes the whole process, so threads that took turns at it would leave it on.
    if threading.current_thread() is not threading.main_thread():
        yield notices
        return
    with warnings.catch_warnings(record=True) as caught:
        yield notices
    notices.extend(Notice(str(each.message), each.category) for each in caught)


def warn_once(batches: Iterable[list[Notice]]) -> None:
    """Warn in the caller's caller, and skip each kind that an earlier batch has had."""
    kinds: set[tuple[object, ...]] = set()
    for batch in batches:
        news = [notice for notice in dict.fromkeys(batch) if notice.kind not in kinds]
        kinds.update(notice.kind for notice in news)
        for notice in news:
            warnings.warn(notice.text, notice.category, stacklevel=3)
