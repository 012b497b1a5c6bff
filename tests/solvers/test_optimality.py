"""Every combination of loss, penalty and structure meets the conditions of a minimum.

The gradient of the loss comes from the textbook formulas and the model's own predictions. Bounded
least squares then looks for the multipliers, subgradients and strengths that must balance it.
"""

import numpy as np
import polars as pl
import pytest
from families.combinations import FAMILIES, means, simulate
from scipy import optimize, special
from scipy.interpolate import BSpline

import leastwise as lw

RIDGE, LASSO = 3.0, 4.0
PENALTIES = {
    "none": {},
    "ridge": {"ridge": RIDGE},
    "lasso": {"lasso": LASSO},
    "elastic net": {"ridge": RIDGE, "lasso": LASSO},
    "monotone": {"decreasing": ["x"], "increasing": ["v", "o"]},
    "monotone lasso": {"increasing": ["x", "v"], "decreasing": ["o"], "lasso": LASSO},
}
STRUCTURES = {
    "plain": "+ v",
    "smooth": "+ smooth(v, k=7)",
    "shrunk": "+ v + shrunk(many)",
    "absorbed": "+ v | site + firm",
    "all": "+ smooth(v, k=7) + shrunk(site) | firm",
}
# Several classes have no one direction, and no one effect to absorb.
ALLOWED = [
    (family, penalty, structure)
    for family in FAMILIES
    for penalty in PENALTIES
    for structure, terms in STRUCTURES.items()
    if family != "multinomial" or not ("monotone" in penalty or "|" in terms)
]


class Conditions:
    """gradient = Σ unknown × direction, where each unknown has bounds."""

    def __init__(self, gradient):
        self.gradient, self.directions, self.bounds = gradient.copy(), [], []

    def allow(self, rows, direction, low=-np.inf, high=np.inf):
        whole = np.zeros(self.gradient.shape)
        whole[rows] = direction
        self.directions.append(whole.ravel() / (size := np.linalg.norm(whole) or 1))
        self.bounds.append((low * size, high * size))

    def residual(self):
        left = self.gradient.ravel()
        if self.directions:
            matrix, bounds = np.transpose(self.directions), np.transpose(self.bounds)
            left = optimize.lsq_linear(matrix, left, bounds, method="bvls", tol=1e-14).fun
        return np.abs(left).max()


def pulls(family, model, rows):
    """Minus each row's derivative by its linear predictors, and the rows on an exact quantile."""
    y, mean = rows["y"].to_numpy()[:, None], means(model, rows)
    parameters, on_fit = model._fitted.parameters, np.zeros(len(y), bool)
    if model.classes:
        found = (y.astype(str) == np.array(model.classes)) - mean
        return found if family == "multinomial" else found[:, 1:], on_fit
    errors = y - mean
    if family == "robust":
        return errors * np.maximum(
            1 - (errors / 4.685061 / parameters["scale"]) ** 2, 0
        ) ** 2, on_fit
    if family == "quantile" and parameters["bandwidths"]:
        return 0.3 - special.expit(-errors / parameters["bandwidths"][0]), on_fit
    if family == "quantile":
        on_fit = np.abs(errors[:, 0]) < 1e-9
        return (0.3 - (errors < 0)) * ~on_fit[:, None], on_fit
    power = {"gamma": 1, "tweedie": 0.5}.get(family, 0)
    weights = rows[["w"]].to_numpy() if family == "shares" else 1
    return weights * errors / np.abs(mean) ** power / (
        1 + mean / parameters.get("theta", np.inf)
    ), on_fit


def laplace_slopes(family, model, rows, x, levels, effects):
    """The slopes of ½·log det(H + λ) by the fixed effects, as the levels' effects follow them.

    Laplace's approximation adds that to the loss of a mixed model.
    """
    y, mean = rows["y"].to_numpy(), means(model, rows)[:, 0]
    power = {"gamma": 1, "tweedie": 0.5}.get(family, 0)
    excess = 1 + mean / model._fitted.parameters.get("theta", np.inf)
    # Each row's expected curvature, the slope of its logarithm, and the observed curvature.
    expected = mean ** (1 - power) / excess
    growth = 1 / excess - power
    observed = expected * (1 + (y / mean - 1) * (1 - growth))
    sums = levels.T @ pulls(family, model, rows)[0][:, 0]
    strength = sums @ effects / (effects @ effects)
    dispersion = strength * model.to_dict()["smoothing"][-1]["sd"] ** 2
    followed = x - levels @ (levels.T * observed @ x / (observed @ levels + strength)[:, None])
    leverage = expected / (levels @ (expected @ levels + strength))
    return dispersion * (leverage * growth) @ followed / 2


def by_class(family, coef, lasso=0.0, ridge=1.0):
    """With the reference's own coefficient, which is the one that the penalty likes best."""
    if family != "multinomial":
        return np.atleast_1d(coef)
    coef = np.append(0, coef)

    def cost(centre):
        return lasso * np.abs(coef - centre).sum() + ridge * np.square(coef - centre).sum() / 2

    between = [coef.mean() + lasso * k / (3 * ridge) for k in (-3, -1, 1, 3) if ridge]
    return coef - min([*coef, *between], key=cost)


