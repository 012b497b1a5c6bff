"""One formula, fitted."""

from functools import partial

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.profile import Profile
from leastwise.design.rows import Rows
from leastwise.errors import OptionError
from leastwise.fitting import least_squares
from leastwise.fitting.conclude import conclude
from leastwise.fitting.logistic import solve_likelihood
from leastwise.fitting.study import Study
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Vector
from leastwise.solve.direct import Direct
from leastwise.solve.refine import Refined
from leastwise.solve.solution import SolverReport
from leastwise.summary.sums import Sums


def fit(study: Study, formula: Formula, profile: Profile | None = None) -> Fitted:
    """`profile`, if given, is of all the rows."""
    dataset, settings, needs = study.dataset, study.settings, study.needs(formula.factors)
    small = False
    if profile is None and not needs.levels and not needs.sampled:
        if settings.se != "classical":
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
                direct = least_squares.by_gram(dataset, design, settings.ridge)
                if direct is not None and not len(direct.decomposition.dependence.aliased):
                    return _conclude_least_squares(study, formula, first_rows, direct, None)
    profile = profile or study.profile(needs)
    design = study.design(formula, profile)
    family = study.family(design)
    if family.name != "gaussian":
        if settings.solver == "pinv":
            raise OptionError("--solver pinv is for least squares.\nLeave it out, or use --ridge.")
        totals = class_weights(study, design, profile)
        solution = solve_likelihood(dataset, design, family, settings, totals)
        return conclude(study, formula, profile, design, solution)
    if not small and not least_squares.is_small(dataset, design):
        direct = least_squares.by_gram(dataset, design, settings.ridge)
        if direct is not None:
            return _conclude_least_squares(study, formula, profile, direct, None)
    direct = least_squares.by_qr(dataset, design, settings.ridge)
    refined = least_squares.refined_if_needed(dataset, direct)
    return _conclude_least_squares(study, formula, profile, direct, refined)


def class_weights(study: Study, design: Design, profile: Profile) -> Vector:
    """The total weight of each class."""
    classes = design.classes
    assert classes is not None
    if study.settings.weights is None:
        counts = profile.levels[classes.expression]
        return np.array([counts[level] for level in classes.values or classes.levels], float)
    step = partial(_class_weights, Encoder(design))
    totals: Vector = study.dataset.summarise(step, 16_384, "Counting").parts[0]
    return totals


def _class_weights(encoder: Encoder, rows: Rows) -> Sums:
    assert rows.weights is not None
    return Sums((encoder.responses(rows).T @ rows.weights,))


def _is_linear(design: Design) -> bool:
    return all(sum(k for _, k in column.powers) < 2 for column in design.columns)


def _conclude_least_squares(
    study: Study, formula: Formula, profile: Profile, direct: Direct, refined: Refined | None
) -> Fitted:
    report = SolverReport(
        "pinv" if study.settings.solver == "pinv" else "direct", study.dataset.passes
    )
    solution = least_squares.solution(direct, refined, report)
    return conclude(study, formula, profile, direct.design, solution, direct.factor)
