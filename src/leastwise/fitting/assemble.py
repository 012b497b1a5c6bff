"""From a solution to a finished model: its statistics, standard errors and notes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design.design import Design
from leastwise.design.factors import Categorical
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.plain import formula_text
from leastwise.errors import FitError
from leastwise.families.exponential import ExponentialFamily
from leastwise.families.family import Assessment, Family, FitTotals, Statistics, criteria
from leastwise.fitting.errors import Screen, uncertainty_of, with_bounds, with_tests
from leastwise.fitting.prepare import OpenData, PreparedData
from leastwise.formula.syntax import label, quote
from leastwise.formula.terms import Formula
from leastwise.inference.aliasing import Aliasing
from leastwise.inference.coefficients import Constraints, coefficients
from leastwise.inference.covariance.screening import departures_of
from leastwise.inference.covariance.solved import Solved, Structure, classical_uncertainty
from leastwise.inference.data_notes import column_notes, level_notes, row_notes
from leastwise.model.fitted import Fitted, Input, Means, Memory, RowUsage
from leastwise.notes import Note, counted
from leastwise.numeric import Vector
from leastwise.settings import Settings
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Marginal, Solution


@dataclass(frozen=True, slots=True)
class Provenance:
    """What was fitted, and to which rows."""

    formula: str
    response: str
    types: Mapping[str, ColumnType]
    row_filter: RowFilter
    counts: RowCounts
    notes: Sequence[Note]
    settings: Settings
    structure: Structure = field(default_factory=Structure)
    # Where usable rows were left out too: the account of all the rows.
    usage: RowUsage | None = None
    screen: Screen = departures_of

    @classmethod
    def of_rows(cls, data: OpenData) -> "Provenance":
        """As far as it owes nothing to a formula."""
        counts, row_filter = data.dataset.counts, data.dataset.reader.row_filter
        notes = [*data.reading_notes, *row_notes(counts, row_filter), *column_notes(row_filter)]
        return cls("", "", data.types, row_filter, counts, notes, data.settings)

    @classmethod
    def of(cls, data: PreparedData, formula: Formula) -> "Provenance":
        rows = cls.of_rows(data)
        notes, usage = list(rows.notes), None
        if (aside := data.set_aside) is not None:
            notes += row_notes(aside.whole, rows.row_filter)
            usage = RowUsage.of(aside.whole, rows.row_filter)
            for reason, n_rows in aside.dropped.items():
                usage, why = usage.less(reason, n_rows), aside.reasons[reason]
                message = f"Left out {counted(n_rows, 'row')}. {why.message}"
                notes.append(Note(why.code, message, why.columns))
            observations = RowUsage.of(rows.counts, rows.row_filter).observations
            usage = msgspec.structs.replace(usage, observations=observations)
        notes += _level_notes(data, formula) if data.profile.levels else ()
        classes = data.class_levels
        response = " + ".join(map(label, formula.outputs)) if classes is None else classes.name
        text, structure = formula_text(formula), _structure(data)
        return replace(
            rows, formula=text, response=response, notes=notes, structure=structure, usage=usage
        )


def _level_notes(data: PreparedData, formula: Formula) -> Iterator[Note]:
    factors = () if data.factors.plain_names(formula) else formula.factors
    categories = [f for f in map(data.factors.__getitem__, factors) if isinstance(f, Categorical)]
    # Many levels are what absorbed and shrunk terms are for.
    groupings = [factor.expression for factor in categories if factor.role != "plain"]
    for text in data.request(factors).levels:
        is_grouping = text in groupings and len(data.profile.levels[text]) > 1
        if text not in data.groupings and not is_grouping:
            yield from level_notes(text, data.profile.levels[text])


def _structure(data: PreparedData) -> Structure:
    found = {text: data.resolver().category(Categorical(text)) for text in data.groupings}
    settings = data.settings
    group = None if settings.group is None else found[quote(settings.group)]
    return Structure([found[quote(name)] for name in settings.clusters], group, data.profile.levels)


def assemble(problem: Problem, solution: Solution, provenance: Provenance) -> Fitted:
    """The model. Only robust errors, and the statistics of some families, need another pass."""
    problem = replace(problem, family=solution.family) if solution.family else problem
    design, family, settings = problem.design, problem.family, provenance.settings
    counts, memory = provenance.counts, None
    if len(solution.dependence.aliased):
        _check_weights(provenance, problem.rows.weight)
    if solution.summary is not None:
        memory = Memory(solution.summary.r, counts.log_weights, counts.zero_weights)

    assessment = _assess(problem, solution, provenance)
    statistics = [
        _blanked(entry, solution.report.converged, settings) for entry in assessment.statistics
    ]
    notes = [*provenance.notes, *solution.notes, *assessment.notes]
    if settings.se != "classical" or settings.cluster:
        # The errors and intervals allow for it.
        notes = [note for note in notes if note.code != "overdispersed"]
    notes += _binary_notes(problem, solution, provenance)
    if solution.within_deviance is not None:
        _add_within(statistics, design, solution, solution.within_deviance)

    aliasing, dependence = None, solution.dependence
    if dependence.null.shape[1] and design.without_absorbed() is design:
        aliasing = Aliasing(design, dependence, least_norm=settings.solver == "pinv")
    dispersion = assessment.dispersion if solution.dispersion is None else solution.dispersion
    uncertainty = classical_uncertainty(solution, dispersion, counts.observations, aliasing)
    if uncertainty is not None:
        solved = Solved(problem, solution, uncertainty, settings, provenance.structure)
        uncertainty, remarks = uncertainty_of(solved, assessment, provenance.screen)
        notes += remarks
    estimates, std_errors, coef = coefficients(design, solution, uncertainty, aliasing)

    fitted = Fitted(
        formula=provenance.formula,
        family=family.name,
        link=None if family.link.name == family.links[0] else family.link.name,
        parameters=family.parameters,
        response=provenance.response,
        settings=settings,
        rows=provenance.usage or RowUsage.of(counts, provenance.row_filter),
        inputs=describe_inputs(provenance, design.levels),
        design=design,
        estimates=estimates,
        std_errors=std_errors,
        statistics=statistics,
        solver=solution.report,
        notes=(*notes, *(aliasing.notes() if aliasing else ())),
        coef=coef,
        uncertainty=uncertainty,
        constraints=Constraints.of(dependence, problem.rows.weight, aliasing),
        memory=memory,
        means=None if solution.column_means is None else Means(solution.column_means),
        smoothing=() if solution.shrinkage is None else solution.shrinkage.terms,
        ordered_quantiles=len(settings.quantile) > 1,
        mixed=None if solution.mixed is None else solution.mixed.method,
    )
    if problem.directions and not problem.lasso:
        fitted = with_bounds(fitted, problem.monotone)
    return with_tests(fitted)


def _check_weights(provenance: Provenance, total: float) -> None:
    """Beside a far heavier row the others are lost to rounding, and columns seem dependent."""
    name = provenance.row_filter.weights
    if name is None:
        return
    lightest, heaviest = provenance.row_filter.ranges(provenance.counts)[name]
    if lightest < heaviest and math.isclose(heaviest, total, rel_tol=1e-14):
        raise FitError(
            f'the weights in "{name}" range from {lightest:.3g} to {heaviest:.3g}, too far for the '
            "lighter rows to count.\nCheck the largest weight, or cap it."
        )


def _assess(problem: Problem, solution: Solution, provenance: Provenance) -> Assessment:
    if (null := solution.null_deviance) is None:
        from leastwise.solvers.null import null_deviance

        null = null_deviance(problem)
    totals = FitTotals(
        design=problem.design,
        response=provenance.response,
        n_rows=provenance.counts.observations,
        weight=problem.rows.weight,
        log_weights=provenance.counts.log_weights,
        deviance=solution.deviance,
        null_deviance=null,
        rank=solution.rank,
        effective_df=solution.effective_df,
        over_rows=problem.rows.at(solution.coef.hi),
        has_precisions=provenance.row_filter.weight_kind in (None, "precision"),
    )
    found = problem.family.assess(totals)
    if solution.mixed is None:
        return found
    marginal = _marginal_criteria(problem.family, totals, solution.mixed.marginal)
    return replace(found, statistics=[entry | marginal for entry in found.statistics])


def _marginal_criteria(family: Family, totals: FitTotals, found: Marginal | None) -> Statistics:
    """A mixed model's, with the random effects integrated out."""
    if found is None:
        return criteria(None, 0, totals.n_rows)
    (own,) = family.assess(replace(totals, deviance=np.array([found.deviance]))).statistics
    if not isinstance(likelihood := own["log_likelihood"], float):
        return criteria(None, 0, totals.n_rows)
    count = found.n_parameters + (family.n_extra if isinstance(family, ExponentialFamily) else 0)
    return criteria(likelihood - found.log_det / 2, count, totals.n_rows)


