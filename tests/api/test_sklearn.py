import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import leastwise as lw
from leastwise.sklearn import Classifier, Features, Regressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3)) * [1, 10, 0.1] + [0, 50, 0]
Y = X @ [1, 0.1, -5] + RNG.normal(size=120)
WEIGHTS = RNG.uniform(0.5, 2, 120)


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def penguins(examples):
    return pd.read_csv(examples / "penguins.csv").dropna().sample(frac=1, random_state=0)


def test_check_estimator_passes_with_nothing_skipped():
    # One check skips unless this variable is set before SciPy is imported.
    code = """
from sklearn.utils.estimator_checks import check_estimator
from leastwise.sklearn import Classifier, Features, Regressor
for estimator in (Regressor(), Classifier(), Features()):
    print(*{result["status"] for result in check_estimator(estimator)})
"""
    assert python(code, SCIPY_ARRAY_API="1").split() == ["passed"] * 3


@pytest.mark.parametrize("estimator", [Regressor(), Regressor("."), Classifier("."), Features()])
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency("leastwise", estimator)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("y", [Y, np.c_[Y, Y**2]], ids=["one", "two"])
def test_ridge_is_that_of_scikit_learn(form, y):
    ours = Regressor(ridge=3, standardize=False).fit(form(X), y, WEIGHTS)
    theirs = linear_model.Ridge(3).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-9)
    np.testing.assert_allclose(ours.predict(form(X)), theirs.predict(X), rtol=1e-9)


@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 5, 10], ["NA", " b"], ["10", "9", ""]], ids=str
)
def test_the_classifier_is_logistic_regression_on_standardised_columns(labels):
    y = np.array(labels)[np.digitize(Y, [5, 6][: len(labels) - 1])]
    ours = Classifier().fit(X, y)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12)
    theirs = make_pipeline(StandardScaler(), peer).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("labels", [[False, True], [-1, 5], ["no", "yes"]], ids=str)
def test_the_model_inside_knows_the_columns_and_classes(labels, tmp_path):
    frame, y = pd.DataFrame(X, columns=["a", "b", "c"]), np.array(labels)[(Y > 5) * 1]
    ours = Classifier().fit(frame, y)
    ours.model_.save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert model.terms == ("(Intercept)", "a", "b", "c")
    assert model.classes == tuple(str(label).lower() for label in labels)
    assert model.score(frame.assign(y=y))["accuracy"] == pytest.approx(ours.score(frame, y))


def test_a_class_without_weight_is_left_out():
    y = np.array(["a", "b", "c"])[np.digitize(Y, [5, 6])]
    ours = Classifier().fit(X, y, y != "b")
    assert ours.classes_.tolist() == ["a", "c"]
    assert set(ours.predict(X)) == {"a", "c"}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("left", ["", "~ ", "mass ~ "])
def test_a_formula_reads_a_frame_with_text(penguins, frame, left):
    right, weights = "flipper_length_mm * sex + species", penguins["year"] - 2006
    inputs = frame(penguins.drop(columns="body_mass_g"))
    ours = Regressor(left + right).fit(inputs, penguins["body_mass_g"], weights)
    theirs = smf.wls(f"body_mass_g ~ {right}", penguins, weights=weights).fit()
    np.testing.assert_allclose(ours.predict(inputs), theirs.fittedvalues, rtol=1e-10)


def test_a_search_over_formulas_scores_as_polynomial_features_do():
    y, folds = X[:, 0] ** 2 + Y / 10, KFold(3)
    grid = {"formula": ["1", "poly(x1, 1)", "poly(x1, 2)"]}
    ours = GridSearchCV(Regressor(), grid, cv=folds, error_score="raise").fit(X[:, :1], y)
    peer = make_pipeline(PolynomialFeatures(), linear_model.LinearRegression())
    theirs = GridSearchCV(peer, {"polynomialfeatures__degree": [0, 1, 2]}, cv=folds)
    expected = theirs.fit(X[:, :1], y).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], expected, rtol=1e-9)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(ours)).predict(X[:, :1]), ours.predict(X[:, :1])
    )


