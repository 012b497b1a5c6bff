"""Tests of a model's terms and of linear hypotheses. They need no rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.design import INTERCEPT
from leastwise.design.expansion import Expansion
from leastwise.design.terms import Term
from leastwise.errors import FitError, FormulaError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names, label
from leastwise.inference.hypothesis_text import read_equations, squeezed
from leastwise.inference.wald import Equation, Hypothesis, chi_squared_tail, reduced
from leastwise.model.fitted import Fitted
from leastwise.model.questions.covariance import (
    estimates_of,
    is_penalised,
    joint_outputs,
    require_errors,
)
from leastwise.notes import Note, listing
from leastwise.numeric.distributions import f_tail

_PENALISED = ("smooth", "shrunk")
# The fit's notes that bear on every p-value.
_DOUBTS = (
    *("post-selection", "few-clusters", "overdispersed", "not-converged", "exact-fit"),
    *("degenerate-errors", "leverage-one", "indefinite-errors", "extreme-quantile"),
    *("short-levels", "at-bound", "open-interval", "lopsided-interval"),
    *("weak-instruments", "anderson-rubin", "instruments-disagree", "non-proportional-odds"),
)


class TestResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """`statistic` is F if there is a `df_residual`, and else χ². It is NaN if there is no test."""

    output: str
    term: str
    df: float
    statistic: float
    p_value: float
    df_residual: float | None = None
    sum_sq: float | None = None
    estimate: float | None = None
    std_error: float | None = None


class TestResults(msgspec.Struct, frozen=True):
    formula: str
    tests: list[TestResult]
    notes: tuple[Note, ...]


def run_tests(fitted: Fitted, hypotheses: Sequence[str]) -> TestResults:
    """A test of each hypothesis; with none, the type II test of each term."""
    if (weak := fitted.anderson_rubin) is None:
        require_errors(fitted, "tests")
    for text in hypotheses:
        if not isinstance(text, str):
            raise OptionError(f'a hypothesis cannot be {text!r}.\nGive text, such as "a = b".')
    terms = [term for term in fitted.design.terms if term.kind != "absorbed"]
    if weak is not None and not fitted.gives_errors:
        terms = [term for term in terms if term.start == weak.column]
    if not terms and not hypotheses:
        raise FitError('the model has no terms to test.\nName a hypothesis: "(Intercept) = 0".')
    tests = []
    for outputs in joint_outputs(fitted):
        tester = Tester(fitted, outputs)
        tests += [tester.hypothesis(text) for text in hypotheses] or [
            tester.terms([term]) for term in terms
        ]
    return TestResults(fitted.formula, tests, tuple(_notes(fitted, tests)))


class Tester:
    """Wald tests with a model's own errors, jointly over some of its outputs."""

    def __init__(self, fitted: Fitted, outputs: Sequence[int]) -> None:
        self._fitted, self._design, self._outputs = fitted, fitted.design, outputs
        self._estimates = estimates_of(fitted, outputs)
        self._size, self._held = len(fitted.design.columns), fitted.at_bound[:, outputs].T.ravel()
        self._unit = fitted.design.output_variables[-fitted.coef.shape[1] :][outputs[0]]
        # Ordered classes share their slopes.
        self._n_slopes = min(len(outputs), len(fitted.outputs))

    def terms(self, terms: Sequence[Term]) -> TestResult:
        """Type II: after all other terms, but for the interactions that contain these."""
        name = " + ".join(term.name for term in terms)
        own = [j for term in terms for j in range(term.start, term.stop)]
        if any(term.kind in _PENALISED for term in terms):
            return self._penalised(name, terms, own)
        above = [j for term in self._containing(terms) for j in range(term.start, term.stop)]
        whole, given = self._all_zero([*above, *own]), self._all_zero(above)
        if found := self._anderson_rubin(name, whole):
            return found
        df = len(whole) - len(given)
        chi_squared = self._estimates.chi_squared(whole, given) if df else math.nan
        tested = self._all_zero(own) if above else whole
        if self._fitted.freedom.mixed and tested and given:
            tested = self._estimates.beyond(tested, given)
        result = self._result(name, chi_squared, df, tested)
        if df == len(own) == 1 and not above:
            return self._with_estimate(result, self._zeros(own)[0])
        return result

    def columns(self, name: str, columns: Sequence[int]) -> TestResult:
        """Of all these coefficients being 0, as far as they can be estimated."""
        return self._whole(name, self._all_zero(columns))

    def hypothesis(self, text: str) -> TestResult:
        """Of a term, of all the terms of an input, or of linear equations."""
        if terms := self._named_terms(text):
            if any(term.kind == "absorbed" for term in terms):
                raise FitError(
                    f"{text} is absorbed, so it has no covariance and no test.\n"
                    f"Fit it as an ordinary term: factor({text})."
                )
            if not (result := self.terms(terms)).df:
                raise self._inestimable(text)
            return result
        stated = self._read(text)
        equations = reduced([self._in_solver_columns(equation) for equation in stated])
        if not equations:
            fault = "contradicts itself" if equations is None else "says nothing of the model"
            raise FormulaError(f'the hypothesis "{text}" {fault}.\nWrite it as in "a - b = 0".')
        try:
            hypothesis = Hypothesis.of(equations)
        except OverflowError:
            raise FormulaError(f'"{text}" holds too large a number.\nRescale it.') from None
        if found := self._anderson_rubin(text, hypothesis):
            return found
        if not self._estimates.is_estimable(hypothesis.rows, hypothesis.positions).all():
            raise self._inestimable(text)
        result = self._whole(text, hypothesis)
        return self._with_estimate(result, stated[0]) if len(stated) == 1 else result

    def _whole(self, name: str, tested: Hypothesis) -> TestResult:
        return self._result(name, self._estimates.chi_squared(tested), len(tested), tested)

    def _anderson_rubin(self, name: str, tested: Hypothesis) -> TestResult | None:
        """Of a weakly instrumented coefficient by itself. Any other test needs the usual errors."""
        if (weak := self._fitted.anderson_rubin) is None:
            return None
        if tested.positions.tolist() != [weak.column]:
            require_errors(self._fitted, f"test of {name}")
            return None
        f, p_value = weak.test(float(tested.values[0] / tested.rows[0, 0]))
        return TestResult(self._fitted.response, name, weak.effects.shape[1], f, p_value, weak.df)

    def _penalised(self, name: str, terms: Sequence[Term], columns: list[int]) -> TestResult:
        """With the posterior covariance, the statistic's mean by chance is the effective df."""
        effective = {s.term: s.effective_df for s in self._fitted.smoothing}
        count = self._n_slopes
        share = count / len(self._fitted.outputs) if self._fitted.gives_probabilities else 1
        df = sum(
            effective[t.name] * share if t.name in effective else t.size * count for t in terms
        )
        positions = np.add.outer(np.arange(count) * self._size, columns).ravel()
        if (chi_squared := self._estimates.chi_squared_of_levels(positions)) is None:
            limits.DENSE_COLUMNS.check(len(positions), f"The test of {name}")
            chi_squared = self._estimates.chi_squared(self._all_zero(columns), shrunk=True)
        result = self._result(name, chi_squared, max(df, 1), None)
        return msgspec.structs.replace(result, sum_sq=None)

    def _result(
        self, name: str, chi_squared: float, df: float, tested: Hypothesis | None
    ) -> TestResult:
        fitted, first = self._fitted, self._outputs[0]
        assert fitted.uncertainty is not None
        output = fitted.response if fitted.gives_probabilities else fitted.outputs[first]
        df_residual, factor = fitted.freedom.most, 1.0
        if tested:
            df_residual, factor = fitted.freedom.of_joint_test(
                tested.rows, self._outputs, tested.positions
            )
            held = self._held[tested.positions]
            if held.all() or (held.any() and len(tested) > 1):
                df_residual = math.nan
        if math.isnan(df_residual):
            chi_squared, df_residual, factor = math.nan, fitted.freedom.most, 1.0
        # As in R, a likelihood's own errors give χ² even if its dispersion is estimated.
        is_own = self._estimates.classical and not fitted.distribution.is_least_squares
        if (is_own and not fitted.freedom.mixed) or df_residual == math.inf:
            return TestResult(output, name, df, chi_squared, chi_squared_tail(chi_squared, df))
        f, sum_sq = chi_squared / max(df, 1) * factor, None
        if self._estimates.classical and not (self._is_penalised or fitted.instruments):
            deviation = float(fitted.uncertainty.scales[first]) / self._unit.scale
            sum_sq = chi_squared * deviation * deviation
        return TestResult(output, name, df, f, f_tail(f, df, df_residual), df_residual, sum_sq)

    def _with_estimate(self, result: TestResult, stated: Equation) -> TestResult:
        """With the value and the error of the equation's side that holds the coefficients."""
        combination = self._in_solver_columns(Equation(stated.multiples))
        multiples, coef = combination.multiples, self._estimates.coef
        value = sum(m * Fraction(coef[j]) for j, m in multiples.items()) - combination.value
        row, positions = np.array([list(multiples.values())], float), np.array(list(multiples))
        error = float(self._estimates.errors(row, positions)[0])
        df = self._fitted.freedom.of(row, self._outputs, positions)
        if np.isnan(df).any() or self._held[positions].all():
            error = math.nan
        return msgspec.structs.replace(result, estimate=float(value), std_error=error)

    def _zeros(self, columns: Iterable[int]) -> list[Equation]:
        starts = range(0, self._n_slopes * self._size, self._size)
        return [Equation({start + j: Fraction(1)}) for j in columns for start in starts]

    def _all_zero(self, columns: Iterable[int]) -> Hypothesis:
        equations = reduced([self._in_solver_columns(e) for e in self._zeros(columns)])
        return self._estimates.estimable_part(Hypothesis.of(equations or []))

    def _in_solver_columns(self, stated: Equation) -> Equation:
        """From an equation in the printed coefficients."""
        total, scale = Equation({}, stated.value), Fraction(self._unit.scale)
        for position, multiple in stated.multiples.items():
            column = position % self._size
            row = {position - column + j: value / scale for j, value in self._rows[column].items()}
            shift = Fraction(self._unit.shift if column == 0 else 0)
            if curve := self._design.curve:
                shift = Fraction(curve.values[column])
            total = total.plus(Equation(row, -shift), multiple)
        return total

    def _read(self, text: str) -> list[Equation]:
        """With several classes, a hypothesis is about each, unless it names them: "class:x"."""
        shown = self._fitted.listing
        places = shown.predictors.T[: self._n_slopes] * self._size + shown.columns
        each = [dict(zip(shown.names, own, strict=True)) for own in places.tolist()]
        for names in each if INTERCEPT in shown.names else ():
            names.setdefault("Intercept", names[INTERCEPT])
        classes = zip(self._fitted.outputs, each, strict=True) if each[1:] else ()
        named = {f"{output}:{n}": j for output, names in classes for n, j in names.items()}
        thresholds = places[0, : shown.n_thresholds].tolist()  # each is minus an intercept
        found = [
            Equation({j: -m if j in thresholds else m for j, m in e.multiples.items()}, e.value)
            for names in each
            for e in read_equations(text, named | names)
        ]
        if len(each) == 1:
            return found
        return list({(tuple(e.multiples.items()), e.value): e for e in found}.values())

    def _named_terms(self, text: str) -> list[Term]:
        """The term of this name, with its factors in any order; else those that read this input."""
        wanted = sorted(squeezed(text).split(":"))
        for term in self._design.terms:
            if sorted(squeezed(term.name).split(":")) == wanted:
                return [term]
        return [
            term for term in self._design.terms if wanted[0] in _inputs(term) and not wanted[1:]
        ]

    def _containing(self, terms: Sequence[Term]) -> list[Term]:
        return [
            other
            for other in self._interactions
            if other not in terms and any(set(t.factors) < set(other.factors) for t in terms)
        ]

    def _inestimable(self, text: str) -> FitError:
        equations = self._fitted.constraints.equations if self._fitted.constraints else {}
        known = listing([f"{name} = {value}" for name, value in equations.items()], 4)
        return FitError(
            f'"{text}" cannot be estimated: it rests on columns that depend on each other'
            + (f" ({known})" if known else "")
            + ".\nTest a combination that the data can tell apart, or leave a term out."
        )

    @cached_property
    def _interactions(self) -> list[Term]:
        return [t for t in self._design.terms if t.kind in ("plain", "basis") and t.factors[1:]]

    @cached_property
    def _is_penalised(self) -> bool:
        return is_penalised(self._fitted)

    @cached_property
    def _rows(self) -> list[dict[int, Fraction]]:
        return Expansion(self._design.without_absorbed()).exact_rows()


