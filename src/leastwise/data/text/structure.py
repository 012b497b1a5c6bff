"""Where the rows of delimited text end and how many cells they have, without parsing them.

Polars pads a short row, cuts a long one when it reads only some columns, and joins rows over a
stray quote. So it gets only text that has passed this check, which works on one bit per byte.
"""

import re

import numpy as np
from numpy.typing import NDArray

from leastwise.data.options import BLANKS
from leastwise.numeric import Indices

Bits = NDArray[np.uint64]

_QUOTE, _LF, _CR, _SPACE = b'"\n\r '
_ONE, _TOP = np.uint64(1), np.uint64(63)
_STEP = 2**17  # bytes compared at a time, to stay in cache


def regular_rows(data: bytes, sep: str, width: int, keep_empty: bool) -> tuple[bytes, int] | None:
    """The text without its blank rows, and the number left, if each has `width` plain cells.

    It must end with a line feed. With `keep_empty`, a row of `width` empty cells is not blank.
    """
    text = np.frombuffer(data, np.uint8)
    seps, feeds = _where(text, ord(sep)), _where(text, _LF)
    returns = _where(text, _CR) if b"\r" in data else np.zeros_like(feeds)
    if (returns & ~_next_is(feeds)).any():
        return None
    quotes = np.zeros_like(feeds)
    if b'"' in data:
        quotes = _where(text, _QUOTE)
        inside = _inside(quotes, seps | feeds | returns)
        if inside is None or inside[-1] >> _TOP:
            return None
        if (feeds & inside).any() and (quotes & inside & _next_is(seps | feeds | returns)).any():
            return None  # perhaps a ditto mark
        seps, feeds = seps & ~inside, feeds & ~inside
    ends = _positions(feeds)
    starts = np.concatenate([[0], ends[:-1] + 1])
    fits = _count_per_row(seps, ends) == width - 1
    first = text[starts]
    dashed = starts[((first == ord("-")) | (first == ord("="))) & (ends - starts > 3)]
    if (text[dashed + 1] == text[dashed]).any() and (text[dashed + 3] == text[dashed]).any():
        return None  # perhaps a rule of dashes
    if ((first <= _QUOTE) | (first == ord(sep))).any():
        blank = _count_per_row(_where(text, _SPACE, np.greater) & ~seps & ~quotes, ends) == 0
        if keep_empty and width > 1:
            blank &= ~fits
        if blank.any():
            if width == 1 or not (fits | blank).all():
                return None
            return bytes(text[np.repeat(~blank, ends + 1 - starts)]), int((~blank).sum())
    return (data, len(ends)) if fits.all() else None


def last_row_end(data: bytes, sep: str) -> int:
    """The length of the whole rows in a text that starts with a row."""
    data = data[: data.rfind(b"\n") + 1]
    if b'"' not in data:
        return len(data)
    text = np.frombuffer(data, np.uint8)
    feeds = _where(text, _LF)
    inside = _inside(_where(text, _QUOTE), _where(text, ord(sep)) | feeds | _where(text, _CR))
    if inside is not None:
        ends = _positions(feeds & ~inside)
        return int(ends[-1]) + 1 if len(ends) else 0
    # A quote that does not start a cell is a character like any other: 5" nail.
    edges = re.escape(b" \t" if sep == BLANKS else sep.encode())
    quoted = rb'(?<![^%b\r\n]) *+"(?:[^"]++|"")*+"?' % edges
    return re.sub(quoted, lambda cell: b"_" * len(cell[0]), data).rfind(b"\n") + 1


def _where(text: NDArray[np.uint8], byte: int, compare: np.ufunc = np.equal) -> Bits:
    packed = np.zeros(-(-len(text) // 64) * 8, np.uint8)
    for start in range(0, len(text), _STEP):
        bits = np.packbits(compare(text[start : start + _STEP], byte), bitorder="little")
        packed[start // 8 : start // 8 + len(bits)] = bits
    return packed.view("<u8")


def _inside(quotes: Bits, edges: Bits) -> Bits | None:
    """The bytes within quotes, or None if some quote is not at the edge of a cell."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):  # the running parity within each word
        inside ^= inside << np.uint64(shift)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside >> _TOP)[:-1]
    edges = edges | quotes
    after_edge = edges << _ONE
    after_edge[1:] |= edges[:-1] >> _TOP
    after_edge[0] |= _ONE
    stray = quotes & ((inside & ~after_edge) | (~inside & ~_next_is(edges)))
    return None if stray.any() else inside


def _next_is(bits: Bits) -> Bits:
    before = bits >> _ONE
    before[:-1] |= bits[1:] << _TOP
    return before


def _positions(bits: Bits) -> Indices:
    words = np.flatnonzero(bits != 0)
    found = np.flatnonzero(np.unpackbits(bits[words].view(np.uint8), bitorder="little").view(bool))
    positions: Indices = words[found >> 6] * 64 + (found & 63)
    return positions


def _count_per_row(bits: Bits, ends: Indices) -> NDArray[np.int64]:
    word, place = ends >> 6, (ends & 63).astype(np.uint64)
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int64)[word]
    before: NDArray[np.int64] = through_word - np.bitwise_count(bits[word] >> place)
    return np.diff(before, prepend=0)
