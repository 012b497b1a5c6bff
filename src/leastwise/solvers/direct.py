"""The accuracy recipe: the fast summary if it proves good enough, else QR, and refinement."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.penalties.quadratic import Ridge
from leastwise.solvers.linear import LinearFit, solve_linear, total_squares
from leastwise.solvers.rank import Decomposition
from leastwise.solvers.refine import Refined, refine
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.gram import Gram, weighted
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import S

# Up to this many cells the careful way takes a few milliseconds, so it is always taken.
SMALL_CELLS = 100_000
_NEARLY_DEPENDENT = 1e6


def by_gram(
    dataset: Dataset, design: Design, ridge: Ridge, *, in_place: bool = False
) -> LinearFit | None:
    """One pass. None if rounding may have cost too many digits.

    `in_place` shifts the products instead of a copy of the rows. See `Encoder.is_near`.
    """
    check_narrow(design)
    encoder = Encoder(design)
    step = partial(_gram_in_place, encoder) if in_place else partial(summary_of, Gram.of, encoder)
    gram = dataset.reduce(step, chunk_rows(design.width // (1 + in_place)), "Fitting")
    factor = None if is_small(dataset, design) else QRSummary.from_gram(gram, len(design.columns))
    if factor is None:
        return None
    cancellation = 1.0
    if in_place:
        weight, *squares = gram.products.diagonal()[design.x]
        if not all(squares):
            return None
        cancellation += float((weight * encoder.shifts**2 / squares).max())
    direct = solve_linear(design, factor, ridge)
    return direct if direct.is_accurate(from_gram=True, cancellation=cancellation) else None


def _gram_in_place(encoder: Encoder, rows: Rows) -> Gram:
    with np.errstate(all="ignore"):
        roots = None if rows.weights is None else np.sqrt(rows.weights)
        return Gram(encoder.wide_predictors(rows).gram(roots, encoder.responses(rows)), rows.size)


def by_qr(dataset: Dataset, design: Design, ridge: Ridge) -> LinearFit:
    check_narrow(design)
    # Merging costs as much as factoring `width` rows, so wide chunks must be long.
    size = max(chunk_rows(design.width) // 2, 4 * design.width)
    factor = dataset.reduce(partial(summary_of, QRSummary.of, Encoder(design)), size, "Factoring")
    return solve_linear(design, factor, ridge)


def refined_if_needed(dataset: Dataset, direct: LinearFit) -> Refined | None:
    if is_small(dataset, direct.design) or not direct.is_accurate(from_gram=False):
        return refine(dataset, Encoder(direct.design), direct)
    return None


def solution(direct: LinearFit, refined: Refined | None, report: SolverReport) -> Solution:
    parts = direct.decomposition
    notes = conditioning_notes(direct.design, parts)
    if refined is not None and not refined.converged:
        message = (
            "The columns are so nearly dependent that the coefficients may have few correct "
            "digits. Use fewer terms, or --ridge."
        )
        notes.append(Note("inaccurate", message))
    return Solution(
        coef=Double.of(direct.coef) if refined is None else refined.coef,
        root=parts.root,
        deviance=direct.squared_error if refined is None else refined.squared_error,
        null_deviance=total_squares(direct.design, direct.factor),
        rank=parts.rank,
        effective_df=direct.effective_df,
        dependence=parts.dependence,
        report=report,
        notes=tuple(notes),
    )


def conditioning_notes(design: Design, parts: Decomposition) -> list[Note]:
    inflation = np.linalg.norm(parts.root, axis=1) * parts.norms
    names = [design.names[j] for j in np.flatnonzero(inflation > _NEARLY_DEPENDENT)]
    if not names:
        return []
    message = (
        f"{listing(names)} all but depend on the other columns, so a change in the data's last "
        "digits changes their coefficients a great deal. Leave one out, or use --ridge."
    )
    return [Note("near-collinear", message, tuple(names))]


def is_small(dataset: Dataset, design: Design) -> bool:
    return dataset.counts.used * design.width <= SMALL_CELLS


def check_narrow(design: Design) -> None:
    size = len(design.columns)
    limits.DENSE_COLUMNS.check(size, f"The model, with {size:,} columns,")


def summary_of(kind: Callable[[Matrix], S], encoder: Encoder, rows: Rows) -> S:
    with np.errstate(all="ignore"):
        return kind(weighted(encoder.matrix(rows), rows.weights))
