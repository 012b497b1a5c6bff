"""Any text file as UTF-8 with line feeds, which is what the parsers take."""

import codecs
import io
import re
from collections.abc import Iterator
from operator import itemgetter

import chardet

from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.errors import DataError
from leastwise.notes import Note

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii")
_WESTERN = "cp1252"
_CODE_PAGES = (
    *(_WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("iso8859-2", "koi8-r", "cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_SAMPLE_BYTES = 4 * 2**20
_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][\x40-\x7e\x80-\xff]*")
# What the letters of Turkish and of Baltic and Slavic languages become in the Western code page.
_HARDLY_WESTERN = re.compile(r"(?i)[ðþý]|æ\b|øí|[À-ÿ]{3}|\b[À-ÿ]{2}\b")
_ONLY_SIGNS = re.compile(r"(?:[\0-\x7f]|[\xa0°µ±§«»×·€–—‘’“”…‰©®™]|[£²³¼½¾º](?![a-z]))*+")
# A guess needs the first confidence; the second, if the text could also be Western.
_LEAST_CONFIDENCE, _SURE = 0.05, 0.08
# The Western code page is by far the commonest, so it needs only this share of the best.
_WESTERN_SHARE = 0.25


def as_utf8(file: File, encoding: str | None) -> tuple[File, str, tuple[Note, ...]]:
    """The file or a copy of it, the encoding of the original, and a note if that is a guess.

    A byte that does not decode is passed on, as it does harm only in a cell that is used. So are
    all beyond ASCII, if no guess is good.
    """
    head, notes = file.read(0, _SAMPLE_BYTES), []
    if encoding is None:
        # Ctrl-Z and Escape make a short file look binary.
        sample = head.replace(b"\x1a", b" ").replace(b"\x1b", b" ")
        candidates = (*_UNICODE, *_CODE_PAGES)
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=candidates)
        if (encoding := found["encoding"]) is None:
            raise DataError(
                f"{file.name} is not text, Parquet or a workbook.\n"
                "Save it as one of those. If it is text, name its encoding with --encoding."
            )
        is_unicode = codecs.lookup(encoding).name in _UNICODE
        if not is_unicode and _is_utf8(head):  # control characters mislead chardet
            encoding = "utf-8"
        elif not is_unicode:
            encoding = _code_page(head)
            taken = f"is taken for {encoding}" if encoding else "cannot be told"
            message = f"The file is not UTF-8, and its encoding {taken}; --encoding names it."
            notes.append(Note("read-as", message))
    encoding = codecs.lookup(encoding or "utf-8").name.replace("ascii", "utf-8")
    has_line_feeds = head.count(b"\r", 0, 2**16) <= 2 * head.count(b"\n", 0, 2**16)
    if not (encoding.startswith("utf-8") and has_line_feeds):
        file = temporary(file.name, _transcode(file, encoding))
    return file, encoding, tuple(notes)


def _is_utf8(start: bytes) -> bool:
    """Whether the start of a file is valid, but for a last character that may be cut short."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, len(start) < _SAMPLE_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def _code_page(text: bytes) -> str | None:
    """The code page that clearly suits the words beyond ASCII best. Numbers would drown them."""
    words = b" ".join(dict.fromkeys(_WORD.findall(text.rpartition(b"\n")[0] or text))) + b" "
    western = words.decode(_WESTERN, "replace")
    if _ONLY_SIGNS.fullmatch(western):
        return _WESTERN
    guesses = chardet.detect_all(words, ignore_threshold=True, include_encodings=_CODE_PAGES)
    by_name = {codecs.lookup(g["encoding"] or "ascii").name: g["confidence"] for g in guesses}
    name, best = max(by_name.items(), key=itemgetter(1))
    if best < _SURE and not _HARDLY_WESTERN.search(western):
        return _WESTERN if by_name.get(_WESTERN, 0) >= _WESTERN_SHARE * best else None
    return name if best >= _LEAST_CONFIDENCE else None


def _transcode(file: File, encoding: str) -> Iterator[bytes]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
        try:
            while chunk := text.read(CHUNK_BYTES):
                yield chunk.encode("utf-8", "surrogateescape")
        except UnicodeError as error:
            raise DataError(
                f"{file.name} is not {encoding}: {error}.\nName its encoding with --encoding."
            ) from None
