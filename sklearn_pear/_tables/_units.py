"""The unit that stands beside a number in a text, such as "12 kg" or "EUR 138"."""

import re
import unicodedata

import pandas as pd

# A word before a whole number is a name, as in "store 17", unless it is one of these.
CURRENCY_CODES = (
    "AED AFN ALL AMD AOA ARS AUD AZN BAM BDT BGN BHD BOB BRL BWP BYN CAD CDF CHF CLP CNH CNY COP "
    "CRC CZK DEM DKK DOP DZD EGP ETB EUR FJD GBP GEL GHS GTQ HKD HNL HRK HUF IDR ILS INR IQD IRR "
    "ISK JMD JOD JPY KES KGS KHR KRW KWD KZT LAK LBP LKR LYD MAD MDL MGA MKD MMK MNT MOP MUR MWK "
    "MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR "
    "SDG SEK SGD SYP THB TJS TND TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND XAF XCD XOF YER ZAR "
    "ZMW"
)
CURRENCY_WORDS = "btc dkr dollars eur euro euros fr kč kr ksh lei nkr rmb rp rs sfr skr usd zł"
# "Pen 12" and "Rm 12" are names, and "PEN 12" and "RM 12" are money.
_CODES = frozenset(f"{CURRENCY_CODES} {CURRENCY_CODES.lower()} Ft RM TL".split())
_WORDS = frozenset(CURRENCY_WORDS.split())
_SIGNS = " .+-\u2212()"
# A unit may end in a power, as "m2" does.
_AROUND_A_NUMBER = re.compile(r"(\D*)\d[\d\s.,'\u2019]*(\D+\d?|)")


def units_of(texts: pd.Series) -> pd.Series:
    """NaN where a text has no unit, or is not one number with words around it."""
    return texts.map(_unit).astype(object)


def are_money(texts: pd.Series) -> pd.Series:
    return units_of(texts).map(_is_currency, na_action="ignore").eq(True)


def _unit(text: str) -> str | None:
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
