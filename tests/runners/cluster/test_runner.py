"""Dask gives what threads give, to the bit."""

import gc
import gzip
import json
import os
import subprocess
import sys
import time
from importlib import import_module

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

import leastwise as lw
from leastwise.data import open as data_open
from leastwise.runners.dask import Dask
from leastwise.runners.runner import merge_in_order


@pytest.mark.parametrize("n_items", [1, 7, 16, 47, 331])
def test_the_merge_tree_is_that_of_threads(client, n_items):
    items, pair = list(range(n_items)), lambda left, right: (left, right)
    runner = Dask(client)
    # The second pass knows that the items are quick, and takes more to a task.
    for _ in range(2):
        assert runner.reduce(str, pair, items, "") == merge_in_order(pair, map(str, items))


def test_of_several_errors_the_first_items_is_raised(client):
    def work(item):
        time.sleep(0.2 * (item == 3))
        if item >= 3:
            raise lw.DataError(f"item {item}")

    with pytest.raises(lw.DataError, match=r"^item 3$"):
        Dask(client).reduce(work, lambda *_: None, range(9), "")


def test_held_parts_stay_on_the_workers_until_they_are_dropped(client):
    class Part:
        def load(self):
            return os.getpid(), os.urandom(8)

    def kept():
        return sum(client.run(lambda: len(import_module("leastwise.runners.tasks")._kept)).values())

    runner = Dask(client)
    held = runner.hold([Part() for _ in range(8)])
    loads = [found for _ in range(4) for found in runner.map(lambda part: part.load(), held, "")]
    # A part that another worker takes over is loaded once more, there.
    assert len(set(loads)) == len({(pid, index % 8) for index, (pid, _) in enumerate(loads)})
    assert os.getpid() not in dict(loads)
    assert kept() >= 8
    del held
    for _ in range(100):
        gc.collect()
        client.run(gc.collect)
        if not kept():
            break
        time.sleep(0.1)
    assert not kept()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y + w ~ poly(x, 9) * g", {"ridge": 0.5}),
        ("y ~ spline(x, 5) + z", {"weights": "w", "se": "hc3"}),
        ("y ~ x + g", {"cluster": "site"}),
        ("y ~ a * sin(b * x) + c * z", {"parameters": {"a": 1, "b": 1, "c": 1}}),
        ("yes ~ x + z + g", {}),
        ("yes ~ x", {"firth": True}),
        ("g ~ y + z", {}),
        ("site ~ z + offset(log(w))", {"family": "negative-binomial"}),
        ("x ~ z + g", {"family": "gamma", "missing": "fill"}),
        ("y ~ x + z | site + g", {"cluster": ["site", "g"]}),
        ("y ~ x + z", {"se": "hac", "by": "g"}),
        ("yes ~ x + z + g", {"lasso": 20.0}),
        ("y ~ x + z", {"quantile": [0.1, 0.5]}),
        ("y ~ x + z", {"robust": True}),
        ("y ~ z + (z | site)", {}),
        ("yes ~ z + (1 | g)", {}),
        ('factor(g, levels=["a", "c", "b"]) ~ y + z', {"family": "ordinal"}),
        ("y ~ x | site | w ~ z + g", {"cluster": "site"}),
        ("y ~ x + z", {"solver": lw.GradientDescent("momentum", max_iter=4)}),
        ("yes ~ x + z", {"solver": lw.GradientDescent("adam", max_iter=2)}),
        ("y ~ z + factor(site)", {"solver": lw.GradientDescent("cg", max_iter=3)}),
    ],
)
def test_fits(client, csv, formula, options):
    here = lw.fit(csv, formula, block_rows=600, **options)
    there = lw.fit(csv, formula, block_rows=600, dask=client, **options)
    assert there.to_dict() == here.to_dict()


def test_many_files_are_opened_by_the_workers(client, frame, tmp_path, monkeypatch):
    for number, part in enumerate(frame.iter_slices(125)):
        write = part.write_parquet if number % 2 else part.write_csv
        write(tmp_path / f"{number:02}")
    packed = tmp_path / "06"
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    files = sorted(tmp_path.iterdir())
    expected, here, real = lw.fit(files, "y ~ x + g"), [], data_open.open_file
    monkeypatch.setattr(data_open, "open_file", lambda f, o: here.append(f.name) or real(f, o))
    assert lw.fit(files, "y ~ x + g", dask=client).to_dict() == expected.to_dict()
    assert here == [files[0].name, packed.name]
    np.testing.assert_allclose(expected.coef, lw.fit(frame, "y ~ x + g").coef, rtol=1e-10)


LAYOUTS = {
    "by rows": np.ascontiguousarray,
    "by columns": np.asfortranarray,
    "sparse": sparse.csr_array,
    "three of the columns": lambda X: X[:, :3],
    "every other column": lambda X: X[:, ::2],
    "rows reversed": lambda X: X[::-1],
}


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays(client, layout, family):
    rng = np.random.default_rng(1)
    X, y = LAYOUTS[layout](rng.normal(size=(24_000, 30))), rng.integers(0, 2, 24_000)
    options = {"family": family, "block_rows": 5_000}
    here = lw.fit_arrays(X, y, **options)
    assert lw.fit_arrays(X, y, **options, dask=client).to_dict() == here.to_dict()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ poly(x, 1..4) + z", {"test": 0.2, "ridge": [0, 1]}),
        ("y ~ poly(x, 1..2)", {"folds": "loo"}),
        ("yes ~ factor(g)", {"folds": lw.Folds(2, group="site")}),
    ],
)
def test_selection(client, frame, tmp_path, formula, options):
    frame.write_parquet(path := tmp_path / "rows.parquet")
    here = lw.select(path, formula, block_rows=800, **options)
    assert (
        lw.select(path, formula, block_rows=800, dask=client, **options).to_dict() == here.to_dict()
    )


