"""The equation for people, in plain text."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from leastwise.design.conditions import CALENDAR
from leastwise.equation.build import Equation
from leastwise.equation.writer import Writer
from leastwise.formula.syntax import Call, Node, Text, quote, unparse
from leastwise.render.text import harmless

_LEGENDS = {
    "detail": "detail is a sum of lookup tables and radial bases; the python format computes it.",
    "filled": "filled(x, m) is x, or m where x is missing.",
    "clamp": "clamp(x, a, b) is x, but a where it is below a and b where it is above b.",
    "weekday": "weekday is 1 on a Monday, and 7 on a Sunday.",
}


class Plain(Writer):
    format = "text"
    functions: ClassVar[Mapping[str, str]] = {
        "equals": "[{} = {}]",
        "matches": "[{} = {}]",
        "at_least": "[{} >= {}]",
        "below": "[{} < {}]",
        "between": "[{1} <= {0} < {2}]",
        "missing": "[{} is missing]",
        "filled": "filled({1}, {2})",
        "max": "max({}, {})",
        "min": "min({}, {})",
        "clamp": "clamp({}, {}, {})",
        **{part: part + "({})" for part in CALENDAR},
        "safe_exp": "exp({})",
        "daubechies": "db{}({}, {}, {})",
    }
    longest_run = None

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self._used: set[str] = set()

    def write(self, node: Node, newline: str = " ") -> str:
        if isinstance(node, Call):
            self._used.add(node.function)
        return super().write(node, newline)

    def document(self) -> str:
        lines = [
            f"{harmless(line.label)} = " + self.write(line.value, "\n    ")
            for line in (*self.equation.steps, *self.equation.results)
        ]
        return "\n".join([*lines, "", *self.remarks(units=True), *self.legend("".join(lines))])

    def legend(self, written: str) -> Iterator[str]:
        if "[" in written:
            yield "[...] is 1 where it holds, and 0 elsewhere."
        yield from (words for function, words in _LEGENDS.items() if function in self._used)
        for mother in dict.fromkeys(basis.mother for basis in self.equation.daubechies):
            yield (
                f"{mother}(t, j, k) is copy k of the 2^j periodic Daubechies wavelets on t from "
                "0 to 1; the python format computes it."
            )

    def column(self, name: str) -> str:
        return harmless(quote(name))

    def text(self, value: str) -> str:
        return harmless(unparse(Text(value)))

    def step(self, index: int) -> str:
        return harmless(self.equation.steps[index].label)

    def detail(self, index: int) -> str:
        return self.column("detail") + self.brackets.format(index + 1) * bool(
            self.equation.steps[1:]
        )

    def number(self, value: float) -> str:
        # The last two of a float's digits are rounding, and would print 2.5 as 2.4999999999999996.
        return f"{value:.15g}"
