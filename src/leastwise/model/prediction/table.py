"""Predictions as tables: in memory, or streamed to files."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from operator import add
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from leastwise.atomic import PathLike, protect_inputs
from leastwise.data.block import Block
from leastwise.data.forks import require_polars
from leastwise.data.source import Scan
from leastwise.errors import DataError, OptionError
from leastwise.inference.metrics import choose_classes
from leastwise.model.fitted import Fitted
from leastwise.model.groups import GroupPredictor, Groups
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.explain import Account, Explainer
from leastwise.model.prediction.file import (
    Writer,
    file_writer,
    replacing_folder,
    write_delimited,
    write_part,
    write_table,
)
from leastwise.model.prediction.flags import FLAG_NAMES, Cause, flag_notes
from leastwise.model.prediction.intervals import clock_of
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.original_scale import smearing_notes
from leastwise.model.prediction.predict import Asked, Predictions, Predictor
from leastwise.model.prediction.residuals import COLUMNS, Residuals, prepare_residuals
from leastwise.notes import Note
from leastwise.numeric import Vector
from leastwise.runners.runner import Loadable

_FLAGS = pl.Series("flag", FLAG_NAMES, pl.Enum(FLAG_NAMES))


@dataclass(frozen=True, slots=True)
class JsonStream:
    """A target for the JSON document, which reaches it whole or not at all."""

    stream: BinaryIO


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

    def write(self, target: PathLike | BinaryIO | JsonStream) -> list[Note]:
        """CSV to a stream, what its name says to a file, and Parquet files to a folder."""
        require_polars("writing predictions")
        if isinstance(target, JsonStream):
            table, notes = self.table()
            write_table(table, target.stream, as_json=True)
            return notes
        if not isinstance(target, str | os.PathLike):
            return self._each(partial(write_delimited, target, ","))
        protect_inputs(self.rows.source.inputs, target)
        if os.fspath(target).endswith(("/", os.sep)) or Path(target).expanduser().is_dir():
            return self._run(partial(self._write_folder, target))
        with file_writer(target) as write:
            return self._each(write)

    def accounts(self) -> tuple[list[Account], list[Note]]:
        """Why the table's only row gets its prediction."""
        found: list[Account] = []

        def explain(tabulator: Tabulator, scan: Scan) -> Counter[Cause]:
            blocks = [*islice((b for part in scan.parts if (b := part.load()).n_rows), 2)]
            if [block.n_rows for block in blocks] != [1]:
                raise DataError(
                    f"explain takes one row, and there {'are more' if blocks else 'is none'}.\n"
                    "For the parts of any number of rows, use predict with explain."
                )
            predicted = tabulator.predictor.block(blocks[0])
            if tabulator.explainer and not np.isnan(estimates := predicted.values[0]).any():
                (chosen,) = choose_classes(estimates, tabulator.predictor.threshold).tolist()
                found[:] = tabulator.explainer.accounts(blocks[0], chosen)
            return predicted.counts()

        notes = self._run(explain)
        if not found:
            why = "".join(f" {note.message}" for note in notes)
            raise DataError(f"this row has no prediction to explain.{why}\nCorrect the row.")
        return found, notes

    def _write_folder(self, target: PathLike, tabulator: "Tabulator", scan: Scan) -> Counter[Cause]:
        with replacing_folder(target) as draft:
            for earlier in Path(target).expanduser().glob("*"):
                protect_inputs(self.rows.source.inputs, earlier)
            work = partial(_predict_to_file, tabulator, draft, len(scan.parts))
            return self.rows.runner.reduce(work, add, list(enumerate(scan.parts)), "Predicting")

    def _each(self, take: Writer) -> list[Note]:
        """Hands over each block's table once, in order."""
        flagged, taken = Counter[Cause](), 0

        def stream(tabulator: Tabulator, scan: Scan) -> Counter[Cause]:
            nonlocal taken
            work = partial(_predict, tabulator)
            # If the reader has to start again, go on from the block that stopped it.
            for table, counts in self.rows.runner.map(work, scan.parts[taken:], "Predicting"):
                take(taken, table)
                flagged.update(counts)
                taken += 1
            return flagged

        return self._run(stream)

    def _run(self, work: Callable[["Tabulator", Scan], Counter[Cause]]) -> list[Note]:
        """`work` predicts, and counts the flags."""
        fitted, groups, asked = kept_terms(self.fitted, self.rows.source), self.groups, self.asked
        if groups and asked.residuals:
            raise OptionError(
                "--residuals needs one model, and there is one for each group.\n"
                "Fit one group with --where, or in the library take model.group(name)."
            )
        weights, residuals, notes = None, None, list[Note]()
        if asked.interval in ("prediction", "validated") and fitted.settings.precisions:
            weights = self.rows.weights(fitted)
        predictor = (
            GroupPredictor(groups, asked, weights) if groups else Predictor(fitted, asked, weights)
        )
        columns = [*(groups or fitted).predictors, weights]
        for model in groups.models.values() if groups else [fitted]:
            columns.append(clock := clock_of(model, asked.interval))
            if clock and not self.rows.source.find(clock):
                raise DataError(
                    "a row's prediction interval depends on its time, and there is no column "
                    f"{clock}.\nAdd that column, or predict without --interval."
                )
        if asked.residuals:
            residuals, notes = prepare_residuals(predictor, self.rows)
            columns += [*residuals.row_filter.numeric, *residuals.row_filter.labelled]
        explainer = Explainer(groups or self.fitted) if asked.explain else None
        tabulator = Tabulator(predictor, residuals, explainer)

        def predict(scan: Scan) -> list[Note]:
            causes = work(tabulator, scan)
            return [*_row_notes(scan), *tabulator.notes(causes)]

        rows = replace(self.rows, source=self.rows.source.with_empty_rows())
        return notes + rows.run(fitted, columns, predict, self.keep)


