"""The top of the page, in plain words: how good, how sure, and what to do next."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from leastwise.checks.findings import TITLES
from leastwise.errors import LeastwiseError
from leastwise.model.document import intervals, statistics
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.notes import INFORMATIVE, Note, counted, listing
from leastwise.render.text import LOSSES, number
from leastwise.report import reliability
from leastwise.report.evidence import Evidence
from leastwise.report.grid import levelled_inputs
from leastwise.report.plots.curves import has_bands
from leastwise.report.tables import percent, readable_terms

# These warnings lead, for they can make all the rest wrong.
_GRAVEST = ("not-converged", "target-leak", "time-ordered", "dropped-unevenly")
_INTERVAL_ROWS = 300
_GLOSSARY = {
    "RMSE": "is the typical size of an error, in the response's units; large errors count extra.",
    "log loss": (
        "scores predicted probabilities. Lower is better: 0 is perfect, and tossing a coin between "
        "two classes scores 0.69."
    ),
    "deviance": "is the model's misfit, measured to suit its family. Lower is better.",
    "pinball loss": "is a quantile's average error; misses on its rare side weigh more.",
    "bisquare loss": "is like the squared error, but no row can add more than a fixed amount.",
    "ROC AUC": "is the chance that a row of a class is ranked above a row that is not.",
    "nested validation": (
        "repeats the whole search on part of the rows and scores its winner on the rest, so a "
        "lucky candidate cannot flatter the figure."
    ),
}


@dataclass(frozen=True, slots=True)
class Answer:
    figures: list[tuple[str, str]]  # a value, and what it is
    good: list[str]
    sure: list[str]
    doubts: list[str]  # the gravest first
    steps: list[str]

    @property
    def words(self) -> list[tuple[str, str]]:
        """Each technical word that it uses, and the rest of a sentence that explains it."""
        text = " ".join([*(what for _, what in self.figures), *self.good, *self.sure])
        return [(w[0].upper() + w[1:], line) for w, line in _GLOSSARY.items() if w in text]


def answer(evidence: Evidence) -> Answer:
    fitted = evidence.fitted
    # The page's own checks see more rows than those of the fit, and so replace them.
    replaced = TITLES if evidence.standing in ("training", "mixed") else {}
    notes = [n for n in fitted.notes if casts_doubt(n, fitted.rows) and n.code not in replaced]
    doubts = [note.message for note in sorted(notes, key=lambda note: note.code not in _GRAVEST)]
    doubts += _overfitting(fitted)
    doubts += [c.message for c in evidence.checks if c.outcome == "found" and not c.minor]
    doubts, rows = list(dict.fromkeys(doubts)), (f"{fitted.rows.used:,}", "rows fitted")
    if not fitted.solver.converged:
        good = "The solver stopped before it reached the best fit, so there is no model to judge."
        sure = "Not at all: the coefficients below are only where it stopped."
        return Answer([("Unfinished", "fit"), rows], [good], [sure], doubts, [])
    if fitted.selection and fitted.series:
        error, search = number(_new_rows_loss(fitted)[0], 3), fitted.selection
        good = f"It typically misses by {error}: the RMSE of {search.validation}."
        sure = "At each step ahead, the interval is at least as wide as those errors call for."
        figure = error, "typical error of a forecast"
        return Answer([figure, rows], [good], [sure], doubts, [search.diagnosis.advice])
    figures, lines = _figures(evidence), _regression(evidence)
    if fitted.settings.quantile:
        figures, lines = _quantile_figures(fitted), _quantiles(fitted)
    elif not evidence.outputs:
        figures, lines = _class_figures(evidence), _classifier(evidence)
    tiles, sureness = list(figures), list(_sureness(evidence))
    if width := _usual_width(evidence):
        interval, name = f"{fitted.settings.level * 100:g}% interval", fitted.response
        tiles.append((width, f"usual width of a {interval}"))
        sureness.insert(0, f"For a new row, the {interval} of {name} is usually {width} wide.")
    goodness = [*lines, *_validated(fitted)]
    return Answer([*tiles, rows], goodness, sureness, doubts, list(_steps(evidence)))


def casts_doubt(note: Note, rows: RowUsage) -> bool:
    """A few incomplete rows belong with how the data was read, not at the top."""
    if note.code == "rows-dropped":
        return rows.used < 0.95 * rows.offered
    return note.code not in INFORMATIVE


def _overfitting(fitted: Fitted) -> Iterator[str]:
    """Without validation, a model that can follow its noise would open with a fine score."""
    size = float(fitted.statistics[0].get("effective_df") or len(fitted.design.names))
    if fitted.selection is None and fitted.predictors and 2 * size > fitted.rows.used:
        yield (
            f"The model has {counted(len(fitted.design.names), 'coefficient')} for "
            f"{counted(fitted.rows.used, 'row')}, enough to follow their noise. Expect much "
            "larger errors on new rows."
        )


def _new_rows_loss(fitted: Fitted) -> tuple[float | None, str]:
    """The most honest estimate, and where it comes from."""
    selection = fitted.selection
    if selection is None:
        return None, ""
    if selection.test_loss is not None:
        return selection.test_loss, "on the test rows"
    if selection.nested_loss is not None and len(selection.candidates) > 1:
        return selection.nested_loss, "in nested validation"
    return selection.best.cv_loss, f"in validation on {selection.validation}"


def _loss_name(fitted: Fitted) -> str:
    name = LOSSES[fitted.selection.loss] if fitted.selection else ""
    return "weighted " * bool(fitted.settings.weights) + name


def _is_validated(fitted: Fitted) -> bool:
    """Whether the one response has a typical error on new rows. Then no other is given."""
    return bool(fitted.selection and fitted.selection.loss == "rmse" and not fitted.outputs[1:])


def _typical_error(evidence: Evidence, k: int) -> tuple[float | None, str]:
    """The most honest root mean squared error, and the rows that it is of."""
    fitted, entry = evidence.fitted, evidence.fitted.statistics[k]
    if _is_validated(fitted):
        return _new_rows_loss(fitted)[0], "new rows"
    if isinstance(noise := entry.get("residual_sd"), float):
        if entry.get("set_aside"):
            return noise, "the rows that it kept"
        return noise, "its training rows" + " of weight 1" * bool(fitted.settings.precisions)
    if "residual_sd" in entry or evidence.scores is None:
        return None, ""
    return evidence.scores.scores[k]["rmse"], evidence.rows_name


def _explained(fitted: Fitted, k: int) -> tuple[float | None, str, str]:
    """R² or its like for a deviance, what it is a share of, and the rows that it is of."""
    entry, selection = fitted.statistics[k], fitted.selection
    if selection is not None and _is_validated(fitted):
        bare = [c.cv_loss for c in selection.candidates if c.size == 1 and c.cv_loss]
        loss = selection.nested_loss or selection.best.cv_loss
        if bare and loss is not None and not fitted.design.offsets:
            return max(1 - (loss / min(bare)) ** 2, 0), "variation", "new rows"
    share, deviance, null = (entry.get(key) for key in ("r_squared", "deviance", "null_deviance"))
    if isinstance(deviance, float) and isinstance(null, float) and null:
        return 1 - deviance / null, "deviance", "its training rows"
    whole = "variation" if fitted.has_centred_r_squared else "squared size (not variation)"
    return share if isinstance(share, float) else None, whole, "its training rows"


def _figures(evidence: Evidence) -> Iterator[tuple[str, str]]:
    fitted, alone = evidence.fitted, len(evidence.fitted.statistics) == 1
    for k, entry in enumerate(fitted.statistics[:2]):
        share, whole, _ = _explained(fitted, k)
        if fitted.instruments and isinstance(f := entry["first_stage_f"], float):
            yield number(f, 3), "strength of the instruments (F)"
        elif share is not None and fitted.has_centred_r_squared and fitted.predictors:
            yield percent(share), f"of {f'the {whole}' if alone else entry['output']} explained"
    error, rows = _typical_error(evidence, 0)
    if alone and error is not None:
        counts = f" in {fitted.response}" * bool(evidence.per)  # the title names a rate
        yield number(error, 3), f"typical error{counts} on {rows.removeprefix('its ')}"


def _class_figures(evidence: Evidence) -> Iterator[tuple[str, str]]:
    found, rows = evidence.class_scores
    if found:
        yield percent(found["accuracy"]), f"right, on {rows}"
    if found and found["roc_auc"] is not None:
        yield f"{found['roc_auc']:.3f}", "ROC AUC (0.5 is chance)"


def _usual_width(evidence: Evidence) -> str:
    """The median width of the rows' prediction intervals, if the model has any."""
    fitted, sample = evidence.fitted, evidence.sample
    has_one_mean = len(fitted.design.outputs) == 1 and not fitted.settings.quantile
    if not (has_one_mean and evidence.has_grid and fitted.predictors):
        return ""
    rows = {axis.name: np.array([axis.typical]) for axis in evidence.grid.axes}
    if sample is not None:
        rows = {name: sample.columns[name][sample.some(_INTERVAL_ROWS)] for name in rows}
    for kind in ("prediction", "validated"):
        with suppress(LeastwiseError):  # the model has no intervals of this kind
            widths = np.diff(evidence.grid.predict(rows, kind)[1:, 0], axis=0)
            widths = widths[np.isfinite(widths)]
            return number(float(f"{np.median(widths):.3g}"), 3) if widths.any() else ""
    return ""


