"""One formula, fitted."""

from functools import partial

import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.profile import Profile
from leastwise.design.rows import Rows
from leastwise.errors import OptionError
from leastwise.families.family import FAMILIES, check_covered
from leastwise.fitting.assemble import conclude
from leastwise.fitting.prepare import Study
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Vector
from leastwise.solvers import direct as least_squares
from leastwise.solvers.descent.identified import Undetermined
from leastwise.solvers.descent.narrow import descend_narrow
from leastwise.solvers.descent.wide import solve_wide
from leastwise.solvers.effort import is_wide, n_coefficients
from leastwise.solvers.likelihood import solve_likelihood
from leastwise.solvers.linear import LinearFit
from leastwise.solvers.refine import Refined
from leastwise.solvers.solution import SolverReport
from leastwise.summary.sums import Sums

# Up to this many coefficients, dependent columns are worth the wait for a direct solve.
_DIRECT_RESCUE = 4_000


def fit(study: Study, formula: Formula, profile: Profile | None = None) -> Fitted:
    """`profile`, if given, is of all the rows."""
    dataset, settings, needs = study.dataset, study.settings, study.needs_of(formula)
    small, few = False, len(needs.spreads) <= FEW_COLUMNS and len(formula.terms) <= FEW_COLUMNS
    if profile is None and few and study.is_least_squares and not (needs.levels or needs.sampled):
        if settings.se != "classical" or settings.descent:
            dataset.expect_more_passes()
        size = least_squares.SMALL_CELLS // (len(needs.spreads) + 1) + 1
        first_rows, small = dataset.glance(partial(Profile.of, needs), size)
        if first_rows.weight and small:
            profile = first_rows
        elif first_rows.weight:
            # Plain columns need only be shifted to somewhere near their middle, and the
            # accuracy check notices if the first rows were too far from it.
            design = study.design(formula, first_rows)
            if _is_linear(design) and not settings.ridge.penalize_intercept:
                near = _is_near(study, design, first_rows)
                direct = least_squares.by_gram(dataset, design, settings.ridge, in_place=near)
                if direct is not None and not len(direct.decomposition.dependence.aliased):
                    return _conclude_least_squares(study, formula, first_rows, direct, None)
    profile = profile or study.profile(needs)
    design = study.design(formula, profile)
    family = study.family(design)
    if not family.quadratic and settings.solver in ("pinv", "cg"):
        raise OptionError(
            f"--solver {settings.solver} is for least squares.\nLeave it out, or use lbfgs."
        )
    wide = _goes_wide(study, design)
    if wide or settings.descent:
        check_covered(family, "Descent")
    if wide:
        try:
            return conclude(
                study, formula, profile, design, solve_wide(dataset, design, family, settings)
            )
        except Undetermined:
            if settings.descent or n_coefficients(design) > _DIRECT_RESCUE:
                raise
    if not family.quadratic:
        means = _response_totals(study, design, profile) / profile.weight
        solution = solve_likelihood(dataset, design, family, settings, means, profile.weight)
        if settings.descent:
            linear = least_squares.by_gram(dataset, design, settings.ridge)
            linear = linear or least_squares.by_qr(dataset, design, settings.ridge)
            solution = descend_narrow(dataset, family, settings.descent, linear, solution)
        return conclude(study, formula, profile, design, solution)
    if not small and not least_squares.is_small(dataset, design):
        direct = least_squares.by_gram(dataset, design, settings.ridge)
        if direct is not None:
            return _conclude_least_squares(study, formula, profile, direct, None)
    direct = least_squares.by_qr(dataset, design, settings.ridge)
    refined = least_squares.refined_if_needed(dataset, direct)
    return _conclude_least_squares(study, formula, profile, direct, refined)


def _goes_wide(study: Study, design: Design) -> bool:
    settings, size = study.settings, n_coefficients(design)
    if settings.descent:
        return len(design.columns) > FEW_COLUMNS or size > 4 * FEW_COLUMNS
    if settings.solver != "auto" or settings.firth or size <= FEW_COLUMNS:
        return False
    # Only the direct way gives robust errors, or drops the columns that too few rows leave over.
    needs_direct = settings.se != "classical" or settings.cluster is not None
    surplus = not settings.ridge.value and len(design.columns) > study.dataset.counts.used
    if size <= (limits.DENSE_COLUMNS.most if needs_direct else _DIRECT_RESCUE * surplus):
        return False
    return is_wide(study.dataset, design)


def _response_totals(study: Study, design: Design, profile: Profile) -> Vector:
    """The weighted sums of Y: for classes, the weight of each."""
    classes = design.classes
    if classes is not None and study.settings.weights is None:
        counts = profile.levels[classes.expression]
        return np.array([counts[level] for level in classes.values or classes.levels], float)
    step = partial(_weighted_sums, Encoder(design))
    totals: Vector = study.dataset.reduce(step, 16_384, "Counting").parts[0]
    return totals


def _weighted_sums(encoder: Encoder, rows: Rows) -> Sums:
    weights = np.ones(rows.size) if rows.weights is None else rows.weights
    return Sums((weights @ encoder.responses(rows),))


def _is_near(study: Study, design: Design, profile: Profile) -> bool:
    spans = dict(zip(profile.needs.spreads, (profile.high - profile.low).tolist(), strict=True))
    return not study.dataset.reader.row_filter.sparse_entries and Encoder(design).is_near(spans)


def _is_linear(design: Design) -> bool:
    return all(sum(k for _, k in column.powers) < 2 for column in design.columns)


def _conclude_least_squares(
    study: Study, formula: Formula, profile: Profile, direct: LinearFit, refined: Refined | None
) -> Fitted:
    report = SolverReport(
        "pinv" if study.settings.solver == "pinv" else "direct", study.dataset.passes
    )
    solution = least_squares.solution(direct, refined, report)
    if (asked := study.settings.descent) is not None:
        solution = descend_narrow(study.dataset, FAMILIES["gaussian"], asked, direct, solution)
    return conclude(study, formula, profile, direct.design, solution, direct.factor)
