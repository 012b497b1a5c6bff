"""Where arithmetic is undefined. PostgreSQL and DuckDB stop a whole query at one such row."""

from collections.abc import Iterator

from leastwise.equation.underflow import constant_value
from leastwise.formula.syntax import Call, Chain, Node, children, is_call

_OUTSIDE = {
    **dict.fromkeys(("log", "log2", "log10"), "{} <= 0"),
    "log1p": "{} <= -1",
    "sqrt": "{} < 0",
    "exp": "{} > 709",
}


def undefined(node: Node) -> Iterator[tuple[str, tuple[Node, ...]]]:
    """Conditions as templates, with their operands. Each is safe to test after those before it."""
    for child in children(node):
        yield from undefined(child)
    match node:
        case Call(function, args) if function in _OUTSIDE:
            yield _OUTSIDE[function], args
        case Chain(("^",), (base, exponent)) if constant_value(base) is None:
            if (fixed := constant_value(exponent)) is None:
                yield "{0} = 0 AND {1} < 0 OR {0} < 0 AND {1} <> FLOOR({1})", (base, exponent)
            elif sign := "<" * (not fixed.is_integer()) + "=" * (fixed < 0):
                yield f"{{}} {sign} 0", (base,)
        case Chain(signs, (_, *others)):
            for sign, other in zip(signs, others, strict=True):
                if sign == "/" and constant_value(other) is None and not _is_of_a_link(other):
                    yield "{} = 0", (other,)


def _is_of_a_link(divisor: Node) -> bool:
    """1 + exp(-eta) is never 0, and testing it would repeat the whole model."""
    return is_call(divisor, "safe_exp", "detail") or any(map(_is_of_a_link, children(divisor)))
