"""Simulated tables for the checks in `fit`: correct models, and models with one fault each."""

from collections import Counter

import numpy as np

import leastwise as lw
from leastwise.notes import INFORMATIVE

LINE = "y ~ a + b + c"


def inputs(n_rows, rng):
    return dict(zip("abc", rng.normal(size=(3, n_rows)), strict=True))


def linear(errors=lambda x, rng: rng.normal(size=len(x["a"])), formula=LINE, **options):
    """y = a + b + c + errors."""

    def fit(n_rows, rng):
        x = inputs(n_rows, rng) | {"g": rng.choice(list("pqrst"), n_rows)}
        return lw.fit(x | {"y": x["a"] + x["b"] + x["c"] + errors(x, rng)}, formula, **options)

    return fit


def general(draw, bend=0.0, **options):
    """The linear predictor is (a + b + c) / 3 + bend * a²."""

    def fit(n_rows, rng):
        x = inputs(n_rows, rng) | {"trials": np.full(n_rows, 20)}
        eta = (x["a"] + x["b"] + x["c"]) / 3 + bend * x["a"] ** 2
        # A lone count of 99 would be refused as a likely code for missing.
        return lw.fit(lw.read(x | {"y": draw(eta, rng)}, not_na=["99"]), LINE, **options)

    return fit


def noise(x, rng):
    return rng.normal(size=len(x["a"]))


def memory(x, rng):
    errors = noise(x, rng)
    for row in range(1, len(errors)):
        errors[row] += 0.7 * errors[row - 1]
    return errors


def typo(x, rng):
    errors = noise(x, rng)
    x["a"][0], errors[0] = 3, 12
    return errors


def masking(x, rng):
    """A tenth of the rows lie together, far out along a and far below the line."""
    errors = noise(x, rng)
    rows = rng.choice(len(errors), len(errors) // 10, replace=False)
    x["a"][rows] = rng.normal(6, 0.3, len(rows))
    errors[rows] -= 12
    return errors


def many_inputs(n_rows, rng):
    x = rng.normal(size=(min(20, n_rows // 5), n_rows))
    columns = {f"x{j}": values for j, values in enumerate(x)}
    return lw.fit(columns | {"y": x.sum(axis=0) + rng.normal(size=n_rows)}, "y ~ .")


def skewed_input(n_rows, rng):
    x = np.sort(rng.lognormal(size=n_rows))
    return lw.fit({"x": x, "y": x + rng.normal(size=n_rows)}, "y ~ x")


def counts(eta, rng):
    return rng.poisson(np.exp(eta))


def classes(eta, rng):
    return 2 * eta + rng.logistic(size=len(eta)) > 0


CORRECT = {
    "least squares": linear(),
    "with up to 20 inputs": many_inputs,
    "with a skewed, sorted input": skewed_input,
    "with a category and a spline": linear(formula="y ~ spline(a, 4) + b + c + g"),
    "with ridge and HC3": linear(ridge=3, se="hc3"),
    "with a smooth and shrunk levels": linear(formula="y ~ smooth(a, k=8) + b + c + shrunk(g)"),
    "with absorbed levels": linear(formula="y ~ a + b + c | g"),
    "with the lasso": linear(lasso=2),
    "logistic": general(classes, firth=True),
    "binomial shares": general(
        lambda eta, rng: rng.binomial(20, 1 / (1 + np.exp(-eta))) / 20,
        family="binomial",
        weights="trials",
    ),
    "Poisson": general(counts, family="poisson"),
    "negative binomial": general(
        lambda eta, rng: rng.poisson(rng.gamma(2, np.exp(eta + 1) / 2)), family="negative-binomial"
    ),
    "Gamma": general(lambda eta, rng: rng.gamma(2, np.exp(eta) / 2), family="gamma"),
    "Tweedie": general(
        lambda eta, rng: rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2),
        family="tweedie",
    ),
}

# Each with the note that it should get.
FAULTS = {
    "a missed a²/2": (linear(lambda x, rng: noise(x, rng) + x["a"] ** 2 / 2), "curvature"),
    "a missed a²/4, Poisson": (general(counts, 0.25, family="poisson"), "curvature"),
    "errors times exp(0.4a)": (
        linear(lambda x, rng: noise(x, rng) * np.exp(0.4 * x["a"])),
        "unequal-spread",
    ),
    "log-normal errors": (linear(lambda x, rng: np.exp(noise(x, rng))), "skewed"),
    "AR(0.7) errors": (linear(memory), "serial-correlation"),
    "one row off by 12": (linear(typo), "influential-rows"),
    "a tenth of the rows in a far cluster": (linear(masking), "influential-rows"),
    "least squares on small counts": (
        general(lambda eta, rng: counts(2 * eta, rng)),
        "negative-predictions",
    ),
}


def note_rates(fit, n_rows, repeats):
    """The share of runs with each note, and under "any" with some note that is not mere fact."""
    found, rng = Counter(), np.random.default_rng(n_rows)
    for _ in range(repeats):
        codes = {note.code for note in fit(n_rows, rng).notes}
        found.update([*codes, "any"] if codes - INFORMATIVE else codes)
    return Counter({code: count / repeats for code, count in found.items()})
