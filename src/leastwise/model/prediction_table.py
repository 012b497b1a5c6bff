"""Predictions as tables: in memory, or streamed to files."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from leastwise.atomic import PathLike, protect_inputs
from leastwise.data.block import Block
from leastwise.data.forks import require_polars
from leastwise.data.source import Scan
from leastwise.errors import OptionError
from leastwise.model.fitted import Fitted
from leastwise.model.groups import GroupPredictor, Groups
from leastwise.model.new_rows import NewRows
from leastwise.model.predict import FLAG_NAMES, Asked, Predictor, choose_classes
from leastwise.model.prediction_file import Writer, file_writer, write_delimited
from leastwise.model.prediction_folder import replacing_folder, write_part
from leastwise.notes import Note, counted
from leastwise.runners.runner import Loadable

_FLAG_MEANINGS = {
    "missing": "no prediction, because an input is missing",
    "new-level": "no prediction, because a level did not occur in training",
    "filled": "a missing input was filled",
    "extrapolation": "inputs beyond what the model was trained on",
}
_FLAGS = pl.Series("flag", FLAG_NAMES, pl.Enum(FLAG_NAMES))


@dataclass(frozen=True, slots=True)
class Predicting:
    fitted: Fitted
    rows: NewRows
    asked: Asked
    keep: Sequence[str] = ()
    groups: Groups | None = None  # of which `fitted` is then the example

    def table(self) -> tuple[pl.DataFrame, list[Note]]:
        tables: list[pl.DataFrame] = []
        notes = self._each(lambda index, table: tables.append(table))
        return pl.concat(tables, how="vertical_relaxed"), notes

    def write(self, target: PathLike | BinaryIO) -> list[Note]:
        """CSV to a stream, what its name says to a file, and Parquet files to a folder."""
        require_polars("writing predictions")
        if not isinstance(target, str | os.PathLike):
            return self._each(partial(write_delimited, target, ","))
        protect_inputs(self.rows.source.inputs, target)
        if os.fspath(target).endswith(("/", os.sep)) or Path(target).expanduser().is_dir():
            return self._run(partial(self._write_folder, target))
        with file_writer(target) as write:
            return self._each(write)

    def _write_folder(self, target: PathLike, predictor: Predictor, scan: Scan) -> Counter[str]:
        with replacing_folder(target) as draft:
            for earlier in Path(target).expanduser().glob("*"):
                protect_inputs(self.rows.source.inputs, earlier)
            work = partial(_predict_to_file, predictor, draft, len(scan.parts))
            return self.rows.runner.reduce(work, add, list(enumerate(scan.parts)), "Predicting")

    def _each(self, take: Writer) -> list[Note]:
        """Hands over each block's table once, in order."""
        flagged, taken = Counter[str](), 0

        def stream(predictor: Predictor, scan: Scan) -> Counter[str]:
            nonlocal taken
            work = partial(_predict, predictor)
            # If the reader has to start again, go on from the block that stopped it.
            for table, counts in self.rows.runner.map(work, scan.parts[taken:], "Predicting"):
                take(taken, table)
                flagged.update(counts)
                taken += 1
            return flagged

        return self._run(stream)

    def _run(self, work: Callable[[Predictor, Scan], Counter[str]]) -> list[Note]:
        """`work` predicts, and counts the flags."""
        fitted, weights, notes = self.fitted, None, []
        if self.asked.interval == "prediction" and fitted.settings.weights is not None:
            weights = self.rows.weights(fitted)
            if weights is None:
                message = (
                    f'The table has no column "{fitted.settings.weights}", so the prediction '
                    "intervals are those of a row of weight 1."
                )
                notes.append(Note("unit-weights", message, (fitted.settings.weights,)))
        if self.groups is None:
            predictor, inputs = Predictor(fitted, self.asked, weights), fitted.predictors
        else:
            predictor, inputs = (
                GroupPredictor(self.groups, self.asked, weights),
                self.groups.predictors,
            )

        def predict(scan: Scan) -> tuple[Counter[str], list[Note]]:
            return work(predictor, scan), _row_notes(scan)

        rows = replace(self.rows, source=self.rows.source.with_empty_rows())
        columns = dict.fromkeys([*inputs, *filter(None, [weights])])
        flagged, row_notes = rows.run(fitted, list(columns), predict, self.keep)
        notes += row_notes
        return notes + [
            Note(flag, f"Flagged {counted(flagged[flag], 'row')} as {flag}: {meaning}.")
            for flag, meaning in _flag_meanings(fitted).items()
            if flagged[flag]
        ]


def _row_notes(scan: Scan) -> list[Note]:
    """What tells why the output may not match the file line for line. Totals harm only a fit."""
    return [
        Note("read-as", note.message) if note.code == "total-row" else note
        for note in scan.notes
        if not note.columns
    ]


def _flag_meanings(fitted: Fitted) -> dict[str, str]:
    takes = {category.takes_new_levels for category in fitted.design.categories}
    if True not in takes:
        return _FLAG_MEANINGS
    meaning = "a level did not occur in training, and gets the average effect"
    if False in takes:
        meaning += " where its term is shrunk or filled; otherwise there is no prediction"
    return _FLAG_MEANINGS | {"new-level": meaning}


def _predict(predictor: Predictor, part: Loadable[Block]) -> tuple[pl.DataFrame, dict[str, int]]:
    block, design = part.load(), predictor.fitted.design
    predictions = predictor.block(block)
    values, flags, outputs = predictions.values, predictions.flags, design.output_names
    columns = []
    if design.classes is None:
        prefixes = [f"{name}_" for name in outputs] if len(outputs) > 1 else [""]
        names = [[prefix + end for end in ("prediction", "lower", "upper")] for prefix in prefixes]
    else:
        chosen = pl.Series(choose_classes(values[0], predictor.asked.threshold))
        chosen = chosen.scatter(np.flatnonzero(np.isnan(values[0, 0])), None)
        columns.append(pl.Series("prediction", outputs).gather(chosen))
        # Least squares on indicators gives scores, which need not lie between 0 and 1.
        prefix = "p" if predictor.fitted.gives_probabilities else "score"
        names = [[f"{prefix}_{name}", f"lower_{name}", f"upper_{name}"] for name in outputs]
    for k, triple in enumerate(names):
        columns += [
            pl.Series(n, v, nan_to_null=True) for n, v in zip(triple, values[:, k], strict=False)
        ]
    columns.append(_FLAGS.gather(flags) if flags.any() else _FLAGS.new_from_index(0, len(flags)))
    kept = [] if block.kept is None else block.kept.get_columns()
    if clash := {column.name for column in kept} & {column.name for column in columns}:
        raise OptionError(
            f'the column "{clash.pop()}" cannot be kept: the output has one of that name.\n'
            "Rename it in the table."
        )
    counts = np.bincount(flags[flags > 0]).tolist()
    return pl.DataFrame([*kept, *columns]), dict(zip(FLAG_NAMES, counts, strict=False))


def _predict_to_file(
    predictor: Predictor, folder: Path, n_parts: int, numbered: tuple[int, Loadable[Block]]
) -> Counter[str]:
    index, part = numbered
    table, counts = _predict(predictor, part)
    write_part(table, folder, index, n_parts)
    return Counter(counts)
