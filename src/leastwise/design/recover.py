"""The terms of a design that was saved without them, in version 1 of the model file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec
import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design.bases import AnyBasis
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.factors import Expanded, Factor, interpret
from leastwise.design.profile import DistinctSample, Profile, ProfileRequest
from leastwise.design.resolve import Resolver
from leastwise.formula.syntax import Node
from leastwise.formula.terms import Formula, read_formula


@dataclass(frozen=True, slots=True)
class _SavedBasis:
    """Stands for a kind of basis, and resolves to the one that the model has."""

    basis: AnyBasis

    def resolve(self, *_: object) -> AnyBasis:
        return self.basis


def saved_factors(
    design: Design, formula: Formula, types: Mapping[str, ColumnType]
) -> dict[Node, Factor]:
    """The formula's factors, with each basis as the design has laid it out.

    Raises LookupError if the design has no such basis.
    """
    factors = {node: interpret(node, types) for node in formula.factors}
    bases = [piece for piece in design.pieces if not isinstance(piece, Category)]
    for node, factor in factors.items():
        if isinstance(factor, Expanded):
            key = (factor.basis, factor.arguments.inputs)
            alike = [basis for basis in bases if (type(basis), basis.inputs) == key]
            factors[node] = replace(factor, basis=cast(Any, _SavedBasis(alike[0])))
            # Two spellings of one basis share a piece.
            if len(alike) > 1:
                bases.remove(alike[0])
    return factors


def recover_terms(design: Design, formula_text: str, types: Mapping[str, ColumnType]) -> Design:
    """The design with its terms. Raises ValueError or LookupError if it is not that formula's."""
    if design.listed_terms or (
        design.plain_inputs and not design.pieces and "(" not in formula_text
    ):
        return design
    formula = read_formula(formula_text, str, ())
    factors = saved_factors(design, formula, types)
    needs = ProfileRequest.of_all([factor.needs for factor in factors.values()])
    # Which columns a term gives depends on the levels alone, so any spreads will do.
    levels = {c.expression: Counter[Any](c.values or c.levels) for c in design.categories}
    zeros, ones = np.zeros(len(needs.spreads)), np.ones(len(needs.spreads))
    sample = DistinctSample.of([np.zeros(1)] * (len(needs.sampled) + 1))
    layout = Resolver(
        factors, Profile(needs, 1.0, zeros, zeros, ones, levels, sample), types
    ).columns(formula)
    if len(layout) != len(design.columns):
        raise ValueError("its formula does not give its columns")
    return msgspec.structs.replace(design, listed_terms=layout.terms)
