"""The saved model: versioned JSON that holds no training rows and runs no code."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from leastwise import limits
from leastwise.atomic import PathLike, replacing
from leastwise.design.recover import recover_terms
from leastwise.errors import LeastwiseError, ModelFileError
from leastwise.model.file import v1
from leastwise.model.file.consistency import check_consistent
from leastwise.model.fitted import Fitted

FORMAT = "leastwise-model"
VERSION = 2
_REMEDY = "Save one with: leastwise fit DATA FORMULA -o model.json"


class _Envelope(msgspec.Struct):
    format: str
    version: int
    checksum: str = ""
    # The order of the model's inputs, which a database or `jq -S` would lose from an object.
    columns: tuple[str, ...] = ()
    model: msgspec.Raw = msgspec.Raw(b"null")


def save(fitted: Fitted, path: PathLike) -> None:
    content = dumps(fitted)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: PathLike) -> Fitted:
    try:
        file = Path(path).expanduser()
        limits.MODEL_BYTES.check(file.stat().st_size, str(path))
        content = file.read_bytes()
    except OSError as error:
        raise ModelFileError(
            f"cannot read the model {path}: {error.strerror}.\n{_REMEDY}"
        ) from error
    return loads(content, str(path))


def dumps(fitted: Fitted) -> bytes:
    """The file's content, in the oldest version that can hold the model."""
    # Version 1 stores no terms: they are worked out again on loading.
    bare = msgspec.structs.replace(fitted.design, listed_terms=())
    version, body = 1, _encoded(msgspec.structs.replace(fitted, design=bare))
    if not v1.can_hold(body):
        version, body = VERSION, _encoded(fitted)
    limits.MODEL_BYTES.check(len(body), "The model")
    columns = tuple(fitted.inputs)
    envelope = _Envelope(FORMAT, version, checksum(columns, body), columns, msgspec.Raw(body))
    return msgspec.json.encode(envelope) + b"\n"


def loads(content: bytes, name: str) -> Fitted:
    """The model in a file's content. `name` is for messages."""
    envelope = _envelope(content, name)
    try:
        if checksum(envelope.columns, bytes(envelope.model)) != envelope.checksum:
            raise ValueError("its contents do not match its checksum")
        if envelope.version == 1:
            msgspec.json.decode(envelope.model, type=v1.Model)
        fitted = msgspec.json.decode(envelope.model, type=Fitted, dec_hook=_array)
        inputs = {name: fitted.inputs[name] for name in envelope.columns}
        fitted = msgspec.structs.replace(fitted, inputs=inputs)
        check_consistent(fitted)
        if envelope.version == 1:
            types = {name: found.type for name, found in inputs.items()}
            design = recover_terms(fitted.design, fitted.formula, types)
            fitted = msgspec.structs.replace(fitted, design=design)
    except (
        LeastwiseError,
        msgspec.MsgspecError,
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(
            f"the model {name} is damaged: {str(error).splitlines()[0]}.\n"
            "Restore it from a copy, or fit it again."
        ) from error
    return fitted


def _envelope(content: bytes, name: str) -> _Envelope:
    try:
        # An editor may have saved it again with a byte-order mark, or as UTF-16.
        envelope = msgspec.json.decode(
            content.decode(json.detect_encoding(content)), type=_Envelope
        )
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ModelFileError(
            f"{name} is not a leastwise model, or is damaged: {error}.\n{_REMEDY}"
        ) from error
    if envelope.format != FORMAT or envelope.version < 1:
        raise ModelFileError(f"{name} is not a leastwise model.\n{_REMEDY}")
    if envelope.version > VERSION:
        raise ModelFileError(
            f"{name} is a model of format version {envelope.version}, from a newer leastwise; "
            f"this one reads up to version {VERSION}.\nUpgrade leastwise."
        )
    return envelope


def _encoded(fitted: Fitted) -> bytes:
    return msgspec.json.encode(fitted, enc_hook=lambda array: array.tolist())


def checksum(columns: Sequence[str], body: bytes) -> str:
    """Of the values, so that indenting, sorting keys or respelling numbers does no harm."""
    values = [columns, json.loads(body, parse_int=float)]
    text = json.dumps(values, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _array(_: type, nested: Any) -> Any:
    # JSON has no NaN, so it was written as null.
    return np.array(nested, dtype=float)
