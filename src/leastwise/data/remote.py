"""Files in object stores and on the web, read by byte range through obstore.

obstore takes credentials from the environment of whichever process reads, so none are pickled.
Its errors quote addresses and answers that may hold them, so they are never passed on.
"""

import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, BinaryIO, Literal

from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.data.paths import (
    in_natural_order,
    is_litter,
    refuse_logged_tables,
    root_of,
    tables_among,
    without_secrets,
)
from leastwise.errors import DataError

_STORES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
_WEB = ("http", "https")
_BUFFER_BYTES = 2**16
# A long download is no fault, but a silent server is.
_TIMEOUTS = {"timeout": "1d", "read_timeout": "60s"}
_RETRIES: Any = None  # obstore's own


class RemoteFile(File):
    """It must not change once opened: each answer is checked against the first."""

    is_remote = True

    def __init__(self, root: str, key: str, name: str, about: Any) -> None:
        self._root, self._key, self.name = root, key, name
        self._version = (about["size"], about["e_tag"])
        self._copy: File | None = None

    @property
    def size(self) -> int:
        return int(self._version[0])

    @property
    def path(self) -> str:
        """Of a local copy, for a library that can only open a file itself."""
        self._copy = self._copy or temporary(self.name, self.chunks())
        return self._copy.path

    @contextmanager
    def open(self, mode: Literal["rb", "r+b"] = "rb") -> Iterator[BinaryIO]:
        yield io.BufferedReader(_Ranges(self), _BUFFER_BYTES)

    def read(self, start: int, size: int) -> bytes:
        end = min(start + size, self.size)
        if end <= start:
            return b""
        with _errors(self.name):
            answer = _store(self._root).get(self._key, options={"range": (start, end)})
            if (answer.meta["size"], answer.meta["e_tag"]) != self._version:
                raise DataError(
                    f"{self.name} changed while it was read.\nTry again when nothing writes to it."
                )
            return bytes(answer.bytes())

    def read_all(self, extents: Sequence[tuple[int, int]]) -> Iterable[bytes]:
        """Neighbours come in one request, as the columns of a row group often are."""
        first = 0
        for last, (offset, size) in enumerate(extents):
            start = extents[first][0]
            gap = extents[last + 1][0] - offset - size if last + 1 < len(extents) else -1
            if not 0 <= gap < _BUFFER_BYTES or offset + size - start > 8 * CHUNK_BYTES:
                data = self.read(start, offset + size - start)
                yield from (data[at - start :][:n] for at, n in extents[first : last + 1])
                first = last + 1

    def chunks(self) -> Iterator[bytes]:
        step = 8 * CHUNK_BYTES
        return (self.read(start, step) for start in range(0, self.size, step))


