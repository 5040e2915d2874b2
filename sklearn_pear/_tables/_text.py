"""Recognises text that is not what it seems: numbers, dates, or a badly read file."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_DIGITS = r"(?:\d[\d\s.,'\u2019_]*|[.,]\d+)(?:e[+-]?\d+)?"
_SIGNS = r"[\s'=\"(+\-\u2212\u2013$€£¥₹]*"
_NUMBER = re.compile(rf"{_SIGNS}{_DIGITS}[\s\"%)\-$€£¥₹]*", re.IGNORECASE)
_WITH_UNIT = re.compile(rf"{_SIGNS}{_DIGITS}[^\d\s]{{1,8}}|(?:[A-Z]{{3}}\s|R\$){_SIGNS}{_DIGITS}")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d.*"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},?\s)?(?:\d{{1,4}}[-/.]\s?\d{{1,2}}[-/.]\s?\d{{1,4}}|(?:19|20)\d\d[-/]\d\d?"
    rf"|\d\d?/(?:19|20)\d\d|\d{{1,4}}(?:st|nd|rd|th|\.)?[-/\s]?{_MONTH}(?:[-/\s,]*\d{{2,4}})?"
    rf"|{_MONTH}[-/\s]\d{{1,4}}(?:st|nd|rd|th)?(?:[-/\s,]+\d{{2,4}})?)(?:[,\sT]+{_TIME})?|{_TIME}",
    re.IGNORECASE,
)
# "36 months" and "60 months" are fair categories; many amounts with a unit are not.
MIN_VALUES_WITH_UNIT = 10

NUMBER_CURE = (
    "Read the file with read_csv's decimal=, thousands= or na_values=, or strip the symbols and "
    "call pd.to_numeric"
)
DATE_CURE = "Turn it into numbers, such as the year, the weekday or the days since a start"


def check_text_column(label: Any, values: Sequence[Any], counts: np.ndarray) -> None:
    """Raise if a text column's distinct `values` are mostly not categories."""
    texts = [str(value) for value in values]
    keep = "If these really are categories, name the column in categorical_features."

    def mostly(matches: Iterable[Any]) -> str | None:
        found = np.array([bool(match) for match in matches], dtype=bool)
        is_most = 2 * found.sum() > len(found) or 2 * counts[found].sum() > counts.sum()
        return texts[int(found.argmax())] if is_most else None

    for separator in ";\t|,":
        if separator in str(label) and mostly(separator in text for text in texts):
            if separator == "," and len(texts) <= counts.sum() / 2:
                continue
            raise ValueError(
                f"Column {label!r} looks like several columns in one. "
                f"Read the file with sep={separator!r}. {keep}"
            )
    if example := mostly(map(_DATE.fullmatch, texts)):
        raise ValueError(
            f"Column {label!r} holds dates or times as text, such as {example!r}. "
            f"{DATE_CURE}. {keep}"
        )
    example = mostly(map(_NUMBER.fullmatch, texts))
    if not example and len(texts) > MIN_VALUES_WITH_UNIT:
        example = mostly(map(_WITH_UNIT.fullmatch, texts))
    if example:
        others = [text for text in texts if not _is_amount(text)][:3]
        beside = f", beside {others} (a missing-value mark, or a header row?)" if others else ""
        raise ValueError(
            f"Column {label!r} holds numbers as text, such as {example!r}{beside}. "
            f"{NUMBER_CURE}. {keep}"
        )


def _is_amount(text: str) -> bool:
    has_digit = re.search("[0-9]", text)  # \d alone also takes digits that pandas cannot read
    return bool(has_digit and (_NUMBER.fullmatch(text) or _WITH_UNIT.fullmatch(text)))


def check_header(labels: Sequence[Any]) -> None:
    """pandas calls a column without a header "Unnamed: n"."""
    if len(labels) and re.fullmatch("sep=.?", str(labels[0])):
        raise ValueError(
            f"The first column is called {labels[0]!r}, which is Excel's line above the header. "
            "Read the file with skiprows=1."
        )
    unnamed = [label for label in labels if re.fullmatch(r"Unnamed: \d+", str(label))]
    if len(unnamed) >= max(2, len(labels) - 1):
        raise ValueError(
            f"Most columns have no name ({unnamed[:3]}), as when a title stands above the header. "
            "Read the file with skiprows= or header=, or name the columns."
        )
    if unnamed:
        warnings.warn(
            f"Columns {unnamed} have no name and are used as features. If one is a saved index, "
            "read the file with index_col=0.",
            UserWarning,
            stacklevel=2,
        )


def warn_of_near_duplicates(subject: str, values: Iterable[Any]) -> None:
    """Spellings that differ this little are probably one value."""
    spellings = defaultdict(list)
    for value in values:
        if isinstance(value, str):
            plain = "".join(unicodedata.normalize("NFKC", value).casefold().split())
            spellings[plain.rstrip(".")].append(str(value))
    if doubled := [group for group in spellings.values() if len(group) > 1]:
        warnings.warn(
            f"{subject} has values that differ only in letter case, spaces, Unicode form or a "
            f"full stop, such as {doubled[0]}. They are kept apart; to merge them, use "
            ".str.normalize('NFKC').str.strip(' .').str.lower().",
            UserWarning,
            stacklevel=2,
        )


def count_numbers(values: Iterable[Any]) -> int:
    return sum(isinstance(value, str) and bool(_NUMBER.fullmatch(value)) for value in values)
