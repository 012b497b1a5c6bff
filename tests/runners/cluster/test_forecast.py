"""Forecasts are the same on workers as on threads."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import leastwise as lw


@pytest.fixture
def panel(tmp_path):
    """Three shops, whose last three periods have only the input."""
    rng, (shop, t) = np.random.default_rng(0), np.indices((3, 120)).reshape(2, -1)
    x, y = rng.normal(size=360), 30 + rng.normal(size=(3, 120)).cumsum(axis=1).ravel() / 3
    known = pl.when(pl.col("t") < 117)
    rows = pl.DataFrame({"shop": np.array(list("abc"))[shop], "t": t, "x": x, "y": y + x})
    rows = rows.with_columns(y=known.then("y"), busy=known.then(pl.col("y") > 30))
    rows.write_csv(tmp_path / "panel.csv")
    return tmp_path / "panel.csv"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("diff(log(y)) ~ lags(y, 2) + diff(x)", {"group": "shop"}),
        ("y ~ lag(y) + x", {"by": "shop"}),
        ("y ~ lag(y, 3) + x", {"group": "shop", "quantile": [0.1, 0.9]}),
        ("busy ~ lag(busy, 3) + x", {"group": "shop"}),
    ],
)
def test_a_fit_with_lags_and_its_forecast(client, panel, formula, options):
    here, there = (
        lw.fit(panel, formula, time="t", block_rows=100, dask=dask, **options).forecast(
            panel, ahead=3, block_rows=100, dask=dask
        )
        for dask in (None, client)
    )
    assert here["shop", "t"].rows() == [(shop, t) for shop in "abc" for t in (117, 118, 119)]
    assert here.null_count().sum_horizontal().item() == 0
    assert_frame_equal(there, here, rel_tol=1e-8)


def test_a_fault_on_a_worker_is_told_as_on_threads(client, panel):
    model = lw.fit(panel, "y ~ lag(y)", time="t", group="shop")
    panel.write_text(panel.read_text().replace("\nb,115,", "\nb,114,"))
    with pytest.raises(lw.DataError, match=r"line 237: t 114 in shop b is the same period"):
        model.forecast(panel, ahead=2, block_rows=100, dask=client)


def test_each_group_is_predicted_and_scored_by_its_own_model(client, panel):
    model = lw.fit(panel, "y ~ lag(y) + x", time="t", by="shop")
    here, there = ({"block_rows": 100, "dask": dask} for dask in (None, client))
    assert_frame_equal(*(model.predict(panel, explain=True, **each) for each in (here, there)))
    assert model.score(panel, **there)["rmse"] == pytest.approx(model.score(panel, **here)["rmse"])
