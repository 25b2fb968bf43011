"""Builds two corpora of real text for the benchmark from Debian 12 packages.

    python scripts/make_corpus.py FOLDER

FOLDER/mixed is about 1 GB, most of it code: prose, code, european and cjk, each as NAME.parquet.
FOLDER/prose is the paragraphs of manuals, books and dictionaries, in documents of a few kB.
Run `apt-get update` first.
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
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MIXED = {
    "prose": "dict-wn dict-foldoc dict-jargon dict-devil perl-doc "
    "postgresql-doc-15 libreoffice-help-en-us erlang-doc",
    "code": "golang-1.19-src rust-src libboost1.74-dev openjdk-17-source gcc-12-source",
    "european": " ".join(f"libreoffice-help-{tag}" for tag in ("de", "fr", "es", "it", "pl", "cs", "ru", "el")),
    "cjk": "libreoffice-help-ja libreoffice-help-zh-cn libreoffice-help-zh-tw libreoffice-help-ko gimp-help-ja",
}
PROSE = {
    "books": "anarchism dict-wn dict-foldoc dict-jargon dict-devil sword-text-kjv sword-text-web "
    "sword-comm-mhcc sword-comm-scofield sword-comm-tdavid",
    "manuals": "perl-doc postgresql-doc-15 libreoffice-help-en-us erlang-doc racket-doc ghc-doc sqlite3-doc "
    "db5.3-doc apache2-doc ada-reference-manual-2020 python-django-doc python-sqlalchemy-doc llvm-19-doc "
    "cmake-doc nodejs-doc octave-doc maxima-doc gap-doc git-doc ffmpeg-doc r-doc-html fp-docs-3.2.2 "
    "exim4-doc-html postfix-doc zsh-doc nova-doc neutron-doc cinder-doc gnome-devel-docs",
    "references": "openjdk-17-doc qtbase5-doc-html qtdeclarative5-doc-html libboost1.74-doc wx3.2-doc "
    "python-pandas-doc python-scipy-doc python-astropy-doc python-sympy-doc cppreference-doc-en-html "
    "lazarus-doc-2.2 twisted-doc derby-doc casacore-doc",
    "european": MIXED["european"] + " stardict-xmlittre",
}
CODE = re.compile(r"\.(c|cc|h|hpp|go|rs|java|ad[bs]|py)$")
PARAGRAPH = re.compile(r'(?is)<(?:p\b|dd\b|div class="block")[^>]*>(.*?)(?=</?(?:p|dd|div|pre|table|h\d)\b)')
PAGE = 6000  # characters of a dictionary that make a document
PROSE_PAGE = 3000  # A document of prose ends with the paragraph that takes it past so many characters.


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


def paragraphs(name, data):
    """Those that are sentences: not headings, tables or code."""
    if name.endswith(".bzz"):  # a book for the SWORD library: zlib streams, one after the other
        blocks, rest = [], data
        while rest.startswith(b"x"):
            blocks.append((stream := zlib.decompressobj()).decompress(rest))
            rest = stream.unused_data
        found = re.split(r"<(?:div|chapter|milestone|lb|p)\b[^>]*>", b"".join(blocks).decode(errors="replace"))
    elif name.endswith(".dict.dz"):
        found = re.split(r"\n(?=\S)|\n\n", gzip.decompress(data).decode(errors="replace"))
    elif name.endswith(".pod"):
        found = [each for each in data.decode(errors="replace").split("\n\n") if each[:1].isalpha()]
    elif name.endswith((".html", ".page")):
        found = PARAGRAPH.findall(data.decode(errors="replace"))
    else:
        return
    for each in found:
        text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", each)).split())
        if text.count(" ") >= max(8, len(text) // 10):
            yield text


def pages(files):
    """Paragraphs in their order, each only once, as manuals repeat themselves."""
    page, size = [], 0
    for paragraph in dict.fromkeys(each for file in files for each in paragraphs(*file)):
        for start in range(0, len(paragraph), PAGE):
            page.append(paragraph[start : start + PAGE])
            size += len(page[-1])
            if size > PROSE_PAGE:
                yield "\n\n".join(page)
                page, size = [], 0


def files_of(packages):
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["apt-get", "download", "-qq", *packages.split()], cwd=scratch, check=True)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, scratch], check=True)
        for path in sorted(Path(scratch).rglob("*")):
            if path.is_file() and not path.is_symlink():
                yield from members(path)


def write(path, texts):
    """No document is there twice, and neighbours have nothing to do with each other, as in a crawl."""
    table = pa.table({"text": sorted(set(texts) - {""}, key=lambda text: hashlib.sha1(text.encode()).digest())})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=1000)
    print(f"{path}: {len(table):,} documents, {table.nbytes / 1e6:.0f} MB")


def main(folder):
    for kind, packages in MIXED.items():
        texts = (text for file in files_of(packages) for text in documents(kind, *file))
        write(folder / "mixed" / f"{kind}.parquet", texts)
    for kind, packages in PROSE.items():
        write(folder / "prose" / f"{kind}.parquet", pages(files_of(packages)))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
