"""Numbers as people write them: 1,234.5  1.234,5  $1,200  12%  (40)  3 kg.

Texts are read by shape, which is the text with every digit made 0. A column has few shapes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.data.types.form import Form, Group
from leastwise.data.types.missing import FLAG
from leastwise.numeric import Indices, Vector

CURRENCY = r"(?:US|[RACS]|AU|CA|NZ|HK)?\$|[€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč"
_MEASURE = (
    r"[kcmdµμun]?(?:m|g|[lL]|s|mol)|[kMGm]?(?:Wh?|V|A|Hz|Pa|J|N|B)|hPa|m?bar|psi|atm|mmHg|k?cal"
    r"|lbs?|oz|ft|in|mi|yd|ha|t|K|M|mM|IU|h|hrs?|hours?|mins?|minutes|sec|seconds|d|days?|weeks?"
    r"|months?|yrs?|years?|mph|rpm|bpm|ppm|ppb|dB|°\s?[CF]?|deg\s?[CF]?|pcs|units?"
)
UNIT = rf"%|‰|{CURRENCY}|(?:{_MEASURE})(?:\^?[23²³])?(?:/(?:{_MEASURE})(?:\^?[23²³])?)*"
# Powers of ten. Alone, K may be kelvins and M molar, so a column needs two of them, or a currency.
SCALES = {"k": 3, "K": 3, "M": 6, "B": 9, "bn": 9, "T": 12}
_MONEY_SCALES = SCALES | {"m": 6}

_NUMBER = re.compile(
    rf"(?P<before>[-+(]? ?(?:(?P<currency>{CURRENCY}) *)?[-+(]?)"
    r"(?P<digits>[.,]?0(?:[0.,' ]*0)?[.]?)(?P<exponent>[eEdD][-+]?0+)?"
    rf"(?P<after>\)?(?P<gap> ?)(?P<unit>{UNIT}|{'|'.join(SCALES)})?[-)]?)(?P<flag>{FLAG})??"
)
_DASH = re.compile(rf"({CURRENCY}) *--?|--? *({CURRENCY})")
_UNGROUPED = re.compile(r"0*\.?0*")
_GROUPED = re.compile(r"(?:0{1,3}([,' ])000(?:(?:\1)000)*|0{1,2}(?:,00)+,000)(?:\.0*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_TO_PLAIN = {
    ".": str.maketrans("dD", "ee", ",' "),
    ",": str.maketrans(",dD", ".ee", ".' "),
}


@dataclass(frozen=True, slots=True)
class NumberShape:
    form: Form
    start: int  # the digits, with their marks and exponent
    end: int
    negative: bool
    power: int  # of ten, as in $1.2M

    def read(self, texts: Sequence[str], members: Indices) -> Iterator[Group]:
        digits = [text[self.start : self.end] for text in texts]
        form = self.form
        values = {way: self._values(digits, way or ".") for way in form.ways or ("",)}
        if not form.sign:
            yield Group(form, members, values)
            return
        # Nobody groups the thousands of 0,123.
        certain = np.array([text[0] == "0" for text in digits])
        decimal = form._replace(ways=frozenset(form.sign), sign="")
        for subform, chosen in ((form, ~certain), (decimal, certain)):
            yield Group(subform, members[chosen], {w: values[w][chosen] for w in subform.ways})

    def _values(self, digits: list[str], mark: str) -> Vector:
        plain = "\n".join(digits).translate(_TO_PLAIN[mark]).split("\n")
        values = np.fromiter(map(float, plain), np.float64, len(plain))
        return values * (-1 if self.negative else 1) * 10.0**self.power


@lru_cache(maxsize=4096)
def number_shape(shape: str) -> NumberShape | None:
    match = _NUMBER.fullmatch(shape)
    if match is None:
        return None
    digits, exponent, unit = match["digits"], match["exponent"] or "", match["unit"] or ""
    if match["currency"] and unit and unit not in _MONEY_SCALES:
        return None
    signs = re.sub(r"[^-+()]", "", match["before"]) + "0" + re.sub(r"[^-)]", "", match["after"])
    if signs not in ("0", "+0", "-0", "(0)", "0-"):
        return None
    # These are more often codes than numbers: the class 3A, the well 2D4.
    is_code = len(unit) == 1 and unit.isalpha() and not (match["gap"] or match["currency"])
    is_code &= "." not in digits and not (unit in SCALES and "," in digits)
    if is_code and unit not in SCALES:
        return None
    if exponent[:1] in ("d", "D") and "." not in digits:
        return None
    ways = frozenset(
        mark
        for mark, pointed in ((".", digits), (",", digits.translate(_SWAP_MARKS)))
        if _UNGROUPED.fullmatch(pointed) or (not exponent and _GROUPED.fullmatch(pointed))
    )
    if not ways:
        return None
    marks = re.sub("[^.,]", "", digits)
    form = Form(
        "word" if is_code else "number",
        ways if marks else frozenset(),
        sign=marks if len(ways) == 2 else "",
        unit=match["currency"] or unit,
        ledger=signs in ("(0)", "0-"),
        flagged=bool(match["flag"]),
    )
    start, end = match.span("digits")
    negative = signs not in ("0", "+0")
    power = _MONEY_SCALES.get(unit, 0) if match["currency"] else 0
    return NumberShape(form, start, end + len(exponent), negative, power)


def accounting_zero(shape: str) -> Form | None:
    """The form of a zero that is written as a dash beside a currency sign."""
    match = _DASH.fullmatch(shape)
    return None if match is None else Form("number", unit=match[1] or match[2], dash=True)


def is_currency(unit: str) -> bool:
    return re.fullmatch(CURRENCY, unit) is not None
