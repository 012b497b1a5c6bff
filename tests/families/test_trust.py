"""What the families say when the data does not suit them, and their accuracy in any units."""

import mpmath as mp
import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from families.cases import simulate
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw


def codes(model):
    return [note.code for note in model.notes]


def test_overdispersion_is_named_until_it_is_remedied():
    rows = simulate("negative-binomial", "log")
    with pytest.warns(lw.LeastwiseWarning, match="negative-binomial"):
        assert "overdispersed" in codes(lw.fit(rows, "y ~ x", family="poisson", se="classical"))
    assert lw.fit(rows, "y ~ x", family="poisson").to_dict()["se"] == "overdispersed"
    for remedy in ({"family": "negative-binomial"}, {"family": "poisson"}):
        assert "overdispersed" not in codes(lw.fit(rows, "y ~ x", **remedy))


def test_rare_counts_are_seldom_called_overdispersed():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        x = rng.normal(size=400)
        model = lw.fit_arrays(x, rng.poisson(np.exp(x - 3)), family="poisson")
        alarms += model.to_dict()["se"] == "overdispersed"
    assert alarms <= 3


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "tweedie"])
@pytest.mark.parametrize("n", [200, 60_000])
def test_a_level_of_only_zeros_is_named(family, n):
    rows = simulate("poisson", "log", n)
    rows.loc[rows["g"] == "c", "y"] = 0
    with pytest.raises(lw.FitError, match=r"(?s)\bg\b.*ridge=1"):
        lw.fit(rows, "y ~ x + g", family=family)
    assert np.isfinite(lw.fit(rows, "y ~ x + g", family=family, ridge=1).coef).all()


@pytest.mark.parametrize(
    ("asked", "value", "remedy"),
    [
        ({"family": "poisson"}, -1, "na="),
        ({"family": "gamma"}, 0, "tweedie"),
        ({"family": "tweedie"}, -2, "gaussian"),
        ({"family": "binomial", "weights": "w"}, 7, "successes / trials"),
    ],
)
def test_a_response_out_of_range_is_refused_with_its_line(asked, value, remedy, tmp_path):
    rows = simulate("shares", "logit").assign(y=lambda r: r["y"].clip(0.01))
    model = lw.fit(rows, "y ~ x", **asked)
    rows.loc[[40, 90], "y"] = value
    rows.to_csv(tmp_path / "t.csv", index=False)
    for attempt in (lambda data: lw.fit(data, "y ~ x", **asked), model.score):
        with pytest.raises(lw.DataError, match=f"(?s)line 42: y is {value}, .*{remedy}"):
            attempt(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("formula", "asked", "message"),
    [
        ("y ~ x", {"family": "poisson", "link": "probit"}, "no probit link"),
        ("y ~ x", {"family": "tweedie", "power": 2}, "between 1 and 2"),
        ("y ~ x", {"power": 1.5}, 'for family="tweedie"'),
        ("g ~ x", {"family": "gamma"}, "holds classes"),
        ("y + w ~ x", {"family": "poisson"}, "one response"),
        ("g ~ x + offset(z)", {}, "offset"),
        ("I(0 * y) ~ x", {"family": "poisson"}, "mean of the response is 0"),
    ],
)
def test_what_is_refused(formula, asked, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(simulate("poisson", "log"), formula, **asked)


def test_counts_in_the_millions_against_clock_time():
    rng, hours = np.random.default_rng(0), np.arange(60)
    t, counts = 1.7e9 + 3600 * hours, rng.poisson(5e8 * np.exp(hours / 100))
    model = lw.fit({"t": t, "n": counts}, "n ~ t", family="poisson")
    with mp.workdps(60):
        pairs = [(int(h), int(n)) for h, n in zip(hours, counts, strict=True)]
        equations = [
            lambda a, b, k=k: sum(h**k * (n - mp.exp(a + b * h)) for h, n in pairs) for k in (0, 1)
        ]
        a, b = mp.findroot(equations, (20, 0.01))
        expected = [float(a - b * mp.mpf(1.7e9) / 3600), float(b / 3600)]
    assert_allclose(model.coef, expected, rtol=1e-12)


@pytest.mark.parametrize("link", ["log", "inverse", "identity"])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_gamma_is_the_same_in_any_unit(link, unit):
    rows = simulate("gamma", link)
    plain = lw.fit(rows, "y ~ x + g", family="gamma", link=link)
    scaled = lw.fit(rows.assign(y=rows["y"] * unit), "y ~ x + g", family="gamma", link=link)
    asked = {"interval": "prediction"}
    assert_allclose(
        scaled.predict(rows, **asked)[:, :3], plain.predict(rows, **asked)[:, :3] * unit, rtol=1e-9
    )


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize("intercept", ["", "0 + "])
def test_an_offset_counts_in_the_null_deviance(n, intercept):
    rows = simulate("poisson", "log", n).assign(e=lambda r: r["w"] * 1e4)
    model = lw.fit(rows, f"y ~ {intercept}g + x + offset(log(e))", family="poisson", se="classical")
    family = sm.families.Poisson()
    peer = smf.glm(f"y ~ {intercept}g + x", rows, family=family, exposure=rows["e"]).fit(tol=1e-13)
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=1e-7)
    null = family.deviance(
        rows["y"], rows["e"] * (1 if intercept else rows["y"].sum() / rows["e"].sum())
    )
    assert_allclose(model.statistics[0]["null_deviance"], null, rtol=1e-9)


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.binomial(10, 1 / (1 + np.exp(-x / 2)))
    poisson, wider = (lw.fit_arrays(x, y, family=f) for f in ("poisson", "negative-binomial"))
    assert_allclose([wider.coef, wider.std_errors], [poisson.coef, poisson.std_errors], rtol=1e-4)


