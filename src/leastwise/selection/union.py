"""Several formulas over one design that holds all their columns."""

from collections.abc import Iterable
from functools import cached_property

import msgspec
import numpy as np

from leastwise.design.design import INTERCEPT, Column, Design
from leastwise.design.profile import Profile
from leastwise.errors import FormulaError
from leastwise.fitting.prepare import Study
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Mask
from leastwise.solvers.effort import is_wide


class UnionDesign:
    def __init__(self, study: Study, profile: Profile, formulas: Iterable[Formula]) -> None:
        formulas = list(dict.fromkeys(formulas))
        study.needs(factor for formula in formulas for factor in formula.factors)
        resolver = study.resolver(profile)
        self._own: dict[Formula, dict[Column, str]] = {}
        # Those that the data do not allow, such as more centres than rows.
        self.refused: dict[Formula, FormulaError] = {}
        for formula in formulas:
            try:
                self._own[formula] = resolver.columns(formula, products=True)
            except FormulaError as error:
                self.refused[formula] = error
        columns = {Column(): INTERCEPT}
        for own in self._own.values():
            columns |= own
        self.design = study.with_response(resolver, columns, all(f.intercept for f in formulas))
        self._positions = {column: index for index, column in enumerate(columns)}
        self._study = study

    @cached_property
    def wide(self) -> frozenset[Formula]:
        """Those that are scored by descent."""
        settings = self._study.settings
        if settings.solver in ("direct", "pinv") or settings.firth:
            return frozenset()
        dataset = self._study.dataset
        return frozenset(f for f in self._own if is_wide(dataset, self.design_of(f)))

    @property
    def narrow(self) -> list[Formula]:
        return [formula for formula in self._own if formula not in self.wide]

    def positions(self, formula: Formula) -> Indices:
        """Of a formula's columns in the design."""
        return np.array([self._positions[column] for column in self._own[formula]], np.intp)

    def size(self, formula: Formula) -> int:
        return len(self._own.get(formula, ()))

    def design_of(self, formula: Formula) -> Design:
        own = self._own[formula]
        return msgspec.structs.replace(self.design, columns=tuple(own), names=tuple(own.values()))

    def layout(self, formula: Formula) -> Indices:
        """Where the columns of `design_of(formula)`'s whole matrix lie in the pool's."""
        y = range(self.design.y.start, self.design.y.stop)
        return np.array([*self.positions(formula), *y, *[0] * (not formula.intercept)], np.intp)

    @cached_property
    def unit_free(self) -> Mask:
        return np.array([self.design.is_unit_free(column) for column in self.design.columns])

    @cached_property
    def output_weights(self) -> tuple[np.ndarray, float]:
        """Weights that pool the solver's squared errors over outputs, and their root's unit."""
        scales = np.array([y.scale for y in self.design.output_variables])
        return (scales.min() / scales) ** 2 / len(scales), 1 / float(scales.min())
