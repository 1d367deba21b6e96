"""Starting a private Ray cluster, or joining one, without Ray contacting anyone else."""

import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from skyspeck.core.errors import SettingsError
from skyspeck.core.machine import cores
from skyspeck.core.notes import note

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With this off, on Linux too, Ray takes 127.0.0.1 as its address and listens there alone. Otherwise it
    # finds its address by connecting a socket to a public DNS server. A driver that joins a cluster still
    # takes the address of its node.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray's workers would otherwise run at a priority so low that any other busy program starves them.
    "RAY_worker_niceness": "0",
    # Ray would answer SIGTERM with a stack dump.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_STORE_BYTES = 1 << 30
"""Only the model and the objects pass through Ray's store. By default it takes 30% of the memory."""


@contextmanager
def quiet_ray() -> Iterator[Any]:
    """The `ray` module, set so that a node started meanwhile stays on loopback and asks nothing outside."""
    if find_spec("ray") is None:
        raise SettingsError('--cluster needs Ray. In skyspeck\'s folder, run: pip install ".[cluster]"')
    with patch.dict(os.environ, _ENVIRONMENT):
        import ray
        from ray._private import node, ray_constants

        # No option stops a head's API server. With no dashboard and no usage stats it still asks the clouds'
        # metadata addresses where it is. The autoscaler's monitor may serve metrics on every interface.
        # `patch` fails if a name is gone, so a Ray that has changed is not started at all.
        with (
            patch.object(node.Node, "start_api_server"),
            patch.object(node.Node, "start_monitor"),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            yield ray


@contextmanager
def connected(address: str, gpus: bool) -> Iterator[None]:
    """Ray, connected to `local`, a cluster that lasts as long as this does, or to a head's host:port."""
    with ExitStack() as stack:
        ray = stack.enter_context(quiet_ray())
        if ray.is_initialized():
            if address == "local":
                raise SettingsError(
                    "This program is connected to Ray already. Pass cluster='auto' to use it."
                )
            yield
            return
        if address not in ("local", "auto"):
            _require_listening(address)
        options = stack.enter_context(_private(gpus)) if address == "local" else {}
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", _note_event))
        stack.callback(ray.shutdown, wait_for_processes=True)
        handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **options)
        except Exception as error:
            cause = " ".join(str(error).split()).partition(". ")[0][:300].rstrip(".")
            remedy = "Leave out --cluster to use this machine's cores without Ray."
            if address != "local":
                remedy = (
                    "Run on one of the cluster's machines, with its token and its versions of Ray and Python."
                )
            raise SettingsError(f"--cluster {address} failed: {cause}.\n{remedy}") from error
        finally:
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray puts its own in place.
        yield


@contextmanager
def _private(gpus: bool) -> Iterator[dict[str, Any]]:
    """Options for a cluster that takes work only with a token made for it, and leaves no files."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    tokens = AuthenticationTokenLoader.instance()
    # Ray's sockets live in this folder, and their paths may be only about a hundred bytes long.
    short = "/tmp" if os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > 20 else None
    with (
        patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)),
        tempfile.TemporaryDirectory(prefix="ray-", dir=short, ignore_cleanup_errors=True) as folder,
    ):
        tokens.reset_cache()
        try:
            yield {
                "num_cpus": cores(),
                "num_gpus": None if gpus else 0,
                "resources": {"TPU": 0},  # Ray asks Google's metadata server about any that it finds.
                "include_dashboard": False,
                "object_store_memory": _STORE_BYTES,
                "_node_ip_address": "127.0.0.1",
                "_temp_dir": folder,
            }
        finally:
            tokens.reset_cache()


def _note_event(event: dict[str, Any], ignore_prefix: bool = False) -> None:
    """Ray would print the death of a node, with pages of its log, to stdout, where the result belongs."""
    for text in event["lines"]:
        first_line = text.strip().partition("\n")[0]
        note(f"Ray: {'. '.join(first_line.split('. ')[:2]).partition('. To troubleshoot')[0][:240]}")


def _require_listening(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65536):
        raise SettingsError(f"--cluster {address} is no address. Give local, or a head's host:port.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SettingsError(
            f"No Ray head answers at {address}: {cause}. Check the address, and that the head is running."
        ) from error
