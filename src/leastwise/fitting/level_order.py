"""Says when a Categorical's or an Enum's own order is not the one that the model uses."""

import json
from collections.abc import Iterator

import msgspec

from leastwise.data.source import Source
from leastwise.formula.syntax import quote
from leastwise.model.fitted import Fitted
from leastwise.notes import Note


def with_level_order_notes(fitted: Fitted, source: Source) -> Fitted:
    """The model, with a note on each column that declares another first level."""
    notes = tuple(_notes(fitted, source))
    return msgspec.structs.replace(fitted, notes=fitted.notes + notes) if notes else fitted


def _notes(fitted: Fitted, source: Source) -> Iterator[Note]:
    design = fitted.design
    for category in (*design.categories, *filter(None, [design.classes])):
        name, levels = category.name, set(category.levels)
        chosen = f"factor({quote(name)}," in fitted.formula
        if category is design.classes and fitted.settings.positive:
            continue
        if category.role != "plain" or name not in fitted.inputs or chosen:
            continue
        first = next((level for level in source.declared_levels(name) if level in levels), None)
        if first not in (None, category.levels[0]):
            message = (
                f'The table puts "{first}" first among the levels of {name}, but they are sorted '
                f'here, so the reference is "{category.levels[0]}". To change that, write '
                f"factor({quote(name)}, ref={json.dumps(first, ensure_ascii=False)}), or give the "
                "whole order with levels=[...]."
            )
            yield Note("level-order", message, (name,))
