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
from leastwise.solve.direct import Direct, solve_direct, total_squares
from leastwise.solve.penalty import Ridge
from leastwise.solve.rank import Decomposition
from leastwise.solve.refine import Refined, refine
from leastwise.solve.solution import Solution, SolverReport
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.factor import Factor
from leastwise.summary.gram import Gram, weighted
from leastwise.summary.sums import S

# Up to this many cells the careful way takes a few milliseconds, so it is always taken.
SMALL_CELLS = 100_000
_NEARLY_DEPENDENT = 1e6


def by_gram(dataset: Dataset, design: Design, ridge: Ridge) -> Direct | None:
    """One pass. None if rounding may have cost too many digits."""
    check_narrow(design)
    step = partial(summary_of, Gram.of, Encoder(design))
    gram = dataset.summarise(step, chunk_rows(design.width), "Fitting")
    factor = None if is_small(dataset, design) else Factor.from_gram(gram, len(design.columns))
    direct = None if factor is None else solve_direct(design, factor, ridge)
    return direct if direct is not None and direct.is_accurate(from_gram=True) else None


def by_qr(dataset: Dataset, design: Design, ridge: Ridge) -> Direct:
    check_narrow(design)
    # Merging costs as much as factoring `width` rows, so wide chunks must be long.
    size = max(chunk_rows(design.width) // 2, 4 * design.width)
    factor = dataset.summarise(partial(summary_of, Factor.of, Encoder(design)), size, "Factoring")
    return solve_direct(design, factor, ridge)


def refined_if_needed(dataset: Dataset, direct: Direct) -> Refined | None:
    if is_small(dataset, direct.design) or not direct.is_accurate(from_gram=False):
        return refine(dataset, Encoder(direct.design), direct)
    return None


def solution(direct: Direct, refined: Refined | None, report: SolverReport) -> Solution:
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
    return dataset.tally.used * design.width <= SMALL_CELLS


def check_narrow(design: Design) -> None:
    size = len(design.columns)
    limits.DENSE_COLUMNS.check(size, f"The model, with {size:,} columns,")


def summary_of(kind: Callable[[Matrix], S], encoder: Encoder, rows: Rows) -> S:
    with np.errstate(all="ignore"):
        return kind(weighted(encoder.matrix(rows), rows.weights))
