"""Everything between a solution and a finished model: errors, statistics and notes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.factors import Categorical
from leastwise.design.plain import formula_text
from leastwise.design.profile import Profile
from leastwise.design.row_filter import RowCounts, RowFilter
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.fitting.prepare import Study
from leastwise.formula.syntax import label, quote
from leastwise.formula.terms import Formula
from leastwise.inference.coefficients import classical_uncertainty, infer
from leastwise.inference.sandwich import Sandwich
from leastwise.inference.statistics import (
    Statistics,
    least_squares_statistics,
    likelihood_statistics,
    wald_f,
)
from leastwise.model.fitted import Fitted, Input, Memory, RowUsage, Uncertainty
from leastwise.notes import Note
from leastwise.settings import Settings
from leastwise.solvers.solution import Solution
from leastwise.summary.qr import QRSummary

_FEW_CLUSTERS = 20


@dataclass(frozen=True, slots=True)
class Account:
    """What was fitted, and to which rows."""

    formula: str
    response: str
    family: Family
    settings: Settings
    types: Mapping[str, ColumnType]
    row_filter: RowFilter
    counts: RowCounts
    weight: float
    notes: Sequence[Note]


def conclude(
    study: Study,
    formula: Formula,
    profile: Profile,
    design: Design,
    solution: Solution,
    factor: QRSummary | None = None,
) -> Fitted:
    settings, classes = study.settings, design.classes
    account = Account(
        formula_text(formula),
        " + ".join(map(label, formula.outputs)) if classes is None else classes.name,
        study.family(design),
        settings,
        study.types,
        study.dataset.reader.row_filter,
        study.dataset.counts,
        profile.weight,
        study.notes(profile, formula),
    )
    robust = None
    if settings.se != "classical" or settings.cluster is not None:
        robust = partial(_robust_uncertainty, study, profile, design, solution)
    return finish(account, design, solution, factor, robust)


def finish(
    account: Account,
    design: Design,
    solution: Solution,
    factor: QRSummary | None,
    robust: Callable[[Uncertainty], tuple[Uncertainty | None, list[Note]]] | None = None,
) -> Fitted:
    """Only `robust`, which replaces the classical errors, needs the rows themselves."""
    settings, family, counts = account.settings, account.family, account.counts
    notes = [*account.notes, *solution.notes]
    if family.quadratic:
        statistics, remarks = least_squares_statistics(
            design, solution, counts.used, counts.log_weights
        )
        notes += remarks + _binary_notes(account, design, factor)
    else:
        statistics = [likelihood_statistics(account.response, design, solution, counts.used)]
    _blank_unknown(statistics, solution.report.converged)
    uncertainty = classical_uncertainty(solution, family, counts.used)
    if uncertainty is not None and robust is not None:
        uncertainty, remarks = robust(uncertainty)
        notes += remarks
        if family.quadratic:
            _retest(statistics, design, solution, uncertainty)
    if settings.ridge.value and uncertainty is not None:
        message = (
            "Ridge shrinks the coefficients. Their intervals are Bayesian, taking the penalty for "
            "a prior, and are too narrow for a coefficient far larger than the others."
        )
        notes.append(Note("penalised", message))
    inference = infer(design, solution, uncertainty, account.weight, settings.solver == "pinv")
    return Fitted(
        formula=account.formula,
        family=family.name,
        response=account.response,
        settings=settings,
        rows=RowUsage.of(counts, account.row_filter),
        inputs=_inputs(account),
        design=design,
        estimates=inference.estimates,
        std_errors=inference.std_errors,
        statistics=statistics,
        solver=solution.report,
        notes=(*notes, *inference.notes),
        coef=inference.coef,
        uncertainty=inference.uncertainty,
        constraints=inference.constraints,
        memory=None
        if factor is None
        else Memory(factor.r, counts.log_weights, counts.zero_weights),
    )


def _inputs(account: Account) -> dict[str, Input]:
    row_filter, (low, negated_high) = account.row_filter, account.counts.extremes[:2]
    kinds = map(account.types.__getitem__, row_filter.numeric)
    ranged = map(Input, kinds, low.tolist(), (-negated_high).tolist())
    inputs = dict(zip(row_filter.numeric, ranged, strict=True))
    if not row_filter.labelled:
        return inputs
    return {name: inputs.get(name) or Input(kind) for name, kind in account.types.items()}


def _blank_unknown(statistics: list[Statistics], converged: bool) -> None:
    """Wide fits may not know their degrees of freedom, and tests hold only at the minimum."""
    for entry in statistics:
        for key, value in entry.items():
            unknown = isinstance(value, float) and math.isnan(value)
            if unknown or (not converged and key in ("f_statistic", "aic", "bic")):
                entry[key] = None


def _robust_uncertainty(
    study: Study, profile: Profile, design: Design, solution: Solution, classical: Uncertainty
) -> tuple[Uncertainty | None, list[Note]]:
    settings, n = study.settings, study.dataset.counts.used
    free = n - solution.effective_df * len(classical.roots)
    clusters, df, notes = None, classical.df, []
    correction = 1.0 if settings.se == "hc3" else n / max(free, 1)
    if settings.cluster is not None:
        clusters = study.resolver(profile).category(Categorical(quote(settings.cluster)))
        count = len(clusters.levels)
        if count < 2:
            raise FitError(
                f'all rows are in one cluster of "{settings.cluster}".\n'
                "Clustered errors need several."
            )
        correction = count / (count - 1) * (n - 1) / max(free, 1)
        df = df and count - 1
        if count < _FEW_CLUSTERS:
            message = (
                f"With only {count} clusters, clustered errors are unsure and often too small."
            )
            notes.append(Note("few-clusters", message, (settings.cluster,)))
    assert solution.root is not None
    sandwich = Sandwich(Encoder(design), study.family(design), solution.coef.hi, solution.root)
    mixing = sandwich.mixing(study.dataset, settings.se == "hc3", clusters)
    if mixing is None:
        message = (
            "A row has leverage 1: the fit passes through it whatever its value, so HC3 errors "
            "are undefined. Use --se hc1, or drop the term or level that only this row has."
        )
        return None, [Note("leverage-one", message)]
    scales = np.full(len(classical.scales), math.sqrt(correction))
    return Uncertainty(classical.roots @ mixing, scales, df), notes


def _retest(
    statistics: list[Statistics], design: Design, solution: Solution, robust: Uncertainty | None
) -> None:
    """The F test must rest on the same covariance as the errors."""
    tested = np.setdiff1d(
        np.arange(int(design.intercept), len(design.columns)), solution.dependence.aliased
    )
    for k, entry in enumerate(statistics):
        known = robust is not None and entry["f_statistic"] is not None
        entry["f_statistic"] = (
            wald_f(solution.coef.hi[tested, k], robust.root(k)[tested])
            if robust and known
            else None
        )


def _binary_notes(account: Account, design: Design, factor: QRSummary | None) -> list[Note]:
    if account.settings.family is not None or factor is None:
        return []
    ranges, notes = account.row_filter.ranges(account.counts), []
    for index, (name, output) in enumerate(
        zip(design.output_names, design.outputs, strict=False), design.y.start
    ):
        if ranges.get(name) != (0, 1):
            continue
        _, means, deviations = factor.moments(design.ones)
        mean = means[index] + output.shift
        # Between 0 and 1, no other values vary this much.
        if math.isclose(deviations[index] ** 2, mean * (1 - mean), rel_tol=1e-9):
            message = (
                f"{name} is all 0 and 1, and was fitted by least squares. For probabilities, "
                "add --family binomial."
            )
            notes.append(Note("binary-response", message, (name,)))
    return notes
