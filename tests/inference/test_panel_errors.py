"""Clustered and HAC errors, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fitting.test_absorbed import panel
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import leastwise as lw


def test_two_ways_from_a_table_from_arrays_and_from_the_command(command, tmp_path):
    rows = panel()
    groups = np.column_stack([pd.factorize(rows["firm"])[0], rows["year"]])
    peer = smf.ols("y ~ x + z", rows).fit(cov_type="cluster", cov_kwds={"groups": groups})
    model = lw.fit(rows, "y ~ x + z", cluster=["firm", "year"], block_rows=100)
    assert_allclose(model.std_errors, peer.bse, rtol=1e-10)
    arrays = lw.fit_arrays(rows[["x", "z"]].to_numpy(), rows["y"].to_numpy(), cluster=groups)
    assert_allclose(arrays.std_errors, peer.bse, rtol=1e-10)
    rows.to_csv(tmp_path / "t.csv")
    printed = command("fit", "t.csv", "y ~ x + z", "--cluster", "firm", "--cluster", "year").stdout
    assert "clustered by firm and year" in printed


@pytest.mark.parametrize("left", ["y", "y + count"])
def test_many_indicators_take_the_sparse_way(left):
    rows = panel(3_000).assign(site=lambda r: r.index % 700)
    model = lw.fit(rows, f"{left} ~ firm + x", cluster="site", se="hc1", block_rows=1_000)
    peer = smf.ols("y ~ firm + x", rows).fit(cov_type="cluster", cov_kwds={"groups": rows["site"]})
    assert_allclose(model.std_errors.reshape(41, -1)[:, 0], peer.bse, rtol=1e-9)


@pytest.mark.parametrize(("lags", "block_rows"), [(0, None), (7, None), (7, 5), (90, 64)])
def test_hac_errors_across_the_seams_of_blocks(lags, block_rows):
    rows = panel()
    model = lw.fit(rows, "y ~ x + z", se="hac", lags=lags, block_rows=block_rows)
    asked = {"maxlags": lags, "use_correction": True}
    assert_allclose(model.std_errors, smf.ols("y ~ x + z", rows).fit("pinv", "HAC", asked).bse)
    assert model.statistics[0]["lags"] == lags


def test_chosen_lags_follow_the_residuals():
    rng, n = np.random.default_rng(0), 4_000
    noise, t = rng.normal(size=n), np.arange(n)
    rows = {"t": t, "calm": noise, "slow": lfilter([1], [1, -0.8], noise)}
    assert lw.fit(rows, "calm ~ t", se="hac").statistics[0]["lags"] <= 3
    # The long-run standard deviation of this autoregression is 1 / (1 - 0.8).
    truth = 5 / np.sqrt(np.square(t - t.mean()).sum())
    assert_allclose(lw.fit(rows, "slow ~ t", se="hac").std_errors[1], truth, rtol=0.2)


def test_errors_that_rest_on_single_clusters_are_named():
    rng = np.random.default_rng(0)
    g, period = np.repeat(np.arange(30), 10), np.tile(np.arange(10), 30)
    rows = {"g": g, "x": rng.normal(size=300), "y": rng.normal(size=300), "period": period}
    rows |= {"one": (g == 0) * 1, "half": (g < 15) * 1, "after": (g == 0) * (period > 4) * 1}

    def named(formula):
        notes = lw.fit(rows, formula, cluster="g").notes
        return {name for n in notes if n.code == "degenerate-errors" for name in n.columns}

    assert len(named("y ~ factor(g)")) == 30
    assert named("y ~ x + one") == {"one"}
    assert named("y ~ x + after | g + period") == {"after"}
    assert named("y ~ x + half") == named("y ~ x | g") == set()
    assert "x" not in named("y ~ x + factor(g)")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"lags": 3}, '`lags` is for se="hac"'),
        ({"se": "hac", "lags": 600}, "more than 600 rows"),
        ({"se": "hac", "cluster": "firm"}, "no HAC form"),
        ({"cluster": ["firm", "year", "shift"]}, "two ways at most"),
    ],
)
def test_what_is_refused(asked, message):
    with pytest.raises(lw.OptionError, match=message):
        lw.fit(panel(), "y ~ x", **asked)


def test_a_repeated_flag_is_refused(command, examples):
    asked = ("fit", examples / "sine.csv", "y ~ x", "--ridge", "1", "--ridge=2", "--quiet")
    assert "--ridge is given 2 times" in command(*asked, status=2).stderr