def test_using_a_model(client, csv, tmp_path):
    model, here = lw.fit(csv, "y ~ x + z + g"), {"block_rows": 400}
    there = here | {"dask": client}
    asked = {"interval": "prediction", "keep": "site"}
    assert model.predict(csv, **asked, **there).equals(model.predict(csv, **asked, **here))
    assert model.score(csv, **there).to_dict() == model.score(csv, **here).to_dict()
    pl.read_csv(csv).head(900).write_csv(more := tmp_path / "more.csv")
    assert model.update(more, **there).to_dict() == model.update(more, **here).to_dict()
    assert lw.inspect(csv, dask=client).to_dict() == lw.inspect(csv).to_dict()
    notes = model.report(tmp_path / "there.html", **there)
    assert notes  # the sine is missing from the model
    assert notes == model.report(tmp_path / "here.html", **here)


def test_a_late_cell_that_changes_a_columns_type(client, frame, tmp_path):
    rows = pl.concat([frame] * 2).with_columns(pl.col("site").cast(str))
    rows[2_900, "site"] = "annex"
    rows.write_csv(path := tmp_path / "late.csv")
    there = lw.fit(path, "y ~ factor(site)", block_rows=1_000, dask=client)
    assert "site[annex]" in there.terms
    assert there.to_dict() == lw.fit(path, "y ~ factor(site)", block_rows=1_000).to_dict()


def test_the_command_takes_an_address(client, csv, command):
    arguments = ["fit", csv, "y ~ x + g", "--json", "--block-rows", 200]
    done = command(*arguments, "--dask", client.scheduler.address)
    here = lw.fit(csv, "y ~ x + g", block_rows=200)
    assert json.loads(done.stdout) == here.to_dict()
    assert done.stderr == "".join(f"note: {note.message}\n" for note in here.notes)


def test_local_workers_are_silent_and_do_not_run_the_script_again(csv, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import warnings, leastwise as lw\n"
        "warnings.simplefilter('ignore', lw.LeastwiseWarning)\n"
        "model = lw.fit('rows.csv', 'yes ~ x', dask='local', threads=2, block_rows=500)\n"
        "print(model.coef.tolist())"
    )
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, cwd=tmp_path, env=environment
    )
    assert done.stderr == ""
    assert json.loads(done.stdout) == lw.fit(csv, "yes ~ x", block_rows=500).coef.tolist()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_dask_dataframe_is_a_source(client, frame, on_workers):
    running = {"dask": client if on_workers else None}
    table = frame.drop_nulls().to_pandas().astype({"g": "category"})
    # The filter empties the first partition.
    lazy = dd.from_pandas(table, npartitions=4).reset_index().query("index >= 500")
    table = table[500:]
    X = np.column_stack([np.ones(len(table)), table.x, table.g == "b", table.g == "c"])
    expected = np.linalg.lstsq(X, table.y)[0]
    model = lw.fit(lazy, "y ~ x + g", **running)
    np.testing.assert_allclose(model.coef, expected, rtol=1e-11)
    np.testing.assert_allclose(
        model.predict(lazy, **running)["prediction"], X @ expected, atol=1e-11
    )


def test_a_persisted_and_shuffled_dask_dataframe(client, frame):
    table = frame.to_pandas()
    with client.as_current():
        lazy = client.persist(dd.from_pandas(table, npartitions=3)).shuffle("site")
    slope, intercept = np.polyfit(table.x, table.y, 1)
    np.testing.assert_allclose(lw.fit(lazy, "y ~ x", dask=client).coef, [intercept, slope], 1e-11)


def test_a_dask_dataframe_that_fails_says_why(frame):
    table = frame.to_pandas()
    lazy = dd.from_pandas(table, npartitions=2).map_partitions(lambda _: 1 / 0, meta=table[:0])
    with pytest.raises(lw.DataError, match="Dask DataFrame failed: ZeroDivisionError"):
        lw.fit(lazy, "y ~ x")


@pytest.mark.parametrize("on_workers", [False, True])
def test_predictions_to_a_folder(client, csv, tmp_path, on_workers):
    model, folder = lw.fit(csv, "y ~ x + z"), tmp_path / "out"
    running = {"dask": client if on_workers else None, "keep": "g"}
    expected = model.predict(csv, keep="g")
    # The second time there are fewer files, and none of the first may stay.
    for block_rows in (100, 700):
        notes = model.write_predictions(csv, f"{folder}/", block_rows=block_rows, **running)
        assert_frame_equal(pl.read_parquet(folder), expected, rel_tol=1e-13)
        assert [note.message[:14] for note in notes] == ["Flagged 2 rows"]
    assert sorted(os.listdir(tmp_path)) == ["out", "rows.csv"]


def test_a_folder_of_other_files_is_not_replaced(csv, tmp_path, command):
    lw.fit(csv, "y ~ x").save(tmp_path / "model.json")
    assert "would be lost" in command("predict", "model.json", csv, "-o", "./", status=1).stderr
    command("predict", "model.json", csv, "-o", "out/")
    assert pl.read_parquet(tmp_path / "out").height == 1_500
    assert sorted(os.listdir(tmp_path)) == ["model.json", "out", "rows.csv"]
