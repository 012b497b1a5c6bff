"""A model's error on labelled rows."""

from functools import partial
from typing import Any

import msgspec
import numpy as np

from leastwise.data.source import Scan
from leastwise.design.rows import Rows
from leastwise.errors import DataError
from leastwise.families.family import Family, check_response
from leastwise.inference.data_notes import row_notes
from leastwise.inference.metrics import ClassTotals, ErrorTotals
from leastwise.model.fitted import Fitted, RowUsage, inputs_of
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.original_scale import smearing_notes
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.notes import Note, counted
from leastwise.numeric import Matrix, Vector
from leastwise.summary.dataset import Dataset, Reader
from leastwise.summary.sums import Sums, Together

_AS_FITTED = Asked()


class Scores(msgspec.Struct, frozen=True):
    rows: RowUsage
    scores: list[dict[str, Any]]  # one for each response
    notes: tuple[Note, ...]


def score(fitted: Fitted, rows: NewRows, asked: Asked = _AS_FITTED) -> Scores:
    """Weighted, if the model was and the table has its weights column."""
    fitted, weights = kept_terms(fitted, rows.source), rows.weights(fitted)
    columns = [*fitted.predictors, *fitted.responses, *filter(None, [weights])]

    def work(scan: Scan) -> Scores:
        reader = Reader(fitted.row_filter(columns, weights).minding_codes(scan))
        return score_dataset(fitted, Dataset(rows.runner, scan.parts, reader), asked)

    return rows.run(fitted, columns, work)


def score_dataset(fitted: Fitted, dataset: Dataset, asked: Asked = _AS_FITTED) -> Scores:
    design, predictor = fitted.design, Predictor(fitted, asked)
    found = dataset.reduce(partial(_totals, predictor), predictor.chunk_rows, "Scoring")
    totals, (unknown, own) = found.first, found.second.parts
    counts, row_filter = dataset.counts, dataset.reader.row_filter
    usage, notes = RowUsage.of(counts, row_filter), list(row_notes(counts, row_filter))
    if row_filter.weights is not None:
        message = f'The scores are weighted by "{row_filter.weights}".'
        notes.append(Note("weighted-scores", message, (row_filter.weights,)))
    if unknown == counts.used:
        raise DataError(
            "every row has a level or a class that did not occur in training.\n"
            "Check that the table spells them as the training table did."
        )
    if unknown:
        message = f"Left out {counted(unknown, 'row')} with a level or class that is new."
        notes.append(Note("new-level", message))
        usage = usage.less("(new level)", unknown)
    if isinstance(totals, ClassTotals):
        scores = [{"output": fitted.response} | totals.scores(design.output_names)]
    elif asked.original_scale:
        names = [min(inputs_of(y.expression)) + y.suffix for y in design.outputs]
        scores = [{"output": name} | totals.scores(k, 1) for k, name in enumerate(names)]
        notes += smearing_notes(fitted) if asked.smeared else ()
    else:
        outputs = enumerate(zip(design.output_names, design.outputs, strict=True))
        scores = [{"output": name} | totals.scores(k, y.scale) for k, (name, y) in outputs]
        if (family := fitted.distribution).loss_name not in scores[0]:
            for entry, means in zip(scores, (own.T / totals.weight).tolist(), strict=True):
                entry.update(zip((family.loss_name, *family.score_names), means, strict=True))
    return Scores(usage, scores, tuple(notes))


def class_totals(
    family: Family, eta: Matrix, y: Matrix, weights: Vector | None, threshold: float | None
) -> ClassTotals:
    """What a classifier's scores are made from, for some rows."""
    estimates, losses = family.mean(eta), np.full(len(y), np.nan)
    if family.models_classes:
        losses = family.derivatives(eta, y).losses
    weights = np.ones(len(y)) if weights is None else weights
    return ClassTotals.of(y, estimates, losses, weights, threshold, ordered=family.orders_classes)


@np.errstate(all="ignore")  # a score that overflows is null
def _totals(predictor: Predictor, rows: Rows) -> Together[Any, Sums]:
    """With the number of rows left out, and the family's own loss."""
    design, family = predictor.fitted.design, predictor.fitted.distribution
    size, rows = rows.size, predictor.labelled(rows)
    n_unknown = size - rows.size
    eta, y = predictor.eta(rows), predictor.encoder.responses(rows)
    if design.classes is not None:
        totals = class_totals(family, eta, y, rows.weights, predictor.threshold)
        return Together(totals, Sums((n_unknown, totals.log_loss)))
    check_response(family, design.outputs[0].expression, rows)
    weights = rows.weights_or_ones
    own, mean = weights @ family.for_weights(rows.weights).row_scores(eta, y), family.mean(eta)
    if predictor.asked.original_scale:
        y, mean = predictor.on_original_scale(rows, y, eta)
    return Together(ErrorTotals.of(y, mean, weights), Sums((n_unknown, own)))
