"""The manual runs, prints what it says, and lists all that the code has."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from leastwise import limits, notes
from leastwise.cli.commands import leastwise

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SIMULATE = ROOT / "examples" / "simulate.py"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | {"COLUMNS": "80", "PYTHONUTF8": "1"},
        check=False,
    )


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", pages_with("python"))
def test_snippets_run(page, checkout):
    Path("snippets.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    done = python("snippets.py")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", pages_with("console"))
def test_commands_print_what_is_shown(page, checkout):
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            printed = python("-m", *shlex.split(command)).stdout
            assert agrees(shown, printed), f"{command}\n{printed}"


def agrees(shown, printed):
    """A line "..." stands for any lines. A long number's last digits depend on the processor."""
    long_number = r"(\d+\.\d{8,})"
    lines = [
        r"(?:.*\n)*"
        if line == "..."
        else long_number.join(map(re.escape, re.split(long_number, line + "\n")[::2]))
        for line in shown.splitlines()
    ]
    found = re.fullmatch("".join(lines), printed)
    expected = pytest.approx([float(number) for number in re.findall(long_number, shown)], rel=1e-9)
    return found is not None and [float(number) for number in found.groups()] == expected


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("any\nlines\nid 1.5,602521.3285659397\n", True),
        ("id 1.5,602521.3385659407\n", False),
        ("id 1.5,-602521.3285659407\n", False),
        ("id 1.6,602521.3285659407\n", False),
    ],
)
def test_only_the_last_digits_of_a_long_number_may_differ(printed, same):
    assert agrees("...\nid 1.5,602521.3285659407\n", printed) is same


@pytest.mark.parametrize(
    "script", sorted({*(ROOT / "examples").glob("*.py")} - {SIMULATE}), ids=lambda p: p.name
)
def test_examples_save_their_picture(script, checkout):
    done = python(script)
    assert done.returncode == 0, done.stdout
    assert Path(script.stem + ".png").read_bytes().startswith(b"\x89PNG")


def test_the_simulated_tables_come_from_their_script(checkout):
    done = python(SIMULATE)
    assert done.returncode == 0, done.stdout
    for name in ("houses.csv", "firms.csv", "assay.csv", "pupils.csv"):
        assert Path(name).read_text() == Path("examples", name).read_text()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert {p.name for p in PAGES[1:]} <= set(re.findall(r"docs/([\w.-]+)", PAGES[0].read_text()))


def test_every_limit_is_documented():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    stated = {
        what.lower(): most for what, most in re.findall(r"^\| (.+) \| ([\d,]+) \|", page, re.M)
    }
    coded = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert stated == {limit.what.lower(): f"{limit.most:,}" for limit in coded}


def test_every_note_is_documented_with_whether_it_warns():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    page = (ROOT / "docs/notes.md").read_text("utf-8")
    listed = dict(re.findall(r"^\| `([a-z-]+)` \| (yes|no) \|", page, re.M))
    assert set(re.findall(r'Note\(\s*"([a-z-]+)"', source)) <= set(listed)
    assert all(f'"{code}"' in source for code in listed)
    assert {code for code, warns in listed.items() if warns == "no"} == notes.INFORMATIVE


def test_every_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    parameters = [p for command in leastwise.commands.values() for p in command.params]
    flags = {flag for p in parameters if isinstance(p, click.Option) for flag in p.opts}
    assert flags <= set(re.findall(r"-[a-z-]+", page))
