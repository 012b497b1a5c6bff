"""One model for each level of a column."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from leastwise.data.block import Block, rows_of
from leastwise.data.source import Scan
from leastwise.design.categorical import Category, levels_by_column
from leastwise.design.filters.partition import level_codes, partition, rows_by_level
from leastwise.design.filters.row_filter import RowFilter
from leastwise.errors import DataError, FitError
from leastwise.model import document
from leastwise.model.fitted import Fitted, Input, Markers, RowUsage
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.notes import LATER, Cause
from leastwise.model.prediction.predict import Asked, Flag, Predictions, Predictor
from leastwise.model.prediction.score import Scores, score
from leastwise.notes import Note, counted, unlike_flag
from leastwise.numeric import Matrix
from leastwise.runners.threads import Threads


class Grouping(msgspec.Struct, frozen=True):
    """What the groups' models share."""

    by: Category
    rows: RowUsage
    inputs: dict[str, Input]  # over all the groups, with the column that names them
    notes: tuple[Note, ...]
    # By level: why it has no model.
    failed: dict[str, str]
    markers: Markers = Markers()


@dataclass(frozen=True, eq=False)
class Groups:
    """The models, of which many can be worked out only when they are asked for."""

    grouping: Grouping
    model: Callable[[int], Fitted]  # by the position of a level that has not failed
    # Where all were fitted together: the estimates and their errors, by level, term and output.
    stacked: tuple[Matrix, Matrix] | None = None

    @cached_property
    def fitted_levels(self) -> list[int]:
        """The positions of the levels that have a model."""
        failed = self.grouping.failed
        return [k for k, level in enumerate(self.grouping.by.levels) if level not in failed]

    @cached_property
    def models(self) -> dict[str, Fitted]:
        """By level, in their order."""
        return {self.grouping.by.levels[k]: self.model(k) for k in self.fitted_levels}

    @cached_property
    def example(self) -> Fitted:
        """The first model, reading new rows as all do. It tells what they have in common."""
        first, grouping = self.model(self.fitted_levels[0]), self.grouping
        each = [levels_by_column([grouping.by])]
        each += [] if self.stacked else [model.levels for model in self.models.values()]
        inputs = dict(grouping.inputs)
        for name in {name for levels in each for name in levels}:
            known = tuple(dict.fromkeys(level for own in each for level in own.get(name, ())))
            inputs[name] = Input(msgspec.structs.replace(inputs[name].type, levels=known))
        return msgspec.structs.replace(first, inputs=inputs, markers=grouping.markers)

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        used = {self.grouping.by.name, *self.example.predictors}
        if self.stacked is None:
            used.update(*(model.predictors for model in self.models.values()))
        return tuple(name for name in self.grouping.inputs if name in used)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """Of all the models together: a group may lack a level that another has."""
        models = [self.example] if self.stacked else self.models.values()
        return tuple(dict.fromkeys(n for model in models for n in model.listing.names))

    @cached_property
    def coefficients(self) -> tuple[Matrix, Matrix]:
        """As `stacked`, with NaN for a level without a model and a term that it lacks."""
        if self.stacked is not None:
            return self.stacked
        errors = self.by_term(lambda model: model.listing.take(model.std_errors))
        return self.by_term(attrgetter("listed_estimates")), errors

    def by_term(self, figures: Callable[[Fitted], Matrix]) -> Matrix:
        """What each model gives for its `listing`, laid out by level, term and output."""
        places = {name: j for j, name in enumerate(self.terms)}
        found = np.full(
            (len(self.grouping.by.levels), len(places), len(self.example.outputs)), np.nan
        )
        for k, model in zip(self.fitted_levels, self.models.values(), strict=True):
            found[k, [places[name] for name in model.listing.names]] = figures(model)
        return found

    def document(self) -> dict[str, Any]:
        """As for one model, with the `group` of each coefficient and each set of statistics."""
        each = {level: document.document(model) for level, model in self.models.items()}
        grouping, result = self.grouping, dict(next(iter(each.values())))
        for key in ("coefficients", "statistics"):
            result[key] = [{"group": g} | entry for g, own in each.items() for entry in own[key]]
        if len({own["se"] for own in each.values()}) > 1:
            result["se"] = "auto"
        result.pop("se_reason", None)
        for entry in result["statistics"]:
            own = each[entry["group"]]
            entry |= {key: own[key] for key in ("se", "se_reason") if key in own}
        shared = {"by": grouping.by.name, "failed": grouping.failed}
        return result | document.plain(shared | {"rows": grouping.rows, "notes": grouping.notes})


