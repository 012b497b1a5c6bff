"""From where the one loop ended to a `Solution`, in the design's columns."""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.design.terms import Term
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.solvers.core.inner import Step
from leastwise.solvers.core.loop import Fit
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.direct.linear import conditioning_notes
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.mixed.variances import effects_root
from leastwise.solvers.solution import LASSO_NOTE, Shrinkage, Smoothing, Solution, SolverReport

# Up to this many coefficients of eliminated levels, their covariance is kept like any other.
MOST_JOINED_LEVELS = 300
# Columns with bounds are not made orthogonal, so their Hessian has the square of this.
_MOST_BOUNDED_CONDITION = 1e6


def solution_of(setup: Setup, fits: Sequence[Fit], *, errors: bool = True) -> Solution:
    """From a fit for each of the setup's outputs. LinAlgError if a Hessian has no inverse."""
    problem, family, frame = setup.problem, fits[0].loss.family, fits[0].loss.frame
    coef = np.hstack([setup.coefficients(fit.loss.frame, fit.point) for fit in fits])
    n_models = len(fits) * (problem.n_predictors if family.models_classes else 1)
    effective_df = sum(fit.step.effective_df for fit in fits) / n_models
    if not (problem.ridge.strength or problem.monotone or frame.terms or problem.lasso):
        whole = round(effective_df * n_models)
        effective_df = whole / n_models if frame.n_gaps else round(effective_df)
    absorbed = fits[0].step.hessian.absorbed
    rank = frame.size // frame.n_joint - sum(frame.absorbed) + (absorbed.rank if absorbed else 0)
    if problem.lasso:
        rank += int(coef[setup.columns[setup.kept]].any(axis=1).sum()) - len(frame.plain)
    deviance = np.concatenate([_deviance(fit.step, family.is_least_squares) for fit in fits])
    if problem.firth and (information := fits[0].expansion.information) is not None:
        deviance += np.linalg.slogdet(information.dense)[1]
    unknown = None if family.is_likelihood else np.full(len(fits), np.nan)
    iterations = max(fit.iterations for fit in fits)
    solution = Solution(
        # Adding 0 turns -0 into 0.
        coef=Double.of(coef + 0.0),
        root=None,
        deviance=deviance,
        rank=rank,
        effective_df=effective_df,
        dependence=_dependence(setup),
        report=SolverReport(_name(setup), problem.rows.dataset.passes, iterations),
        notes=_notes(setup),
        null_deviance=setup.total_squares if family.is_least_squares else unknown,
        family=family,
    )
    if problem.for_validation:
        return solution
    if frame.terms:
        shrinkage = Shrinkage(_smoothing(setup, fits))
        solution = replace(solution, shrinkage=shrinkage, column_means=setup.column_means)
    return solution if problem.lasso or not errors else _with_errors(setup, fits, solution)


def _name(setup: Setup) -> str:
    problem = setup.problem
    if not problem.family.is_likelihood:
        return "mm" if problem.family.predicts_readings else "smoothed"
    named = {"lasso": problem.lasso, "reml": setup.frame.terms, "absorb": setup.absorbed}
    return next((name for name, applies in named.items() if applies), "newton")


def _deviance(step: Step, is_least_squares: bool) -> Vector:
    pearson = step.expansion.pearson
    if is_least_squares and pearson is not None:
        return np.asarray(np.maximum(pearson - 2 * step.saved, 1e-15 * pearson))
    return np.array([2 * step.loss])


def _notes(setup: Setup) -> tuple[Note, ...]:
    if setup.linear is None:
        return (LASSO_NOTE,) if setup.problem.lasso else ()
    within = setup.plain.within
    return (*conditioning_notes(setup.linear), *(within.notes(setup.linear) if within else ()))


def _dependence(setup: Setup) -> Dependence:
    """That of the plain columns, over all the design's."""
    size = len(setup.design.columns)
    if setup.linear is None:
        return Dependence.none(size)
    found, places = setup.linear.decomposition.dependence, setup.columns
    if (within := setup.plain.within) is not None:
        found = within.dependence(setup.linear, islands=not setup.problem.for_validation)
        places = np.append(places, np.arange(size - len(found.null) + len(places), size))
    # Those with a sign were not dropped.
    dropped = np.flatnonzero(~np.isin(found.aliased, setup.kept))
    shown = np.append(dropped, np.arange(len(found.aliased), len(found.noise)))
    if not len(shown):
        return Dependence.none(size)
    null, root = np.zeros((size, len(shown))), np.zeros((size, found.root.shape[1]))
    null[places], root[setup.columns] = found.null[:, shown], found.root
    return Dependence(places[found.aliased[dropped]], null, found.noise[shown], root)


