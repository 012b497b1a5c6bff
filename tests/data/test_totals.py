"""A total is left out if its label and its sum agree, and refused if only one of them speaks."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from data.reading import read

import leastwise as lw
from leastwise.errors import DataError
from leastwise.sklearn import Regressor


def shops(size=6, n_groups=3, subtotal="Subtotal", total="TOTAL", first=False):
    """Simulated: a table with subtotals and a total, and the same without."""
    values = np.random.default_rng(0).uniform(5, 40, (n_groups * size, 2)).round(2)
    clean = pl.DataFrame({"shop": [f"shop {i}" for i in range(len(values))]})
    clean = clean.with_columns(x=values[:, 0], y=values[:, 1])

    def summed(rows, label):
        return [rows.sum().with_columns(pl.col("x", "y").round(2), shop=pl.lit(label))]

    pieces = []
    for group in clean.iter_slices(size):
        pieces += [group, *(summed(group, subtotal) if subtotal else [])]
    pieces += summed(clean, total) if total else []
    return pl.concat(pieces[::-1] if first else pieces), clean


def check(model, clean, n_totals):
    document = model.to_dict()
    assert document["rows"]["used"] == len(clean)
    assert document["rows"].get("totals", 0) == document["rows"]["read"] - len(clean) == n_totals
    expected = np.polyfit(clean["x"], clean["y"], 1)[::-1]
    assert [entry["estimate"] for entry in document["coefficients"]] == pytest.approx(expected)


@pytest.fixture(params=["csv", "xlsx", "parquet", "pandas", "polars", "lazy"])
def saved(request, tmp_path):
    def saved(frame):
        path = tmp_path / f"t.{request.param}"
        match request.param:
            case "csv" | "parquet":
                getattr(frame, f"write_{request.param}")(path)
            case "xlsx":
                frame.to_pandas().to_excel(path, index=False)
            case _:
                return {"pandas": frame.to_pandas(), "lazy": frame.lazy()}.get(request.param, frame)
        return path

    return saved


LAYOUTS = {
    "both": ({}, 4),
    "both above": ({"first": True}, 4),
    "subtotals": ({"total": None}, 3),
    "total": ({"subtotal": None}, 1),
    "total above": ({"subtotal": None, "first": True}, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_labelled_totals_are_left_out_and_counted(saved, layout):
    options, n_totals = LAYOUTS[layout]
    frame, clean = shops(**options)
    check(lw.fit(saved(frame), "y ~ x"), clean, n_totals)
    check(lw.fit(lw.read(saved(frame), totals="keep"), "y ~ x"), frame, 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sum_alone_is_refused(saved, layout):
    options, n_totals = LAYOUTS[layout]
    frame, clean = shops(**{"subtotal": "Bavaria", "total": "Germany"} | options)
    with pytest.raises(DataError, match=r"(line|row) \d+: .*\n.*totals=.drop.*totals=.keep"):
        lw.fit(saved(frame), "y ~ x")
    check(lw.fit(lw.read(saved(frame), totals="drop"), "y ~ x"), clean, n_totals)


@pytest.mark.parametrize("block_rows", [None, 7_000])
@pytest.mark.parametrize(("size", "n_groups"), [(40, 1_100), (22_000, 2)])
@pytest.mark.parametrize("first", [False, True])
def test_totals_are_found_across_the_blocks_of_a_long_table(size, n_groups, block_rows, first):
    frame, clean = shops(size, n_groups, "Bavaria", "Germany", first)
    model = lw.fit(lw.read(frame, totals="drop"), "y ~ x", block_rows=block_rows)
    check(model, clean, n_groups + 1)


def test_rows_that_share_the_total_between_them():
    _, clean = shops()
    halves = [clean[start::2].sum().with_columns(shop=pl.lit(f"part {start}")) for start in (0, 1)]
    frame = pl.concat([clean, *halves])
    with pytest.raises(DataError, match="row 19"):
        lw.fit(frame, "y ~ x")
    check(lw.fit(lw.read(frame, totals="drop"), "y ~ x"), clean, 2)


def test_the_label_may_be_in_an_index_and_the_sum_in_an_unused_column():
    frame = pd.DataFrame(shops()[1].drop("shop").to_dict(as_series=False)).assign(n=range(100, 118))
    clean = frame.copy()
    frame.loc["Total"] = [*clean[["x", "y"]].mean(), clean["n"].sum()]
    check(lw.fit(frame, "y ~ x"), clean, 1)


def test_a_query_whose_rows_come_in_another_order_each_time():
    frame, clean = shops(subtotal=None)
    orders = itertools.cycle([frame, frame.reverse()])
    query = frame.lazy().map_batches(lambda _: next(orders), projection_pushdown=False)
    check(lw.fit(query, "y ~ x"), clean, 1)


def test_small_counts_need_a_label(write):
    text = "g,y\na,2\nb,3\nc,4\n{},9\nd,1\ne,5\n"
    assert read(write(text.format("Subtotal"))).columns["y"] == [2, 3, 4, 1, 5]
    assert read(write(text.format("f"))).columns["y"] == [2, 3, 4, 9, 1, 5]


def test_a_group_of_one_row_has_a_subtotal_too():
    frame, clean = shops(total=None)
    lone = clean[0].with_columns(x=12.5, y=20.25)
    frame = pl.concat([frame[:7], lone, lone.with_columns(shop=pl.lit("Subtotal")), frame[7:]])
    check(lw.fit(frame, "y ~ x"), pl.concat([clean, lone]), 4)


def test_a_subtotal_that_is_off_is_refused():
    frame, _ = shops(total=None)
    frame[6, "x"], frame[6, "y"] = 100, 100
    with pytest.raises(DataError, match="row 7"):
        lw.fit(frame, "y ~ x")


def test_a_label_alone_is_data():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 4, (2, 300))
    hips = {"kind": rng.choice(["total", "partial", "none"], 300), "x": x, "y": y}
    check(lw.fit(hips, "y ~ x"), pl.DataFrame(hips), 0)
    _, firms = shops()
    firms[4, "shop"] = "Total"
    check(lw.fit(firms, "y ~ x"), firms, 0)
    twins = pl.concat([firms[0], firms[0].with_columns(shop=pl.lit("Total Bran")), firms[5:]])
    check(lw.fit(twins, "y ~ x"), twins, 0)


def test_progressions_and_repeated_designs_are_data():
    fibonacci = [1, 2]
    while len(fibonacci) < 40:
        fibonacci.append(sum(fibonacci[-2:]))
    for x in fibonacci, [1.37, 2.52, 3.89] * 40:
        assert read({"x": x}).columns["x"] == x


@pytest.mark.parametrize("n_high", [6, 10])
def test_a_high_plateau_is_data(n_high):
    y = np.random.default_rng(20 + n_high).normal(60, 1, 20) + 1e12 * (np.arange(20) >= 20 - n_high)
    assert lw.fit({"y": y}, "y ~ 1").to_dict()["rows"]["used"] == 20


def test_one_amount_in_several_units_is_no_more_evidence():
    for seed in range(30):
        x = np.random.default_rng(seed).lognormal(3, 1, 200).round(1)
        assert len(read({f"x{k}": k * x for k in range(1, 7)}).columns["x1"]) == 200


def test_a_clean_table_is_not_searched(monkeypatch):
    monkeypatch.delattr("leastwise.data.totals.search.TotalsSearch.run")
    rng, n_rows = np.random.default_rng(0), 50_000
    columns = rng.normal(size=n_rows), rng.poisson(3, n_rows), rng.lognormal(5, 2, n_rows).round()
    table = dict(zip("xyz", columns, strict=True))
    assert len(read(table, block_rows=5_000).blocks) == 10


def test_where_may_choose_the_totals_or_leave_them_out():
    frame, clean = shops(subtotal="Bavaria", total=None)
    for sign, used in (("!=", len(clean)), ("==", 3)):
        rows = lw.fit(lw.read(frame, where=f'shop {sign} "Bavaria"'), "y ~ x").to_dict()["rows"]
        assert (rows["used"], rows.get("totals", 0)) == (used, 0)
    frame, clean = shops()
    rows = lw.fit(lw.read(frame, where="x > 20"), "y ~ x").to_dict()["rows"]
    assert (rows["used"], rows["totals"]) == ((clean["x"] > 20).sum(), 4)


def test_select_and_score_leave_totals_out_but_each_row_is_predicted():
    frame, _ = shops()
    model = lw.select(frame, "y ~ poly(x, 1..2)").model
    assert model.to_dict()["rows"]["totals"] == model.score(frame).to_dict()["rows"]["totals"] == 4
    assert len(model.predict(frame)) == len(frame)


def test_arrays_are_taken_as_they_are():
    frame, _ = shops()
    matrix = np.vstack([frame.select("x", "y").to_numpy(), [-999, 1]])
    assert lw.fit(matrix, "x2 ~ x1").to_dict()["rows"]["used"] == 23
    inputs = pd.DataFrame({"x": matrix[:-1, 0], "z": matrix[:-1, 1]})
    estimator = Regressor(formula="x + z").fit(inputs, matrix[1:, 0])
    assert len(estimator.predict(inputs)) == estimator.model_.to_dict()["rows"]["used"] == 22
