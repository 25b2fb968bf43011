"""Every example in the README and the docs works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pretok.config import check_config
from pretok.config_file import read_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.trainers] * (page.stem == "training"))
        for page in PAGES
        if any(kind in (*RUNNERS, "yaml") for kind, _ in blocks(page))
    ],
)
def test_examples(page):
    for folder in ("configs", "scripts"):
        shutil.copytree(ROOT / folder, folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, code in blocks(page):
        if kind == "yaml":
            check_config(yaml.safe_load(code))
        elif kind in RUNNERS:
            done = subprocess.run([*RUNNERS[kind], code], capture_output=True, encoding="utf-8", env=environment)
            assert done.returncode == 0, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text("utf-8"))
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_example_configs(config):
    assert check_config(read_config(config)).input
