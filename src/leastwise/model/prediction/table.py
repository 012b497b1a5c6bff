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
from leastwise.model.prediction.file import Writer, file_writer, write_delimited, write_table
from leastwise.model.prediction.folder import replacing_folder, write_part
from leastwise.model.prediction.new_row_bounds import clock_of
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.notes import Cause, flag_notes
from leastwise.model.prediction.original_scale import smearing_notes
from leastwise.model.prediction.parts import BASE
from leastwise.model.prediction.predict import FLAG_NAMES, Asked, Flag, Predictor
from leastwise.model.prediction.residuals import COLUMNS, Residuals, prepare_residuals
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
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
            table, causes = tabulator.table(blocks[0])
            found[:] = tabulator.accounts(blocks[0], table)
            return causes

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
        fitted, weights, notes = kept_terms(self.fitted, self.rows.source), None, list[Note]()
        if self.asked.interval in ("prediction", "validated") and fitted.settings.precisions:
            weights = self.rows.weights(fitted)
        if self.groups is None:
            predictor, columns = Predictor(fitted, self.asked, weights), [*fitted.predictors]
        elif self.asked.residuals:
            raise OptionError(
                "--residuals needs one model, and there is one for each group.\n"
                "Fit one group with --where, or in the library take model.group(name)."
            )
        else:
            predictor = GroupPredictor(self.groups, self.asked, weights)
            columns = [*self.groups.predictors]
        columns += filter(None, [weights])
        models = [fitted] if self.groups is None else self.groups.models.values()
        for clock in {clock_of(model, self.asked.interval) for model in models} - {None}:
            if not self.rows.source.find(str(clock)):
                raise DataError(
                    "a row's prediction interval depends on its time, and there is no column "
                    f"{clock}.\nAdd that column, or predict without --interval."
                )
            columns.append(str(clock))
        residuals = None
        if self.asked.residuals:
            residuals, doubts = prepare_residuals(predictor, self.rows)
            columns += [*residuals.row_filter.numeric, *residuals.row_filter.labelled]
            notes += doubts
        explainer = Explainer(self.groups or self.fitted) if self.asked.explain else None
        tabulator = Tabulator(predictor, residuals, explainer)

        def predict(scan: Scan) -> list[Note]:
            causes = work(tabulator, scan)
            return [*_row_notes(scan), *tabulator.notes(causes)]

        rows = replace(self.rows, source=self.rows.source.with_empty_rows())
        return notes + rows.run(fitted, list(dict.fromkeys(columns)), predict, self.keep)


@dataclass(frozen=True, slots=True)
class Tabulator:
    """Makes a block's table of predictions."""

    predictor: Predictor
    residuals: Residuals | None = None
    explainer: Explainer | None = None

    def table(self, block: Block) -> tuple[pl.DataFrame, Counter[Cause]]:
        """With the counts of its flags."""
        predictions = self.predictor.block(block)
        flags, causes = predictions.flags, predictions.causes
        columns = self._prediction_columns(predictions.values)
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
        if np.count_nonzero(flags):
            columns.append(_FLAGS.gather(flags))
            causes += Counter(
                {Cause(FLAG_NAMES[f]): np.count_nonzero(flags & f.value) for f in Flag}
            )
        else:
            columns.append(_no_flags(len(flags)))
        if block.kept is None:
            return pl.DataFrame(columns), causes
        if clash := set(block.kept.columns) & {column.name for column in columns}:
            raise OptionError(
                f'the column "{clash.pop()}" cannot be kept: the output has one of that name.\n'
                "Rename it in the table."
            )
        return pl.DataFrame([*block.kept.get_columns(), *columns]), causes

    def accounts(self, block: Block, table: pl.DataFrame) -> list[Account]:
        """Of a block's only row, given its table. Nothing if it has no parts."""
        assert self.explainer is not None
        if table[0, _prefixes(self.explainer.outputs)[0] + BASE] is None:
            return []
        classes = self.predictor.fitted.design.classes
        chosen = 0 if classes is None else classes.levels.index(table[0, "prediction"])
        return self.explainer.accounts(block, chosen)

    def notes(self, causes: Counter[Cause]) -> list[Note]:
        """On all the tables, from the sum of their counts."""
        fitted = self.predictor.fitted
        notes = list(smearing_notes(fitted)) if self.predictor.asked.smeared else []
        return [*notes, *flag_notes(fitted, causes)] if causes else notes

    def _prediction_columns(self, values: Matrix) -> list[pl.Series]:
        fitted, columns = self.predictor.fitted, []
        outputs = fitted.design.output_names
        if fitted.design.classes is None:
            names = [[p + "prediction", p + "lower", p + "upper"] for p in _prefixes(outputs)]
        else:
            chosen = pl.Series(choose_classes(values[0], self.predictor.threshold))
            if len(unknown := np.flatnonzero(np.isnan(values[0, 0]))):
                chosen = chosen.scatter(unknown, None)
            columns.append(pl.Series("prediction", outputs).gather(chosen))
            # Least squares on indicators gives scores, which need not lie between 0 and 1.
            prefix = "p" if fitted.gives_probabilities else "score"
            names = [[f"{prefix}_{name}", f"lower_{name}", f"upper_{name}"] for name in outputs]
        for k, triple in enumerate(names):
            columns += map(_numbers, triple, values[:, k])
        return columns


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
    table, causes = tabulator.table(part.load())
    write_part(table, folder, index, n_parts)
    return causes
