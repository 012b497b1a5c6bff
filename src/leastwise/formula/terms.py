"""From a formula's text to its outputs and its terms, in order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from leastwise.errors import DataError, FormulaError
from leastwise.formula.algebra import Algebra, Term, by_columns, not_a_term
from leastwise.formula.curves import Curve, parameters_hint, read_curve
from leastwise.formula.hints import BAR_NOTATIONS, refuse_foreign
from leastwise.formula.lags import as_columns
from leastwise.formula.parse import parse_formula
from leastwise.formula.syntax import (
    BY,
    PI,
    RANDOM,
    RELATED,
    UNRELATED,
    Call,
    Chain,
    Dot,
    Name,
    Node,
    Number,
    Text,
    chained,
    children,
    column_names,
    crossed,
    is_call,
    is_condition,
    label,
    unparse,
    walk,
    with_children,
)

# What follows the bar in y ~ x | firm + year is held as the terms absorbed(firm), absorbed(year).
ABSORBED = "absorbed"
_CONSTANTS: dict[str, Node] = {
    "pi": PI,
    **dict.fromkeys(("TRUE", "True", "true"), Number(1.0)),
    **dict.fromkeys(("FALSE", "False", "false"), Number(0.0)),
}


@dataclass(frozen=True, slots=True)
class Formula:
    outputs: tuple[Node, ...]
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Node, ...] = ()  # what stands within each offset()
    # The two sides of d ~ z. Neither is among `terms`.
    instrumented: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    curve: Curve | None = None  # with one, `terms` only hold its inputs

    def __hash__(self) -> int:
        # A search looks formulas up again and again, and one may have thousands of terms.
        return hash((self.outputs, len(self.terms), self.terms[:12], self.terms[-12:]))

    def __str__(self) -> str:
        if self.curve is not None:
            return f"{' + '.join(map(unparse, self.outputs))} ~ {unparse(self.curve.written)}"
        terms = [_term_text(term) for term in self.terms if not is_absorbed(term)]
        terms += [f"offset({unparse(offset)})" for offset in self.offsets]
        right = (terms or ["1"]) if self.intercept else ["0", *terms]
        text = f"{' + '.join(map(unparse, self.outputs))} ~ {' + '.join(right)}"
        if absorbed := self.absorbed:
            text += f" | {' + '.join(map(unparse, absorbed))}"
        if self.instruments:
            text += f" | {_sum_text(self.instrumented)} ~ {_sum_text(self.instruments)}"
        return text

    @property
    def factors(self) -> tuple[Node, ...]:
        terms = (*self.terms, *self.instrumented, *self.instruments)
        return tuple(dict.fromkeys(factor for term in terms for factor in term))

    def stages(self) -> tuple["Formula", "Formula"]:
        """Without the d ~ z: with d after the other terms, and with z there instead."""
        plain = replace(self, instrumented=(), instruments=())
        return (
            replace(plain, terms=(*self.terms, *self.instrumented)),
            replace(plain, terms=(*self.terms, *self.instruments)),
        )

    @property
    def absorbed(self) -> tuple[Node, ...]:
        """The terms after the bar, as they are written there."""
        return tuple(children(term[0])[0] for term in self.terms if is_absorbed(term))

    def inputs(self) -> dict[str, bool]:
        """The columns that the right side reads, and whether each is read only for its levels."""
        found: dict[str, bool] = {}
        for node in (*self.factors, *self.offsets):
            for name, as_levels in column_uses(node):
                found[name] = found.get(name, True) and as_levels
        return found

    def with_terms(self, terms: Iterable[Term]) -> "Formula":
        """With other terms and an intercept. Its offsets and absorbed effects stay."""
        kept = dict.fromkeys([*terms, *filter(is_absorbed, self.terms)])
        return replace(self, terms=tuple(sorted(kept, key=is_absorbed)), intercept=True)

    def substitute(self, changes: Mapping[Node, Node | None]) -> "Formula":
        """With some factors replaced. None leaves out the terms that hold the factor."""
        terms = ([changes.get(factor, factor) for factor in term] for term in self.terms)
        kept = (tuple(f for f in term if f is not None) for term in terms if None not in term)
        return replace(self, terms=tuple(dict.fromkeys(kept)))


def _term_text(term: Term) -> str:
    return ":".join(map(unparse, term))


def _sum_text(terms: Iterable[Term]) -> str:
    return " + ".join(map(_term_text, terms))


def is_absorbed(term: Term) -> bool:
    """Whether it stands after the bar."""
    return is_call(term[0], ABSORBED)


def random_effects(node: Node) -> list[Formula]:
    """What each level of a random term has: a right side for each set of related effects.

    As in lme4, (x + z || g) stands for (1 | g) + (0 + x | g) + (0 + z | g).
    """
    if is_call(node, "shrunk"):
        return [Formula((), (), True)]
    algebra = Algebra(())
    terms = algebra.terms(children(node)[0])
    factors = [factor for term in terms for factor in term]
    if any(is_call(f, "smooth", "auto", "offset", *RANDOM) for f in factors) or not (
        terms or algebra.intercept
    ):
        raise FormulaError(
            f"{unparse(node)} needs plain terms before its bar.\nWrite (1 | g) for an intercept "
            "by level, (x | g) for a slope too, or smooth(x, by=g) for a curve."
        )
    if is_call(node, RELATED):
        return [Formula((), tuple(terms), algebra.intercept)]
    return [Formula((), (), True)] * algebra.intercept + [Formula((), (t,), False) for t in terms]


def column_uses(node: Node) -> Iterator[tuple[str, bool]]:
    """Each mention of a column, and whether it is only for its levels, as in factor(x)."""
    if isinstance(node, Name):
        yield node.name, False
        return
    inner = children(node)
    if is_call(node, RELATED, UNRELATED):
        yield from (*column_uses(inner[0]), *column_uses(Call("shrunk", inner[1:])))
        return
    as_levels = is_call(node, "factor", "shrunk", ABSORBED)
    as_levels |= isinstance(node, Chain) and any(isinstance(child, Text) for child in inner)
    for part in (part for child in inner for part in crossed(child)):
        if as_levels and isinstance(part, Name):
            yield part.name, True
        else:
            yield from column_uses(part)
    yield from ((name, True) for name in by_columns(node))


def bind_names(node: Node, resolve: Callable[[str], str]) -> Node:
    """With each name as the table spells it. pi and TRUE are constants, unless they are columns."""
    if isinstance(node, Name):
        try:
            return Name(resolve(node.name))
        except DataError:
            if node.name in _CONSTANTS:
                return _CONSTANTS[node.name]
            raise
    node = with_children(node, lambda child: bind_names(child, resolve))
    if isinstance(node, Call) and node.keywords:
        settings = ((k, bind_names(v, resolve) if k == BY else v) for k, v in node.keywords)
        return replace(node, keywords=tuple(settings))
    return node


def read_formula(
    text: str, resolve: Callable[[str], str], available: Sequence[str], parameters: object = None
) -> Formula:
    """Parse and expand. `resolve` gives a typed name's column; "." stands for `available`.

    With `parameters`, which maps names to starts, the right side is a curve.
    """
    if not isinstance(text, str):
        raise FormulaError(f'the formula must be text, such as "y ~ x", not {type(text).__name__}.')
    sides = parse_formula(text)
    for side in sides:
        refuse_foreign(side)
    bind = partial(bind_names, resolve=resolve)
    if (curve := read_curve(sides[1], parameters, lambda x: as_columns(bind(x)))) is not None:
        return _curve_formula(_outputs(bind(sides[0])), curve)
    try:
        left, right, *last = map(bind, sides)
    except DataError as error:
        raise DataError(f"{error.message}{parameters_hint(sides[1], bind)}") from None
    outputs = _outputs(left)
    if last and isinstance(right, Chain):
        *before, endogenous = right.operands
        right = chained("|", before)
        last.insert(0, endogenous)
    right, after_bar = _split_at_bar(right)
    absorbed = _absorbed(after_bar)
    apart = (left, after_bar, *_set_apart(right), *last)
    taken = {name for node in apart for name in column_names(node)}
    algebra = Algebra([name for name in available if name not in taken])
    terms = algebra.terms(right)
    _check_terms(terms, outputs)
    _check_absorbed(terms, absorbed)
    first_stage = _first_stage(last, terms, outputs)
    offsets = tuple(children(term[0])[0] for term in terms if is_call(term[0], "offset"))
    terms = [term for term in terms if not is_call(term[0], "offset")] + list(zip(absorbed))
    # Absorbed effects span the intercept, whether it is written or not.
    intercept = algebra.intercept or bool(absorbed)
    if not (terms or intercept or last):
        raise FormulaError("the formula has no terms.\nAdd a column, or write y ~ 1 for the mean.")
    instrumented, instruments = first_stage or [(), ()]
    return Formula(outputs, tuple(terms), intercept, offsets, instrumented, instruments)


def _curve_formula(outputs: tuple[Node, ...], curve: Curve) -> Formula:
    _check_terms(list(zip(curve.inputs)), outputs)
    return Formula(outputs, tuple((Call("I", (x,)),) for x in curve.inputs), False, curve=curve)


def _check_absorbed(terms: Sequence[Term], absorbed: Sequence[Node]) -> None:
    """ivreg's y ~ d + x | z + x must not pass for absorbed effects."""
    for (group,) in map(children, absorbed):
        if (group,) in terms or (Call("factor", (group,)),) in terms:
            raise FormulaError(
                f"{unparse(group)} stands on both sides of the bar, as instruments are written in "
                f"ivreg, but here it would be absorbed.\n{BAR_NOTATIONS} For a slope in each "
                f"absorbed level, write x:{unparse(group)}."
            )


