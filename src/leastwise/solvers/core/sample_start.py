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
from leastwise.summary.dataset import Dataset

_SAMPLE_FROM, _FEWEST_SAMPLED = 50_000, 7_000
_ON_SAMPLE, _SAMPLE_HESSIANS = Precision(1e-2), 12
# The last step is taken too, so coefficients get twice these digits. Errors get these.
_AFTER_SAMPLE, _AFTER_SAMPLE_HESSIANS = Precision(2e-7, reuses=20), 5
# Up to so many coefficients, a Hessian costs less than the passes that it saves.
_CHEAP_HESSIAN = 32
# Below so many rows, one more pass for eight digits in the errors costs milliseconds.
_CHEAP_PASS, _FINER_MOVE = 100_000, 5e-9


def starting_sample(problem: Problem) -> Dataset | None:
    """The rows to start on; None if a sample would not pay."""
    if problem.for_validation or problem.rows.n_rows < _SAMPLE_FROM:
        return None
    if not problem.is_plain or problem.firth or not problem.family.is_likelihood:
        return None
    size = len(problem.design.columns) * problem.n_predictors
    n_rows, enough = problem.rows.n_rows, max(_FEWEST_SAMPLED, 40 * size)
    sample = problem.rows.dataset.sample(min(max(enough, n_rows // 20), 14 * enough))
    return None if sample is problem.rows.dataset else sample


def sample_linear(problem: Problem, sample: Dataset) -> LinearFit:
    """As `Problem.linear`, from a sample if that will do."""
    if not problem.ridge.value:
        # Columns that are independent in a sample are so in all rows.
        linear = by_gram(sample, problem.design, problem.solve_linear)
        if linear is not None and not len(linear.decomposition.dependence.aliased):
            return linear
    return problem.linear


def from_sample(setup: Setup, sample: Dataset) -> tuple[Objective, Fit] | None:
    """The fit to all the rows; None if the sample proves untypical."""
    encoder, stride = setup.problem.rows.encoder, sample.reader.stride
    few = setup.in_basis(Batches(sample, encoder, "wide" if setup.design.is_sparse else "dense"))
    objective = setup.objective(None, setup.problem.ridge.value, batches=few)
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
    if setup.problem.rows.n_rows < _CHEAP_PASS:
        precision = replace(precision, move=_FINER_MOVE)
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
