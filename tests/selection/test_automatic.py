"""The automatic model, and what auto() gains from it."""

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from penalties.samples import messy, mixed

import leastwise as lw
from leastwise import limits
from leastwise.selection import contest


@pytest.fixture(scope="module")
def found():
    return lw.select(messy(), "y")


def rmse(model, table):
    return float(np.sqrt(((model.predict(table)["prediction"] - table["y"]) ** 2).mean()))


def test_it_ranks_what_matters_and_says_what_it_left_out(found):
    report = found.to_dict()["selection"]
    ranked = {tuple(entry["inputs"]): entry["sd"] for entry in report["importance"][:3]}
    # Of b·c, 2·sin(2a) and the shops' effects, as they were simulated.
    assert ranked == pytest.approx({("b", "c"): 1.33, ("a",): 1.32, ("shop",): 0.9}, abs=0.1)
    assert (
        report["left_out"].items()
        >= {
            "order_id": "an id",
            "remark": "free text",
            "country": "constant",
            "blank": "empty",
            "twice_c": "the same as c",
        }.items()
    )
    assert str(found).startswith("Expected RMSE on new rows: 0.")


def test_every_new_row_is_predicted_about_as_well_as_was_said(found):
    new = messy(4_000, seed=1).with_columns(pl.col("shop").replace("shop 0", "new"))
    assert found.model.predict(new)["prediction"].null_count() == 0
    assert rmse(found.model, new) == pytest.approx(found.nested_loss, rel=0.12)


def test_effects_are_flat_beyond_the_training_range(found):
    row = messy()[:1]
    rows = pl.concat([row.with_columns(b=pl.lit(b)) for b in (messy()["b"].max(), 1e9)])
    predicted = found.model.predict(rows)
    assert predicted["prediction"][0] == pytest.approx(predicted["prediction"][1], rel=1e-12)
    assert predicted["flag"].to_list() == ["", "extrapolation"]


def test_fit_takes_the_best_formula(found):
    again = lw.fit(messy(), found.best.formula, missing="fill")
    assert_allclose(again.coef, found.model.coef, atol=1e-9)


def test_the_nested_error_covers_the_search_for_pairs():
    ratios = []
    for seed in range(4):
        noise = np.random.default_rng(seed).standard_normal((16, 150))
        table = {f"x{j}": column for j, column in enumerate(noise[1:])} | {"y": noise[0]}
        ratios.append(lw.select(table, "y").nested_loss / noise[0].std())
    assert min(ratios) > 0.98


def positive(n, seed):
    rng = np.random.default_rng(seed)
    a, b, g = *rng.uniform(0, 2, (2, n)), rng.choice(["u", "v", "w"], n)
    mean = np.exp(a + np.sin(3 * b) * (g == "u") + b)
    return pl.DataFrame({"a": a, "b": b, "g": g, "y": rng.gamma(50, mean / 50)})


def test_it_chooses_the_log_link_for_effects_that_multiply():
    table = positive(700, 0)
    found = lw.select(table, "y")
    assert (found.best.link, found.to_dict()["link"]) == ("log", "log")
    assert found.to_dict()["selection"]["loss"] == "rmse"
    assert found.model.predict(positive(9_000, 1))["prediction"].max() <= table["y"].max() * (
        1 + 1e-12
    )
    assert lw.select(table, "y", family="gaussian").to_dict()["link"] == "identity"


def equation_cases():
    yield lw.select(positive(700, 0), "y").model, positive(3_000, 1).with_columns(pl.col("a") * 1.1)
    gaps = pl.when(pl.col("b") < 1.8).then("b")
    yield lw.select(messy(), "y").model, messy(200, 2).with_columns(gaps, pl.col("c") * 2)
    beyond = mixed(100, 1).with_columns(pl.col("x") * 2 - 0.5, pl.col("g").replace("g01", "new"))
    yield lw.fit(mixed(), "y ~ s(x, by=h, k=6) + s(z, w, k=5) + shrunk(g:k)"), beyond


def test_saved_models_and_their_equations_predict_alike(tmp_path):
    for model, table in equation_cases():
        expected = model.predict(table)["prediction"].to_numpy()
        model.save(tmp_path / "model.json")
        model = lw.load(tmp_path / "model.json")
        assert_allclose(model.predict(table)["prediction"], expected, rtol=1e-12)
        namespace = {}
        exec(model.equation("python"), namespace)
        results = [namespace["predict"](row) for row in table.iter_rows(named=True)]
        assert_allclose(results, expected, rtol=1e-9, atol=1e-9)
        with duckdb.connect(config={"threads": 1}) as database:
            database.register("rows", table.to_arrow())
            results = database.execute(f"SELECT {model.equation('sql')} FROM rows").fetchall()
        assert_allclose(np.ravel(results), expected, rtol=1e-9, atol=1e-9)


