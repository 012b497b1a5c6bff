"""A page as its reader sees it."""

import html
import os
import re
import shutil
import subprocess

import pytest


def words(path):
    """The text that a reader sees."""
    body = path.read_text("utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def title_in_chromium(page):
    """After the page's scripts have run. A probe leaves its findings there."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return html.unescape(re.search("<title>(.*)</title>", dom.stdout)[1])
