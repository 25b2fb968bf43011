"""What ray_scenarios.py sends to Ray's workers, which import this module."""

from types import SimpleNamespace

from pretok.executors.scheduler import mostly_waits


class Idle:
    """A job that has no folders."""

    work = output = SimpleNamespace(url="", scratch="")

    def environment(self):
        return {}


@mostly_waits
def node_id(_):
    import ray

    return ray.get_runtime_context().get_node_id()
