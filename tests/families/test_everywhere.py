"""Each family through every other part of the product."""

import json
import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from families.cases import NEW, options, peer_family, simulate
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import sparse

import leastwise as lw
from leastwise.model.file import VERSION

pytestmark = [
    pytest.mark.parametrize(("name", "link"), NEW),
    pytest.mark.filterwarnings("ignore:The .* link function does not respect"),
]
FORMULA = "y ~ g + x + z"


def means(model, rows, **asked):
    return model.predict(rows, **asked)["p_1" if model.classes else "prediction"].to_numpy()


def peer_of(model, rows, name, link, formula=FORMULA):
    family = peer_family(name, link, model.statistics[0].get("theta"))
    weights = rows["w"] if name == "shares" else None
    return smf.glm(formula, rows, family=family, var_weights=weights).fit(tol=1e-14)


def test_a_long_table_starts_on_a_sample_and_ends_at_the_same_answer(name, link):
    rows = simulate(name, link, 60_000)
    model = lw.fit(rows, "y ~ x + z", **options(name, link))
    peer = peer_of(model, rows, name, link, "y ~ x + z")
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=1e-6)


@pytest.mark.parametrize("solver", ["gd", "momentum", "sgd", "adam", "lbfgs"])
def test_descent_arrives(name, link, solver):
    rows = simulate(name, link)
    model = lw.fit(rows, FORMULA, solver=solver, **options(name, link))
    assert model.to_dict()["solver"]["converged"]
    assert_allclose(model.coef, peer_of(model, rows, name, link).params, rtol=2e-3, atol=1e-5)


def test_a_sparse_wide_fit_agrees_with_the_direct_one(name, link):
    rows = simulate(name, link, 1_500)
    X = sparse.hstack([rows[["x"]].to_numpy(), sparse.random(1_500, 520, 0.01, rng=0)]).tocsr()
    given = options(name, link) | ({"weights": rows["w"]} if name == "shares" else {})
    wide, direct = (
        lw.fit_arrays(X, rows["y"], ridge=500, solver=s, **given) for s in ("lbfgs", "direct")
    )
    assert_allclose(wide.coef, direct.coef, atol=1e-5)
    assert_allclose(wide.statistics[0]["deviance"], direct.statistics[0]["deviance"], rtol=1e-5)


def test_predictions_intervals_and_scores(name, link):
    rows, new = simulate(name, link), simulate(name, link, 40, seed=1)
    model = lw.fit(rows, FORMULA, **options(name, link))
    peer = peer_of(model, rows, name, link)
    assert_allclose(means(model, new), peer.predict(new), rtol=1e-6)
    linear = peer.get_prediction(new, which="linear")
    reach = model.coefficients["upper"][0] - model.coef[0]
    ends = linear.predicted + np.outer([-1, 1], reach / model.std_errors[0] * linear.se)
    found = model.predict(new, interval="confidence")
    found = found.select(("lower_1", "upper_1") if model.classes else ("lower", "upper"))
    assert_allclose(found.to_numpy().T, np.sort(peer.family.fitted(ends), axis=0), rtol=1e-5)
    weights = new["w"].to_numpy() if name == "shares" else np.ones(40)
    deviance = peer.family.deviance(new["y"].to_numpy(float), peer.predict(new), weights)
    loss = 2 * model.score(new)["log_loss"] if model.classes else model.score(new)["deviance"]
    assert_allclose(loss, deviance / weights.sum(), rtol=1e-6)


def test_it_is_saved_and_loads_to_the_same_bit(name, link, tmp_path):
    rows = simulate(name, link)
    model = lw.fit(rows, "y ~ spline(x, 3) + g", **options(name, link))
    model.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["version"] == VERSION
    for again in (lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert (again.to_dict(), str(again)) == (model.to_dict(), str(model))
        asked = {"interval": "confidence" if model.classes else "prediction"}
        assert_frame_equal(again.predict(rows, **asked), model.predict(rows, **asked))


def test_select_reports_the_held_out_deviance(name, link):
    rows = simulate(name, link).assign(fold=lambda r: r.index % 4)
    folds, formulas = lw.Folds(fold_column="fold"), ["y ~ z", "y ~ x + z"]
    found = lw.select(rows, formulas, folds=folds, **options(name, link))
    assert found.best.formula == "y ~ x + z"
    family, total = peer_family(name, link, found.model.statistics[0].get("theta")), 0.0
    weights = rows["w"].to_numpy() if name == "shares" else np.ones(len(rows))
    X, y = sm.add_constant(rows[["x", "z"]].to_numpy()), rows["y"].to_numpy(float)
    for held in (rows["fold"].to_numpy() == k for k in range(4)):
        fit = sm.GLM(y[~held], X[~held], family, var_weights=weights[~held]).fit(tol=1e-13)
        total += family.deviance(y[held], fit.predict(X[held]), weights[held])
    expected = total / weights.sum() / (2 if name == "binomial" else 1)
    assert_allclose(found.best.cv_loss, expected, rtol=1e-4 if "negative" in name else 1e-7)
