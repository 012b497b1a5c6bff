"""One equation for all the groups: the sum of each group's, times whether a row is in it."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from leastwise.equation.build import Equation, Line, build
from leastwise.equation.reading import Reading
from leastwise.equation.tree import total
from leastwise.errors import FitError
from leastwise.model.groups import Groups


def build_groups(groups: Groups) -> Equation:
    """A row in a group without a model gets no result."""
    grouping, reading = groups.grouping, Reading(groups.example)
    each = [
        build(msgspec.structs.replace(m, markers=grouping.markers)) for m in groups.models.values()
    ]
    first = each[0]
    if any((own.levels, own.daubechies) != (first.levels, first.daubechies) for own in each):
        raise FitError(
            "the groups' models have different levels or wavelets, so they share no equation.\n"
            "Fit one group with --where, or in the library take model.group(name)."
        )
    tests = [reading.indicator(grouping.by, k) for k in groups.fitted_levels]

    def joined(lines: Sequence[Line]) -> Line:
        summands = [(1.0, (*test, line.value)) for test, line in zip(tests, lines, strict=True)]
        return replace(lines[0], value=total(summands))

    subject, levels = reading.known_levels(grouping.by)
    return replace(
        first,
        inputs={name: grouping.inputs[name] for name in groups.predictors},
        categories=[*first.categories, grouping.by],
        levels=[*first.levels, (subject, [levels[k] for k in groups.fitted_levels])],
        spellings=reading.spellings,
        steps=list(map(joined, zip(*(own.steps for own in each), strict=True))),
        results=list(map(joined, zip(*(own.results for own in each), strict=True))),
    )
