"""scikit-learn estimators over the engine: `Regressor`, `Classifier` and `Features`."""

import re
import sys
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from leastwise.api import matrices
from leastwise.api.fit import fit, fit_arrays
from leastwise.api.model import Model, squeezed
from leastwise.api.table import as_given, source_of
from leastwise.data.arrays import Arrays, as_sparse_rows, is_scipy_sparse
from leastwise.errors import FitError, OptionError
from leastwise.formula.parse import names_in
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix, Vector
from leastwise.settings import Ridge

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        RegressorMixin,
        TransformerMixin,
        is_classifier,
    )
    from sklearn.utils import check_array, multiclass, validation
    from sklearn.utils.validation import validate_data
except ImportError as error:
    raise ImportError(
        "leastwise.sklearn needs scikit-learn 1.9 or later.\n"
        'Install it with: pip install "leastwise[sklearn]"'
    ) from error

__all__ = ["Classifier", "Features", "Regressor"]

_FLOATS = [float, np.float32]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    formula: str | None

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """A frame, if a formula is there to read its text and dates; else a matrix of numbers."""
        names = _frame_columns(X)
        if self.formula is not None and names and all(isinstance(name, str) for name in names):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        sparse = "csr" if self.formula is None else False
        finite = "allow-nan" if getattr(self, "missing", None) == "fill" else True
        return validate_data(
            self, X, reset=reset, accept_sparse=sparse, dtype=_FLOATS, ensure_all_finite=finite
        )

    def _names(self) -> list[str]:
        numbered = (f"x{j}" for j in range(1, self.n_features_in_ + 1))
        return list(getattr(self, "feature_names_in_", numbered))

    def _columns(self, X: Any) -> dict[str, Any]:
        columns = X.T if isinstance(X, np.ndarray) else [X[name] for name in _frame_columns(X)]
        return dict(zip(self._names(), columns, strict=True))


class _Linear(_Estimator):
    model_: Model
    ridge: float
    standardize: bool
    solver: Any
    # Pickles of the first release lack the later parameters, and take these.
    lasso: float = 0.0
    link: str | None = None
    missing: str = "drop"
    increasing: Any = ()
    decreasing: Any = ()
    parameters: Any = None

    @property
    def coef_(self) -> Matrix:
        """In the order of `model_.terms`, without the intercept; 0 for a dropped term."""
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if self.formula is not None and caller.startswith("sklearn.feature_selection"):
            # Those take entry j for column j of X. Without it they use `feature_importances_`.
            raise AttributeError("with a formula, coef_ is by term and not by column of X")
        return self._slopes()

    @property
    def feature_importances_(self) -> Vector:
        """By column of X: the sum of the sizes of the coefficients of the terms that read it."""
        fitted, names = self.model_._fitted, self._names()
        if self.formula is None:
            return np.asarray(np.abs(self._slopes()).reshape(-1, len(names)).sum(axis=0))
        if fitted.design.curve:
            raise AttributeError("the parameters of a curve belong to no one column of X")
        sizes = np.abs(np.nan_to_num(fitted.estimates)).sum(axis=1)
        totals = dict.fromkeys(names, 0.0)
        for term in fitted.design.terms:
            for name in {n for text in term.factors for n in names_in(text)}:
                totals[name] += sizes[term.columns].sum()
        return np.array(list(totals.values()))

    @property
    def intercept_(self) -> Any:
        fitted = self.model_._fitted
        return np.nan_to_num(squeezed(fitted.estimates)[0]) * fitted.design.intercept

    def _slopes(self) -> Matrix:
        fitted = self.model_._fitted
        slopes = fitted.estimates[int(fitted.design.intercept) : fitted.listed.stop]
        slopes = slopes[:, :1] if fitted.distribution.orders_classes else slopes
        return np.asarray(np.nan_to_num(squeezed(slopes)).T)

    def _fit(self, X: Any, y: NDArray[Any], weights: Any, **options: Any) -> Fitted:
        validation.check_consistent_length(X, y)
        if weights is not None:
            weights = _checked_weights(weights, len(y))
            if is_classifier(self):
                options["weight_kind"] = "precision"
        ridge = Ridge(self.ridge, standardize=self.standardize)
        options |= {"ridge": ridge, "lasso": self.lasso, "link": self.link, "solver": self.solver}
        options |= {name: getattr(self, name) for name in ("missing", "increasing", "decreasing")}
        if self.parameters is not None and self.formula is None:
            raise OptionError("parameters are those of a formula.\nGive one, such as 'a * x1^b'.")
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
        return fit(as_given(table), formula, parameters=self.parameters, **options)._fitted

    def _scores(self, X: Any) -> Matrix:
        validation.check_is_fitted(self, "model_")
        X, fitted = self._checked(X, reset=False), self.model_._fitted
        if self.formula is not None:
            return matrices.scores(fitted, source_of(as_given(self._columns(X))))
        X = as_sparse_rows(X, "X") if is_scipy_sparse(X) else X
        return matrices.scores(fitted, Arrays(X, fitted.predictors, {}))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags


