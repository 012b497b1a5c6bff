"""The columns of a model with instruments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from leastwise.design.design import Design, Layout
from leastwise.design.resolve import Resolver
from leastwise.errors import FormulaError
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices


@dataclass(frozen=True, slots=True, eq=False)
class Stages:
    """One summary of `joint` serves both stages."""

    model: Design  # all that a prediction needs
    # The exogenous columns, the instruments, the instrumented columns and any absorbed effects.
    joint: Design
    instruments: slice
    instrumented: slice

    @classmethod
    def of(
        cls, formula: Formula, resolver: Resolver, with_response: Callable[[Layout], Design]
    ) -> Self:
        second, first = formula.stages()
        x = resolver.columns(second, products=True)
        model = with_response(x)  # before the resolver knows the instruments
        z = resolver.columns(first, products=True)
        for term in (*x.terms, *z.terms):
            if term.kind not in ("plain", "basis", "absorbed"):
                raise FormulaError(
                    f"instruments cannot be combined with {term.name}, whose penalty would follow "
                    "the confounding too.\nWrite spline(x, 5) for a curve, and absorb levels: "
                    "y ~ x | firm | d ~ z."
                )
        listed = model.without_absorbed().columns
        exogenous = [column for column in listed if column in z]
        instruments = [column for column in z if column not in x]
        instrumented = [column for column in listed if column not in z]
        order = [*exogenous, *instruments, *instrumented, *model.columns[len(listed) :]]
        names, shift = x | z, len(instruments)
        joint = Layout({column: names[column] for column in order})
        joint.terms = tuple(
            msgspec.structs.replace(term, start=term.start + shift, stop=term.stop + shift)
            for term in x.terms
            if term.kind == "absorbed"
        )
        middle = len(exogenous) + shift
        spans = slice(len(exogenous), middle), slice(middle, middle + len(instrumented))
        return cls(model, with_response(joint), *spans)

    @property
    def places(self) -> Indices:
        """Where the model's [X | Y] lies in that of `joint`, both without absorbed effects."""
        model, joint = self.model.without_absorbed(), self.joint.without_absorbed()
        positions = {column: j for j, column in enumerate(joint.columns)}
        return np.array([*map(positions.get, model.columns), *range(joint.y.start, joint.width)])
