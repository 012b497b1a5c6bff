"""Which columns of the table each column of a design is made from."""

from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.formula.lags import LagColumns
from leastwise.formula.parse import names_in


def numeric_inputs(design: Design, column: Column) -> frozenset[str]:
    """The inputs of a column's powers and bases."""
    texts = [design.variables[number].expression for number, _ in column.powers]
    for number, _ in column.parts:
        if not isinstance(piece := design.pieces[number], Category):
            texts += piece.inputs
    return frozenset().union(*map(names_in, texts))


def own_lags(design: Design) -> list[str]:
    """The inputs that are made from earlier values of a response."""
    responses = [name for output in design.outputs for name in names_in(output.expression)]
    own = {*responses, *LagColumns.of(responses).columns}
    return sorted(n for n in design.inputs() if own.intersection(LagColumns.of([n]).columns))


def categories_of(design: Design, column: Column) -> list[int]:
    """The numbers of the pieces whose level a column indicates."""
    return [number for number, _ in column.parts if isinstance(design.pieces[number], Category)]


def columns_by_input(design: Design) -> dict[str, list[int]]:
    """The columns of X that depend on each input."""
    each = enumerate(design.pieces)
    levelled = {n: names_in(piece.expression) for n, piece in each if isinstance(piece, Category)}
    found: dict[str, list[int]] = {}
    for index, column in enumerate(design.columns):
        coded = [levelled[number] for number in categories_of(design, column)]
        for name in sorted(numeric_inputs(design, column).union(*coded)):
            found.setdefault(name, []).append(index)
    return found
