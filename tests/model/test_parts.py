"""The parts of a prediction, and their account in words."""

import math
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from model import zoo
from model.zoo import NEW, TRAINING
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import expit, ndtr, softmax

import leastwise as lw

ROW = {"x": 8.0, "z": -1.5, "u": 0.0, "g": "east", "years": 2.0}
MEANS = {"rates": np.exp, "inverse link": np.reciprocal, "probit": ndtr}


def parts_of(table):
    return table.select("^.*part_.*$")


def sums(table):
    """By row and output."""
    prefixes = [name.removesuffix("base") for name in table.columns if name.endswith("base")]
    own = ([c for c in table.columns if c.startswith((f"{p}base", f"{p}part_"))] for p in prefixes)
    return np.array([table[names].to_numpy().sum(axis=1) for names in own]).T


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_parts_add_up_to_the_prediction(kind):
    model = zoo.model(kind)
    table = model.predict(NEW, explain=True)
    eta, expected = sums(table), model.predict(NEW).select(pl.col(pl.Float64)).to_numpy()
    if kind == "ordinal":
        found = np.diff(expit(model.coef[:3] - eta), prepend=0, append=1)
    elif kind == "mixed ordinal":
        found = np.diff(ndtr(model.coef[:3] - eta), prepend=0, append=1)
    elif kind == "probit":
        found = ndtr(eta * [-1, 1])
    elif model.classes and kind != "scores":
        found = softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)
    else:
        found = MEANS.get(kind, np.positive)(eta)
    assert np.isfinite(found[:8]).all()
    assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_each_part_averages_zero_over_the_training_rows(kind, tmp_path):
    zoo.model(kind).save(tmp_path / "m.json")
    rows = zoo.training(kind)
    parts = parts_of(lw.load(tmp_path / "m.json").predict(rows, explain=True, block_rows=128))
    parts = parts.drop(name for name in parts.columns if "(held)" in name).to_numpy()
    weights = rows["years"] if kind == "weighted" else None
    assert parts.std(axis=0).max() > 0
    assert_allclose(np.average(parts, axis=0, weights=weights), 0, atol=1e-10 * np.abs(parts).max())


@pytest.mark.parametrize("kind", zoo.SELECTED)
def test_the_detail_has_a_part(kind):
    assert any(
        c.endswith("part_(detail)") for c in zoo.model(kind).predict(NEW, explain=True).columns
    )


def test_a_product_is_split_about_the_means():
    x, z, y = TRAINING.select("x", "z", "y").to_numpy().T
    dx, dz = x - x.mean(), z - z.mean()
    columns = np.array([np.ones(len(x)), dx, dz, dx * dz - (dx * dz).mean()]).T
    expected = columns * np.linalg.lstsq(columns, y)[0]
    found = lw.fit(TRAINING, "y ~ x * z").predict(TRAINING, explain=True)
    assert found.columns == ["prediction", "base", "part_x", "part_z", "part_x:z", "flag"]
    assert_allclose(found[:, 1:5].to_numpy(), expected, atol=1e-12)


@pytest.mark.parametrize("formula", ["y ~ x * z * G", "two ~ x * G + z", "y ~ z + (z | firm) + G"])
def test_neither_an_origin_nor_a_reference_level_changes_a_part(formula):
    def parts(rows, reference):
        model = lw.fit(rows, formula.replace("G", f"factor(g, ref='{reference}')"))
        return parts_of(model.predict(rows, explain=True)).to_numpy()

    moved = TRAINING.with_columns(pl.col("x") + 2000, pl.col("z") + 3)
    assert_allclose(parts(moved, "south"), parts(TRAINING, "north"), atol=1e-4)


def test_a_lasso_needs_only_the_inputs_that_it_kept():
    model = zoo.model("lasso")
    assert model.coef[model.terms.index("years")] == 0
    assert "part_years" not in model.predict(NEW.drop("years"), explain=True).columns


def test_each_group_is_explained_by_its_own_model():
    groups = lw.fit(TRAINING, "y ~ x + z + offset(u)", by="firm")
    found = groups.predict(NEW, explain=True, block_rows=4, threads=2)
    row = NEW[0]
    alone = lw.fit(TRAINING.filter(firm=row["firm"][0]), "y ~ x + z + offset(u)")
    assert_allclose(found[0, :5], alone.predict(row, explain=True)[0, :5])
    assert repr(groups.explain(row)) == repr(alone.explain(row))
    assert found["base"].is_null().arg_true().to_list() == [8]