def test_a_long_file_is_searched_on_one_sample_whatever_its_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(contest, "SEARCHED_ROWS", 700)
    messy(3_000).drop("blank").write_csv(tmp_path / "rows.csv")
    whole, cut = (lw.select(tmp_path / "rows.csv", "y", block_rows=size) for size in (None, 400))
    assert "a sample of" in cut.to_dict()["selection"]["validation"]
    assert cut.to_dict()["rows"]["used"] == 3_000
    assert (cut.best.formula, cut.nested_loss) == (
        whole.best.formula,
        pytest.approx(whole.nested_loss),
    )
    assert rmse(cut.model, messy(2_000, 1)) < cut.nested_loss


def test_inputs_are_ranked_on_rows_without_a_period():
    # Every second row of these has the same level.
    rng, g = np.random.default_rng(0), np.arange(6_000) % 2
    x = rng.normal(size=len(g))
    y = 4 * g + np.sin(x) + 0.3 * rng.normal(size=len(g))
    found = lw.select({"g": np.where(g, "a", "b"), "x": x, "y": y}, "y", detail=False)
    first = found.to_dict()["selection"]["importance"][0]
    assert (list(first["inputs"]), first["sd"]) == (["g"], pytest.approx(2, abs=0.05))


def test_a_category_too_large_to_refit_is_left_out(monkeypatch):
    monkeypatch.setattr(limits, "SHRUNK_CELLS", limits.Limit("cells", 2_000, "Use fewer."))
    rng, g = np.random.default_rng(0), np.arange(600) % 100
    x = rng.normal(size=len(g))
    table = {"g": [f"g{j}" for j in g], "x": x, "y": np.sin(2 * x) + np.cos(g)}
    found = lw.select(table, "y", detail=False)
    assert found.to_dict()["selection"]["left_out"] == {"g": "too many levels"}


def test_formulas_that_lose_to_pairs_in_every_fold_leave_the_nested_error_as_it_is(monkeypatch):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 190))
    table = {"a": a, "b": b, "y": a + np.sin(b) + a * b + 0.3 * noise}
    quick = lw.select(table, "y ~ auto(.)")
    monkeypatch.setattr(contest.Contest, "_is_far_better", lambda *_: False)
    whole = lw.select(table, "y ~ auto(.)")
    assert (quick.best.formula, quick.nested_loss) == (whole.best.formula, whole.nested_loss)


@pytest.mark.parametrize(
    ("formula", "cause"), [("y", "the automatic model"), ("y ~ auto(x)", "flat beyond the range")]
)
def test_an_update_is_refused_with_its_true_cause(formula, cause):
    x, noise = np.random.default_rng(0).normal(size=(2, 150))
    table = {"x": x, "y": x * x + 0.1 * noise}
    with pytest.raises(lw.FitError, match=cause):
        lw.select(table, formula, missing="drop").model.update(table)


def test_a_straight_median_is_found_in_any_unit():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 120))
    table = {"x": x, "z": z, "y": 1e8 * (8 + x + z + 0.3 * noise)}
    assert lw.select(table, "y", quantile=0.5).best.formula == "y ~ x + z"


def test_effects_multiply_beside_an_input_that_is_held_against_its_trend():
    rng = np.random.default_rng(8)
    (x, z), g = rng.normal(size=(2, 500)), rng.integers(3, size=500)
    y = rng.gamma(16, np.exp(0.7 * z + 0.5 * g - np.tanh(1.5 * x)) / 16)
    table = {"x": np.exp(2.5 * x), "z": z, "g": [f"g{j}" for j in g], "y": y}
    assert lw.select(table, "y", increasing="x", detail=False).best.link == "log"


def test_classes_get_chances_near_the_best_that_can_be_had():
    train, new = (mixed(n).select("x", "z", "g", "h", "k", "kind") for n in (1_500, 1_500))
    found = lw.select(train[:1_000], "kind")
    tested = found.model.score(new[1_000:]).to_dict()["scores"][0]["log_loss"]
    plain = lw.fit(train[:1_000], "kind ~ x + z", ridge=1).score(new[1_000:]).to_dict()
    assert tested < plain["scores"][0]["log_loss"] - 0.02
    assert found.nested_loss == pytest.approx(tested, rel=0.1)


