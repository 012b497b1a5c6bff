"""The whole model as an Excel workbook: a row of formulas to fill down, and sheets to look up.

No formula grows with the model. Levels and the detail are looked up, and a long sum is shared
among several cells.
"""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import xlsxwriter

from leastwise import limits
from leastwise.design.detail import Detail, Radial, Ranks
from leastwise.equation.build import Equation
from leastwise.equation.detail import cell_number
from leastwise.equation.excel import Excel, column_letters, joined
from leastwise.equation.text import Plain
from leastwise.equation.tree import constant_value
from leastwise.formula.syntax import Call, Chain, Name, Node, Text, children

_LONGEST_OPERAND, _LONGEST_RUN, _TESTS_IN_A_CELL = 1_000, 4_000, 10
_EPOCH = 25_569  # 1970-01-01, as Excel counts days
# By kind of input: the format of its cells, its units in a day, and Excel's day for its 0.
_CLOCKS = {
    "date": ("yyyy-mm-dd", 1, _EPOCH),
    "datetime": ("yyyy-mm-dd hh:mm:ss", 86_400, _EPOCH),
    "time": ("[h]:mm:ss", 86_400, 0),
}
_GUIDE = (
    "On the sheet Predict, put the inputs of each case in a row, from row 2 on.",
    "Fill the formulas of row 2 down, with all those to the right of the results.",
    "A missing input or an unknown level gives #N/A.",
    "",
)


@dataclass(slots=True)
class _Sheet:
    name: str
    columns: list[Sequence[str | float]] = field(default_factory=list)  # each under its heading

    def add(self, heading: str, cells: Sequence[str | float]) -> int:
        """Returns the new column's position."""
        limits.SHEET_ROWS.check(len(cells) + 1, f"The sheet {self.name}")
        limits.SHEET_COLUMNS.check(len(self.columns) + 1, f"The sheet {self.name}")
        self.columns.append([heading, *cells])
        return len(self.columns) - 1

    def cells(self, column: int, start: int = 0, stop: int | None = None) -> str:
        """A reference to a run of a column, counted from under its heading."""
        letters, last = column_letters(column), stop or len(self.columns[column]) - 1
        return f"'{self.name}'!${letters}${start + 2}:${letters}${last + 1}"


