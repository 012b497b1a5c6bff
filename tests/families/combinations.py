"""A family, a penalty and some kinds of term as one model, and what must hold for any such model.

Each check reaches one answer in two ways that share little code.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import duckdb
import numpy as np
import polars as pl
import pytest
from families.cases import draw
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import special

import leastwise as lw
from leastwise.sklearn import Classifier, Regressor

FAMILIES = {
    "gaussian": {},
    "binomial": {"family": "binomial"},
    "shares": {"family": "binomial", "weights": "w"},
    "multinomial": {},
    "poisson": {"family": "poisson"},
    "negative-binomial": {"family": "negative-binomial"},
    "gamma": {"family": "gamma"},
    "tweedie": {"family": "tweedie"},
    "robust": {"robust": True},
    "quantile": {"quantile": 0.3},
}
PENALTIES = {
    "none": {},
    "ridge": {"ridge": 3.0},
    "lasso": {"lasso": 2.0},
    "elastic net": {"ridge": 3.0, "lasso": 2.0},
}
# What each adds to the formula "y ~ x", and to the options.
TERMS = {
    "plain": (" + z", {}),
    "category": (" + g", {}),
    "basis": (" + spline(u, 3)", {}),
    "offset": (" + offset(o)", {}),
    "smooth": (" + smooth(v, k=5)", {}),
    "shrunk": (" + shrunk(site)", {}),
    "fill": (" + gappy", {"missing": "fill"}),
    "by": ("", {"by": "half"}),
    "weights": ("", {"weights": "w", "weight_kind": "precision"}),
    "hc3": ("", {"se": "hc3"}),
    "cluster": ("", {"cluster": "site"}),
    "hac": ("", {"se": "hac", "lags": 2}),
    "absorbed": (" | firm", {}),
}
_ON_A_LINE = ("gaussian", "robust", "quantile")


def simulate(family, n=240):
    rng, row = np.random.default_rng(0), np.arange(n)
    columns = dict(zip("xzuvo", rng.uniform(-1, 1, (5, n)), strict=True))
    columns |= {"gappy": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n))}
    for name, size in {"g": 3, "firm": 4, "site": 12, "half": 2}.items():
        columns[name] = np.char.add(name, rng.permutation(row % size).astype(str))
    columns |= {"w": rng.integers(2, 6, n), "fold": row % 3}
    eta = 0.9 * columns["x"] + 0.4 * np.sin(3 * columns["v"]) + 0.3 * columns["o"]
    eta += 0.4 * np.char.endswith(columns["site"], "1") - 0.3 * (columns["g"] == "g1")
    if family == "multinomial":
        y = np.array(list("abc"))[(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1)]
    elif family in _ON_A_LINE:
        y = draw("gaussian", eta, rng, None)
    else:
        mean = special.expit(eta) if family in ("binomial", "shares") else np.exp(1 + eta)
        y = draw(family, mean, rng, columns["w"])
    return pl.DataFrame(columns | {"y": y}, nan_to_null=True)


@dataclass
class Case:
    family: str
    penalty: str
    terms: tuple[str, ...]
    folder: object = field(default=None, repr=False)

    def __post_init__(self):
        self.rows, self.formula = simulate(self.family), "y ~ x"
        self.options = FAMILIES[self.family] | PENALTIES[self.penalty]
        for term in (t for t in TERMS if t in self.terms):
            self.formula += TERMS[term][0]
            self.options |= TERMS[term][1]

    def fit(self, rows=None, formula=None, **changed):
        rows = self.rows if rows is None else rows
        return lw.fit(rows, formula or self.formula, **self.options | changed)

    @cached_property
    def model(self):
        return self.fit()

    @cached_property
    def means(self):
        return means(self.model, self.rows)

    @property
    def weights(self):
        return self.rows["w"].to_numpy() if "weights" in self.options else np.ones(len(self.rows))

    def has(self, *terms):
        return bool({*terms} & {*self.terms})


def means(model, rows):
    """By row, and by class if there are classes."""
    return model.predict(rows).select("^p_.*$" if model.classes else "prediction").to_numpy()


def mean_loss(case, model, rows):
    """The loss that `score` and `select` report, and its name, from the textbook formula."""
    y, mean = rows["y"].to_numpy(), means(model, rows)
    weights = rows["w"].to_numpy() if "weights" in case.options else None
    if model.classes:
        own = mean[y.astype(str)[:, None] == np.array(model.classes)]
        return "log_loss", np.average(-np.log(own), weights=weights)
    mean, theta = mean[:, 0], model.statistics[0].get("theta")
    if case.family in ("gaussian", "robust"):
        return "rmse", math.sqrt(np.average((y - mean) ** 2, weights=weights))
    if case.family == "quantile":
        return "pinball_loss", np.average((y - mean) * (0.3 - (y < mean)), weights=weights)
    half = {
        "shares": lambda: special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean),
        "poisson": lambda: special.kl_div(y, mean),
        "negative-binomial": lambda: (
            special.rel_entr(y, mean) - special.rel_entr(y + theta, mean + theta)
        ),
        "gamma": lambda: y / mean - 1 - np.log(y / mean),
        "tweedie": lambda: 2 * (np.sqrt(y) - np.sqrt(mean)) ** 2 / np.sqrt(mean),
    }[case.family]()
    return "deviance", 2 * np.average(half, weights=weights)


def the_slope_of_x_is_optimal(case):
    """The loss's derivative by the intercept is 0, and by x it balances the penalty."""
    if case.has("by") or case.family in ("robust", "quantile", "multinomial"):
        return
    if case.has("shrunk") and case.family != "gaussian":
        return  # Laplace's term moves the minimum: solvers/test_optimality.py allows for it
    model, x, y = case.model, case.rows["x"].to_numpy(), case.rows["y"].to_numpy()
    mean, theta = case.means[:, -1], model.statistics[0].get("theta", math.inf)
    by_family = {"gamma": mean, "tweedie": np.sqrt(mean.clip(0))}
    pulls = case.weights * (y - mean) / by_family.get(case.family, 1 + mean / theta)
    sd = math.sqrt(np.cov(x, aweights=case.weights, ddof=0))
    slope, (ridge, lasso) = (
        model.coef[model.terms.index("x")],
        (case.options.get(name, 0) for name in ("ridge", "lasso")),
    )
    expected = ridge * sd**2 * slope + lasso * sd * np.sign(slope)
    assert_allclose([pulls.sum(), pulls @ x], [0, expected], atol=2e-3)


