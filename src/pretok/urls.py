"""URLs, taken apart in one place so that their secrets are never shown or stored."""

import hashlib
import re
from typing import NamedTuple

WEB = ("http", "https")
AZURE = ("abfs", "abfss", "wasb", "wasbs", "az")  # Before their @ stands a container, not a user.
# The query keys of links signed by AWS, Google, CloudFront and Azure, and plain tokens.
SIGNATURE = re.compile(
    r"(?i)x-(amz|goog)-.*|(awsaccesskey|googleaccess|key-pair-)id|expires|policy|sig(nature)?|s[etpv]|sk\w+|"
    r"(access_)?token"
)


class Url(NamedTuple):
    """The parts of a URL as it was typed. Joined, they give it back."""

    scheme: str  # with its ://
    login: str  # with its @
    host: str
    path: str
    query: str  # with its ?, and any fragment

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Unlike `urlsplit`, this leaves a glob's ? in the path, and lets a password hold /, ? or #."""
        scheme, mark, rest = text.partition("://")
        protocol = re.split(r"\W", scheme)[-1].lower()
        # What follows a colon and is no port must be a password.
        found = re.match(r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#\s]|$)|:\w+://).*?@", rest, re.S)
        login = found[0] if found and (":" in found[0] or protocol not in AZURE) else ""
        rest = rest[len(login) :]
        query = re.search(r"[?#].*" if protocol in WEB else r"\?[\w-]+=.*", rest, re.S)
        host, slash, path = (rest[: query.start()] if query else rest).partition("/")
        return cls(scheme + mark, login, host, slash + path, query[0] if query else "")

    @property
    def version(self) -> str:
        """A short hash of the query, which may choose the content. Signing a link again leaves it as it is."""
        pairs = self.query.partition("#")[0][1:].split("&")
        kept = "&".join(pair for pair in pairs if not SIGNATURE.fullmatch(pair.partition("=")[0]))
        return kept and "?" + hashlib.sha256(ascii(kept).encode()).hexdigest()[:8]


def is_web(url: str) -> bool:
    return url.partition("://")[0] in WEB


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def is_on_hub(url: str) -> bool:
    """Whether the requests for a file count towards the Hub's rate limit."""
    return url.startswith("hf://") or (is_web(url) and "/resolve/" in Url.parse(url).path)


def redact(name: str) -> str:
    """A path or URL without its login and query. All that follows the query's start goes, as its end is unknown."""
    if "://" not in name:
        return name
    url = Url.parse(name)
    return url.scheme + redact(url.host + url.path)  # fsspec chains URLs with ::
