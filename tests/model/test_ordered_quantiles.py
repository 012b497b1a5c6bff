"""Several quantiles never cross in predictions. The data is simulated."""

import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.sklearn import Regressor

QUANTILES = [0.9, 0.1, 0.5, 0.7]
X = np.linspace(0.1, 2, 300)
ROWS = pl.DataFrame({"x": X, "y": X * np.random.default_rng(0).normal(size=300)})
# The fan closes at 0, so to its left the fitted lines are in the wrong order.
NEW = pl.DataFrame({"x": [-3.0, -1.0, 1.0], "y": [0.0, 1.0, 2.0]})


def predictions(model, rows, end="prediction", **options):
    return model.predict(rows, **options).select(pl.col(f"^.*_{end}$")).to_numpy()


@pytest.fixture(scope="module")
def model():
    return lw.fit(ROWS, "y ~ x", quantile=QUANTILES)


def test_each_stops_at_its_neighbour_and_the_middle_one_stays(model):
    high, low, middle, upper = (model.coef[0] + np.outer(NEW["x"], model.coef[1])).T
    assert high[0] < middle[0] < low[0]
    expected = [np.max([high, upper, middle], axis=0), np.minimum(low, middle), middle]
    assert_allclose(predictions(model, NEW).T, [*expected, np.maximum(upper, middle)])


def test_intervals_scores_arrays_and_scikit_learn_agree(model):
    found, x = predictions(model, NEW), NEW[["x"]].to_numpy()
    lower, upper = (predictions(model, NEW, e, interval="confidence") for e in ("lower", "upper"))
    assert_allclose((lower + upper) / 2, found)
    misses = NEW[["y"]].to_numpy() - found
    losses = [entry["pinball_loss"] for entry in model.score(NEW).to_dict()["scores"]]
    assert_allclose(losses, (misses * (QUANTILES - (misses < 0) * 1.0)).mean(axis=0))
    assert_allclose(predictions(lw.fit_arrays(X, ROWS["y"], quantile=QUANTILES), x), found)
    estimator = Regressor(quantile=QUANTILES).fit(X[:, None], ROWS["y"].to_numpy())
    assert_allclose(estimator.predict(x), found)


def test_a_model_saved_without_the_order_predicts_as_it_was_trained(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    assert_allclose(predictions(lw.load(path), NEW), predictions(model, NEW))
    older = lw.Model(msgspec.structs.replace(model._fitted, ordered_quantiles=False))
    older.save(path)
    assert "ordered_quantiles" not in path.read_text("utf-8")
    lines = model.coef[0] + np.outer(NEW["x"], model.coef[1])
    assert_allclose(predictions(lw.load(path), NEW), lines)
