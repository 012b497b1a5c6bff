"""A model's prediction along one input, with the others held fixed."""

from collections.abc import Mapping

import numpy as np

from leastwise import limits
from leastwise.data.block import Labels
from leastwise.data.open import open_table
from leastwise.data.source import Request
from leastwise.design.bases.fourier import Fourier
from leastwise.design.bases.rbf import Rbf
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError, OptionError
from leastwise.model.fitted import Fitted, inputs_of
from leastwise.model.made_up import evaluated, made_up_rows
from leastwise.model.prediction.flags import Flag
from leastwise.model.prediction.predict import Asked, Predictions, Predictor
from leastwise.notes import listing
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.runners.threads import Threads

_MOST_COUNT = 1e9


class Curve:
    def __init__(
        self, fitted: Fitted, at: Mapping[str, object], level: float, replicates: int = 1
    ) -> None:
        design, weights = fitted.design, fitted.settings.precisions
        self._fitted = fitted
        self.at = _by_column(at, [*fitted.predictors, *filter(None, [weights])])
        if fitted.detail is not None:
            raise OptionError(
                "the detail of this model moves in steps, so it cannot be inverted.\n"
                "Select it again with --no-detail."
            )
        self.name = _free_input(fitted, self.at)
        column = fitted.inputs[self.name]
        self.kind, self.low, self.high = column.type.kind, column.low or 0.0, column.high or 0.0
        self._numbers, self._labels = _fixed_values(fitted, self.at)
        is_noisy = fitted.distribution.predicts_readings and not design.classes
        if replicates > 1 and not is_noisy:
            raise OptionError("a probability or a quantile has no replicates.\nLeave them out.")
        band = "prediction" if is_noisy else "confidence"
        self.lacks_weight = is_noisy and weights not in (None, self.name, *self.at)
        has_errors = fitted.uncertainty is not None and not fitted.listed.start
        self.has_band = has_errors and not self.lacks_weight
        self._banded = Predictor(
            fitted,
            Asked(band if self.has_band else None, level, fill=False, replicates=replicates),
            weights if weights in self.at or weights == self.name else None,
        )
        self._counted = None
        if self.has_band and fitted.distribution.models_counts:
            self._counted = Predictor(fitted, Asked("confidence", level, fill=False))
        self._plain = Predictor(fitted, Asked(fill=False))
        self._moving = [text for text in design.expressions() if self.name in inputs_of(text)]

    def estimate(self, x: Vector) -> Vector:
        values: Vector = self._predict(self._plain, x).values[0, -1]
        return np.where(np.isfinite(values), values, np.nan)

    def band(self, x: Vector) -> Matrix:
        """The lower and the upper edge; not finite where there is none."""
        if self._counted is not None:
            # The quantiles of a count cannot be found where its mean is all but unknown, or huge.
            lower, upper = self._predict(self._counted, x).values[1:, -1]
            x = np.where((lower > upper / _MOST_COUNT) & (upper < _MOST_COUNT), x, np.nan)
        values = self._predict(self._banded, x).values[:, -1]
        return values[1:] if len(values) > 1 else np.full((2, len(x)), np.nan)

    def undefined(self, x: Vector) -> Mask:
        """Outside a transform's domain, as opposed to too large to compute."""
        return np.asarray(np.isnan([x, *evaluated(self._rows(x), self._moving)]).any(axis=0))

    def extrapolates(self, x: Vector) -> Mask:
        return np.asarray(self._predict(self._plain, x).flags & Flag.EXTRAPOLATION > 0)

    def grid(self) -> Vector:
        """Points over the fitted range, close enough to catch every turn of the curve."""
        low, high = self.low, self.high
        coarse, turns = np.linspace(low, high, 4097), float(len(self._fitted.design.columns))
        for piece in self._fitted.design.pieces:
            if isinstance(piece, Fourier | Rbf):
                lengths = (
                    piece.widths if isinstance(piece, Rbf) else [piece.period / piece.harmonics]
                )
                steps = np.abs(np.diff(evaluated(self._rows(coarse), piece.inputs)))
                turns += (np.nansum(steps, axis=1) / lengths).sum()
        limits.TURNS.check(turns, f"The model, over the range of {self.name},")
        # Skewed inputs and their logarithms do all their changing near one end.
        near = (high - low) * np.geomspace(1e-9, 1, 512)
        parts = [np.linspace(low, high, max(4097, int(16 * turns))), low + near, high - near]
        parts += [np.geomspace(low, high, 512)] if low * high > 0 else []
        return np.unique(np.clip(np.concatenate(parts), low, high))

    def _predict(self, predictor: Predictor, x: Vector) -> Predictions:
        # The engine refuses a row whose transform is not finite, but skips one with a gap.
        usable = np.isfinite([x, *evaluated(self._rows(x), self._moving)]).all(axis=0)
        return predictor.block(self._rows(np.where(usable, x, np.nan)).block)

    def _rows(self, x: Vector) -> Rows:
        numbers = {name: value.repeat(len(x)) for name, value in self._numbers.items()}
        labels = {
            name: Labels(v.codes.repeat(len(x)), v.levels) for name, v in self._labels.items()
        }
        return made_up_rows(self._fitted, len(x), numbers | {self.name: x}, labels, "--at")


