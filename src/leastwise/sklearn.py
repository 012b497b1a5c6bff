"""scikit-learn estimators over the engine: `Regressor`, `Classifier` and `Features`."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leastwise.api import matrices
from leastwise.api.fit import fit, fit_arrays
from leastwise.api.model import Model
from leastwise.api.table import source_of
from leastwise.data.arrays import Arrays, as_sparse_rows, is_scipy_sparse
from leastwise.errors import FitError
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix
from leastwise.settings import Ridge

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
    from sklearn.utils import multiclass, validation
    from sklearn.utils.validation import validate_data
except ImportError as error:
    raise ImportError(
        "leastwise.sklearn needs scikit-learn 1.9 or later.\n"
        'Install it with: pip install "leastwise[sklearn]"'
    ) from error

__all__ = ["Classifier", "Features", "Regressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    formula: str | None

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """A frame, if a formula is there to read its text and dates; else a matrix of numbers."""
        names = _frame_columns(X)
        if self.formula is not None and names and all(isinstance(name, str) for name in names):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        sparse = "csr" if self.formula is None else False
        return validate_data(self, X, reset=reset, accept_sparse=sparse, dtype=[float, np.float32])

    def _columns(self, X: Any) -> dict[str, Any]:
        numbered = (f"x{j}" for j in range(1, self.n_features_in_ + 1))
        names = getattr(self, "feature_names_in_", numbered)
        columns = X.T if isinstance(X, np.ndarray) else [X[name] for name in _frame_columns(X)]
        return dict(zip(names, columns, strict=True))


class _Linear(_Estimator):
    model_: Model

    def __init__(
        self,
        formula: str | None = None,
        *,
        ridge: float = 0.0,
        standardize: bool = True,
        solver: Any = "auto",
    ) -> None:
        self.formula = formula
        self.ridge = ridge
        self.standardize = standardize
        self.solver = solver

    @property
    def coef_(self) -> Matrix:
        """In the order of `model_.terms`, without the intercept; 0 for a dropped term."""
        return self._estimates()[..., int(self.model_._fitted.design.intercept) :]

    @property
    def intercept_(self) -> Any:
        return self._estimates()[..., 0] * self.model_._fitted.design.intercept

    def _estimates(self) -> Matrix:
        return np.asarray(np.nan_to_num(self.model_.coef).T)

    def _fit(self, X: Any, y: NDArray[Any], weights: Any, family: str) -> Fitted:
        validation.check_consistent_length(X, y)
        if weights is not None:
            weights = validation._check_sample_weight(weights, y, dtype=float)
        ridge = Ridge(self.ridge, standardize=self.standardize)
        options: dict[str, Any] = {"family": family, "ridge": ridge, "solver": self.solver}
        if self.formula is None:
            # The names go with the matrix, so that `model_` speaks of the user's columns.
            names = getattr(self, "feature_names_in_", None)
            named = X if names is None or is_scipy_sparse(X) else _Named(X, names)
            return fit_arrays(named, y, weights=weights, **options)._fitted
        table, formula = matrices.with_outputs(
            self._columns(X), self.formula, y.reshape(len(y), -1)
        )
        if weights is not None:
            options["weights"] = matrices.unused("weights", table)
            table[options["weights"]] = weights
        return fit(table, formula, **options)._fitted

    def _scores(self, X: Any) -> Matrix:
        validation.check_is_fitted(self, "model_")
        X, fitted = self._checked(X, reset=False), self.model_._fitted
        if self.formula is not None:
            return matrices.scores(fitted, source_of(self._columns(X)))
        X = as_sparse_rows(X, "X") if is_scipy_sparse(X) else X
        return matrices.scores(fitted, Arrays(X, fitted.predictors, {}))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        return tags


class Regressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """Least squares or ridge, on the columns of X or on a `formula` such as "spline(x, 5) + sex".

    `ridge`, `standardize` and `solver` are as in `leastwise.fit` and `leastwise.Ridge`. After
    `fit`, `model_` is the `leastwise.Model`, with its table, intervals and equations.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = validate_data(self, y=y, multi_output=True, y_numeric=True)
        self._flat = y.ndim == 1
        X = self._checked(X, reset=True)
        self.model_ = Model(self._fit(X, y.astype(float), sample_weight, "gaussian"))
        return self

    def predict(self, X: Any) -> Matrix:
        scores = self._scores(X)
        return scores[:, 0] if self._flat else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Logistic regression for two classes or more, with the arguments of `Regressor`.

    It has a penalty by default, so that classes which can be separated have an answer too.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        ridge: float = 1.0,
        standardize: bool = True,
        solver: Any = "auto",
    ) -> None:
        super().__init__(formula, ridge=ridge, standardize=standardize, solver=solver)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = validate_data(self, y=y)
        X = self._checked(X, reset=True)
        multiclass.check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise FitError(f'y has only one class, "{classes[0]}".\nGive rows of at least two.')
        # As codes, because a table's reader would take the label "NA" for a gap.
        fitted = self._fit(
            X, codes, sample_weight, "multinomial" if classes[2:].size else "binomial"
        )
        # A class whose rows all weigh nothing is not in the model.
        self.classes_ = classes[list(map(int, fitted.design.output_names))]
        self.model_ = Model(matrices.with_labels(fitted, self.classes_))
        return self

    def decision_function(self, X: Any) -> Matrix:
        """Log-odds against the first class: one for each row, or with more classes one for each."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else np.pad(scores, [(0, 0), (1, 0)])

    def predict_proba(self, X: Any) -> Matrix:
        scores = self._scores(X)
        return self.model_._fitted.distribution.mean(scores)

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[chosen])


class Features(TransformerMixin, _Estimator):  # type: ignore[misc]
    """The columns of a formula's right side, without the intercept, for any other estimator.

    Knots, centres, ranges and levels are learnt in `fit`.
    """

    def __init__(self, formula: str = ".") -> None:
        self.formula = formula

    def fit(self, X: Any, y: Any = None) -> Self:
        X = self._checked(X, reset=True)
        self._layout = matrices.Featurizer.learn(self._columns(X), str(self.formula), X.shape[0])
        return self

    def transform(self, X: Any) -> Matrix:
        validation.check_is_fitted(self)
        return self._layout.matrix(source_of(self._columns(self._checked(X, reset=False))))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        validation.check_is_fitted(self)
        given = validation._check_feature_names_in(self, input_features, generate_names=False)
        names = self._layout.names
        if given is not None and not hasattr(self, "feature_names_in_"):
            names = tuple(re.sub(r"\bx(\d+)\b", lambda x: given[int(x[1]) - 1], n) for n in names)
        return np.array(names, object)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_layout" in state:
            state["_layout"] = self._layout.to_json()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state.get("_layout"), bytes):
            state["_layout"] = matrices.Featurizer.from_json(state["_layout"])
        super().__setstate__(state)


def _frame_columns(X: Any) -> list[Any]:
    """Arrow keeps the names apart; its `columns` are the values."""
    return list(getattr(X, "column_names", getattr(X, "columns", ())))


@dataclass(frozen=True)
class _Named:
    matrix: Matrix
    columns: NDArray[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Matrix:
        return self.matrix
