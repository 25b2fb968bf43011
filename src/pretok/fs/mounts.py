"""What kind of filesystem a folder is on. This works on Linux; elsewhere, every folder counts as local."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
NETWORK = re.compile(r"nfs\d?|lustre|gpfs|beegfs|wekafs|ceph|cifs|smb3|panfs|9p|virtiofs|fuse(\..*)?")
MEMORY = re.compile(r"tmpfs|ramfs")


def _kind(folder: str) -> str:
    path, kinds = Path(os.path.realpath(folder)), {}
    for line in os.fsdecode(MOUNTS.read_bytes()).splitlines() if MOUNTS.exists() else ():
        _, place, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), place))] = kind
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), "")


def is_on_network(folder: str) -> bool:
    return bool(NETWORK.fullmatch(_kind(folder)))


def is_on_local_disk(folder: str) -> bool:
    return not (is_on_network(folder) or MEMORY.fullmatch(_kind(folder)))
