import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from families.cases import simulate
from numpy.testing import assert_allclose

import leastwise as lw

INFLUENCE = ["studentized", "leverage", "cooks_distance"]


def notes(model, rows, tmp_path):
    found = model.write_predictions(rows, tmp_path / "p.csv", residuals=True)
    return {note.code: note.message for note in found}


@pytest.fixture(scope="module")
def data():
    return simulate("gaussian", "identity")


@pytest.mark.parametrize("errors", [{}, {"se": "hc3"}, {"cluster": "site"}])
def test_weighted_least_squares(data, errors):
    x, root = smf.ols("y ~ x + g", data).exog, np.sqrt(data.w.to_numpy())
    peer = sm.OLS(data.y * root, x * root[:, None]).fit().get_influence()
    found = lw.fit(data, "y ~ x + g", weights="w", **errors).predict(
        data, residuals=True, block_rows=64
    )
    assert_allclose(found["residual"], peer.resid / root)
    expected = [peer.resid_studentized_external, peer.hat_matrix_diag, peer.cooks_distance[0]]
    assert_allclose(found[INFLUENCE].to_numpy().T, expected)


# rstudent, hatvalues and cooks.distance of the first two penguins, from R 4.2.2.
@pytest.mark.parametrize("se", ["classical", "hc1"])
@pytest.mark.parametrize(
    ("formula", "family", "link", "expected"),
    [
        (
            "body_mass_g ~ flipper_length_mm + sex",
            "gamma",
            "inverse",
            [
                0.7634494076,
                1.184681045,
                0.01194639783,
                0.006818862038,
                0.002465641414,
                0.003444743529,
            ],
        ),
        (
            "flipper_length_mm ~ bill_depth_mm + sex",
            "poisson",
            "log",
            [
                -1.352075016,
                -0.4302194603,
                0.006539242846,
                0.006856317901,
                0.003884334889,
                0.0004215650677,
            ],
        ),
        (
            "sex ~ bill_depth_mm + body_mass_g",
            "binomial",
            "probit",
            [
                0.8947675875,
                -0.6893403335,
                0.01175081635,
                0.009187380401,
                0.001957017359,
                0.0008317531192,
            ],
        ),
    ],
)
def test_other_families_follow_r(complete, se, formula, family, link, expected):
    found = lw.fit(complete, formula, family=family, link=link, se=se).predict(
        complete, residuals=True
    )
    assert_allclose(found[INFLUENCE][:2].to_numpy().T.ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize("ridge", [0, 20])
def test_several_classes(data, ridge):
    model = lw.fit(data, "g ~ y + x", ridge=ridge)
    found = model.predict(data, residuals=True)
    assert found["leverage"].sum() == pytest.approx(model.statistics[0]["effective_df"], rel=1e-5)
    robust = lw.fit(data, "g ~ y + x", ridge=ridge, se="hc1").predict(data, residuals=True)
    assert_allclose(robust[INFLUENCE].to_numpy(), found[INFLUENCE].to_numpy(), rtol=1e-5)
    moved = (model.coef - lw.fit(data[1:], "g ~ y + x", ridge=ridge).coef).T.ravel()
    if not ridge:
        exact = moved @ np.linalg.solve(model.covariance, moved) / 6
        assert found["cooks_distance"][0] == pytest.approx(exact, rel=0.05)
    assert found["residual"][0] == pytest.approx(1 - found[f"p_{data.g[0]}"][0])


def test_rows_line_up_and_the_training_table_has_no_note(penguins, tmp_path):
    model = lw.fit(penguins, "log(body_mass_g) ~ sex")
    rows = penguins.assign(body_mass_g=penguins.body_mass_g.mask(penguins.index == 0))
    found = model.predict(rows, residuals=True, original_scale=True, as_pandas=True)
    assert_allclose(found.residual, rows.body_mass_g - found.prediction)
    assert found.prediction.notna()[0]
    assert "other-rows" not in notes(model, penguins.sample(frac=1, random_state=0), tmp_path)


def test_another_table_is_noticed(data, tmp_path):
    model = lw.fit(data, "y ~ x")
    assert "299 usable rows" in notes(model, data[1:], tmp_path)["other-rows"]
    assert "another range" in notes(model, data.assign(x=data.x / 2), tmp_path)["other-rows"]
    shuffled = data.assign(y=data.y.to_numpy()[::-1])
    assert "training error" in notes(model, shuffled, tmp_path)["other-rows"]
    assert model.predict(shuffled, residuals=True)[INFLUENCE].row(0) == (None, None, None)
    with pytest.raises(lw.DataError, match="needs the response"):
        model.predict(data[["x"]], residuals=True)


def test_a_row_that_decides_its_own_fit(data):
    rows = data.assign(g=["only", *data.g[1:]])
    first = lw.fit(rows, "y ~ x + g").predict(rows, residuals=True)[INFLUENCE].row(0)
    assert first == (None, pytest.approx(1), None)


def test_other_kinds_of_model(data, tmp_path):
    listed = lw.fit(data, "y ~ x + factor(site)").predict(data, residuals=True)
    absorbed = lw.fit(data, "y ~ x | site").predict(data, residuals=True)
    assert_allclose(absorbed[INFLUENCE].to_numpy(), listed[INFLUENCE].to_numpy(), rtol=1e-6)
    both = lw.fit(data, "z + y ~ x + factor(site)").predict(data, residuals=True)
    assert_allclose(both["y_studentized"], listed["studentized"])
    for kind in ({"robust": True}, {"quantile": 0.3}, {"lasso": 2}):
        model = lw.fit(data, "y ~ x", **kind)
        found = model.predict(data, residuals=True)
        assert_allclose(found["residual"], data.y - found["prediction"].to_numpy(), atol=1e-12)
        assert found["leverage"].is_null().all()
        assert "no-leverage" in notes(model, data, tmp_path)
    with pytest.raises(lw.OptionError, match="needs one model"):
        lw.fit(data, "y ~ x", by="g").predict(data, residuals=True)


def test_influence_does_not_depend_on_the_unit_of_the_response():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = rng.gamma(3, np.exp(x / 4))
    found = []
    for rows in ({"x": x, "y": y}, {"x": x, "y": y * 1e-90}):
        table = lw.fit(rows, "y ~ x", link="log").predict(rows, residuals=True)
        found.append(table.select("leverage", "cooks_distance").to_numpy())
    assert found[1][:, 0].sum() == pytest.approx(2)
    assert_allclose(found[1], found[0], rtol=1e-6)
