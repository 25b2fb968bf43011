"""A shortcut for ranged requests to web servers and S3, which takes a fraction of the processor time of fsspec's.

It handles only a plain success. Redirects, proxies, logins and all errors are left to fsspec.
"""

import contextlib
import functools
import http.client
import os
import re
import ssl
import urllib.request
from collections.abc import Callable
from urllib.parse import urlsplit

from pretok.fs.network import SILENCE, Reply

MOST_FAILURES, PROBE_EVERY = 8, 100  # After so many failures in a row, only one request in so many tries it.


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


@functools.cache
def _idle(scheme: str, host: str, pid: int) -> list[http.client.HTTPConnection] | None:
    """None if the host must not be asked directly."""
    needs_proxy = scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)
    return None if needs_proxy or "@" in host else []


def _get(address: str, headers: dict[str, str], size: int) -> Reply | None:
    url = urlsplit(address)
    if (idle := _idle(url.scheme, url.netloc, os.getpid())) is None:
        return None
    try:
        connection = idle.pop()
    except IndexError:
        secure = functools.partial(http.client.HTTPSConnection, context=_tls()) if url.scheme == "https" else None
        connection = (secure or http.client.HTTPConnection)(url.netloc, timeout=SILENCE)
    with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        connection.request("GET", f"{url.path}{url.query and '?'}{url.query}", headers=headers)
        reply = connection.getresponse()
        if reply.status == 206 and reply.length == size and not reply.getheader("content-encoding"):
            data, whole = reply.read(), reply.getheader("content-range", "").rpartition("/")[2]
            idle.append(connection)
            return Reply(data, whole, reply.getheader("etag"))
    connection.close()
    return None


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
