"""Keeps a user's text as typed in a plot."""

from typing import Any


def literal(text: Any, always: bool = False) -> str:
    """Escape dollar signs, a pair of which matplotlib would read as mathematics."""
    text = str(text)
    return text.replace("$", r"\$") if always or text.count("$") > 1 else text
