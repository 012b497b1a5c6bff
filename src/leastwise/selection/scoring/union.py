"""Several formulas over one design that holds all their columns."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from leastwise.design.design import INTERCEPT, Column, Design, Layout
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.errors import FormulaError
from leastwise.fitting.prepare import PreparedData
from leastwise.fitting.problem import problem_of
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Mask
from leastwise.penalties.ridge import unit_free
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.problem import Problem, Solver


class UnionDesign:
    """The columns of several formulas side by side, so that one summary serves them all."""

    def __init__(self, data: PreparedData, formulas: Iterable[Formula]) -> None:
        formulas, resolver = list(dict.fromkeys(formulas)), data.resolver()
        self._own: dict[Formula, Layout] = {}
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
        self.design = data.with_response(resolver, columns, all(f.intercept for f in formulas))
        self._positions = {column: index for index, column in enumerate(columns)}
        self._data = data
        self._designs: dict[Formula, Design] = {}
        self._placed: dict[Formula, Indices] = {}

    def problem(self, formula: Formula) -> Problem:
        """A formula's problem on all the rows."""
        rows = self._data.training_rows(self.design_of(formula))
        return problem_of(rows, self._data.family, self._data.settings, for_validation=True)

    def solver(self, formula: Formula) -> Solver:
        """The one that the user's settings give it."""
        return choose_solver(self.problem(formula))

    @cached_property
    def wide(self) -> frozenset[Formula]:
        """Those that are too wide for summaries."""
        n_outputs = len(self.design.output_names)
        large = [f for f in self._own if self.size(f) * n_outputs > FEW_COLUMNS]
        large += [
            f for f, own in self._own.items() if any(t.kind in PENALISED_KINDS for t in own.terms)
        ]
        large += [f for f in self._own if f.absorbed and not self._data.family.is_least_squares]
        return frozenset(f for f in large if self.solver(f).is_wide)

    def narrow(self) -> "UnionDesign":
        """Of the formulas that are not wide."""
        if not self.wide:
            return self
        constant = replace(next(iter(self._own)), terms=(), intercept=True)
        return UnionDesign(self._data, [*(f for f in self._own if f not in self.wide), constant])

    def positions(self, formula: Formula) -> Indices:
        """Of a formula's columns in the design."""
        if formula not in self._placed:
            own = self._own[formula]
            self._placed[formula] = np.array([self._positions[c] for c in own], np.intp)
        return self._placed[formula]

    def size(self, formula: Formula) -> int:
        return len(self._own.get(formula, ()))

    def design_of(self, formula: Formula) -> Design:
        if formula not in self._designs:
            self._designs[formula] = self.design.with_layout(self._own[formula])
        return self._designs[formula]

    def layout(self, formula: Formula) -> Indices:
        """Where the columns of `design_of(formula)`'s whole matrix lie in this one."""
        y = range(self.design.y.start, self.design.y.stop)
        return np.array([*self.positions(formula), *y, *[0] * (not formula.intercept)], np.intp)

    @cached_property
    def unit_free(self) -> Mask:
        return unit_free(self.design)

    @cached_property
    def output_weights(self) -> tuple[np.ndarray, float]:
        """Weights that pool the solver's squared errors over outputs, and their root's unit."""
        scales = np.array([y.scale for y in self.design.output_variables])
        return (scales.min() / scales) ** 2 / len(scales), 1 / float(scales.min())