def a_simpler_model_says_the_same(case):
    rows, formula = case.rows, case.formula
    if case.has("by"):
        mine = (rows["half"] == "half1").to_numpy()
        alone = case.fit(rows.filter(mine), by=None)
        assert_allclose(case.means[mine], means(alone, rows.filter(mine)), atol=1e-5)
        assert_allclose(case.model.group("half1").std_errors, alone.std_errors, rtol=1e-4)
    # Plain columns have an exact quantile, and a robust start of their own.
    if case.has("absorbed") and case.penalty == "none" and case.family not in _ON_A_LINE[1:]:
        listed = case.fit(formula=formula.replace("|", "+"))
        assert_allclose(case.means, means(listed, rows), atol=1e-5)
    if case.has("fill") and not case.has("by"):
        gappy = pl.col("gappy")
        filled = rows.with_columns(gappy.fill_null(gappy.mean()), gap=gappy.is_null().cast(float))
        by_hand = case.fit(filled, formula.replace("gappy", "gappy + gap"), missing="drop")
        assert_allclose(case.means, means(by_hand, filled), atol=1e-5)
    if case.has("offset") and case.family in _ON_A_LINE:
        less = rows.with_columns(pl.col("y") - pl.col("o"))
        without = case.fit(less, formula.replace(" + offset(o)", ""))
        assert_allclose(case.means - rows[["o"]].to_numpy(), means(without, less), atol=1e-5)
    if case.has("hc3", "cluster", "hac"):
        classical = case.fit(se="classical", cluster=None, lags=None)
        assert_allclose(case.model.coef, classical.coef, atol=1e-5)
        assert not np.allclose(case.model.std_errors, classical.std_errors, rtol=1e-6)
    if case.penalty != "none" and case.family != "quantile":  # whose fit moves in jumps
        assert not np.allclose(case.means, means(case.fit(ridge=0, lasso=0), rows), atol=1e-7)


def blocks_do_not_matter(case):
    again = case.fit(block_rows=100)
    assert_allclose(again.coef, case.model.coef, atol=1e-5)
    assert_allclose(again.std_errors, case.model.std_errors, rtol=1e-4)


def intervals_hold_the_prediction(case):
    if "lasso" in case.options or case.has("absorbed"):
        return
    found = case.model.predict(case.rows, interval="confidence")
    lower, upper = (found.select(f"^{end}.*$").to_numpy() for end in ("lower", "upper"))
    assert ((lower < case.means) & (case.means < upper)).all()


def prediction_intervals_hold_most_rows(case):
    # The weights are not the precisions of the simulated rows.
    if "lasso" in case.options or case.has("absorbed", "weights"):
        return
    if case.model.classes or case.family == "quantile":
        return
    found = case.model.predict(case.rows, interval="prediction")
    assert case.rows["y"].is_between(found["lower"], found["upper"]).mean() > 0.88


