"""Errors that allow each row a variance of its own: HC1, HC2 and HC3. One more pass."""

from dataclasses import replace
from functools import partial

import msgspec

from leastwise.design.rows import Rows
from leastwise.inference.covariance.correction import Correction, EffectColumns, Reliance, are_few
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved, copies_of
from leastwise.inference.uncertainty import Support
from leastwise.kernels.sparse import sparse_gram
from leastwise.summary.sums import Sums

_POWERS = {"hc1": 0.0, "hc2": 0.5, "hc3": 1.0}
_MOST_SPARSE, _SPARSE_ROWS = 2_000, 8_192  # columns, and rows at a time


def heteroscedastic(fit: Solved, kind: str, dispersion: float | None = None) -> Errors:
    """HC1 corrects by n / (n - p). The others correct each row by its leverage.

    Where a row has leverage 1 there is no error, unless a known `dispersion` stands in for it.
    """
    is_quick = kind == "hc1" and _is_all_penalised(fit)
    found = _sparse_reliance(fit) if is_quick else _reliance(fit, kind)
    meat, support = found.meat, found.support(fit)
    if dispersion is not None:
        meat, support = meat + dispersion * found.unseen, None
    factor = fit.n_rows / fit.residual_df
    if kind != "hc1":
        # Very many absorbed or shrunk levels have leverage that only their number tells.
        is_whole = not (fit.absorbed or fit.solution.shrinkage)
        factor = 1.0 if is_whole else max(factor - found.leverage / fit.residual_df, 1.0)
    return msgspec.structs.replace(fit.sandwiched(kind, meat, factor), support=support), []


def lone_rows(fit: Solved) -> Support | None:
    """The directions that rest on a single row, if there are any."""
    return _reliance(fit, "hc1").support(fit)


def _is_all_penalised(fit: Solved) -> bool:
    """Whether X is sparse and only its intercept is free, so that no row has leverage 1."""
    n_columns, n_predictors = fit.sandwich.coef.shape
    is_simple = n_predictors == 1 and n_columns <= _MOST_SPARSE and not fit.absorbed
    terms = fit.solution.shrinkage.penalised if fit.solution.shrinkage else ()
    n_free = n_columns - sum(term.size for term in terms)
    return is_simple and fit.sandwich.is_sparse and n_free == fit.design.intercept


def _sparse_reliance(fit: Solved) -> Reliance:
    """The gradients' products are whitened at the end, and not row by row."""
    root = fit.sandwich.root
    step = partial(_sparse_products, replace(fit.sandwich, root=root[:, :0]))
    (products,) = fit.dataset.reduce(step, _SPARSE_ROWS, "Standard errors").parts
    return Reliance(root.T @ products @ root)


def _sparse_products(sandwich: Sandwich, rows: Rows) -> Sums:
    white = sandwich.whitened(rows)
    gradients = sandwich.sparse_gradients(rows, white.slopes).sorted_indices()
    return Sums((sparse_gram(gradients, 1 / copies_of(rows)[:, None])[0],))


def _reliance(fit: Solved, kind: str) -> Reliance:
    sandwich, effects, n_rows = fit.sandwich, None, fit.problem.rows.n_rows
    if (absorbed := fit.absorbed) and kind != "hc1":
        swept, others = (
            (None, absorbed) if are_few(absorbed, n_rows) else (absorbed[0], absorbed[1:])
        )
        effects = EffectColumns.of(fit, swept, others if are_few(others, n_rows) else [])
    n_effects = 0 if effects is None else effects.root.shape[1]
    correction = Correction(_POWERS[kind], sandwich.root.shape[1])
    if kind == "hc2":
        correction = Correction.with_df(fit, n_rows, n_effects)
        if effects is not None and effects.swept is not None:
            correction = replace(correction, is_exact=False)
    size = min(sandwich.chunk_rows, correction.most_units(sandwich.n_roots, n_effects))
    step = partial(_of_rows, sandwich, effects, correction)
    return fit.dataset.reduce(step, size, "Standard errors").summed()


def _of_rows(
    sandwich: Sandwich, effects: EffectColumns | None, correction: Correction, rows: Rows
) -> Reliance:
    white, copies = sandwich.whitened(rows, per_copy=True), copies_of(rows)
    if effects is None:
        return correction.of(white.factors, white.gradients, copies)
    white = effects.beside(white, rows)
    swept = white.information * effects.swept_leverages(rows)
    return correction.of(white.factors, white.gradients, copies, swept)
