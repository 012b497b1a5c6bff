"""The lasso's path, on simulated data. Every contender gets the same strengths and folds.

glmnet is timed inside R, and left out where R lacks it.
"""

import shutil
import subprocess
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from glum import GeneralizedLinearRegressorCV
from measure import against, race, seconds, table
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import leastwise as lw
from leastwise.api.arrays import training_arrays
from leastwise.design.expansion import Expansion
from leastwise.fitting.fit import build_problem
from leastwise.fitting.prepare import prepare
from leastwise.fitting.table import TrainingTable
from leastwise.runners.threads import Threads
from leastwise.settings import Settings, Strength
from leastwise.solvers.choose import choose_solver

FOLDS = 5
GLMNET = """
suppressMessages(library(glmnet))
given <- commandArgs(TRUE); n <- as.integer(given[2]); family <- given[3]
setwd(given[1]); read <- function(name) readBin(name, "double", file.size(name) / 8)
X <- matrix(read("X"), n); y <- read("y"); lambda <- read("lambda")
work <- function() {
  if (given[4] == "path") return(glmnet(X, y, family, lambda = lambda))
  cv.glmnet(X, y, family = family, lambda = lambda, nfolds = 5)$glmnet.fit
}
times <- c()
while (length(times) < 3 && sum(times) < 6) times <- c(times, system.time(fit <- work())[3])
cat(min(times), as.vector(fit$beta[, as.integer(given[5])]))
"""


def simulate(n_rows, n_columns, n_true, shared):
    """Standardised columns, which the peers then need not scale, and a sparse linear predictor."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) + shared * rng.normal(size=(n_rows, 1))
    X -= X.mean(axis=0)
    X /= X.std(axis=0)
    return rng, X, X[:, :n_true] @ rng.normal(size=n_true)


def with_glmnet(X, y, family, lassos, job, index):
    """Its time, and its slopes at one strength; None without R."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X.T, "y": y, "lambda": lassos / len(y)}.items():
            values.astype(float).tofile(Path(folder, name))
        Path(folder, "run.R").write_text(GLMNET)
        command = ["Rscript", f"{folder}/run.R", folder, str(len(y)), family, job, str(index + 1)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"glmnet is left out: {done.stderr.strip().splitlines()[0]}")
        return None
    taken, *slopes = map(float, done.stdout.split())
    return taken, np.array(slopes)


def row(title, times, gaps):
    """`gaps` are the peers' largest differences from leastwise's slopes, over its largest."""
    # The peers stop at their default tolerances, which leave two or three digits.
    if max(gaps.values()) > 2e-2:
        raise SystemExit(f"the coefficients differ: {gaps}")
    return title, seconds(times["leastwise"]), against(times), f"{max(gaps.values()):.0e}"


def gap(theirs, ours):
    return np.abs(theirs - ours).max() / np.abs(ours).max()


def validated(title, X, y, family, name, peer):
    """`peer` cross-validates some strengths, and gives its choice and its slopes there."""
    found = lw.select((X, y), lasso="auto", family=family)
    lassos, n = found.candidates["lasso"].to_numpy(), len(y)

    def slopes(lasso):
        terms = lw.fit_arrays(X, y, lasso=float(lasso), family=family).to_dict()["coefficients"]
        return np.array([term["estimate"] for term in terms[1:]])

    times, answers = race(
        {
            "leastwise": lambda: lw.select((X, y), lasso="auto", family=family),
            name: lambda: peer(lassos / n),
        }
    )
    chosen, theirs = answers[name]
    gaps = {name: gap(theirs, slopes(chosen * n))}
    best = lassos.tolist().index(found.best.lasso)
    if glmnet := with_glmnet(X, y, family, lassos, "validate", best):
        times["cv.glmnet"], gaps["cv.glmnet"] = glmnet[0], gap(glmnet[1], slopes(lassos[best]))
    return row(title, times, gaps)


def tall():
    rng, X, eta = simulate(500_000, 100, 10, 0.5)
    y = eta + rng.normal(0, 2, len(X))

    def peer(alphas):
        fit = LassoCV(alphas=alphas, cv=KFold(FOLDS), n_jobs=-1).fit(X, y)
        return fit.alpha_, fit.coef_

    return validated("Path with 5 folds, 500,000 × 100", X, y, "gaussian", "LassoCV", peer)


def logistic():
    rng, X, eta = simulate(200_000, 50, 10, 0.5)
    y = (rng.random(len(X)) < 1 / (1 + np.exp(-eta / 2))).astype(float)

    def peer(alphas):
        options = {"family": "binomial", "l1_ratio": 1, "cv": KFold(FOLDS)}
        fit = GeneralizedLinearRegressorCV(alphas=alphas, **options).fit(X, y)
        return fit.alpha_, fit.coef_

    return validated("Logistic path with 5 folds, 200,000 × 50", X, y, "binomial", "glum", peer)


def path(X, y, lassos):
    """The slopes at the last strength. No public function gives a path without folds."""
    with Threads() as runner:
        source, formula = training_arrays(X, y, {}, True, runner)

        def follow(data):
            # As a search follows it: without the second look that refines a single fit.
            problem = replace(build_problem(prepare(data, formula), formula), for_validation=True)
            strengths = [Strength(lasso=lasso) for lasso in lassos]
            *_, last = choose_solver(problem).path(problem, strengths)
            return Expansion(problem.design).coefficients(last.coef)[1:, 0]

        return TrainingTable(source, Settings(lasso=1.0), runner, None).open([formula], follow)


def wide():
    rng, X, eta = simulate(500, 20_000, 20, 0.0)
    y = eta + rng.normal(0, 2, len(X))
    lassos = np.abs(X.T @ y).max() * np.geomspace(1, 0.01, 100)
    contenders = {"leastwise": lambda: path(X, y, lassos.tolist())}
    try:
        from skglm import Lasso
    except ImportError:
        print("skglm is left out: it is not installed.")
    else:
        by_columns = np.asfortranarray(X)

        def with_skglm():
            return Lasso().path(by_columns, y, lassos / len(y))[1][: X.shape[1], -1]

        with_skglm()  # compiles it
        contenders["skglm"] = with_skglm
    times, answers = race(contenders)
    if glmnet := with_glmnet(X, y, "gaussian", lassos, "path", len(lassos) - 1):
        times["glmnet"], answers["glmnet"] = glmnet
    gaps = {name: gap(slopes, answers["leastwise"]) for name, slopes in answers.items()}
    return row("Path, 500 × 20,000", times, gaps)


def run():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        header = ["Lasso, 100 strengths", "leastwise", "Peers", "Largest difference"]
        table(header, (work() for work in (tall, logistic, wide)))