def scores_are_the_loss(case):
    model, rows = case.model, case.rows
    if case.has("by"):
        model, rows = model.group("half1"), rows.filter(half="half1")
    name, expected = mean_loss(case, model, rows)
    found = case.model.score(case.rows).to_dict()["scores"][-1][name]
    assert_allclose(found, expected, rtol=1e-7)


def select_reports_the_held_out_loss(case):
    if case.has("by"):
        return
    folds = lw.Folds(fold_column="fold")
    found = lw.select(case.rows, case.formula, folds=folds, **case.options)
    assert_allclose(means(found.model, case.rows), case.means, atol=1e-4)
    losses, weights, fold = [], [], case.rows["fold"].to_numpy()
    for held in (fold == k for k in range(3)):
        model = case.fit(case.rows.filter(~held), se="classical", cluster=None, lags=None)
        name, loss = mean_loss(case, model, case.rows.filter(held))
        losses.append(loss**2 if name == "rmse" else loss)
        weights.append(case.weights[held].sum())
    expected = np.average(losses, weights=weights) ** (0.5 if name == "rmse" else 1)
    # Knots, fill values and a family's own parameters come from all the rows.
    rtol = (
        0.05 if "negative" in case.family else 0.01 if case.has("basis", "smooth", "fill") else 1e-3
    )
    if case.family != "robust":
        assert_allclose(found.best.cv_loss, expected, rtol=rtol)


def it_loads_as_it_was_saved(case):
    case.model.save(case.folder / "model.json")
    again = lw.load(case.folder / "model.json")
    assert (again.to_dict(), str(again)) == (case.model.to_dict(), str(case.model))
    assert_frame_equal(again.predict(case.rows), case.model.predict(case.rows))


def the_test_of_x_is_walds(case):
    if "lasso" in case.options or case.has("by"):
        return
    model = case.model
    if "ridge" in case.options:
        with pytest.raises(lw.FitError, match="no tests"):
            model.test("x")
        model = case.fit(se="classical", cluster=None)
    (found,) = model.test("x").to_dict()["tests"]
    at, n_terms = model.terms.index("x"), len(model.terms)
    slopes = np.atleast_1d(model.coef[at])
    covariance = model.covariance[at::n_terms, at::n_terms]
    assert_allclose(np.sqrt(covariance.diagonal()), model.std_errors[at], rtol=1e-7)
    assert_allclose(found["statistic"], slopes @ np.linalg.solve(covariance, slopes), rtol=1e-6)
    assert len(model.test().table) >= 1


def the_effect_of_x_is_the_mean_slope(case):
    if case.has("by"):
        return
    found = case.model.effects(case.rows).table.filter(input="x")["estimate"].to_numpy()
    up, down = (
        means(case.model, case.rows.with_columns(pl.col("x") + step)) for step in (1e-5, -1e-5)
    )
    has_trials = case.family in ("binomial", "multinomial", "shares")
    expected = np.average((up - down) / 2e-5, 0, case.weights if has_trials else None)
    assert_allclose(found, expected[-len(found) :], atol=1e-6)


def equations_predict_the_same(case):
    rows, namespace = case.rows.head(20), {}
    exec(case.model.equation("python"), namespace)
    results = [namespace["predict"](row) for row in rows.iter_rows(named=True)]
    python = np.array([list(r.values()) if isinstance(r, dict) else [r] for r in results])
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("rows", rows.to_arrow())
        sql = database.execute(f"SELECT {case.model.equation('sql')} FROM rows").fetchall()
    assert_allclose([python, sql], [case.means[:20, -python.shape[1] :]] * 2, atol=1e-8)
    assert all(case.model.equation(format) for format in ("text", "latex"))


def scikit_learn_predicts_the_same(case):
    if case.has("by", "hc3", "cluster", "hac"):
        return
    options, formula = {"ridge": 0.0} | case.options, case.formula.removeprefix("y ~ ")
    options.pop("weight_kind", None)
    weights = case.weights if options.pop("weights", None) else None
    X, y = case.rows.drop("y"), case.rows["y"].to_numpy()
    if case.model.classes:
        options.pop("family", None)
        found = Classifier(formula, **options).fit(X, y, weights).predict_proba(X)
    else:
        found = Regressor(formula, **options).fit(X, y, weights).predict(X)[:, None]
    assert_allclose(found, case.means, atol=1e-7)


CHECKS = (
    the_slope_of_x_is_optimal,
    a_simpler_model_says_the_same,
    blocks_do_not_matter,
    intervals_hold_the_prediction,
    prediction_intervals_hold_most_rows,
    scores_are_the_loss,
    select_reports_the_held_out_loss,
    it_loads_as_it_was_saved,
    the_test_of_x_is_walds,
    the_effect_of_x_is_the_mean_slope,
    equations_predict_the_same,
    scikit_learn_predicts_the_same,
)
