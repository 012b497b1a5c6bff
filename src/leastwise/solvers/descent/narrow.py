"""Iterative fits of narrow models, which keep the exact way's errors, aliasing and checks."""

from dataclasses import replace

import numpy as np

from leastwise.descent_options import STOCHASTIC
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.solvers.core.solver import Newton
from leastwise.solvers.descent.cost import Cost, Squares, step_curvature
from leastwise.solvers.descent.objective import Likelihood, Objective
from leastwise.solvers.descent.run import Descent
from leastwise.solvers.descent.stopping import NearMinimum
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.solvers.solver import Solver
from leastwise.summary.moments import summary_moments


class NarrowDescent(Solver):
    """The method that was asked for, run until it is near the exact solution."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        asked, design, quadratic = (
            problem.descent,
            problem.design,
            problem.family.is_least_squares,
        )
        assert asked is not None
        exact = (Direct() if quadratic else Newton()).solve(problem, start)
        linear, rows = problem.linear, None
        problem = replace(problem, family=exact.family or problem.family)
        x, y = linear.summary.r[:, design.x], linear.summary.r[:, design.y]
        penalty = linear.penalty.hessian
        objective: Objective = Squares(x, y, penalty)
        if not quadratic:
            objective = rows = Likelihood(problem.rows.batches, problem.family, linear.penalty)
        elif asked.method in STOCHASTIC:
            rows = Likelihood(problem.rows.batches, problem.family, linear.penalty)
        hessian = step_curvature(problem) * x.T @ x + penalty
        moments = summary_moments(design, linear.summary)
        cost = Cost(problem, objective, hessian.__matmul__, moments, penalty.diagonal())

        arrived = NearMinimum(cost, exact.coef.hi, linear.decomposition, asked.tolerance)
        descent = Descent(cost, asked, rows)
        trace = descent.run(arrived)
        point = trace.point
        solution = replace(
            exact,
            coef=Double.of(point.coef),
            report=descent.report(trace, problem.rows.dataset.passes),
            notes=(*exact.notes, *descent.notes(trace, arrived.error(point))),
        )
        if trace.converged:
            return solution
        deviance = np.square(y - x @ point.coef).sum(axis=0) if quadratic else [2 * point.loss]
        return replace(solution, root=None, deviance=np.asarray(deviance))
