"""Average slopes, differences between levels and adjusted means, with delta-method errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import msgspec
import numpy as np

from leastwise import limits
from leastwise.data.source import Scan, folded
from leastwise.design.categorical import spell
from leastwise.design.filters.row_filter import RowFilter
from leastwise.errors import DataError, FitError, OptionError
from leastwise.inference.coefficients import is_at_bound
from leastwise.inference.data_notes import UNITS, row_notes
from leastwise.inference.hypothesis_text import squeezed
from leastwise.inference.wald import holm, tukey
from leastwise.model.fitted import Fitted, RowUsage, inputs_of
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.questions.averages import Averager, GroupCensus
from leastwise.model.questions.covariance import (
    absorbed_columns,
    estimates_of,
    is_penalised,
    joint_outputs,
)
from leastwise.model.questions.hypotheses import lasting_doubts
from leastwise.model.questions.scenarios import Levels, Slope, varied_inputs
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_values, two_sided_p
from leastwise.settings import check_fraction
from leastwise.summary.dataset import Dataset, Reader, chunk_rows


@dataclass(frozen=True, slots=True)
class Question:
    """Which effects to give."""

    input: str | None = None
    by: str | None = None
    pairs: bool = False
    means: bool = False
    level: float | None = None

    def __post_init__(self) -> None:
        if self.pairs and self.means:
            raise OptionError("--pairs and --means ask for two tables.\nChoose one.")
        if self.level is not None:
            check_fraction("level", self.level, 0.95)
        for option, name in (("input", self.input), ("by", self.by)):
            if not isinstance(name, str | None):
                raise OptionError(f"{option} cannot be {name!r}.\nGive one column's name.")


class Effect(msgspec.Struct, frozen=True):
    """A slope has no `level`, and a mean no `versus`. What is undefined is NaN."""

    output: str
    input: str
    level: str | None
    versus: str | None
    by: str | None
    estimate: float
    std_error: float
    lower: float
    upper: float
    p_value: float


class AverageEffects(msgspec.Struct, frozen=True):
    scale: str  # what the effects are effects on
    by: str | None
    level: float
    adjustment: str | None  # of pairs: "tukey" or "holm"
    rows: RowUsage
    effects: list[Effect]
    notes: tuple[Note, ...]


def average_effects(fitted: Fitted, rows: NewRows, question: Question) -> AverageEffects:
    """Rows count by their trials, frequencies or sampling weights, or else alike. One pass."""
    inputs, table = _chosen(fitted, question), _Table(fitted, question)
    size = sum(len(table.contrasts(varied)) for varied in inputs)
    limits.EFFECTS.check(size, "The table of effects")
    by = question.by and _model_spelling(fitted, rows.source.resolve(question.by))
    weights = rows.weights(fitted) if _weights_count_cases(fitted) else None
    columns = list(dict.fromkeys([*fitted.predictors, *filter(None, [by, weights])]))
    averager = Averager(fitted, inputs, by)

    def work(scan: Scan) -> AverageEffects:
        types = {name: scan.types[name] for name in columns}
        row_filter = RowFilter.of(types, weights, fills=fitted.design.fills)
        row_filter = replace(row_filter, exposure=fitted.row_filter(fitted.predictors).exposure)
        dataset = Dataset(rows.runner, scan.parts, Reader(row_filter))
        if by:
            dataset.expect_more_passes()
            dataset.reduce(partial(GroupCensus.of, by, size), chunk_rows(1), "Counting")
        totals = dataset.reduce(averager, averager.chunk_rows, "Averaging")
        if not totals.groups:
            raise DataError(
                "every row has a level that did not occur in training.\n"
                "Check that the table spells them as the training table did."
            )
        groups = {
            key if isinstance(key, str) else spell(key, scan.types[str(by)].kind): totals.groups[
                key
            ]
            for key in sorted(totals.groups)
        }
        effects = [
            effect
            for index, varied in enumerate(inputs)
            for group, sums in groups.items()
            for effect in table.effects(varied, by and group, sums.parts[index])
        ]
        usage = RowUsage.of(dataset.counts, row_filter)
        if totals.new_levels:
            usage = usage.less("(new level)", totals.new_levels)
        averaged = [sum(s.parts[j][0, 0, 0] for s in groups.values()) for j in range(len(inputs))]
        notes = [
            *row_notes(dataset.counts, row_filter),
            *_row_notes(totals.new_levels, usage.used, inputs, averaged),
            *_range_notes(fitted, row_filter.ranges(dataset.counts)),
            *_notes(fitted, inputs, effects),
        ]
        return AverageEffects(
            _scale(fitted), by, table.level, table.adjustment, usage, effects, tuple(notes)
        )

    return rows.run(fitted, columns, work)


def _weights_count_cases(fitted: Fitted) -> bool:
    """Whether a row stands for as many cases as its weight. Those of a share are its trials."""
    is_binomial = fitted.gives_probabilities or fitted.family == "binomial"
    return is_binomial or not fitted.settings.precisions


class _Table:
    """Turns the totals of a pass into effects."""

    def __init__(self, fitted: Fitted, question: Question) -> None:
        self._fitted, self._question = fitted, question
        self.level = question.level or fitted.settings.level
        self._estimates = [estimates_of(fitted, outputs) for outputs in joint_outputs(fitted)]
        self._absorbed = np.tile(absorbed_columns(fitted), len(joint_outputs(fitted)[0]))
        self.adjustment = None
        if question.pairs:
            exact = fitted.distribution.is_least_squares and fitted.has_classical_errors
            self.adjustment = "tukey" if exact and not is_penalised(fitted) else "holm"

    def contrasts(self, varied: Levels | Slope) -> list[tuple[int, int | None]]:
        """Each effect's level, and the one that is taken from it."""
        if isinstance(varied, Slope):
            return [(0, None)]
        count = len(varied.levels)
        size = math.comb(count, 2) if self._question.pairs else count
        limits.EFFECTS.check(size, f"The table of effects, with {varied.name},")
        if self._question.means:
            return [(level, None) for level in range(count)]
        if self._question.pairs:
            return [(later, earlier) for earlier, later in combinations(range(count), 2)]
        return [(level, 0) for level in range(1, count)]

    def effects(
        self, varied: Levels | Slope, group: str | None, totals: Matrix
    ) -> Iterator[Effect]:
        """`totals` are by level, output and entry, as in `GroupTotals`."""
        contrasts, count = self.contrasts(varied), totals.shape[1]
        names = varied.levels if isinstance(varied, Levels) else (None,)
        averages = totals[:, :, 2:] / np.where(totals[:, :, :1] > 0, totals[:, :, 1:2], np.nan)
        design = self._fitted.design
        each = zip(design.output_names[-count:], design.output_variables[-count:], strict=True)
        for k, (output, unit) in enumerate(each if contrasts else ()):
            entries = [averages[a, k] - (0 if b is None else averages[b, k]) for a, b in contrasts]
            estimates, errors, df = self._with_errors(np.array(entries) / unit.scale, k)
            statistics = estimates / np.where(errors > 0, errors, np.nan)
            p_values, critical = self._tests(statistics, df, len(names))
            if self._question.means:
                estimates, p_values = estimates + unit.shift, np.full(len(errors), np.nan)
            ends = estimates + np.outer([-1, 1], critical * errors)
            if (weak := self._fitted.anderson_rubin) and not self._question.means:
                multiples = weak.multiples_in(np.array(entries)[:, 1:] / unit.scale)
                for j in np.flatnonzero(multiples):
                    ends[:, j] = weak.interval(self.level, multiples[j])
                    p_values[j] = weak.test(0)[1]
            figures = np.array([estimates, errors, *ends, p_values]).T.tolist()
            for (a, b), values in zip(contrasts, figures, strict=True):
                versus = None if b is None else names[b]
                yield Effect(output, varied.name, names[a], versus, group, *values)

    def _with_errors(self, entries: Matrix, output: int) -> tuple[Vector, Vector, Vector]:
        """The values, their errors and their degrees of freedom."""
        fitted, values, gradients = self._fitted, entries[:, 0], entries[:, 1:]
        errors = df = np.full(len(values), np.nan)
        if not gradients.size:
            return values, errors, df
        number = min(output, len(self._estimates) - 1)
        known = self._estimates[number].is_estimable(gradients)
        if fitted.gives_errors:
            df = fitted.freedom.of(gradients, joint_outputs(fitted)[number])
            has_error = known & ~np.isnan(df) & ~gradients[:, self._absorbed].any(axis=1)
            errors = np.where(has_error, self._estimates[number].errors(gradients), np.nan)
        if fitted.settings.is_monotone and not self._question.means:
            held = is_at_bound(values, errors)
            values, errors = np.where(held, 0.0, values), np.where(held, np.nan, errors)
        return np.where(known, values, np.nan), errors, df

    def _tests(
        self, statistics: Vector, df: Vector, n_levels: int
    ) -> tuple[Vector, Vector | float]:
        if self.adjustment == "tukey":
            return tukey(statistics, n_levels, df, self.level)
        if self.adjustment == "holm":
            return holm(statistics, df, self.level)
        return two_sided_p(statistics, df), critical_values(self.level, df)


