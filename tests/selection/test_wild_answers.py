"""Tables on which the automatic model once crashed, or gave answers far from the truth."""

from string import ascii_lowercase

import numpy as np
import polars as pl
import pytest

import leastwise as lw


def linear(n, n_inputs, slope, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, n_inputs))
    table = pl.DataFrame(x, [f"x{j}" for j in range(n_inputs)])
    return table.with_columns(y=slope * x.sum(axis=1) + rng.standard_normal(n))


def rmse(model, table):
    return float(np.sqrt(((model.predict(table)["prediction"] - table["y"]) ** 2).mean()))


@pytest.mark.parametrize(("n_classes", "noise"), [(26, 0.3), (6, 0.01)])
def test_many_classes_or_sure_ones(n_classes, noise):
    rng = np.random.default_rng(0)
    codes = np.arange(260) % n_classes
    x = rng.normal(0, 3, (n_classes, 2))[codes] + rng.normal(0, noise, (260, 2))
    table = {"a": x[:, 0], "b": x[:, 1], "y": [ascii_lowercase[k] for k in codes]}
    assert lw.select(table, "y", folds=3).nested_loss < np.log(n_classes) / 3


def test_classes_that_differ_by_an_inner_capital_stay_apart():
    table = {"x": np.arange(40.0) % 7, "y": ["hid", "hId"] * 20}
    assert set(lw.fit(table, "y ~ x").classes) == {"hid", "hId"}


@pytest.mark.parametrize(
    "options",
    [{}, {"robust": True}, {"quantile": 0.5}, {"increasing": "flag"}],
    ids=["least squares", "robust", "median", "monotone"],
)
def test_a_strong_flag_in_a_few_rows_is_found(options):
    table = linear(400, 2, 1, 0).with_columns(flag=1.0 * (np.arange(400) % 45 == 7))
    table = table.with_columns(y=pl.col("y") + 100 * pl.col("flag"))
    model = lw.select(table, "y", **options).model
    found = model.predict({"x0": [0, 0], "x1": [0, 0], "flag": [0, 1]})[:, 0]
    assert list(found) == pytest.approx([0, 100], abs=1.5)


@pytest.mark.parametrize("text", ["y", "y ~ auto(.)"])
@pytest.mark.parametrize("levels", [(0, 0, 1), ("open", "late", "fair")])
def test_an_effect_that_no_fold_can_foretell_is_kept(text, levels):
    rng = np.random.default_rng(0)
    codes = np.where(np.arange(200) >= 197, 2, rng.integers(2, size=200))
    y = 50 + 100 * (codes == 2) + rng.normal(size=200)
    table = {"t": np.arange(200), "day": np.array(levels)[codes], "y": y}
    model = lw.select(table, text, folds=lw.Folds(time="t", k=4)).model
    found = model.predict({"t": [199, 199], "day": levels[1:]})["prediction"]
    assert list(found) == pytest.approx([50, 150], abs=2)


def test_a_number_that_is_seldom_set_gets_a_plain_curve():
    table = linear(600, 2, 1, 0).with_columns(pool=np.r_[np.arange(1, 8), np.zeros(593)])
    table = table.with_columns(y=pl.col("y") + 3 * pl.col("x0").abs() + 4 * pl.col("pool"))
    model = lw.select(table.with_columns(y=pl.col("y") + 9 * (pl.col("pool") == 6)), "y").model
    found = model.predict({"x0": [1] * 8, "x1": [0] * 8, "pool": range(8)})["prediction"]
    assert list(found - found[0]) == pytest.approx(4 * np.arange(8), abs=5)


@pytest.mark.parametrize("loss", [{"robust": True}, {"quantile": 0.5}])
def test_one_outlier_does_not_pass_for_the_effect_of_a_flag(loss):
    table = linear(100, 1, 1, 0).with_columns(flag=1.0 * (np.arange(100) == 7))
    found = lw.select(table.with_columns(y=pl.col("y") + 50 * pl.col("flag")), "y", **loss)
    assert found.to_dict()["selection"]["left_out"] == {"flag": "too few rows"}


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("seed", [2, 4, 8, 22])
def test_quantiles_neither_chase_wild_responses_nor_lose_their_input(seed):
    rng = np.random.default_rng(seed)
    x, useless, noise = rng.normal(size=(3, 80))
    noise[:3] *= 100
    table = {"x": x, "useless": useless, "y": 2 * np.sin(2 * x) + noise}
    model = lw.select(table, "y", quantile=[0.1, 0.5, 0.9]).model
    grid = np.linspace(-1.8, 1.8, 50)
    found = model.predict({"x": grid, "useless": 0 * grid})[:, :3].to_numpy()
    errors = np.sqrt(np.square(found - 2 * np.sin(2 * grid)[:, None] - [-1.28, 0, 1.28]).mean(0))
    assert errors[1] < 0.7
    assert errors.max() < 4


def test_a_capped_prediction_is_flagged():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 2, (2, 400))
    table = pl.DataFrame({"a": a, "b": b, "y": rng.gamma(50, np.exp(a + b) / 50)})
    table = table.filter(pl.col("a") + pl.col("b") < 2.5)
    rows = lw.select(table, "y").model.predict({"a": [1.0, 1.9], "b": [1.0, 1.9]})
    assert rows["flag"].to_list() == ["", "capped"]
    assert rows["prediction"][1] == pytest.approx(table["y"].max())