def test_an_updated_model_measures_from_all_its_rows():
    formula = "y ~ x + g + offset(z)"
    grown = lw.fit(TRAINING[:100], formula).update(TRAINING[100:])
    found, expected = (
        m.predict(NEW, explain=True)[:, :5] for m in (grown, lw.fit(TRAINING, formula))
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
def test_arrays(layout):
    x = TRAINING.select("x", "z").to_numpy()
    model = lw.fit_arrays(layout(x), TRAINING["claims"].to_numpy(), family="poisson")
    found = parts_of(model.predict(layout(x), explain=True))
    assert_allclose(found, (x - x.mean(axis=0)) * model.coef[1:], atol=1e-12)


def growing():
    steps = np.random.default_rng(0).normal(0.03, 0.05, 120)
    return pl.DataFrame({"t": np.arange(120), "y": 100 * np.exp(steps.cumsum())})


def test_each_lag_has_a_part():
    rows = growing()
    model = lw.fit(rows, "y ~ lags(y, 2)", time="t")
    earlier = rows["y"].to_numpy()[1:-1]
    found = model.predict(rows, explain=True)["part_lag(y, 1)"]
    assert found.null_count() == 2
    assert_allclose(found[2:], model.coef[1] * (earlier - earlier.mean()))
    assert "lag(y, 1) = 900 takes off" in words(model.explain({"lag(y, 1)": 900, "lag(y, 2)": 880}))


def test_a_series_is_predicted_on_its_own_scale_and_explained_on_that_of_its_model():
    rows = growing()
    model = lw.select(rows, "y", folds=lw.Folds(time="t")).model
    undo = {"log": np.exp, "sqrt": np.square}[model.formula.partition("(")[0]]
    found = model.predict(rows, explain=True).drop_nulls()
    assert_allclose(found["prediction"], model.predict(rows)["prediction"].drop_nulls())
    assert_allclose(undo(sums(found)[:, 0]), found["prediction"])
    assert_allclose(parts_of(found).mean(), 0, atol=1e-12)


def test_a_name_with_a_colon_is_no_pair():
    rows = TRAINING.with_columns(pl.col("u").alias("x:z"))
    found = lw.fit(rows, "y ~ x * z + `x:z`").predict(rows, explain=True)
    assert set(parts_of(found).columns) == {"part_x", "part_z", "part_`x:z`", "part_x:z"}


def test_a_model_saved_without_means_says_so():
    old = lw.load(Path(__file__).parents[1] / "surface/models/v1/binomial.model.json")
    with pytest.raises(lw.FitError, match="saved without the means"):
        old.predict({"x": 1, "z": 0}, explain=True)


def test_means_that_do_not_fit_are_damage(tmp_path):
    fitted = zoo.model("binomial")._fitted
    means = msgspec.structs.replace(fitted.means, columns=np.ones(2))
    lw.Model(msgspec.structs.replace(fitted, means=means)).save(tmp_path / "m.json")
    with pytest.raises(lw.ModelFileError, match="its means"):
        lw.load(tmp_path / "m.json")


def words(explanation):
    return " ".join(repr(explanation).split())


def test_words_in_units():
    x = np.arange(6.0)
    model = lw.fit({"x": x, "g": ["a", "b"] * 3, "y": 10 + 2 * x + 3 * (x % 2)}, "y ~ x + g")
    assert words(model.explain({"x": 5, "g": "a"})).startswith(
        "For this row, y is 20. From a base of 16.5, x = 5 adds 5 and g = a takes off 1.5."
    )


def test_words_as_factors():
    x = np.arange(5.0)
    model = lw.fit({"x": x, "y": 100 * 2**x}, "log10(y) ~ x")
    assert words(model.explain({"x": 4})).startswith(
        "For this row, the median of y is 1600. From a base of 400, x = 4 multiplies it by 4."
    )


def test_words_for_classes():
    p = zoo.model("multinomial").predict(ROW).row(0, named=True)
    first, second, _ = sorted(("lo", "mid", "hi"), key=lambda name: -p[f"p_{name}"])
    share = p[f"p_{first}"] / (p[f"p_{first}"] + p[f"p_{second}"])
    said = words(zoo.model("multinomial").explain(ROW))
    assert f"three = {first} rather than {second} is {share:.1%}." in said
    assert "multiplies the odds by" in said
    chosen, *chances, _ = zoo.model("ordinal").predict(ROW).row(0)
    above = math.fsum(chances[int(chosen) :])
    assert f"grade = {chosen} or higher is {above:.1%}." in words(zoo.model("ordinal").explain(ROW))


@pytest.mark.parametrize("kind", ["products", "probit", "quantiles", "scores", "automatic"])
def test_the_picture_ends_at_the_prediction(kind):
    model = zoo.model(kind)
    axes = model.explain(NEW[0]).plot().axes[0]
    last, predicted = axes.patches[-1], model.predict(NEW[0]).select(pl.col(pl.Float64)).row(0)
    assert pytest.approx(last.get_x() + last.get_width()) in predicted
    assert len(axes.patches) <= 8


def test_explain_takes_one_row_that_has_a_prediction():
    with pytest.raises(lw.DataError, match="takes one row"):
        zoo.model("plain").explain(NEW)
    with pytest.raises(lw.DataError, match=r"no prediction to explain.*g is new"):
        zoo.model("plain").explain(ROW | {"g": "west"})


def test_the_command_adds_words_for_one_row(command, tmp_path):
    zoo.model("rates").save(tmp_path / "m.json")
    done = command("predict", "m.json", "-", "--explain", input="x,z,g,years\n8,-1,east,2\n")
    assert done.stdout.startswith("prediction,base,part_x,part_z,part_g,part_years,flag\n")
    assert "For this row, claims is" in done.stderr
