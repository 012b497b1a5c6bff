"""Each solver by itself, on bare matrices that are far below the sizes that would choose it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from solvers.bare import problem_of

from leastwise.errors import OptionError
from leastwise.families import make_family
from leastwise.penalties.penalty import Penalty
from leastwise.settings import Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.loop import Precision, minimise
from leastwise.solvers.core.loss import Expansion
from leastwise.solvers.core.solver import Newton
from leastwise.solvers.descent.solver import NarrowDescent, Wide
from leastwise.solvers.direct.solver import Direct

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 4)) * [1, 10, 0.1, 1]
Y = rng.poisson(np.exp(1 + X[:, 0] / 2)).astype(float)
ONES_X = np.column_stack([np.ones(200), X])


def expected(family, ridge):
    shrink, mean = ridge * ONES_X.var(axis=0), np.exp if family == "poisson" else np.positive
    found = optimize.root(lambda w: ONES_X.T @ (mean(ONES_X @ w) - Y) + shrink * w, [1, 0, 0, 0, 0])
    return found.x


@pytest.mark.parametrize(
    ("solver", "family", "named"),
    [
        (Direct(), "gaussian", "auto"),
        (Newton(), "poisson", "auto"),
        (Wide(), "gaussian", "auto"),
        (Wide(), "poisson", "auto"),
        (NarrowDescent(), "gaussian", "cg"),
        (NarrowDescent(), "poisson", "gd"),
    ],
)
def test_a_path_solves_the_normal_equations_at_each_strength(solver, family, named):
    problem, ridges = problem_of(X, Y, family=family, solver=named), [100.0, 3.0, 0.0]
    path = list(solver.path(problem, [Strength(ridge) for ridge in ridges]))
    found = [solution.coef.hi[:, 0] for solution in path]
    assert_allclose(found, [expected(family, ridge) for ridge in ridges], atol=1e-5)


def test_the_dual_solve_agrees_with_the_primal():
    wide = np.random.default_rng(1).normal(size=(20, 50))
    problem = problem_of(wide, Y[:20]).at(Strength(5.0))
    dual, primal = Wide().solve(problem), Direct().solve(problem)
    assert dual.report.name == "dual"
    assert_allclose(dual.coef.hi, primal.coef.hi, atol=1e-10)
    assert_allclose(dual.effective_df, primal.effective_df)


def test_a_solver_says_what_it_cannot_do():
    with pytest.raises(OptionError, match="for least squares"):
        choose_solver(problem_of(X, Y, family="poisson", solver="pinv"))
    with pytest.raises(OptionError, match="firth=True is for two classes"):
        choose_solver(problem_of(X, Y, family="poisson", firth=True))


def test_newton_halves_a_step_that_overshoots():
    class LogCosh:
        unit, family = 1.0, make_family("poisson")

        def expand(self, point, *, curvature):
            value, second = float(np.log(np.cosh(point - 3)).sum()), np.cosh(point - 3) ** -2
            return Expansion(point, value, np.tanh(point - 3), Hessian(second, second.sum()))

    first = LogCosh().expand(np.zeros((1, 1)), curvature=True)
    result = minimise(LogCosh(), Penalty(), first, Precision(1e-10))
    assert result.converged
    assert_allclose(result.point, 3)
