"""Recognises text that is not what it seems: numbers, dates, or several columns in one.

pandas' parsers say what a number or a date is. One rule is ours: text is an amount if it is a
number once its symbols are gone, or if a unit or a currency stands beside many different numbers.
"""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklearn_pear._typing import Label

# Up to this many different values may be categories, as "36 months" and "60 months" are.
_FEW_VALUES = 10
_MOST_BANDS = 25  # whole numbers that end in an open band, such as "0", "1", "2" and "3+"
_OPEN_BAND = r"\d+ ?(\+|(or )?more)|[<>]=? ?\d+"
# Some locales write a time as "19.00.00". No number has two dots that are two digits apart.
_DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)(?=(\.\d{3,})?$)"
_MOST_LOOKALIKE_CODES = 100  # a column with more values is taken for untidy amounts
_PARSED_VALUES = 300  # a sample of the distinct texts, since parsing them is slow
_SEARCHED_VALUES = 100_000  # for the cause of an error, which may be one cell

# A word before a whole number is a name, as in "store 17", unless it is one of these.
_CURRENCY_CODES = (
    "AED AFN ALL AMD AOA ARS AUD AZN BAM BDT BGN BHD BOB BRL BWP BYN CAD CDF CHF CLP CNH CNY COP "
    "CRC CZK DEM DKK DOP DZD EGP ETB EUR FJD GBP GEL GHS GTQ HKD HNL HRK HUF IDR ILS INR IQD IRR "
    "ISK JMD JOD JPY KES KGS KHR KRW KWD KZT LAK LBP LKR LYD MAD MDL MGA MKD MMK MNT MOP MUR MWK "
    "MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR "
    "SDG SEK SGD SYP THB TJS TND TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND XAF XCD XOF YER ZAR "
    "ZMW"
)
_CURRENCY_WORDS = "btc dkr dollars eur euro euros fr kč kr ksh lei nkr rmb rp rs sfr skr usd zł"
# "Pen 12" and "Rm 12" are names, and "PEN 12" and "RM 12" are money.
_CODES = frozenset(f"{_CURRENCY_CODES} {_CURRENCY_CODES.lower()} Ft RM TL".split())
_WORDS = frozenset(_CURRENCY_WORDS.split())
_SIGNS = " .+-\u2212()"
# A unit may end in a power, as "m2" does.
_AROUND_A_NUMBER = re.compile(r"(\D*)\d[\d\s.,'\u2019]*(\D+\d?|)")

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


def are_lookalike_codes(label: Label, texts: pd.Series, n_rows: int) -> bool:
    """Whether the distinct texts are codes, such as "3.1" and "3.10", that numbers would merge."""
    texts = texts[texts != ""].drop_duplicates()
    numbers = as_numbers(texts)
    is_signed_zero = (numbers == 0) & texts.str.startswith("-")  # what rounding leaves
    numbers = numbers.mask(is_signed_zero)
    doubled = numbers[numbers.duplicated()].dropna()
    if not len(doubled):
        return False
    are_codes = len(texts) <= min(_MOST_LOOKALIKE_CODES, n_rows / 2)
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
        stacklevel=2,
    )
    return are_codes


