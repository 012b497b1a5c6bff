"""Detail on top of the models of a search: what it may use, and what it is fitted to."""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.design.detail import Axis, Detail, positions_on
from leastwise.formula.syntax import column_names, unparse
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Vector
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.selection.automatic.grow import Grown
from leastwise.selection.automatic.parts import Part, Parts
from leastwise.selection.detail.all_rows import Readable, fitted_to_all
from leastwise.selection.detail.search import Recipe
from leastwise.selection.detail.side import Side
from leastwise.selection.detail.tables import ranks_of
from leastwise.selection.detail.target import Target, against_average
from leastwise.summary.dataset import Dataset


class Detailer:
    """Fits detail on any rows of one sample."""

    def __init__(self, parts: Parts, own: Sequence[Part], directions: Mapping[str, int]) -> None:
        """It leaves out the inputs that have a direction, and so cannot break one."""
        self._rows, self._weights = parts.rows, parts.weights
        self.own = [part for part in own if not _has_direction(part, directions)]
        self._axes = [self._axis(part) for part in self.own]
        self._positions = positions_on(self._axes, self._rows)

    def side(self, model: Grown, rows: Indices) -> Side:
        """The tables that these rows give, for a model that was fitted to them."""
        target = Target(model.response.family, model.response.y, self._weights, self._positions)
        return Side(self._axes, target, rows, model.readable_eta(), self._importance(model))

    def needed(self, recipe: Recipe) -> list[Part]:
        """The own effects of the inputs that a recipe has found a use for."""
        each = zip(self.own, self._axes, strict=True)
        return [part for part, axis in each if axis.expression in recipe.used]

    def final(
        self, recipe: Recipe, model: Grown, fitted: Fitted, dataset: Dataset
    ) -> Detail | None:
        """For the refit of a model to all the rows, over the inputs that it reads already."""
        kept = {found for part in model.kept for found in part.inputs}
        chosen = [j for j, part in enumerate(self.own) if part.inputs[0] in kept]
        if len(chosen) < 2:
            return None
        readable, rows = Readable.of(fitted), self._rows
        y, axes = readable.encoder.responses(rows), [self._axes[j] for j in chosen]
        target = Target(readable.family, y, self._weights, self._positions[chosen])
        importance = self._importance(model)[chosen]
        detail = recipe.detail(
            Side(axes, target, np.arange(len(y)), readable.eta(rows), importance)
        )
        if rows.size < dataset.counts.used:
            return fitted_to_all(detail, readable, dataset, rows)
        return detail

    def _axis(self, part: Part) -> Axis:
        (found,) = part.inputs
        if found.levels:
            return part.design.categories[0]
        return ranks_of(unparse(found.node), self._rows.values(unparse(found.node)))

    def _importance(self, model: Grown) -> Vector:
        """By axis: the standard deviation of the effects that its input has a part in."""
        variances = dict.fromkeys((part.inputs[0] for part in self.own), 0.0)
        for part, effects in model.effects():
            for found in variances.keys() & part.inputs:
                variances[found] += float(against_average(effects).var(axis=0).sum())
        return np.sqrt(list(variances.values()))


def _has_direction(part: Part, directions: Mapping[str, int]) -> bool:
    (found,) = part.inputs
    is_named = not directions.keys().isdisjoint(column_names(found.node))
    return is_named or (EVERY_NUMBER in directions and not found.levels)
