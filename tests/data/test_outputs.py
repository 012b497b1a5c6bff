"""Results go where they are sent, in the format that the name says, and over nothing needed."""

import bz2
import gzip
import io
import json
import lzma
import resource
import subprocess
import sys

import pandas as pd
import pytest

import leastwise as lw
from leastwise.cli import run
from leastwise.data.compression import compressor

TABLE = "x,y\n1,3\n2,5\n3,7\n4,9\n"


@pytest.fixture
def model(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    model = lw.fit(write(TABLE, "in/a.csv"), "y ~ x")
    model.save("m.json")
    return model


@pytest.mark.parametrize("data", ["in/a.csv", "in", "in/*.csv", "**/a.csv", "~/in/a.csv", "-"])
@pytest.mark.parametrize("target", ["in/a.csv", "~/in/../in/a.csv", "link.csv"])
def test_an_input_is_not_overwritten(model, tmp_path, monkeypatch, capsys, data, target):
    (tmp_path / "link.csv").symlink_to("in/a.csv")
    for arguments in (
        ["fit", data, "y ~ x", "-o", target],
        ["fit", data, "y ~ x", "--report", target],
        ["select", "m.json", "y ~ x", "--test", data, "-o", target],
        ["predict", "m.json", data, "-o", target],
        ["update", "m.json", data, "-o", target],
    ):
        with open("in/a.csv") as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            assert run(arguments) == 2
        assert "is an input" in capsys.readouterr().err
    assert (tmp_path / "in/a.csv").read_text() == TABLE


def test_the_library_does_not_overwrite_an_input(model, tmp_path):
    model.write_predictions("in", "out/", keep="x")
    with open("in/a.csv", "rb") as stream:
        for attempt in (
            lambda: model.write_predictions("in/a.csv", "in/a.csv"),
            lambda: model.write_predictions(lw.read([tmp_path / "in"], na=[0]), "in/a.csv"),
            lambda: model.write_predictions(stream, "in/a.csv"),
            lambda: model.write_predictions("out", "out/"),
            lambda: model.save("in/a.csv"),
            lambda: model.report("in/a.csv"),
        ):
            with pytest.raises(lw.OptionError, match="an input, and would be lost"):
                attempt()
    assert (tmp_path / "in/a.csv").read_text() == TABLE


def test_two_results_do_not_share_a_file(model, tmp_path):
    assert run(["fit", "in", "y ~ x", "-o", "f", "--report", "./f"]) == 2
    assert not (tmp_path / "f").exists()


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/1"])
def test_redirected_output_is_added_to(model, write, target):
    log = write("earlier\n", "log")
    with log.open("ab") as stream:
        arguments = ["-m", "leastwise", "predict", "m.json", "in", "-o", target]
        subprocess.run([sys.executable, *arguments], stdout=stream, check=True)
    lines = log.read_text().splitlines()
    assert (lines[:2], len(lines)) == (["earlier", "prediction,flag"], 6)


def unpacking(unpack):
    return lambda content: pd.read_csv(io.BytesIO(unpack(content)))


READERS = {
    "p.out": unpacking(bytes),
    "p.TSV": lambda content: pd.read_csv(io.BytesIO(content), sep="\t"),
    "p.csv.gz": unpacking(gzip.decompress),
    "p.csv.bz2": unpacking(bz2.decompress),
    "p.csv.xz": unpacking(lzma.decompress),
    "p.csv.zst": unpacking(compressor("zstd").decompress),
    "p.json": lambda content: pd.DataFrame(json.loads(content)["predictions"]),
    "p.jsonl.gz": lambda content: pd.DataFrame(map(json.loads, gzip.decompress(content).split())),
    "p.parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
}


@pytest.mark.parametrize("name", READERS)
def test_the_name_says_the_format(model, tmp_path, name):
    model.write_predictions("in", name, block_rows=1)
    table = READERS[name]((tmp_path / name).read_bytes())
    assert table["prediction"].tolist() == pytest.approx([3, 5, 7, 9])


@pytest.mark.parametrize("name", ["p.xlsx", "p.csv.zip", "p.parquet.gz", "p.dta"])
def test_other_formats_are_refused(model, tmp_path, name):
    with pytest.raises(lw.OptionError, match="format that predictions are not written in"):
        model.write_predictions("in", name)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("name", ["p.parquet", "p.csv", "p.json.gz"])
def test_a_full_disk(model, tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(lw.LeastwiseError, match=f"cannot write {name}: No space.*\nMake room"):
        model.write_predictions("in", name)


def test_no_room_for_the_working_copy_leaves_the_old_file(model, write, command):
    old = write("old", "p.parquet")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    done = command("predict", "m.json", "in", "-o", old, status=1, preexec_fn=limit)
    assert "Set TMPDIR" in done.stderr
    assert old.read_text() == "old"
