"""Reads linear hypotheses such as "a - 5 * b = 0", in the names that the table prints."""

import difflib
import re
from collections.abc import Mapping
from fractions import Fraction
from itertools import pairwise
from typing import NoReturn

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.inference.wald import Equation
from leastwise.notes import listing

# Three digits of exponent are all that a float has.
_NUMBER = re.compile(r"(?:\d{1,300}\.?\d{0,300}|\.\d{1,300})(?:[eE][-+]?\d{1,3})?(?![\w.])")
_WORD = re.compile(r"[^\s+\-*/=,]+")
_EXAMPLE = 'Add up multiples of coefficients, as in "a - 5 * b = 0".'
_ONE = Fraction(1)


def read_equations(text: str, positions: Mapping[str, int]) -> list[Equation]:
    """What the text claims of the coefficients, which `positions` gives by name.

    Equations are joined by commas or chained, as in a = b = 0. One without "=" is taken to be 0.
    """
    limits.FORMULA_LENGTH.check(len(text), "The hypothesis")
    return _Reader(text, positions).equations()


def squeezed(text: str) -> str:
    """Without the spaces and back-ticks that people may or may not type."""
    return re.sub(r"[\s`]", "", text)


class _Reader:
    """A sum is held as an Equation whose value is minus its constant."""

    def __init__(self, text: str, positions: Mapping[str, int]) -> None:
        self._text, self._positions = text, positions
        self._loose = {squeezed(name): position for name, position in positions.items()}
        self._longest = max(map(len, positions), default=0)
        self._rest, self._depth = text.strip(), 0

    def equations(self) -> list[Equation]:
        found: list[Equation] = []
        while not found or self._accept(",") or self._accept(";"):
            sides = [self._sum()]
            while self._accept("==") or self._accept("="):
                sides.append(self._sum())
            found += [a.plus(b, -_ONE) for a, b in pairwise(sides)] or sides
        if self._rest.startswith("^"):
            self._fail("is not linear: it has a power")
        if self._rest.startswith(("<", ">", "!")):
            self._fail("is not an equation", 'Write "=". For one side, halve the p-value.')
        if self._rest:
            self._fail(f'cannot go on with "{self._rest[:20]}"')
        return found

    def _sum(self) -> Equation:
        total = self._product()
        while self._rest.startswith(("+", "-", "−")):
            total = total.plus(self._product(), _ONE)
        return total

    def _product(self) -> Equation:
        result = self._operand()
        while (divides := self._accept("/")) or self._accept("*"):
            other = self._operand()
            if other.multiples and (divides or result.multiples):
                self._fail("is not linear: it multiplies or divides by a coefficient")
            if other.multiples:
                result, other = other, result
            if divides and not other.value:
                self._fail("divides by 0")
            result = Equation({}).plus(result, -1 / other.value if divides else -other.value)
        return result

    def _operand(self) -> Equation:
        self._depth += 1
        limits.FORMULA_NESTING.check(self._depth, "The hypothesis")
        if (position := self._coefficient()) is not None:
            result = Equation({position: _ONE})
        elif number := _NUMBER.match(self._rest):
            self._accept(number[0])
            result = Equation({}, -Fraction(number[0]))
        elif self._accept("-") or self._accept("−"):
            result = Equation({}).plus(self._operand(), -_ONE)
        elif self._accept("+"):
            result = self._operand()
        elif self._accept("("):
            result = self._sum()
            if not self._accept(")"):
                self._fail("lacks a closing bracket")
        else:
            self._unknown()
        self._depth -= 1
        return result

    def _coefficient(self) -> int | None:
        """Takes the longest name that the rest starts with: names hold signs, as in g[a-b]."""
        rest = self._rest
        for stop in range(min(len(rest), 2 * self._longest + 8), 0, -1):
            if re.match(r"[\w.\[(:`]", rest[stop : stop + 1]) or _NUMBER.fullmatch(
                rest[:stop].strip()
            ):
                continue
            position = self._positions.get(rest[:stop].strip())
            if position is None:
                position = self._loose.get(squeezed(rest[:stop]))
            if position is not None:
                self._rest = rest[stop:].lstrip()
                return position
        return None

    def _accept(self, sign: str) -> bool:
        if not self._rest.startswith(sign):
            return False
        self._rest = self._rest.removeprefix(sign).lstrip()
        return True

    def _unknown(self) -> NoReturn:
        word, names = _WORD.match(self._rest), list(self._positions)
        if word is None:
            self._fail("lacks a coefficient or a number")
        if re.match(r"(exp|log\w*|sqrt|abs)\(", word[0]) and word[0].count("(") == 1:
            inner = squeezed(word[0].partition("(")[2].removesuffix(")"))
            if inner in self._loose:
                self._fail(f"is not linear: {word[0]} is a function of a coefficient")
        near = [name for name in names if name.startswith(f"{word[0]}[")]
        near = near or difflib.get_close_matches(word[0], names, n=1)
        remedy = f"Did you mean {listing(near)}?" if near else f"It has {listing(names, 12)}."
        self._fail(f'names "{word[0]}", which is no term or coefficient of the model', remedy)

    def _fail(self, what: str, remedy: str = _EXAMPLE) -> NoReturn:
        raise FormulaError(f'the hypothesis "{self._text[:200]}" {what}.\n{remedy}')
