"""A long table starts on a sample, and keeps the sample's Hessian while that converges quickly."""

from dataclasses import replace

from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.inner import minimum
from leastwise.solvers.core.loop import Precision, minimise
from leastwise.solvers.core.loss import RowsLoss
from leastwise.solvers.core.setup import Objective, Setup
from leastwise.solvers.core.stages import Fit, over_rows
from leastwise.solvers.direct.ladder import by_gram
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import Problem
from leastwise.summary.batches import Batches

_SAMPLE_FROM = 50_000
_STRIDES = (7, 13, 31, 127, 509, 2_039, 8_191)
_ON_SAMPLE, _SAMPLE_HESSIANS = Precision(1e-2), 12
# The last step is taken too, so coefficients get twice these digits. Errors get these.
_AFTER_SAMPLE, _AFTER_SAMPLE_HESSIANS = Precision(2e-7, reuses=20), 5
# Up to so many coefficients, a Hessian costs less than the passes that it saves.
_CHEAP_HESSIAN = 32


def sample_stride(problem: Problem) -> int:
    """A prime, so that the sample misses no phase of a repeating pattern; 1 for no sample."""
    if problem.for_validation or problem.rows.n_rows < _SAMPLE_FROM:
        return 1
    if not problem.is_plain or problem.firth or not problem.family.is_likelihood:
        return 1
    size = len(problem.design.columns) * problem.n_predictors
    n_rows, enough = problem.rows.n_rows, max(_SAMPLE_FROM // 10, 40 * size)
    return max((p for p in _STRIDES if n_rows // p >= enough * (1 if p < 100 else 10)), default=1)


def sample_linear(problem: Problem, stride: int) -> LinearFit:
    """As `Problem.linear`, from a sample if that will do."""
    if not problem.ridge.value:
        # Columns that are independent in a sample are so in all rows.
        linear = by_gram(problem.rows.dataset.sample(stride), problem.design, problem.solve_linear)
        if linear is not None and not len(linear.decomposition.dependence.aliased):
            return linear
    return problem.linear


def from_sample(setup: Setup, stride: int) -> tuple[Objective, Fit] | None:
    """The fit to all the rows; None if the sample proves untypical."""
    rows, is_sparse = setup.problem.rows, setup.design.is_sparse
    sample = setup.in_basis(
        Batches(rows.dataset.sample(stride), rows.encoder, "wide" if is_sparse else "dense")
    )
    objective = setup.objective(None, setup.problem.ridge.value, batches=sample)
    loss, penalty = objective.loss, objective.penalty
    assert isinstance(loss, RowsLoss)
    first = loss.expand(setup.start(objective), curvature=True)
    on_sample = minimise(
        loss, penalty.scaled(1 / stride), first, _ON_SAMPLE, most_hessians=_SAMPLE_HESSIANS
    )
    known, point = on_sample.expansion.hessian, on_sample.point
    if not on_sample.converged or known is None:
        return None
    whole = replace(loss, batches=setup.batches)
    family = loss.family.refitted(over_rows(loss, point))
    if has_parameters := family is not loss.family:
        known = replace(loss, family=family).expand(point, curvature=True).hessian or known
    guess = Hessian(stride * known.dense, stride * known.curvature)
    if has_parameters:
        # After one step on all the rows, the family's own parameters are all but final.
        point = minimum(
            replace(whole, family=family).expand(point, curvature=False), guess, penalty
        ).point
        whole = replace(whole, family=family.refitted(over_rows(whole, point)))
    first = whole.expand(point, curvature=False)
    precision = replace(_AFTER_SAMPLE, reuses=0) if len(point) <= _CHEAP_HESSIAN else _AFTER_SAMPLE
    found = minimise(
        whole, penalty, first, precision, hessian=guess, most_hessians=_AFTER_SAMPLE_HESSIANS
    )
    last = found.expansion.hessian
    if not found.converged or last is None:
        return None
    # The sample cannot see what a step does to a far row that it lacks.
    is_typical = (last.dense.diagonal() < 2 * guess.dense.diagonal()).all()
    if not is_typical:
        return None
    return replace(objective, loss=whole), Fit(whole, found)
