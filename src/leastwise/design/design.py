"""Resolved terms, as they are saved with a model.

The solvers never see the user's columns. They see columns with the same span, made from
shifted and scaled inputs; `expansion` leads back to the user's coefficients.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import msgspec

from leastwise.design.bases import AnyBasis
from leastwise.design.bases.tangent import Tangent
from leastwise.design.categorical import Category, levels_by_column
from leastwise.design.fill import Fill
from leastwise.design.terms import Term
from leastwise.formula.parse import names_in, parse_expression
from leastwise.formula.syntax import Name, label

INTERCEPT = "(Intercept)"
# So many columns, and so many for each entry of a row, are mostly the zeros of indicators.
_SPARSE_FROM, _SPARSE_RATIO = 60, 8


class Variable(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """(expression - shift) * scale, where the scale is a power of two and so is exact."""

    expression: str
    shift: float
    scale: float
    suffix: str = ""  # of an output's name, where one response gives several


class Column(NamedTuple):
    """A product. With nothing in it, it is the intercept."""

    powers: tuple[tuple[int, int], ...] = ()  # a variable's number, and its exponent
    parts: tuple[tuple[int, int], ...] = ()  # a piece's number, and its level or column


def plain_columns(size: int) -> tuple[Column, ...]:
    """Each variable by itself, in order."""
    fields = zip(zip(zip(range(size), repeat(1))), repeat(()))
    return tuple(map(tuple.__new__, repeat(Column), fields))


def need_no_quotes(texts: Sequence[str]) -> bool:
    """A quick way to tell that expressions are bare names. It says no to some that are."""
    return all(map(str.isidentifier, texts)) and all(map(str.isascii, texts))


class Layout(dict[Column, str]):
    """The columns of one formula with their names, and its terms."""

    terms: tuple[Term, ...] = ()


class Design(msgspec.Struct, frozen=True, dict=True, omit_defaults=True):
    """The layout of the matrix [X | Y], followed by a column of ones if X has none."""

    variables: tuple[Variable, ...]
    pieces: tuple[Category | AnyBasis, ...]
    columns: tuple[Column, ...]
    names: tuple[str, ...]
    # Y holds either these, or an indicator of each class.
    outputs: tuple[Variable, ...] = ()
    classes: Category | None = None
    # Expressions that are added to the linear predictor, with a coefficient of 1.
    offsets: tuple[str, ...] = ()
    listed_terms: tuple[Term, ...] = ()  # see `terms`
    fills: dict[str, Fill] = {}  # by input, under --missing fill
    # Inputs are held within these before variables and bases are evaluated, so that their effects
    # are flat beyond. Categories and offsets see the inputs as they are.
    bounds: dict[str, tuple[float, float]] = {}

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """In the order of their columns. A union of several formulas has none."""
        if self.listed_terms or not self.plain_inputs:
            return self.listed_terms
        each = enumerate(zip(self.plain_inputs, self.variables, strict=True), self.intercept)
        return tuple(Term(name, (v.expression,), j, j + 1) for j, (name, v) in each)

    @property
    def categories(self) -> list[Category]:
        """Those of the right side."""
        return [piece for piece in self.pieces if isinstance(piece, Category)]

    @property
    def curve(self) -> Tangent | None:
        """That of nonlinear least squares."""
        return self.pieces[0] if self.pieces and isinstance(self.pieces[0], Tangent) else None

    def category_of(self, term: Term) -> Category:
        """That of a shrunk or absorbed term. An absorbed one has no column for its first level."""
        return next(
            c
            for c in self.categories
            if (c.role, c.expression) == (term.kind, ":".join(term.factors))
        )

    @cached_property
    def absorbed(self) -> list[Category]:
        """The absorbed categories, in the order of their columns."""
        return [self.category_of(term) for term in self.listed_terms if term.kind == "absorbed"]

    @property
    def is_sparse(self) -> bool:
        """Whether X is best stored without its zeros. Smooth and shrunk terms always are."""
        if any(term.kind in ("smooth", "shrunk") for term in self.listed_terms):
            return True
        return len(self.columns) > max(_SPARSE_FROM, _SPARSE_RATIO * self.row_entries)

    def of_columns(self, chosen: Sequence[int]) -> "Design":
        """Some of the columns, without terms."""
        columns, names = (tuple(each[j] for j in chosen) for each in (self.columns, self.names))
        return msgspec.structs.replace(self, columns=columns, names=names, listed_terms=())

    def effects_of(self, term: Term) -> "Design":
        """The columns that a level's effects multiply, for a shrunk term."""
        group = self.pieces.index(self.category_of(term))
        first = self.of_columns(range(term.start, term.start + term.width))
        columns = [
            Column(c.powers, tuple(p for p in c.parts if p[0] != group)) for c in first.columns
        ]
        return msgspec.structs.replace(first, columns=tuple(columns))

    @cached_property
    def shrunk_terms(self) -> tuple[Term, ...]:
        """They follow all others but the absorbed ones."""
        return tuple(term for term in self.listed_terms if term.kind == "shrunk")

    @cached_property
    def n_fixed(self) -> int:
        """How many columns come before the levels of shrunk and absorbed terms."""
        levels = (t.start for t in self.listed_terms if t.kind in ("shrunk", "absorbed"))
        return next(levels, len(self.columns))

    def expressions(self) -> list[str]:
        """All that the right side evaluates: variables, categories, inputs of bases, offsets."""
        texts = [variable.expression for variable in self.variables]
        for piece in self.pieces:
            if isinstance(piece, Category):
                texts += [margin.expression for margin in piece.margins or [piece]]
            else:
                texts += piece.inputs
        return [*texts, *self.offsets]

    def inputs(self) -> set[str]:
        """The columns of the table that a prediction needs."""
        texts = self.offsets if self.plain_inputs and not self.pieces else self.expressions()
        return {*self.plain_inputs, *(name for text in texts for name in names_in(text))}

    def inputs_without_range(self) -> set[str]:
        """Those that are levels, or only give levels or offsets, and so cannot be extrapolated."""
        if not self.offsets and not self.categories:
            return set()
        levels = [m.expression for c in self.categories for m in c.margins or [c]]
        others = Counter(self.expressions()) - Counter([*levels, *self.offsets])
        ranged = {name for text in others for name in names_in(text)}
        bare = {node.name for node in map(parse_expression, levels) if isinstance(node, Name)}
        return bare | (self.inputs() - ranged)

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """Those of each column of labels, on either side of the formula."""
        return levels_by_column([*self.categories, self.classes])

    def without_absorbed(self) -> "Design":
        """The columns before the absorbed effects, which come last."""
        kept = tuple(term for term in self.listed_terms if term.kind != "absorbed")
        if len(kept) == len(self.listed_terms):
            return self
        stop = self.listed_terms[len(kept)].start
        columns, names = self.columns[:stop], self.names[:stop]
        return msgspec.structs.replace(self, columns=columns, names=names, listed_terms=kept)

    def with_layout(self, layout: Layout) -> "Design":
        """One formula's design, from that of a union which holds its columns."""
        columns, names = tuple(layout), tuple(layout.values())
        return msgspec.structs.replace(
            self, columns=columns, names=names, listed_terms=layout.terms
        )

    def held_within(self, ranges: Mapping[str, tuple[float, float]]) -> "Design":
        """With each effect flat beyond its input's range."""
        inputs = self.inputs()
        bounds = {name: ends for name, ends in ranges.items() if name in inputs}
        return msgspec.structs.replace(self, bounds=bounds)

    @cached_property
    def intercept(self) -> bool:
        return self.columns[:1] == (Column(),)

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        if self.classes is not None:
            return self.classes.levels
        return tuple(label(parse_expression(y.expression)) + y.suffix for y in self.outputs)

    @cached_property
    def plain_inputs(self) -> tuple[str, ...]:
        """The columns of the table, if X is just those, shifted and scaled; else nothing."""
        texts = tuple([variable.expression for variable in self.variables])
        slopes = self.columns[self.intercept :]
        if self.bounds or len(slopes) != len(texts) or slopes != plain_columns(len(texts)):
            return ()
        if need_no_quotes(texts):
            return texts
        names = tuple(n.name for n in map(parse_expression, texts) if isinstance(n, Name))
        return names if len(names) == len(texts) else ()

    @cached_property
    def row_entries(self) -> int:
        """How many columns a row can fill: of a category's levels one, and of a smooth a few."""
        if not self.pieces:
            return len(self.columns)
        filled = [1 if isinstance(p, Category) else getattr(p, "support", 0) for p in self.pieces]
        # Those of a shrunk or absorbed term, which come last, need no look one by one.
        kinds = {
            (c.powers, *[(p, j % filled[p] if filled[p] else j) for p, j in c.parts])
            for c in self.columns[: self.n_fixed]
        }
        return len(kinds) + sum(term.width for term in self.shrunk_terms) + len(self.absorbed)

    @cached_property
    def x(self) -> slice:
        return slice(0, len(self.columns))

    @cached_property
    def y(self) -> slice:
        return slice(len(self.columns), len(self.columns) + len(self.output_names))

    @property
    def ones(self) -> int:
        return 0 if self.intercept else int(self.y.stop)

    @cached_property
    def width(self) -> int:
        return int(self.y.stop) + (not self.intercept)

    @property
    def output_variables(self) -> tuple[Variable, ...]:
        """How each column of Y was shifted and scaled."""
        return self.outputs or tuple(Variable(name, 0.0, 1.0) for name in self.output_names)

    def is_unit_free(self, column: Column) -> bool:
        """Whether a column belongs to a basis and carries no input's unit."""
        return not column.powers and any(
            not isinstance(self.pieces[piece], Category) for piece, _ in column.parts
        )
