"""From the text of a formula to its tree."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple, NoReturn

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.hints import SIGN_HINTS
from leastwise.formula.syntax import (
    BINDING,
    COMPARISONS,
    NAME_PATTERN,
    NEGATION_BINDING,
    NOT_BINDING,
    RELATED,
    UNRELATED,
    Call,
    Chain,
    Dot,
    Items,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Span,
    Text,
    chained,
    column_names,
    crossed,
    is_condition,
)

_TOKEN = re.compile(
    rf"""(?P<span>[0-9]{{1,15}}\s*\.\.\s*[0-9]{{1,15}})
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>{NAME_PATTERN})
    |(?P<quoted>`(?:[^`]|``)*+`)
    |(?P<text>"(?:[^"\\]|\\.)*+"|'[^']*')
    |(?P<sign>\*\*|&&|\|\||%in%|<>|[<>=!]=|[-~+*/:^()\[\],=.<>&|!])
    |(?P<stray>\S)""",
    re.VERBOSE,
)
# Operators recurse too, as in a + b * (...) and 2^2^2. This many for each level spare the stack.
_STEPS_PER_LEVEL = 3
_SYNONYMS = {"**": "^", "&&": "&", "||": "|"}
_BACKTICKS = "Put back-ticks around a name that holds spaces or signs: `load (kg)`."


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_formula(text: str) -> tuple[Node, ...]:
    """The left and the right side, and any instruments after a second "~"."""
    limits.FORMULA_LENGTH.check(len(text), "The formula")
    parser = _Parser(text)
    if parser.peek().text == "~":
        parser.fail("the formula has no response", 'Name it before the "~": y ~ x.')
    left = parser.expression()
    parser.expect("~", f"A formula looks like y ~ x + z. {_BACKTICKS}")
    parser.among_terms = True
    sides = [left, parser.expression()]
    if parser.peek().text == "~" and isinstance(sides[1], Chain) and "|" in sides[1].operators:
        parser.expect("~", "")
        sides.append(parser.expression())
    parser.finish()
    return tuple(sides)


def parse_condition(text: str) -> Node:
    """A condition that stands by itself, as --where takes it."""
    limits.FORMULA_LENGTH.check(len(text), "The condition")
    return _Parser(text, "condition").whole()


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Node:
    """One expression, as `unparse` wrote it."""
    return _Parser(text).whole()


@lru_cache(maxsize=4096)
def names_in(expression: str) -> frozenset[str]:
    """The columns that an expression reads."""
    return frozenset(column_names(parse_expression(expression)))


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        yield _Token(str(found.lastgroup), _SYNONYMS.get(found[0], found[0]), found.start())
    yield _Token("end", "", len(text.rstrip()))


def _nested_groups(group: Node) -> list[Node]:
    """Those that a/b/c stands for: a, a:b and a:b:c."""
    if not (isinstance(group, Chain) and set(group.operators) == {"/"}):
        return [group]
    return [chained(":", margins) for margins in accumulate(map(crossed, group.operands))]


class _Parser:
    def __init__(self, text: str, noun: str = "formula") -> None:
        self._text, self._noun = text, noun
        # Among terms, as opposed to within a call, (1 | g) is a term and no condition.
        self.among_terms = False
        self._pending = list(_tokens(text))[::-1]
        self._depth = self._recursion = 0
        self._bars: dict[int, str] = {}  # by depth: the latest, as it was typed

    def peek(self) -> _Token:
        return self._pending[-1]

    def fail(self, what: str, remedy: str, token: _Token | None = None) -> NoReturn:
        token = token or self.peek()
        position, remedy = token.position, SIGN_HINTS.get(token.text, remedy)
        what = what.replace("the formula", f"the {self._noun}", 1)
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

    def whole(self) -> Node:
        """All the text, as one expression."""
        node = self.expression()
        self.finish()
        return node

    def expression(self, binding: int = 0) -> Node:
        """Everything up to the next operator that binds no tighter than `binding`."""
        self._recursion += 1
        limits.FORMULA_NESTING.check((self._recursion - 2) / _STEPS_PER_LEVEL, "The formula")
        if self._accept("-"):
            node: Node = Negative(self.expression(NEGATION_BINDING))
        elif self._accept("!"):
            node = Not(self.expression(NOT_BINDING))
        else:
            self._accept("+")
            node = self._operand()
        while (found := BINDING.get(self.peek().text, 0)) > binding:
            operators: list[str] = []
            operands = [node]
            while BINDING.get(self.peek().text) == found:
                if operators and operators[0] in COMPARISONS:
                    self.fail("comparisons cannot be chained", "Write a < x & x < b.")
                if self.peek().text == "|":
                    is_double = self._text.startswith(UNRELATED, self.peek().position)
                    self._bars[self._depth] = UNRELATED if is_double else RELATED
                operators.append(self._pending.pop().text)
                # Powers group to the right: 2^3^2 is 2^(3^2).
                operands.append(self.expression(found - (operators[-1] == "^")))
            node = Chain(tuple(operators), tuple(operands))
        self._recursion -= 1
        return node

    @contextmanager
    def _nested(self, *, among_terms: bool = False) -> Iterator[None]:
        outer, self.among_terms = self.among_terms, among_terms
        self._depth += 1
        limits.FORMULA_NESTING.check(self._depth, "The formula")
        yield
        self._depth -= 1
        self.among_terms = outer

    def _bracketed(self) -> Node:
        with self._nested(among_terms=self.among_terms):
            inner = self.expression()
        self.expect(")", f"Close the bracket. {_BACKTICKS}")
        if not (self.among_terms and isinstance(inner, Chain) and inner.operators == ("|",)):
            return inner
        effects, group = inner.operands
        if is_condition(effects):
            return inner
        bar = self._bars[self._depth + 1]
        terms = [
            Call("shrunk", (each,)) if effects == Number(1) else Call(bar, (effects, each))
            for each in _nested_groups(group)
        ]
        return chained("+", terms)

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
                if not self._accept("("):
                    return Name(text)
                with self._nested():
                    return self._call(text)
            case "quoted", text:
                return Name(text[1:-1].replace("``", "`").strip())
            case "text", text:
                with suppress(ValueError):
                    return Text(json.loads(text, strict=False))
                return Text(text[1:-1])
            case "sign", ".":
                return Dot()
            case "sign", "(":
                return self._bracketed()
            case "sign", "[":
                with self._nested():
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
        if function == "s":  # mgcv's name for it
            function = "smooth"
        return Call(function, tuple(args), tuple(keywords.items()))
