"""Every example in the README and the docs works."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import write

from pretok.config import Config, check_config
from pretok.config.file import read_config
from pretok.config.schema import json_schema
from pretok.config.sections import keys_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.trainers] * (page.stem in ("training", "loader")))
        for page in PAGES
        if any(kind in RUNNERS for kind, _ in blocks(page))
    ],
)
def test_examples(page):
    for folder in ("configs", "scripts"):
        shutil.copytree(ROOT / folder, folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for kind, code in blocks(page):
        if kind in RUNNERS:
            done = subprocess.run([*RUNNERS[kind], code], capture_output=True, encoding="utf-8", env=environment)
            assert done.returncode == 0, code + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text("utf-8"))
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_example_configs():
    examples = [path.read_text("utf-8") for path in ROOT.glob("configs/*.yaml")]
    examples += [code for page in PAGES for kind, code in blocks(page) if kind == "yaml"]
    assert len(examples) > 5
    for example in examples:
        assert check_config(read_config(write("config.yaml", example))).input
        jsonschema.validate(yaml.safe_load(example), json_schema())


def test_the_table_of_keys_is_what_the_code_declares():
    table = (ROOT / "docs/config.md").read_text("utf-8").split("## Keys")[1].split("\n## ")[0]
    plain = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", table).replace("`", "")
    rows = re.findall(r"(?m)^\| (.*?) \| (.*?) \| (.*) \|$", plain)[1:]
    assert rows == [(name, key.shown, key.help.replace("`", "")) for name, key in keys_of(Config).items()]


def test_the_benchmarks_simulation_drives_a_whole_job():
    command = [sys.executable, ROOT / "scripts/bench/simulation.py", "out", "3"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert os.path.exists("out/manifest.json")
