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
from leastwise.numeric import Indices
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.problem import Problem, Solver


class UnionDesign:
    """The columns of several formulas side by side, so that one summary serves them all."""

    def __init__(self, data: PreparedData, formulas: Iterable[Formula]) -> None:
        """A curve with parameters has no columns here."""
        formulas, resolver = list(dict.fromkeys(formulas)), data.resolver()
        self._data, self._own = data, dict[Formula, Layout]()
        # Those that the data do not allow, such as more centres than rows.
        self.refused: dict[Formula, FormulaError] = {}
        columns = {Column(): INTERCEPT}
        for formula in (formula for formula in formulas if not formula.curve):
            try:
                self._own[formula] = resolver.columns(formula, products=True)
                columns |= self._own[formula]
            except FormulaError as error:
                self.refused[formula] = error
        self.design = data.with_response(resolver, columns, all(f.intercept for f in formulas))
        places = {column: index for index, column in enumerate(columns)}
        # By formula: where its columns lie in the design.
        self.positions: dict[Formula, Indices] = {
            f: np.array([places[column] for column in own], np.intp) for f, own in self._own.items()
        }
        self._designs: dict[Formula, Design] = {}
        self._solvers: dict[Formula, Solver] = {}

    @cached_property
    def wide(self) -> frozenset[Formula]:
        """The formulas that are too wide for summaries."""
        n_outputs = len(self.design.output_names)
        large = (
            formula
            for formula, own in self._own.items()
            if len(own) * n_outputs > FEW_COLUMNS
            or any(term.kind in PENALISED_KINDS for term in own.terms)
            or (formula.absorbed and not self._data.family.is_least_squares)
        )
        return frozenset(f for f in large if choose_solver(self.problem(f)).is_wide)

    def size(self, formula: Formula) -> int:
        """How many columns or parameters it has; 0 if it was refused."""
        return len(formula.curve.names if formula.curve else self._own.get(formula, ()))

    def design_of(self, formula: Formula) -> Design:
        if formula not in self._designs:
            self._designs[formula] = self.design.with_layout(self._own[formula])
        return self._designs[formula]

    def problem(self, formula: Formula) -> Problem:
        """A formula's problem on all the rows."""
        rows = self._data.training_rows(self.design_of(formula))
        return problem_of(rows, self._data.family, self._data.settings, for_validation=True)

    def solver(self, formula: Formula) -> Solver:
        """The one that fits a formula on every split."""
        if formula not in self._solvers:
            problem = self.problem(formula)
            problem = problem if formula in self.wide else replace(problem, method="direct")
            self._solvers[formula] = choose_solver(problem)
        return self._solvers[formula]
