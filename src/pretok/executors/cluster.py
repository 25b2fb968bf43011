"""Runs calls on an existing Ray cluster."""

import contextlib
import importlib.util
import logging
import os
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pretok
from pretok.errors import ConfigError, PretokError, missing_extra
from pretok.executors.scheduler import ATTEMPTS, Executor, WorkerDied, waits
from pretok.fs.network import explain
from pretok.urls import redact

WAITING_SHARE = 0.01  # of each CPU, so that a call that mostly waits can run beside one that computes
_loaded: dict[str, Any] = {}  # in a Ray worker: the job, which keeps its tables and cache between calls


def _call(token: str, references: list[Any], function: Callable[..., Any], arguments: Any) -> Any:
    if token not in _loaded:
        import ray

        job, shared, expected = pickle.loads(ray.get(references[0]))
        node = f"the Ray node {ray.util.get_node_ip_address()}"
        for folder in shared:
            if not Path(folder, token).exists():
                raise PretokError(f"{node} cannot see {folder}; all nodes must share the output and work_dir")
        for name, value in job.environment().items():
            if value != expected[name]:
                raise PretokError(f"{node} has {name} {value}, but this machine has {expected[name]}")
        _loaded.clear()
        _loaded[token] = job
    return function(_loaded[token], *arguments)


def _nothing(_: Any) -> None:
    pass


def check_address(address: str) -> None:
    """Make the checks that need no connection to the cluster."""
    if not importlib.util.find_spec("ray"):
        raise missing_extra("ray", "ray")
    if address.lower() in ("local", "true"):
        raise ConfigError("ray: pretok starts no cluster; give a running one's address (auto, or host:port)")


class Ray(Executor):
    def __init__(self, address: str) -> None:
        check_address(address)
        import ray

        self._ray, self._connected = ray, not ray.is_initialized()
        try:
            if self._connected:
                ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise PretokError(f"ray: cannot connect to {redact(address)}: {explain(error, address)}") from None
        self.workers = self._cpus()
        self._open: dict[Future[Any], Any] = {}
        self._submitted = 0

    def _cpus(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def start(self, job: Any) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        version = pretok.__version__

        def call(*arguments: Any) -> Any:
            """Ray sends a local function by value, so this runs even on a node that lacks pretok."""
            try:
                import pretok
            except ImportError:
                return None, "a Ray node does not have pretok installed"
            if pretok.__version__ != version:
                return None, f"a Ray node has pretok {pretok.__version__}, but this machine has {version}"
            from pretok.executors.cluster import _call

            try:
                return _call(*arguments[:2], *pickle.loads(arguments[2])), None
            except (pretok.PretokError, OSError) as error:
                return None, error

        # A node shows that it shares a folder by finding a file that was only just put there.
        self._token = f"{uuid.uuid4().hex}.node"
        shared = [folder for folder in {job.work.url, job.output.scratch} if os.path.isdir(folder)]
        for folder in shared:
            Path(folder, self._token).touch()
        self._references = [self._ray.put(pickle.dumps((job, shared, job.environment())))]
        self._remote = self._ray.remote(num_cpus=1 - WAITING_SHARE, max_retries=ATTEMPTS - 1)(call)
        # By default Ray fills a node to half before it uses the next, so these tiny calls would crowd onto one.
        self._waiting = self._remote.options(num_cpus=WAITING_SHARE, scheduling_strategy="SPREAD")
        nodes = [node["NodeID"] for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        pinned = (
            self._remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True))
            for node in nodes
        )
        for check in [self._send(remote, _nothing, ()) for remote in pinned]:
            with contextlib.suppress(WorkerDied):  # Every worker checks again before its first real call.
                check.result()

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self._submitted += 1
        if self._submitted % 64 == 0:  # The cluster may have grown or shrunk.
            self.workers = self._cpus()
        return self._send(self._waiting if waits(function) else self._remote, function, arguments)

    def _send[Result](self, remote: Any, function: Callable[..., Result], arguments: Any) -> Future[Result]:
        future: Future[Any] = Future()

        def settle(done: Future[Any]) -> None:
            self._open.pop(future, None)
            failure = done.exception()
            if failure and not isinstance(failure, self._ray.exceptions.RayTaskError):
                failure = WorkerDied(type(failure).__name__)
            result, error = (None, failure) if failure else done.result()
            if error:
                future.set_exception(PretokError(error) if isinstance(error, str) else error)
            else:
                future.set_result(result)

        reference = self._open[future] = remote.remote(
            self._token, self._references, pickle.dumps((function, arguments))
        )
        reference.future().add_done_callback(settle)
        return future

    def abandon(self) -> None:
        for reference in list(self._open.values()):
            self._ray.cancel(reference, force=True)

    def close(self) -> None:
        self.abandon()
        if self._connected:
            self._ray.shutdown()
