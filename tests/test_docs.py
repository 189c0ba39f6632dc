"""The README and the manual say what is so: their code runs and their commands exist."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest

import tnad

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```+(?P<language>[^\n`]*)\n(?P<code>.*?)^ *```+ *$", re.M | re.S)
SHELLS = {"sh", "bash", "console"}


class Block(NamedTuple):
    language: str
    code: str
    lines_before: int


def blocks_of(markdown):
    return [
        Block(m["language"].strip(), dedent(m["code"]), markdown.count("\n", 0, m.start("code")))
        for m in FENCE.finditer(markdown)
    ]


def run_python_blocks(markdown, folder):
    """Runs a page's blocks as one script, whose line numbers are the page's."""
    script = ""
    for block in blocks_of(markdown):
        if block.language == "python":
            script += "\n" * (block.lines_before - script.count("\n")) + block.code
    (folder / "page.py").write_text(script, encoding="utf-8")
    # A process for each page, since a page may choose a backend for the whole process.
    return subprocess.run(
        [sys.executable, "page.py"],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "Agg", "PYTHONPATH": str(Path(tnad.__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=600,
    )


def pages_with(languages):
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in [page.read_text(encoding="utf-8")]
        if languages is None or any(block.language in languages for block in blocks_of(text))
    ]


@pytest.mark.parametrize("page", pages_with({"python"}))
def test_python_blocks_run(page, tmp_path):
    done = run_python_blocks(page, tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_failing_block_is_reported_at_its_line(tmp_path):
    page = "# Title\n\n```python\nx = 1\n```\n\n- An item\n\n  ```python\n  assert x == 2\n  ```\n"
    done = run_python_blocks(page, tmp_path)
    assert "line 10" in done.stderr
    assert "AssertionError" in done.stderr


@pytest.mark.parametrize("page", pages_with(None))
def test_no_python_escapes_under_another_name(page):
    for block in blocks_of(page):
        assert block.language in {"python", "text", "julia", "json", "toml", *SHELLS}, block


@pytest.mark.parametrize("page", pages_with(SHELLS))
def test_commands_name_scripts_and_targets_that_exist(page):
    commands = "".join(block.code for block in blocks_of(page) if block.language in SHELLS)
    for script in re.findall(r"\b(?:examples|benchmarks|tests)/[\w/]+\.py", commands):
        assert (ROOT / script).is_file()
    for target in re.findall(r"^(?:\$ )?make (\w[\w-]*)", commands, re.M):
        assert re.search(rf"^([\w-]+ )*{target}[ :]", (ROOT / "Makefile").read_text(), re.M)