def _regression(evidence: Evidence) -> Iterator[str]:
    fitted = evidence.fitted
    for k in evidence.outputs:
        entry, name = fitted.statistics[k], fitted.outputs[k]
        (share, whole, rows), (error, where) = _explained(fitted, k), _typical_error(evidence, k)
        is_scored = share is not None and bool(fitted.predictors) and not fitted.instruments
        if not fitted.predictors:
            mean = number(fitted.distribution.mean(fitted.estimates[:1, k])[0])
            yield f"With no inputs, the model predicts {mean} for {name}."
        elif fitted.instruments:
            yield "It uses instruments to estimate effects, and does not aim at the closest fit."
        elif share is not None:
            yield f"On {rows} the model explains {percent(share)} of the {whole} in {name}."
        if error is not None:
            subject = "It" if where == rows and is_scored else f"On {where} it"
            source = f" (the {_loss_name(fitted)} {_new_rows_loss(fitted)[1]})"
            source *= _is_validated(fitted)
            yield f"{subject} typically misses {name} by {number(error, 3)}{source}."
        if not k and (levelled := levelled_inputs(fitted)) and not fitted.selection:
            yield f"That is for the levels of {listing(levelled)} that it has seen."
        if isinstance(within := entry.get("within_r_squared"), float) and not fitted.instruments:
            yield f"Of what the absorbed effects leave, the inputs explain {percent(within)}."
        if isinstance(aside := entry.get("set_aside"), int):
            yield f"The fit set aside {counted(aside, 'row')} as far from the others."
        if evidence.standing == "other" and evidence.scores and where != evidence.rows_name:
            missed = number(evidence.scores.scores[k]["rmse"], 3)
            yield f"On {evidence.rows_name} it typically misses by {missed}."
    if fitted.settings.lasso:
        first = int(fitted.design.intercept)
        slopes = fitted.estimates[first:][fitted.plain_columns[first:]]
        kept = np.count_nonzero(slopes.any(axis=1))
        yield f"The lasso kept {kept:,} of {counted(len(slopes), 'term')}."
    if len(evidence.outputs) < len(fitted.outputs):
        yield f"Plots and checks cover {len(evidence.outputs)} of {len(fitted.outputs)} responses."


