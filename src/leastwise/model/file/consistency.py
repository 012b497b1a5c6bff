"""Checks that the parts of a loaded model fit each other, so that using it cannot crash."""

import math
from collections.abc import Mapping

import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.detail import BINS, Detail, Ranks, last_position
from leastwise.design.encode import Encoder
from leastwise.design.factors import check_numeric
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name
from leastwise.model.fitted import Fitted
from leastwise.model.smoothing import spreads_of


def check_consistent(fitted: Fitted) -> None:
    """Raises ValueError, or whatever error the first bad part causes."""
    design, family = fitted.design, fitted.distribution
    _check_design(design, fitted)
    p, q = len(design.columns), family.n_predictors(len(design.output_names))
    _require(p > 0 and q > 0 and bool(design.classes) != bool(design.outputs), "outputs")
    _require(bool(design.classes) or not family.models_classes, "classes")
    for array in (fitted.estimates, fitted.std_errors, fitted.coef):
        _require(array.shape == (p, q), "coefficients")
    _require(np.isfinite(fitted.coef).all() and fitted.settings.ridge.value >= 0, "coefficients")
    _require(len(fitted.statistics) == (1 if family.models_classes else q), "statistics")
    needed = {"df_model", "df_residual", "residual_sd" if family.is_least_squares else "deviance"}
    for entry in fitted.statistics:
        texts = [key for key, value in entry.items() if isinstance(value, str)]
        _require(texts == ["output"] and needed <= entry.keys(), "statistics")
    for found in fitted.inputs.values():
        _require(found.type.is_labels or None not in (found.low, found.high), "ranges")
    _require(fitted.settings.weights in (None, *fitted.inputs), "weights")
    if (uncertainty := fitted.uncertainty) is not None:
        count, size, _ = uncertainty.roots.shape
        _require(size == p and count in (q, q if family.models_classes else 1), "covariance")
        _require(uncertainty.scales.shape == (q,), "covariance")
        uncertainty.own_root(q - 1)
        if uncertainty.surplus is not None:
            _require(uncertainty.surplus.shape[:-1] == (count, size), "covariance")
        if (support := uncertainty.support) is not None:
            _require(support.axes.shape[1:] == (p, len(support.inverse_df)), "covariance")
            fitted.freedom.of_coefficients(q)
        if (mixed := fitted.freedom.mixed) is not None:
            _require(len(mixed.of_coefficients) == design.n_fixed, "degrees of freedom")
        _require(uncertainty.withheld in (None, *(n.code for n in fitted.notes)), "notes")
    penalised = [t.name for t in design.listed_terms if t.size and t.kind in ("smooth", "shrunk")]
    _require([found.term for found in fitted.smoothing] == penalised, "smooth terms")
    for term, spread in spreads_of(fitted):
        n_levels = len(design.category_of(term).levels)
        _require(spread.shape == (term.width,) * 2 and term.size == n_levels * term.width, "levels")
    _require(fitted.ceiling is None or fitted.ceiling > 0, "predictions")
    spreads = () if fitted.selection is None else fitted.selection.spreads
    _require(len(spreads) in (0, q) and all(s.is_whole for s in spreads), "validated intervals")
    for beyond in () if fitted.selection is None else fitted.selection.beyond:
        whole = all(s.is_whole and (s.drift or beyond.kind != "later") for s in beyond.spreads)
        _require(len(beyond.spreads) in (0, q) and whole, "validated intervals")
    _require(fitted.series is None or len(fitted.series.errors) > 0, "forecast errors")
    if fitted.detail is not None:
        _check_detail(fitted.detail, {n: fitted.inputs[n].type for n in fitted.predictors}, q)
    whole = all(spread.is_whole for spread in fitted.spreads if spread)
    _require(len(fitted.spreads) in (0, q) and whole, "prediction intervals")
    _require(len(fitted.smearing) in (0, q), "smearing factors")
    if (constraints := fitted.constraints) is not None:
        _require(constraints.null.shape == (p, len(constraints.tolerance)), "dependencies")
        _require(constraints.tolerance.ndim == 1, "dependencies")
    if (test := fitted.anderson_rubin) is not None:
        count = test.effects.shape[-1]
        shapes = (test.effects.shape, test.covariance.shape) == ((2, count), (3, count, count))
        positive = min(count, test.step, test.df, test.factor) > 0
        _require(shapes and positive and 0 <= test.column < p, "instruments")
    if (means := fitted.means) is not None:
        known = fitted.summarises_columns if means.columns is None else means.columns.shape == (p,)
        _require(known and len(means.offsets) == len(design.offsets), "means")
        n_means = -1 if means.blocks is None else means.blocks.size
        _require(not fitted.detail or n_means == len(fitted.detail.blocks) * q, "means")
    _require(len(fitted.profile) in (0, p * bool(design.curve)), "intervals")
    if fitted.memory is not None:
        _require(fitted.memory.factor.shape[1:] == (design.width,), "summary")