def _first_stage(
    sides: Sequence[Node], others: Sequence[Term], outputs: Sequence[Node]
) -> list[tuple[Term, ...]]:
    """The terms on either side of d ~ z, if the formula has that."""
    found, before = [], [frozenset(term) for term in others]
    for side in sides:
        algebra = Algebra(())
        terms = algebra.terms(side)
        _check_terms(terms, outputs)
        is_plain = algebra.intercept and not any(is_call(t[0], "offset") for t in terms)
        if not (terms and is_plain) or _has_dot(side):
            raise FormulaError(
                f"{unparse(side)} cannot stand on a side of the instruments' ~.\nName columns, as "
                "in y ~ x | d ~ z1 + z2. The terms before the bar count in both stages."
            )
        if repeated := [term for term in terms if frozenset(term) in before]:
            raise FormulaError(
                f"{_term_text(repeated[0])} has two parts to play in the formula.\n"
                "In y ~ x | d ~ z, write each term once: x needs no instrument, d needs one, and z "
                "is one."
            )
        found.append(tuple(terms))
        before += map(frozenset, terms)
    return found


def _split_at_bar(right: Node) -> tuple[Node, ...]:
    """What stands before the bar, and what after it. As in fixest, 0 there is nothing."""
    if not (isinstance(right, Chain) and right.operators[0] == "|"):
        return right, Number(0)
    if any(map(is_condition, right.operands)):
        raise not_a_term(right)
    if len(right.operands) > 2:
        raise FormulaError(f'the formula has more than one "|".\n{BAR_NOTATIONS}')
    return right.operands


