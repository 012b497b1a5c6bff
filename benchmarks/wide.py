"""Wide models to six digits, and where descent overtakes a direct solve. The data is simulated."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
from measure import against, agree, race, seconds, table
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

import leastwise as lw

PENALTY = 1.0  # scikit-learn's default


def zipf(uniform, n_columns):
    ends = np.cumsum(1 / np.arange(1, n_columns + 1))
    return np.searchsorted(ends, ends[-1] * uniform)


def cubic(uniform, n_columns):
    return np.floor(n_columns * uniform**3)


def words(n_rows, n_columns, law=zipf, entries=20):
    """Counts of words whose frequencies follow some law, and a noisy score for each row."""
    rng = np.random.default_rng(0)
    columns = law(rng.random(n_rows * entries), n_columns).astype(np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * np.int32(entries)
    X = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(n_rows, n_columns))
    X.sum_duplicates()
    scores = X @ rng.normal(size=n_columns) / entries**0.5
    return X, scores - scores.mean() + rng.logistic(size=n_rows)


def dense(n_rows, n_columns):
    """Columns with a correlation of 0.3."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    X += (0.3 / 0.7) ** 0.5 * rng.normal(size=(n_rows, 1))
    return X, X @ rng.normal(size=n_columns) / n_columns**0.5 + rng.normal(size=n_rows)


def ours(X, y, solver="auto"):
    return lw.fit_arrays(X, y, ridge=lw.Ridge(PENALTY, standardize=False), solver=solver).coef


def with_scikit_learn(solver, tolerance, X, y):
    options = {"solver": solver, "tol": tolerance, "max_iter": 5_000}
    is_class = y.dtype == bool
    model = LogisticRegression(**options) if is_class else Ridge(PENALTY, **options)
    model.fit(X, y)
    return np.append(model.intercept_, model.coef_)


def memory(X, y):
    """The most that a fit allocates, as a multiple of the matrix's size."""
    parts = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
    tracemalloc.start()
    ours(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / sum(part.nbytes for part in parts):.2f}×"


def compare(name, X, y, peers):
    """`peers` gives each solver's tolerance. They are too slow to search for the loosest."""
    contenders = {"leastwise": partial(ours, X, y)}
    for solver, tolerance in peers.items():
        contenders[f"scikit-learn {solver}"] = partial(with_scikit_learn, solver, tolerance, X, y)
    times, answers = race(contenders, rounds=3, patience=8)
    agree(answers, 3)
    expected = answers.pop("leastwise")
    gaps = [np.abs(found - expected).max() / np.abs(expected).max() for found in answers.values()]
    return (
        f"{name}, {X.shape[0]:,} × {X.shape[1]:,}",
        seconds(times["leastwise"]),
        memory(X, y),
        against(times),
        "; ".join(f"{-np.log10(gap):.1f}" for gap in gaps),
    )


def as_accurate(X, y):
    """The loosest tolerance at which sparse_cg is within half a digit of leastwise's accuracy."""
    exact = with_scikit_learn("cholesky", 0, X, y)
    allowed = 10**0.5 * np.abs(ours(X, y) - exact).max()
    return next(
        tolerance
        for tolerance in 10.0 ** -np.arange(6, 16)
        if np.abs(with_scikit_learn("sparse_cg", tolerance, X, y) - exact).max() <= allowed
    )


def goals(share):
    X, y = words(int(500_000 * share), int(100_000 * share))
    yield compare("Sparse ridge, Zipf's law", X, y, {"sparse_cg": 1e-9, "lsqr": 1e-10})
    X, y = words(*X.shape, cubic)
    yield compare("Sparse ridge, column = ⌊p·u³⌋", X, y, {"sparse_cg": 1e-8, "lsqr": 1e-9})
    # Of the other solvers, liblinear penalises the intercept and lbfgs is far slower.
    X, y = words(int(200_000 * share), int(50_000 * share))
    yield compare("Sparse logistic", X, y > 0, {"newton-cg": 1e-9})
    X, y = dense(int(2_000 * share), int(20_000 * share))
    yield compare("Dense ridge", X, y, {"cholesky": 0, "sparse_cg": 1e-6, "lsqr": 1e-8})
    yield compare("The same at equal accuracy", X, y, {"sparse_cg": as_accurate(X, y)})


def crossover(name, X, y):
    times, answers = race({s: partial(ours, X, y, s) for s in ("direct", "cg")}, 2, patience=2)
    agree({"leastwise": answers["cg"], "direct": answers["direct"]}, 5)
    ridge = lw.Ridge(PENALTY, standardize=False)
    chosen = lw.fit_arrays(X, y, ridge=ridge).to_dict()["solver"]["name"]
    return f"{name}, {X.shape[0]:,} × {X.shape[1]:,}", *map(seconds, times.values()), chosen


def run(share=1.0):
    """`share` scales the problems down, for a trial."""
    warnings.simplefilter("ignore")
    header = ["Wide", "leastwise", "Its memory, over the matrix's", "Peers", "Digits that agree"]
    table(header, goals(share))
    kinds, n_rows = {"Dense": dense, "Sparse": words}, int(10_000 * share)
    table(
        ["Ridge", "direct", "cg", "auto chooses"],
        (crossover(name, *kinds[name](n_rows, p)) for name in kinds for p in (600, 1_200, 2_000)),
    )