def _chosen(fitted: Fitted, question: Question) -> list[Levels | Slope]:
    every, name = varied_inputs(fitted), question.input
    if name is None:
        chosen = [varied for varied in every if varied.role == "plain"]
    else:
        chosen = _named(fitted, every, name)
    if any(varied.role == "absorbed" for varied in chosen):
        raise FitError(
            f"{name} is absorbed, so its effects have no covariance.\n"
            f"Fit it as an ordinary term: factor({name})."
        )
    if not chosen:
        raise FitError(
            "the model has no input with an effect to average.\nName one, if it is shrunk."
        )
    if not (question.pairs or question.means):
        return chosen
    if not any(isinstance(varied, Levels) for varied in chosen):
        flag = "--pairs" if question.pairs else "--means"
        raise FitError(
            f"{flag} is for the levels of a category, and {name or 'every input'} is a number.\n"
            f"Leave {flag} out for the average slope, or fit factor({chosen[0].name})."
        )
    return [varied for varied in chosen if isinstance(varied, Levels)]


def _named(fitted: Fitted, every: Sequence[Levels | Slope], name: str) -> list[Levels | Slope]:
    """A column stands for all that is made from it, such as month(d)."""
    column = _model_spelling(fitted, name)
    forms, typed = ("{}", "I({})", "factor({})"), squeezed(name)
    chosen = [
        varied
        for varied in every
        if varied.name == column
        or typed in (squeezed(form.format(varied.name)) for form in forms)
        or (isinstance(varied, Levels) and column in inputs_of(varied.expression))
    ]
    if chosen:
        return chosen
    fault = "is not an input of the model"
    if column in fitted.predictors:
        fault = "moves the prediction only in steps"
    raise FitError(
        f'"{name}" {fault}.\nChoose among {listing([v.name for v in every], 12) or "none"}.'
    )