def _quantile_figures(fitted: Fitted) -> Iterator[tuple[str, str]]:
    ordered = sorted(fitted.statistics, key=lambda entry: float(entry["quantile"] or 0))
    for entry in ordered if len(ordered) < 3 else (ordered[0], ordered[-1]):
        share = percent(float(entry["share_below"] or 0))
        yield share, f"of the rows at or below the {entry['quantile']} quantile"


def _quantiles(fitted: Fitted) -> Iterator[str]:
    shares = listing([f"{100 * q:g}%" for q in sorted(fitted.settings.quantile)])
    yield f"For any inputs, the model gives the {fitted.response} that {shares} of rows stay below."
    loss = np.mean([float(entry["pinball_loss"] or 0) for entry in fitted.statistics])
    yield f"On its training rows the pinball loss is {number(float(loss), 3)}."


def _classifier(evidence: Evidence) -> Iterator[str]:
    found, rows = evidence.class_scores
    if found:
        yield from reliability.classes_found(found, rows)
        return
    if (share := _explained(evidence.fitted, 0)[0]) is not None:
        yield f"The inputs remove {percent(share)} of the deviance."
    yield "Its accuracy cannot be measured without rows."


def _validated(fitted: Fitted) -> Iterator[str]:
    (loss, source), selection = _new_rows_loss(fitted), fitted.selection
    if selection is None or loss is None:
        return
    name = _loss_name(fitted)
    if not _is_validated(fitted):
        yield f"On new rows expect the {name} to be about {number(loss, 3)}, as measured {source}."
    if selection.test_loss is not None:
        validated = number(selection.nested_loss or selection.best.cv_loss, 3)
        yield f"A few test rows can mislead: validation, on more rows, gave {validated}."
    for beyond in selection.beyond:
        rows = "After the last" if beyond.kind == "later" else "For a new"
        yield f"{rows} {beyond.column}, expect the {name} to be {number(beyond.loss, 3)}."


