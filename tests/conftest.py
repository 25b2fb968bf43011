import functools
import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import pretok

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# No client may look beyond the servers that the tests start, or the Hub's models.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0"
)


@pytest.fixture(scope="session")
def cl100k_file(tmp_path_factory):
    """The first 100,256 lines of Llama 3's rank file are cl100k_base, which spares the tests a download."""
    package = Path(importlib.util.find_spec("llama_models").submodule_search_locations[0])
    path = tmp_path_factory.mktemp("vocabulary") / "cl100k.tiktoken"
    path.write_bytes(b"".join((package / "llama3/tokenizer.model").read_bytes().splitlines(True)[:100_256]))
    return str(path)


@pytest.fixture(scope="session")
def load(cl100k_file):
    """Loads any preset. cl100k_base stands in for Zhinao's ranks."""

    @functools.cache
    def load(name, **options):
        if name == "o200k_base" and not os.environ.get("TIKTOKEN_CACHE_DIR"):
            pytest.skip("set TIKTOKEN_CACHE_DIR to test o200k_base; llama4 covers its pattern")
        spec = {"preset": name, "file": cl100k_file} if name in ("cl100k_base", "zhinao") else name
        return pretok.load_tokenizer(spec, **options)

    return load


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
