"""Classifiers, with standard errors, to six digits. The data is simulated."""

import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from measure import against, agree, race, seconds, table
from sklearn.linear_model import LogisticRegression

import leastwise as lw


def simulate(n_rows, n_columns, n_classes):
    """Columns with a correlation of 0.3, already scaled: the best case for L-BFGS."""
    rng = np.random.default_rng(0)
    X = 0.7**0.5 * rng.normal(size=(n_rows, n_columns)) + 0.3**0.5 * rng.normal(size=(n_rows, 1))
    scores = X @ rng.normal(size=(n_columns, n_classes)) / n_columns**0.5
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def ours(X, y):
    model = lw.fit_arrays(X, y, family="binomial" if y.max() == 1 else "multinomial")
    return model.coef.ravel("F"), model.std_errors.ravel("F")


def errors_from(X, probabilities):
    """What a user must add to a peer that gives no standard errors."""
    design, others = sm.add_constant(X, has_constant="add"), probabilities[:, 1:]
    blocks = {}
    for j in range(others.shape[1]):
        for k in range(j + 1):
            scaled = design * np.sqrt(others[:, j] * np.abs((j == k) - others[:, k]))[:, None]
            blocks[j, k] = blocks[k, j] = (1 if j == k else -1) * (scaled.T @ scaled)
    size = range(others.shape[1])
    return np.sqrt(np.linalg.inv(np.block([[blocks[j, k] for k in size] for j in size])).diagonal())


def with_scikit_learn(solver, tolerance, X, y):
    model = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1_000).fit(X, y)
    coef = np.column_stack([model.intercept_, model.coef_])
    return (coef if len(coef) == 1 else coef[1:] - coef[0]).ravel(), errors_from(
        X, model.predict_proba(X)
    )


def with_glum(tolerance, X, y):
    model = GeneralizedLinearRegressor(
        family="binomial", alpha=0, gradient_tol=tolerance, robust=False
    )
    model.fit(X, y)
    # Its errors carry a factor for small samples that the others' do not.
    errors = model.std_errors(X, y, dispersion=1.0) * (1 - (X.shape[1] + 1) / len(X)) ** 0.5
    return [model.intercept_, *model.coef_], errors


def with_statsmodels(X, y):
    fit = (sm.Logit if y.max() == 1 else sm.MNLogit)(y, sm.add_constant(X), check_rank=False).fit(
        disp=0
    )
    return fit.params.ravel("F"), fit.bse.ravel("F")


def loosest(peer, X, y, expected):
    """The peer at the loosest tolerance that gives six digits, or None if none does."""
    for exponent in range(4, 11):
        found = np.asarray(peer(10.0**-exponent, X, y)[0])
        if np.abs(found - expected).max() <= 1e-6 * np.abs(expected).max():
            return partial(peer, 10.0**-exponent, X, y)
    return None


def compare(n_rows, n_columns, n_classes):
    X, y = simulate(n_rows, n_columns, n_classes)
    peers = {
        f"scikit-learn {s}": partial(with_scikit_learn, s) for s in ("lbfgs", "newton-cholesky")
    }
    peers |= {"glum": with_glum} if n_classes == 2 else {}
    expected = ours(X, y)[0]
    tuned = {name: loosest(peer, X, y, expected) for name, peer in peers.items()}
    contenders = {
        "leastwise": partial(ours, X, y),
        **tuned,
        "statsmodels": partial(with_statsmodels, X, y),
    }
    times, answers = race({name: work for name, work in contenders.items() if work}, patience=4)
    agree({name: answer[:1] for name, answer in answers.items()}, 6)
    agree(answers, 4)
    short = "".join(f"; {name} never reaches 6 digits" for name, work in tuned.items() if not work)
    return (
        f"{n_rows:,} × {n_columns}, {n_classes} classes",
        seconds(times["leastwise"]),
        against(times) + short,
    )


def run():
    warnings.simplefilter("ignore")
    shapes = [(2_000_000, 20, 2), (500_000, 100, 2), (200_000, 30, 6)]
    table(["Logistic", "leastwise", "Peers"], (compare(*shape) for shape in shapes))