class Regressor(RegressorMixin, _Linear):  # type: ignore[misc]
    """A model of numbers, on the columns of X or on a `formula` such as "spline(x, 5) + sex".

    The arguments are as in `leastwise.fit` and `leastwise.Ridge`. After `fit`, `model_` is the
    `leastwise.Model`, with its table, intervals and equations.
    """

    family: str = "gaussian"
    power: float | None = None
    robust: bool = False
    quantile: Any = None

    def __init__(
        self,
        formula: str | None = None,
        *,
        ridge: float = 0.0,
        standardize: bool = True,
        solver: Any = "auto",
        lasso: float = 0.0,
        family: str = "gaussian",
        link: str | None = None,
        power: float | None = None,
        robust: bool = False,
        quantile: Any = None,
        missing: str = "drop",
        increasing: Any = (),
        decreasing: Any = (),
        parameters: Any = None,
    ) -> None:
        self.formula, self.solver, self.missing = formula, solver, missing
        self.ridge, self.standardize, self.lasso = ridge, standardize, lasso
        self.increasing, self.decreasing = increasing, decreasing
        self.family, self.link, self.power = family, link, power
        self.robust, self.quantile, self.parameters = robust, quantile, parameters

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = validate_data(self, y=y, multi_output=True, y_numeric=True)
        X = self._checked(X, reset=True)
        options = {name: getattr(self, name) for name in ("family", "power", "robust", "quantile")}
        fitted = self._fit(X, y.astype(float), sample_weight, **options)
        if fitted.design.classes is not None:
            raise FitError("y holds classes, and not shares.\nUse Classifier.")
        self._flat = y.ndim == 1 and len(fitted.outputs) == 1
        self.model_ = Model(fitted)
        return self

    def predict(self, X: Any) -> Matrix:
        """The means, or a column for each of several quantiles."""
        eta = self._scores(X)
        means = self.model_._fitted.distribution.mean(eta)
        return means[:, 0] if self._flat else means

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        plain = self.family == "gaussian" and self.link in (None, "identity")
        tags.target_tags.multi_output = plain and not self.robust and self.quantile is None
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


class Classifier(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Logistic regression for two classes or more, with the arguments of `Regressor`.

    It has a penalty by default, so that classes which can be separated have an answer too. With
    `family="ordinal"` the labels are numbers, in the order of the classes.
    """

    family: str | None = None

    def __init__(
        self,
        formula: str | None = None,
        *,
        ridge: float = 1.0,
        standardize: bool = True,
        solver: Any = "auto",
        lasso: float = 0.0,
        family: str | None = None,
        link: str | None = None,
        missing: str = "drop",
        increasing: Any = (),
        decreasing: Any = (),
    ) -> None:
        self.formula, self.link, self.solver, self.missing = formula, link, solver, missing
        self.ridge, self.standardize, self.lasso = ridge, standardize, lasso
        self.increasing, self.decreasing, self.family = increasing, decreasing, family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = validate_data(self, y=y)
        X = self._checked(X, reset=True)
        multiclass.check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise FitError(f'y has only one class, "{classes[0]}".\nGive rows of at least two.')
        if self.family not in (None, "ordinal"):
            raise OptionError(f'family is "{self.family}".\nGive "ordinal", or leave it out.')
        if self.family and not all(isinstance(label, Real) for label in classes.tolist()):
            raise FitError("y holds words, which have no order.\nNumber the classes in order.")
        family = (self.family or "multinomial") if classes[2:].size else "binomial"
        # As codes, because a table's reader would take the label "NA" for a gap.
        fitted = self._fit(X, codes, sample_weight, family=family)
        # A class whose rows all weigh nothing is not in the model.
        self.classes_ = classes[list(map(int, fitted.design.output_names))]
        self.model_ = Model(matrices.with_labels(fitted, self.classes_))
        return self

    def decision_function(self, X: Any) -> Matrix:
        """Log-odds against the first class: one for each row, or with more classes one for each."""
        if self.family and (logs := self.predict_log_proba(X)).shape[1] > 2:
            return logs - logs[:, :1]
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else np.pad(scores, [(0, 0), (1, 0)])

    def predict_proba(self, X: Any) -> Matrix:
        scores = self._scores(X)
        return self.model_._fitted.distribution.mean(scores)

    def predict_log_proba(self, X: Any) -> Matrix:
        """Finite also where a probability would round to 0."""
        eta, family = self._scores(X), self.model_._fitted.distribution
        # A class's loss is minus the logarithm of its probability.
        each = (np.tile(row, (len(eta), 1)) for row in np.eye(len(self.classes_)))
        return -np.column_stack([family.derivatives(eta, y).losses for y in each])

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
        columns = self._columns(self._checked(X, reset=False))
        return self._layout.matrix(source_of(as_given(columns)))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        validation.check_is_fitted(self)
        names, given = self._layout.names, input_features
        if given is not None and len(given) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to {self.n_features_in_}.")
        if given is not None and list(given) != list(getattr(self, "feature_names_in_", given)):
            raise ValueError("input_features is not equal to feature_names_in_.")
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


def _checked_weights(given: Any, n_rows: int) -> Vector:
    weights = np.full(n_rows, float(given)) if np.isscalar(given) else given  # type: ignore[arg-type]
    checked: Vector = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if checked.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {checked.shape}, and not ({n_rows},).")
    if not checked.any():
        raise ValueError("sample_weight is zero in every row.")
    return checked


def _frame_columns(X: Any) -> list[Any]:
    """Arrow keeps the names apart; its `columns` are the values."""
    return list(getattr(X, "column_names", getattr(X, "columns", ())))


@dataclass(frozen=True)
class _Named:
    matrix: Matrix
    columns: NDArray[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Matrix:
        return self.matrix
