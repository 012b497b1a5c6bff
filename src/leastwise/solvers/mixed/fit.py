"""From a fit with shrunk terms to a mixed model: its likelihood, and what its errors rest on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from leastwise.design.design import INTERCEPT
from leastwise.errors import FitError
from leastwise.notes import Note, listing
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.penalties.penalty import Penalty, RandomTerm
from leastwise.solvers.core.inner import Step
from leastwise.solvers.core.loop import Fit, Minimum, minimise
from leastwise.solvers.core.loss import Loss
from leastwise.solvers.core.results import solution_of
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.core.stages import EXACT
from leastwise.solvers.mixed.losses import LaplaceLoss, LinearMixedLoss
from leastwise.solvers.mixed.variances import (
    Likelihood,
    Variances,
    effects_root,
    level_noise,
    positive,
    split_coordinates,
)
from leastwise.solvers.solution import Marginal, Mixed, Satterthwaite, Solution
from leastwise.summary.gram import square_root
from leastwise.summary.qr import triangle

# A squared distance in standard errors, within which rounding may stop the steps.
_NEAR_ENOUGH = 1e-3
_MOST_HESSIANS = 100
_EXACT_FIT = 1e-11  # the noise of a level's own estimate, over the variance of the levels
_SWAMPING = 1e5  # a coordinate's curvature, over that of all the rows
_UNSEEN = 1e-7  # degrees of freedom
_LEAST_LINEAR = 1e-4  # as `Variances.covariance` takes it: less would cost its digits


def method_of(setup: Setup) -> Literal["reml", "laplace", "pql"] | None:
    """How the variances are found; None unless it is a mixed model.

    Kinks, robust losses, several linear predictors and absorbed effects leave no marginal
    likelihood to maximise. Then REML acts on the loss's quadratic expansion.
    """
    problem, terms, family = setup.problem, setup.frame.terms, setup.problem.family
    if problem.for_validation or not (problem.mixed and setup.design.shrunk_terms):
        return None
    if any(term.pool for term in terms):
        return None
    if family.is_least_squares:
        return "reml"
    return "laplace" if has_likelihood(setup) else "pql"


def has_likelihood(setup: Setup) -> bool:
    """Whether the marginal likelihood of a mixed model can be maximised."""
    problem, family = setup.problem, setup.problem.family
    if not family.is_likelihood or problem.lasso or problem.monotone:
        return False
    is_single = problem.n_predictors == 1 or family.orders_classes
    return is_single and (family.is_least_squares or not setup.absorbed)


def finished(setup: Setup, fits: Sequence[Fit]) -> Solution:
    """As `solution_of`. The fit of a mixed model need only be near the end."""
    if (method := method_of(setup)) is None:
        return solution_of(setup, fits)
    fit = fits[0]
    _check_digits(fit.step)
    _check_identified(setup, fit.step)
    # A constant response has no dispersion, and so no likelihood.
    if setup.problem.lasso or (method == "laplace" and not fit.dispersion.all()):
        mixed = Mixed(method)
    elif not has_likelihood(setup):
        mixed = Mixed(method, satterthwaite=_expected(setup, fit))
    elif method == "reml":
        fit, mixed = _linear(setup, fit)
    else:
        fit, mixed = _by_laplace(setup, fit)
    if (found := mixed.satterthwaite) is not None:
        by_column = setup.coefficients(setup.frame, found.roots)[: setup.design.n_fixed]
        by_output = np.array(np.split(by_column, len(setup.frame.mixing), axis=1))
        mixed = replace(mixed, satterthwaite=Satterthwaite(by_output, found.changes))
    notes = [note for term in fit.penalty.random for note in _boundary_notes(term, fit.step)]
    return replace(solution_of(setup, [fit, *fits[1:]]), mixed=mixed).noting(*notes)


def _by_laplace(setup: Setup, near: Fit) -> tuple[Fit, Mixed]:
    loss = LaplaceLoss(near, float(setup.problem.rows.response_means[0]))
    found = _maximised(setup, loss)
    mode, hessian = loss.latest, found.expansion.hessian
    assert hessian is not None
    here, penalty = mode.step.expansion, replace(mode.step.penalty, free=None)
    expected = here.information or mode.step.hessian
    step = Step(here, expected, penalty, mode.step.point, expected.factor(penalty))
    fit = _ended(replace(near, loss=mode.rows), step, found.iterations, near.dispersion)
    freedom, root = _expected(setup, fit), loss.covariance_root(hessian)
    # Maximum likelihood takes the variances too small. One scoring step leads to those of REML.
    changes, directions = freedom.changes[:-1], freedom.roots[loss.fixed]
    growth = np.tensordot(np.trace(changes, axis1=1, axis2=2), changes, 1) / 2
    restricted = triangle(np.vstack([root.T, square_root(growth) @ directions.T])).T
    rows = step.factor.root()[loss.fixed]
    widenings = _with_rows(rows, root), _with_rows(rows, restricted)
    return fit, Mixed("laplace", _marginal(step, mode.likelihood), freedom, *widenings)


def _linear(setup: Setup, near: Fit) -> tuple[Fit, Mixed]:
    """By REML. As in lme4's anova, the likelihood is that of an unrestricted second fit."""
    if any(_is_exact(term, near.step).any() for term in near.penalty.random):
        return _exact_fit(near), Mixed("reml")
    loss = LinearMixedLoss(near.loss, near.step, restricted=True)
    iterations = _maximised(setup, loss).iterations
    step, likelihood = loss.step, loss.likelihood
    fit = _ended(near, step, iterations, np.array([likelihood.dispersion]))
    shared = likelihood.with_dispersion()
    freedom = _satterthwaite(step, likelihood, loss.information(), shared, loss.df)
    unrestricted = LinearMixedLoss(near.loss, step, restricted=False)
    _maximised(setup, unrestricted)
    return fit, Mixed("reml", _marginal(unrestricted.step, unrestricted.likelihood), freedom)