@pytest.mark.parametrize("name", ["poisson", "negative-binomial", "gamma", "tweedie", "shares"])
def test_with_many_rows_a_prediction_interval_is_the_family_s_own(name):
    link = "logit" if name == "shares" else "log"
    rows, rng = simulate(name, link, 40_000), np.random.default_rng(1)
    asked = {"family": "binomial", "weights": "w"} if name == "shares" else {"family": name}
    model = lw.fit(rows, "y ~ g + x + z", **asked)
    mean, *ends = model.predict(rows[:1], interval="prediction", level=0.8).row(0)[:3]
    figures, trials = model.statistics[0], rows["w"][0]
    phi, theta = figures["dispersion"], figures.get("theta", 1)
    claims = rng.poisson(2 * mean**0.5 / phi, 400_000)
    expected = {
        "poisson": stats.poisson(mean).ppf,
        "negative-binomial": stats.nbinom(theta, theta / (theta + mean)).ppf,
        "gamma": stats.gamma(1 / phi, scale=mean * phi).ppf,
        "tweedie": lambda p: np.quantile(rng.gamma(claims, phi * mean**0.5 / 2), p),
        "shares": lambda p: stats.binom(trials, mean).ppf(p) / trials,
    }[name]([0.1, 0.9])
    assert_allclose(ends, expected, rtol=0.01, atol=0.01)


def test_shares_with_two_values():
    table = {"s": [0, 0.1, 0, 0.1, 0, 0, 0.1, 0], "n": [10] * 8}
    as_shares = lw.fit(table, "s ~ 1", link="logit", weights="n")
    assert as_shares.coef.ravel() == pytest.approx([np.log(3 / 77)])

    table = {"s": [0, 0.1, 0.1, 0.1, 0.2, 0.3], "n": [10] * 6, "g": list("aaabbb")}
    groups = lw.fit(table, "s ~ 1", family="binomial", weights="n", by="g")
    assert groups.group("a").coef.ravel() == pytest.approx([np.log(2 / 28)])


def test_a_mean_below_zero_is_flagged():
    table = {"a": [0, 1, 0, 1, 0.5], "b": [0, 0, 1, 0, 0.5], "y": [10, 2, 2, 2, 2]}
    model = lw.fit(table, "y ~ a + b", family="poisson", link="identity")
    assert list(model.predict({"a": [0, 1], "b": [0, 1]})["flag"]) == ["", "extrapolation"]
