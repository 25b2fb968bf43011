"""A Ray cluster for tests and benchmarks that cannot reach beyond this machine (Linux only).

    python scripts/loopback_ray.py COMMAND...

runs a command in a new network namespace that has only loopback. Within it, call `cluster()`.
A Ray head's API server probes cloud metadata addresses even with the dashboard and usage
statistics off, so `cluster()` never starts that server, and refuses to run outside the namespace.
"""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile

from pretok.fs.cache import cache_folder

SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextlib.contextmanager
def cluster(nodes):
    """A head that runs no tasks, and nodes of one CPU each."""
    if not is_isolated() or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise RuntimeError("run this through scripts/loopback_ray.py")
    import ray._private.node
    from ray.cluster_utils import Cluster

    ray._private.node.Node.start_api_server = lambda *_, **__: None
    small = {"object_store_memory": 100 << 20}
    started = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    try:
        started.add_cpu = lambda **options: started.add_node(num_cpus=1, **small, **options)
        for _ in range(nodes):
            started.add_cpu()
        yield started
    finally:
        started.shutdown()


def main(command):
    if command[0] != "--inside":
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, __file__, "--inside", *command])
    if not is_isolated():
        sys.exit(f"the namespace has more than loopback: {socket.if_nameindex()}")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
    with tempfile.TemporaryDirectory() as home:
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        folders = {"HOME": home, "RAY_TMPDIR": home, "PRETOK_CACHE": str(cache_folder())}
        return subprocess.run(command[1:], env=os.environ | settings | folders).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