def _by_column(at: Mapping[str, object], columns: list[str]) -> dict[str, object]:
    found = {}
    for name, value in at.items():
        alike = [c for c in columns if c.casefold() == str(name).strip().casefold()]
        if name not in columns and len(alike) != 1:
            raise DataError(
                f'--at names "{name}", which is not an input of the model.\n'
                f"Choose among {listing(columns, 12)}."
            )
        found[name if name in columns else alike[0]] = value
    return found


def numeric_inputs(fitted: Fitted) -> list[str]:
    """Those that can be solved for."""
    levelled = inputs_of(*(category.expression for category in fitted.design.categories))
    return [
        n for n in fitted.predictors if n not in levelled and not fitted.inputs[n].type.is_labels
    ]


def _free_input(fitted: Fitted, at: Mapping[str, object]) -> str:
    numeric = numeric_inputs(fitted)
    free = [name for name in fitted.predictors if name not in at]
    if not numeric:
        raise FitError(
            "the model has no numeric input to solve for.\nUse predict to see each level's output."
        )
    if not set(free) & set(numeric):
        raise FitError(
            "--at fixes every numeric input, so none is left to solve for.\n"
            f"Leave out one: {', '.join(numeric[:12])}."
        )
    if len(free) > 1:
        wanted = next(name for name in free if name in numeric)
        others = " ".join(f"--at {name}=VALUE" for name in free if name != wanted)
        raise FitError(
            f"invert solves for one input, but {listing(free)} are all free.\n"
            f"Fix the others. To solve for {wanted}, add {others}."
        )
    return free[0]


def _fixed_values(
    fitted: Fitted, at: Mapping[str, object]
) -> tuple[Mapping[str, Vector], Mapping[str, Labels]]:
    """The numbers and the labels, read as the cells of a new table would be."""
    if not at:
        return {}, {}
    source = open_table({name: [value] for name, value in at.items()})
    request = Request({name: fitted.inputs[name].type for name in at})
    with Threads(1) as runner:
        try:
            row = source.run(request, runner, lambda scan: scan.parts[0].load())
        except DataError as error:
            kinds = listing([f"{name} ({fitted.inputs[name].type.kind})" for name in at])
            fault = error.message.split("\n")[0].split(": ", 1)[-1]
            raise DataError(f"--at: {fault}\nGive one value each for {kinds}.") from error
    rows = made_up_rows(fitted, 1, row.numbers, row.labels, "--at")
    for name in (name for name in at if rows.gaps(name)[0]):
        raise DataError(f'--at gives "{name}" no value.\nWrite --at {name}=VALUE.')
    for piece in fitted.design.categories:
        if piece.codes(rows)[0] < 0:
            raise DataError(
                f"--at gives {piece.name} a level that did not occur in training.\n"
                f"Choose among {listing(piece.levels, 12)}."
            )
    weights = fitted.settings.precisions
    if weights is not None and weights in at and row.numbers[weights][0] <= 0:
        raise DataError(f'--at gives the weight "{weights}" no size.\nGive a number above 0.')
    return row.numbers, row.labels
