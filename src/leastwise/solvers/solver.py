"""What a solver must provide. `choose` says which one a problem gets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from leastwise.errors import FitError
from leastwise.numeric import Matrix
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.strengths import Strength


class Undetermined(FitError):
    """Columns depend on each other, and only the direct way can say which to drop."""


class Solver(ABC):
    """A way from a problem to its solution. It neither prints nor reads files."""

    def __init__(self, *, is_wide: bool = False) -> None:
        """One that `is_wide` never forms a summary of all the columns."""
        self.is_wide = is_wide

    @abstractmethod
    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """The minimum; FitError if there is none. `start` solves a problem that is nearby."""

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        """A solution for each strength, up to the first that has none. Put the largest first."""
        start = problem.near
        for strength in strengths:
            try:
                solution = self.solve(problem.at(strength), start)
            except FitError:
                return
            if not solution.report.converged:
                return
            start = solution.coef.hi
            yield solution