def _smoothing(setup: Setup, fits: Sequence[Fit]) -> tuple[Smoothing, ...]:
    frame, (first, *others) = setup.frame, fits
    determined = np.mean([fit.step.degrees_of_freedom for fit in fits], axis=0)
    found, dispersion = {}, first.dispersion
    roots = {each.penalty.term: effects_root(each, first.step) for each in first.penalty.random}
    unit = math.sqrt(dispersion[0]) / setup.design.output_variables[0].scale
    for penalty, at in zip(frame.terms, frame.coordinates, strict=True):
        if (term := penalty.term).kind not in PENALISED_KINDS:
            continue
        found[term.start] = Smoothing(term.name, max(float(determined[at].sum()), 0.0))
        if term.kind == "shrunk" and len(dispersion) == 1 and not others:
            root = roots.get(term, first.step.factor.diagonal[at.start, None, None] ** -0.5)
            found[term.start] = _with_spread(found[term.start], term, root * unit)
    return tuple(found[start] for start in sorted(found))


def _with_spread(found: Smoothing, term: Term, root: Matrix) -> Smoothing:
    """`root` is that of the covariance of a level's effects. One that does not vary has no ties."""
    deviations = np.hypot.reduce(root, axis=1, initial=0)
    if not term.effects:
        return msgspec.structs.replace(found, sd=float(deviations[0]))
    units = root / np.where(deviations > 0, deviations, 1)[:, None]
    correlation = np.clip(units @ units.T, -1, 1)
    np.fill_diagonal(correlation, 1)
    rows = tuple(map(tuple, correlation.tolist()))
    return msgspec.structs.replace(found, sds=tuple(deviations.tolist()), correlation=rows)


def _with_errors(setup: Setup, fits: Sequence[Fit], solution: Solution) -> Solution:
    """With the roots of the inverse Hessians."""
    problem, frame = setup.problem, setup.frame
    if (reason := _why_no_errors(setup, len(fits))) is not None:
        return solution.noting(Note("no-standard-errors", reason))
    factors = [fit.step.error_factor() for fit in fits]
    joined = frame.eliminated is None or frame.size - frame.n_dense <= MOST_JOINED_LEVELS
    by_column = [setup.coefficients(frame, factor.root(whole=joined)) for factor in factors]
    if (count := len(frame.mixing)) > 1:
        by_column = [np.vstack(np.split(by_column[0], count, axis=1))]
    solution = replace(solution, root=side_by_side(by_column))
    if not problem.family.is_likelihood and not problem.is_plain:
        solution = replace(solution, dispersion=np.concatenate([fit.dispersion for fit in fits]))
    if solution.shrinkage is None:
        return solution
    places = {p.term: at for p, at in zip(frame.terms, frame.coordinates, strict=True)}

    def penalty_root(term: Term) -> Matrix:
        at = places[term]
        each = zip(fits, factors, strict=True)
        roots = ((fit.penalty.rotated(f.root(whole=joined)), f.diagonal) for fit, f in each)
        return side_by_side([root[at] * np.sqrt(diagonal[at, None]) for root, diagonal in roots])

    shrinkage = replace(solution.shrinkage, penalised=tuple(places), penalty_root=penalty_root)
    if not joined and frame.eliminated is not None:
        own = np.concatenate([frame.level_roots(factor) for factor in factors])
        shrinkage = replace(shrinkage, first_level=frame.eliminated.term.start, level_roots=own)
    return replace(solution, shrinkage=shrinkage)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """The matrix with these blocks on its diagonal."""
    if len(blocks) == 1:
        return blocks[0]
    ends = np.cumsum([block.shape[1] for block in blocks]).tolist()
    pads = [(end - block.shape[1], ends[-1] - end) for block, end in zip(blocks, ends, strict=True)]
    return np.vstack([np.pad(b, ((0, 0), pad)) for b, pad in zip(blocks, pads, strict=True)])


def _why_no_errors(setup: Setup, n_fits: int) -> str | None:
    if n_fits > 1 and setup.problem.family.is_least_squares:
        return "Each response meets its own bounds, so for standard errors fit them one at a time."
    if setup.linear is None:
        return None
    found = setup.linear.decomposition
    if names := [setup.plain.design.names[j] for j in found.dependence.aliased if j in setup.kept]:
        cause = f"{listing(names)} can be written as a sum of other columns"
    elif setup.is_kinked and found.condition > _MOST_BOUNDED_CONDITION:
        cause = "Some columns all but depend on each other"
    else:
        return None
    return (
        f"{cause}, so other coefficients may fit equally well, and there are no standard errors. "
        "Leave one out."
    )
