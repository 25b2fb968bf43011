"""Reaching a URL: its filesystem, what a failure means, and trying again."""

import http
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from pretok.errors import ConfigError, PretokError, missing_extra
from pretok.urls import Url, is_s3, is_web, redact

log = logging.getLogger(__name__)
RETRY_WAITS = (0.2, 1, 3, 10)  # seconds
MOST_PAUSES, LONGEST_PAUSE = 10, 3600  # how often, and for how many seconds, a server may ask us to wait
SILENCE = 120  # seconds without a byte, after which a connection counts as lost
CONNECTIONS = 128  # the most requests at once
REFUSALS = (FileNotFoundError, FileExistsError, PermissionError, PretokError, ValueError, ImportError)
# fsspec drops its filesystems in a forked child. Closing their connections there would break the parent's.
_kept_alive: dict[int, Any] = {}


class Reply(NamedTuple):
    """To a request for a range of a file."""

    data: bytes | None  # None if the server would send the whole file in place of the range
    size: str  # of the whole file, if the server tells it
    etag: str | None


def client_options(url: str) -> dict[str, Any]:
    """The options that a URL's filesystem needs beyond fsspec's defaults."""
    import fsspec

    if is_s3(url):
        theirs = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        return {"use_listings_cache": False, "config_kwargs": {"max_pool_connections": CONNECTIONS} | theirs}
    if not is_web(url):
        return {}
    import aiohttp

    # Left alone, aiohttp ends any request after 300 s, and ignores the proxy variables.
    ours = {"timeout": aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE), "trust_env": True}
    theirs = fsspec.config.conf.get(url.partition(":")[0], {}).get("client_kwargs", {})
    return {"client_kwargs": ours | theirs, "retries": 0}  # fsspec's own retries would log the request's headers.


def limit_hub_timeout() -> None:
    """HF_HUB_ETAG_TIMEOUT may be set to years, to mean "never". The Hub's client overflows on that."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


def filesystem(url: str, signature: str | None = None) -> tuple[Any, str]:
    """`signature` is a version of S3's. Left alone, botocore signs URLs in one that newer buckets refuse."""
    import fsspec

    options = client_options(url)
    if signature:
        options["config_kwargs"] = {"signature_version": signature} | options["config_kwargs"]
    if url.startswith("hf://"):
        limit_hub_timeout()
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and is_s3(url):
            raise missing_extra(redact(url), "s3") from None
        raise ConfigError(f"cannot open {redact(url)}: {explain(error, url)}") from None
    if fs.async_impl:
        _kept_alive[id(fs)] = fs
    return fs, path


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def http_answer(error: BaseException) -> tuple[int, dict[str, str]]:
    """The HTTP status and headers behind an error, or 0 if no server answered."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, Mapping):  # botocore
            metadata = response.get("ResponseMetadata", {})
            status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
        elif response is not None:  # the Hub's client
            status, headers = getattr(response, "status_code", None), getattr(response, "headers", None)
        else:  # aiohttp
            status, headers = getattr(cause, "status", None), getattr(cause, "headers", None)
        if isinstance(status, int) and status >= 400:
            return status, {name.lower(): value for name, value in (headers or {}).items()}
    return 0, {}


def may_pass(error: BaseException) -> bool:
    """Whether the failure may be temporary, so that another try may work."""
    if status := http_answer(error)[0]:
        return status in (408, 429) or (status >= 500 and status != 501)
    # fsspec's HTTP client reports every failure as a missing file, and our readers wrap what they meet.
    inner = error.__context__ if isinstance(error, FileNotFoundError | PretokError) else None
    if inner and (isinstance(error, PretokError) or _is_from_client(inner) or isinstance(inner, OSError)):
        return may_pass(inner)
    return not isinstance(error, REFUSALS)


def _is_from_client(error: BaseException) -> bool:
    return type(error).__module__.startswith(("aiohttp", "httpx", "httpcore", "requests", "urllib3"))


def explain(error: BaseException, url: str = "") -> str:
    """A library's error in words that are safe to show. Its own text may quote a URL, or a proxy's password."""
    status = http_answer(error)[0]
    causes = list(_causes(error))
    if status == 429 or (status and any(map(_is_from_client, causes))):
        phrase = next((each.phrase for each in http.HTTPStatus if each == status), "")
        return f"the server answered {status} {phrase}".strip()
    if clients := list(filter(_is_from_client, causes)):
        reasons = [cause.strerror for cause in causes if isinstance(cause, OSError) and cause.strerror]
        return f"the request failed ({redact(reasons[-1]) if reasons else type(clients[0]).__name__})"
    text, parts = redact(str(error)), Url.parse(url)
    quoted = (word for word in re.split(r"[:@/?#&]", parts.login.partition(":")[2] + parts.query) if word in text)
    return type(error).__name__ if not text or any(len(word) > 1 for word in quoted) else text


def _pause_asked(headers: Mapping[str, str]) -> float | None:
    """How many seconds the server asks us to wait, in Retry-After or in the Hub's RateLimit."""
    if (asked := headers.get("retry-after", "").strip()).isdecimal():
        return float(asked)
    import email.utils  # Only a remote job should wait for it.

    if date := email.utils.parsedate_tz(asked):
        return max(0.0, email.utils.mktime_tz(date) - time.time())
    spent = re.search(r"\br=0; *t=(\d+)", headers.get("ratelimit", ""))
    return float(spent[1]) + 1 if spent else None


def with_retries[Result](action: Callable[[], Result], patience: int = 1) -> Result:
    """Do something over a network, a few times if need be, waiting as the server asks. A refusal is final."""
    waits, pauses = sorted(RETRY_WAITS * patience), MOST_PAUSES
    while True:
        try:
            return action()
        except Exception as error:
            status, headers = http_answer(error)
            pause = _pause_asked(headers)
            if not may_pass(error) or not (waits if pause is None else pauses and pause <= LONGEST_PAUSE):
                raise
        if pause is None:
            time.sleep(waits.pop(0) * (5 if status == 429 else 1))  # Many limits are by the minute.
            continue
        if pause >= 10:
            log.warning("The server limits requests; waiting %d s, as it asks.", pause)
        pauses -= 1
        time.sleep(pause)