class Workbook(Excel):
    format = "a workbook"

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self._headings = [*equation.inputs, *(line.label for line in equation.results)]
        self._helpers: dict[str, str] = {}  # the cell that holds each formula
        self._sheets: list[_Sheet] = []
        self._levels = _levels_tested(equation)
        self._lookups: dict[Node, tuple[_Sheet, str]] = {}
        self._details: list[str] = []

    def content(self) -> bytes:
        """That of an .xlsx file."""
        tests = self.tests()
        starts = range(0, len(tests), _TESTS_IN_A_CELL)
        runs = [self._held(joined("AND", tests[j:][:_TESTS_IN_A_CELL]), "usable") for j in starts]
        guard = self._held(joined("AND", runs), "usable") if runs[1:] else "".join(runs) or "TRUE"
        results = [f"IF({guard}, {self.write(line.value)}, NA())" for line in self.equation.results]
        with xlsxwriter.Workbook(file := io.BytesIO(), {"use_future_functions": True}) as book:
            self._write_first_sheet(book, [*results, *self._helpers])
            about = _Sheet("About", [[*_GUIDE, *self.remarks()]])
            bold = book.add_format({"bold": True})
            for sheet in (about, *self._sheets):
                page = book.add_worksheet(sheet.name)
                page.set_column(0, len(sheet.columns) - 1, 18)
                for j, column in enumerate(sheet.columns):
                    for i, value in enumerate(column):
                        _put(page, i, j, value, None if i or sheet is about else bold)
        return file.getvalue()

    def _write_first_sheet(self, book: Any, formulas: list[str]) -> None:
        page, equation = book.add_worksheet("Predict"), self.equation
        n_inputs, n_shown = len(equation.inputs), len(equation.inputs) + len(equation.results)
        limits.SHEET_COLUMNS.check(len(self._headings), "The sheet Predict")
        page.freeze_panes(1, 0)
        page.set_column(n_inputs, n_shown - 1, 20, book.add_format({"bold": True}))
        page.set_column(n_shown, len(self._headings), 12, book.add_format({"font_color": "gray"}))
        heading = book.add_format({"bold": True, "bottom": 1})
        for j, text in enumerate(self._headings):
            _put(page, 0, j, text, heading)
        for j, name in enumerate(equation.inputs):
            value, shown = self._example(name)
            page.set_column(j, j, 18, book.add_format({"num_format": shown}))
            _put(page, 1, j, value)
        for j, formula in enumerate(formulas, n_inputs):
            limits.EXCEL_FORMULA.check(len(formula) + 1, f"The formula for {self._headings[j]}")
            # Without a stored result, every program works it out on opening.
            page.write_formula(1, j, formula, None, "")

    def _example(self, name: str) -> tuple[str | float, str]:
        """A value to start from, and the format of its cell."""
        column = self.equation.inputs[name]
        kind, middle = column.type.kind, ((column.low or 0) + (column.high or 0)) / 2
        margins = [m for c in self.equation.categories for m in c.margins or [c] if m.name == name]
        if kind == "text":
            return (margins[0].levels[0] if margins else ""), "@"
        middle = margins[0].values[0] if margins and margins[0].values else middle
        if kind in _CLOCKS:
            shown, units, origin = _CLOCKS[kind]
            return round(middle) / units + origin, shown
        return (False if kind == "boolean" else middle), "General"

    def write(self, node: Node, newline: str = " ") -> str:
        if (test := _level_test(node)) and test[0] in self._levels:
            place = list(self._levels[test[0]]).index(test[1]) + 1
            return f"IF({self._sheet_of(test[0])[1]} = {place}, 1, 0)"
        text = super().write(node, newline)
        if isinstance(node, Call) and node.function in ("filled", "missing"):
            return self._held(text, self._described(node))
        return self._held(text) if len(text) > _LONGEST_OPERAND else text

    def step(self, index: int) -> str:
        line = self.equation.steps[index]
        return self._held(self.write(line.value), line.label)

    def detail(self, index: int) -> str:
        assert self.equation.detail is not None
        self._details = self._details or self._detail_cells(self.equation.detail)
        return self._details[index]

    def among_levels(self, x: Node, levels: list[Node]) -> str:
        if x not in self._levels:
            return super().among_levels(x, levels)
        return f"{self._looked_up(x, dict.fromkeys(levels, 1.0), 'known')} = 1"

    def _chain(self, node: Chain, gap: str) -> str:
        """In a sum, the terms that differ only in a level become one that looks it up."""
        if node.operators[0] not in "+-":
            return super()._chain(node, gap)
        terms, weights = [], dict[tuple[Node, tuple[Node, ...]], dict[Node, float]]()
        for sign, operand in zip(("+", *node.operators), node.operands, strict=True):
            is_product = isinstance(operand, Chain) and set(operand.operators) == {"*"}
            *rest, last = children(operand) if is_product else (operand,)
            if (test := _level_test(last)) and test[0] in self._levels:
                weight = constant_value(rest[0]) if rest else None
                own = weights.setdefault((test[0], tuple(rest[weight is not None :])), {})
                signed = (1.0 if weight is None else weight) * (-1 if sign == "-" else 1)
                own[test[1]] = own.get(test[1], 0) + signed
            else:
                terms.append(f"{sign} {self.within(operand, '+')}")
        for (x, factors), own in weights.items():
            heading = " * ".join(["effect", *map(self._described, factors)])
            product = [self._looked_up(x, own, heading), *(self.within(f, "*") for f in factors)]
            terms.append("+ " + " * ".join(product))
        return self._summed(terms)

    def _summed(self, terms: list[str]) -> str:
        """Each term starts with its sign."""
        runs = [""]
        for term in terms:
            runs += [""] * (len(runs[-1]) > _LONGEST_RUN)
            runs[-1] += " " + term
        runs = [run.removeprefix(" + ") if run[1] == "+" else "0" + run for run in runs]
        return self._summed([f"+ {self._held(run)}" for run in runs]) if runs[1:] else runs[0]

    def _held(self, formula: str, heading: str = "step") -> str:
        """The cell, to the right of the results, that holds a formula."""
        if formula not in self._helpers:
            self._helpers[formula] = column_letters(len(self._headings)) + "2"
            self._headings.append(heading)
        return self._helpers[formula]

    def _described(self, node: Node) -> str:
        return Plain(self.equation).write(node)[:100]

    def _new_sheet(self, title: str) -> _Sheet:
        name = f"{len(self._sheets) + 1} {re.sub(r'[^A-Za-z0-9]+', ' ', title)[:24]}".strip()
        self._sheets.append(_Sheet(name))
        return self._sheets[-1]

    def _looked_up(self, x: Node, weights: Mapping[Node, float], heading: str) -> str:
        sheet, place = self._sheet_of(x)
        column = sheet.add(heading, [0, *(weights.get(level, 0) for level in self._levels[x])])
        return f"INDEX({sheet.cells(column)}, {place} + 1)"

    def _sheet_of(self, x: Node) -> tuple[_Sheet, str]:
        """The sheet of a category, and the cell with the row's number there: 0 for any other."""
        if x in self._lookups:
            return self._lookups[x]
        levels, title, cell = list(self._levels[x]), self._described(x), self.write(x)
        sheet = self._new_sheet(title)
        shown = [v.value if isinstance(v, Text) else constant_value(v) or 0.0 for v in levels]
        names = sheet.cells(sheet.add(title, ["(other)", *shown]), 1)
        numbers = sheet.cells(sheet.add("number", range(len(levels) + 1)), 1)
        tests = [f"({names} = {cell})"]
        if isinstance(levels[0], Text):
            tests = [f"EXACT({names}, {cell})", f"EXACT({names}, TRIM({cell}))"]
        if any(self.is_loose(x, level) for level in levels):
            each = zip(levels, map(str, shown), strict=True)
            words = [text.lower().rstrip(".") * self.is_loose(x, level) for level, text in each]
            keys = sheet.cells(sheet.add("in any case", ["", *words]), 1)
            typed = f"LOWER(TRIM({cell}))"
            tests.append(
                f'({keys} <> "") * (EXACT({keys}, {typed}) + EXACT({keys} & ".", {typed}))'
            )
        *first, place = (f"SUMPRODUCT({test} * {numbers})" for test in tests)
        for earlier in reversed(first):
            place = f"IF({earlier} > 0, {earlier}, {place})"
        self._lookups[x] = sheet, self._held(place, f"number of {title}")
        return self._lookups[x]

    def _detail_cells(self, detail: Detail) -> list[str]:
        """By linear predictor."""
        edges, at = self._new_sheet("Detail edges"), []
        for axis, node in zip(detail.axes, self.equation.axes, strict=True):
            value = self.write(node)
            if isinstance(axis, Ranks):
                own = edges.cells(edges.add(axis.expression, axis.edges.tolist()))
                value = f"SUMPRODUCT(({own} <= {value}) * 1)" if len(axis.edges) else "0"
            at.append(self._held(value, f"position of {axis.expression}"))
        terms = [[f"+ {self.number(constant)}"] for constant in detail.constant.tolist()]
        blocks = [*self._table_terms(detail, at)]
        blocks += [self._radial_terms(detail.radial, at)] if detail.radial else []
        for block in blocks:
            for own_terms, term in zip(terms, block, strict=True):
                own_terms.append(f"+ {term}")
        return [self._held(self._summed(own), "detail") for own in terms]

    def _table_terms(self, detail: Detail, at: list[str]) -> Iterator[list[str]]:
        """By table and linear predictor. The tables lie one under another."""
        sheet, tables, start = self._new_sheet("Detail tables"), detail.tables, 0
        sheet.add("table", [j for j, table in enumerate(tables, 1) for _ in table.cells])
        cells = sheet.add("cell", [cell for table in tables for cell in table.cells.tolist()])
        effects = [
            sheet.add(f"effect {k + 1}", [e for t in tables for e in t.effects[:, k].tolist()])
            for k in range(len(detail.constant))
        ]
        for j, table in enumerate(tables, 1):
            cell = self._held(cell_number(table, at.__getitem__, "INT"), f"cell {j}")
            known = sheet.cells(cells, start, stop := start + len(table.cells))
            yield [f"SUMIF({known}, {cell}, {sheet.cells(k, start, stop)})" for k in effects]
            start = stop

    def _radial_terms(self, radial: Radial, at: list[str]) -> list[str]:
        sheet, squares = self._new_sheet("Detail centres"), []
        for axis, scale, own in zip(radial.axes, radial.scales, radial.centres.T, strict=True):
            centres = sheet.cells(sheet.add(f"axis {axis + 1}", own.tolist()))
            squares.append(f"({centres} - {at[axis]} * {self.number(scale)})^2")
        each = enumerate(radial.effects.T.tolist(), 1)
        effects = [sheet.cells(sheet.add(f"effect {k}", own)) for k, own in each]
        heights = f"EXP(-SQRT({' + '.join(squares)}))"
        return [self._held(f"SUMPRODUCT({heights} * {own})", "centres") for own in effects]


def _level_test(node: Node) -> tuple[Node, Node] | None:
    """What is compared with a constant, and that constant."""
    match node:
        case Call("matches", (Name() as x, Text() as level)):
            return x, level
        case Call("equals", (x, level)) if constant_value(level) is not None:
            return x, level
    return None


def _levels_tested(equation: Equation) -> dict[Node, dict[Node, None]]:
    """What gets a sheet, with its levels: any text, and a number that has more than two."""
    found = {x: dict.fromkeys(known) for x, known in equation.levels}
    nodes = [*found, *equation.axes, *(line.value for line in (*equation.steps, *equation.results))]
    for node in nodes:
        nodes += children(node)
        if test := _level_test(node):
            found.setdefault(test[0], {})[test[1]] = None
    return {x: own for x, own in found.items() if len(own) > 2 or isinstance(next(iter(own)), Text)}


def _put(page: Any, row: int, column: int, value: str | float, style: Any = None) -> None:
    """Text stays text. XlsxWriter would read some as a formula, and <r>...</r> as its own XML."""
    if not isinstance(value, str):
        page.write(row, column, value, style)
    elif value.startswith("<r>"):
        page.write_rich_string(row, column, value[0], value[1], value[2:])
    elif value:
        page.write_string(row, column, value, style)
