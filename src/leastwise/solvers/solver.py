"""What a solver must provide. To add one, write a subclass and list it in `choose`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from leastwise.errors import FitError
from leastwise.numeric import Matrix
from leastwise.settings import Strength
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution


class Solver(ABC):
    """A way from a problem to its solution. It neither prints nor reads files."""

    title: ClassVar[str]  # for messages: "Newton's method"
    # Those of `Problem.demands` that it can meet. It refuses any other, also one added later.
    handles: ClassVar[frozenset[str]] = frozenset()
    # Whether it forms nothing that is columns by columns.
    is_wide: ClassVar[bool] = False
    # Whether it fits the family's own parameters itself.
    fits_family: ClassVar[bool] = False

    def refusal(self, problem: Problem) -> str | None:
        """Why it cannot solve this problem, and on a second line what to do; None if it can."""
        unmet = sorted(problem.demands - self.handles)
        if not unmet:
            return None
        met = " and ".join(sorted(problem.demands & self.handles)) or self.title
        return f"{met} cannot be combined with {unmet[0]}.\nLeave one of them out."

    @abstractmethod
    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """The minimum; FitError if there is none. `start` solves a problem that is nearby."""

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        """A solution for each strength, up to the first that has none. Put the largest first."""
        start = None
        for strength in strengths:
            try:
                solution = self.solve(problem.at(strength), start)
            except FitError:
                return
            if not solution.report.converged:
                return
            start = solution.coef.hi
            yield solution
