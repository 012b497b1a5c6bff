"""The top of the page, in plain words: how good, how sure, and what to do next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.checks.findings import TITLES
from leastwise.families.family import Statistics
from leastwise.model.document import intervals, statistics
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.notes import INFORMATIVE, Note, counted, listing
from leastwise.numeric.distributions import critical_value
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.glossary import glossary
from leastwise.report.tables import loss_name, readable_terms, verdict


@dataclass(frozen=True, slots=True)
class Answer:
    figures: list[tuple[str, str]]  # a value, and what it is
    good: list[str]
    sure: list[str]
    doubts: list[str]
    steps: list[str]

    @property
    def words(self) -> list[tuple[str, str]]:
        """The technical words that it uses, explained."""
        return glossary(" ".join([*(what for _, what in self.figures), *self.good, *self.steps]))


def answer(evidence: Evidence) -> Answer:
    fitted = evidence.fitted
    # The page's own checks see more rows than those of the fit, and so replace them.
    replaced = TITLES if evidence.standing in ("training", "mixed") else {}
    doubts = [
        n.message for n in fitted.notes if casts_doubt(n, fitted.rows) and n.code not in replaced
    ]
    doubts += _overfitting(fitted)
    doubts += [c.message for c in evidence.checks if c.outcome == "found" and not c.minor]
    rows, steps = (f"{fitted.rows.used:,}", "rows fitted"), list(_steps(evidence))
    if not fitted.solver.converged:
        good = "The solver stopped before it reached the best fit, so there is no model to judge."
        sure = "Not at all: the coefficients below are only where it stopped."
        return Answer([("Unfinished", "fit"), rows], [good], [sure], doubts, [])
    figures = [*_figures(evidence), rows]
    good_lines = _regression(evidence) if evidence.outputs else _classifier(evidence)
    if fitted.settings.quantile:
        figures, good_lines = [*_quantile_figures(fitted), rows], _quantiles(fitted)
    sure_lines = list(_sureness(evidence, bool(doubts)))
    return Answer(figures, [*good_lines, *_validated(fitted)], sure_lines, doubts, steps)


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


def _percent(share: float) -> str:
    """With enough digits that nearly all does not read as all."""
    if 0.99 < share < 1:
        return "over 99.99%" if share > 0.9999 else f"{share:.2%}"
    return f"{share:.0%}"


def _new_rows_loss(fitted: Fitted) -> tuple[float | None, str]:
    """The most honest estimate, and where it comes from."""
    selection = fitted.selection
    if selection is None:
        return None, ""
    if selection.test_loss is not None:
        return selection.test_loss, "on the test rows"
    if selection.nested_loss is not None and len(selection.candidates) > 1:
        return selection.nested_loss, "in nested validation, which allows for the search"
    return selection.best.cv_loss, f"in validation on {selection.validation}"


def _accuracy(evidence: Evidence) -> tuple[dict[str, Any] | None, str]:
    selection = evidence.fitted.selection
    if selection is not None and selection.scores:
        return selection.scores, "validation rows"
    rows = {"training": "its training rows", "mixed": "training and test rows"}
    scores = evidence.scores.scores[0] if evidence.scores else None
    return scores, rows.get(evidence.standing, f"the rows of {evidence.table}")


def _figures(evidence: Evidence) -> Iterator[tuple[str, str]]:
    fitted = evidence.fitted
    if not evidence.outputs:
        found, rows = _accuracy(evidence)
        if found:
            yield _percent(found["accuracy"]), f"right, on {rows}"
            yield number(found["roc_auc"], 3), "ROC AUC (0.5 is chance)"
        return
    loss, _ = _new_rows_loss(fitted)
    tested = fitted.selection is not None and fitted.selection.test_loss is not None
    for entry in fitted.statistics[:2]:
        share, alone = _explained(entry), len(fitted.statistics) == 1
        if fitted.instruments and isinstance(f := entry["first_stage_f"], float):
            yield number(f, 3), "first-stage F"
        elif share is not None and fitted.has_centred_r_squared and fitted.predictors:
            whole = "the deviance" if "deviance" in entry else "the variation"
            yield _percent(share), f"of {whole if alone else entry['output']} explained"
        if alone and loss is not None and fitted.selection and fitted.selection.loss == "rmse":
            kind = "weighted" if fitted.settings.weights else "typical"
            yield number(loss, 3), f"{kind} error on {'test' if tested else 'new'} rows"
        elif "residual_sd" not in entry:
            if evidence.scores is not None:
                yield number(evidence.scores.scores[0]["mae"], 3), "average error"
        elif alone and entry["residual_sd"] is not None:
            yield number(entry["residual_sd"], 3), "typical error" + _per_weight(fitted)


def _explained(entry: Statistics) -> float | None:
    """R², or its like for a deviance."""
    share, deviance, null = (entry.get(key) for key in ("r_squared", "deviance", "null_deviance"))
    if isinstance(deviance, float) and isinstance(null, float) and null:
        return 1 - deviance / null
    return share if isinstance(share, float) else None


def _per_weight(fitted: Fitted) -> str:
    return " at weight 1" if fitted.settings.precisions else ""


def _regression(evidence: Evidence) -> Iterator[str]:
    fitted = evidence.fitted
    for k in evidence.outputs:
        entry = fitted.statistics[k]
        name, share, noise = fitted.outputs[k], _explained(entry), entry.get("residual_sd")
        if not fitted.predictors:
            mean = number(fitted.distribution.mean(fitted.estimates[:1, k])[0])
            yield f"With no inputs, the model predicts {mean} for {name}."
        elif fitted.instruments:
            yield "It uses instruments to estimate effects, and does not aim at the closest fit."
        elif share is not None:
            what = (
                "variation in"
                if fitted.has_centred_r_squared
                else "squared size (not variation) of"
            )
            what = "deviance of" if "deviance" in entry else what
            subject = "It" if k else "On its training rows the model"
            yield f"{subject} explains {_percent(share)} of the {what} {name}."
        if isinstance(within := entry.get("within_r_squared"), float) and not fitted.instruments:
            yield f"Of what the absorbed effects leave, the inputs explain {_percent(within)}."
        if isinstance(aside := entry.get("set_aside"), int):
            yield f"The fit set aside {counted(aside, 'row')} as far from the others."
        if "residual_sd" not in entry and evidence.scores and evidence.standing != "other":
            yield f"On average it misses by {number(evidence.scores.scores[k]['mae'], 3)}."
        if noise is not None:
            yield f"It typically misses by {number(noise, 3)}{_per_weight(fitted)}."
        if evidence.standing == "other" and evidence.scores is not None:
            error = number(evidence.scores.scores[k]["rmse"], 3)
            yield f"On the rows of {evidence.table} its RMSE is {error}."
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
        share = _percent(float(entry["share_below"] or 0))
        yield share, f"of the rows at or below the {entry['quantile']} quantile"


def _quantiles(fitted: Fitted) -> Iterator[str]:
    shares = listing([f"{100 * q:g}%" for q in sorted(fitted.settings.quantile)])
    yield f"For any inputs, the model gives the {fitted.response} that {shares} of rows stay below."
    loss = np.mean([float(entry["pinball_loss"] or 0) for entry in fitted.statistics])
    yield f"On its training rows the pinball loss is {number(float(loss), 3)}."


def _classifier(evidence: Evidence) -> Iterator[str]:
    found, rows = _accuracy(evidence)
    if not found:
        deviance, null = (
            evidence.fitted.statistics[0].get(k) for k in ("deviance", "null_deviance")
        )
        if isinstance(deviance, float) and isinstance(null, float) and null:
            yield f"The inputs remove {_percent(1 - deviance / null)} of the deviance."
        yield "Its accuracy cannot be measured without rows."
        return
    classes = [entry for entry in found["classes"] if entry["rows"]]
    commonest = max(classes, key=lambda entry: entry["rows"])
    baseline = commonest["rows"] / sum(entry["rows"] for entry in classes)
    yield (
        f"The model picks the right class for {_percent(found['accuracy'])} of {rows}. Always "
        f'answering "{commonest["class"]}" would be right for {_percent(baseline)}.'
    )
    if "within_one_step" in found:
        yield f"It is within one class of the truth for {_percent(found['within_one_step'])}."
    hardest = min(classes, key=lambda entry: entry["recall"])
    if hardest["recall"] < 0.9:
        yield f'It finds {_percent(hardest["recall"])} of the rows that are "{hardest["class"]}".'


def _validated(fitted: Fitted) -> Iterator[str]:
    loss, source = _new_rows_loss(fitted)
    if fitted.selection is not None and loss is not None:
        name = "weighted " * bool(fitted.settings.weights) + loss_name(fitted.selection.loss)
        yield f"On new rows expect the {name} to be about {number(loss, 3)}, as measured {source}."
        # A few test rows can be lucky, so the second opinion is given too.
        if fitted.selection.test_loss is not None:
            validated = fitted.selection.nested_loss or fitted.selection.best.cv_loss
            yield f"Validation gave {number(validated, 3)}."


def _sureness(evidence: Evidence, doubted: bool) -> Iterator[str]:
    fitted, uncertainty = evidence.fitted, evidence.fitted.uncertainty
    if isinstance(f := fitted.statistics[0].get("first_stage_f"), float):
        yield f"The first stage's F, which measures the instruments' strength, is {number(f, 3)}."
    if uncertainty is None and fitted.anderson_rubin:
        yield "The instruments are weak, so only the instrumented input has an interval."
        return
    if uncertainty is None:
        yield "This model has no standard errors, so the page shows no intervals."
        return
    level = f"{fitted.settings.level * 100:g}%"
    if uncertainty.withheld:
        yield "The coefficients have no intervals, for the reason in the notes."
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
    noise = fitted.statistics[0].get("residual_sd")
    if fitted.selection is not None and fitted.selection.left_out is not None:
        yield "Its prediction intervals come from its errors on held-out rows."
    elif (
        len(fitted.design.outputs) == 1
        and isinstance(noise, float)
        and not fitted.settings.precisions
    ):
        # The average leverage is the number of coefficients over the number of rows.
        leverage = float(fitted.statistics[0]["effective_df"] or 0) / fitted.rows.used
        reach = critical_value(fitted.settings.level, uncertainty.df)
        spread = number(reach * noise * (1 + leverage) ** 0.5, 3)
        yield f"A typical prediction's {level} interval is about ±{spread}."
    if len(terms) < n_listed:
        yield "The bands in the plots below show how sure each effect is."
    if fitted.selection is not None and len(fitted.selection.candidates) > 1:
        yield "The same rows chose the model, so its bands are somewhat too narrow."
    if doubted:
        yield "The warnings below may undermine these figures."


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
        yield verdict(fitted.selection)
    elif evidence.standing != "other":
        verb = "score" if fitted.design.curve else "select"
        yield f"Training rows flatter a model. Run leastwise {verb} to measure it on held-out rows."
    if evidence.sample is None:
        yield "The residuals were not checked. Give the table: model.report(path, data)."
    if fitted.predictors:
        yield "Predict only within the ranges under “Data”. A fit shows association, not cause."