@dataclass(frozen=True, slots=True)
class Tabulator:
    """Makes a block's table of predictions."""

    predictor: Predictor
    residuals: Residuals | None = None
    explainer: Explainer | None = None

    def table(self, block: Block) -> tuple[pl.DataFrame, Counter[Cause]]:
        """With the counts of its flags."""
        predictions = self.predictor.block(block)
        *columns, flags = prediction_columns(
            self.predictor.fitted, predictions, self.predictor.threshold
        )
        if self.residuals is not None:
            found = self.residuals.block(block)
            prefixes = _prefixes(self.predictor.fitted.design.output_names[: found.shape[1]])
            columns += [
                _numbers(prefix + name, values)
                for k, prefix in enumerate(prefixes)
                for name, values in zip(COLUMNS, found[:, k], strict=True)
            ]
        if self.explainer is not None:
            parts = np.where(
                np.isnan(predictions.values[0, 0]), np.nan, self.explainer.block(block)
            )
            columns += [
                _numbers(prefix + (name if j == 0 else f"part_{name}"), parts[j, k])
                for k, prefix in enumerate(_prefixes(self.explainer.outputs))
                for j, name in enumerate(self.explainer.names)
            ]
        columns.append(flags)
        causes = predictions.counts() if np.count_nonzero(predictions.flags) else predictions.causes
        if block.kept is None:
            # For one row, Polars' constructor would be a tenth of the time.
            return columns[0].to_frame().hstack(columns[1:]), causes
        if clash := set(block.kept.columns) & {column.name for column in columns}:
            raise OptionError(
                f'the column "{clash.pop()}" cannot be kept: the output has one of that name.\n'
                "Rename it in the table."
            )
        return pl.DataFrame([*block.kept.get_columns(), *columns]), causes

    def notes(self, causes: Counter[Cause]) -> list[Note]:
        """On all the tables, from the sum of their counts."""
        fitted = self.predictor.fitted
        notes = list(smearing_notes(fitted)) if self.predictor.asked.smeared else []
        return [*notes, *flag_notes(fitted, causes)] if causes else notes


def prediction_columns(
    fitted: Fitted, predictions: Predictions, threshold: float | None
) -> list[pl.Series]:
    """Any class, then each output's estimate and bounds, and last the flags."""
    values, flags = predictions.values, predictions.flags
    outputs, columns = fitted.design.output_names, []
    if fitted.design.classes is None:
        names = [[p + "prediction", p + "lower", p + "upper"] for p in _prefixes(outputs)]
    else:
        chosen = pl.Series(choose_classes(values[0], threshold))
        if len(unknown := np.flatnonzero(np.isnan(values[0, 0]))):
            chosen = chosen.scatter(unknown, None)
        columns.append(pl.Series("prediction", outputs).gather(chosen))
        # Least squares on indicators gives scores, which need not lie between 0 and 1.
        prefix = "p" if fitted.gives_probabilities else "score"
        names = [[f"{prefix}_{name}", f"lower_{name}", f"upper_{name}"] for name in outputs]
    for k, triple in enumerate(names):
        columns += map(_numbers, triple, values[:, k])
    return [*columns, _FLAGS.gather(flags) if np.count_nonzero(flags) else _no_flags(len(flags))]


@lru_cache(maxsize=2)
def _no_flags(n_rows: int) -> pl.Series:
    """Most blocks have the same length, and can share it."""
    return _FLAGS.new_from_index(0, n_rows)


def _prefixes(outputs: Sequence[str]) -> list[str]:
    return [f"{name}_" for name in outputs] if len(outputs) > 1 else [""]


def _numbers(name: str, values: Vector) -> pl.Series:
    # Looking for a NaN is much quicker than having Polars replace none.
    return pl.Series(name, values, nan_to_null=math.isnan(values.max(initial=0)))


def _row_notes(scan: Scan) -> list[Note]:
    """What tells why the output may not match the file line for line. Totals harm only a fit."""
    return [
        Note("read-as", note.message) if note.code == "total-row" else note
        for note in scan.notes
        if not note.columns
    ]


def _predict(tabulator: Tabulator, part: Loadable[Block]) -> tuple[pl.DataFrame, Counter[Cause]]:
    return tabulator.table(part.load())


def _predict_to_file(
    tabulator: Tabulator, folder: Path, n_parts: int, numbered: tuple[int, Loadable[Block]]
) -> Counter[Cause]:
    index, part = numbered
    table, causes = _predict(tabulator, part)
    write_part(table, folder, index, n_parts)
    return causes
