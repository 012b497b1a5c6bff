"""What all formats share: brackets, long sums, and the words that say where a model is valid."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import ClassVar

from leastwise.data.spellings import spelling_key
from leastwise.design.categorical import spell
from leastwise.equation.build import Equation
from leastwise.errors import FormulaError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    BINDING,
    Call,
    Chain,
    Name,
    Negative,
    Node,
    Number,
    Text,
    label,
    number_text,
)
from leastwise.inference.data_notes import UNITS
from leastwise.render.text import harmless

# Python and SQL engines recurse once for each term of a sum, and give up at about a thousand.
_RUN = 100


class Writer:
    format: ClassVar[str]
    # Each needs no brackets around it. One that is not listed is spelled as in a formula.
    functions: ClassVar[Mapping[str, str]]
    operators: ClassVar[Mapping[str, str]] = {}
    brackets: ClassVar[str] = "({})"
    longest_run: ClassVar[int | None] = _RUN

    def __init__(self, equation: Equation) -> None:
        self.equation = equation
        for basis in () if "daubechies" in self.functions else equation.daubechies:
            raise FormulaError(
                f'wavelet({label(parse_expression(basis.inputs[0]))}, kind="{basis.mother}") has '
                f"no closed form, so it cannot be written in {self.format}.\n"
                'Use --equation python, or refit with kind="haar" or "ricker".'
            )

    def document(self) -> str:
        raise NotImplementedError

    def column(self, name: str) -> str:
        """An input's value: a number, unless the column holds text."""
        raise NotImplementedError

    def text(self, value: str) -> str:
        raise NotImplementedError

    def gap(self, name: str) -> str:
        """The condition that an input is missing, for the templates "missing" and "filled"."""
        return self.column(name)

    def utc_offset(self, name: str) -> str:
        """The seconds by which an input's clock leads UTC; 0 where a format has no time zones."""
        return self.number(0.0)

    def step(self, index: int) -> str:
        return self.brackets.format(self.write(self.equation.steps[index].value))

    def detail(self, index: int) -> str:
        """What the detail adds to a linear predictor."""
        raise FormulaError(
            f"the detail of this model is too large to be written in {self.format}.\n"
            "Write a workbook, Python or SQL, or select it again with --no-detail."
        )

    def number(self, value: float) -> str:
        return number_text(value)

    def power(self, base: Node, exponent: Node) -> str:
        return f"{self.within(base, '^')}^{self.within(exponent, '^')}"

    def write(self, node: Node, newline: str = " ") -> str:
        """`newline` goes between the terms, if the node is a sum."""
        match node:
            case Name(name):
                return self.column(name)
            case Number(value):
                return self.number(value)
            case Text(value):
                return self.text(value)
            case Negative(operand):
                # Always in brackets: Excel reads -x^2 as (-x)^2, and SQL reads -- as a comment.
                return "-" + self.within(operand, "^")
            case Call("step", (Number(index),)):
                return self.step(int(index))
            case Call("detail", (Number(index),)):
                return self.detail(int(index))
            case Call("utc_offset", (Name(name),)):
                return self.utc_offset(name)
            case Call("I", (inner,)):
                return self.within(inner, "^")
            case Call("missing" | "filled" as function, (Name(name), *_) as args):
                return self.functions[function].format(self.gap(name), *map(self.write, args))
            case Call(function, args):
                template = self.functions.get(function, function + self.brackets)
                return template.format(*map(self.write, args))
            case Chain(("^",), (base, exponent)):
                return self.power(base, exponent)
        assert isinstance(node, Chain)
        return self._chain(node, newline if node.operators[0] in "+-" else " ")

    def within(self, node: Node, operator: str) -> str:
        """As an operand, in brackets if it needs them."""
        loose = isinstance(node, Chain) and BINDING[node.operators[0]] <= BINDING[operator]
        loose |= isinstance(node, Negative) and operator == "^"
        return self.brackets.format(self.write(node)) if loose else self.write(node)

    def is_loose(self, x: Node, level: Node) -> bool:
        """Whether a column has this level also where it spells it another way."""
        known = self.equation.spellings.get(x.name) if isinstance(x, Name) else None
        if known is None or not isinstance(level, Text):
            return False
        return known.by_key.get(spelling_key(level.value)) == level.value

    def listed(self, nodes: list[Node]) -> str:
        return ", ".join(map(self.write, nodes))

    def gap_codes(self, name: str) -> str:
        """The numbers that count as a gap in an input that is filled, as a list."""
        return self.listed(
            [v for v in self.equation.fills.get(name, []) if not isinstance(v, Text)]
        )

    def _chain(self, node: Chain, gap: str) -> str:
        first, *rest = (self.within(operand, node.operators[0]) for operand in node.operands)
        signs = (self.operators.get(sign, sign) for sign in node.operators)
        parts = [first, *(f"{sign} {text}" for sign, text in zip(signs, rest, strict=True))]
        while (size := self.longest_run) and len(parts) > size and node.operators[0] in "+-":
            runs = (gap.join(parts[j : j + size]) for j in range(0, len(parts), size))
            parts = [f"+ ({run})" for run in runs]
        return gap.join(parts)

    def validity(self, units: bool = False) -> dict[str, str]:
        """What each input, and each computed category, was in training. Not escaped."""
        said = {}
        for name, column in self.equation.inputs.items():
            kind, low, high = column.type.kind, column.low, column.high
            said[name] = f"from {spell(low or 0, kind)} to {spell(high or 0, kind)}"
            if kind == "text":
                said[name] = "any text"
        for category in self.equation.categories:
            form = '"{}"' if category.values is None else "{}"
            said[category.name] = "one of " + ", ".join(map(form.format, category.levels))
        for name, column in self.equation.inputs.items():
            if column.type.kind == "boolean":
                said[name] = "1 if true and 0 if false" if units else "true or false"
            elif units and column.type.kind in UNITS:
                said[name] += f", counted in {UNITS[column.type.kind]}"
        for name in self.equation.fills:
            said[name] += "; it may be missing"
        return said

    def remarks(self, units: bool = False) -> Iterator[str]:
        yield harmless(f"Fitted as {self.equation.formula}")
        for name, words in self.validity(units).items():
            yield harmless(f"{name}: {words}")


def literal_parts(
    value: str, quoted: Callable[[str], str], coded: Callable[[int], str]
) -> list[str]:
    """Runs of printable text, and other characters by their codes, so that a line stays a line."""
    parts = []
    for printable, group in groupby(value, str.isprintable):
        run = "".join(group)
        parts += [quoted(run)] if printable else [coded(ord(c)) for c in run]
    return parts or [quoted("")]
