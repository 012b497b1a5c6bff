"""Files on the web, through requests: by byte range if the server allows, and else whole."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from leastwise.addresses import without_secrets
from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.data.remote.file import SILENCE, RemoteFile, Version, answered, dropped
from leastwise.errors import DataError

_RETRIES = Retry(
    total=4,
    read=1,
    backoff_factor=0.2,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
_CONNECTIONS = 64  # that are kept open to a server


class WebFile(RemoteFile):
    def __init__(self, address: str, name: str, version: Version) -> None:
        super().__init__(name, version)
        self._address = address

    def _fetch(self, start: int, end: int) -> tuple[bytes, Version | None]:
        with _errors(self.name), _get(self._address, self.name, f"{start}-{end - 1}") as answer:
            version = _version(answer)
            return answer.content if version else b"", version


def open_address(address: str) -> File:
    """A signed address allows only GET, so the first byte is asked for in place of the size."""
    name = without_secrets(address)
    with _errors(name), _get(address, name, "0-0") as answer:
        if version := _version(answer):
            return WebFile(address, name, version)
        is_part = answer.status_code == 206
        with _get(address, name) if is_part else answer as whole:
            return temporary(name, _body(whole, name))


def _version(answer: requests.Response) -> Version | None:
    """None unless the answer is a range of the file's own bytes."""
    size = re.fullmatch(r"bytes \d+-\d+/(\d+)", answer.headers.get("Content-Range", ""))
    is_packed = answer.headers.get("Content-Encoding", "identity") != "identity"
    if answer.status_code != 206 or size is None or is_packed:
        return None
    return int(size[1]), answer.headers.get("ETag")


def _body(answer: requests.Response, name: str) -> Iterator[bytes]:
    with _errors(name):
        yield from answer.iter_content(CHUNK_BYTES)


def _get(address: str, name: str, byte_range: str = "") -> requests.Response:
    parts = urlsplit(address)
    if "@" in parts.fragment:
        raise ValueError("a password holds a #")
    # requests sends a login as Latin-1, and servers expect UTF-8.
    user, password = (
        unquote_to_bytes(part or "").decode("latin-1") for part in (parts.username, parts.password)
    )
    login = (user, password) if user or password else None
    headers = {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={byte_range}"} if byte_range else {}
    session = _session(os.getpid(), ssl.get_default_verify_paths().cafile)
    answer = session.get(address, headers=headers, auth=login, stream=True, timeout=SILENCE)
    if answer.status_code not in (200, 206):
        answer.close()
        raise answered(name, answer.status_code)
    return answer


@lru_cache(maxsize=1)
def _session(_process: int, certificates: str | None) -> requests.Session:
    """The system's certificates may include an employer's, which those of requests do not."""
    session = requests.Session()
    session.verify = certificates or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS, max_retries=_RETRIES))
    return session


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except requests.exceptions.SSLError:
        raise DataError(
            f"no secure connection could be made for {name}.\n"
            "If its server has a private certificate, set SSL_CERT_FILE to a file that holds it."
        ) from None
    except requests.TooManyRedirects:
        raise answered(name, "endless redirects") from None
    except ValueError:
        raise DataError(
            f"{name} is not a valid address.\nCheck its host and port. In a password, write # as "
            "%23, / as %2F, ? as %3F and @ as %40."
        ) from None
    except requests.RequestException:
        raise dropped(name) from None
