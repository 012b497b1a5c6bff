"""Simulated problems, and their minima found without leastwise."""

import numpy as np
from oracles import logistic_ridge
from scipy import sparse

METHODS = ["gd", "momentum", "sgd", "adam", "lbfgs", "cg"]
CLASSES = {"gaussian": 0, "binomial": 2, "multinomial": 3}


def narrow(family="gaussian", n=200, seed=0):
    """Correlated columns with unlike units and origins, a response and weights."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, 3)) + 0.6 * rng.normal(size=(n, 1))
    return Z * [1, 30, 0.02] + [5, -100, 0], response(Z, family, rng), rng.uniform(0.3, 3, n)


def words(family="gaussian", n=900, p=520, seed=0):
    """A sparse matrix with eight entries a row, a response and weights."""
    rng = np.random.default_rng(seed)
    places = np.repeat(np.arange(n), 8), rng.permutation(8 * n) % p
    X = sparse.csr_array((rng.uniform(0.5, 2, 8 * n), places), shape=(n, p))
    return X, response(X / 3, family, rng), rng.uniform(0.3, 3, n)


def response(Z, family, rng):
    k = max(CLASSES[family], 1)
    scores = Z @ (np.cos(np.outer(np.arange(Z.shape[1]), np.arange(1, k + 1)) + 0.5))
    if family == "gaussian":
        return 3 + scores[:, 0] + rng.normal(size=len(scores))
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def minimum(X, y, family="gaussian", ridge=0.0, weights=None, standardize=True):
    """Laid out like `Model.coef`: from the normal equations, or from scikit-learn."""
    X = X.toarray() if sparse.issparse(X) else X
    weights = np.ones(len(X)) if weights is None else weights
    means = np.average(X, 0, weights)
    sizes = np.sqrt(np.average((X - means) ** 2, 0, weights))
    sizes = np.where(sizes > 0, sizes, 1) if standardize else np.ones(len(means))
    Z = (X - means) / sizes
    if family == "gaussian":
        gram = (Z.T * weights) @ Z + ridge * np.eye(len(means))
        slopes = np.linalg.solve(gram, (Z.T * weights) @ y).reshape(len(means), -1)
        middle = np.average(y, 0, weights)
    else:
        coef = logistic_ridge(Z, np.asarray(y), ridge, np.asarray(weights))
        slopes, middle = coef[1:], coef[0]
        if len(middle) > 1:
            slopes, middle = slopes[:, 1:] - slopes[:, :1], middle[1:] - middle[0]
    slopes = slopes / sizes[:, None]
    return np.vstack([middle - means @ slopes, slopes]).squeeze()


def gap(found, expected):
    """The largest error, as a share of the largest coefficient."""
    return np.abs(found - expected).max() / np.abs(expected).max()


def solver(model):
    return model.to_dict()["solver"]


def message(result, code):
    (found,) = (note.message for note in result.notes if note.code == code)
    return found
