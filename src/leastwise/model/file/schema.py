"""The present format version: these structs, and the live ones that they lead to.

A test holds them all to a pinned schema. Once that is released, a change needs a new version.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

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

    @property
    def kind(self) -> type:
        """What `model` holds."""
        return SavedGroups if self.grouped else Fitted


class _Arrays(msgspec.Struct):
    arrays: dict[str, dict[str, msgspec.Raw]] = {}


def unknown_in_envelope(content: bytes) -> Iterator[str]:
    """The paths of the fields outside `model` that this version lacks. It reads only keys."""
    outline: dict[str, Any] = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    outline["arrays"] = msgspec.json.decode(content, type=_Arrays).arrays
    return (path.removeprefix(".") for path in _unknown(outline, _type(Envelope)))


def unknown_in_model(model: Any, kind: type) -> Iterator[str]:
    """The paths of the fields that this version lacks, in `model` as plain dicts and lists."""
    return (f"model{path}" for path in _unknown(model, _type(kind)))


def _unknown(value: Any, expected: inspect.Type) -> Iterator[str]:
    """Values of the wrong type are left for the decoder to refuse."""
    for key, item, item_type in _parts(value, expected):
        if item_type is None:
            yield f".{key}"
        elif isinstance(item, dict | list):
            yield from (f".{key}{path}" for path in _unknown(item, item_type))


def _parts(value: Any, expected: inspect.Type) -> Iterator[tuple[Any, Any, inspect.Type | None]]:
    """Each key or index, with its item and the type that the item should have, if any."""
    match expected, value:
        case inspect.UnionType(types=options), _:
            for option in options:
                yield from _parts(value, option)
        case inspect.StructType(cls=cls, tag_field=tag_field, tag=tag), dict():
            if value.get(tag_field) == tag:
                fields = _fields(cls)
                yield from ((k, v, fields.get(k)) for k, v in value.items() if k != tag_field)
        case inspect.DictType(value_type=item_type), dict():
            yield from ((key, item, item_type) for key, item in value.items())
        case inspect.CollectionType(item_type=item_type), [dict(), *_]:
            yield from ((index, item, item_type) for index, item in enumerate(value))


@cache
def _type(kind: type) -> Any:
    return inspect.type_info(kind)


@cache
def _fields(kind: type) -> dict[str, inspect.Type]:
    return {field.encode_name: field.type for field in _type(kind).fields}
