"""Nothing private gets into a model or a report, or stays behind on a disk."""

import gzip
import os
import resource
import stat
import sys
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.atomic import replacing
from leastwise.cli import run
from leastwise.data.contacts import contact_kind
from leastwise.model.prediction.file import replacing_folder

_rng = np.random.default_rng(0)
_person = np.arange(120) % 6
VISITS = pd.DataFrame(
    {
        "who": [f"person{k}@example.org" for k in _person],
        "line": [f"(415) 555-013{k}" for k in _person],
        "mobile": 4_155_550_130 + _person,
        "x": _rng.normal(size=120),
    }
)
VISITS["y"] = VISITS.x + _person + _rng.normal(size=120)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_a_dot_leaves_out_contact_data(tmp_path, kind):
    VISITS.to_csv(tmp_path / "csv", index=False)
    VISITS.to_parquet(tmp_path / "parquet")
    data = lw.read(VISITS if kind == "frame" else tmp_path / kind, where="x < 9")
    model = lw.fit(data, "y ~ .")
    assert model.coef == pytest.approx(np.polyfit(VISITS.x, VISITS.y, 1)[::-1])
    left_out = [note.columns for note in model.notes if note.code == "left-out"]
    assert left_out == [("who",), ("line",), ("mobile",)]
    assert len(lw.fit(data, "y ~ . + who").terms) == 7


@pytest.mark.parametrize("first_cell", [None, "unknown"])
def test_the_automatic_model_saves_no_contact_data(tmp_path, monkeypatch, first_cell):
    monkeypatch.setattr("leastwise.data.readers.frames.SAMPLE_ROWS", 10)
    rows = VISITS.assign(who=VISITS.who.where(VISITS.index >= 10, first_cell))
    lw.select(rows, "y").save(tmp_path / "m.json")
    saved = (tmp_path / "m.json").read_text()
    assert "e-mail addresses" in saved
    assert not any(secret in saved for secret in ("example.org", "555-013", "415555"))


@pytest.mark.parametrize(
    ("column", "cell", "is_contact"),
    [
        ("a", "Ann <ann.lee+x@mail.example.org>", True),
        ("a", "+44 20 7946 0958", True),
        ("a", "+14155550132", True),
        ("a", "415.555.0132", True),
        ("a", "06 12 34 56 78", True),
        ("home_phone", "555-0132", True),
        ("a", "2024-01-31", False),
        ("contact", "2024-01-31", False),
        ("a", "+1234567.891", False),
        ("a", "4155550132", False),
        ("a", "1 234 567 890", False),
        ("a", "model@1.2", False),
        ("hotel", "4155550132", False),
        ("phone_sales", "4155550132", False),
        ("phone", "1", False),
    ],
)
def test_what_contact_data_looks_like(column, cell, is_contact):
    assert bool(contact_kind(column, [cell])) == is_contact


@pytest.mark.parametrize("given", ["in", "in/*.csv", "in/a.csv"])
def test_no_absolute_path_is_saved(tmp_path, monkeypatch, given):
    (tmp_path / "in").mkdir()
    rows = VISITS[["x", "y"]].copy()
    rows.loc[3] = 40, -900  # which a note will name, with its file and line
    for name in "a.csv", "b.csv":
        (tmp_path / "in" / name).write_text("Title\n\n" + rows.to_csv(index=False))
        rows = rows[4:]
    model, report = tmp_path / "m.json", tmp_path / "r.html"
    arguments = ["fit", str(tmp_path / given), "y ~ x", "-o", str(model), f"--report={report}"]
    monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
    assert run(arguments) == 0
    for saved in model.read_text(), report.read_text():
        assert "a.csv" in saved
        assert tmp_path.name not in saved


def test_working_copies_have_no_name(tmp_path, monkeypatch):
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    (tmp_path / "t.gz").write_bytes(gzip.compress(VISITS.to_csv().encode()))
    model = lw.fit(tmp_path / "t.gz", "y ~ x")  # which keeps its table, for plots
    assert not list(spool.iterdir())
    assert model.coef == pytest.approx(np.polyfit(VISITS.x, VISITS.y, 1)[::-1])


def test_more_working_copies_than_descriptors(tmp_path, command):
    for k in range(100):
        (tmp_path / f"{k}.csv.gz").write_bytes(gzip.compress(b"x,y\n%d,%d\n" % (k, k % 7)))
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    assert '"used": 100' in command("fit", ".", "y ~ x", "--json", preexec_fn=limit).stdout


def test_no_room_for_the_copy_of_a_stata_file(tmp_path, command):
    VISITS.to_stata(tmp_path / "t.dta")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))  # noqa: E731
    assert "Set TMPDIR" in command("fit", "t.dta", "y ~ x", status=1, preexec_fn=limit).stderr


def test_a_draft_is_no_more_readable_than_its_output(tmp_path):
    file, folder, old_mask = tmp_path / "file", tmp_path / "folder", os.umask(0o022)
    file.touch(0o640)
    folder.mkdir(0o700)
    with replacing(file) as draft, replacing_folder(folder) as other, replacing(tmp_path / "new"):
        os.umask(old_mask)
        drafts = [stat.S_IMODE(path.stat().st_mode) for path in (draft, other)]
    done = [stat.S_IMODE(path.stat().st_mode) for path in (file, folder, tmp_path / "new")]
    assert (drafts, done) == ([0o600, 0o700], [0o640, 0o700, 0o644])


def test_looking_for_contact_data_does_not_run_a_query_again():
    runs = []
    query = pl.from_pandas(VISITS).lazy()
    query = query.map_batches(lambda rows: runs.append(1) or rows, projection_pushdown=False)
    assert lw.fit(lw.read(query, where="x < 9"), "y ~ .").terms[1:] == ("x",)
    assert len(runs) == 1
