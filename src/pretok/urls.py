"""URLs, taken apart in one place so that their secrets are never shown or stored."""

import hashlib
import re
from typing import NamedTuple

WEB = ("http", "https")
AZURE = ("abfs", "abfss", "wasb", "wasbs", "az")  # Before their @ stands a container, not a user.
# The query keys of links signed by AWS and Google, and plain tokens.
SIGNATURE = re.compile(r"x-(amz|goog)-.*|(awsaccesskey|googleaccess|key-pair-)id|sig(nature)?|(access_)?token")
# Keys that belong to a signature only beside the key that holds it: Azure's, and CloudFront's.
SIGNED_WITH = {
    "sig": {
        *("sv", "ss", "srt", "sr", "sp", "st", "se", "si", "sip", "spr", "sdd", "ses"),
        *("skoid", "sktid", "skt", "ske", "sks", "skv", "saoid", "suoid", "scid"),
    },
    "signature": {"expires", "policy"},
}
SURE_HOST = re.compile(r"[^/@]*[.:]")  # It has a domain or a port.


class Url(NamedTuple):
    """The parts of a URL as it was typed. Joined, they give it back."""

    scheme: str  # with its ://
    login: str  # with its @
    host: str
    path: str
    query: str  # with its ?, and any fragment

    @classmethod
    def parse(cls, text: str) -> Url:
        """Unlike `urlsplit`, this leaves a glob's ? in the path, and lets a password hold /, ? or #."""
        scheme, mark, rest = text.partition("://")
        protocol = re.split(r"\W", scheme)[-1].lower()
        # What follows a colon and is no port must be a password.
        found = re.match(r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#\s]|$)|:\w+://).*?@", rest, re.S)
        login = found[0] if found and (":" in found[0] or protocol not in AZURE) else ""
        rest = rest[len(login) :]
        # In u:p@ss/word@host/a, the password goes on, unless the first host is the more likely one.
        more = re.match(r"[^?#]*[^/?#]@(?=[^/?#@]+/)", rest) if ":" in login else None
        if more and (SURE_HOST.match(rest, more.end()) or (protocol in WEB and not SURE_HOST.match(rest))):
            login, rest = login + more[0], rest[more.end() :]
        query = re.search(r"([?#]|;[\w.-]+=).*" if protocol in WEB else r"\?[\w-]+=.*", rest, re.S)
        host, slash, path = (rest[: query.start()] if query else rest).partition("/")
        return cls(scheme + mark, login, host, slash + path, query[0] if query else "")

    @property
    def version(self) -> str:
        """A short hash of the query, which may choose the content. Signing a link again leaves it as it is."""
        pairs = self.query.partition("#")[0][1:].split("&")
        keys = [pair.partition("=")[0].lower() for pair in pairs]
        signing = {*filter(SIGNATURE.fullmatch, keys)}.union(*(SIGNED_WITH.get(key, ()) for key in keys))
        kept = "&".join(pair for pair, key in zip(pairs, keys, strict=True) if key not in signing)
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


def redact_missing(name: str) -> str:
    """A name that led to nothing. It may be a mistyped URL, so whatever looks like a login or a query goes."""
    if "://" in name:
        return redact(name)
    query = r"[?#;].*" if re.match(r"(?i)https?[:/]", name) else r"[?#;][\w.-]+=.*"
    return re.sub(rf"(?s)(?<![^/])[^/]*:[^/].*@|{query}", "...", name)