def _is_exact(term: RandomTerm, step: Step) -> Mask:
    """By axis: whether its variance is so far beyond the noise that the likelihood is rounding."""
    return step.penalty.strengths[term.strengths] * level_noise(term, step) < _EXACT_FIT


def _exact_fit(near: Fit) -> Fit:
    """Where there is no noise, the variance of some effects is their mean square."""
    precision = replace(EXACT, move=np.inf, laplace=False)
    found = minimise(near.loss, near.penalty, near.expansion, precision)
    step = found.last_step or near.step
    strengths, point = step.penalty.strengths.copy(), step.penalty.rotated(step.point)
    for term in step.penalty.random:
        df = step.degrees_of_freedom[term.coordinates].reshape(-1, term.width)
        effects = point[term.coordinates].reshape(-1, term.width)
        own, exact = strengths[term.strengths], _is_exact(term, step)
        squares = np.square(effects).sum(axis=0)[exact] * term.weight
        own[exact] = found.dispersion * df.sum(axis=0)[exact] / squares
    return replace(found, last_step=replace(step, penalty=step.penalty.retuned(strengths)))


def _maximised(setup: Setup, loss: LinearMixedLoss | LaplaceLoss) -> Minimum[Loss]:
    """A run of the loop, which leaves the loss at its end."""
    first, check = loss.start(), setup.check_separation
    found = minimise(
        loss, Penalty(), first, loss.precision, check_separation=check, most_hessians=_MOST_HESSIANS
    )
    if found.converged:
        return found
    check()
    if found.last_step is None or not found.step.decrement < _NEAR_ENOUGH:
        raise FitError(
            "the variances of the random effects did not settle: the levels give the response all "
            "but exactly, or have too few rows for their effects.\n"
            "Let fewer terms vary by level, or write (x || g) for (x | g)."
        )
    return replace(found, expansion=loss.expand(found.expansion.point, curvature=True))


def _ended(near: Fit, step: Step, iterations: int, dispersion: Vector) -> Fit:
    iterations += near.iterations
    return Minimum(near.loss, step.point, step.expansion, step, iterations, True, dispersion)


def _marginal(step: Step, likelihood: Likelihood) -> Marginal:
    df = step.degrees_of_freedom.copy()
    for term in step.penalty.random:
        df[term.coordinates] = 0
    n_absorbed = step.hessian.absorbed.rank if step.hessian.absorbed else 0
    count = float(df.sum()) + n_absorbed + likelihood.covariance.n_parameters
    return Marginal(2 * step.loss + likelihood.squares(), likelihood.log_det(), count)


