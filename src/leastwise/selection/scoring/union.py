"""Several formulas over one design that holds all their columns, and the winner's share of it."""

import math
from collections.abc import Callable, Iterable, Iterator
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
from leastwise.selection.scoring.summaries import Pile
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import Problem, Solver, TrainingRows
from leastwise.summary.gram import Gram
from leastwise.summary.qr import QRSummary

_LARGEST_EXPONENT = 200  # of a scale, whose square must not overflow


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


def with_summary(rows: TrainingRows, source: Design, pile: Pile) -> TrainingRows:
    """The rows with their summary, if `pile` is that of a design which holds their columns."""
    target, pieces = rows.design, dict[object, int]()
    rest = ("outputs", "classes", "offsets", "fills", "bounds")
    if any(getattr(source, name) != getattr(target, name) for name in rest):
        return rows
    known = {key: (j, scale) for j, (key, scale) in enumerate(_described(source, pieces))}
    wanted = list(_described(target, pieces))
    if not all(scale and key in known and known[key][1] for key, scale in wanted):
        return rows
    others = [*range(source.y.start, source.y.stop), *[0] * (not target.intercept)]
    pile = pile.of_columns(np.array([known[key][0] for key, _ in wanted] + others))
    # These are powers of two, so exact.
    ratios = np.array([scale / known[key][1] for key, scale in wanted] + [1.0] * len(others))
    if not pile.is_rough:
        return _SummarisedRows(rows, QRSummary(pile.rows * ratios, pile.n_rows))
    return _SummarisedRows(rows, Gram(pile.gram().products * ratios * ratios[:, None], pile.n_rows))


def _described(design: Design, pieces: dict[object, int]) -> Iterator[tuple[object, float]]:
    """Each column in words that another design shares, and its scale: 0 if that is extreme."""
    numbers = [pieces.setdefault(piece, len(pieces)) for piece in design.pieces]
    for column in design.columns:
        variables = [(design.variables[number], k) for number, k in column.powers]
        powers = frozenset((v.expression, v.shift, k) for v, k in variables)
        parts = frozenset((numbers[number], index) for number, index in column.parts)
        exponent = sum(math.log2(v.scale) * k for v, k in variables)
        yield (powers, parts), 2.0 ** round(exponent) if abs(exponent) < _LARGEST_EXPONENT else 0.0


class _SummarisedRows(TrainingRows):
    """Rows whose summary is known. Only a Gram matrix that proves too rough costs a pass."""

    def __init__(self, rows: TrainingRows, known: Gram | QRSummary) -> None:
        super().__init__(rows.dataset, rows.design, rows.weight, rows._response_means)
        self._known = known
        if isinstance(known, QRSummary):
            self._summary = known

    def try_gram(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit | None:
        assert isinstance(self._known, Gram)
        summary = QRSummary.from_gram(self._known, len(self.design.columns))
        if summary is None or not (linear := solve(summary)).is_accurate(from_gram=True):
            return None
        self._summary, self.from_gram = summary, True
        return linear
