"""--se auto: classical errors unless the rows contradict them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import codes
from scipy.signal import lfilter

import leastwise as lw
from leastwise.data.readers.parquet import ParquetPart
from leastwise.inference.unequal_spread import SpreadSums
from leastwise.summary import excerpt
from leastwise.summary.dataset import Dataset


def kind(model):
    return model.to_dict()["se"]


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "z": z, "even": x + noise, "wide": x + noise * np.exp(x / 2)})


def series(n, rho=0.7, seed=0):
    x, noise = lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=(2, n)))
    dates = pd.date_range("1990-01-01", periods=n, freq="D")
    return pd.DataFrame({"t": np.arange(n), "date": dates, "x": x, "y": x + noise})


@pytest.fixture
def passes(monkeypatch):
    """The labels of the passes that are made."""
    labels, reduce = [], Dataset.reduce

    def counted(self, step, size, label, *rest):
        labels.append(label)
        return reduce(self, step, size, label, *rest)

    monkeypatch.setattr(Dataset, "reduce", counted)
    return labels


@pytest.mark.parametrize("n", [300, 40_000])
def test_a_sound_fit_is_classical_and_takes_no_further_pass(n, passes):
    rows = table(n).assign(t=np.arange(n))
    X, y = rows[["x", "z"]].to_numpy(), rows.even.to_numpy()
    for model in (lw.fit_arrays(X, y), lw.fit(rows, "even ~ x + z", time="t", block_rows=9_000)):
        assert_allclose(model.std_errors, sm.OLS(y, sm.add_constant(X)).fit().bse)
        assert kind(model) == "classical"
        assert "se_reason" not in model.to_dict()
    assert {"Checking", "Standard errors"}.isdisjoint(passes)


@pytest.mark.parametrize("n", [300, 40_000])
def test_unequal_spread_gives_hc2_and_says_why(n):
    rows = table(n)
    expected = smf.ols("wide ~ x + z", rows).fit(cov_type="HC2").bse
    model = lw.fit(rows, "wide ~ x + z")
    assert_allclose(model.std_errors, expected)
    assert_allclose(lw.fit_arrays(rows[["x", "z"]].to_numpy(), rows.wide).std_errors, expected)
    assert (kind(model), kind(lw.fit(rows, "wide ~ x + z", se="classical"))) == ("hc2", "classical")
    heading = " ".join(str(model).split())
    assert "HC2" in heading
    assert model.to_dict()["se_reason"] in heading
    assert "--se classical gives R's" in heading


@pytest.mark.parametrize("other", [lambda rows: 7.0, lambda rows: 2 * rows.x])
def test_an_exact_response_hides_no_other_responses_departures(other):
    rows = table(300).assign(other=other)
    expected = smf.ols("wide ~ x + z", rows).fit(cov_type="HC2").bse
    assert_allclose(lw.fit(rows, "wide + other ~ x + z").std_errors[:, 0], expected)
    assert kind(lw.fit(rows, "even + other ~ x + z")) == "classical"
    assert kind(lw.fit(series(900).assign(other=other), "y + other ~ x", time="t")) == "series"


def test_a_rare_noisy_level_is_found_though_the_excerpt_lacks_it():
    rows = table(60_000).assign(rare=lambda r: 1.0 * (r.index % 3_000 == 7))
    rows["y"] = rows.even + 5 * rows.rare * rows.z
    expected = smf.ols("y ~ x + rare", rows).fit(cov_type="HC2").bse
    assert_allclose(lw.fit(rows, "y ~ x + rare").std_errors, expected)


def test_levels_of_unequal_size_are_no_unequal_spread():
    rows = table(3_000).assign(firm=np.r_[np.arange(1_000) // 2, 500 + np.arange(2_000) // 100])
    assert kind(lw.fit(rows, "even ~ x + z | firm")) == "classical"
    assert kind(lw.fit(rows, "wide ~ x + z | firm")) == "hc2"


def test_nists_sets_stay_classical(shared_data):
    formulas = {"Norris": "x", "Pontius": "poly(x, 2)", "Filip": "poly(x, 10)", "Longley": "."}
    formulas |= {f"NoInt{k}": "0 + x" for k in (1, 2)}
    formulas |= {f"Wampler{k}": "poly(x, 5)" for k in range(1, 6)}
    for name, right in formulas.items():
        assert kind(lw.fit(shared_data / "nist" / f"{name}.csv", f"y ~ {right}")) == "classical"


def test_overdispersed_counts_take_the_larger_of_two_errors():
    rows, rng = table(200), np.random.default_rng(1)
    mean = np.exp(1 + rows.x / 2)
    rows = rows.assign(plain=rng.poisson(mean), y=rng.poisson(mean * rng.gamma(2, 0.5, 200)))
    peer = smf.glm("y ~ x + z", rows, family=sm.families.Poisson()).fit(tol=1e-12)
    left_out = peer.resid_response / (1 - peer.get_hat_matrix_diag())
    hc3 = np.linalg.norm(left_out.to_numpy()[:, None] * peer.model.exog @ peer.cov_params(), axis=0)
    larger = np.maximum(hc3, peer.bse * np.sqrt(peer.pearson_chi2 / peer.df_resid))
    model = lw.fit(rows, "y ~ x + z", family="poisson")
    assert ((model.std_errors > larger * 0.9999) & (model.std_errors < larger * 1.06)).all()
    assert kind(model) == "overdispersed"
    assert "overdispersed" in codes(lw.fit(rows, "y ~ x + z", family="poisson", se="classical"))
    assert kind(lw.fit(rows, "plain ~ x + z", family="poisson")) == "classical"


@pytest.mark.parametrize(
    ("n", "shuffled"), [(900, False), (900, True), (30_000, False), (30_000, True)]
)
def test_related_neighbours_need_a_clock_and_no_order(n, shuffled):
    rows = series(n).sample(frac=1, random_state=0) if shuffled else series(n)
    assert kind(lw.fit(rows, "y ~ x")) == "classical"
    assert kind(lw.fit(rows, "y ~ x + date")) == "series"
    model = lw.fit(rows, "y ~ x", time="t")
    # x and the errors are the same autoregression, which multiplies the variance by this.
    assert_allclose(model.std_errors[1], np.sqrt((1 + 0.49) / (1 - 0.49) / n), rtol=0.25)
    assert "serial-correlation" not in codes(model)


@pytest.mark.parametrize("options", [{"robust": True}, {"quantile": [0.3, 0.5]}, {}])
def test_other_losses_allow_for_neighbours_too(options):
    rows = series(3_000, rho=0.85)
    rows = rows if options else rows.assign(y=pd.cut(rows.y - rows.x, [-99, -1, 1, 99]).astype(str))
    model = lw.fit(rows, "y ~ x", time="t", **options)
    blocks = lw.fit(rows.assign(block=rows.t // 100), "y ~ x", cluster="block", **options)
    assert kind(model) == "series"
    assert_allclose(model.std_errors, blocks.std_errors, rtol=0.3)
    assert (model.std_errors > 1.4 * lw.fit(rows, "y ~ x", **options).std_errors).all()


def test_a_short_wandering_series_gets_no_errors():
    model = lw.fit(series(40, rho=1.0).assign(y=lambda rows: rows.y.cumsum()), "y ~ date")
    assert np.isnan(model.std_errors).all()
    assert "persistent-series" in codes(model)
    with pytest.raises(lw.FitError, match="wander"):
        model.test()


@pytest.mark.parametrize("order", ["firm", "t"])
@pytest.mark.parametrize(("formula", "group"), [("y ~ x | firm", None), ("y ~ x", "firm")])
def test_a_panel_is_clustered_by_its_units(formula, group, order):
    rows = series(6_000).assign(firm=lambda r: r.t // 12, t=lambda r: r.t % 12)
    rows = rows.sort_values(order, kind="stable")
    model = lw.fit(rows, formula, time="t", group=group)
    assert_allclose(model.std_errors, lw.fit(rows, formula, cluster="firm").std_errors)
    assert "clustered by firm" in str(model)


def test_few_periods_of_many_rows_are_clusters():
    rows = table(400).assign(t=np.arange(400) % 8)
    rows["y"] = rows.even + 2 * np.cos(2.0 * rows.t)
    expected = lw.fit(rows, "y ~ x + t", cluster="t").std_errors
    assert_allclose(lw.fit(rows, "y ~ x + t", time="t").std_errors, expected)


def test_each_of_many_groups_gets_the_errors_of_its_own_rows():
    rows = table(4_000).assign(g=np.arange(4_000) % 40)
    rows["y"] = rows.even.where(rows.g % 4 > 0, rows.wide)
    each, alone = (
        lw.fit(rows, "y ~ x", by="g"),
        [lw.fit(own, "y ~ x") for _, own in rows.groupby("g")],
    )
    assert_allclose(each.std_errors, [model.std_errors for model in alone])
    assert_allclose(each.coefficients["df"], np.ravel([m.coefficients["df"] for m in alone]))
    assert [entry["se"] for entry in each.to_dict()["statistics"]] == list(map(kind, alone))
    assert 9 <= list(map(kind, alone)).count("hc2") <= 14


def test_an_update_keeps_only_errors_that_hold():
    rows = table(900)
    grown = lw.fit(rows[:300], "even ~ x").update(rows[300:])
    assert_allclose(grown.std_errors, smf.ols("even ~ x", rows).fit().bse)
    for first in (rows[:300], rows[:300].assign(wide=rows.even)):
        grown = lw.fit(first, "wide ~ x").update(rows[300:600]).update(rows[600:])
        assert_allclose(
            grown.coef, smf.ols("wide ~ x", pd.concat([first, rows[300:]])).fit().params
        )
        assert np.isnan(grown.std_errors).all()
        assert "errors-need-rows" in codes(grown)


@pytest.mark.parametrize(("is_uneven", "kind"), [(False, "classical"), (True, "hc2")])
def test_a_curve_for_each_of_many_levels_is_screened_too(is_uneven, kind):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 900))
    y = np.sin(x) + z + noise * (np.abs(z) if is_uneven else 1)
    rows = {"x": x, "z": z, "g": [f"g{i % 15}" for i in range(900)], "y": y}
    assert lw.fit(rows, "y ~ smooth(x, by=g) + z").to_dict()["se"] == kind


def test_in_a_long_table_a_sample_confirms_the_alarm_or_clears_it():
    kinds = {0.0: [], 0.3: []}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, noise = rng.normal(size=(140_000, 2)), rng.normal(size=140_000)
        for growth in kinds if seed < 3 else [0.0]:
            y = X[:, 0] + noise * np.exp(growth * X[:, 1])
            kinds[growth].append(lw.fit_arrays(X, y).to_dict()["se"])
    assert kinds == {0.0: ["classical"] * 40, 0.3: ["hc2"] * 3}


@pytest.mark.parametrize(("growth", "expected"), [(0.0, "classical"), (0.3, "hc2")])
def test_a_long_file_is_not_read_again_to_settle_an_alarm(growth, expected, tmp_path, monkeypatch):
    rng, reads, read = np.random.default_rng(0), [], ParquetPart.read
    x, noise = rng.normal(size=(2, 200_000))
    y = x + noise * np.exp(growth * x)
    pd.DataFrame({"x": x, "y": y}).to_parquet(tmp_path / "long.parquet")
    monkeypatch.setattr(excerpt, "_ONE_IN", 20)
    monkeypatch.setattr(ParquetPart, "read", lambda *given: reads.append(1) or read(*given))
    lw.fit(
        tmp_path / "long.parquet", "y ~ x", se="hc2" if growth else "classical", block_rows=50_000
    )
    n_needed, judged, are_unequal = len(reads), [], SpreadSums.are_unequal

    def alarmed_at_first(sums, *given, **named):
        judged.append(round(float(sums.n_rows), -3))
        return are_unequal(sums, *given, **named) | (len(judged) == 1)

    monkeypatch.setattr(SpreadSums, "are_unequal", alarmed_at_first)
    assert kind(lw.fit(tmp_path / "long.parquet", "y ~ x", block_rows=50_000)) == expected
    assert judged == [1_000, 10_000]
    assert len(reads) <= 2 * n_needed + bool(growth) * n_needed