def _expected(setup: Setup, fit: Fit) -> Satterthwaite:
    """From the information that REML expects of the loss's quadratic expansion."""
    step, rows = fit.step, fit.loss
    covariance = Variances(step).covariance(None, _LEAST_LINEAR)
    factor = step.hessian.factor(covariance.penalty).on_face(step.factor.free)
    likelihood = Likelihood(covariance, step.point, factor, 1.0)
    information = likelihood.expected_information()
    shared = likelihood.with_dispersion(expected=True)
    df = np.inf
    if step.expansion.pearson is not None:
        df = max(rows.n_rows - len(rows.frame.plain) - sum(setup.absorbed), 1)
        information = information - np.outer(shared, shared) * 2 / df
    return _satterthwaite(step, likelihood, information, shared, df)


def _satterthwaite(
    step: Step, likelihood: Likelihood, information: Matrix, shared: Vector, df: float
) -> Satterthwaite:
    """Its root is by coordinate. `information` has the dispersion profiled out, `shared` is that
    between the two, and the dispersion, which comes last, has `df` degrees of freedom.
    """
    factor = likelihood.factor.seen_by(split_coordinates(step)[0])
    root, changes = factor.root(), replace(likelihood, factor=factor).covariance_changes()
    identity = np.eye(root.shape[1])
    changes = changes - 2 / df * shared[:, None, None] * identity
    changes = np.tensordot(np.linalg.inv(np.linalg.cholesky(positive(information))), changes, 1)
    return Satterthwaite(root, np.concatenate([changes, identity[None] * (2 / df) ** 0.5]))


def _with_rows(rows: Matrix, wanted: Matrix) -> tuple[Matrix, Matrix]:
    """A and B, such that a root times I + ABᵀ has the covariance `wanted` in these of its rows."""
    basis, triangle = np.linalg.qr(rows.T)
    change = np.linalg.solve(triangle.T, wanted) - np.eye(len(wanted))
    return basis @ change, basis


def _check_digits(step: Step) -> None:
    """Refuse slopes where the sums of one level's rows are so large that the others' round away."""
    hessian = step.hessian
    own = () if hessian.blocks is None else np.einsum("ijj->ij", hessian.blocks).ravel()
    curvatures = np.append(hessian.dense.diagonal(), own)
    for term in step.penalty.random:
        if curvatures[term.coordinates].max() > _SWAMPING * hessian.curvature:
            raise FitError(
                f"one level of {term.penalty.term.name} has values so far beyond the others' that "
                "their slopes are lost in rounding.\nUse the logarithm of that input."
            )


def _check_identified(setup: Setup, step: Step) -> None:
    """Refuse a variance that is not 0, and yet leaves its effects no degrees of freedom."""
    for term in () if setup.problem.lasso else step.penalty.random:
        variances = 1 / (step.penalty.strengths[term.strengths] * term.weight)
        varies = variances > 1e-3 * level_noise(term, step)
        if (np.linalg.eigvalsh(step.factor.determined(term)[varies][:, varies]) < _UNSEEN).any():
            raise FitError(
                f"the other terms can give effects of {term.penalty.term.name} for every level, so "
                "no rows tell how much they vary.\nA treatment of whole levels needs more levels "
                "than treatments. A category that is a term or is absorbed needs no random "
                "intercept; for its slopes alone, write (0 + x | g)."
            )


def _boundary_notes(term: RandomTerm, step: Step) -> Iterator[Note]:
    """For each set of related effects whose covariance is singular."""
    root, own = effects_root(term, step), term.penalty.term
    group = ":".join(own.factors)
    for at, names in zip(term.penalty.related, own.effects or [(INTERCEPT,)], strict=True):
        rank = int(root[at, at].any(axis=0).sum())
        named = listing(["the intercept" if name == INTERCEPT else name for name in names])
        if rank == len(names):
            continue
        if not rank:
            where = f" in {named}" if own.effects else ""
            found = (
                f"The levels of {group} differ{where} no more than chance would make them, so the "
                "best estimate of that SD is 0."
            )
        elif len(names) == 2:
            sign = "+" if (root @ root.T)[at, at][0, 1] > 0 else "-"
            found = (
                f"Among the levels of {group}, {named} vary only together, so the best estimate "
                f"of their correlation is {sign}1."
            )
        else:
            found = (
                f"Among the levels of {group}, the {len(names)} effects of {named} vary in only "
                f"{rank} independent way{'s' * (rank > 1)}."
            )
        message = f"{found} This is a result and no failure: more levels or rows might show more."
        yield Note("boundary-fit", message, own.factors)
