"""What goes wrong on a cluster, with real worker processes."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import distributed
import polars as pl
import pytest

import leastwise as lw
from leastwise.runners import cluster, dask


@contextmanager
def during_passes(monkeypatch, action):
    """Calls `action(label, done, total)` as the blocks of each pass are done."""

    @contextmanager
    def watching(_):
        yield action

    with monkeypatch.context() as patch:
        patch.setattr("leastwise.api.running.progress_bar", watching)
        yield


def test_a_worker_killed_mid_pass_changes_nothing(csv, monkeypatch):
    killed, fitting = [], []

    def kill_one(label, done, total):
        fitting.extend([done] * (label == "Fitting"))
        # By then the workers hold blocks, and branches of the tree.
        if len(fitting) == 3 and not killed:
            assert done < total
            killed.append(min(cluster.current_client.get().run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    with during_passes(monkeypatch, kill_one):
        model = lw.fit(csv, "yes ~ x + g", block_rows=100, dask="local", threads=2)
    assert killed
    assert model.to_dict() == lw.fit(csv, "yes ~ x + g", block_rows=100).to_dict()


def test_a_cluster_without_workers(start_cluster, csv, monkeypatch):
    monkeypatch.setattr(dask, "PATIENCE", 0.5)
    with start_cluster(0) as empty, pytest.raises(lw.LeastwiseError, match="has had no worker"):
        lw.fit(csv, "y ~ x", dask=empty.scheduler_address)


def test_a_scheduler_that_goes_mid_pass(start_cluster, csv, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 2)
    with (
        start_cluster(1) as doomed,
        during_passes(monkeypatch, lambda *_: doomed.close()),
        pytest.raises(lw.LeastwiseError, match="connection to the Dask scheduler was lost"),
    ):
        lw.fit(csv, "y ~ x + g", block_rows=50, dask=doomed.scheduler_address)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler(csv, monkeypatch, capfd, listening):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if listening:
            reserved.listen()
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(lw.LeastwiseError, match=f"no Dask scheduler answers at {address}"):
            lw.fit(csv, "y ~ x", dask=address)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("value", ["locl", "", True, 4])
def test_a_value_that_is_no_cluster(csv, value):
    with pytest.raises(lw.OptionError, match='Give "local", an address'):
        lw.fit(csv, "y ~ x", dask=value)


def test_a_closed_client(client, csv):
    other = distributed.Client(client.scheduler.address, set_as_default=False)
    other.close()
    with pytest.raises(lw.LeastwiseError, match="client is closed"):
        lw.fit(csv, "y ~ x", dask=other)


def test_without_the_extra(csv, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(lw.LeastwiseError, match=r'pip install "leastwise\[dask\]"'):
        lw.fit(csv, "y ~ x", dask="local")


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_file_that_workers_cannot_see(client, frame, csv, monkeypatch, name):
    frame.write_parquet(csv.with_name("rows.parquet"))
    submit, path = client.submit, csv.with_name(name)

    def hide_then_submit(*arguments, **options):
        path.unlink(missing_ok=True)
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", hide_then_submit)
    with pytest.raises(lw.DataError, match=f"a Dask worker cannot read .*{name}.*\n.*every worker"):
        lw.fit(path, "y ~ x", dask=client)


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_file_that_changes_between_passes(client, frame, tmp_path, monkeypatch, form, on_workers):
    path = tmp_path / f"rows.{form}"
    getattr(frame, f"write_{form}")(path)
    os.utime(path, (0, 0))

    def rewrite(label, done, total):
        if done == total:
            # The same bytes in another order, so that the size does not tell.
            getattr(frame.reverse(), f"write_{form}")(path)

    running = {"block_rows": 500, "dask": client if on_workers else None}
    with during_passes(monkeypatch, rewrite), pytest.raises(lw.DataError, match="changed while"):
        lw.fit(path, "y ~ x", **running)


def test_a_bad_cell_is_reported_as_it_is_locally(client, frame, tmp_path, capfd):
    rows = pl.concat([frame] * 2).with_columns(pl.col("x").cast(str))
    rows[2_500, "x"] = "1.2.3"
    rows.write_csv(path := tmp_path / "bad.csv")
    with pytest.raises(lw.DataError, match=r"bad\.csv, line 2,502") as there:
        lw.fit(path, "y ~ x", block_rows=400, dask=client)
    with pytest.raises(lw.DataError) as here:
        lw.fit(path, "y ~ x", block_rows=400)
    assert str(there.value) == str(here.value)
    assert capfd.readouterr().err == ""


def test_earlier_predictions_survive_an_error(client, frame, csv, tmp_path):
    model, folder = lw.fit(csv, "y ~ log(x)"), tmp_path / "out"
    model.write_predictions(csv, f"{folder}/")
    before = pl.read_parquet(folder)
    rows = frame.clone()
    rows[800, "x"] = 0
    with pytest.raises(lw.DataError, match=r"row 801: log\(x\) is infinite"):
        model.write_predictions(rows, folder, block_rows=100, dask=client)
    assert pl.read_parquet(folder).equals(before)
    assert sorted(os.listdir(tmp_path)) == ["out", "rows.csv"]


@pytest.mark.parametrize("ending", ["error", "ctrl-c"])
def test_nothing_is_left_behind(frame, csv, tmp_path, ending):
    lw.fit(csv, "y ~ log(x)").save(tmp_path / "model.json")
    rows = frame.with_columns(x=-1) if ending == "error" else pl.concat([frame] * 10)
    (tmp_path / "new.csv.gz").write_bytes(gzip.compress(rows.write_csv().encode(), 1))
    (scratch := tmp_path / "scratch").mkdir()
    before = sorted(os.listdir(tmp_path))
    arguments = "-m leastwise predict model.json new.csv.gz -o out/ --block-rows 3 --dask local"
    with subprocess.Popen(
        [sys.executable, *arguments.split(), "--threads", "1"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs are started with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if ending == "ctrl-c":
            while process.poll() is None and not any(tmp_path.glob(".*.out/*.parquet")):
                time.sleep(0.02)
            assert list(scratch.iterdir())
            process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    if ending == "error":
        assert process.returncode == 1
        assert errors.startswith("error: new.csv.gz, line 2: log(x) is undefined")
        assert len(errors.splitlines()) == 2
    else:
        assert (process.returncode, errors) == (130, "")
    assert sorted(os.listdir(tmp_path)) == before
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("ending", "status"),
    [(signal.SIGHUP, 128 + signal.SIGHUP), (signal.SIGHUP, 0), (signal.SIGKILL, -signal.SIGKILL)],
    ids=["terminal", "nohup", "killed"],
)
def test_a_signal_leaves_no_copy_of_the_data(csv, tmp_path, ending, status):
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "leastwise", "fit", "-", "y ~ x"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(
            signal.SIGHUP, signal.SIG_DFL if status else signal.SIG_IGN
        ),
    ) as process:
        # It is more than a pipe holds, so the copy has begun when this returns.
        process.stdin.write(csv.read_bytes())
        process.stdin.flush()
        process.send_signal(ending)
    assert process.returncode == status
    assert not list(scratch.iterdir())
