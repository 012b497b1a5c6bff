import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import leastwise as lw

FORMULA = "body_mass_g ~ flipper_length_mm * species + sex"
LEASTWISE = [sys.executable, "-m", "leastwise"]


@pytest.fixture
def penguins(examples):
    return examples / "penguins.csv"


def test_fit_predict_score_and_show(command, penguins):
    fitted = command("fit", penguins, FORMULA, "-o", "m.json")
    assert max(map(len, fitted.stdout.splitlines())) <= 80
    assert "333 of 344 rows" in fitted.stdout
    assert fitted.stderr.startswith("note: Dropped 11 of 344 rows")
    assert command("show", "m.json").stdout == fitted.stdout
    document = json.loads(command("show", "m.json", "--json").stdout)
    assert document == lw.fit(penguins, FORMULA).to_dict()
    piped = command("predict", "m.json", "-", "--keep", "island", input=penguins.read_text())
    assert piped.stdout.splitlines()[::4][:2] == ["island,prediction,flag", "Torgersen,,missing"]
    assert len(piped.stdout.splitlines()) == 345
    (score,) = json.loads(command("score", "m.json", penguins, "--json").stdout)["scores"]
    assert score["r_squared"] == pytest.approx(document["statistics"][0]["r_squared"])


def test_select_prints_the_leaders_the_verdict_and_the_winner(command, examples):
    done = command("select", examples / "sine.csv", "y ~ poly(x, 1..9)", "--test", "0.2", "-q")
    assert done.stderr == ""
    assert max(map(len, done.stdout.splitlines())) <= 80
    for part in ("* poly(x, ", "On the test rows", "Residual SD", "64 of 80 rows"):
        assert part in done.stdout


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--level", "95"], 2),
        (["--nope"], 2),
        (["--ridge", "x"], 2),
        (["--family", "normal"], 2),
        (["--weights", "mass"], 1),
        (["-o", "no/such/m.json"], 1),
    ],
)
def test_exit_statuses(command, penguins, flags, status):
    assert command("fit", penguins, FORMULA, *flags, status=status).stdout == ""


def test_an_output_never_replaces_an_input(command, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    command("fit", "d.csv", "y ~ x", "-o", "./d.csv", status=2)
    assert (tmp_path / "d.csv").read_text().startswith("x,y")


def test_names_cannot_command_the_terminal(command, tmp_path):
    (tmp_path / "d.csv").write_text("g,y\n" + "a,1\na,2\n" * 50 + "\x1b[2Jb,3\n\x1b[2Jc,4\n")
    done = command("fit", "d.csv", "y ~ g")
    assert "[2Jc" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--help"], {"numpy"}),
        (["fit", "--help"], {"numpy"}),
        (
            ["fit", "sine.csv", "y ~ x"],
            {"matplotlib", "jinja2", "rich", "sklearn", "pandas", "pyarrow", "dask", "scipy.stats"},
        ),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_needed(examples, arguments, heavy):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *LEASTWISE[1:], *arguments],
        capture_output=True,
        text=True,
        check=True,
        cwd=examples,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & heavy


@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_being_stopped_is_quiet(tmp_path, ending):
    x = np.arange(200_000.0)
    lw.fit({"x": x, "y": np.sqrt(x)}, "y ~ x").save(tmp_path / "m.json")
    np.savetxt(tmp_path / "d.csv", x, header="x", comments="", fmt="%d")
    arguments = [*LEASTWISE, "predict", "m.json", "d.csv", "--block-rows", "5000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background may have inherited "ignore Ctrl-C".
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(arguments, cwd=tmp_path, preexec_fn=restore, **pipes) as running:
        assert running.stdout.readline() == b"prediction,flag\n"
        if ending == "Ctrl-C":
            running.send_signal(signal.SIGINT)
            running.stdout.read()
        running.stdout.close()
        assert running.stderr.read() == b""
    assert running.returncode == (130 if ending == "Ctrl-C" else 141)


@pytest.mark.parametrize("closed", ["stdout", "stdout and stderr", "stdout from the start"])
def test_closed_output_costs_no_file(tmp_path, closed):
    (tmp_path / "d.csv").write_text("x,y\n1,2\n2,3\n3,5\n4,6\n5,\n6,9\n")
    reader, writer = os.pipe()
    os.close(reader)
    pipes = {"stdout": writer, "stderr": writer if "stderr" in closed else subprocess.PIPE}
    if "start" in closed:
        pipes["preexec_fn"] = lambda: os.close(1)
    for arguments in (
        ["fit", "d.csv", "y ~ x", "-o", "m.json", "--report", "r.html"],
        ["predict", "m.json", "d.csv", "-o", "p.csv"],
    ):
        done = subprocess.run([*LEASTWISE, *arguments], cwd=tmp_path, check=False, **pipes)
        assert done.returncode == (141 if "fit" in arguments and "start" not in closed else 0)
        assert all(line.startswith(b"note: ") for line in (done.stderr or b"").splitlines())
        assert done.stderr is None or "predict" in arguments or b"Dropped 1" in done.stderr
    os.close(writer)
    assert (tmp_path / "r.html").read_text("utf-8").rstrip().endswith("</html>")
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 7


@pytest.mark.parametrize("terminal", [True, False])
def test_the_progress_bar_is_for_terminals_only(penguins, terminal):
    script = (
        "from leastwise.render import progress; progress._PATIENCE = 0; import leastwise.__main__"
    )
    reader, writer = pty.openpty() if terminal else os.pipe()
    arguments = [sys.executable, "-c", script, "fit", penguins, FORMULA]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=writer, check=True, env=environment)
    assert (b"100%" in os.read(reader, 100_000)) == terminal
    os.close(reader)
    os.close(writer)


def test_a_second_reading_is_inverted_too(command, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,2\n2,3\n3,5\n4,6\n")
    command("fit", "d.csv", "y ~ x", "-o", "m.json")
    found = json.loads(command("invert", "m.json", "--y", 3, "--y", 4, "--json").stdout)
    # The line is y = 0.5 + 1.4 x.
    assert [each["x"] for each in found["solutions"]] == pytest.approx([2.5 / 1.4, 3.5 / 1.4])


def test_a_formula_for_weights_is_refused(command, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n1,2\n2,3\n3,5\n4,6\n")
    assert "as a column" in command("fit", "d.csv", "y ~ x", "--weights", "1/x", status=2).stderr