def describe_inputs(
    provenance: Provenance, levels: Mapping[str, Sequence[str]]
) -> dict[str, Input]:
    """Each column's type and its range in the rows used. Only these declared levels are kept."""
    numeric, (low, negated_high) = provenance.row_filter.numeric, provenance.counts.extremes[:2]
    kinds = map(provenance.types.__getitem__, numeric)
    ranged = map(Input, kinds, low.tolist(), (-negated_high).tolist())
    inputs = dict(zip(numeric, ranged, strict=True))
    if not provenance.row_filter.labelled:
        return inputs
    types = provenance.types.items()
    return {n: inputs.get(n) or Input(kind.with_only(levels.get(n, ()))) for n, kind in types}


def _blanked(entry: Statistics, converged: bool, settings: Settings) -> Statistics:
    """Wide fits may not know their degrees of freedom, and tests hold only at the minimum."""
    unknown = [key for key, x in entry.items() if isinstance(x, float) and not math.isfinite(x)]
    if not converged:
        unknown += entry.keys() & {"f_statistic", "aic", "bic"}
    if settings.weight_kind == "sampling":
        # The weighted loss of a survey is no likelihood.
        unknown += entry.keys() & {"log_likelihood", "aic", "bic"}
    return entry | dict.fromkeys(unknown)


