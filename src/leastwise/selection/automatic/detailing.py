"""Detail on top of the models of a search: what it may use, and whether it earns its place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from leastwise.design.detail import Axis, Detail, positions_on
from leastwise.families.family import Family
from leastwise.formula.syntax import unparse
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Vector
from leastwise.selection.automatic.grow import Grown
from leastwise.selection.automatic.parts import Part, Parts
from leastwise.selection.detail.all_rows import Readable, fitted_to_all
from leastwise.selection.detail.side import Side, Trial, best_weights
from leastwise.selection.detail.tables import Target, against_average, ranks_of
from leastwise.selection.plan import Split
from leastwise.selection.scoring.models import BareModel
from leastwise.summary.dataset import Dataset

_SCREENED_ROWS = 1_000  # held out, on which a cheap trial decides whether to go on
_FEW_CENTRES, _MOST_CENTRES = 120, 800
# Shares of the loss that the cheap trial must save: in all, and by its radial bases.
_PROMISING, _PROMISING_BASES = 0.01, 0.01


def takes_detail(family: Family, base: Formula) -> bool:
    """Tables are judged by a likelihood, and a classifier's terms are weighed as a whole."""
    if family.models_classes:
        return family.name in ("binomial", "multinomial") and not base.offsets
    return family.is_likelihood


class Detailer:
    """Fits detail on any rows of one sample, by the recipe that `validated` settles."""

    def __init__(self, parts: Parts, own: Sequence[Part]) -> None:
        """It leaves out the inputs that have a direction, and so cannot break one."""
        self._rows = parts.rows
        self._own = [part for part in own if not part.inputs[0].has_direction(parts.directions)]
        self._axes = [self._axis(part) for part in self._own]
        self._positions = positions_on(self._axes, self._rows)
        self._n_centres = 0
        self._weights: Vector = np.empty(0)
        self.needed: list[Part] = []  # the own effects of the inputs that most splits have used

    def validated(
        self, fits: Mapping[tuple[int, ...], tuple[Grown, Indices]], held: Mapping[Split, Indices]
    ) -> dict[Split, Detail]:
        """Each split's detail, at weights that its held-out rows had no part in.

        `fits` has a model and its rows for each training side. Nothing if a cheap trial fails.
        """
        splits = [split for split in held if len(held[split])]
        if len(splits) < 2 or len(self._own) < 2:
            return {}
        side_of = cache(lambda train: self._side(*fits[train]))

        def trials(chosen: Sequence[Split], n_centres: int) -> list[Trial]:
            for train in {split.train for split in chosen}:
                side_of(train).fit_radial(n_centres)
            return [side_of(split.train).trial(held[split]) for split in chosen]

        # Forward in time, the last splits have the most rows to fit on.
        sizes = np.cumsum([len(held[split]) for split in reversed(splits)])
        first = splits[-1 - int(np.searchsorted(sizes[:-1], _SCREENED_ROWS)) :]
        without, saved = (best_weights(trials(first, n))[1] for n in (0, _FEW_CENTRES))
        # A share of the squared error is half that share of the RMSE.
        family = side_of(first[0].train).target.family
        if saved < _PROMISING * (1 if family.models_classes else 2):
            return {}
        self._n_centres = _MOST_CENTRES if saved - without >= _PROMISING_BASES else 0
        every, details = dict(zip(splits, trials(splits, self._n_centres), strict=True)), {}
        self._weights, _ = best_weights(list(every.values()))
        for split in held:
            others = [trial for other, trial in every.items() if other != split]
            details[split] = side_of(split.train).detail(best_weights(others, self._weights)[0])
        uses = Counter(axis.expression for detail in details.values() for axis in detail.axes)
        each = zip(self._own, self._axes, strict=True)
        self.needed = [part for part, axis in each if 2 * uses[axis.expression] > len(details)]
        return details

    def detail(self, model: Grown, rows: Indices) -> Detail:
        """For a model that was fitted to these rows."""
        return self._by_recipe(self._side(model, rows))

    def final(self, model: Grown, fitted: Fitted, dataset: Dataset) -> Detail | None:
        """For the refit of a model to all the rows, over the inputs that it reads already."""
        kept = {found for part in model.parts for found in part.inputs}
        chosen = [j for j, part in enumerate(self._own) if part.inputs[0] in kept]
        if len(chosen) < 2:
            return None
        rows, axes = self._rows, [self._axes[j] for j in chosen]
        readable = Readable(fitted.distribution, BareModel(fitted.design, fitted.coef))
        target, eta = readable.target(axes, rows), readable.model.eta(rows)
        side = Side(axes, target, np.arange(rows.size), eta, self._importance(model)[chosen])
        detail, is_whole = self._by_recipe(side), rows.size >= dataset.counts.used
        return detail if is_whole else fitted_to_all(detail, readable, dataset, rows)

    def _by_recipe(self, side: Side) -> Detail:
        side.fit_radial(self._n_centres)
        return side.detail(self._weights)

    def _side(self, model: Grown, rows: Indices) -> Side:
        response, weights = model.response, self._rows.weights_or_ones
        target = Target(response.family, response.y, weights, self._positions)
        return Side(self._axes, target, rows, model.readable_eta, self._importance(model))

    def _axis(self, part: Part) -> Axis:
        (found,) = part.inputs
        if found.levels:
            return part.design.category_of(part.design.terms[0])
        return ranks_of(unparse(found.node), self._rows.values(unparse(found.node)))

    def _importance(self, model: Grown) -> Vector:
        """By axis: the standard deviation of the effects that its input has a part in."""
        variances = dict.fromkeys((part.inputs[0] for part in self._own), 0.0)
        for part, coef in model.effects.items():
            for found in variances.keys() & part.inputs:
                variances[found] += float(against_average(part.x @ coef).var(axis=0).sum())
        return np.sqrt(list(variances.values()))