def check_text_column(label: Label, column: pd.Series) -> None:
    """Raise if the text in a column is not categories."""
    texts = stripped(column)
    counts = texts[texts != ""].value_counts(sort=False)
    counts = counts.iloc[:: 1 + len(counts) // _PARSED_VALUES]
    values = counts.index.to_series().astype(object)

    def example(is_found: pd.Series) -> str | None:
        """One of the values found, if they fill most rows, or are many and most of the values."""
        fills_most_rows = counts[is_found].sum() > counts.sum() / 2
        is_most = fills_most_rows or is_found.sum() > max(_FEW_VALUES, len(values) / 2)
        return values[is_found].iloc[0] if is_most else None

    for separator in ";\t|,":
        if separator in str(label) and example(values.str.contains(separator, regex=False)):
            if separator == "," and len(values) <= counts.sum() / 2:
                continue  # such as "city, state"
            raise ValueError(
                f"Column {label!r} looks like several columns in one. "
                f"Read the file with sep={separator!r}. {KEEP}"
            )
    if date := example(_are_dates(values)):
        words = _commonest(texts, lambda texts: ~_are_dates(texts))
        obstacles = f"{_why_not_read(label, column, words)}. " if words else ""
        raise ValueError(
            f"Column {label!r} holds dates or times as text, such as {date!r}. {obstacles}Convert "
            "it with pd.to_datetime, or pd.to_timedelta for durations, and it becomes one feature. "
            "Unless the year comes first, say how to read it: pass format=, such as '%d/%m/%Y' or "
            f"'%H:%M', or dayfirst=True. {KEEP}"
        )
    is_open_band = values.str.fullmatch(_OPEN_BAND)
    are_bands = is_open_band.any() and (is_open_band | values.str.isdecimal()).all()
    if are_bands and len(values) <= _MOST_BANDS:
        return
    if amount := example(are_amounts(values)):
        cause = why_not_numbers(label, column)
        raise ValueError(
            f"Column {label!r} holds numbers as text, such as {amount!r}. {cause}. {KEEP}"
        )


def are_amounts(values: pd.Series) -> pd.Series:
    """Which of these distinct texts are a number, perhaps with symbols or a unit."""
    plain = values.str.normalize("NFKC")
    bare = plain.str.replace(r"^[^\w<>]+|[^\w+]+$|[\s.,_'\u2019]", "", regex=True)
    # A unit follows any number. A word before a whole number is a name, such as "store 17".
    sides = plain.str.extract(r"^\W*\d[\d\s.,]*(\D+\d?)$|^(\D+\W)\d+[.,][\d.,]+$").astype(object)
    unit = sides[0].where(sides[0].notna(), sides[1])
    has_unit = unit.map(unit.value_counts()).astype(float) > _FEW_VALUES
    is_number = np.isfinite(as_numbers(bare)) & plain.str.contains(r"\d")
    is_money = values.map(_unit).astype(object).map(_is_currency, na_action="ignore").eq(True)
    return is_number | has_unit | (is_money & (is_money.sum() > _FEW_VALUES))


def _are_dates(values: pd.Series) -> pd.Series:
    def parse(texts: pd.Series) -> pd.Series:
        return pd.to_datetime(texts, format="mixed", errors="coerce", utc=True, cache=False)

    plain = values.str.normalize("NFKC").str.replace(_DOTTED_TIME, r"\1:\2:\3", regex=True)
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


def why_not_numbers(label: Label, column: ArrayLike) -> str:
    """What keeps pandas from reading cells that are mostly amounts, and the cure."""
    texts = stripped(column)
    unread = texts[as_numbers(texts).isna() & (texts != "")]
    if not len(unread):
        return (
            "If they are amounts, call pd.to_numeric(column.astype('string').str.strip()); if they "
            "are IDs, drop the column"
        )
    if mixture := _mixed_units(texts, unread):
        return mixture
    if wide := _commonest(unread, lambda texts: as_numbers(texts.str.normalize("NFKC")).notna()):
        return (
            f"{wide[0]!r} has full-width or other special digits. Call "
            "pd.to_numeric(column.astype('string').str.normalize('NFKC'))"
        )
    if words := _commonest(unread, lambda texts: ~are_amounts(texts)):
        return _why_not_read(label, column, words)
    return f"pandas cannot read {unread.iloc[0]!r}. {NUMBER_CURE}"


def _commonest(texts: pd.Series, condition: Callable[[pd.Series], pd.Series]) -> list[str]:
    """The distinct texts that meet the condition, from the commonest."""
    values = texts[texts != ""].value_counts().index.to_series().astype(object)
    values = values.iloc[:_SEARCHED_VALUES]
    return values[condition(values)].tolist()


def _why_not_read(label: Label, column: ArrayLike, words: list[str]) -> str:
    """What these words among numbers or dates probably are, and the cure."""
    texts = stripped(column)
    rows = texts.index[texts.isin(words)]
    # As the file has them, with their spaces, or na_values would not find them.
    cells = list(dict.fromkeys(map(str, np.asarray(column, dtype=object)[rows])))
    if str(label).strip() in words:
        row = texts.index[texts == str(label).strip()][0]
        return f"Row {row} repeats the header row. Drop such rows, and convert the column"
    if len(words) > _FEW_VALUES:
        return f"They stand beside codes such as {cells[:3]}. If it is an ID, drop the column"
    if len(texts) > 4 and rows.tolist() == [0]:
        cure = "If that is a row of units or a second header, read the file with skiprows=[1]"
    else:
        cure = "If that is a note or a total, drop the row"
    return (
        f"They stand beside {cells}, first in row {rows[0]}. {cure}; if it marks a missing value, "
        f"read the file with na_values={cells}"
    )


def _mixed_units(texts: pd.Series, unread: pd.Series) -> str | None:
    """Stripping the units would put numbers of two scales into one column."""
    distinct = unread.drop_duplicates()[:_SEARCHED_VALUES]
    units = distinct.map(_unit).dropna().drop_duplicates()
    examples = distinct[units.index].tolist()
    if len(units) > _FEW_VALUES:  # so many are the letters of a code, not units
        return None
    if len(units) > 1:
        found = f"It mixes the units {units.tolist()}, as in {examples[:3]}"
    elif len(units) and (texts != "").sum() > len(unread):
        found = f"Some have the unit {units.iloc[0]!r}, as {examples[0]!r} does, and some have none"
    else:
        return None
    return f"{found}. Convert them to one unit, strip it, and call pd.to_numeric"


def _unit(text: str) -> str | None:
    """The unit or currency beside the one number in a text, such as "12 kg" or "EUR 138"."""
    parts = _AROUND_A_NUMBER.fullmatch(unicodedata.normalize("NFKC", text))
    if parts is None:
        return None
    before, after = (part.strip(_SIGNS) for part in parts.groups())
    if after.isdecimal() or re.fullmatch(r"[eE][+-]?\d", after):  # a range, or an exponent
        return None
    if before and not _is_currency(before):
        return None
    return f"{before} {after}".strip() or None


def _is_currency(unit: str) -> bool:
    has_symbol = any(unicodedata.category(letter) == "Sc" for letter in unit)
    return has_symbol or unit in _CODES or unit.casefold() in _WORDS


def stripped(column: ArrayLike) -> pd.Series:
    """The cells that are not missing as text, indexed by row."""
    cells = pd.Series(np.asarray(column, dtype=object), dtype=object).dropna()
    return cells.map(lambda cell: str(cell).strip()).astype(object)


def warn_of_near_duplicates(subject: str, values: Iterable[Label]) -> None:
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
            ".str.normalize('NFKC').str.casefold().str.split().str.join('').str.rstrip('.').",
            stacklevel=2,
        )


def literal(text: Label, always: bool = False) -> str:
    """Escape dollar signs, a pair of which matplotlib would read as mathematics."""
    text = str(text)
    return text.replace("$", r"\$") if always or text.count("$") > 1 else text
