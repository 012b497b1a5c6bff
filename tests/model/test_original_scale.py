"""--original-scale gives the mean, by Duan's smearing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def costs(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return pd.DataFrame(
        {"x": x, "cost": np.exp(3 + x + rng.gamma(4, 0.3, n)), "g": np.arange(n) % 30}
    )


def duan(rows, transform, inverse):
    peer = smf.ols("z ~ x", rows.assign(z=transform(rows["cost"]))).fit()
    return inverse(np.add.outer(peer.fittedvalues.to_numpy(), peer.resid.to_numpy())).mean(axis=1)


@pytest.mark.parametrize(
    ("left", "transform", "inverse"),
    [
        ("log(cost)", np.log, np.exp),
        ("log10(cost / 7)", lambda y: np.log10(y / 7), lambda z: 7 * 10**z),
        ("log1p(cost)", np.log1p, np.expm1),
        ("I(100 * log2(cost))", lambda y: 100 * np.log2(y), lambda z: 2 ** (z / 100)),
        ("sqrt(cost)", np.sqrt, np.square),
        ("I(cost / 100)", lambda y: y / 100, lambda z: z * 100),
    ],
)
def test_the_mean_is_duans(left, transform, inverse, tmp_path):
    rows = costs()
    lw.fit(rows, f"{left} ~ x", block_rows=64).save(tmp_path / "m.json")
    model, expected = lw.load(tmp_path / "m.json"), duan(rows, transform, inverse)
    found = model.predict(rows, original_scale=True, residuals=True)
    assert_allclose([found["prediction"], found["residual"]], [expected, rows["cost"] - expected])
    rmse = np.sqrt(np.square(rows["cost"] - expected).mean())
    assert model.score(rows, original_scale=True)["rmse"] == pytest.approx(rmse)
    median = model.predict(rows, original_scale=True, median=True)["prediction"]
    assert_allclose(median, inverse(model.predict(rows)["prediction"].to_numpy()))


def test_groups_and_selected_models_have_their_own_smearing():
    rows = costs()
    first = rows[rows["g"] == 0]
    for model in lw.fit(rows, "log(cost) ~ x", by="g"), lw.select(first, "log(cost) ~ x").model:
        found = model.predict(first, original_scale=True)["prediction"]
        assert_allclose(found, duan(first, np.log, np.exp))


def test_the_confidence_interval_is_for_the_mean():
    hits = 0
    for seed in range(200):
        errors = np.random.default_rng(seed).normal(0, 1.2, 150)
        model = lw.fit({"cost": np.exp(errors), "x": np.arange(150)}, "log(cost) ~ x")
        found = model.predict({"x": 75}, original_scale=True, interval="confidence")
        hits += found["lower"][0] < np.exp(1.2**2 / 2) < found["upper"][0]
    assert 180 <= hits <= 198


def test_a_model_without_smearing_takes_its_errors_to_be_normal(tmp_path):
    folder = Path(__file__).parents[1] / "surface" / "models" / "v1"
    model, rows = lw.load(folder / "transforms.model.json"), folder / "rows.csv"
    assert model.formula.startswith("log(")
    notes = model.write_predictions(rows, tmp_path / "p.csv", original_scale=True)
    variance = model.statistics[0]["residual_sd"] ** 2
    expected = np.exp(model.predict(rows)["prediction"].to_numpy() + variance / 2)
    assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], expected)
    assert "normal-smearing" in [note.code for note in notes]


def test_other_transforms_give_only_the_median():
    rows = costs()
    model = lw.fit(rows, "log(log(cost)) ~ x")
    with pytest.raises(lw.FitError, match="median"):
        model.predict(rows, original_scale=True)
    found = model.predict(rows, original_scale=True, median=True)["prediction"]
    assert_allclose(found, np.exp(np.exp(model.predict(rows)["prediction"].to_numpy())))