def test_a_category_of_thousands_of_levels_is_used():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 2_000, 10_000), rng.normal(0, 2, 2_000)
    table = {
        "zip": codes,
        "x": rng.normal(size=10_000),
        "y": effects[codes] + rng.normal(size=10_000),
    }
    found = lw.select(table, "y")
    assert "shrunk(zip)" in found.best.formula
    assert found.nested_loss < 1.25


def test_a_lone_input_of_noise_is_usually_left_out():
    draws = np.random.default_rng(0).standard_normal((16, 2, 80))
    assert sum(lw.select({"x": x, "y": y}, "y ~ auto(x)").best.size > 1 for x, y in draws) <= 4


def test_many_weak_inputs_do_about_as_well_as_the_plain_model():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5_200, 10))
    table = pl.DataFrame(x).with_columns(y=x.sum(axis=1) * 0.2 + rng.standard_normal(5_200))
    chosen, plain = lw.select(table[:200], "y ~ auto(.)").model, lw.fit(table[:200], "y ~ .")
    assert rmse(chosen, table[200:]) < 1.02 * rmse(plain, table[200:])


def test_a_polynomial_that_auto_chose_does_not_explode():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 300)
    found = lw.select({"x": x, "y": 5 * x**3 + rng.normal(0, 0.1, 300)}, "y ~ auto(x)")
    assert "poly" in found.best.formula
    assert abs(found.model.predict({"x": [3.0]})["prediction"][0]) < 6


def test_auto_says_how_to_keep_the_rows_that_it_drops():
    table = mixed().select("x", "y", sparse=pl.when(pl.col("w") < 0.7).then("z"))
    notes = {note.code: note.message for note in lw.select(table, "y ~ auto(.)").notes}
    assert "--missing fill" in notes["most-rows-dropped"]


def test_the_verdict_names_a_product_among_many_inputs_and_too_much_ridge():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 11))
    table, noise = pl.DataFrame(x, [f"x{j}" for j in range(11)]), rng.normal(0, 0.5, 600)
    product = lw.select(table.with_columns(y=x[:, 3] * x[:, 7] + noise), "y ~ .").diagnosis
    assert (product.verdict, "x3 * x7" in product.advice) == ("high-bias", True)
    stiff = lw.select(table.with_columns(y=x[:, 0] + noise), "y ~ .", ridge=5_000).diagnosis
    assert (stiff.verdict, "Lower the ridge" in stiff.advice) == ("high-bias", True)


def test_auto_takes_a_product_with_a_boolean():
    table = (
        mixed()
        .with_columns(b=pl.col("w") > 1)
        .with_columns(y=pl.col("y") + 9 * pl.col("z") * (pl.col("w") > 1))
    )
    assert "z * b" in lw.select(table, "y ~ auto(z * b)").best.formula


def test_a_polynomial_of_auto_stays_flat_beside_other_formulas_too():
    x = np.linspace(-1, 1, 300)
    table = {"x": x, "y": 5 * x**3 + np.random.default_rng(0).normal(0, 0.1, 300)}
    found = lw.select(table, ["y ~ x", "y ~ auto(x)"])
    assert "poly" in found.best.formula
    assert abs(found.model.predict({"x": [3.0]})["prediction"][0]) < 6


def test_held_out_classes_follow_the_threshold():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    table = {"x": x, "y": 3 * np.cos(3 * x) + rng.logistic(size=400) > 0}
    found = lw.select(table, "y", threshold=0.999)
    assert "smooth" in found.best.formula
    accuracy = found.to_dict()["selection"]["scores"]["accuracy"]
    assert accuracy == pytest.approx(1 - table["y"].mean())


def test_a_robust_loss_with_weights_is_the_same_for_every_candidate():
    rng = np.random.default_rng(0)
    x, w = rng.random(400), rng.choice([0.04, 25.0], 400)
    table = {"x": x, "w": w, "y": 3 * x + rng.normal(size=400) / w**0.5}
    tried = lw.select(table, "y", weights="w", robust=True).candidates
    losses = dict(tried.select("formula", "cv_loss").rows())
    assert losses["y ~ smooth(rank(x))"] == pytest.approx(losses["y ~ x"], rel=0.1)