def _check_design(design: Design, fitted: Fitted) -> None:
    types = {name: found.type for name, found in fitted.inputs.items()}
    _require(all(types[name].kind != "text" for name in design.plain_inputs), "terms")
    for variable in (*(() if design.plain_inputs else design.variables), *design.outputs):
        check_numeric(parse_expression(variable.expression), types)
    for text in design.offsets:
        check_numeric(parse_expression(text), types)
    for variable in (*design.variables, *design.outputs):
        _require(math.frexp(variable.scale)[0] == 0.5, "scales")
    sizes = []
    for piece in (*design.pieces, *filter(None, [design.classes])):
        if isinstance(piece, Category):
            _check_category(piece, types)
            sizes.append(len(piece.levels))
            continue
        for text in piece.inputs:
            check_numeric(parse_expression(text), types)
        with np.errstate(all="raise", under="ignore"):
            sizes.append(piece.evaluate([np.zeros(1) for _ in piece.inputs]).shape[1])
    _require(len(design.names) == len(design.columns), "names")
    for column in design.columns:
        for number, exponent in column.powers:
            _require(0 <= number < len(design.variables), "terms")
            _require(0 < exponent <= limits.FORMULA_LENGTH.most, "powers")
        for number, index in column.parts:
            _require(0 <= number < len(design.pieces) and 0 <= index < sizes[number], "terms")
    for term in design.listed_terms:
        _require(0 <= term.start <= term.stop <= len(design.columns), "terms")
    _require(types.keys() >= {*design.fills, *design.bounds}, "inputs")
    Encoder(design)


def _check_detail(detail: Detail, types: Mapping[str, ColumnType], n_predictors: int) -> None:
    for axis in detail.axes:
        if isinstance(axis, Ranks):
            check_numeric(parse_expression(axis.expression), types)
            _require(axis.edges.ndim == 1 and (np.diff(axis.edges) >= 0).all(), "edges")
        else:
            _check_category(axis, types)
    _require(detail.constant.shape == (n_predictors,), "details")
    for table in detail.tables:
        _require(table.effects.shape == (len(table.cells), n_predictors), "tables")
        _require(table.cells.ndim == 1 and (np.diff(table.cells) > 0).all(), "tables")
        for axis_number, width, shift, bins in table.cuts:
            last = last_position(detail.axes[axis_number])
            _require(0 <= shift < width <= BINS and bins == (last + shift) // width + 1, "tables")
    for block in detail.blocks:
        eta = block.eta(np.zeros((len(detail.axes), 1), np.intp))
        _require(eta.shape == (1, n_predictors) and np.isfinite(block.effects).all(), "details")


def _check_category(category: Category, types: Mapping[str, ColumnType]) -> None:
    node, size = parse_expression(category.expression), len(category.levels)
    _require(size > 0 and len(category.shares) in (0, size), "levels")
    if category.margins:
        _require(len(category.cells) == size, "levels")
        for margin in category.margins:
            _check_category(margin, types)
    elif isinstance(node, Name) and types[node.name].is_labels:
        _require(category.values is None, "levels")
    else:
        check_numeric(node, types)
        _require(len(category.values or ()) == size, "levels")


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} do not fit the rest")
