"""From a curve and its rows to its parameters, or to an error that names the one at fault."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from leastwise.design.bases.tangent import Tangent
from leastwise.design.design import Column, Design, Variable, plain_columns
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.errors import DataError, FitError
from leastwise.families.bisquare import Resistant
from leastwise.formula.curves import Curve, linear_parameters
from leastwise.formula.syntax import is_call, quote, unparse
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.loop import MOST_HESSIANS
from leastwise.solvers.curve import search
from leastwise.solvers.curve.loss import CurveLoss
from leastwise.solvers.curve.profile import profile_intervals
from leastwise.solvers.curve.search import End
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.problem import TrainingRows
from leastwise.solvers.robust.estimate import is_exact, s_estimate, with_set_aside
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.summary.batches import Batch
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.sums import Sums

_SAMPLE_ROWS, _FAR_EXPONENT = 4_000, 100
_EXACT, _ROBUST_EXACT = 1e-14, 1e-7


class CurveFit(NamedTuple):
    """The linear model that touches the curve at its estimates, and its solution, which is 0."""

    rows: TrainingRows
    solution: Solution
    point: Matrix
    intervals: Callable[[Vector], Matrix]  # from the profile, given symmetric ones' half-widths


def solve_curve(
    curve: Curve, response: str, dataset: Dataset, weight: float, *, robust: bool
) -> CurveFit:
    """By least squares, or by the MM-estimate. `weight` is that of all the rows."""
    inputs, size = tuple(map(unparse, curve.inputs)), len(curve.names)
    *variables, output = (Variable(text, 0.0, 1.0) for text in (*inputs, response))
    plain = Design(tuple(variables), (), plain_columns(len(inputs)), inputs, (output,))
    rows = TrainingRows(dataset, plain, weight)
    if rows.n_observations < size + robust:
        raise FitError(
            f"the curve has {counted(size, 'parameter')}, which {counted(rows.n_rows, 'row')} "
            f"cannot determine: {listing(curve.names)}.\nUse more rows, or fewer parameters."
        )
    sample = rows.batches.draw(_SAMPLE_ROWS / rows.n_rows, 0)
    starts = search.other_starts(curve, sample)
    given = np.array(curve.starts)[:, None] if curve.starts else None
    check = partial(_check_start, curve, (starts[0] if given is None else given)[:, 0].tolist())
    dataset.reduce(check, chunk_rows(plain.width), "Checking")

    shape, share = unparse(curve.shape), len(sample.y) / rows.n_rows
    held = CurveLoss.of(shape, size, sample, rows.n_observations * share)
    loss = held if share == 1 else replace(held, batches=rows.batches, n_rows=rows.n_observations)
    best, ends = search.least_squares_ends(held, given, starts)
    known = (
        [best.point] if given is None else [search.nearest_mirror(held, best.point, given), given]
    )
    starts = [*known, *starts]
    if robust:
        end, notes = _mm_estimate(loss, held, sample, starts), []
    else:
        # What suits a sample may be undefined in another row.
        runs = (search.descend(loss, at, _EXACT, MOST_HESSIANS) for at in starts)
        end = next((run for run in runs if math.isfinite(run.expansion.loss)), best)
        notes = list(_minima_notes(curve, best, ends))
    r = end.loss.triangle(end.point)[:size, :size]
    _check_end(curve, end, r)

    values = end.point[:, 0].tolist()
    design = _tangent_design(curve, plain, Tangent(inputs, shape, tuple(values)))
    rows, root = TrainingRows(dataset, design, weight), np.linalg.inv(r)
    if (information := end.expansion.information) is not None and not is_exact(end):
        root = information.factor(Penalty()).root()
    solution = Solution(
        coef=Double.of(np.zeros((size, 1))),
        root=root,
        deviance=np.array([2 * end.expansion.loss]),
        rank=size,
        effective_df=size,
        dependence=Dependence.none(size),
        report=SolverReport("curve", dataset.passes, best.iterations + end.iterations),
        notes=tuple(notes),
        null_deviance=np.array([weight * held.unit**2]),  # it sets what counts as rounding
    )
    if end.start is not None:
        resistant = (end.start.point - end.point)[:, 0]
        solution = replace(solution, family=end.loss.family, resistant_coef=resistant)
        solution = with_set_aside(solution, rows, end)
    intervals = partial(profile_intervals, end.loss, held, end.point, root)
    return CurveFit(rows, solution, end.point, intervals)


def _tangent_design(curve: Curve, plain: Design, tangent: Tangent) -> Design:
    each = list(enumerate(curve.names))
    return msgspec.structs.replace(
        plain,
        variables=(),
        pieces=(tangent,),
        columns=tuple(Column((), ((0, j),)) for j, _ in each),
        names=curve.names,
        offsets=(unparse(curve.at(tangent.values)),),
        listed_terms=tuple(Term(name, (quote(name),), j, j + 1) for j, name in each),
    )


def _mm_estimate(loss: CurveLoss, held: CurveLoss, sample: Batch, starts: Sequence[Matrix]) -> End:
    """Of all the rows, from the S-estimate of the sample."""
    found = search.resistant_fit(held, sample, starts)
    if found is None:
        raise FitError("the robust fit of the curve did not converge.\nGive other starts.")
    family, point, loss = found.loss.family, found.point, replace(loss, linear=())
    assert isinstance(family, Resistant)
    start = s_estimate(loss, Penalty(), point, family, loss.damped(point, _ROBUST_EXACT))
    return stages.final_fit(loss, Penalty(), start, loss.damped(start.point, _ROBUST_EXACT))


def _check_start(curve: Curve, start: Sequence[float], rows: Rows) -> Sums:
    try:
        rows.values(unparse(curve.at(start)))
    except DataError as error:
        place, remedy = error.message.rsplit("\n", 1)
        if is_call(curve.written, "logistic4") and start[2] > 0:
            remedy = "It takes doses of 0 or more. For their logarithms, write logistic4(10^x)."
        elif curve.starts:
            remedy = "Give starts at which it has a value in every row."
        start_text = _spelled(curve, np.array(start))
        raise DataError(f"{place}\nThat is the curve at the start {start_text}. {remedy}") from None
    return Sums(())


def _check_end(curve: Curve, end: End, r: Matrix) -> None:
    """`r` is the Jacobian's triangle."""
    at = _spelled(curve, end.point[:, 0])
    is_flat = r.diagonal() == 0
    is_flat |= search.undetermined(end) if math.isfinite(end.expansion.loss) else True
    sizes = np.abs(end.point[end.point != 0])
    if not math.isfinite(end.expansion.loss) or (
        is_flat.any() and np.abs(np.log10(sizes)).max(initial=0) > _FAR_EXPONENT
    ):
        raise FitError(
            f"the curve or its slopes pass the range of a float, at {at}.\nGive other starts, or "
            "count the inputs from a nearby origin, as in exponential(year - 2000)."
        )
    if names := [curve.names[j] for j in np.flatnonzero(is_flat)]:
        why = "a change in one is undone by another" if names[1:] else "it does not move the curve"
        raise FitError(
            f"the rows do not determine {listing(names)}: at {at}, {why}.\nTry other starts, a "
            "number in place of a parameter, a simpler curve, rows where the curve bends, or years "
            "and dates that count from a nearby origin."
        )
    # Along one parameter, a corner from which no step leads down is a minimum too.
    size = len(end.point)
    is_corner = curve.has_corners and len(linear_parameters(curve.shape, size)) == size - 1
    if search.is_settled(end) or (is_corner and end.iterations < MOST_HESSIANS):
        return
    changes = np.abs(end.step.change / (np.abs(end.point) + 1e-300) if end.last_step else [1])
    raise FitError(
        f"the fit did not converge: {curve.names[int(changes.argmax())]} was still moving at {at}."
        "\nIts best value may be infinite, or where the curve is undefined. Try other starts, a "
        "simpler curve, or inputs that count from a nearby origin."
    )


def _minima_notes(curve: Curve, best: End, ends: Sequence[End]) -> Iterator[Note]:
    """On a minimum that the given start led to and that was passed over, or the reverse."""
    first, lowest = ends[0], min(ends, key=lambda end: end.value)
    if curve.starts and search.is_sound(first) and search.is_lower(best, first):
        message = (
            f"The given start leads to a poorer minimum, at {_spelled(curve, first.point[:, 0])}. "
            "This fit is from another start. Check on a plot that it is the one you mean."
        )
        yield Note("other-minimum", message)
    elif search.is_lower(lowest, best):
        message = (
            f"The curve fits slightly better at {_spelled(curve, lowest.point[:, 0])}, though by "
            "no more than chance would give. This fit is the minimum that the given start leads to."
        )
        yield Note("other-minimum", message)


def _spelled(curve: Curve, values: Vector) -> str:
    return listing([f"{name} = {v:.4g}" for name, v in zip(curve.names, values, strict=True)], 10)
