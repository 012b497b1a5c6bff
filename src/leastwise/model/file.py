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
from leastwise.errors import LeastwiseError, ModelFileError
from leastwise.model.consistency import check_consistent
from leastwise.model.fitted import Fitted

FORMAT = "leastwise-model"
VERSION = 1


class _Envelope(msgspec.Struct):
    format: str
    version: int
    checksum: str = ""
    # The order of the model's inputs, which a database or `jq -S` would lose from an object.
    columns: tuple[str, ...] = ()
    model: msgspec.Raw = msgspec.Raw(b"null")


def save(fitted: Fitted, path: PathLike) -> None:
    body = msgspec.json.encode(fitted, enc_hook=lambda array: array.tolist())
    limits.MODEL_BYTES.check(len(body), "The model")
    with replacing(path) as draft:
        columns = tuple(fitted.inputs)
        envelope = _Envelope(FORMAT, VERSION, checksum(columns, body), columns, msgspec.Raw(body))
        draft.write_bytes(msgspec.json.encode(envelope) + b"\n")


def load(path: PathLike) -> Fitted:
    remedy = "Save one with: leastwise fit DATA FORMULA -o model.json"
    try:
        file = Path(path).expanduser()
        limits.MODEL_BYTES.check(file.stat().st_size, str(path))
        # An editor may have saved it again with a byte-order mark, or as UTF-16.
        content = file.read_bytes()
        text = content.decode(json.detect_encoding(content))
        envelope = msgspec.json.decode(text, type=_Envelope)
    except OSError as error:
        raise ModelFileError(
            f"cannot read the model {path}: {error.strerror}.\n{remedy}"
        ) from error
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ModelFileError(
            f"{path} is not a leastwise model, or is damaged: {error}.\n{remedy}"
        ) from error
    if envelope.format != FORMAT or envelope.version < 1:
        raise ModelFileError(f"{path} is not a leastwise model.\n{remedy}")
    if envelope.version > VERSION:
        raise ModelFileError(
            f"{path} is a model of format version {envelope.version}, from a newer leastwise; "
            f"this one reads up to version {VERSION}.\nUpgrade leastwise."
        )
    try:
        if checksum(envelope.columns, bytes(envelope.model)) != envelope.checksum:
            raise ValueError("its contents do not match its checksum")
        fitted = msgspec.json.decode(envelope.model, type=Fitted, dec_hook=_array)
        inputs = {name: fitted.inputs[name] for name in envelope.columns}
        fitted = msgspec.structs.replace(fitted, inputs=inputs)
        check_consistent(fitted)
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
            f"the model {path} is damaged: {str(error).splitlines()[0]}.\n"
            "Restore it from a copy, or fit it again."
        ) from error
    return fitted


def checksum(columns: Sequence[str], body: bytes) -> str:
    """Of the values, so that indenting, sorting keys or respelling numbers does no harm."""
    values = [columns, json.loads(body, parse_int=float)]
    text = json.dumps(values, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _array(_: type, nested: Any) -> Any:
    # JSON has no NaN, so it was written as null.
    return np.array(nested, dtype=float)