def indicators(column):
    return (column.to_numpy()[:, None] == np.unique(column.to_numpy())).astype(float)


@pytest.mark.parametrize(("family", "penalty", "structure"), ALLOWED)
def test_the_fit_is_a_minimum(family, penalty, structure):
    rows = simulate(family).with_columns(many=pl.format("m{}", pl.int_range(240) % 32))
    if family not in ("binomial", "shares", "multinomial"):
        rows = rows.with_columns(y=pl.col("y") * (1 + (pl.int_range(240) % 32 < 12)))
    options, terms = PENALTIES[penalty], STRUCTURES[structure]
    model = lw.fit(rows, f"y ~ x + z + o {terms}", **FAMILIES[family], **options)
    coef = dict(zip(model._fitted.design.names, model._fitted.estimates, strict=True))
    plain = [name for name in "xzov" if name in coef]
    blocks = {"1": np.ones((240, 1)), "plain": rows[plain].to_numpy()}
    blocks |= {name: indicators(rows[name]) for name in ("many", "site", "firm") if name in terms}
    if "smooth" in terms:
        (knots,) = next(p for p in model._fitted.design.pieces if hasattr(p, "knots")).knots
        spline = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2), 3)
        blocks["smooth"] = spline(rows["v"].to_numpy())
    x, (found, on_fit) = np.hstack(list(blocks.values())), pulls(family, model, rows)
    ends = np.cumsum([block.shape[1] for block in blocks.values()])
    at = {
        name: slice(end - blocks[name].shape[1], end)
        for name, end in zip(blocks, ends, strict=True)
    }
    conditions = Conditions(x.T @ found)

    for row in x[on_fit]:
        conditions.allow(slice(None), -row[:, None], -0.7, 0.3)
    signs = dict.fromkeys(options.get("increasing", ()), 1) | dict.fromkeys(
        options.get("decreasing", ()), -1
    )
    for j, name in enumerate(plain, 1):
        sd = np.cov(x[:, j], aweights=rows["w"] if family == "shares" else None, ddof=0) ** 0.5
        lasso, ridge = options.get("lasso", 0) * sd, options.get("ridge", 0) * sd**2
        own = by_class(family, coef[name], lasso, ridge)
        assert (signs.get(name, 0) * own >= 0).all()
        conditions.gradient[j] -= ridge * own + lasso * np.sign(own)
        for k in np.flatnonzero(own == 0):
            low, high = (np.inf if signs.get(name) == side else lasso for side in (1, -1))
            conditions.allow((j, k), 1, -low, high + 1e-12)
    for name in (name for name in ("many", "site") if f"shrunk({name})" in terms):
        effects = [
            by_class(family, coef[f"shrunk({name})[{v}]"]) for v in np.unique(rows[name].to_numpy())
        ]
        conditions.allow(at[name], effects, low=0)
        if model._fitted.mixed == "laplace" and family in (
            "poisson",
            "tweedie",
            "negative-binomial",
        ):
            fixed = slice(at[name].start)
            known = x[:, fixed], blocks[name], np.ravel(effects)
            conditions.gradient[fixed, 0] -= laplace_slopes(family, model, rows, *known)
    if "smooth" in terms:
        heights = np.array([by_class(family, c) for n, c in coef.items() if "smooth" in n])
        allow_smooth(conditions, at["smooth"], spline, heights, "monotone" in penalty)
    assert conditions.residual() < 2e-3


def allow_smooth(conditions, at, spline, heights, rises):
    """The penalty is on ∫f″². Another is on the line, and the curve is held to average 0."""
    knots = np.unique(spline.t)
    nodes, weights = np.polynomial.legendre.leggauss(2)
    points = (knots[:-1, None] + np.diff(knots)[:, None] * (nodes + 1) / 2).ravel()
    bends = spline(points, 2)
    conditions.allow(
        at, bends.T * np.outer(np.diff(knots), weights).ravel() @ bends @ heights, low=0
    )
    line = np.convolve(spline.t[1:-1], np.ones(3) / 3, "valid")
    for k in range(heights.shape[1]):
        conditions.allow((at, k), line - line.mean())
    if rises:
        grid = np.linspace(knots[0] - 1, knots[-1] + 1, 500).clip(knots[0], knots[-1])
        assert (spline(grid, 1) @ heights).min() > -1e-9
        # The slope's Bernstein coefficients, on each stretch between knots.
        slopes, middles = spline(knots, 1), spline(knots[:-1] + np.diff(knots) / 2, 1)
        for normal in [*slopes, *(2 * middles - (slopes[:-1] + slopes[1:]) / 2)]:
            if abs(normal @ heights) < 1e-8:
                conditions.allow(at, -normal[:, None], low=0)
