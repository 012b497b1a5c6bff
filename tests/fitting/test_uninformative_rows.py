"""Rows that say nothing about the slopes are left out and counted."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw


def sparse_panel(n=300, seed=0):
    """Many workers have one row, and leaving those out leaves some firms with one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {
            "worker": rng.integers(0, n // 2, n),
            "firm": rng.integers(0, n // 3, n),
            "x": x,
            "y": x + rng.normal(size=n),
            "count": rng.poisson(np.exp(0.5 + x / 2)),
        }
    )


def informative(rows, effects, counts=None):
    """By brute force."""
    while True:
        kept = rows
        for effect in effects:
            kept = kept[kept.groupby(effect)["x"].transform("size") > 1]
            if counts:
                kept = kept[kept.groupby(effect)[counts].transform("sum") > 0]
        if len(kept) == len(rows):
            return rows
        rows = kept


@pytest.mark.parametrize("effects", [["worker"], ["worker", "firm"]])
def test_rows_alone_in_a_level_do_not_count(effects):
    rows = sparse_panel()
    rest = informative(rows, effects)
    model = lw.fit(rows, "y ~ x | " + " + ".join(effects), se="hc1", block_rows=64)
    indicators = " + ".join(f"C({effect})" for effect in effects)
    peer = smf.ols(f"y ~ x + {indicators}", rest).fit(cov_type="HC1")
    assert_allclose([*model.coef, *model.std_errors], [peer.params["x"], peer.bse["x"]])
    dropped = {"(alone in a level)": 300 - len(rest)}
    assert model.to_dict()["rows"] == {"read": 300, "used": len(rest), "dropped": dropped}


def test_lone_rows_and_levels_of_zeros_are_left_out_in_turn():
    rows = sparse_panel().assign(firm=lambda r: r["firm"] // 5)
    rest = informative(rows, ["worker", "firm"], "count")
    account = lw.fit(rows, "count ~ x | worker + firm", family="poisson").to_dict()["rows"]
    assert account["used"] == len(rest) == 300 - sum(account["dropped"].values())
    assert account["dropped"].keys() == {"(infinite effect)", "(alone in a level)"}


def test_a_chain_of_levels_leaves_no_row():
    steps = np.arange(2_000)
    rows = sparse_panel(2_000).assign(worker=steps // 2, firm=(steps + 1) // 2)
    with pytest.raises(lw.FitError, match="fit every row exactly"):
        lw.fit(rows, "y ~ x | worker + firm")
