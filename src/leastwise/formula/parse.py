"""From the text of a formula to its tree."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, NoReturn

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.syntax import (
    BINDING,
    NAME_PATTERN,
    NEGATION_BINDING,
    Call,
    Chain,
    Dot,
    Items,
    Name,
    Negative,
    Node,
    Number,
    Span,
    Text,
)

_TOKEN = re.compile(
    rf"""(?P<span>[0-9]{{1,15}}\s*\.\.\s*[0-9]{{1,15}})
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>{NAME_PATTERN})
    |(?P<quoted>`(?:[^`]|``)*+`)
    |(?P<text>"(?:[^"\\]|\\.)*+"|'[^']*')
    |(?P<sign>\*\*|[-~+*/:^()\[\],=.])
    |(?P<stray>\S)""",
    re.VERBOSE,
)
_BACKTICKS = "Put back-ticks around a name that holds spaces or signs: `load (kg)`."


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_formula(text: str) -> tuple[Node, Node]:
    """The left and the right side."""
    limits.FORMULA_LENGTH.check(len(text), "The formula")
    parser = _Parser(text)
    if parser.peek().text == "~":
        parser.fail("the formula has no response", 'Name it before the "~": y ~ x.')
    left = parser.expression()
    parser.expect("~", f"A formula looks like y ~ x + z. {_BACKTICKS}")
    right = parser.expression()
    parser.finish()
    return left, right


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Node:
    """One expression, as `unparse` wrote it."""
    parser = _Parser(text)
    node = parser.expression()
    parser.finish()
    return node


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        yield _Token(str(found.lastgroup), "^" if found[0] == "**" else found[0], found.start())
    yield _Token("end", "", len(text.rstrip()))


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._pending = list(_tokens(text))[::-1]
        self._depth = 0

    def peek(self) -> _Token:
        return self._pending[-1]

    def fail(self, what: str, remedy: str, token: _Token | None = None) -> NoReturn:
        position = (token or self.peek()).position
        start = max(0, position - 50)
        shown = re.sub(r"\s", " ", self._text[start : position + 25])
        raise FormulaError(f"{what}:\n  {shown}\n  {' ' * (position - start)}^\n{remedy}")

    def expect(self, sign: str, remedy: str) -> None:
        if not self._accept(sign):
            self.fail(f'the formula needs "{sign}" here', remedy)

    def finish(self) -> None:
        if self.peek().kind != "end":
            self.fail(
                f'the formula cannot go on with "{self.peek().text}"',
                f'Join terms with "+". {_BACKTICKS}',
            )

    def expression(self, binding: int = 0) -> Node:
        """Everything up to the next operator that binds no tighter than `binding`."""
        self._depth += 1
        limits.FORMULA_NESTING.check(self._depth, "The formula")
        if self._accept("-"):
            operand = self.expression(NEGATION_BINDING)
            node: Node = Negative(operand)
        else:
            self._accept("+")
            node = self._operand()
        while (found := BINDING.get(self.peek().text, 0)) > binding:
            operators, operands = [], [node]
            while BINDING.get(self.peek().text) == found:
                operators.append(self._pending.pop().text)
                # Powers group to the right: 2^3^2 is 2^(3^2).
                operands.append(self.expression(found - (operators[-1] == "^")))
            node = Chain(tuple(operators), tuple(operands))
        self._depth -= 1
        return node

    def _accept(self, sign: str) -> bool:
        if self.peek().text != sign:
            return False
        self._pending.pop()
        return True

    def _operand(self) -> Node:
        if self.peek().kind == "end":
            self.fail("the formula ends too early", "Add a column's name, as in y ~ x.")
        token = self._pending.pop()
        match token.kind, token.text:
            case "span", text:
                first, last = map(int, text.split(".."))
                if first > last:
                    self.fail("this range is empty", f"Write {last}..{first}.", token)
                return Span(first, last)
            case "number", text:
                if not math.isfinite(float(text)):
                    self.fail("this number is too large", "Stay below 1e308.", token)
                return Number(float(text))
            case "name", text:
                return self._call(text) if self._accept("(") else Name(text)
            case "quoted", text:
                return Name(text[1:-1].replace("``", "`").strip())
            case "text", text:
                with suppress(ValueError):
                    return Text(json.loads(text, strict=False))
                return Text(text[1:-1])
            case "sign", ".":
                return Dot()
            case "sign", "(":
                inner = self.expression()
                self.expect(")", f"Close the bracket. {_BACKTICKS}")
                return inner
            case "sign", "[":
                return Items(tuple(self.expression() for _ in self._until("]")))
            case "stray", "`" | '"' | "'":
                self.fail("this quote is never closed", f"Add the closing {token.text}.", token)
        self.fail(
            f'the formula needs a column or a term here, not "{token.text}"', _BACKTICKS, token
        )

    def _until(self, closing: str) -> Iterator[None]:
        """Yields where each item of a list with commas begins."""
        if self._accept(closing):
            return
        yield
        while self._accept(","):
            yield
        self.expect(closing, f'Close the bracket, or add a ",". {_BACKTICKS}')

    def _call(self, function: str) -> Call:
        args: list[Node] = []
        keywords: dict[str, Node] = {}
        for _ in self._until(")"):
            key = self.peek()
            if key.kind == "name" and self._pending[-2].text == "=":
                if key.text in keywords:
                    self.fail(f'"{key.text}" is given twice', "Keep one.")
                del self._pending[-2:]
                keywords[key.text] = self.expression()
            else:
                args.append(self.expression())
        return Call(function, tuple(args), tuple(keywords.items()))
