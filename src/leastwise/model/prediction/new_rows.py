"""Reads new rows with the names and types that a model was trained on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from leastwise.data.block import Block, offsets_name
from leastwise.data.missing_codes import codes_beyond
from leastwise.data.source import CodeSearch, Request, Scan, Source, Want
from leastwise.design.series.lagged import Lagging
from leastwise.design.spellings import respelled
from leastwise.errors import DataError
from leastwise.model.fitted import Fitted, Input
from leastwise.runners.runner import Loadable, Runner

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class NewRows:
    source: Source
    runner: Runner
    block_rows: int | None = None

    def run(
        self,
        fitted: Fitted,
        columns: Iterable[str | None],
        work: Callable[[Scan], R],
        keep: Sequence[str] = (),
    ) -> R:
        """`work` sees the model's names for columns and levels, however the table spells them."""
        types: dict[str, Want] = {
            name: fitted.inputs[name].type if name in fitted.inputs else "category"
            for name in filter(None, columns)
        }
        if lagging := Lagging.of(types, self.source, fitted.settings.time, fitted.settings.group):
            types = lagging.to_read({name: known.type for name, known in fitted.inputs.items()})
            for column in (name for name in lagging.read if not self.source.find(name)):
                raise DataError(
                    f'{self.source.name} has no column "{column}", which the lags are made from.\n'
                    "Give it, with the earlier rows. To go past the last row, use forecast."
                )
        return self.read(
            fitted, types, lambda s: work(lagging.added(s, self.runner) if lagging else s), keep
        )

    def read(
        self,
        fitted: Fitted,
        types: Mapping[str, Want],
        work: Callable[[Scan], R],
        keep: Sequence[str] = (),
    ) -> R:
        """As `run`, for columns that the table has itself."""
        found = {name: self.source.resolve(name) for name in types}
        wanted = {found[name]: want for name, want in types.items()}
        kept = tuple(dict.fromkeys(map(self.source.resolve, keep)))

        def renamed(scan: Scan) -> R:
            searches = {
                name: _within_training(search, fitted.inputs.get(name))
                for name, spelled in found.items()
                if (search := scan.code_searches.get(spelled))
            }
            scan = replace(scan, code_searches=searches)
            if list(found) != list(found.values()):
                own = {name: scan.types[spelled] for name, spelled in found.items()}
                scan = replace(scan, types=own, parts=[_Renamed(p, found) for p in scan.parts])
            return work(respelled(scan, fitted.levels))

        codes = {
            found[name]: codes_beyond(known.low, known.high)
            for name, known in fitted.inputs.items()
            if known.type.new_codes_are_gaps and name in found
        }
        request = Request(wanted, kept, self.block_rows, gap_codes=codes)
        return self.source.run(request, self.runner, renamed)

    def weights(self, fitted: Fitted) -> str | None:
        """The model's weights column, if the table has it."""
        name = fitted.settings.weights
        return name if name is not None and self.source.find(name) else None


def _within_training(search: CodeSearch, known: Input | None) -> CodeSearch:
    if known is None or known.low is None or known.high is None:
        return search
    return replace(search, low=known.low, high=known.high)


@dataclass(frozen=True, slots=True)
class _Renamed:
    part: Loadable[Block]
    found: Mapping[str, str]

    def load(self) -> Block:
        block = self.part.load()
        names = {**self.found, **{offsets_name(a): offsets_name(b) for a, b in self.found.items()}}
        numbers = {a: block.numbers[b] for a, b in names.items() if b in block.numbers}
        labels = {a: block.labels[b] for a, b in self.found.items() if b in block.labels}
        return replace(block, numbers=numbers, labels=labels, matrix=None)