class _Ranges(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._file.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def find_objects(address: str) -> list[File]:
    """The files that an address stands for: in a store, also those of a prefix or a glob."""
    name = without_secrets(address)
    scheme, _, rest = name.partition("://")
    if scheme.lower() not in (*_STORES, *_WEB):
        raise DataError(
            f"{name} is not an address that can be read.\n"
            "Use s3://, gs://, az:// or https://; or download it, or pipe it in as -."
        )
    try:
        import obstore  # noqa: F401
    except ImportError:
        raise DataError(
            f"{name} is an address, which needs the extra cloud.\n"
            'Install it: pip install "leastwise[cloud]".'
        ) from None
    if scheme.lower() in _WEB:
        return [_on_the_web(address, name)]
    if name != address:
        raise DataError(
            f"{name} was given with credentials or options in its address.\n"
            "Leave them out, and set them in the environment."
        )
    bucket, _, key = rest.partition("/")
    root = f"{scheme}://{bucket}"
    with _errors(name):
        objects = _objects(root, key)
    return [RemoteFile(root, k, f"{root}/{k}", objects[k]) for k in in_natural_order(objects)]


def _objects(root: str, key: str) -> dict[str, Any]:
    store, prefix = _store(root), root_of(key)
    if key and not key.endswith("/"):
        try:
            return {key: store.head(key)}
        except FileNotFoundError:
            pass  # it may be a prefix or a glob
    pattern = key[len(prefix) :].strip("/")
    prefix = prefix.rstrip("/") + "/" if prefix else ""
    listed = {
        about["path"].removeprefix(prefix): about
        for page in store.list(prefix or None)
        for about in page
        if about["size"]
    }
    refuse_logged_tables(f"{root}/{prefix}", listed)
    if pattern:
        parts = pattern.split("/")
        inside = [name for name in tables_among(listed) if _matches([*parts, "**", "*"], name)]
        names = [n for n in listed if _matches(parts, n) and not is_litter(n)] + inside
    else:
        names = tables_among(listed)
    if not listed:
        raise FileNotFoundError
    if not names:
        raise DataError(f"{root}/{key} matches no table.\nName a file, or another glob.")
    return {prefix + name: listed[name] for name in names}


def _matches(pattern: Sequence[str], name: str) -> bool:
    """As on a disk: * stays within a folder and passes over hidden files; ** crosses folders."""
    first, slash, rest = name.partition("/")
    if pattern[0] == "**":
        is_deeper = bool(slash) and _matches(pattern, rest)
        return is_deeper or _matches(pattern[1:] or ["*"], name)
    if not fnmatchcase(first, pattern[0]) or (first[:1] == "." != pattern[0][:1]):
        return False
    return _matches(pattern[1:], rest) if slash and pattern[1:] else not slash and not pattern[1:]


def _on_the_web(address: str, name: str) -> File:
    """A signed address allows only GET, so the first byte is asked for in place of the size."""
    with _errors(name):
        store = _store(address)
        try:
            return RemoteFile(address, "", name, store.get("", options={"range": (0, 1)}).meta)
        except Exception as error:
            if not re.search(r"(?i)range request|partial response|RangeNotSupported", str(error)):
                raise

    def download() -> Iterator[bytes]:
        with _errors(name):
            yield from map(bytes, store.get("").stream(CHUNK_BYTES))

    return temporary(name, download())


def _store(root: str) -> Any:
    return _connect(root, os.getpid(), frozenset(os.environ.items()))


@lru_cache(maxsize=8)
def _connect(root: str, *_process_and_environment: object) -> Any:
    from obstore.store import HTTPStore, from_url

    client: Any = dict(_TIMEOUTS)
    scheme = root.partition("://")[0].lower()
    if scheme in _WEB:
        client["allow_http"] = scheme == "http"
        return HTTPStore.from_url(root, client_options=client, retry_config=_RETRIES)
    config: Any = {}
    if scheme.startswith("s3"):
        # Two customs of Amazon's own tools that obstore lacks.
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
        if endpoint.startswith("http://"):
            client["allow_http"] = True
        has_keys = any(re.match("AWS_(ACCESS_KEY|WEB_IDENTITY|CONTAINER)", n) for n in os.environ)
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not has_keys:
            config["skip_signature"] = True
    return from_url(root, client_options=client, retry_config=_RETRIES, **config)


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # obstore raises Python's own errors too
        raise DataError(_explain(name, error)) from None


def _explain(name: str, error: Exception) -> str:
    said = f"{type(error).__name__} {error}"
    status = re.search(r"status(?: code)?: (\d{3})", said)
    code = status[1] if status else ""
    if isinstance(error, FileNotFoundError) or said.startswith("NotFound") or code == "404":
        return f"{name} does not exist.\nCheck the address."
    if said.startswith(("PermissionDenied", "Unauthenticated")) or code in ("401", "403"):
        return f"access to {name} was refused.\nCheck the credentials, and that they may read it."
    if code == "416":
        return f"{name} is empty.\nIt needs a header and rows of data."
    if re.search(r"(?i)content.length header", said):
        return f"the server of {name} does not tell its size.\nDownload it, or pipe it in as -."
    if code or re.search("(?i)redirect without", said):
        return (
            f"cannot read {name}: the server answered with {code or 'a redirect'}.\n"
            "Check the address and the region, or try again later."
        )
    if re.search(r"(?i)error sending request|http error|connect|body|timed? ?out", said):
        return (
            f"the connection for {name} failed or was dropped.\n"
            "Check the network, the endpoint and that credentials are set, and try again."
        )
    return f"cannot read {name}.\nCheck the address, and the store's settings in the environment."
