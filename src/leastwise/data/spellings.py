"""Which labels are spellings of one level, as Male, male and "Male." are."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Literal

# Which spellings are one level: none, those of words, or all. The second is the default.
SpellingRule = Literal["keep", "words", "merge"]

_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
# A space counts only between digits. Folding leaves a dot above the i of a Turkish İ.
IGNORED = rf"(?<!\d)\s+|\s+(?!\d)|[{_INVISIBLE}]|(?<=i)\u0307"
FINAL_STOPS = ".,;"
_ALL_IGNORABLE = str.maketrans("", "", f" \t\r\n\u0307{_INVISIBLE}{FINAL_STOPS}")
_ignored = re.compile(IGNORED)
_WORD = re.compile(r"[^\W\d_]{3}")
# In the genotype AaBb and the rating Aaa, the case is the meaning.
_DOUBLED_LETTERS = re.compile(r"(?:(.)\1++)++")


def spelling_key(label: str) -> str:
    """A label without its case, Unicode form, spaces and final stop."""
    key = _ignored.sub("", _caseless(label))
    return key.rstrip(FINAL_STOPS) or key


def merges(key: str, rule: SpellingRule) -> bool:
    """Whether the labels that have this key are one level."""
    if rule != "words":
        return rule == "merge"
    return _WORD.search(key) is not None and not _DOUBLED_LETTERS.fullmatch(key)


def by_key(labels: Iterable[str]) -> dict[str, list[str]]:
    """The labels that have each key, in their order."""
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(spelling_key(label), []).append(label)
    return alike


def alike_labels(labels: Collection[str]) -> dict[str, list[str]]:
    """As `by_key`, for the keys that several of these distinct labels have."""
    # One long string is folded many times faster than its parts.
    coarse = _caseless("\0".join(labels)).translate(_ALL_IGNORABLE).split("\0")
    if len(set(coarse)) == len(coarse):
        return {}
    return {key: alike for key, alike in by_key(labels).items() if alike[1:]}


def _caseless(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
