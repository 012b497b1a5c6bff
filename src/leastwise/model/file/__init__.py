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
from leastwise.model.groups import Grouping, Groups

FORMAT = "leastwise-model"
VERSION = 2
_REMEDY = "Save one with: leastwise fit DATA FORMULA -o model.json"


class _SavedGroups(msgspec.Struct):
    grouping: Grouping
    models: list[Fitted]  # of the levels that have one, in order


class _Envelope(msgspec.Struct, omit_defaults=True):
    format: str
    version: int
    checksum: str = ""
    # The order of the model's inputs, which a database or `jq -S` would lose from an object.
    columns: tuple[str, ...] = ()
    model: msgspec.Raw = msgspec.Raw(b"null")
    grouped: bool = False


def save(fitted: Fitted | Groups, path: PathLike) -> None:
    content = dumps(fitted)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: PathLike) -> Fitted | Groups:
    try:
        file = Path(path).expanduser()
        limits.MODEL_BYTES.check(file.stat().st_size, str(path))
        content = file.read_bytes()
    except OSError as error:
        raise ModelFileError(
            f"cannot read the model {path}: {error.strerror}.\n{_REMEDY}"
        ) from error
    return loads(content, str(path))


def dumps(fitted: Fitted | Groups) -> bytes:
    """The file's content, in the oldest version that can hold the model."""
    if isinstance(fitted, Groups):
        saved = _SavedGroups(fitted.grouping, list(fitted.models.values()))
        version, body, columns = VERSION, _encoded(saved), tuple(fitted.grouping.inputs)
    else:
        # Version 1 stores no terms: they are worked out again on loading.
        bare = msgspec.structs.replace(fitted.design, listed_terms=())
        version, body = 1, _encoded(msgspec.structs.replace(fitted, design=bare))
        if not v1.can_hold(body):
            version, body = VERSION, _encoded(fitted)
        columns = tuple(fitted.inputs)
    limits.MODEL_BYTES.check(len(body), "The model")
    envelope = _Envelope(
        FORMAT,
        version,
        checksum(columns, body),
        columns,
        msgspec.Raw(body),
        isinstance(fitted, Groups),
    )
    return msgspec.json.encode(envelope) + b"\n"


def loads(content: bytes, name: str) -> Fitted | Groups:
    """The model in a file's content. `name` is for messages."""
    envelope = _envelope(content, name)
    try:
        if checksum(envelope.columns, bytes(envelope.model)) != envelope.checksum:
            raise ValueError("its contents do not match its checksum")
        return _groups(envelope) if envelope.grouped else _model(envelope)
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


def _model(envelope: _Envelope) -> Fitted:
    if envelope.version == 1:
        msgspec.json.decode(envelope.model, type=v1.Model)
    fitted = _checked(msgspec.json.decode(envelope.model, type=Fitted, dec_hook=_array), envelope)
    if envelope.version > 1:
        return fitted
    types = {name: found.type for name, found in fitted.inputs.items()}
    design = recover_terms(fitted.design, fitted.formula, types)
    return msgspec.structs.replace(fitted, design=design)


def _groups(envelope: _Envelope) -> Groups:
    saved = msgspec.json.decode(envelope.model, type=_SavedGroups, dec_hook=_array)
    inputs = {name: saved.grouping.inputs[name] for name in envelope.columns}
    grouping = msgspec.structs.replace(saved.grouping, inputs=inputs)
    levels = [k for k, level in enumerate(grouping.by.levels) if level not in grouping.failed]
    if not levels or grouping.by.name not in inputs:
        raise ValueError("its groups do not fit the rest")
    models = [_checked(model, envelope) for model in saved.models]
    return Groups(grouping, dict(zip(levels, models, strict=True)).__getitem__)


def _checked(fitted: Fitted, envelope: _Envelope) -> Fitted:
    """With its inputs in their order."""
    inputs = {name: fitted.inputs[name] for name in envelope.columns if name in fitted.inputs}
    fitted = msgspec.structs.replace(fitted, inputs=inputs)
    check_consistent(fitted)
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


def _encoded(fitted: msgspec.Struct) -> bytes:
    return msgspec.json.encode(fitted, enc_hook=lambda array: array.tolist())


def checksum(columns: Sequence[str], body: bytes) -> str:
    """Of the values, so that indenting, sorting keys or respelling numbers does no harm."""
    values = [columns, json.loads(body, parse_int=float)]
    text = json.dumps(values, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _array(_: type, nested: Any) -> Any:
    # JSON has no NaN, so it was written as null.
    return np.array(nested, dtype=float)