def _inputs(term: Term) -> set[str]:
    """The term's factors and columns, as a user may type them."""
    nodes = [parse_expression(factor) for factor in term.factors]
    return {squeezed(name) for node in nodes for name in (label(node), *column_names(node))}


def _notes(fitted: Fitted, tests: Sequence[TestResult]) -> Iterator[Note]:
    tested = {test.term for test in tests}
    if is_penalised(fitted):
        message = (
            "A penalty shrinks this model, so its tests are approximate: they take the penalty "
            "for a prior, and its strength as known."
        )
        yield Note("approximate-test", message)
    elif random := [term.name for term in fitted.design.shrunk_terms if term.name in tested]:
        message = (
            f"The test of {listing(random)} takes its variance as known. For a likelihood-ratio "
            "test, fit the model without it too, and use compare."
        )
        yield Note("approximate-test", message)
    if empty := list(dict.fromkeys(test.term for test in tests if not test.df)):
        message = f"There is no test of {listing(empty)}: other terms can give the same columns."
        yield Note("no-test", message, tuple(empty))
    failed = (test for test in tests if test.df and math.isnan(test.statistic))
    if singular := list(dict.fromkeys(test.term for test in failed)):
        exact = "it is held at a bound" if fitted.settings.is_monotone else "the fit is exact"
        message = (
            f"There is no test of {listing(singular)}: the rows do not tell its covariance, as "
            f"when it rests on one row or cluster, the clusters are too few, or {exact}."
        )
        yield Note("no-test", message, tuple(singular))
    yield from lasting_doubts(fitted)


def lasting_doubts(fitted: Fitted) -> list[Note]:
    """The fit's notes that put errors and p-values in doubt, or say why there are none."""
    codes = (*_DOUBTS, fitted.uncertainty and fitted.uncertainty.withheld)
    return [note for note in fitted.notes if note.code in codes]
