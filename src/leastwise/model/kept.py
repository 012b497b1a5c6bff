"""A lasso model without the terms that left it, so that their columns are not needed."""

import msgspec
import numpy as np

from leastwise.data.arrays import Arrays
from leastwise.data.source import Source
from leastwise.design.design import Column, Design
from leastwise.inference.selection import SelectionReport
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices


def kept_terms(fitted: Fitted, source: Source | None = None) -> Fitted:
    """A model with the same predictions and only the columns that count. `source` has new rows."""
    # Picking columns out of a sparse matrix would cost more than multiplying them by 0.
    if not fitted.settings.lasso or (isinstance(source, Arrays) and source.sparse_entries):
        return fitted
    stays = np.asarray(fitted.coef.any(axis=1))
    stays[0] |= fitted.design.intercept or not stays.any()
    kept = np.flatnonzero(stays)
    design, report = with_columns(fitted.design, kept), fitted.selection
    if report is not None and not _spread_inputs(report) <= design.inputs():
        # Only a model of the first release has spreads that follow an input which left it.
        report = msgspec.structs.replace(report, spreads=())
    return msgspec.structs.replace(
        fitted,
        design=design,
        selection=report,
        coef=fitted.coef[kept],
        estimates=fitted.estimates[kept],
        std_errors=fitted.std_errors[kept],
        means=None,
        memory=None,
    )


def _spread_inputs(report: SelectionReport) -> set[str]:
    pieces = tuple(piece for spread in report.spreads for piece in spread.pieces)
    return Design((), pieces, (), ()).inputs()


def with_columns(design: Design, kept: Indices) -> Design:
    """Some of the columns, with only the inputs and terms that they need."""
    columns = [design.columns[j] for j in kept]
    variables = _renumbered({number for column in columns for number, _ in column.powers})
    pieces = _renumbered({number for column in columns for number, _ in column.parts})
    terms = []
    for term in design.listed_terms:
        start, stop = np.searchsorted(kept, [term.start, term.stop]).tolist()
        if stop > start:
            terms.append(msgspec.structs.replace(term, start=start, stop=stop))
    smaller = msgspec.structs.replace(
        design,
        variables=tuple(design.variables[number] for number in variables),
        pieces=tuple(design.pieces[number] for number in pieces),
        columns=tuple(
            Column(
                tuple((variables[number], exponent) for number, exponent in column.powers),
                tuple((pieces[number], index) for number, index in column.parts),
            )
            for column in columns
        ),
        names=tuple(design.names[j] for j in kept),
        listed_terms=tuple(terms),
    )
    return smaller.held_within(design.bounds)


def _renumbered(numbers: set[int]) -> dict[int, int]:
    return {old: new for new, old in enumerate(sorted(numbers))}
