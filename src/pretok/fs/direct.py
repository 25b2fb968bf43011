"""A shortcut for ranged requests to web servers and S3, which takes a tenth of the processor time of fsspec's.

It handles only a plain success. Redirects, proxies, logins and all errors are left to fsspec.
"""

import contextlib
import functools
import os
import re
import socket
import ssl
import urllib.request
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from pretok.fs.network import SILENCE

STEP_BYTES = 1 << 16
HEADER = re.compile(r"\n([\w-]+): *([^\r]*)")
ENCODINGS = {"content-encoding", "transfer-encoding"}
MOST_FAILURES, PROBE_EVERY = 8, 100  # After so many failures in a row, only one request in so many tries it.


class Reply(NamedTuple):
    data: bytes | None  # None if the server would send the whole file in place of the range
    size: str  # of the whole file, if the server tells it
    etag: str | None


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


@functools.cache
def _idle_sockets(scheme: str, host: str, pid: int) -> list[socket.socket] | None:
    """None if the host must not be asked directly."""
    needs_proxy = scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)
    return None if needs_proxy or "@" in host else []


def _connect(url: SplitResult) -> socket.socket:
    is_secure = url.scheme == "https"
    plain = socket.create_connection((url.hostname, url.port or (443 if is_secure else 80)), SILENCE)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return _tls().wrap_socket(plain, server_hostname=url.hostname) if is_secure else plain


def _receive(connection: socket.socket, size: int) -> tuple[Reply, bool]:
    """A reply of so many bytes, and whether the connection stays open. Any other raises a ValueError."""
    head, ends, start = connection.recv(STEP_BYTES).partition(b"\r\n\r\n")  # A head nearly always comes at once.
    headers = {name.lower(): value for name, value in HEADER.findall(head.decode("latin-1"))}
    is_bare = headers.get("content-length") == str(size) and not headers.keys() & ENCODINGS
    if not (ends and head.startswith(b"HTTP/1.1 206") and is_bare):
        raise ValueError("it is not the range")
    parts, left = [start], size - len(start)
    while left > 0:
        parts.append(connection.recv(min(left, STEP_BYTES)))
        if not parts[-1]:
            raise ValueError("it was cut short")
        left -= len(parts[-1])
    whole, is_open = headers.get("content-range", "").rpartition("/")[2], headers.get("connection") != "close"
    return Reply(b"".join(parts), whole, headers.get("etag")), is_open


def _get(address: str, headers: dict[str, str], size: int) -> Reply | None:
    url, connection = urlsplit(address), None
    if (idle := _idle_sockets(url.scheme, url.netloc, os.getpid())) is None or " " in address:
        return None
    lines = [f"GET {url.path}{url.query and '?'}{url.query} HTTP/1.1", f"Host: {url.netloc}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    with contextlib.suppress(IndexError):
        connection = idle.pop()
    try:
        connection = connection or _connect(url)
        connection.sendall("\r\n".join([*lines, "", ""]).encode("ascii"))
        reply, is_open = _receive(connection, size)
    except OSError, ValueError:
        reply, is_open = None, False
    if connection and is_open:
        idle.append(connection)
    elif connection:
        connection.close()
    return reply


class Shortcut:
    """To one folder. `settings` are the user's for its protocol, in fsspec's configuration."""

    def __init__(self, settings: dict[str, dict[str, str]]) -> None:
        self._is_allowed = not re.search("'(prox[a-z_]*|ssl|verify)':", repr(settings))
        self._headers, self._failures = {"User-Agent": "pretok"} | settings.get("headers", {}), 0

    def get(self, address: Callable[[], str], wanted: str, size: int) -> Reply | None:
        if not self._is_allowed:
            return None
        is_tried = self._failures < MOST_FAILURES or self._failures % PROBE_EVERY == 0
        reply = _get(address(), self._headers | {"Range": wanted}, size) if is_tried else None
        self._failures = 0 if reply else self._failures + 1
        return reply
