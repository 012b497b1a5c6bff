"""Formulas for callers that hand over X and y apart, and want bare arrays back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from leastwise.api.running import runner_for
from leastwise.api.table import as_given, source_of
from leastwise.data.block import Block, ColumnType
from leastwise.data.source import Request, Source
from leastwise.design.categorical import Category
from leastwise.design.design import Design, Variable
from leastwise.design.encode import Encoder
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FormulaError
from leastwise.fitting.prepare import OpenData
from leastwise.fitting.table import TrainingTable
from leastwise.formula.parse import parse_formula
from leastwise.formula.syntax import Chain, Name, quote, unparse
from leastwise.model.fitted import Fitted, Input
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Matrix
from leastwise.runners.runner import Loadable
from leastwise.settings import Settings
from leastwise.summary.dataset import chunk_rows

Columns = Mapping[str, Any]


def unused(name: str, table: Columns) -> str:
    return unused(f"{name}_", table) if name in table else name


def with_outputs(table: Columns, text: str, outputs: Matrix) -> tuple[dict[str, Any], str]:
    """The table with the outputs beside it, and the formula with a left side if it had none."""
    text, size = text.strip().removeprefix("~"), outputs.shape[1]
    # A "~" after a bar is that of instruments.
    if "~" not in re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", "", text).partition("|")[0]:
        names = [unused(f"y{k + 1}" if size > 1 else "y", table) for k in range(size)]
        text = f"{' + '.join(map(quote, names))} ~ {text}"
    left = parse_formula(text)[0]
    nodes = left.operands if isinstance(left, Chain) and {*left.operators} == {"+"} else (left,)
    names = [node.name for node in nodes if isinstance(node, Name)]
    if not len(nodes) == len(names) == size:
        raise FormulaError(
            f"the left side, {unparse(left)}, can only give a name to each column of y.\n"
            "Leave it out. To transform y, use scikit-learn's TransformedTargetRegressor."
        )
    return {**table, **dict(zip(names, outputs.T, strict=True))}, text


def with_labels(fitted: Fitted, labels: Any) -> Fitted:
    """A classifier that was fitted to codes, with each class named by its label."""
    coded = fitted.design.classes
    assert coded is not None
    kind = {"b": "boolean", "i": "number", "u": "number", "f": "number"}.get(labels.dtype.kind)
    column = Input(ColumnType("text" if kind is None else "boolean"))
    named = Category(coded.expression, tuple(str(x).lower() if kind else str(x) for x in labels))
    if kind == "number":
        column = Input(ColumnType("number"), float(labels[0]), float(labels[-1]))
        named = Category.of(coded.expression, map(float, labels), ColumnType("number"))
    design = msgspec.structs.replace(fitted.design, classes=named)
    return msgspec.structs.replace(
        fitted, design=design, inputs=fitted.inputs | {coded.name: column}
    )


def scores(fitted: Fitted, source: Source) -> Matrix:
    """The linear predictors, by row and output."""
    predictor, outputs = Predictor(fitted, Asked()), fitted.design.outputs
    layout = Featurizer(
        fitted.design, {name: fitted.inputs[name].type for name in fitted.predictors}
    )
    found = layout.over(source, predictor.eta_of_any, predictor.chunk_rows)
    for k, output in enumerate(outputs):
        found[:, k] = found[:, k] / output.scale + output.shift
    return found


@dataclass(frozen=True)
class Featurizer:
    """A design, and the columns that it reads."""

    design: Design
    types: Mapping[str, ColumnType]

    @classmethod
    def learn(cls, table: Columns, text: str, n_rows: int) -> "Featurizer":
        """Without a fit, and unshifted: the column x^2 holds just that."""
        table, text = with_outputs(table, text, np.zeros((n_rows, 1)))

        def resolve(data: OpenData) -> Featurizer:
            design = data.profiled(data.request_for(formula)).design(formula)
            variables = tuple(Variable(v.expression, 0.0, 1.0) for v in design.variables)
            types = {name: t for name, t in data.types.items() if Name(name) not in data.outputs}
            return cls(msgspec.structs.replace(design, variables=variables), types)

        with runner_for({}) as runner:
            training = TrainingTable(source_of(as_given(table)), Settings(), runner)
            formula = training.formula(text)
            return training.open([formula], resolve)

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_json(cls, content: bytes) -> "Featurizer":
        return msgspec.json.decode(content, type=cls)

    @property
    def names(self) -> tuple[str, ...]:
        return self.design.names[self.design.intercept :]

    def matrix(self, source: Source) -> Matrix:
        """Without the intercept."""
        design = self.design
        matrix = self.over(source, Encoder(design).predictors, chunk_rows(design.width))
        return matrix[:, int(design.intercept) :]

    def over(self, source: Source, work: Callable[[Rows], Matrix], size: int) -> Matrix:
        row_filter = RowFilter.of(self.types, None, fills=self.design.fills)

        def each(part: Loadable[Block]) -> Matrix:
            runs = row_filter.cut(part.load(), size)
            return np.concatenate([work(self._complete(row_filter, rows)) for rows in runs])

        # A model without inputs still has to count the rows.
        request = Request(self.types or {source.columns[0]: "category"})
        with runner_for({}) as runner:
            parts = source.run(request, runner, lambda scan: list(runner.map(each, scan.parts, "")))
        return np.concatenate(parts)

    def _complete(self, row_filter: RowFilter, rows: Rows) -> Rows:
        """An array has no flags, so a row that `predict` would leave empty is an error."""
        usable, _ = row_filter.usable(rows)
        for name, gaps in row_filter.gaps(rows).items() if usable.size < rows.size else ():
            raise DataError(
                f'{rows.locate(int(gaps.argmax()))}: column "{name}" is missing.\n'
                "Drop or impute such rows first."
            )
        for piece in self.design.categories:
            if not piece.takes_new_levels and (new := piece.codes(rows) < 0).any():
                raise DataError(
                    f"{rows.locate(int(new.argmax()))}: {piece.name} has a level that did not "
                    "occur in training.\nGroup rare levels, or stratify the folds."
                )
        return usable


Layout = Featurizer  # as pickles of the first release name it
