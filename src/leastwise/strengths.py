"""How strong ridge and the lasso are."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from leastwise.errors import OptionError

# One strength of a penalty, or for `select` several.
Strengths: TypeAlias = float | tuple[float, ...] | Literal["auto"]


class Strength(NamedTuple):
    """How hard one fit is penalised."""

    ridge: float = 0.0
    lasso: float = 0.0


def checked_strengths(penalty: str, given: object) -> Strengths:
    if isinstance(given, str) and given == "auto":
        return "auto"
    listed = list(given) if isinstance(given, Iterable) else [given]
    values = tuple(float(v) for v in listed if isinstance(v, Real) and 0 <= float(v) < math.inf)
    if not values or len(values) < len(listed):
        raise OptionError(
            f"the {penalty} penalty cannot be {given!r}.\n"
            'Give a number, 0 or more. select also takes a list, or "auto".'
        )
    return values[0] if len(values) == 1 else values


class Ridge(msgspec.Struct, frozen=True):
    """Adds (strength / 2)·‖w‖² to the loss. `select` also takes a list of strengths, or "auto".

    With `standardize`, plain columns are penalised as if scaled to unit standard deviation and
    bases in their unit-free form; without it, the coefficients are penalised as printed.
    """

    __module__ = "leastwise"

    strength: Strengths = 0.0
    standardize: bool = True
    penalize_intercept: bool = False

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "strength", checked_strengths("ridge", self.strength))

    @property
    def value(self) -> float:
        """The strength, where there must be just one."""
        return single_strength("ridge", self.strength)


def single_strength(penalty: str, strengths: Strengths) -> float:
    if not isinstance(strengths, float):
        raise OptionError(f"fit takes one {penalty} penalty.\nTo choose among several, use select.")
    return strengths
