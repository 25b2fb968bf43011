"""Servers on loopback: a Hugging Face Hub that is also a web server, and S3 behind a proxy that can fail."""

import contextlib
import hashlib
import http.client
import json
import logging
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    """`server.trouble(method, path)` may answer "drop" to cut a reply short, or a status (with headers) to fail."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trouble = self.server.trouble(self.command, self.path)
        self.server.asked.append((self.command, self.path))
        trouble = (trouble, {}) if isinstance(trouble, int) else trouble
        status, headers, data = (*trouble, b"") if isinstance(trouble, tuple) else self.answer(body)
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.close_connection |= trouble == "drop"
            self.server.sent += len(data)
            with contextlib.suppress(OSError):
                self.wfile.write(data[: len(data) * 2 // 3] if trouble == "drop" else data)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_any

    def file(self, data, headers):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted or not self.server.ranges:
            return 200, headers, data
        start, stop = int(wanted[1]), min(int(wanted[2] or len(data)) + 1, len(data))
        if start >= len(data):
            return 416, {}, b""
        return 206, headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"}, data[start:stop]

    def log_message(self, *_):
        pass


class Hub(Handler):
    """`server.repos` maps a name to its commits, oldest first. Each is a mapping of paths to bytes.

    With a `Web` server as `server.cdn`, data files are redirected to it, as the real Hub's large files are.
    """

    def answer(self, body):
        route = r"/(api/)?datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?"
        match = re.fullmatch(route, unquote(urlsplit(self.path).path))
        if match and match[2] == "org/gated":
            return 403, {"X-Error-Code": "GatedRepo"}, b""
        if not match or match[2] not in self.server.repos:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        _, repo, kind, revision, path = match.groups()
        commits = {commit_of(number): files for number, files in enumerate(self.server.repos[repo])}
        commit = list(commits)[-1] if revision in (None, "main") else revision
        if (files := commits.get(commit)) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if kind in (None, "revision"):
            info = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return 200, {}, json.dumps(info).encode()
        entries = {name.rpartition("/")[0]: {"type": "directory", "oid": "0"} for name in files if "/" in name}
        entries |= {
            n: {"type": "file", "size": len(d), "oid": hashlib.sha1(d).hexdigest()} for n, d in files.items()
        }
        if path and path not in entries:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        if kind == "paths-info":
            listed = [name for name in entries if name in unquote(body.decode())]
        elif kind == "tree":
            deep = "recursive=true" in self.path.lower()
            listed = [
                n for n in entries if n.rpartition("/")[0] == path or (deep and n.startswith(path) and n != path)
            ]
        elif self.server.cdn and not path.endswith(".md"):
            self.server.cdn.files[f"/{entries[path]['oid']}"] = files[path]
            return 302, {"Location": f"{self.server.cdn.url}/{entries[path]['oid']}?Signature=hunter2"}, b""
        else:
            return self.file(files[path], {"ETag": f'"{entries[path]["oid"]}"', "X-Repo-Commit": commit})
        return 200, {}, json.dumps([{"path": name, **entries[name]} for name in listed]).encode()


class Web(Handler):
    """`server.files` maps a path, or a path with its query, to bytes. `server.headers` go with each."""

    def answer(self, body):
        url = urlsplit(self.path)
        data = self.server.files.get(f"{url.path}?{url.query}", self.server.files.get(unquote(url.path)))
        return (404, {}, b"") if data is None else self.file(data, self.server.headers)


class Disk(Handler):
    """Serves the files below the current folder, and lists none."""

    def answer(self, body):
        path = Path(unquote(urlsplit(self.path).path)[1:])
        if not path.is_file():
            return 404, {}, b""
        return self.file(path.read_bytes(), {"ETag": f'"{path.stat().st_mtime_ns}"'})


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # A loader opens many connections at once.


class Proxy(Handler):
    def answer(self, body):
        with contextlib.closing(http.client.HTTPConnection(*self.server.upstream)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            dropped = ("connection", "date", "server", "transfer-encoding")
            return reply.status, {k: v for k, v in reply.getheaders() if k.lower() not in dropped}, reply.read()


def commit_of(number):
    return hashlib.sha1(bytes([number])).hexdigest()


def calm(method, path):
    return None


@contextlib.contextmanager
def serving(handler, **attributes):
    with Server(("127.0.0.1", 0), handler) as server:
        vars(server).update(trouble=calm, sent=0, url=f"http://127.0.0.1:{server.server_port}")
        vars(server).update({"asked": [], "ranges": True, "cdn": None, "files": {}, "headers": {}} | attributes)
        server.handle_error = lambda *_: None  # Clients are killed on purpose.
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def s3_server():
    """The proxy, with a `client` that goes round it and the `environment` that sends s3fs to it."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    address, keys = (
        moto.get_host_and_port(),
        {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret"},
    )
    client = boto3.client("s3", "us-east-1", endpoint_url="http://{}:{}".format(*address), **keys)
    try:
        with serving(Proxy, upstream=address, client=client) as proxy:
            proxy.environment = {name.upper(): value for name, value in keys.items()}
            proxy.environment |= {"AWS_ENDPOINT_URL": proxy.url, "AWS_DEFAULT_REGION": "us-east-1"}
            yield proxy
    finally:
        moto.stop()
