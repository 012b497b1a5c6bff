"""Files in object stores, through obstore.

obstore takes credentials from the environment of whichever process reads, so none are pickled.
"""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from leastwise.addresses import without_secrets
from leastwise.data.files import File
from leastwise.data.paths import (
    LOGS,
    in_natural_order,
    is_litter,
    refuse_logged_tables,
    root_of,
    tables_among,
)
from leastwise.data.remote.file import SILENCE, RemoteFile, Version, answered, dropped
from leastwise.errors import DataError
from leastwise.runners.waiting import interruptibly

_TIMEOUTS = {"timeout": "1d", "read_timeout": f"{SILENCE}s"}
_ENDPOINT = "(STORAGE_)?ENDPOINT(_URL)?"
_RETRIES: Any = None  # obstore's own


class StoredFile(RemoteFile):
    def __init__(self, root: str, key: str, about: Any) -> None:
        super().__init__(f"{root}/{key}", _version(about))
        self._root, self._key = root, key

    def _fetch(self, start: int, end: int) -> tuple[bytes, Version]:
        with _errors(self.name):
            answer = _store(self._root).get(self._key, options={"range": (start, end)})
            version = _version(answer.meta)
            return bytes(answer.bytes()), version


def _version(about: Any) -> Version:
    # Azure quotes the tag in an answer, and not in a listing.
    return about["size"], about["e_tag"] and about["e_tag"].strip('"')


def find_objects(address: str) -> list[File]:
    """The file at an address, or those of a prefix or a glob."""
    name = without_secrets(address)
    try:
        import obstore  # noqa: F401
    except ImportError:
        raise DataError(
            f"{name} is an address, which needs the extra cloud.\n"
            'Install it: pip install "leastwise[cloud]".'
        ) from None
    if name != address:
        raise DataError(
            f"{name} was given with credentials or options in its address.\n"
            "Leave them out, and set them in the environment."
        )
    scheme, _, rest = address.partition("://")
    bucket, _, key = rest.partition("/")
    root = f"{scheme}://{bucket}"
    with _errors(name):  # obstore would hold back Ctrl-C until its last retry
        objects = interruptibly(lambda: _objects(root, key))
    return [StoredFile(root, key, objects[key]) for key in in_natural_order(objects)]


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
    if not listed:
        raise FileNotFoundError
    if pattern:
        parts = pattern.split("/")
        inside = [name for name in tables_among(listed) if _matches([*parts, "**", "*"], name)]
        names = [n for n in listed if _matches(parts, n) and not is_litter(n)] + inside
    else:
        names = tables_among(listed)
    around = [*_logs_above(store, prefix), *(prefix + name for name in listed)]
    refuse_logged_tables(root, [prefix + name for name in names or listed], around)
    if not names:
        raise DataError(f"{root}/{key} matches no table.\nName a file, or another glob.")
    return {prefix + name: listed[name] for name in names}


def _logs_above(store: Any, prefix: str) -> Iterator[str]:
    """The keys in the logs of the tables that a prefix may be a subfolder of."""
    from obstore.exceptions import BaseError

    folders = prefix.split("/")[:-1]
    for depth in range(len(folders)):
        for log in LOGS:
            try:
                for page in store.list("/".join([*folders[:depth], log.partition("/")[0], ""])):
                    yield from (about["path"] for about in page)
                    if log.endswith("/*"):  # one key is proof
                        break
            except (BaseError, FileNotFoundError) as error:
                # A user may be allowed to list only their own folder.
                if _status(error) not in (401, 403, 404):
                    raise


def _matches(pattern: Sequence[str], name: str) -> bool:
    """As on a disk: * stays within a folder and passes over hidden files; ** crosses folders."""
    first, slash, rest = name.partition("/")
    if pattern[0] == "**":
        is_deeper = bool(slash) and _matches(pattern, rest)
        return is_deeper or _matches(pattern[1:] or ["*"], name)
    if not fnmatchcase(first, pattern[0]) or (first[:1] == "." != pattern[0][:1]):
        return False
    return _matches(pattern[1:], rest) if slash and pattern[1:] else not slash and not pattern[1:]


def _store(root: str) -> Any:
    return _connect(root, os.getpid(), frozenset(os.environ.items()))


@lru_cache(maxsize=8)
def _connect(root: str, *_process_and_environment: object) -> Any:
    from obstore.store import from_url

    client: Any = dict(_TIMEOUTS)
    scheme = root.partition("://")[0].lower()
    config: Any = {}
    # Two customs of the stores' own tools that obstore lacks.
    vendor = "AWS" if scheme.startswith("s3") else "AZURE"
    endpoints = (v for n, v in os.environ.items() if re.fullmatch(f"{vendor}_{_ENDPOINT}", n))
    if any(endpoint.startswith("http://") for endpoint in endpoints):
        client["allow_http"] = True
    if vendor == "AWS":
        has_keys = any(re.match("AWS_(ACCESS_KEY|WEB_IDENTITY|CONTAINER)", n) for n in os.environ)
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not has_keys:
            config["skip_signature"] = True
    return from_url(root, client_options=client, retry_config=_RETRIES, **config)


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except (DataError, CancelledError):
        raise
    except Exception as error:  # obstore raises Python's own errors too
        if status := _status(error):
            raise answered(name, status) from None
        if re.search(r"(?i)error sending request|http error|connect|body|timed? ?out", str(error)):
            raise dropped(name) from None
        raise DataError(
            f"cannot read {name}.\nCheck the address, and the store's settings in the environment."
        ) from None


def _status(error: Exception) -> int | str | None:
    """What the server answered, if it did."""
    kind = type(error).__name__
    if isinstance(error, FileNotFoundError) or kind.startswith("NotFound"):
        return 404
    if kind.startswith(("PermissionDenied", "Unauthenticated")):
        return 403
    if status := re.search(r"status(?: code)?: (\d{3})", str(error)):
        return int(status[1])
    return "a redirect" if re.search("(?i)redirect without", str(error)) else None
