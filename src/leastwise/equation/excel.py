"""The equation as spreadsheet formulas over row 2, ready to fill down."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

from leastwise import limits
from leastwise.equation.writer import Writer, literal_parts
from leastwise.formula.syntax import Call, Name, Node, Text
from leastwise.render.text import harmless

# A text in a formula holds 255 units of UTF-16, and a character can take two.
_LONGEST_TEXT = 127
_MOST_ARGUMENTS = 255
_TESTS = {
    "at_least": "{0} >= {1}",
    "below": "{0} < {1}",
    "between": "AND({0} >= {1}, {0} < {2})",
}
_DAY = "INT({} / {}) + DATE(1970, 1, 1)"
# A cell counts days, from 1900 or 1904 as its workbook does. Rounding gives whole seconds back.
_READINGS = {
    "boolean": "IF({}, 1, 0)",
    "date": "({} - DATE(1970, 1, 1))",
    "datetime": "ROUND(({} - DATE(1970, 1, 1)) * 86400, 5)",
    "time": "ROUND({} * 86400, 6)",
}


class Excel(Writer):
    format = "excel"
    functions: ClassVar[Mapping[str, str]] = {
        **{name: f"IF({test}, 1, 0)" for name, test in _TESTS.items()},
        **{name: name.upper() + "({})" for name in ("log10", "exp", "sqrt", "abs", "sin", "cos")},
        "atan": "ATAN({})",
        "missing": "IF({}, 1, 0)",
        "filled": "IF({0}, {2}, {1})",
        "max": "MAX({}, {})",
        "min": "MIN({}, {})",
        "clamp": "MIN(MAX({}, {}), {})",
        "month": f"MONTH({_DAY})",
        "weekday": f"WEEKDAY({_DAY}, 2)",
        "year": f"YEAR({_DAY})",
        "hour": "MOD(INT({} / 3600), 24)",
        "log": "LN({})",
        "log2": "LOG({}, 2)",
        "log1p": "LN(1 + {})",
        "safe_exp": "EXP(MIN({}, 600))",
        "normal_cdf": "NORMSDIST({})",
    }
    longest_run = None

    def document(self) -> str:
        equation, validity = self.equation, self.validity()
        lines = [f"Fitted as {equation.formula}"]
        lines += [f"{cell} holds {name}: {validity[name]}" for name, cell in self._cells.items()]
        lines += [f"{name}: {words}" for name, words in validity.items() if name not in self._cells]
        # Several log-odds get cells of their own, for every probability needs them all.
        steps = equation.steps if len(equation.steps) > 1 else []
        tests = self.tests()
        guard = joined("AND", tests) if tests[1:] else "".join(tests) or "TRUE"
        for index, line in enumerate([*steps, *equation.results]):
            formula = f"=IF({guard}, {self.write(line.value)}, NA())"
            limits.EXCEL_FORMULA.check(len(formula), f"The formula for {line.label}")
            lines += ["", f"{_cell(len(self._cells) + index)} gives {line.label}:", formula]
        return "\n".join(map(harmless, lines))

    def write(self, node: Node, newline: str = " ") -> str:
        match node:
            case Call("matches", (x, Name() as other)):
                return f"IF(EXACT(TRIM({self.write(x)}), TRIM({self.write(other)})), 1, 0)"
            case Call("equals" | "matches", (x, level)):
                return f"IF({self._is(x, level)}, 1, 0)"
        return super().write(node, newline)

    def column(self, name: str) -> str:
        return _READINGS.get(self.equation.inputs[name].type.kind, "{}").format(self._cells[name])

    def gap(self, name: str) -> str:
        tests = [f"NOT({test})" for test in self._has_value(name)]
        tests += [self._is(Name(name), gap) for gap in self.equation.fills.get(name, [])]
        return joined("OR", tests) if tests else "FALSE"

    def text(self, value: str) -> str:
        starts = range(0, len(value) or 1, _LONGEST_TEXT)
        runs = (value[start : start + _LONGEST_TEXT] for start in starts)
        return " & ".join(part for run in runs for part in literal_parts(run, _quoted, _coded))

    def number(self, value: float) -> str:
        return super().number(value).upper()

    def step(self, index: int) -> str:
        return _cell(len(self._cells) + index) if self.equation.steps[1:] else super().step(index)

    @cached_property
    def _cells(self) -> dict[str, str]:
        return {name: _cell(index) for index, name in enumerate(self.equation.inputs)}

    def tests(self) -> list[str]:
        """For a row to have a result. An empty cell would count as 0, and a new level as none."""
        needed = [name for name in self.equation.inputs if name not in self.equation.fills]
        tests = [test for name in needed for test in self._has_value(name)]
        tests += [self.among_levels(x, known) for x, known in self.equation.levels]
        return tests + [f"NOT({self._among(x, gaps)})" for x, gaps in self.equation.markers]

    def among_levels(self, x: Node, levels: list[Node]) -> str:
        return self._among(x, levels)

    def _has_value(self, name: str) -> list[str]:
        """No test for text, whose gaps are among the markers."""
        kind = self.equation.inputs[name].type.kind
        if kind == "text":
            return []
        return [f"{'ISLOGICAL' if kind == 'boolean' else 'ISNUMBER'}({self._cells[name]})"]

    def _among(self, x: Node, values: list[Node]) -> str:
        return joined("OR", [self._is(x, value) for value in values])

    def _is(self, x: Node, value: Node) -> str:
        cell, level = self.write(x), self.write(value)
        if not isinstance(value, Text):
            return f"{cell} = {level}"
        if self.is_loose(x, value):
            word = value.value.lower()
            if "  " in word or not re.fullmatch(f"[ -~]{{1,{_LONGEST_TEXT}}}", word):
                return f"EXACT(LOWER(TRIM({cell})), LOWER(TRIM({level})))"
            spellings = dict.fromkeys([word, word.rstrip("."), word.rstrip(".") + "."])
            return f"OR(LOWER(TRIM({cell}))={{{','.join(map(_quoted, spellings))}}})"
        if " " not in value.value:
            return f"EXACT(TRIM({cell}), {level})"  # "=" would ignore case
        # TRIM also shortens runs of spaces between words, where they tell levels apart.
        return f"AND(EXACT(TRIM({cell}), TRIM({level})), ISNUMBER(FIND({level}, {cell})))"


def joined(function: str, tests: list[str]) -> str:
    """AND or OR, nested where one call would have too many arguments."""
    if len(tests) > _MOST_ARGUMENTS:
        starts = range(0, len(tests), _MOST_ARGUMENTS)
        return joined(function, [joined(function, tests[j:][:_MOST_ARGUMENTS]) for j in starts])
    return f"{function}({', '.join(tests)})"


def _cell(index: int) -> str:
    return column_letters(index) + "2"


def column_letters(index: int) -> str:
    """A, ..., Z, AA, ..."""
    letters = ""
    while index >= 0:
        index, letters = index // 26 - 1, chr(ord("A") + index % 26) + letters
    return letters


def _quoted(run: str) -> str:
    return '"' + run.replace('"', '""') + '"'


def _coded(code: int) -> str:
    return f"CHAR({code})" if code < 128 else f"UNICHAR({code})"