def _absorbed(after: Node) -> list[Node]:
    """A factor for each term after the bar."""
    if isinstance(after, Chain) and "^" in unparse(after, lambda _: "x"):
        raise FormulaError(f"{unparse(after)} cannot be absorbed.\nWrite firm:year for the pairs.")
    terms = Algebra(()).terms(after)
    if (not terms and after != Number(0)) or _has_dot(after):
        raise FormulaError(f"{unparse(after)} cannot be absorbed.\n{BAR_NOTATIONS}")
    return [Call(ABSORBED, (chained(":", term),)) for term in terms]


def _set_apart(node: Node) -> Iterator[Node]:
    """The calls whose columns play a part of their own, and so are not among "."."""
    if is_call(node, "offset", "shrunk"):
        yield node
    elif is_call(node, RELATED, UNRELATED):
        if _has_dot(node):
            raise FormulaError(f'{unparse(node)} cannot hold ".".\nName its columns.')
        yield children(node)[1]
    elif isinstance(node, Chain):
        for operand in node.operands:
            yield from _set_apart(operand)


def _has_dot(node: Node) -> bool:
    return Dot() in walk(node)


def _check_terms(terms: Sequence[Term], outputs: Sequence[Node]) -> None:
    for output in outputs:
        if (output,) in terms:
            raise FormulaError(
                f"{label(output)} is on both sides of the formula.\nTake it off the right side."
            )
    for term in terms:
        if term[1:] and any(is_call(factor, RELATED, UNRELATED) for factor in term):
            raise FormulaError(
                f"{_term_text(term)}: a random term cannot be crossed.\n"
                "Add it by itself, and cross within it: + (x * z | g)."
            )
        for call in (f for f in term if isinstance(f, Call) and is_call(f, "offset", "shrunk")):
            if len(term) > 1 or len(call.args) != 1 or call.keywords:
                raise FormulaError(
                    f"{_term_text(term)}: {call.function}() takes one value, and "
                    "cannot be crossed.\nAdd it by itself: + offset(log(t)), or + shrunk(g:h)."
                )


def _outputs(left: Node) -> tuple[Node, ...]:
    match left:
        case Chain(operators, parts) if set(operators) == {"+"}:
            return tuple(dict.fromkeys(output for part in parts for output in _outputs(part)))
        case Name() | Call() if any(column_names(left)):
            return (as_columns(left),)
    raise FormulaError(
        f"{unparse(left)} cannot be a response.\n"
        'Name a column, join several with "+", or wrap the rest in I(): I(a / b) ~ x, I(a > 3) ~ x.'
    )