def _sureness(evidence: Evidence) -> Iterator[str]:
    fitted, uncertainty = evidence.fitted, evidence.fitted.uncertainty
    found, rows = evidence.class_scores
    if found and fitted.gives_probabilities:
        n_rows = fitted.rows.used if fitted.settings.weights else None
        yield reliability.calibration(found, rows, n_rows)
    yield from reliability.scatter(evidence)
    if isinstance(f := fitted.statistics[0].get("first_stage_f"), float):
        yield f"The first stage's F, which measures the instruments' strength, is {number(f, 3)}."
    if uncertainty is None and fitted.anderson_rubin:
        yield "The instruments are weak, so only the instrumented input has an interval."
        return
    if uncertainty is None:
        yield "This model has no standard errors, so its effects have no intervals."
        return
    level = f"{fitted.settings.level * 100:g}%"
    searched = fitted.selection is not None and len(fitted.selection.candidates) > 1
    if searched and has_bands(evidence):
        yield "The same rows chose the model, so the bands in its plots are somewhat too narrow."
    elif uncertainty.withheld:
        yield "The effects have no intervals, for the reason in the notes."
    terms = readable_terms(fitted)
    low, high = intervals(fitted)[:, terms, : len(fitted.outputs)]
    clear, count = (low > 0) | (high < 0), int((low <= high).sum())
    p = statistics(fitted)[0].get("f_p_value") if len(fitted.outputs) == 1 else None
    if isinstance(p, float) and p > 1 - fitted.settings.level:
        yield f"Chance alone could explain this fit (p = {p:.2f} for all terms together)."
    elif isinstance(p, float) and fitted.selection is None:
        yield "The inputs together explain more than chance would."
    # A count of some coefficients would mislead where curves or levels do the rest of the work.
    n_listed = len(fitted.design.without_absorbed().columns) - fitted.design.intercept
    if count > (p is not None) and len(terms) == n_listed:
        names = [fitted.design.names[j] for j in terms[clear.any(axis=1)][:6]]
        named = f": {listing(names)}" if 0 < clear.sum() < min(count, 6) else ""
        yield (
            f"At the {level} level, {clear.sum():,} of {counted(count, 'coefficient')} "
            f"{'differs' if clear.sum() == 1 else 'differ'} clearly from 0{named}."
        )
    if len(terms) < n_listed and not searched and has_bands(evidence):
        yield "The bands in the plots show how sure each effect is."


def _steps(evidence: Evidence) -> Iterator[str]:
    fitted = evidence.fitted
    if found := fitted.instruments:
        yield (
            f"The estimates are effects only if {listing(found.instruments)} can move "
            f"{fitted.response} in no other way than through {listing(found.instrumented)}. The "
            "rows cannot prove that."
        )
        return
    if fitted.selection is not None:
        yield fitted.selection.diagnosis.advice
    elif evidence.standing != "other":
        verb = "score" if fitted.design.curve else "select"
        yield f"Training rows flatter a model. Run leastwise {verb} to measure it on held-out rows."
    if evidence.sample is None:
        yield "The residuals were not checked. Give the table: model.report(path, data)."
    if fitted.predictors:
        yield "Predict only within the ranges under “Data”. A fit shows association, not cause."
