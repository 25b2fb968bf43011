"""Installed outside the checkout, with no extra, pretok runs the main job."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest
from helpers import cli, contents

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.heavy


def test_from_a_wheel_and_from_git():
    venv.create("venv", with_pip=True)
    shutil.copytree(ROOT / "configs", "configs")
    cli("run", "configs/quickstart.yaml", "output=expected")

    def installed(*arguments, code=0):
        program, environment = f"venv/bin/{arguments[0]}", os.environ | {"PYTHONPATH": ""}
        done = subprocess.run([program, *arguments[1:]], capture_output=True, encoding="utf-8", env=environment)
        assert done.returncode == code, done.stderr
        return done.stderr

    installed("pip", "wheel", "--no-deps", ROOT)
    for number, origin in enumerate([*Path().glob("*.whl"), f"git+{ROOT.as_uri()}"]):
        installed("pip", "uninstall", "-y", "pretok")
        installed("pip", "install", origin)
        installed("pretok", "run", "configs/quickstart.yaml", f"output=out{number}")
        assert contents(f"out{number}") == contents("expected")
    assert number == 1
    installed("pretok", "run", "configs/quickstart.yaml", "tokenizer=openai-community/gpt2", "output=hub")
    assert contents("hub") == contents("expected")

    needs = {"llama": "tokenizer=llama3", "ray": "ray=auto"}
    for extra, setting in (needs | {"s3": "input=s3://bucket/text"}).items():
        assert f"the {extra!r} extra" in installed("pretok", "run", "configs/quickstart.yaml", setting, code=2)
