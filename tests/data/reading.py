"""Reads a whole table into Python lists, as the engine would see it."""

from dataclasses import dataclass

from leastwise.data.open import open_table
from leastwise.data.options import ReadOptions
from leastwise.data.source import Request, Scan
from leastwise.runners.threads import Threads


@dataclass
class Result:
    scan: Scan
    blocks: list
    columns: dict  # a missing cell is None

    @property
    def kinds(self):
        return {name: column_type.kind for name, column_type in self.scan.types.items()}

    @property
    def notes(self):
        return " ".join(note.message for note in self.scan.notes)


def read(data, wanted=None, *, block_rows=None, keep=(), survey=False, **options):
    source = open_table(data, ReadOptions(**options))
    request = Request(wanted or dict.fromkeys(source.columns, "infer"), keep, block_rows)

    def work(scan):
        blocks = [part.load() for part in scan.parts]
        columns = {name: [c for b in blocks for c in _cells(b, name)] for name in scan.types}
        return Result(scan, blocks, columns)

    with Threads(2) as runner:
        if survey:
            return work(source.scan(request, runner, survey=True))
        return source.run(request, runner, work)


def _cells(block, name):
    if name in block.numbers:
        cells = [None if value != value else value for value in block.numbers[name].tolist()]
    else:
        labels = block.labels[name]
        cells = [labels.levels[code] if code >= 0 else None for code in labels.codes]
    assert len(cells) == block.n_rows
    return cells
