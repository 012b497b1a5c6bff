"""Counts and amounts: speed with standard errors, and the coverage of intervals. All simulated."""

import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from logistic import loosest
from measure import against, agree, race, seconds, table
from sklearn.linear_model import GammaRegressor, PoissonRegressor

import leastwise as lw

THETA, SHAPE, TRIALS = 3.0, 4.0, 20
DRAWS = {
    "poisson": lambda rng, mean: rng.poisson(mean),
    "negative-binomial": lambda rng, mean: rng.negative_binomial(THETA, THETA / (THETA + mean)),
    "gamma": lambda rng, mean: rng.gamma(SHAPE, mean / SHAPE),
    "tweedie": lambda rng, mean: rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
    "binomial": lambda rng, mean: rng.binomial(TRIALS, mean) / TRIALS,
}


def simulate(family, n_rows=2_000_000, n_columns=20):
    """Columns with a correlation of 0.3, already scaled: the best case for L-BFGS."""
    rng = np.random.default_rng(0)
    X = 0.7**0.5 * rng.normal(size=(n_rows, n_columns)) + 0.3**0.5 * rng.normal(size=(n_rows, 1))
    mean = np.exp(1 + X @ rng.normal(size=n_columns) / n_columns**0.5 / 2)
    return X, DRAWS[family](rng, mean).astype(float)


def ours(family, X, y):
    model = lw.fit_arrays(X, y, family=family)
    return model.coef, model.std_errors


def errors_from(X, y, mean, variance, estimate_dispersion):
    """What a user must add to a peer that gives no standard errors."""
    scaled = sm.add_constant(X, has_constant="add") * (mean / np.sqrt(variance))[:, None]
    dispersion = 1.0
    if estimate_dispersion:
        dispersion = np.sum(np.square(y - mean) / variance) / (len(y) - scaled.shape[1])
    return np.sqrt(dispersion * np.linalg.inv(scaled.T @ scaled).diagonal())


def with_scikit_learn(family, solver, tolerance, X, y):
    kind = PoissonRegressor if family == "poisson" else GammaRegressor
    model = kind(alpha=0, solver=solver, tol=tolerance, max_iter=1_000).fit(X, y)
    mean = model.predict(X)
    variance = mean if family == "poisson" else mean**2
    return [model.intercept_, *model.coef_], errors_from(X, y, mean, variance, family == "gamma")


def with_glum(family, theta, tolerance, X, y):
    """It is told the negative binomial's θ, which the others must find."""
    name = f"negative.binomial({1 / theta})" if theta else family
    model = GeneralizedLinearRegressor(family=name, alpha=0, gradient_tol=tolerance).fit(X, y)
    mean = model.predict(X)
    variance = mean**2 if family == "gamma" else mean + mean**2 / (theta or np.inf)
    return [model.intercept_, *model.coef_], errors_from(X, y, mean, variance, family == "gamma")


def with_statsmodels(family, X, y):
    design = sm.add_constant(X)
    if family == "negative-binomial":
        fit = sm.NegativeBinomial(y, design, check_rank=False).fit(method="newton", disp=0)
        return fit.params[:-1], fit.bse[:-1]
    kind = (
        sm.families.Poisson() if family == "poisson" else sm.families.Gamma(sm.families.links.Log())
    )
    fit = sm.GLM(y, design, kind).fit()
    return fit.params, fit.bse


def compare(family):
    X, y = simulate(family)
    model = lw.fit_arrays(X, y, family=family)
    peers = {"glum": partial(with_glum, family, model.statistics[0].get("theta"))}
    if family != "negative-binomial":
        for solver in ("lbfgs", "newton-cholesky"):
            peers[f"scikit-learn {solver}"] = partial(with_scikit_learn, family, solver)
    tuned = {name: loosest(peer, X, y, model.coef) for name, peer in peers.items()}
    contenders = {"leastwise": partial(ours, family, X, y)}
    contenders |= {name: work for name, work in tuned.items() if work}
    times, answers = race(
        contenders | {"statsmodels": partial(with_statsmodels, family, X, y)}, patience=4
    )
    agree({name: answer[:1] for name, answer in answers.items()}, 6)
    agree(answers, 3)
    short = "".join(f"; {name} never reaches 6 digits" for name, work in tuned.items() if not work)
    return family, seconds(times["leastwise"]), against(times) + short


def coverage(family, link, n_runs=1_000, n_rows=200):
    """How often 95% intervals hold the true slope, the true mean and a new response."""
    rng, held = np.random.default_rng(0), []
    inverse = {"log": np.exp, "logit": lambda eta: 1 / (1 + np.exp(-eta))}[link]
    weights = {"weights": "trials"} if family == "binomial" else {}
    for _ in range(n_runs):
        x = rng.uniform(-1, 1, (2, n_rows))
        mean = inverse(1 + 0.7 * x)
        y, trials = DRAWS[family](rng, mean), np.full(n_rows, TRIALS)
        model = lw.fit({"x": x[0], "y": y[0], "trials": trials}, "y ~ x", family=family, **weights)
        slope, shares = model.coefficients.row(1, named=True), []
        for interval, truth in (("confidence", mean[1]), ("prediction", y[1])):
            ends = model.predict({"x": x[1], "trials": trials}, interval=interval)
            shares.append(
                np.mean((ends["lower"].to_numpy() <= truth) & (truth <= ends["upper"].to_numpy()))
            )
        held.append([slope["lower"] <= 0.7 <= slope["upper"], *shares])
    return family, *(f"{share:.1%}" for share in np.mean(held, axis=0))


def run():
    warnings.simplefilter("ignore")
    timed = ("poisson", "gamma", "negative-binomial")
    table(["2,000,000 × 20", "leastwise", "Peers"], map(compare, timed))
    rows = (coverage(family, "logit" if family == "binomial" else "log") for family in DRAWS)
    table(["Coverage of 95% intervals", "Slope", "Mean", "New response"], rows)
