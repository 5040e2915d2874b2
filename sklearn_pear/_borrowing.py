"""Borrows a setting that belongs to the whole process, safely from several threads."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedContext:
    """The first of any overlapping blocks enters a context, and the last one to end leaves it."""

    def __init__(self, make_context: Callable[[], AbstractContextManager[None]]) -> None:
        self.make_context = make_context
        self.lock = threading.Lock()
        self.n_blocks = 0
        self.stack = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_blocks:
                self.stack.enter_context(self.make_context())
            self.n_blocks += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.n_blocks -= 1
            if not self.n_blocks:
                self.stack.close()