def _add_within(
    statistics: list[Statistics], design: Design, solution: Solution, within: Vector
) -> None:
    """What the listed terms explain of what the absorbed effects leave. F tests them alone."""
    n_slopes = len(design.without_absorbed().columns) - 1 - len(solution.dependence.aliased)
    for entry, error, total in zip(statistics, solution.deviance, within, strict=True):
        entry["within_r_squared"] = float(1 - error / total) if total else None
        entry["df_model"] = n_slopes


def _binary_notes(problem: Problem, solution: Solution, provenance: Provenance) -> Iterator[Note]:
    design, summary = problem.design, solution.summary
    if provenance.settings.family is not None or summary is None:
        return
    ranges = provenance.row_filter.ranges(provenance.counts)
    for index, output in enumerate(design.outputs):
        name, column = design.output_names[index], design.y.start + index
        if ranges.get(name) != (0, 1):
            continue
        _, means, deviations = summary.moments(design.ones)
        mean = means[column] + output.shift
        # Between 0 and 1, no other values vary this much.
        if math.isclose(deviations[column] ** 2, mean * (1 - mean), rel_tol=1e-9):
            message = (
                f"{name} is all 0 and 1, and was fitted by least squares. For probabilities, "
                f"{'fit it alone with' if design.outputs[1:] else 'add'} --family binomial."
            )
            yield Note("binary-response", message, (name,))
