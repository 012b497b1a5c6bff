"""Takes from a model the errors and tests that would mislead, and leaves it its bands."""

import msgspec
import numpy as np

from leastwise.model.fitted import Fitted
from leastwise.notes import Note
from leastwise.penalties.terms import is_unpenalised

WITHHELD = (
    "So the coefficients get no errors or p-values; bands of curves and predictions are still "
    "given. --se classical prints them all the same."
)


def withheld(fitted: Fitted, why: Note) -> Fitted:
    """The model with this note, and with no error or test of any coefficient.

    Under `--se classical` it keeps them, as R would give them. Only the first reason's note says
    what is withheld.
    """
    uncertainty = fitted.uncertainty
    if uncertainty is None or uncertainty.withheld or fitted.settings.se == "classical":
        return msgspec.structs.replace(fitted, notes=(*fitted.notes, why))
    kept = (note for note in fitted.notes if note.code != "lopsided-interval")
    return msgspec.structs.replace(
        fitted,
        uncertainty=msgspec.structs.replace(uncertainty, withheld=why.code),
        std_errors=np.where(is_unpenalised(fitted.design)[:, None], np.nan, fitted.std_errors),
        statistics=[e | dict.fromkeys(e.keys() & {"f_statistic"}) for e in fitted.statistics],
        profile=(),
        notes=(*kept, Note(why.code, f"{why.message} {WITHHELD}", why.columns)),
    )
