"""The mean of a column whose transform was fitted, by Duan's smearing.

Undoing a curved transform gives the median. The mean is the average of what undoing gives with each
residual added. After a logarithm or a square root, one number can stand for all the residuals.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.design.design import Variable
from leastwise.design.expression import undo
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, Chain, Node, Number, children, label
from leastwise.inference.spread import LOCAL_SHARE
from leastwise.model.fitted import Fitted
from leastwise.model.smoothing import new_level_variances
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector

LOG_RATES = {"log": 1.0, "log1p": 1.0, "log10": math.log(10), "log2": math.log(2)}


@dataclass(frozen=True, slots=True)
class Bend:
    """A response that is one logarithm or one square root, with any shifts and scales around it.

    Undoing a logarithm multiplies by exp(`rate` · residual). A square root has the rate 0.
    """

    rate: float

    @classmethod
    def of(cls, output: Variable) -> Self | None:
        """None if the response is anything else."""
        node = parse_expression(output.expression)
        found = list(_curves(node))
        if len(found) != 1 or not _has_inverse(node):
            return None
        ((function, scale),) = found
        if function == "sqrt":
            return cls(0.0)
        return cls(LOG_RATES[function] / scale) if function in LOG_RATES else None

    @np.errstate(over="ignore")
    def terms(self, residuals: Vector) -> Vector:
        """What is averaged over the training rows."""
        return np.expm1(self.rate * residuals) if self.rate else np.square(residuals)

    def smearing(self, mean_term: float) -> float:
        """From that average: the logarithm of Duan's factor, or the residuals' mean square."""
        return math.log1p(mean_term) if self.rate else mean_term

    def normal_smearing(self, variance: Vector) -> Vector:
        """That of normal errors. Those of independent errors add up."""
        return self.rate**2 * variance / 2 if self.rate else variance


class OriginalScale:
    """Leads from one response, as it was fitted, back to its column."""

    def __init__(self, fitted: Fitted, output: int, median: bool) -> None:
        self._fitted, self._output, self._bend = fitted, output, None
        self._node = node = parse_expression(fitted.design.outputs[output].expression)
        if median or fitted.settings.quantile or not (any(_curves(node)) and _has_inverse(node)):
            return  # undoing alone gives what is wanted
        self._bend = bend = Bend.of(fitted.design.outputs[output])
        variance = fitted.figure("residual_sd", output) ** 2
        if bend and fitted.smearing:
            self._common = fitted.smearing[output]
        elif bend and math.isfinite(variance) and not fitted.settings.precisions:
            self._common = float(bend.normal_smearing(np.array(variance)))
        else:
            raise FitError(
                f"this model cannot give the mean on the original scale of {label(node)}.\n"
                "Add --median for the median."
                + (" For the mean, fit it again, without --robust." if bend else "")
            )

    def undo(self, values: Matrix) -> Matrix:
        """The column's values, where the response has these."""
        return undo(self._node, values)

    def smearing(self, rows: Rows, means: Vector) -> Vector:
        """Each row's; 0 for a median."""
        if self._bend is None:
            return np.zeros(1)
        return self._common + own_smearing(self._fitted, self._output, self._bend, rows, means)

    def centre(self, means: Matrix, smearing: Vector) -> Matrix:
        """The column's mean or median, where the response has these means."""
        if self._bend is None:
            return self.undo(means)
        if self._bend.rate:
            return self.undo(means + smearing / self._bend.rate)
        sd = np.sqrt(smearing)
        return (self.undo(means - sd) + self.undo(means + sd)) / 2

    def errors(self, smearing: Vector) -> Vector | float:
        """About the standard errors that the smearing adds, on the scale of the response."""
        if self._bend is None or not self._bend.rate:
            return 0.0
        df = self._fitted.figure("df_residual", self._output) or math.nan
        df *= LOCAL_SHARE if self._output in self._fitted.uneven_smearing else 1
        return smearing * math.sqrt(2 / df) / self._bend.rate


def bends_of(outputs: Sequence[Variable]) -> list[Bend | None]:
    """By response; empty if none needs smearing."""
    bends = [Bend.of(output) for output in outputs]
    return bends if any(bends) else []


def own_smearing(fitted: Fitted, output: int, bend: Bend, rows: Rows, means: Vector) -> Vector:
    """What each row has beside the model's smearing: from a new level, and from its own spread."""
    variances = new_level_variances(fitted, rows, output)
    if output in fitted.uneven_smearing and (spread := fitted.spreads[output]):
        variances = variances + np.square(spread.sizes(rows, means))
    return bend.normal_smearing(variances)


def smearing_notes(fitted: Fitted) -> Iterator[Note]:
    """For means on the original scale, from a model that kept nothing of its residuals."""
    if not fitted.smearing and not fitted.settings.quantile and bends_of(fitted.design.outputs):
        message = (
            "This model holds no smearing factor, so the means on the original scale take its "
            f"errors in {fitted.response} to be normal."
        )
        remedy = "" if fitted.settings.robust else " Fit it again to use its own residuals."
        yield Note("normal-smearing", message + remedy, fitted.responses)


def _curves(node: Node, scale: float = 1.0) -> Iterator[tuple[str, float]]:
    """Each function in a response, with the number that its value is multiplied by."""
    match node:
        case Call(function) if function != "I":
            yield function, scale
        case Chain(("*",), (Number(factor), _) | (_, Number(factor))):
            scale *= factor
        case Chain(("/",), (_, Number(divisor))) if divisor:
            scale /= divisor
    for child in children(node):
        yield from _curves(child, scale)


def _has_inverse(node: Node) -> bool:
    try:
        undo(node, np.ones(1))
    except FormulaError:
        return False
    return True
