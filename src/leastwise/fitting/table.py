"""A table to fit to: its formulas, the columns that they need, and its opening."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec

from leastwise.data.arrays import Arrays
from leastwise.data.block import Block
from leastwise.data.contacts import contact_notes
from leastwise.data.source import Request, Scan, Source, Want
from leastwise.design import plain
from leastwise.design.blocks import ChangedPart
from leastwise.design.conditions import compared_columns
from leastwise.design.fill import GapSummary, placeholders
from leastwise.design.filters.exposure import Exposure
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.series.lagged import Lagging, lacking_lags
from leastwise.design.series.timeline import no_clock
from leastwise.design.spellings import with_one_spelling
from leastwise.errors import FormulaError, OptionError
from leastwise.fitting.prepare import Factors, OpenData
from leastwise.fitting.response import HoldsShares, asks_for_classes, find_classes
from leastwise.formula.syntax import column_names
from leastwise.formula.terms import Formula, column_uses, read_formula
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.runners.runner import Runner
from leastwise.settings import Settings
from leastwise.summary.dataset import Dataset, Reader, chunk_rows

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class TrainingTable:
    """A table, the options to fit it with, and where the passes run."""

    source: Source
    settings: Settings
    runner: Runner
    block_rows: int | None = None
    # Columns that a validation plan needs, and how to read them.
    plan_columns: Mapping[str, Want] = field(default_factory=dict)
    # A part of a table whose response holds numbers does too, however few values it has.
    holds_numbers: bool = False
    # For the automatic model, which takes stray words and codes in its inputs for gaps.
    is_automatic: bool = False
    # The columns of contact data that `formula` has kept out of a ".", with what they hold.
    contacts: dict[str, str] = field(default_factory=dict)
    parameters: Mapping[str, float] | None = None  # the starts of a curve's
    change: Callable[[Block], Block] | None = None  # what each block goes through as it is read

    def formula(self, text: str) -> Formula:
        """The formula over this table, where "." stands for the columns that play no other part."""
        settings = self._spelled_settings()
        taken = {settings.weights, settings.time, *settings.groupings, *self.plan_columns}
        others = [name for name in self.source.columns if name not in taken]
        named = set()

        def resolve(name: str) -> str:
            named.add(column := self.source.resolve(name))
            return column

        formula = read_formula(text, resolve, others, self.parameters)
        if named.issuperset(inputs := formula.inputs()):
            return formula
        responses = (name for node in formula.outputs for name in column_names(node))
        found = self.source.contact_columns(sorted({*inputs, *filter(None, taken), *responses}))
        contacts = {name: found[name] for name in inputs if name in found and name not in named}
        if not contacts:
            return formula
        self.contacts.update(contacts)
        return read_formula(text, resolve, [name for name in others if name not in contacts])

    def as_series(self, time: str | None, group: str | None) -> "TrainingTable":
        """With this clock and these units, where the settings name none."""
        known = self.settings
        named = msgspec.structs.replace(known, time=known.time or time, group=known.group or group)
        return replace(self, settings=named)

    def has_lags(self, formulas: Sequence[Formula]) -> bool:
        """Whether any of these formulas reads the rows before."""
        nodes = {node for f in formulas for node in (*f.outputs, *f.factors, *f.offsets)}
        names = [name for node in nodes for name in column_names(node)]
        return bool(lacking_lags(names, self.source).expressions)

    def open(self, formulas: Sequence[Formula], work: Callable[[OpenData], R]) -> R:
        """What `work` makes of the rows that every formula can use.

        It runs again if a column's type was guessed wrongly from the first rows.
        """
        settings, outputs = self._spelled_settings(), formulas[0].outputs
        if len({frozenset(formula.offsets) for formula in formulas}) > 1:
            raise FormulaError("the formulas have different offsets.\nGive them all the same.")
        for name in {*settings.increasing, *settings.decreasing} - {EVERY_NUMBER}:
            if not any(name in formula.inputs() for formula in formulas):
                raise OptionError(
                    f'the prediction is to rise or fall with "{name}", which is no input of the '
                    "model.\nAdd it to the formula, or leave the option out."
                )
        names = plain.bare_names(formulas[0]) if len(formulas) == 1 else ()
        entries = self.source.sparse_entries if isinstance(self.source, Arrays) else None

        def opened(scan: Scan) -> R:
            if settings.time is not None and scan.types[settings.time].is_labels:
                raise no_clock(settings.time)
            scan = scan if lagging is None else lagging.added(scan, self.runner)
            usable = RowFilter.of(scan.types, settings.weights, entries, None, settings.weight_kind)
            if formulas[0].offsets and settings.takes_no_exposure:
                usable = replace(usable, exposure=Exposure(formulas[0].offsets, outputs[0]))
            reader = Reader(usable.minding_codes(scan))
            dataset = Dataset(self.runner, scan.parts, reader, scan.costly)
            if settings.missing == "fill":
                fillable = placeholders(self._fillable(formulas, settings))
                dataset = _read_with(dataset, fills=fillable)
                dataset = filled_from(dataset, dataset)
            if settings.weight_kind == "sampling":
                dataset = _with_mean_weight_one(dataset)
            classes = None
            if not self.holds_numbers:
                classes = find_classes(outputs, scan.types, settings, dataset)
            notes = (*scan.notes, *contact_notes(self.contacts, scan.types))
            factors = Factors(scan.types, formulas[0], names)
            data = OpenData(dataset, settings, factors, outputs, classes, notes)
            try:
                return work(data)
            except HoldsShares:
                return work(replace(data, classes=None))

        nodes = (*outputs, *(() if names else (n for f in formulas for n in f.factors)))
        compared = frozenset(name for node in nodes for name in compared_columns(node))
        wanted = self._wanted(formulas, names, settings)
        lagging = Lagging.of(wanted, self.source, settings.time, settings.group)
        request = Request(lagging.to_read({}) if lagging else wanted, (), self.block_rows, compared)
        return self.source.run(request, self.runner, partial(self._tidied, opened))

    def _tidied(self, work: Callable[[Scan], R], scan: Scan) -> R:
        if self.change is not None:
            scan = replace(scan, parts=[ChangedPart(part, self.change) for part in scan.parts])
        return with_one_spelling(work, self.runner, scan)

    def _wanted(
        self, formulas: Sequence[Formula], names: tuple[str, ...], settings: Settings
    ) -> dict[str, Want]:
        wanted: dict[str, Want] = dict.fromkeys(names, "infer")
        uses = [] if names else [use for formula in formulas for use in formula.inputs().items()]
        for node in formulas[0].outputs:
            uses += [(n, levels or asks_for_classes(settings)) for n, levels in column_uses(node)]
        for name, as_levels in uses:
            wanted[name] = wanted.get(name, "category") if as_levels else "infer"
        if self.is_automatic:
            wanted |= dict.fromkeys(self._fillable(formulas, settings), "input")
        if settings.weights:
            wanted[settings.weights] = "infer"
        if settings.time:
            wanted[settings.time] = "clock"
        for name in settings.groupings:
            wanted.setdefault(name, "category")
        return wanted | {
            n: want for n, want in self.plan_columns.items() if n not in wanted or want == "clock"
        }

    def _fillable(self, formulas: Sequence[Formula], settings: Settings) -> list[str]:
        """The inputs that play no other part."""
        others = (*formulas[0].outputs, *formulas[0].offsets)
        kept = {settings.weights, settings.time, *settings.groupings, *self.plan_columns}
        kept |= {name for node in others for name in column_names(node)}
        return [n for n in dict.fromkeys(n for f in formulas for n in f.inputs()) if n not in kept]

    def _spelled_settings(self) -> Settings:
        """With the columns' names as the table spells them."""
        weights = self.settings.weights
        if weights is not None and re.search(r"[/^*]", weights) and not self.source.find(weights):
            raise OptionError(
                f'--weights takes the name of a column, and there is none called "{weights}".\n'
                "Compute the weights as a column of the table first."
            )
        named = {key: getattr(self.settings, key) for key in ("weights", "time", "group")}
        held = {key: getattr(self.settings, key) for key in ("increasing", "decreasing")}
        if not any([*named.values(), *held.values(), self.settings.cluster]):
            return self.settings
        clusters = tuple(dict.fromkeys(map(self.source.resolve, self.settings.clusters)))
        return msgspec.structs.replace(
            self.settings,
            **{key: name and self.source.resolve(name) for key, name in named.items()},
            cluster=clusters[0] if len(clusters) == 1 else clusters or None,
            **{
                key: tuple(n if n == EVERY_NUMBER else self.source.resolve(n) for n in names)
                for key, names in held.items()
            },
        )


def filled_from(dataset: Dataset, known: Dataset) -> Dataset:
    """With the gaps filled by the means of the rows of `known`. Those take a pass."""
    known.expect_more_passes()
    size = chunk_rows(len(dataset.reader.row_filter.fills))
    return _read_with(dataset, fills=known.reduce(GapSummary.of, size, "Finding gaps").fills())


def _with_mean_weight_one(dataset: Dataset) -> Dataset:
    """The size of the population is no evidence, and must not outweigh a penalty."""
    dataset.expect_more_passes()
    total = dataset.reduce(partial(Profile.of, ProfileRequest()), chunk_rows(1), "Weighing").weight
    return _read_with(dataset, weight_unit=total / dataset.counts.used)


def _read_with(dataset: Dataset, **changes: Any) -> Dataset:
    """The same table, through a row filter with these fields changed."""
    dataset.expect_more_passes()
    reader = Reader(replace(dataset.reader.row_filter, **changes), selector=dataset.reader.selector)
    return Dataset(dataset.runner, dataset.parts, reader)
