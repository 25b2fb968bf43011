"""Builds about 1 GB of real text for the benchmark from Debian 12 packages.

    python scripts/make_corpus.py FOLDER

writes prose, code, european and cjk as FOLDER/NAME.parquet. Run `apt-get update` first.
"""

import gzip
import hashlib
import html
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

PACKAGES = {
    "prose": "dict-wn dict-foldoc dict-jargon dict-devil perl-doc "
    "postgresql-doc-15 libreoffice-help-en-us erlang-doc",
    "code": "golang-1.19-src rust-src libboost1.74-dev openjdk-17-source gcc-12-source",
    "european": " ".join(f"libreoffice-help-{tag}" for tag in ("de", "fr", "es", "it", "pl", "cs", "ru", "el")),
    "cjk": "libreoffice-help-ja libreoffice-help-zh-cn libreoffice-help-zh-tw libreoffice-help-ko gimp-help-ja",
}
CODE = re.compile(r"\.(c|cc|h|hpp|go|rs|java|ad[bs]|py)$")
PAGE = 6000  # characters of a dictionary that make a document


def members(path):
    if path.name.endswith(".tar.xz"):
        with tarfile.open(path) as archive:
            yield from ((each.name, archive.extractfile(each).read()) for each in archive if each.isfile())
    elif path.name == "src.zip":
        with zipfile.ZipFile(path) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist())
    else:
        yield path.name, path.read_bytes()


def documents(kind, name, data):
    if kind == "code":
        return [data.decode(errors="replace")] if CODE.search(name) else []
    if name.endswith(".dict.dz"):
        text = gzip.decompress(data).decode(errors="replace")
        return [text[start : start + PAGE] for start in range(0, len(text), PAGE)]
    if name.endswith(".html"):
        text = re.sub(
            r"(?s)<(script|style|header|footer|aside)\b.*?</\1>|<[^>]*>", "", data.decode(errors="replace")
        )
        return ["\n".join(filter(None, map(str.strip, html.unescape(text).splitlines())))]
    return [data.decode(errors="replace")] if name.endswith(".pod") else []


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, packages in PACKAGES.items():
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", *packages.split()], cwd=scratch, check=True)
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
            paths = (path for path in Path(scratch).rglob("*") if path.is_file() and not path.is_symlink())
            found = {
                text for path in paths for member in members(path) for text in documents(kind, *member) if text
            }
        # No document is there twice, and neighbours have nothing to do with each other, as in a crawl.
        table = pa.table({"text": sorted(found, key=lambda text: hashlib.sha1(text.encode()).digest())})
        pq.write_table(table, folder / f"{kind}.parquet", row_group_size=1000)
        print(f"{kind}: {len(table):,} documents, {table.nbytes / 1e6:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