def test_features_hold_what_their_names_say():
    ours = Features("poly(x1, x2, 2)").fit(X[:, :2])
    expected = PolynomialFeatures(2, include_bias=False).fit_transform(X[:, :2])
    np.testing.assert_allclose(ours.transform(X[:, :2]), expected, rtol=1e-14)
    assert ours.get_feature_names_out(["a", "b"]).tolist() == ["a", "b", "a^2", "a:b", "b^2"]


def test_features_feed_a_pipeline_and_keep_their_knots(penguins):
    formula = "spline(flipper_length_mm, 4) + rbf(bill_depth_mm, 3) + sex"
    train, test, y = penguins[:200], penguins[200:], penguins["body_mass_g"][:200]
    columns = make_column_transformer(
        (Features(formula), ["flipper_length_mm", "bill_depth_mm", "sex"])
    ).set_output(transform="pandas")
    pipeline = make_pipeline(columns, linear_model.LinearRegression(tol=1e-12)).fit(train, y)
    expected = lw.fit(train, f"body_mass_g ~ {formula}").predict(test)["prediction"]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(test), expected)
    assert columns.transform(test).columns[-1] == "features__sex[male]"


def test_rows_without_an_answer_and_a_transformed_response_are_errors(penguins):
    ours = Classifier("island + body_mass_g").fit(penguins, penguins["sex"])
    with pytest.raises(lw.DataError, match="island has a level that did not occur"):
        ours.predict(penguins.assign(island="Elba"))
    with pytest.raises(lw.DataError, match='"body_mass_g" is missing'):
        ours.predict(penguins.assign(body_mass_g=np.nan))
    with pytest.raises(lw.FormulaError, match="TransformedTargetRegressor"):
        Regressor("log(y) ~ x1").fit(X, Y)


def test_the_core_works_without_scikit_learn_and_the_error_says_how_to_get_it():
    code = """
import sys
sys.modules["sklearn"] = None
import leastwise as lw
model = lw.fit({"x": [1, 2, 3, 4], "y": [1, 2, 3, 4.1]}, "y ~ x")
model.equation("sql"), model.invert(2)
try:
    import leastwise.sklearn
except ImportError as error:
    print(error)
"""
    assert 'pip install "leastwise[sklearn]"' in python(code)


COUNTS = RNG.poisson(np.exp(1 + X[:, 0] / 2)) + 1.0


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("poisson", linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)),
        ("gamma", linear_model.GammaRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)),
        (
            "tweedie",
            linear_model.TweedieRegressor(power=1.5, alpha=0, solver="newton-cholesky", tol=1e-12),
        ),
    ],
)
def test_families_predict_the_means_that_scikit_learn_does(family, peer):
    ours, theirs = Regressor(family=family).fit(X, COUNTS, WEIGHTS), peer.fit(X, COUNTS, WEIGHTS)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


def test_quantiles_are_those_of_scikit_learn():
    ours = Regressor(quantile=[0.2, 0.7]).fit(X, Y)
    theirs = [linear_model.QuantileRegressor(quantile=q, alpha=0).fit(X, Y) for q in (0.2, 0.7)]
    np.testing.assert_allclose(ours.predict(X).T, [peer.predict(X) for peer in theirs], rtol=1e-7)
    assert Regressor(robust=True).fit(X, Y).predict(X).shape == Y.shape


def test_gaps_are_filled_if_asked():
    gappy = np.where(np.arange(120)[:, None] % 10 == [0, -1, -1], np.nan, X)
    peer = make_pipeline(SimpleImputer(add_indicator=True), linear_model.LinearRegression())
    ours = Regressor(missing="fill").fit(gappy, Y)
    np.testing.assert_allclose(ours.predict(gappy), peer.fit(gappy, Y).predict(gappy), rtol=1e-9)


def test_feature_selection_picks_by_column_whatever_the_order_of_the_terms():
    frame = pd.DataFrame(X / X.std(axis=0), columns=list("abc"))
    picker = SelectFromModel(Regressor("c + b + a"), max_features=1).fit(frame, 9 * frame["a"] + Y)
    assert picker.get_feature_names_out().tolist() == ["a"]
    assert np.argmax(picker.estimator_.coef_) == 2


def test_log_probabilities_stay_finite():
    model = Classifier().fit(X, np.digitize(Y, [4, 6]))
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert -np.inf < model.predict_log_proba(1e4 * X).min() < -1_000
