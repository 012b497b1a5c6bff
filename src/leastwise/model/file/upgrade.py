"""Converts the models of earlier format versions to the present one.

Each version's schema is frozen in tests/surface/models. A test fails when a live struct drops a
field of one, or changes a default that its files leave out, unless this module makes up for it.
"""

import msgspec

from leastwise.design.recover import recover_terms
from leastwise.model.fitted import Fitted

# What a file of version 1 or 2 meant by leaving a setting out, where that has changed since.
OLD_SETTINGS = {"se": "classical"}

_Fields = dict[str, msgspec.Raw]


def upgraded(body: msgspec.Raw, grouped: bool) -> msgspec.Raw:
    """The JSON of a model of version 1 or 2, as the present version would have written it."""
    fields = msgspec.json.decode(body, type=_Fields)
    if grouped:
        models = msgspec.json.decode(fields["models"], type=list[msgspec.Raw])
        fields["models"] = _raw([upgraded(model, False) for model in models])
    else:
        fields["settings"] = _raw(OLD_SETTINGS | msgspec.json.decode(fields["settings"]))
    return _raw(fields)


def with_terms(fitted: Fitted) -> Fitted:
    """A model of version 1, which stored no terms, with those of its formula."""
    types = {name: found.type for name, found in fitted.inputs.items()}
    design = recover_terms(fitted.design, fitted.formula, types)
    return msgspec.structs.replace(fitted, design=design)


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