@pytest.mark.parametrize("seed", range(4))
def test_one_mistyped_input_leaves_the_expected_error_near_the_true_one(seed):
    def drawn(n):
        x, z = rng.uniform(1, 10, (2, n))
        return {"x": x, "z": z, "y": (x - 4) ** 2 + 2 * z + rng.normal(0, 5, n)}

    rng = np.random.default_rng(seed)
    table = drawn(120)
    table["x"][7] *= 100
    found = lw.select(table, "y")
    assert found.nested_loss == pytest.approx(
        rmse(found.model, pl.DataFrame(drawn(2_000))), rel=0.35
    )


def test_zero_and_one_are_classes():
    table = linear(100, 2, 1, 0).with_columns((pl.col("y") > 0).cast(int))
    assert lw.select(table, "y").to_dict()["family"] == "binomial"
    assert lw.select(table, "y", family="gaussian").to_dict()["family"] == "gaussian"


def test_an_input_that_restates_the_target_is_refused_until_the_user_decides():
    table = linear(100, 2, 1, 0).with_columns(tax=pl.col("y").exp())
    with pytest.raises(lw.DataError, match=r'"y ~ auto\(\.\) - tax"'):
        lw.select(table, "y")
    assert lw.select(table, "y ~ auto(.)").nested_loss < 0.5
    assert lw.select(table, "y ~ auto(.) - tax").nested_loss == pytest.approx(1, abs=0.2)
    labelled = table.select("x0", y=pl.col("y") > 0, outcome=(pl.col("y") > 0).cast(int))
    with pytest.raises(lw.DataError, match="outcome"):
        lw.select(labelled, "y")


def test_near_a_leak_both_errors_are_given():
    table = linear(150, 2, 1, 0)
    leaky = table.with_columns(guess=pl.col("y") + np.random.default_rng(1).normal(0, 0.15, 150))
    found, without = lw.select(leaky, "y"), lw.select(table, "y")
    (note,) = (note for note in found.notes if note.code == "target-leak")
    assert f"{found.nested_loss:.4g} with it, and {without.nested_loss:.4g} without" in note.message


@pytest.mark.parametrize("seed", range(4))
def test_ten_weak_inputs_in_a_hundred_rows(seed):
    table = linear(4_100, 10, 0.3, seed)
    chosen, plain = lw.select(table[:100], "y").model, lw.fit(table[:100], "y ~ .")
    assert rmse(chosen, table[100:]) < 1.05 * rmse(plain, table[100:])


def test_an_exposure_gives_a_rate_model():
    rng = np.random.default_rng(0)
    x, years = rng.random(500), rng.uniform(0.2, 8, 500)
    table = {"x": x, "years": years, "claims": rng.poisson(years * np.exp(np.sin(4 * x)))}
    found = lw.select(table, "claims ~ auto(.) + offset(log(years))")
    one, hundred = found.model.predict({"x": [0.4, 0.4], "years": [1, 100]})["prediction"]
    assert found.to_dict()["family"] == "poisson"
    assert (one, hundred) == (pytest.approx(np.exp(np.sin(1.6)), rel=0.1), pytest.approx(100 * one))


def test_several_autos_beside_a_fixed_term_get_a_size_each():
    table = linear(2_300, 5, 0, 0).with_columns(y=pl.col("y") + 3 * (2 * pl.col("x1")).sin())
    found = lw.select(table[:300], "y ~ x0 + auto(x1) + auto(x2) + auto(x3) + auto(x4)")
    assert found.best.formula.startswith("y ~ x0 + spline(x1, ")
    assert found.best.formula.count("+") == 1
    known = lw.fit(table[:300], "y ~ x0 + smooth(x1)")
    assert rmse(found.model, table[300:]) < rmse(known, table[300:])


def test_a_short_series_with_more_columns_than_rows():
    table = linear(30, 3, 1, 0).with_columns(year=np.arange(1990, 2020))
    table = table.with_columns(y=pl.col("y") / 9 + (2 * pl.col("x0")).sin() + pl.col("x1") ** 2)
    found = lw.select(table, "y ~ smooth(x0) + smooth(x1) + year")
    assert len(found.model.terms) > 30
    assert found.nested_loss < table["y"].std()


def test_several_categories_with_many_levels_each_get_their_own_error():
    rng = np.random.default_rng(0)
    sizes = {"a": 12, "b": 40, "c": 20, "d": 30}
    codes = {name: rng.integers(size, size=600) for name, size in sizes.items()}
    spreads = {"a": 1, "b": 8, "c": 0.5, "d": 3}
    y = sum(spreads[name] * 2**0.5 * np.sin(own) for name, own in codes.items())
    table = {name: [f"{name}{k}" for k in own] for name, own in codes.items()}
    found = lw.select(table | {"y": y + rng.normal(0, 0.1, 600)}, "y")
    beyond = {each["column"]: each["loss"] for each in found.to_dict()["selection"]["beyond"]}
    assert beyond == pytest.approx(spreads, rel=0.3)


def test_a_mistyped_response_does_not_cost_the_median_its_inputs():
    table = linear(200, 2, 1, 0)
    mistyped = table.with_columns(y=pl.col("y") + 1e4 * (np.arange(200) == 7))
    found = lw.select(mistyped, "y", quantile=0.5, folds=3).model.predict(table)[:, 0]
    assert (found - table["x0"] - table["x1"]).abs().mean() < 0.3
