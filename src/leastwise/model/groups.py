"""One model for each level of a column."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add, attrgetter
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
from leastwise.model.prediction.flags import LATER, Cause, Flag
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.predict import Asked, Predictions, Predictor
from leastwise.model.prediction.score import Scores, score
from leastwise.notes import Note, counted, unlike_flag
from leastwise.numeric import Indices, Matrix
from leastwise.runners.runner import Loadable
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


@dataclass(frozen=True, slots=True, eq=False)
class Router:
    """Tells the rows of each group. Unlike `Groups`, it is cheap to send to a worker."""

    by: Category
    reader: RowFilter
    failed: dict[str, str]

    def split(self, block: Block) -> Iterator[tuple[str, Block, Indices]]:
        """Each level that has a model, with its rows, and their places in the block."""
        block, columns = replace(block, kept=None), [*block.numbers, *block.labels]
        for k, rows in rows_by_level(self.by, self.reader, block):
            if k >= 0 and self.by.levels[k] not in self.failed:
                yield self.by.levels[k], rows_of(block, rows, columns), rows

    def sizes(self, part: Loadable[Block]) -> Indices:
        """The number of rows in no group, and then in each."""
        codes = level_codes(self.by, self.reader, part.load())
        return np.bincount(codes + 1, minlength=len(self.by.levels) + 1)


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
    def router(self) -> Router:
        reader = replace(self.example.row_filter([self.grouping.by.name]), fills={})
        return Router(self.grouping.by, reader, self.grouping.failed)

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
        shape = len(self.grouping.by.levels), len(places), len(self.example.outputs)
        found = np.full(shape, np.nan)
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
        self._router, self._each = groups.router, dict[str, Predictor]()
        for level, model in groups.models.items():
            try:
                self._each[level] = Predictor(model, asked, weights)
            except FitError as error:
                group = f"{groups.grouping.by.name} {unlike_flag(level)}"
                raise FitError(f"{group}: {error.message}") from error

    def block(self, block: Block) -> Predictions:
        shape = 3 if self.asked.interval else 1, len(self.fitted.design.output_names), block.n_rows
        values, flags = np.full(shape, np.nan), np.full(block.n_rows, Flag.NEW_LEVEL, np.uint8)
        reader, name = self._router.reader, self._router.by.name
        for gaps in reader.gaps(next(reader.cut(block, block.n_rows + 1))).values():
            flags[gaps] = Flag.MISSING
        causes = Counter({Cause("missing", name): int((flags == Flag.MISSING).sum())})
        causes[Cause("new-level", name)] = block.n_rows - causes.total()
        for level, own, rows in self._router.split(block):
            found = self._each[level].block(own)
            values[:, :, rows], flags[rows] = found.values, found.flags
            causes[Cause("new-level", name)] -= len(rows)
            # Each group has ranges and levels of its own, so a note names only the gaps.
            causes.update(
                {c: n for c, n in found.causes.items() if c.flag == "missing" or c == LATER}
            )
        return Predictions(values, flags, +causes)


def score_groups(groups: Groups, rows: NewRows, asked: Asked) -> Scores:
    """Each group's scores on its own rows. A note says why a group has none."""
    by, example = groups.grouping.by, groups.example

    def work(scan: Scan) -> Scores:
        scan = replace(scan, parts=rows.runner.hold(scan.parts) if scan.costly else scan.parts)
        sizes = rows.runner.reduce(groups.router.sizes, add, scan.parts, "Counting")
        wanted = np.isin(np.arange(len(by.levels)), groups.fitted_levels) & (sizes[1:] > 0)
        found, faults, local = {}, [], Threads(1)
        for k, source, is_here in partition(scan, by, sizes[1:], wanted, rows.runner):
            try:
                own = NewRows(source, local if is_here else rows.runner)
                found[k] = score(groups.model(k), own, asked)
            except DataError as error:
                level, fault = unlike_flag(by.levels[k]), error.message.splitlines()[0]
                faults.append(f" {by.name} {level} has no score: {fault}")
        return _pooled(by, dict(sorted(found.items())), int(sizes.sum()), "".join(faults[:3]))

    return rows.run(example, [*groups.predictors, *example.responses, rows.weights(example)], work)


def _pooled(by: Category, found: dict[int, Scores], n_read: int, faults: str) -> Scores:
    if not found:
        raise DataError(
            f"no usable row is in a group of {by.name} that has a model.{faults}\n"
            "Check that the table spells the groups as the training table did."
        )
    n_used = sum(own.rows.used for own in found.values())
    entries = [{"group": by.levels[k]} | e for k, own in found.items() for e in own.scores]
    if n_used == n_read:
        return Scores(RowUsage(n_read, n_used, {}), entries, ())
    message = (
        f"Left out {counted(n_read - n_used, 'row')}: each lacks a value, has one that its model "
        f"cannot take, or is in a group that has no model or score.{faults}"
    )
    usage = RowUsage(n_read, n_used, {"(not scored)": n_read - n_used})
    return Scores(usage, entries, (Note("rows-dropped", message),))
