"""Recognises text that is not what it seems: numbers, dates, or several columns in one.

pandas' parsers say what a number or a date is. One rule is ours: text is an amount if it is a
number once its symbols are gone, or if a unit or a currency stands beside many different numbers.
"""

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sklearn_pear._tables._units import are_money, units_of

# "36 months" and "60 months" are fair categories; many amounts with a unit are not.
MIN_VALUES_WITH_UNIT = 10
SAMPLE_VALUES = 300
MOST_VALUES = 100_000  # that are searched for a second unit
MAX_LOOKALIKE_CODES = 100  # a column with more values is taken for untidy amounts
NUMBER_CURE = (
    "Read the file with read_csv's decimal= or thousands=, or strip the symbols, write each "
    "negative number with a plain '-' in front, and call pd.to_numeric"
)
KEEP = "If these really are categories, name the column in categorical_features."


def as_numbers(texts: pd.Series) -> pd.Series:
    return pd.to_numeric(texts.astype(object), errors="coerce").astype(np.float64)


def is_measurement(texts: pd.Series) -> bool:
    """Plain numbers with fractions or blanks among them. Whole numbers alone may be codes."""
    present = texts[texts != ""]
    numbers = as_numbers(present)
    if numbers.isna().any() or present.str.match(r"0\d").any():
        return False
    has_fractions = bool((numbers % 1).any() or present.str.endswith(".00").any())
    if not has_fractions and (present.str.fullmatch(r"\d{17,}")).any():
        return False  # too long for a float
    return has_fractions or len(present) < len(texts)


def are_lookalike_codes(label: Any, texts: pd.Series, n_rows: int) -> bool:
    """Whether the distinct texts are codes, such as "3.1" and "3.10", that numbers would merge."""
    texts = texts[texts != ""].drop_duplicates()
    numbers = as_numbers(texts)
    is_signed_zero = (numbers == 0) & texts.str.startswith("-")  # what rounding leaves
    numbers = numbers.mask(is_signed_zero)
    doubled = numbers[numbers.duplicated()].dropna()
    if not len(doubled):
        return False
    are_codes = len(texts) <= min(MAX_LOOKALIKE_CODES, n_rows / 2)
    if are_codes:
        verdict = (
            "It is taken as categories, which keeps them apart; name it in categorical_features "
            "to confirm that. If it holds amounts, call pd.to_numeric."
        )
    else:
        verdict = f"It is taken as numbers; call pd.to_numeric to confirm that. {KEEP}"
    pair = texts[numbers == doubled.iloc[0]].tolist()[:2]
    warnings.warn(
        f"Column {label!r} has texts that differ but are the same number, such as {pair}. "
        f"{verdict}",
        UserWarning,
        stacklevel=2,
    )
    return are_codes


