"""A table opened for some formulas: its rows, its factors and its response."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np

from leastwise import limits
from leastwise.data.arrays import Arrays
from leastwise.data.source import Request, Scan, Source, Want
from leastwise.design import plain
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design, Variable
from leastwise.design.factors import Categorical, Factor, check_numeric, interpret
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.resolve import Resolver
from leastwise.design.row_filter import RowCounts, RowFilter
from leastwise.errors import FitError, FormulaError, OptionError
from leastwise.families.family import FAMILIES, Family
from leastwise.formula.syntax import Call, Name, Node, column_names, quote, unparse
from leastwise.formula.terms import Formula, read_formula
from leastwise.inference.data_notes import column_notes, level_notes, row_notes
from leastwise.notes import Note, listing
from leastwise.runners.runner import Runner
from leastwise.settings import Settings
from leastwise.summary.dataset import Dataset, Reader

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class Job:
    """A table, what to fit to it, and where."""

    source: Source
    settings: Settings
    runner: Runner
    block_rows: int | None = None
    # Columns that a validation plan needs, and how to read them.
    plan_columns: Mapping[str, Want] = field(default_factory=dict)

    def read(self, text: str) -> Formula:
        """ "." stands for the columns that play no other part."""
        settings = self.resolved_settings()
        taken = {settings.weights, settings.cluster, *self.plan_columns}
        return read_formula(
            text, self.source.resolve, [c for c in self.source.columns if c not in taken]
        )

    def resolved_settings(self) -> Settings:
        named = {"weights": self.settings.weights, "cluster": self.settings.cluster}
        weights = self.settings.weights
        if weights is not None and re.search(r"[/^*]", weights) and not self.source.find(weights):
            raise OptionError(
                f'--weights takes the name of a column, and there is none called "{weights}".\n'
                "Compute the weights as a column of the table first."
            )
        found = {key: self.source.resolve(name) for key, name in named.items() if name is not None}
        return msgspec.structs.replace(self.settings, **found) if found else self.settings

    def run(self, formulas: Sequence[Formula], work: Callable[["Study"], R]) -> R:
        """Only rows that every formula can use are used."""
        settings, outputs = self.resolved_settings(), formulas[0].outputs
        names = plain.bare_names(formulas[0]) if len(formulas) == 1 else ()
        wanted: dict[str, Want] = dict.fromkeys(names, "infer")
        factors = [] if names else [f for formula in formulas for f in formula.factors]
        entries = self.source.sparse_entries if isinstance(self.source, Arrays) else None
        for node in dict.fromkeys([*factors, *outputs]):
            as_levels = isinstance(node, Call) and node.function == "factor"
            as_levels |= node in outputs and _names_a_classifier(settings)
            for name in column_names(node):
                wanted[name] = wanted.get(name, "category") if as_levels else "infer"
        if settings.weights is not None:
            wanted[settings.weights] = "infer"
        if settings.cluster is not None:
            wanted.setdefault(settings.cluster, "category")
        for name, want in self.plan_columns.items():
            wanted.setdefault(name, want)
        return self.source.run(
            Request(wanted, block_rows=self.block_rows),
            self.runner,
            lambda scan: work(Study(scan, self.runner, settings, outputs, entries)),
        )


class Study:
    def __init__(
        self,
        scan: Scan,
        runner: Runner,
        settings: Settings,
        outputs: Sequence[Node],
        sparse_entries: float | None = None,
    ) -> None:
        self.types, self.settings, self.outputs = scan.types, settings, outputs
        reader = Reader(RowFilter.of(scan.types, settings.weights, sparse_entries))
        self.dataset = Dataset(runner, scan.parts, reader, scan.costly)
        self.classes = self._classes()
        self._reading_notes = scan.notes
        self._factors: dict[Node, Factor] = {}
        self._plain: tuple[Formula | None, tuple[str, ...]] = (None, ())
        # The responses are hashed into the sample too, so that it holds few repeated rows.
        self._responses = () if self.classes else tuple(map(unparse, outputs))

    def needs(self, nodes: Iterable[Node]) -> ProfileRequest:
        """What must be profiled to resolve these factors and the response."""
        nodes = list(nodes)
        self._factors |= {n: interpret(n, self.types) for n in nodes if n not in self._factors}
        return self._with_response_needs([self._factors[node].needs for node in nodes])

    def needs_of(self, formula: Formula) -> ProfileRequest:
        """As `needs`, for `design` alone: plain columns are not looked at one by one."""
        names = self._plain_names(formula)
        if not names:
            return self.needs(formula.factors)
        return self._with_response_needs([ProfileRequest(plain.quoted(names))])

    def _plain_names(self, formula: Formula) -> tuple[str, ...]:
        if self._plain[0] is not formula:
            names = plain.bare_names(formula)
            numeric = set(self.dataset.reader.row_filter.labelled).isdisjoint(names)
            self._plain = (formula, names if numeric else ())
        return self._plain[1]

    def _with_response_needs(self, each: list[ProfileRequest]) -> ProfileRequest:
        each.append(self.classes.needs if self.classes else ProfileRequest(self._responses))
        if self.settings.cluster is not None:
            each.append(ProfileRequest(levels=(quote(self.settings.cluster),)))
        if any(needs.sampled for needs in each):
            each.append(ProfileRequest(sampled=self._responses))
        return ProfileRequest.of_all(each)

    def profile(self, needs: ProfileRequest) -> Profile:
        self.dataset.expect_more_passes()
        # Samples and long lists of levels are costly to merge. Classes are few.
        costly = needs.sampled or len(needs.levels) > (self.classes is not None)
        size = self.profiled_rows(needs, 262_144 if costly else 16_384)
        return self.dataset.reduce(partial(Profile.of, needs), size, "Profiling")

    def profiled_rows(self, needs: ProfileRequest, most: int) -> int:
        """How many to take at a time."""
        entries = self.dataset.reader.row_filter.sparse_entries
        if entries and len(needs.spreads) > 2 * FEW_COLUMNS:
            return int(4_000_000 / entries) + 32
        return min(most, 4_000_000 // (len(needs.spreads) + 1) + 32)

    def resolver(self, profile: Profile) -> Resolver:
        return Resolver(self._factors, profile, self.types)

    def design(self, formula: Formula, profile: Profile) -> Design:
        resolver, names = self.resolver(profile), self._plain_names(formula)
        if names and (found := plain.plain_design(names, formula.intercept, profile)):
            limits.COLUMNS.check(len(names), f"The formula, with {len(names):,} columns,")
            response = self.with_response(resolver, {Column(): ""}, formula.intercept)
            design = msgspec.structs.replace(
                found, outputs=response.outputs, classes=response.classes
            )
            # What the property would work out, column by column.
            design.__dict__["plain_inputs"] = names
            return design
        if names:
            self.needs(formula.factors)
        return self.with_response(resolver, resolver.columns(formula), formula.intercept)

    def with_response(
        self, resolver: Resolver, columns: Mapping[Column, str], intercept: bool
    ) -> Design:
        if not columns:
            raise FormulaError("the formula gives no columns.\nKeep the intercept, or add a term.")
        if self.classes is not None:
            return resolver.design(columns, (), self._ordered(resolver.category(self.classes)))
        # A penalised intercept is pulled toward 0, so the response's origin must stay.
        shifted = intercept and self.is_least_squares and not self.settings.ridge.penalize_intercept
        outputs: list[Variable] = [resolver.variable(text, shifted) for text in self._responses]
        return resolver.design(columns, outputs, None)

    @property
    def is_least_squares(self) -> bool:
        family = self.settings.family
        return self.classes is None if family is None else FAMILIES[family].quadratic

    def family(self, design: Design) -> Family:
        settings = self.settings
        name = settings.family or "gaussian"
        if design.classes is not None:
            levels = design.classes.levels
            name = settings.family or ("binomial" if len(levels) == 2 else "multinomial")
            if name == "binomial" and len(levels) > 2:
                raise FitError(
                    f"{design.classes.name} has {len(levels):,} classes, {listing(levels)}, but "
                    "the binomial family takes two.\nUse --family multinomial."
                )
        if settings.firth and name != "binomial":
            raise OptionError(f"--firth is for two classes, not the {name} family.\nUse --ridge.")
        return FAMILIES[name]

    def notes(self, profile: Profile, formula: Formula) -> list[Note]:
        """On the rows and columns used."""
        counts, row_filter = self.dataset.counts, self.dataset.reader.row_filter
        notes = [
            *self._reading_notes,
            *row_notes(counts, row_filter),
            *column_notes(*self._remarkable(counts, row_filter), self.types),
        ]
        for text in self.needs(() if self._plain_names(formula) else formula.factors).levels:
            if text != quote(self.settings.cluster or ""):
                notes += level_notes(text, profile.levels[text])
        return notes

    def _remarkable(self, counts: RowCounts, row_filter: RowFilter) -> tuple[RowCounts, RowFilter]:
        """Cut down to the columns that may need a note: dates, and those with a sentinel."""
        chosen = (counts.extremes[:2] != counts.extremes[2:]).any(axis=0)
        chosen |= np.array([self.types[name].kind != "number" for name in row_filter.numeric], bool)
        numeric = tuple(row_filter.numeric[j] for j in np.flatnonzero(chosen))
        return replace(counts, extremes=counts.extremes[:, chosen]), RowFilter(numeric, ())

    def _classes(self) -> Categorical | None:
        """The response as a category, if it is one."""
        settings, outputs = self.settings, self.outputs
        for node in outputs:
            labelled = isinstance(node, Name) and self.types[node.name].is_labels
            if isinstance(node, Call) and node.function == "factor":
                found = interpret(node, self.types)
            elif labelled or _names_a_classifier(settings):
                if not labelled:
                    check_numeric(node, self.types)
                found = Categorical(unparse(node))
            else:
                check_numeric(node, self.types)
                continue
            if len(outputs) > 1:
                raise FormulaError(
                    f"{unparse(node)} holds classes, so it must be the only response.\n"
                    "Fit one model for each."
                )
            assert isinstance(found, Categorical)
            return found
        return None

    def _ordered(self, classes: Category) -> Category:
        name, levels, positive = classes.name, classes.levels, self.settings.positive
        if len(levels) < 2:
            raise FitError(
                f'{name} has only one class, "{levels[0]}", in the rows used.\n'
                "A classifier needs rows of at least two."
            )
        limits.CLASSES.check(len(levels), f"{name}, with {len(levels):,} different values,")
        if positive is None:
            return classes
        if len(levels) > 2:
            raise FitError(
                f"--positive needs two classes, but {name} has {len(levels)}.\n"
                f'To choose the reference, write factor({classes.expression}, ref="{levels[0]}").'
            )
        return classes.starting_at(1 - classes.position(positive))


def _names_a_classifier(settings: Settings) -> bool:
    if settings.family is not None:
        return FAMILIES[settings.family].classifies
    return settings.firth or settings.positive is not None
