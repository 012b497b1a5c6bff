"""Exact derivatives of an expression, carried through `evaluate` by the chain rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# By function and argument: the derivative, from the result and the arguments.
_RULES: dict[np.ufunc, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda f, a, b: 1.0, lambda f, a, b: 1.0),
    np.subtract: (lambda f, a, b: 1.0, lambda f, a, b: -1.0),
    np.multiply: (lambda f, a, b: b, lambda f, a, b: a),
    np.divide: (lambda f, a, b: 1 / b, lambda f, a, b: -f / b),
    np.power: (lambda f, a, b: _times(b, a ** (b - 1)), lambda f, a, b: _times(f, np.log(a))),
    np.positive: (lambda f, a: 1.0,),
    np.negative: (lambda f, a: -1.0,),
    np.log: (lambda f, a: 1 / a,),
    np.log10: (lambda f, a: 1 / (a * np.log(10)),),
    np.log2: (lambda f, a: 1 / (a * np.log(2)),),
    np.log1p: (lambda f, a: 1 / (1 + a),),
    np.exp: (lambda f, a: f,),
    np.sqrt: (lambda f, a: 0.5 / f,),
    np.abs: (lambda f, a: np.sign(a),),
    np.sin: (lambda f, a: np.cos(a),),
    np.cos: (lambda f, a: -np.sin(a),),
    np.arctan: (lambda f, a: 1 / (1 + a * a),),
}


@dataclass(frozen=True, slots=True, eq=False)
class Dual:
    """Values with their derivatives, by the number of a parameter. NumPy's functions take it."""

    value: Any
    slopes: dict[int, Any]

    def __neg__(self) -> Any:
        return np.negative(self)

    def __array_ufunc__(self, function: np.ufunc, method: str, *arguments: Any) -> Any:
        values = [each.value if isinstance(each, Dual) else each for each in arguments]
        result = function(*values)
        if result.dtype == bool:  # a condition is flat, but for its jumps
            return result
        slopes: dict[int, Any] = {}
        for argument, rule in zip(arguments, _RULES[function], strict=True):
            if isinstance(argument, Dual):
                outer = rule(result, *values)
                for j, inner in argument.slopes.items():
                    term = _times(outer, inner)
                    slopes[j] = slopes[j] + term if j in slopes else term
        return Dual(result, slopes)


def _times(a: Any, b: Any) -> Any:
    """The product, in which 0 outweighs infinity: that is the limit for x^b at a dose of 0."""
    if type(a) is float and a == 1:
        return b
    product = a * b
    if np.isnan(product).any():
        return np.where((a == 0) | (b == 0), 0.0, product)
    return product