def check_text_column(label: Any, texts: pd.Series) -> None:
    """Raise if the cells, stripped and indexed by row, are mostly not categories."""
    counts = texts[texts != ""].value_counts(sort=False)
    counts = counts.iloc[:: 1 + len(counts) // SAMPLE_VALUES]
    values = counts.index.to_series().astype(object)

    def example(found: pd.Series) -> str | None:
        is_most = found.mean() > 0.5 or counts[found].sum() > counts.sum() / 2
        return values[found].iloc[0] if is_most else None

    for separator in ";\t|,":
        if separator in str(label) and example(values.str.contains(separator, regex=False)):
            if separator == "," and len(values) <= counts.sum() / 2:
                continue
            raise ValueError(
                f"Column {label!r} looks like several columns in one. "
                f"Read the file with sep={separator!r}. {KEEP}"
            )
    if date := example(_are_dates(values)):
        raise ValueError(
            f"Column {label!r} holds dates or times as text, such as {date!r}. Convert it with "
            "pd.to_datetime or pd.to_timedelta, and it becomes one feature. Unless the year comes "
            "first, say how to read it: pass format=, such as '%d/%m/%Y', or dayfirst=True. "
            f"{KEEP}"
        )
    if amount := example(are_amounts(values)):
        cause = why_not_numbers(label, texts)
        raise ValueError(
            f"Column {label!r} holds numbers as text, such as {amount!r}. {cause}. {KEEP}"
        )


def are_amounts(values: pd.Series) -> pd.Series:
    plain = values.str.normalize("NFKC")
    bare = plain.str.replace(r"^[^\w<>]+|[^\w+]+$|[\s.,_'\u2019]", "", regex=True)
    # A unit follows any number. A word before a whole number is a name, such as "store 17".
    sides = plain.str.extract(r"^\W*\d[\d\s.,]*(\D+\d?)$|^(\D+\W)\d+[.,][\d.,]+$").astype(object)
    unit = sides[0].where(sides[0].notna(), sides[1])
    has_unit = unit.map(unit.value_counts()).astype(float) > MIN_VALUES_WITH_UNIT
    is_number = np.isfinite(as_numbers(bare)) & plain.str.contains(r"\d")
    is_money = are_money(values)
    return is_number | has_unit | (is_money & (is_money.sum() > MIN_VALUES_WITH_UNIT))


def _are_dates(values: pd.Series) -> pd.Series:
    def parse(texts: pd.Series) -> pd.Series:
        return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True, cache=False)

    plain = values.str.normalize("NFKC")
    n_numbers = plain.str.count(r"\d+")
    has_word = plain.str.contains(r"[^\W\d]{3}")
    # The parser makes a date of nearly any number, such as "1,5", "1st" or "10-19".
    tried = (n_numbers + has_word >= 2) & (has_word | plain.str.contains(r"[-/:]|\.\s?\d+\."))
    found = parse(plain.where(tried))
    with_year = parse(plain.where(tried & has_word) + " 2000")
    is_clock = plain.str.contains(":")
    is_day = (found.dt.year > 1800) & ((found.dt.normalize() == found) | is_clock)
    is_duration = pd.to_timedelta(plain.where(is_clock), errors="coerce").notna()
    return is_day | is_duration | (with_year.dt.normalize() == with_year)


def why_not_numbers(label: Any, texts: pd.Series) -> str:
    """What keeps pandas from reading cells that are mostly amounts, and the cure."""
    others = texts[as_numbers(texts).isna() & (texts != "")]
    values = pd.Series(others.unique()[:SAMPLE_VALUES], dtype=object)
    if not len(values):
        return "If they are amounts, call pd.to_numeric; if they are IDs, drop the column"
    if mixture := _mixed_units(texts, others):
        return mixture
    wide = values[as_numbers(values.str.normalize("NFKC")).notna()]
    if len(wide):
        return (
            f"{wide.iloc[0]!r} has full-width or other special digits. Call "
            "pd.to_numeric(column.str.normalize('NFKC'))"
        )
    words = values[~are_amounts(values)].tolist()
    if not words:
        return f"pandas cannot read {values[0]!r}. {NUMBER_CURE}"
    rows = others.index[others.isin(words)]
    if str(label).strip() in words:
        row = others.index[others == str(label).strip()][0]
        return f"Row {row} repeats the header row. Drop it, and call pd.to_numeric"
    if len(texts) > 4 and rows.tolist() == [0]:
        return (
            f"The first row holds {words[0]!r}, as a row of units or a second header does. "
            "Read the file with skiprows=[1], or with na_values= if it marks a missing value"
        )
    if len(words) > MIN_VALUES_WITH_UNIT:
        return f"They stand beside codes such as {words[:3]}. If it is an ID, drop the column"
    return (
        f"They stand beside {words[:3]}, first in row {rows[0]}. If that marks a missing value, "
        "read the file with na_values=; if it is a note or a total, drop the row"
    )


def _mixed_units(texts: pd.Series, unread: pd.Series) -> str | None:
    """Stripping the units would put numbers of two scales into one column."""
    distinct = unread.drop_duplicates()[:MOST_VALUES]
    units = units_of(distinct).dropna()
    units = units.drop_duplicates()
    examples = distinct[units.index].tolist()
    if len(units) > MIN_VALUES_WITH_UNIT:  # rather the letters of a code
        return None
    if len(units) > 1:
        found = f"It mixes the units {units.tolist()}, as in {examples[:3]}"
    elif len(units) and (texts != "").sum() > len(unread):
        found = f"Some have the unit {units.iloc[0]!r}, as {examples[0]!r} does, and some have none"
    else:
        return None
    return f"{found}. Convert them to one unit, strip it, and call pd.to_numeric"


def stripped(column: Any) -> pd.Series:
    """The cells that are not missing as text, indexed by row."""
    cells = pd.Series(np.asarray(column, dtype=object), dtype=object).dropna()
    return cells.map(lambda cell: str(cell).strip()).astype(object)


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
