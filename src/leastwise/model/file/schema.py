"""The present format version: these structs, and the live ones that they lead to.

A test holds them all to a pinned schema. Once that is released, a change needs a new version.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from leastwise.model.file.packed import Packed
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Grouping


class SavedGroups(msgspec.Struct):
    grouping: Grouping
    models: list[Fitted]  # of the levels that have one, in order


class Envelope(msgspec.Struct, omit_defaults=True):
    """Version 1 has neither `grouped` nor `arrays`."""

    format: str
    version: int
    checksum: str
    # The order of the model's inputs, which a database or `jq -S` would lose from an object.
    columns: tuple[str, ...]
    model: msgspec.Raw
    grouped: bool = False
    arrays: dict[str, Packed] = {}


class _Arrays(msgspec.Struct):
    arrays: dict[str, dict[str, msgspec.Raw]] = {}


def outline(content: bytes) -> dict[str, Any]:
    """The keys of a file's envelope and of its packed arrays, whose values are left unread."""
    keys = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    return keys | {"arrays": msgspec.json.decode(content, type=_Arrays).arrays}


def unknown_fields(written: Any, decoded: Any, path: str = "") -> Iterator[str]:
    """The paths of the fields, in plain dicts and lists, that decoding them passed over."""
    if isinstance(written, dict) and isinstance(decoded, msgspec.Struct):
        tag, decoded = decoded.__struct_config__.tag_field, msgspec.structs.asdict(decoded)
        yield from (path + key for key in written if key not in decoded and key != tag)
    if isinstance(written, dict):
        for key, item in written.items():
            if isinstance(item, dict | list) and key in decoded:
                yield from unknown_fields(item, decoded[key], f"{path}{key}.")
    elif isinstance(written, list) and dict in map(type, written):
        for index, pair in enumerate(zip(written, decoded, strict=True)):
            yield from unknown_fields(*pair, f"{path}{index}.")
