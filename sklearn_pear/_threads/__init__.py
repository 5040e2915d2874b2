"""Uses several threads only where they pay. Each limit is scoped to a block, and then undone."""

from sklearn_pear._threads._policy import (
    one_thread,
    threads_for_rows,
    threads_for_step,
    threads_for_table,
)

__all__ = ["one_thread", "threads_for_rows", "threads_for_step", "threads_for_table"]