def _model_spelling(fitted: Fitted, name: str) -> str:
    alike = [column for column in fitted.predictors if folded(column) == folded(name)]
    return alike[0] if len(alike) == 1 else name


def _scale(fitted: Fitted) -> str:
    if not fitted.gives_probabilities:
        return fitted.response
    if fitted.coef.shape[1] == 1:
        return f"P({fitted.response} = {fitted.outputs[0]})"
    return f"the probability of each {fitted.response}"


def _row_notes(
    new: int, used: int, inputs: Sequence[Levels | Slope], averaged: Sequence[float]
) -> Iterator[Note]:
    if new:
        yield Note("new-level", f"Left out {counted(new, 'row')} with a level that is new.")
    for varied, count in zip(inputs, averaged, strict=True):
        if count < used:
            message = (
                f"The slope of {varied.name} leaves out {counted(used - int(count), 'row')}, in "
                "which it is missing or lies at the edge of a transform's domain."
            )
            yield Note("no-slope", message, (varied.name,))


def _range_notes(fitted: Fitted, ranges: dict[str, tuple[float, float]]) -> Iterator[Note]:
    ranged = set(fitted.predictors) - fitted.design.inputs_without_range()
    beyond = [
        name
        for name, (low, high) in ranges.items()
        if name in ranged
        and (low < (fitted.inputs[name].low or 0) or high > (fitted.inputs[name].high or 0))
    ]
    if beyond:
        message = f"The averages include rows with {listing(beyond)} beyond the training range."
        yield Note("extrapolation", message, tuple(beyond))


def _notes(
    fitted: Fitted, inputs: Sequence[Levels | Slope], effects: Sequence[Effect]
) -> Iterator[Note]:
    for name in (varied.name for varied in inputs if isinstance(varied, Slope)):
        if unit := UNITS.get(fitted.inputs[name].type.kind):
            yield Note("date-unit", f"{name} is counted in {unit}.", (name,))
    if unknown := list(dict.fromkeys(e.input for e in effects if math.isnan(e.estimate))):
        message = (
            f"Some effects of {listing(unknown)} cannot be estimated: they rest on a combination "
            "of levels that no training row had, or on columns that depend on each other."
        )
        yield Note("not-estimable", message, tuple(unknown))
    if not fitted.gives_errors:
        yield Note(
            "no-standard-errors", "The model has no standard errors, so nor have its effects."
        )
    elif fitted.listed.start and any(math.isnan(e.std_error) for e in effects):
        message = (
            "Averages that depend on the absorbed effects have no errors, for those have none."
        )
        yield Note("no-standard-errors", message)
    elif is_penalised(fitted):
        message = "A penalty shrinks these effects, so their errors and p-values are approximate."
        yield Note("approximate-test", message)
    yield from lasting_doubts(fitted)
    if fitted.detail is not None:
        message = "These are the effects of the readable terms. The detail is not in them."
        yield Note("readable-only", message)
