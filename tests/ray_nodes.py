"""A real Ray head with two worker nodes of one core each, all on loopback."""

import os
import secrets
import signal
import tempfile
from contextlib import contextmanager, suppress
from unittest.mock import patch

from skyspeck.cluster.session import quiet_ray

_QUICK_TO_NOTICE_A_DEATH = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}


@contextmanager
def head_and_two_workers():
    """Commands that are started meanwhile inherit the cluster's token."""
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        patch.dict(
            os.environ, RAY_TMPDIR=folder, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)
        ),
        quiet_ray(),
    ):
        from ray._raylet import AuthenticationTokenLoader
        from ray.cluster_utils import Cluster

        AuthenticationTokenLoader.instance().reset_cache()
        node = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "include_log_monitor": False}
        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": _QUICK_TO_NOTICE_A_DEATH}
        cluster = Cluster(shutdown_at_exit=False)
        try:
            cluster.add_node(**head, **node)
            for _ in range(2):
                cluster.add_node(num_cpus=1, **node)
            yield cluster
        finally:
            cluster.shutdown()


def busy_workers(node):
    """The node's processes that are in the middle of a piece of work."""
    import psutil  # Ray brings its own.

    busy = []
    for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
        with suppress(psutil.Error):
            if "search_piece" in "".join(child.cmdline()):
                busy.append(child.pid)
    return busy


def kill_while_busy(node, whole_node):
    """Kill a process that is at work, and perhaps its node with it. Returns whether there was one."""
    busy = busy_workers(node)
    for pid in busy:
        os.kill(pid, signal.SIGKILL)
    if busy and whole_node:
        node.kill_all_processes(check_alive=False, allow_graceful=False)
    return bool(busy)
