"""What the command prints: its help, and its encoding."""

import os
import subprocess
import sys

import leastwise as lw


def test_a_redirected_equation_is_utf8_whatever_the_locale(tmp_path):
    rows = {"city": ["Bern", "Łódź"] * 2, "y": [1.0, 5.0, 3.0, 7.0]}
    lw.fit(rows, "y ~ city").save(tmp_path / "m.json")
    done = subprocess.run(
        [sys.executable, "-m", "leastwise", "show", tmp_path / "m.json", "--equation", "sql"],
        capture_output=True,
        check=True,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert "'Łódź'" in done.stdout.decode("utf-8")


def test_help_lists_each_flag_under_its_heading(command):
    sections = {
        part.partition(":\n")[0]: part for part in command("select", "--help").stdout.split("\n\n")
    }
    for heading, flag in [
        ("The model", "--lasso"),
        ("The data", "--where"),
        ("Errors and intervals", "--cluster"),
        ("Validation", "--folds"),
        ("The solver", "--rate"),
        ("Running", "--dask"),
        ("Output", "--report"),
    ]:
        assert [name for name, part in sections.items() if f"\n  {flag} " in part] == [heading]
