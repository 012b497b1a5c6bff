"""Maximum likelihood by Newton passes: on a sample first, and with separation found out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from leastwise import limits
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.notes import listing
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.settings import Settings
from leastwise.solvers.direct import by_gram, by_qr, conditioning_notes
from leastwise.solvers.linear import LinearFit
from leastwise.solvers.newton import Newton, OptimizeResult, inverse_root
from leastwise.solvers.objective import Firth, Likelihood
from leastwise.solvers.separation import Separation
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset

# A finite fit rarely needs more steps than this, while separated classes never stop.
_STEPS_BEFORE_DOUBT = 15
_MOST_STEPS = 200
_THRIFTY_STEPS = 5
_SAMPLE_FROM = 50_000
_STRIDES = (7, 13, 31, 127, 509, 2_039, 8_191)
_WELL_CONDITIONED = 100


@dataclass(frozen=True, slots=True, eq=False)
class Coordinates:
    """The columns that Newton works in: X itself, or X made orthogonal if it needs that."""

    basis: Matrix | None
    metric: Matrix
    penalty: Matrix | None
    constant: Vector  # the coefficients that give every row a score of 1, or zeros

    @classmethod
    def of(cls, direct: LinearFit) -> "Coordinates":
        """From the least-squares fit of the same design, with the same penalty."""
        design, parts, r = direct.design, direct.decomposition, direct.factor.r
        size = float(np.linalg.norm(r[:, design.ones]))
        metric = r[:, design.x] / size
        constant = np.eye(len(design.columns))[0] * design.intercept
        rows = None if direct.penalty is None else math.sqrt(direct.strength) * direct.penalty.hi
        basis = None
        if len(parts.dependence.aliased) or parts.condition > _WELL_CONDITIONED:
            basis = parts.root * size
            metric, constant = (
                metric @ basis,
                constant[: parts.rank] / basis[0, 0] if design.intercept else np.zeros(parts.rank),
            )
            rows = None if rows is None else rows @ basis
        return cls(basis, metric, None if rows is None else rows.T @ rows, constant)

    def into(self, coef: Matrix) -> Matrix:
        return coef if self.basis is None else np.linalg.lstsq(self.basis, coef)[0]

    def back(self, coef: Matrix) -> Matrix:
        return coef if self.basis is None else self.basis @ coef


def solve_likelihood(
    dataset: Dataset,
    design: Design,
    family: Family,
    settings: Settings,
    means: Vector,
    weight: float,
) -> Solution:
    """`means` are those of Y, and `weight` is that of all the rows."""
    n_scores, encoder = len(means) - family.classifies, Encoder(design)
    if n_scores > 1 and not family.classifies:
        raise FitError(f"the {family.name} family takes one response.\nFit one model for each.")
    size = len(design.columns) * n_scores
    limits.DENSE_COLUMNS.check(size, f"The model, with {size:,} coefficients,")
    stride = 1 if settings.firth else _stride(dataset.counts.used, size)
    direct = _linear_fit(dataset, design, settings, stride)
    frame, intercepts = Coordinates.of(direct), family.link(means)
    arrival, sure = None, False
    if stride > 1:
        arrival, sure = _from_sample(dataset, encoder, family, frame, intercepts, stride)
    steps = 0 if arrival is None else arrival.iterations
    if arrival is None or not sure:
        found = frame.back(arrival.coef) if arrival and arrival.converged else None
        if stride > 1:
            direct = _linear_fit(dataset, design, settings, 1)
            frame = Coordinates.of(direct)
        start = np.outer(frame.constant, intercepts) if found is None else frame.into(found)
        likelihood = Likelihood(Batches(dataset, encoder, frame.basis), family, frame.penalty)
        arrival = settle(
            Newton(frame.metric),
            likelihood,
            start,
            settings.firth,
            partial(refuse_if_separated, dataset, design, family),
        )
        steps += arrival.iterations
    if family.classifies:
        total = null_deviance(means * weight, design.intercept)
    else:
        null = np.outer(np.eye(size)[0] * design.intercept, intercepts)
        total = 2 * Likelihood(Batches(dataset, encoder), family).at(null, curvature=False).loss
    report = SolverReport("newton", dataset.passes, steps)
    return _solution(direct, frame, arrival, total, report, settings.firth)


def settle(
    newton: Newton, likelihood: Likelihood, start: Matrix, firth: bool, doubt: Callable[[], None]
) -> OptimizeResult:
    """Newton to the end. `doubt` is called if the classes may be separated, and may raise."""
    arrival = newton.minimise(likelihood, start, _STEPS_BEFORE_DOUBT)
    if firth:
        # Its objective is not convex: a far row makes a false minimum near the slope 0.
        objective = Firth(likelihood)
        tried = [newton.minimise(objective, at, _MOST_STEPS) for at in (start, arrival.coef)]
        return min(tried, key=lambda end: end.point.value if end.converged else math.inf)
    if arrival.converged:
        return arrival
    if likelihood.family.classifies and likelihood.penalty is None:
        doubt()
    last = newton.minimise(likelihood, arrival.coef, _MOST_STEPS)
    return replace(last, iterations=arrival.iterations + last.iterations)


def _from_sample(
    dataset: Dataset,
    encoder: Encoder,
    family: Family,
    frame: Coordinates,
    intercepts: Vector,
    stride: int,
) -> tuple[OptimizeResult, bool]:
    """A fit to all rows that leans on a sample, and whether the sample proved typical enough."""
    sample = Batches(dataset.sample(stride), encoder, frame.basis)
    penalty = None if frame.penalty is None else frame.penalty / stride
    start = np.outer(frame.constant, intercepts)
    rough = Newton(frame.metric, 1e-2).minimise(Likelihood(sample, family, penalty), start, 12)
    guess = rough.point.hessian
    if not rough.converged or guess is None:
        return rough, False
    in_place = frame.basis is None and len(intercepts) == 1 and encoder.is_in_place(guess)
    batches = Batches(dataset, encoder, frame.basis, in_place=in_place)
    arrival = Newton(frame.metric, 1e-9, reuse_hessian=True).minimise(
        Likelihood(batches, family, frame.penalty), rough.coef, _THRIFTY_STEPS, stride * guess
    )
    hessian = arrival.point.hessian
    if not arrival.converged or hessian is None:
        return arrival, False
    # The ruler is the sample's, so it cannot see what a step does to a far row that it lacks.
    typical = (hessian.diagonal() < 2 * stride * guess.diagonal()).all()
    return arrival, bool(typical) and (not in_place or encoder.is_in_place(hessian))


def null_deviance(totals: Vector, intercept: bool) -> float:
    shares = totals / totals.sum() if intercept else np.full(len(totals), 1 / len(totals))
    return -2 * float(totals @ np.log(shares))


def refuse_if_separated(dataset: Dataset, design: Design, family: Family) -> None:
    separation = Separation(Batches(dataset, Encoder(design)))
    direction = separation.direction()
    if direction is None:
        return
    groups = _columns_by_input(design)
    direction = separation.fewest(direction, groups.values())
    names = [name for name, group in groups.items() if direction[group].any()]
    remedy = "Add --ridge 1" + (" or --firth" if family.name == "binomial" else "")
    raise FitError(
        f"the classes are separated by {listing(names or ['the intercept'])}: some rows can be "
        "classed without any error, so the best coefficients are infinite.\n"
        f"{remedy} for a finite fit. If a column gives the answer away, leave it out."
    )


def _stride(n_rows: int, n_coefficients: int) -> int:
    """A prime, so that it misses no phase of a repeating pattern; 1 for no sample."""
    enough = max(_SAMPLE_FROM // 10, 40 * n_coefficients)
    primes = [p for p in _STRIDES if n_rows // p >= enough * (1 if p < 100 else 10)]
    return max(primes, default=1) if n_rows >= _SAMPLE_FROM else 1


def _linear_fit(dataset: Dataset, design: Design, settings: Settings, stride: int) -> LinearFit:
    """Least squares on the same columns, for their dependencies and their scales."""
    ridge = settings.ridge
    if stride > 1 and not ridge.value:
        # Columns that are independent in a sample are so in all rows.
        direct = by_gram(dataset.sample(stride), design, ridge)
        if direct is not None and not len(direct.decomposition.dependence.aliased):
            return direct
    return by_gram(dataset, design, ridge) or by_qr(dataset, design, ridge)


def _solution(
    direct: LinearFit,
    frame: Coordinates,
    arrival: OptimizeResult,
    null_deviance: float,
    report: SolverReport,
    firth: bool,
) -> Solution:
    design, parts, point = direct.design, direct.decomposition, arrival.point
    n_scores, information = point.coef.shape[1], point.information
    hessian = information if firth else point.hessian
    if not arrival.converged or hessian is None or information is None:
        _give_up()
    try:
        root = inverse_root(hessian)
    except np.linalg.LinAlgError:
        _give_up()
    effective: float = parts.rank
    if frame.penalty is not None:
        effective = float((root * (information @ root)).sum()) / n_scores
    return Solution(
        coef=Double.of(frame.back(arrival.coef)),
        root=np.vstack([frame.back(block) for block in np.split(root, n_scores)]),
        deviance=np.array([2 * point.loss]),
        null_deviance=np.array([null_deviance]),
        rank=parts.rank,
        effective_df=effective,
        dependence=parts.dependence,
        report=report,
        notes=tuple(conditioning_notes(design, parts)),
    )


def _give_up() -> NoReturn:
    raise FitError(
        "the fit did not converge: the classes are all but separated.\n"
        "Add --ridge 1, or a larger penalty, or use fewer terms."
    )


def _columns_by_input(design: Design) -> dict[str, Mask]:
    groups: dict[str, Mask] = {}
    for index, column in enumerate(design.columns):
        texts = [design.variables[number].expression for number, _ in column.powers]
        for piece in (design.pieces[number] for number, _ in column.parts):
            texts += [piece.expression] if isinstance(piece, Category) else piece.inputs
        for name in (name for text in texts for name in column_names(parse_expression(text))):
            groups.setdefault(name, np.zeros(len(design.columns), bool))[index] = True
    return groups
