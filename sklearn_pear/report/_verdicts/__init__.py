"""The rules that turn a report's figures into findings. Their limits are rules of thumb."""

from collections.abc import Iterator

Findings = Iterator[tuple[str, str]]  # each with its level and its text