class GroupPredictor(Predictor):
    """Routes each row to its group's model. A group without one counts as a new level."""

    def __init__(self, groups: Groups, asked: Asked, weights: str | None = None) -> None:
        super().__init__(groups.example, asked, weights)
        self._by, self._reader = (
            groups.grouping.by,
            groups.example.row_filter([groups.grouping.by.name]),
        )
        self._reader = replace(self._reader, fills={})
        self._each: dict[int, Predictor] = {}
        for k, (level, model) in zip(groups.fitted_levels, groups.models.items(), strict=True):
            try:
                self._each[k] = Predictor(model, asked, weights)
            except FitError as error:
                raise FitError(f"{self._by.name} {unlike_flag(level)}: {error.message}") from error

    def block(self, block: Block) -> Predictions:
        n_outputs, columns = len(self.fitted.design.output_names), [*block.numbers, *block.labels]
        values = np.full((3 if self.asked.interval else 1, n_outputs, block.n_rows), np.nan)
        flags = np.full(block.n_rows, Flag.NEW_LEVEL, np.uint8)
        causes = Counter({Cause("new-level", self._by.name): block.n_rows})
        for level, rows in rows_by_level(self._by, self._reader, block):
            if level in self._each:
                own = self._each[level].block(rows_of(replace(block, kept=None), rows, columns))
                values[:, :, rows], flags[rows] = own.values, own.flags
                causes[Cause("new-level", self._by.name)] -= len(own.flags)
                # Each group has ranges and levels of its own, so a note names only the gaps.
                causes.update(
                    {c: n for c, n in own.causes.items() if c.flag == "missing" or c == LATER}
                )
        for gaps in self._reader.gaps(next(self._reader.cut(block, block.n_rows + 1))).values():
            flags[gaps] = Flag.MISSING
            causes[Cause("new-level", self._by.name)] -= int(gaps.sum())
            causes[Cause("missing", self._by.name)] += int(gaps.sum())
        return Predictions(values, flags, +causes)


def score_groups(groups: Groups, rows: NewRows, asked: Asked) -> Scores:
    """Each group's scores on its own rows."""
    by, example = groups.grouping.by, groups.example
    columns = [*groups.predictors, *example.responses, *filter(None, [rows.weights(example)])]

    def work(scan: Scan) -> Scores:
        reader = RowFilter.of({by.name: scan.types[by.name]}, None)
        parts = rows.runner.hold(scan.parts) if scan.costly else scan.parts
        sizes = rows.runner.reduce(_Sizes(by, reader), np.add, parts, "Counting")
        wanted = np.isin(np.arange(len(by.levels)), groups.fitted_levels) & (sizes[1:] > 0)
        found, local = {}, Threads(1)
        for k, source, is_here in partition(
            replace(scan, parts=parts), by, sizes[1:], wanted, rows.runner
        ):
            with suppress(DataError):
                found[k] = score(
                    groups.model(k), NewRows(source, local if is_here else rows.runner), asked
                )
        return _pooled(by, dict(sorted(found.items())), int(sizes.sum()))

    return rows.run(example, list(dict.fromkeys(columns)), work)


@dataclass(frozen=True, slots=True, eq=False)
class _Sizes:
    by: Category
    reader: RowFilter

    def __call__(self, part: Any) -> Any:
        codes = level_codes(self.by, self.reader, part.load())
        return np.bincount(codes + 1, minlength=len(self.by.levels) + 1)


def _pooled(by: Category, found: dict[int, Scores], n_read: int) -> Scores:
    if not found:
        raise DataError(
            f"no usable row is in a group of {by.name} that has a model.\n"
            "Check that the table spells the groups as the training table did."
        )
    n_used = sum(own.rows.used for own in found.values())
    entries = [{"group": by.levels[k]} | e for k, own in found.items() for e in own.scores]
    if n_used == n_read:
        return Scores(RowUsage(n_read, n_used, {}), entries, ())
    message = (
        f"Left out {counted(n_read - n_used, 'row')}: each lacks a value, has one that its model "
        "cannot take, or is in a group that has no model."
    )
    usage = RowUsage(n_read, n_used, {"(not scored)": n_read - n_used})
    return Scores(usage, entries, (Note("rows-dropped", message),))
